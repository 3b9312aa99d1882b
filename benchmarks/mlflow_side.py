# /// script
# requires-python = ">=3.11"
# dependencies = ["mlflow-skinny==3.19.0", "alembic", "numpy", "psycopg2-binary", "sqlalchemy"]
# ///
"""MLflow's half of `against_mlflow`, which runs it in an environment of its own.

A trial is a run and a column is a metric. The client talks to PostgreSQL directly, which spares
MLflow its tracking server.
"""

import json
import sys
import time
from pathlib import Path

import mlflow
import numpy as np
from mlflow.entities import Metric

METRICS_PER_BATCH = 1000  # MLflow's limit.


def main(url: str, directory: Path) -> None:
    columns = dict(np.load(directory / "episodes.npz"))
    client = mlflow.MlflowClient(url)
    experiment = client.create_experiment("paper", str(directory / "artifacts"))
    runs = [client.create_run(experiment).info.run_id for _ in columns["steps"]]

    store_seconds = 0.0
    for trial, run in enumerate(runs):
        metrics = [
            Metric(name, float(value), 0, episode)
            for name, values in columns.items()
            for episode, value in enumerate(values[trial].tolist())
        ]
        started_at = time.perf_counter()
        for start in range(0, len(metrics), METRICS_PER_BATCH):
            client.log_batch(run, metrics[start : start + METRICS_PER_BATCH], synchronous=True)
        store_seconds += time.perf_counter() - started_at

    read_seconds = []
    for _ in range(3):
        started_at = time.perf_counter()
        steps = np.empty(columns["steps"].shape)
        for trial, run in enumerate(runs):
            history = client.get_metric_history(run, "steps")
            steps[trial, [metric.step for metric in history]] = [metric.value for metric in history]
        mean = steps.mean(axis=0)
        read_seconds.append(time.perf_counter() - started_at)

    result = {"store": store_seconds, "curve": np.median(read_seconds), "mean": mean.tolist()}
    (directory / "mlflow.json").write_text(json.dumps(result | {"version": mlflow.__version__}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
