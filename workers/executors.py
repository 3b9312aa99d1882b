"""Executors, which run a worker's leases in short time slices."""

import time
from collections.abc import Generator
from typing import Any, Protocol, cast

from agents.run import TRIAL_BATCH_SIZE, Replay, TrialRunner
from agents.task import Task, TrialResult
from experiments.execution import jobs, leases
from experiments.execution.leases import Lease
from experiments.execution.trial_sets import build_task
from experiments.models import TrialSet
from experiments.results.storage import trial_reader, trial_writer

# Bounds the delay before finished trials are stored, so progress is visible and a crash is cheap.
_STORE_INTERVAL_SECONDS = 1.0
_SLICE_SECONDS = 0.02  # A slice starts the group's next experiment only within this time.

JobGenerator = Generator[None, None, dict[str, Any]]


class Executor(Protocol):
    @property
    def leases(self) -> list[Lease]:
        """The unfinished leases."""

    def run_slice(self) -> None:
        """Compute for some milliseconds and store the results that are due. Safe to retry."""

    def flush_results(self) -> None:
        """Store all finished results."""


class TrialSetExecutor:
    """Runs the batches of one trial set on one `TrialRunner`, which stays full between them."""

    def __init__(self, lease: Lease) -> None:
        self.trial_set = lease.trial_set
        self.leases: list[Lease] = []
        self.finished_results: dict[int, TrialResult] = {}
        self.cpu_seconds = 0.0
        self._trial_runner: TrialRunner | None = None
        self._pending_trials: list[int] = []
        self.has_started = False
        self._computed_count = 0
        self.add_lease(lease)

    def can_append(self, lease: Lease) -> bool:
        """A runner accepts each trial only once, and a lost batch may be claimed again."""
        return lease.trial_set.pk == self.trial_set.pk and lease.trials[0] > self._last_trial

    def add_lease(self, lease: Lease) -> None:
        lease.trial_set = self.trial_set
        self.leases.append(lease)
        self._pending_trials += lease.trials
        self._last_trial = lease.trials[-1]

    @property
    def is_busy(self) -> bool:
        return bool(self._pending_trials or self._trial_runner)

    @property
    def has_free_slot(self) -> bool:
        return (
            self._computed_count > 0
            and not self._pending_trials
            and not (self._trial_runner and self._trial_runner.pending_count)
        )

    def compute_slice(self) -> None:
        start_time = time.thread_time()
        trial_runner = self._trial_runner or TrialRunner(build_task(self.trial_set))
        trial_runner.add_trials(self._pending_trials)
        self._pending_trials, self.has_started = [], True
        results = trial_runner.run_time_slice()
        # Free a finished runner, whose tables can be large.
        self._trial_runner = trial_runner if trial_runner.unfinished_count else None
        self.cpu_seconds += time.thread_time() - start_time
        if results:
            self.finished_results.update((result.index, result) for result in results)
            self._computed_count += len(results)
            self.trial_set.trial_seconds = max(self.cpu_seconds / self._computed_count, 1e-6)
        elif not self._computed_count:  # A lower bound, until the first trial ends.
            mean_seconds = self.cpu_seconds / min(TRIAL_BATCH_SIZE, trial_runner.unfinished_count)
            self.trial_set.trial_seconds = max(self.trial_set.trial_seconds, mean_seconds)


class BatchGroupExecutor:
    """Runs one trial set, or those of a group of small experiments in sequence."""

    def __init__(self, *claimed_leases: Lease) -> None:
        self.set_executors = [TrialSetExecutor(lease) for lease in claimed_leases]
        self.has_more_trials = claimed_leases[0].has_more_trials
        # Running totals, which include finished trial sets.
        self._started_count = 0
        self._cpu_seconds = 0.0
        self._stored_at = time.monotonic()
        self._has_store_failed = False  # If so, more results would only accumulate in memory.

    @property
    def leases(self) -> list[Lease]:
        return [lease for executor in self.set_executors for lease in executor.leases]

    @property
    def mean_cpu_seconds(self) -> float:
        """The mean CPU time per started trial set."""
        return self._cpu_seconds / max(1, self._started_count)

    @property
    def needs_next_batch(self) -> bool:
        return (
            self.has_more_trials
            and self.set_executors[0].has_free_slot
            and not self._has_store_failed
        )

    def try_append(self, lease: Lease, *others: Lease) -> bool:
        """Append `lease` if it alone is the trial set's next batch, and return whether it is."""
        if others or len(self.set_executors) > 1 or not self.set_executors[0].can_append(lease):
            return False
        self.set_executors[0].add_lease(lease)
        self.has_more_trials = lease.has_more_trials
        return True

    def run_slice(self) -> None:
        self._compute_slice()
        if time.monotonic() - self._stored_at > _STORE_INTERVAL_SECONDS:
            self._release_unstarted()
            self.flush_results()
        elif len(self.set_executors) == 1 or not self.set_executors[-1].is_busy:
            # A group commits once, after its last trial set.
            self._store_results(complete_batches_only=True)

    def flush_results(self) -> None:
        # Repeats only on a nearly full disk.
        while self._store_results(complete_batches_only=False):
            pass
        self._stored_at = time.monotonic()

    def _compute_slice(self) -> None:
        deadline = time.monotonic() + _SLICE_SECONDS
        for executor in self.set_executors:
            if executor.is_busy:
                self._started_count += not executor.has_started
                previous_seconds = executor.cpu_seconds
                executor.compute_slice()
                self._cpu_seconds += executor.cpu_seconds - previous_seconds
                if executor.is_busy or time.monotonic() > deadline:
                    return

    def _release_unstarted(self) -> None:
        """Release unstarted batches: the group is slower than estimated, and workers may idle."""
        if unstarted := [executor for executor in self.set_executors if not executor.has_started]:
            leases.release_leases(*(lease for executor in unstarted for lease in executor.leases))
            self.set_executors = [
                executor for executor in self.set_executors if executor.has_started
            ]

    def _store_results(self, complete_batches_only: bool) -> bool:
        """Return whether there was anything to store."""
        results_by_lease = {}
        for executor in self.set_executors:
            for lease in executor.leases:
                results = [
                    executor.finished_results[index]
                    for index in lease.trials
                    if index in executor.finished_results
                ]
                if len(results) >= (len(lease.trials) if complete_batches_only else 1):
                    results_by_lease[lease] = results
        if not results_by_lease:
            return False
        self._has_store_failed = True
        leases.store_results(results_by_lease)
        self._has_store_failed = False
        for executor in self.set_executors:
            executor.leases = [lease for lease in executor.leases if lease.trials]
            unstored_indices = {index for lease in executor.leases for index in lease.trials}
            executor.finished_results = {
                index: result
                for index, result in executor.finished_results.items()
                if index in unstored_indices
            }
        self.set_executors = [executor for executor in self.set_executors if executor.leases]
        return True


class JobExecutor:
    def __init__(self, lease: Lease) -> None:
        self.leases = [lease]
        self._generator: JobGenerator | None = None

    def run_slice(self) -> None:
        (lease,) = self.leases
        # A generator that raised is exhausted, so a retry starts a new one.
        generator, self._generator = self._generator or _run_job(lease), None
        try:
            next(generator)
            self._generator = generator
        except StopIteration as stop:
            leases.store_job_result(lease, stop.value)
            self.leases = []

    def flush_results(self) -> None:
        """A job has no partial result."""


def _run_job(lease: Lease) -> JobGenerator:
    job = jobs.get_job(cast(int, lease.job_id))
    handler = {"verify": _verify_trials, "replay": _replay_episode}[job.kind]
    return (yield from handler(lease.trial_set, build_task(lease.trial_set), job.request))


def _verify_trials(trial_set: TrialSet, task: Task, request: dict[str, Any]) -> JobGenerator:
    trial_runner = TrialRunner(task)
    trial_runner.add_trials(request["trials"])
    matching = set()
    while trial_runner.unfinished_count:
        recomputed = {result.index: result for result in trial_runner.run_time_slice()}
        for stored in trial_reader.read_trials(trial_set, sorted(recomputed)):
            if trial_writer.are_bitwise_equal(stored, recomputed[stored.index]):
                matching.add(stored.index)
        yield
    mismatched = sorted(set(request["trials"]) - matching)
    return {"matches": not mismatched, "mismatched": mismatched}


def _replay_episode(trial_set: TrialSet, task: Task, request: dict[str, Any]) -> JobGenerator:
    replay = Replay(task, request["trial"], request["episode"])
    while (replayed := replay.run_time_slice()) is None:
        yield
    (stored,) = trial_reader.read_trials(trial_set, [request["trial"]])
    stored_steps = int(stored.steps[request["episode"]])
    return {**replayed, "stored_steps": stored_steps, "matches": replayed["steps"] == stored_steps}
