"""Runs trials. Of the public modules, only this one imports Numba."""

import time
from collections import deque
from collections.abc import Iterable

from agents.engine.preload import preload_kernels
from agents.engine.replay import Replay
from agents.engine.trial_batch import SLICE_SECONDS, TRIAL_BATCH_SIZE, create_trial_batch
from agents.task import Task, TrialResult

__all__ = ["TRIAL_BATCH_SIZE", "Replay", "TrialRunner", "preload_kernels", "run_trials"]


class TrialRunner:
    """Runs trials of one task in time slices. Batching changes no result."""

    def __init__(self, task: Task) -> None:
        self._batch = create_trial_batch(task)
        self._pending_indices: deque[int] = deque()
        self._running_indices: list[int] = []  # The index of the trial in each lane.

    @property
    def pending_count(self) -> int:
        """How many trials are not yet in a lane."""
        return len(self._pending_indices)

    @property
    def unfinished_count(self) -> int:
        """How many trials were added and have not been returned."""
        return len(self._pending_indices) + len(self._running_indices)

    def add_trials(self, indices: Iterable[int]) -> None:
        self._pending_indices.extend(map(int, indices))

    def run_time_slice(self) -> list[TrialResult]:
        """Run for about 25 ms, mostly without the GIL, and return the trials that finished."""
        deadline = time.monotonic() + SLICE_SECONDS
        results: list[TrialResult] = []
        while self.unfinished_count:
            while self._pending_indices and len(self._running_indices) < self._batch.capacity:
                self._running_indices.append(self._pending_indices.popleft())
                self._batch.start_trial(self._running_indices[-1])
            if self._batch.run_until(deadline):
                results += self._collect_results()
            if time.monotonic() >= deadline:
                break
        return results

    def _collect_results(self) -> list[TrialResult]:
        results = []
        for lane, trial in reversed(list(enumerate(self._batch.trials))):
            if trial.is_paused:
                results.append(trial.build_result(self._running_indices.pop(lane)))
                self._batch.remove_trial(lane)
        return results


def run_trials(task: Task, indices: Iterable[int]) -> list[TrialResult]:
    """Return the results in the order of `indices`."""
    requested_indices = list(indices)
    runner = TrialRunner(task)
    runner.add_trials(requested_indices)
    results: dict[int, TrialResult] = {}
    while runner.unfinished_count:
        results.update((result.index, result) for result in runner.run_time_slice())
    return [results[index] for index in requested_indices]
