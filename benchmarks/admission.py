"""A fourth user's small requests while three users send the heaviest legal ones.

    uv run python -m benchmarks.admission [--seconds 6] [SCENARIO ...]

Starts its own lab. In each scenario, three users keep 8 requests each in progress. The target for
a small request is 5 times its idle median plus 100 ms. Memory is the proportional set size of all
web processes together. Linux only.
"""

import argparse
import json
import multiprocessing
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from statistics import median, quantiles
from threading import Thread
from typing import NamedTuple

import psutil

from benchmarks.labs import (
    RING_SPEC,
    TINY_SPEC,
    make_study_spec,
    measure_seconds,
    set_up_django,
    start_temporary_lab,
    submit_and_wait,
)
from experiments.config import machine
from tests.support.lab import Lab, wait_until

REQUESTS_PER_USER = 8


class HeavyRequest(NamedTuple):
    path: str
    body: bytes | None = None
    is_read: bool = True


Scenarios = dict[str, Callable[[], HeavyRequest]]
Latencies = dict[str, list[float]]


def create_pomdp_file(state_count: int = 60_000, action_count: int = 12) -> str:
    """About 19 MB, with one statement for each transition."""
    lines = [f"discount: 0.95\nvalues: reward\nstates: {state_count}\nactions: {action_count}"]
    lines += ["observations: 1\nstart: 0\nO: * : * : 0 1\nR: 0 : 0 : * : * 1"]
    lines += [
        f"T: {action} : {state} : {(state + action + 1) % state_count} 1.000"
        for state in range(state_count)
        for action in range(action_count)
    ]
    return "\n".join(lines)


def create_scenarios(lab: Lab, long_experiment_id: int) -> Scenarios:
    wide_id = lab.run_experiment(RING_SPEC | {"trials": 100_000, "episodes": 10})["id"]
    submit_and_wait(lab, "studies/", make_study_spec(TINY_SPEC, 2000), 0.2)
    long_path, wide_path = f"experiments/{long_experiment_id}/", f"experiments/{wide_id}/"
    archive = lab.http.get(f"{wide_path}archive.zip").content
    layout = "S" + "\n".join(["." * 248] * 248)[1:-1] + "G"
    pomdp = json.dumps({"environment": {"kind": "pomdp", "text": create_pomdp_file()}}).encode()

    def sample_parameter() -> float:
        """A fresh parameter value, so that no response comes from a cache."""
        return random.uniform(0.5, 0.9)

    def analyse_maze() -> HeavyRequest:
        maze = {"kind": "maze", "layout": layout, "slip": sample_parameter() / 10}
        return HeavyRequest("environments/analyse/", json.dumps({"environment": maze}).encode())

    def replay_episode() -> HeavyRequest:
        return HeavyRequest(
            f"{long_path}trials/0/episodes/{random.randrange(900_000, 10**6)}/replay/"
        )

    scenarios: Scenarios = {
        "exports": lambda: HeavyRequest(f"{long_path}export.csv"),
        "paused-exports": lambda: HeavyRequest(f"{long_path}export.csv", is_read=False),
        "bootstraps": lambda: HeavyRequest(
            f"{wide_path}summary/?interval=bootstrap&confidence={sample_parameter()}"
        ),
        "curves": lambda: HeavyRequest(f"{long_path}curve/?confidence={sample_parameter()}"),
        "mazes": analyse_maze,
        "pomdp-uploads": lambda: HeavyRequest("environments/analyse/", pomdp),
        "searches": lambda: HeavyRequest("experiments/?limit=1000&ordering=agent.alpha"),
        "archives": lambda: random.choice(
            [HeavyRequest(f"{long_path}archive.zip"), HeavyRequest("archives/", archive)]
        ),
        "replays": replay_episode,
        "studies": lambda: HeavyRequest(
            "studies/", json.dumps(make_study_spec(TINY_SPEC, 5000)).encode()
        ),
    }
    factories = list(scenarios.values())
    return scenarios | {"mixed": lambda: random.choice(factories)()}


def send_heavy_requests(
    port: int, token: str, create_request: Callable[[], HeavyRequest], statuses: SimpleQueue
) -> None:
    while True:
        path, body, is_read = create_request()
        connection = HTTPConnection("127.0.0.1", port)
        with suppress(OSError, HTTPException):
            headers = {"Authorization": f"Bearer {token}"}
            connection.request("POST" if body else "GET", f"/api/v1/{path}", body, headers)
            response = connection.getresponse()
            statuses.put(response.status)
            if not is_read:
                return time.sleep(3600)
            while response.read(2**20):
                pass
        connection.close()


@contextmanager
def generate_load(
    lab: Lab, tokens: list[str], create_request: Callable[[], HeavyRequest]
) -> Iterator[Counter[int]]:
    """Yield the heavy requests' status counts, which are filled in on exit."""
    context = multiprocessing.get_context("fork")
    statuses = context.SimpleQueue()

    def run_clients() -> None:
        for token in tokens * REQUESTS_PER_USER:
            arguments = lab.port, token, create_request, statuses
            Thread(target=send_heavy_requests, args=arguments).start()

    process = context.Process(target=run_clients)
    process.start()
    counts: Counter[int] = Counter()
    try:
        yield counts
    finally:
        process.kill()
        process.join()
        while not statuses.empty():
            counts[statuses.get()] += 1


def measure_web_memory(lab: Lab) -> float:
    """In MiB."""
    total = 0
    for process in lab.list_processes("web"):
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 2**20


def is_web_server_idle(lab: Lab) -> bool:
    def read_cpu_seconds() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in lab.list_processes("web"))

    with suppress(psutil.Error):
        before = read_cpu_seconds()
        time.sleep(0.3)
        return abs(read_cpu_seconds() - before) < 0.05
    return False


def measure_small_requests(
    lab: Lab, paths: dict[str, str], seconds: float
) -> tuple[Latencies, float]:
    """Return each request's latencies in ms, and the peak memory."""
    latencies: Latencies = {name: [] for name in paths}
    peak, deadline = 0.0, time.monotonic() + seconds
    while time.monotonic() < deadline:
        for name, path in paths.items():
            url = path.format(confidence=random.uniform(0.5, 0.9))
            latencies[name].append(
                1000
                * measure_seconds(
                    lambda request_url: lab.http.get(request_url).raise_for_status(), url
                )
            )
        peak = max(peak, measure_web_memory(lab))
        time.sleep(0.05)
    return latencies, peak


def format_row(name: str, idle: dict[str, float], latencies: Latencies) -> str:
    """Columns for the small request with the greatest slowdown, then for all of them."""
    slowest = max(idle, key=lambda key: median(latencies[key]) / idle[key])
    target_ratios = [value / (5 * idle[key] + 100) for key in idle for value in latencies[key]]
    median_latency = median(latencies[slowest])
    p95 = quantiles(target_ratios, n=20, method="inclusive")[-1]
    return (
        f"| {name} | {median_latency / idle[slowest]:.1f}× ({slowest}, {median_latency:.0f} ms) "
        f"| {p95:.2f} | {max(target_ratios):.2f} "
        f"| {sum(ratio > 1 for ratio in target_ratios)} of {len(target_ratios)}"
    )


def read_cpu_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, "unknown CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=6)
    parser.add_argument("scenarios", nargs="*")
    options = parser.parse_args()
    print(f"{read_cpu_name()}, {machine.get_core_count()} cores")
    with start_temporary_lab() as lab:
        set_up_django(lab)
        from experiments.accounts import users
        from experiments.admission.pool import IDLE_TIMEOUT_SECONDS

        tokens = [
            users.issue_token(users.create_user(f"user{index}"), "load") for index in range(3)
        ]
        long_experiment_id = lab.run_experiment(RING_SPEC | {"trials": 2, "episodes": 1_000_000})[
            "id"
        ]
        tiny_id = lab.run_experiment(TINY_SPEC)["id"]
        scenarios = create_scenarios(lab, long_experiment_id)
        paths = {
            "experiment": f"experiments/{tiny_id}/",
            "curve": f"experiments/{tiny_id}/curve/?confidence={{confidence}}",
            "20 rows": f"experiments/{long_experiment_id}/export.csv?trials=0&episodes=0-19",
            "list": "experiments/?limit=10",
            "healthz": f"{lab.url}/healthz",
        }
        latencies, _ = measure_small_requests(lab, paths, 2)
        idle = {name: median(values) for name, values in latencies.items()}
        print("Idle:", ", ".join(f"{name} {value:.1f} ms" for name, value in idle.items()))
        print(f"Memory before: {measure_web_memory(lab):.0f} MiB\n")
        print(
            "| Scenario | Worst median / idle | 95th percentile / target | Slowest / target "
            f"| Over target | Peak MiB | Heavy statuses |\n{'|---' * 7}|"
        )
        for name in options.scenarios or scenarios:
            with generate_load(lab, tokens, scenarios[name]) as statuses:
                latencies, peak = measure_small_requests(lab, paths, options.seconds)
            counts = ", ".join(f"{count} × {status}" for status, count in sorted(statuses.items()))
            print(f"{format_row(name, idle, latencies)} | {peak:.0f} | {counts} |", flush=True)
            wait_until(lambda: is_web_server_idle(lab), 300)
        time.sleep(IDLE_TIMEOUT_SECONDS + 1)
        print(f"\nMemory afterwards: {measure_web_memory(lab):.0f} MiB")


if __name__ == "__main__":
    main()
