"""Temporary labs, specs and timers that the service benchmarks share."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import django
import psutil

import tests.support.isolation  # noqa: F401  (Keeps benchmarks off a real lab's data.)
from tests.support.lab import Lab, wait_until

Spec = dict[str, Any]

WORKER_COUNT = 2
PAPER_SPEC = {
    "environment": {"name": "aliased-25"},
    "agent": {"algorithm": "hierarchical_complex_q"},
    "trials": 1000,
    "episodes": 4000,
    "reuse": False,
}
RING_SPEC = {"environment": {"name": "ring-8"}, "agent": {"algorithm": "complex_q"}, "reuse": False}
TINY_SPEC = RING_SPEC | {"trials": 2, "episodes": 10}


@contextmanager
def start_temporary_lab(workers: int = WORKER_COUNT) -> Iterator[Lab]:
    with (
        tempfile.TemporaryDirectory() as directory,
        Lab(Path(directory, "lab"), workers=workers) as lab,
    ):
        wait_until(lambda: len(list_worker_activities(lab)) == workers)
        for _ in range(10):
            submit_and_wait(lab, "experiments/", TINY_SPEC, 0.002)
        yield lab


def list_worker_activities(lab: Lab) -> list[list[dict[str, Any]]]:
    return [worker["doing"] for worker in lab.http.get("workers/").json()["results"]]


def measure_seconds(function: Callable[..., object], *arguments: Any) -> float:
    started_at = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started_at


def submit_and_wait(
    lab: Lab, collection: str, spec: Spec, poll_seconds: float, **options: Any
) -> None:
    """POST `spec` to `collection`, and poll every `poll_seconds` until it has succeeded."""
    resource = lab.http.post(collection, json=spec, **options).raise_for_status().json()
    while resource["status"] != "succeeded":
        assert resource["status"] in ("queued", "running"), resource
        time.sleep(poll_seconds)
        resource = lab.http.get(f"{collection}{resource['id']}/").json()


def get_peak_megabytes(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def make_study_spec(spec: Spec, count: int) -> Spec:
    return {"base": spec, "grid": {"seed": list(range(count))}}


def set_up_django(lab: Lab) -> None:
    """Set up Django in this process, on the database of `lab`."""
    os.environ.update(ARGAND_HOME=str(lab.home), DJANGO_SETTINGS_MODULE="experiments.settings")
    django.setup()
