"""Baselines: the least work that gives the same result, by a library without the service."""

import hashlib
import json
import zipfile
import zlib
from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from django.db import transaction
from scipy import stats

from agents.environments import resolve
from agents.learners import parse_agent
from agents.run import run_trials
from agents.task import Task
from benchmarks.width.measurement import Action
from benchmarks.width.server import fetch_and_discard
from benchmarks.width.workload import EPISODES, Workload
from experiments import services
from experiments.models import Experiment
from experiments.results.storage import trial_reader

TimedFunction = Callable[[], object]

EMPTY_REQUEST = Action(
    "request", lambda workload: partial(fetch_and_discard, workload.server.api, "me/")
)


def make_import_baseline(modules: str) -> Action:
    """Import `modules` in a new interpreter."""
    code = f"import {modules}"
    return Action(f"`{code}`", lambda workload: partial(workload.server.run_python, "-c", code))


def make_json_baseline(url_template: str) -> Action:
    """Decode and encode the same response with the standard library."""

    def prepare(workload: Workload) -> TimedFunction:
        text = workload.server.api.get(url_template.format_map(workload)).raise_for_status().text
        return lambda: json.dumps(json.loads(text))

    return Action("its JSON", prepare)


def make_numpy_baseline(name: str, compute: Callable[[np.ndarray], object]) -> Action:
    """Apply `compute` to the steps of every episode, loaded from a local file."""

    def prepare(workload: Workload) -> TimedFunction:
        path = workload.server.directory / f"steps-{workload.trial_count}.npy"
        if not path.exists():
            np.save(path, workload.episode_table["steps"].to_numpy().reshape(-1, EPISODES))
        return lambda: compute(np.load(path))

    return Action(f"NumPy's {name}", prepare)


def _prepare_scipy_tests(workload: Workload) -> TimedFunction:
    final_steps = np.random.default_rng(0).random((2, workload.trial_count))
    return lambda: (
        stats.ttest_ind(*final_steps, equal_var=False),
        stats.mannwhitneyu(*final_steps),
    )


def _prepare_series_read(workload: Workload) -> TimedFunction:
    trial_set = services.get_experiment(workload.experiment_id).trial_set
    columns = ["steps", "returns", "endings", "own[1]"]
    trials = np.arange(workload.trial_count)
    return lambda: deque(trial_reader.read_series(trial_set, columns, trials, EPISODES), 0)


def _make_write_baseline(
    write: Callable[..., None], get_table: Callable[[Workload], pa.Table]
) -> Action:
    return Action("pyarrow", lambda workload: partial(write, get_table(workload), "/dev/null"))


def make_parquet_baseline(url_template: str) -> Action:
    return _make_write_baseline(
        pq.write_table,
        lambda workload: pq.read_table(workload.download_file(url_template.format_map(workload))),
    )


def make_select_baseline(query: str, name: str = "its rows") -> Action:
    """Fetch the rows of `query` from PostgreSQL."""
    return Action(name, lambda workload: partial(_fetch_rows, query.format_map(workload)))


def _fetch_rows(query: str) -> None:
    trial_reader.fetch_binary(query, [])


def make_insert_baseline(condition: str, summary: str) -> Action:
    """Insert copies of the experiments that match `condition`, and roll back."""
    fields = [
        field for field in Experiment._meta.concrete_fields if field.name not in ("id", "summary")
    ]
    columns = ", ".join(field.column for field in fields)

    @transaction.atomic
    def insert_rows(where: str) -> None:
        _fetch_rows(
            f"INSERT INTO experiments_experiment (summary, {columns}) SELECT {summary}, {columns}"
            f" FROM experiments_experiment WHERE {where} RETURNING id"
        )
        transaction.set_rollback(True)

    return Action(
        "inserting them", lambda workload: partial(insert_rows, condition.format_map(workload))
    )


def _prepare_pandas_read(workload: Workload) -> TimedFunction:
    return partial(
        pd.read_parquet,
        workload.download_file(f"experiments/{workload.experiment_id}/export.parquet"),
    )


def _prepare_deflate(workload: Workload) -> TimedFunction:
    batches = workload.episode_table.drop_columns(["trial", "episode"]).to_batches()

    def compress_columns() -> None:
        compressor, digest = zlib.compressobj(1), hashlib.sha256()
        for column in (column for batch in batches for column in batch.columns):
            content = column.to_numpy(zero_copy_only=False)
            digest.update(content)
            compressor.compress(content)

    return compress_columns


def make_unzip_baseline(get_archive: Callable[[Workload], object]) -> Action:
    def hash_entries(path: str) -> None:
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                with archive.open(name) as file:
                    hashlib.file_digest(file, "sha256")

    return Action("unzip, SHA-256", lambda workload: partial(hash_entries, get_archive(workload)))


def make_trial_baseline(trials: int) -> Action:
    def prepare(workload: Workload) -> TimedFunction:
        spec = workload.recomputed_spec
        environment, agent = resolve(spec["environment"]), parse_agent(spec["agent"])
        run_trials(Task(environment, agent, 1, 1, 0), [0])  # Loads the kernel.
        task = Task(environment, agent, spec["episodes"], 50_000, 0)
        return partial(run_trials, task, range(trials))

    return Action("`run_trials`", prepare)


def make_scan_baseline(text_name: str, tokenize: Callable[[str], object]) -> Action:
    """Build a dictionary entry for each token of the workload's attribute `text_name`."""
    return Action(
        "a Python loop over it",
        lambda workload: lambda: dict(enumerate(tokenize(workload[text_name]))),
    )


MEAN = make_numpy_baseline("mean", lambda steps: steps.mean(axis=0))
TESTS = Action("SciPy's tests", _prepare_scipy_tests)
SERIES = Action("series", _prepare_series_read)
PARQUET = _make_write_baseline(pq.write_table, lambda workload: workload.episode_table)
CSV = _make_write_baseline(pyarrow.csv.write_csv, lambda workload: workload.episode_table)
PANDAS = Action("pandas", _prepare_pandas_read)
DEFLATE = Action("zlib, SHA-256", _prepare_deflate)
