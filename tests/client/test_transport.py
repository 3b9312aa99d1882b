import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import argand
import pytest

from tests.client.support import LONG_RUNNING_SPEC, SPEC
from tests.support.lab import Lab


@pytest.fixture
def proxied_client(proxy, lab):
    with argand.Client(proxy.url, lab.token, patience=5) as client:
        yield client


@pytest.fixture
def delays(monkeypatch):
    """Replace the transport's clock with one that records each sleep instead of blocking."""

    class Clock(list):
        sleep = list.append

        def monotonic(self):
            return 1 + sum(self)

    monkeypatch.setattr("argand.transport.time", clock := Clock())
    return clock


def test_retry_after_dropped_response_is_idempotent(proxied_client, proxy, delays):
    tag = uuid.uuid4().hex
    proxy.faults += ["drop", "truncate"]
    experiment = proxied_client.submit(SPEC, {"tags": [tag]})
    assert [match.id for match in proxied_client.search(tag=tag)] == [experiment.id]
    proxy.faults += ["drop"]
    assert experiment.extend(2).progress["total"] == 10
    proxy.faults += ["drop"]
    experiment.delete()
    assert not proxied_client.search(tag=tag)
    with pytest.raises(argand.Refused) as error_info:
        experiment.delete()
    assert error_info.value.status == 404


def test_retry_after_is_honored_within_timeout(proxied_client, proxy, delays):
    proxy.faults += [(503, {"Retry-After": "3"})]
    assert proxied_client.get("me/")["username"] == "admin"
    assert 3 <= delays[0] < 3.2
    proxy.faults += [(429, {"Retry-After": "3600"})]
    with pytest.raises(argand.Unreachable, match="429"):
        proxied_client.get("me/")
    assert len(delays) == 1


def test_validation_error_has_fields_and_is_not_retried(proxied_client, proxy):
    with pytest.raises(argand.Refused, match=r"agent\.alpha: should be less") as error_info:
        proxied_client.submit(SPEC, {"agent.alpha": 2})
    assert (error_info.value.status, error_info.value.code, len(proxy.requests)) == (
        400,
        "invalid",
        1,
    )
    assert [(error.field, error.value) for error in error_info.value.errors] == [("agent.alpha", 2)]


def test_token_is_not_sent_to_remote_http_url_that_redirects(proxy, lab, delays, monkeypatch):
    monkeypatch.setattr("argand.transport.is_loopback", lambda url: False)
    monkeypatch.setenv("no_proxy", "*")
    https_url = proxy.url.replace("http:", "https:")
    proxy.faults += [(503, {}), (307, {"Location": f"{https_url}/api/v1/me/"})]
    with argand.Client(proxy.url, lab.token) as client:
        with pytest.raises(argand.Unreachable, match=f"only HTTPS: use {https_url}"):
            client.get("me/")
        # The proxy no longer redirects, like a lab with ARGAND_PLAINTEXT=web.
        assert [client.get("me/")["username"] for _ in range(2)] == ["admin", "admin"]
    has_token = ["Authorization" in request.headers for request in proxy.requests]
    assert has_token == [False, False, False, True, True]


def test_redirect_is_reported_and_not_followed(proxied_client, proxy):
    proxy.faults += [(302, {"Location": f"{proxy.url}/elsewhere"})]
    with pytest.raises(argand.Unreachable, match="elsewhere"):
        proxied_client.get("me/")
    assert len(proxy.requests) == 1


def test_pagination_uses_configured_url(proxied_client, proxy, monkeypatch):
    study = proxied_client.submit(SPEC, {"grid.seed": range(5)})
    monkeypatch.setattr("argand.transport._MAX_PAGE_SIZE", 2)
    proxy.requests.clear()
    assert [match.spec["seed"] for match in study.experiments()] == [0, 1, 2, 3, 4]
    assert len(proxy.requests) == 3
    assert [match.spec["seed"] for match in proxied_client.search(study=study.id, limit=3)] == [
        4,
        3,
        2,
    ]


def test_truncated_export_restarts_or_leaves_files_unchanged(proxied_client, proxy, pair, delays):
    experiment = proxied_client.experiment(pair[0].id)
    proxy.faults += ["truncate"]
    content = experiment.export("old.csv").read_text()
    assert len(content.splitlines()) == 1 + 8 * 60
    for name in ("old.csv", "new.csv"):
        proxy.faults[:] = ["truncate"] * 50
        with pytest.raises(argand.Unreachable):
            experiment.export(name, overwrite=True)
    proxy.faults[:] = [(200, {})]
    with pytest.raises(argand.Unreachable, match="not a lab's"):
        experiment.export("new.csv")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"old.csv": content}


def test_wait_retries_longer_than_other_requests(proxied_client, proxy, pair, delays):
    experiment = proxied_client.experiment(pair[0].id)
    proxy.faults += ["drop", (502, {})] * 20
    with pytest.raises(argand.Unreachable):
        experiment.refresh()
    assert experiment.wait().status == "succeeded"
    assert not proxy.faults


@pytest.mark.slow
def test_waiting_survives_a_restart_of_the_whole_lab(tmp_path):
    with Lab(tmp_path / "home", workers=1) as lab, ThreadPoolExecutor() as pool:
        experiment = argand.Client(lab.url, lab.token, patience=0).submit(LONG_RUNNING_SPEC)
        future = pool.submit(experiment.wait, timeout=200, check=False)
        lab.stop()
        lab.start().http.post(f"experiments/{experiment.id}/cancel/").raise_for_status()
        assert future.result().status == "cancelled"
