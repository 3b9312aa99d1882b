"""The inputs at one size. Each is created on first use."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from django.contrib.auth.models import User
from django.db import connection, transaction

from benchmarks.labs import PAPER_SPEC, RING_SPEC, Spec, list_worker_activities, submit_and_wait
from benchmarks.width.server import BenchmarkServer
from experiments import services
from experiments.execution import lifecycle
from experiments.models import ACTIVE_STATUSES, Experiment, Status, Trial
from tests.support.history import make_history
from tests.support.lab import wait_until

SCALES = {
    "episodes": (40_000, 4_000_000, 40_000_000),
    "history": (100, 10_000, 100_000),
    "study": (10, 500, 5000),
    "states": (100, 5000, 50_000),
    "recomputed": (100, 4000, 40_000),
}
EPISODES = 4000
COMPUTED_TRIALS = 100


class Workload:
    def __init__(self, server: BenchmarkServer, size_index: int) -> None:
        self.server = server
        self.scale = {name: counts[size_index] for name, counts in SCALES.items()}
        self.trial_count = self.scale["episodes"] // EPISODES
        self.last_trial, self.last_episode = self.trial_count - 1, self.scale["recomputed"] - 1

    def __getitem__(self, name: str) -> Any:
        """For `str.format_map`."""
        return getattr(self, name)

    @cached_property
    def experiment_id(self) -> int:
        return self._run_paper_experiment(seed=0)

    @cached_property
    def other_experiment_id(self) -> int:
        return self._run_paper_experiment(seed=1)

    @cached_property
    def recomputed_spec(self) -> Spec:
        return PAPER_SPEC | {"trials": 10, "episodes": self.scale["recomputed"]}

    @cached_property
    def recomputed_id(self) -> int:
        return self.server.lab.run_experiment(self.recomputed_spec)["id"]

    @cached_property
    def study_spec(self) -> Spec:
        alphas = np.linspace(0.05, 0.95, self.scale["study"] // 5).round(6).tolist()
        grid = {"agent.alpha": alphas, "agent.traces": [1, 2, 3, 4, 5]}
        return {"base": RING_SPEC | {"trials": 4, "episodes": 20, "max_steps": 100}, "grid": grid}

    @cached_property
    def study_id(self) -> int:
        submit_and_wait(self.server.lab, "studies/", self.study_spec, 0.1)
        return self.server.api.get("studies/?limit=1").json()["results"][0]["id"]

    @cached_property
    def history(self) -> str:
        """Populate the history. Return "", so that `{history}` adds nothing to a URL template."""
        users = [
            User.objects.get_or_create(username=name)[0] for name in ("admin", "owner", "other")
        ]
        existing = Experiment.objects.filter(size=1)
        with connection.cursor() as cursor:
            cursor.execute("SET statement_timeout = 0; SET maintenance_work_mem = '512MB'")
            with transaction.atomic(), _defer_constraints(cursor, "experiments_facet"):
                make_history(users, self.scale["history"] - existing.count(), self.scale["history"])
                # Otherwise the workers would run them.
                Experiment.objects.filter(status__in=ACTIVE_STATUSES).update(
                    status=Status.CANCELLED
                )
            cursor.execute("VACUUM ANALYZE")
            cursor.execute("CHECKPOINT")
        return ""

    @cached_property
    def maze(self) -> str:
        """An open grid with a wall in every second cell of every second row."""
        side = round((self.scale["states"] * 4 / 3) ** 0.5) | 1
        cells = np.full((side, side), ".")
        cells[1::2, 1::2] = "#"
        cells[0, 0], cells[-1, -1] = "S", "G"
        return "\n".join(map("".join, np.pad(cells, 1, constant_values="#")))

    @cached_property
    def pomdp(self) -> str:
        """A slippery ring, one entry to a line."""
        states = self.scale["states"]
        lines = ["discount: 0.95", "values: reward", f"states: {states}"]
        lines += ["actions: left right", "observations: 10", "R: * : 0 : * : * 1"]
        for state in range(states):
            for action, step in (("left", -1), ("right", 1)):
                lines.append(f"T: {action} : {state} : {(state + step) % states} 0.9")
                lines.append(f"T: {action} : {state} : {state} 0.1")
            lines.append(f"O: * : {state} : {state % 10} 1")
        return "\n".join(lines)

    @cached_property
    def episode_table(self) -> pa.Table:
        """The rows of an export of `experiment_id`. Copied trials share their memory."""
        computed_count = min(self.trial_count, COMPUTED_TRIALS)
        path = self.download_file(
            f"experiments/{self.experiment_id}/export.parquet?trials=0-{computed_count - 1}"
        )
        table = pa.concat_tables(
            [pq.read_table(path).combine_chunks()] * (self.trial_count // computed_count)
        )
        return table.set_column(
            0, "trial", [np.arange(self.trial_count, dtype="i4").repeat(EPISODES)]
        )

    def download_file(self, url: str, name: str = "download") -> Path:
        path = self.server.directory / name
        with self.server.api.stream("GET", url) as response, path.open("wb") as file:
            file.writelines(response.raise_for_status().iter_raw())
        return path

    def cancel_experiments(self) -> None:
        lifecycle.cancel_experiments(Experiment.objects.all())
        wait_until(lambda: not any(list_worker_activities(self.server.lab)))

    def _run_paper_experiment(self, seed: int) -> int:
        """Run the paper's experiment. Trials past COMPUTED_TRIALS are copies, to save minutes."""
        computed_count = min(self.trial_count, COMPUTED_TRIALS)
        spec = PAPER_SPEC | {"trials": computed_count, "episodes": EPISODES, "seed": seed}
        pk = self.server.lab.run_experiment(spec)["id"]
        if self.trial_count > computed_count:
            _extend_by_copies(pk, computed_count, self.trial_count)
            self.server.lab.execute_sql("VACUUM ANALYZE experiments_trial")
        return pk


@transaction.atomic
def _extend_by_copies(pk: int, computed_count: int, trial_count: int) -> None:
    lifecycle.increase_trial_count(pk, trial_count)
    trial_set = services.get_experiment(pk).trial_set
    columns = ", ".join(
        field.column for field in Trial._meta.concrete_fields if field.name != "index"
    )
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO experiments_trial (index, {columns}) SELECT copy, {columns}"
            " FROM generate_series(%s, %s) copy JOIN experiments_trial"
            " ON trial_set_id = %s AND index = mod(copy, %s) ORDER BY copy",
            [computed_count, trial_count - 1, trial_set.pk, computed_count],
        )
    trial_set.dispatched_count = trial_count
    trial_set.save()
    lifecycle.update_progress([trial_set])


@contextmanager
def _defer_constraints(cursor: Any, table: str) -> Iterator[None]:
    cursor.execute(
        "SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint"
        " WHERE conrelid = %s::regclass AND contype IN ('p', 'f')",
        [table],
    )
    constraints = cursor.fetchall()
    for name, _ in constraints:
        cursor.execute(f"ALTER TABLE {table} DROP CONSTRAINT {name}")
    yield
    for name, definition in constraints:
        cursor.execute(f"ALTER TABLE {table} ADD CONSTRAINT {name} {definition}")
