"""Submits the paper's experiment through the API, and shows its progress."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import httpx
from rich.progress import MofNCompleteColumn, Progress

TRIAL_COUNT, EPISODE_COUNT = 1000, 4000
EXAMPLE_SPEC = {
    "name": "growing hierarchy",
    "tags": ["example"],
    "environment": {"name": "aliased-25"},
    "agent": {"algorithm": "hierarchical_complex_q", "grow_every": 50},
    "trials": TRIAL_COUNT,
    "episodes": EPISODE_COUNT,
    "max_steps": 50_000,
    "seed": 0,
}


def run_example(client: httpx.Client, token: str, wait: Callable[[], None]) -> str:
    """Run EXAMPLE_SPEC and return a result message. `wait` is called between polls."""
    client.headers["Authorization"] = f"Bearer {token}"
    try:
        experiment = (
            client.post("/api/v1/experiments/", json=EXAMPLE_SPEC).raise_for_status().json()
        )
        with Progress(*Progress.get_default_columns(), MofNCompleteColumn()) as progress:
            task_id = progress.add_task("Growing hierarchy on aliased-25", total=TRIAL_COUNT)
            while experiment["status"] in ("queued", "running"):
                wait()
                with suppress(httpx.TransportError):  # The web server is restarting.
                    response = client.get(f"/api/v1/experiments/{experiment['id']}/")
                    if response.status_code not in (429, 503):
                        experiment = response.raise_for_status().json()
                progress.update(task_id, completed=experiment["progress"]["completed"])
            progress.update(task_id, completed=experiment["progress"]["completed"])
    except httpx.HTTPStatusError as error:
        return f"The example was rejected: {error.response.text}"
    except httpx.TransportError as error:
        return f"The example could not be submitted: {error}"
    return _format_result(experiment)


def _format_result(experiment: dict[str, Any]) -> str:
    if experiment["status"] != "succeeded":
        return f"The example ended as {experiment['status']}. {experiment['error'] or ''}"
    steps = experiment["summary"]["final_steps"]
    return (
        f"Experiment {experiment['id']}: {TRIAL_COUNT} trials of {EPISODE_COUNT} episodes, "
        f"{experiment['summary']['total_steps']:,} steps in all.\n"
        f"Final steps to the goal: mean {steps['mean']:.1f}, median {steps['median']:.1f} "
        f"(the shortest path is {experiment['optimal_steps']:g})."
    )
