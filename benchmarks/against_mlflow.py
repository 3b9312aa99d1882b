"""Stores the same episodes in Argand and in MLflow, on one PostgreSQL, and queries their mean.

    uv run python -m benchmarks.against_mlflow [--trials 20]

uv fetches MLflow into an environment of its own.
"""

import argparse
import json
import os
import subprocess
import time
from pathlib import Path
from statistics import median
from typing import Any
from urllib.parse import urlencode

import numpy as np
from django.db import transaction
from psycopg.conninfo import conninfo_to_dict

from agents.task import TrialResult
from benchmarks.labs import PAPER_SPEC, set_up_django, start_temporary_lab
from tests.support.lab import Lab

REPEAT_COUNT = 5
NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}


def measure_argand(lab: Lab, spec: dict[str, Any], results: list[TrialResult]) -> dict[str, Any]:
    """Store `results` in a new experiment as a worker does, including summary and commit."""
    from django.contrib.auth.models import User

    from experiments import services
    from experiments.execution import lifecycle
    from experiments.results.storage import trial_writer

    store_seconds, curve_seconds = [], []
    for _ in range(REPEAT_COUNT):
        with transaction.atomic():  # So that no worker sees it unfinished.
            experiment = services.submit_experiment(User.objects.get(), spec)
            trial_set = experiment.trial_set
            started_at = time.perf_counter()
            trial_writer.write_trials((trial_set.pk, result) for result in results)
            trial_set.dispatched_count = len(results)
            trial_set.save(update_fields=["dispatched_count"])
            lifecycle.update_progress([trial_set])
        store_seconds.append(time.perf_counter() - started_at)
        started_at = time.perf_counter()
        mean = lab.http.get(f"experiments/{experiment.pk}/curve/").json()["mean"]
        curve_seconds.append(time.perf_counter() - started_at)
    return {"store": median(store_seconds), "curve": median(curve_seconds), "mean": mean}


def measure_mlflow(lab: Lab, results: list[TrialResult]) -> dict[str, Any]:
    directory = lab.home.parent
    names = ("steps", "returns", "truncated")
    columns = {name: np.array([getattr(result, name) for result in results]) for name in names}
    np.savez(
        directory / "episodes.npz",
        subagents=[result.custom_metrics[0] for result in results],
        **columns,
    )
    lab.execute_sql("CREATE DATABASE mlflow")
    connection_options = conninfo_to_dict(lab.database_url)
    del connection_options["dbname"]
    url = f"postgresql+psycopg2:///mlflow?{urlencode(connection_options)}"
    script = Path(__file__).with_name("mlflow_side.py")
    subprocess.run(
        [os.environ.get("UV", "uv"), "run", "--quiet", "--script", script, url, directory],
        env=os.environ | NO_TELEMETRY | {"MLFLOW_LOGGING_LEVEL": "WARNING"},
        cwd=directory,
        check=True,
    )
    return json.loads((directory / "mlflow.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--trials", type=int, default=20)
    trial_count = parser.parse_args().trials
    spec = PAPER_SPEC | {"trials": trial_count}
    with start_temporary_lab() as lab:
        set_up_django(lab)
        from experiments import services
        from experiments.results.storage import trial_reader

        trial_set = services.get_experiment(lab.run_experiment(spec)["id"]).trial_set
        results = list(trial_reader.read_trials(trial_set, range(trial_count)))
        argand_result = measure_argand(lab, spec, results)
        mlflow_result = measure_mlflow(lab, results)
    np.testing.assert_allclose(argand_result["mean"], mlflow_result["mean"], rtol=1e-12)
    size = f"{trial_count} × {spec['episodes']:,} episodes"
    print(f"| {size} | Argand | MLflow {mlflow_result['version']} | Ratio |\n|---|---|---|---|")
    for key, label in (("store", "Storing"), ("curve", "The first mean curve")):
        times = f"{argand_result[key] * 1e3:.1f} ms | {mlflow_result[key]:.2f} s"
        print(f"| {label} | {times} | {mlflow_result[key] / argand_result[key]:,.0f}× |")


if __name__ == "__main__":
    main()
