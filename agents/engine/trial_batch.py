"""Trials of one task that run interleaved. The index of a trial in its batch is its lane."""

import copy
import itertools
import time
from abc import ABC, abstractmethod

import numpy as np

from agents.compiler import jit
from agents.compiler.assignments import find_aliasing_errors
from agents.engine.memory_blocks import BlockTemplate, MemoryBlock
from agents.engine.trial import Trial
from agents.engine.trial_loop import advance_trials
from agents.learners.struct_layout import compute_layout, iter_arrays
from agents.task import Task

TRIAL_BATCH_SIZE = 16
LARGE_TABLE_PAIRS = 4096  # Tables of more observations × actions evict one another from the cache.
# Large trials get fewer lanes, so that a batch stays below this size.
MAX_BATCH_BYTES = 160 * 2**20
# A larger block is reallocated instead, since untouched pages cost nothing.
MAX_REUSED_BLOCK_BYTES = 4 * 2**20
SLICE_SECONDS = 0.025
CALL_SECONDS = 0.002


class TrialBatch(ABC):
    capacity = 1

    def __init__(self, task: Task) -> None:
        self.trials: list[Trial] = []
        self._seed, self._prototype = task.seed, Trial(task)
        self._layout = compute_layout(self._prototype)
        self._steps_per_call = 1

    def start_trial(self, index: int) -> Trial:
        trial = self._create_trial()
        trial.set_seed(self._seed, index)
        self.trials.append(trial)
        return trial

    def remove_trial(self, lane: int) -> None:
        del self.trials[lane]

    def run_until(self, deadline: float) -> bool:
        """Step until a trial pauses (return True) or the monotonic clock passes `deadline`."""
        while True:
            start_time = time.monotonic()
            if self.run_steps(self._steps_per_call):
                return True
            now = time.monotonic()
            # A step takes from nanoseconds to milliseconds, and a compiled call cannot be stopped.
            if now - start_time < CALL_SECONDS / 2:
                self._steps_per_call *= 2
            elif now - start_time > CALL_SECONDS * 2:
                self._steps_per_call = max(1, self._steps_per_call // 2)
            if now >= deadline:
                return False

    @abstractmethod
    def run_steps(self, step_count: int) -> bool:
        """See `advance_trials`."""

    @abstractmethod
    def _create_trial(self) -> Trial: ...


class PythonTrialBatch(TrialBatch):
    def run_steps(self, step_count: int) -> bool:
        try:
            return advance_trials(self.trials, step_count)
        except SystemExit as error:  # It would silently end a worker's thread.
            raise RuntimeError(f"the learner tried to exit: {error}") from error

    def _create_trial(self) -> Trial:
        arrays = iter_arrays(self._prototype, self._layout)
        return copy.deepcopy(self._prototype, {id(a): a for a in arrays if not a.flags.writeable})


class CompiledTrialBatch(TrialBatch):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        if task.algorithm.is_plugin:
            learner = self._prototype.learner
            if error := next(find_aliasing_errors(learner, compute_layout(learner)), None):
                raise jit.CompileError(error)
        self._template = BlockTemplate(self._prototype, self._layout)
        self._kernel = jit.load_kernel(advance_trials, self._layout, task.algorithm.revision)
        model, _ = task.model_with_history
        has_large_tables = len(model.observation_labels) * model.n_actions > LARGE_TABLE_PAIRS
        self.capacity = max(
            1,
            min(
                TRIAL_BATCH_SIZE // 2 if has_large_tables else TRIAL_BATCH_SIZE,
                MAX_BATCH_BYTES // self._template.size,
            ),
        )
        self._blocks: list[MemoryBlock[Trial]] = []
        self._free_blocks: list[MemoryBlock[Trial]] = []
        self._block_counter = itertools.count()
        self._addresses = np.zeros(TRIAL_BATCH_SIZE, np.uintp)
        self._addresses_pointer = self._addresses.ctypes.data

    def run_steps(self, step_count: int) -> bool:
        return self._kernel((self._addresses_pointer, len(self.trials)), step_count)

    def remove_trial(self, lane: int) -> None:
        super().remove_trial(lane)
        block = self._blocks.pop(lane)
        self._addresses[lane:-1] = self._addresses[lane + 1 :]
        if self._template.size <= MAX_REUSED_BLOCK_BYTES:
            self._free_blocks.append(block)

    def _create_trial(self) -> Trial:
        if self._free_blocks:
            block = self._free_blocks.pop()
            block.reset_memory()
        else:
            block = MemoryBlock(self._template, block_index=next(self._block_counter))
        self._addresses[len(self._blocks)] = block.address
        self._blocks.append(block)
        return block.proxy


def create_trial_batch(task: Task) -> TrialBatch:
    return CompiledTrialBatch(task) if task.algorithm.learner.compiled else PythonTrialBatch(task)
