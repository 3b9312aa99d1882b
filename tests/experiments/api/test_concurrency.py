from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import httpx

from tests.support.api import TINY_SPEC

CLIENT_COUNT = 50


def test_fifty_concurrent_clients_on_one_token_succeed(lab):
    """Clients share seeds, idempotency keys and one environment, so that their writes conflict."""
    environment = {"name": "shared", "environment": {"name": "ring-8"}}
    lab.http.post("environments/", json=environment).raise_for_status()
    barrier = Barrier(CLIENT_COUNT)
    options = {"base_url": lab.http.base_url, "headers": lab.http.headers, "timeout": 120}

    def run_client(index):
        spec = TINY_SPEC | {"seed": 7000 + index % 5}
        with httpx.Client(**options, verify=False, trust_env=False) as http:
            barrier.wait()
            key = {"Idempotency-Key": f"key {index % 25}"}
            responses = [http.post("experiments/", json=spec, headers=key).raise_for_status()]
            path = f"experiments/{responses[0].json()['id']}/"
            responses += map(http.get, (path, "experiments/", f"{path}curve/", f"{path}export.csv"))
            responses.append(http.patch("environments/shared/", json={"description": f"{index}"}))
        return responses[0].json()["id"], [response.status_code for response in responses]

    with ThreadPoolExecutor(CLIENT_COUNT) as threads:
        ids, statuses = zip(*threads.map(run_client, range(CLIENT_COUNT)), strict=True)
    assert set(map(tuple, statuses)) == {(201, 200, 200, 200, 200, 200)}
    assert set(Counter(ids).values()) == {2}
    assert {lab.wait_for_experiment(pk)["status"] for pk in set(ids)} == {"succeeded"}
    assert lab.http.get("environments/shared/").json()["version"] == CLIENT_COUNT + 1
