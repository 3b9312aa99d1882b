"""`complex_q` with vectors across trials, beside the engine, whose vectors run across actions.

    uv run python -m benchmarks.across_trials

This is the other way to use SIMD, kept so that the choice can be checked on a new CPU. It handles
deterministic mazes and four traces only. The engine starts, refills and ends its lanes, and takes
over when too few trials are left to fill them. Both must give the same bits.
"""

import time
from statistics import median
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from agents.compiler.pointer_list import PointerListType
from agents.compiler.simd import INT64, Lowering, VectorType, emit_shuffle, register_intrinsic
from agents.compiler.structs import JIT_OPTIONS, register_inline_function
from agents.engine import trial_batch
from agents.engine.tabular_environment import get_tabular_environment
from agents.environments import resolve
from agents.learners import marks, parse_agent
from agents.learners.arithmetic import SUBNORMAL_FLUSH_OFFSET
from agents.learners.marks import inline, to_signed, unlikely
from agents.learners.randomness import GUMBEL_BUFFER_SIZE
from agents.learners.vectors import (
    convert_to_float,
    count_trailing_zeros,
    load_vector,
    reinterpret_bits,
    select_where,
    store_vector,
    to_bitmask,
)
from agents.run import TrialRunner
from agents.task import Task

VECTOR_LANES, MAX_LANES, TRACES = 8, 32, 4  # Trials in a vector, and at once.
# Offsets of rows in `words` or `floats`, with an item per lane. Those on the first line hold
# addresses.
TABLE, ROW, NOISE, NOISE_END, OUTCOME, TRACE = range(0, 6 * MAX_LANES, MAX_LANES)
TRANSITION, REMAINING_STEPS, WORD_COUNT = range(
    TRACE + TRACES * MAX_LANES, TRACE + (TRACES + 3) * MAX_LANES, MAX_LANES
)
REWARD, RETURN, REAL, IMAGINARY, FLOAT_COUNT = range(0, 5 * MAX_LANES, MAX_LANES)
OBSERVATION, ALLOWED, TERMINAL = 32, 56, 63  # Bit offsets in TRANSITION, above the state.
NEGATIVE_INFINITIES, ZEROS = np.full(VECTOR_LANES, -np.inf), np.zeros(VECTOR_LANES)


def load_transposed(words: Any, first: int, count: int, dtype: Any) -> Any:
    """`count` items from each of VECTOR_LANES addresses, transposed into `count` vectors."""


def scale_add_at(words: Any, first: int, factor: float, real: Any, imaginary: Any) -> None:
    """z ← factor·z + (real + i·imaginary), for the z at each of VECTOR_LANES addresses."""


def _emit_pointers(
    context: Any, builder: Any, array_type: Any, words: Any, first: Any, ir_type: Any
) -> list:
    """Reading them back from memory is cheaper than taking a vector apart."""
    row = builder.gep(context.make_array(array_type)(context, builder, words).data, [first])
    addresses = [
        builder.load_atomic(builder.gep(row, [INT64(n)]), "monotonic", 8)
        for n in range(VECTOR_LANES)
    ]
    return [builder.inttoptr(address, ir_type.as_pointer()) for address in addresses]


@register_intrinsic(load_transposed)
def _lower_load_transposed(array_type: Any, first: Any, count: Any, dtype: Any) -> Lowering:
    if not isinstance(count, types.IntegerLiteral):
        return None
    item, count = dtype.instance_type, count.literal_value

    def emit_ir(context: Any, builder: Any, words: Any, index: Any, *_: Any) -> Any:
        ir_type = ir.VectorType(context.get_value_type(item), count)
        pointers = _emit_pointers(context, builder, array_type, words, index, ir_type)
        parts = [builder.load(pointer, align=4) for pointer in pointers]
        while (size := parts[0].type.count) < VECTOR_LANES:
            parts = [emit_shuffle(builder, a, range(2 * size), b) for a, b in _iter_pairs(parts)]
        for _halving in range(count.bit_length() - 1):
            halves = range(0, 2 * VECTOR_LANES, 2), range(1, 2 * VECTOR_LANES, 2)
            parts = [
                emit_shuffle(builder, a, half, b) for half in halves for a, b in _iter_pairs(parts)
            ]
        return cgutils.pack_array(builder, parts)

    return types.UniTuple(VectorType(item, VECTOR_LANES), count), emit_ir


def _iter_pairs(parts: list) -> Any:
    return zip(parts[::2], parts[1::2], strict=True)


@register_intrinsic(scale_add_at)
def _lower_scale_add_at(array_type: Any, *_: Any) -> Lowering:
    def emit_ir(
        context: Any, builder: Any, words: Any, index: Any, factor: Any, re: Any, im: Any
    ) -> Any:
        pair = ir.VectorType(factor.type, 2)
        factors = emit_shuffle(
            builder, builder.insert_element(pair(ir.Undefined), factor, INT64(0)), [0, 0]
        )
        for lane, pointer in enumerate(
            _emit_pointers(context, builder, array_type, words, index, pair)
        ):
            added = emit_shuffle(builder, re, [lane, VECTOR_LANES + lane], im)
            builder.store(
                builder.fadd(builder.fmul(builder.load(pointer), factors), added), pointer
            )
        return context.get_dummy_value()

    return types.none, emit_ir


@inline
def multiply_complex(re: Any, im: Any, other_re: float, other_im: float) -> Any:
    return re * other_re - im * other_im, im * other_re + re * other_im


@inline
def compute_references(words: Any, group: int, inverse_beta: complex) -> Any:
    re, im = load_transposed(words, TRACE + group, 2, np.float64)
    return multiply_complex(re, im, inverse_beta.real, inverse_beta.imag)


@inline
def choose_and_apply_actions(
    words: Any, floats: Any, group: int, temperature: float, outcomes_address: int
) -> None:
    q = load_transposed(words, ROW + group, 8, np.float64)
    noise = load_transposed(words, NOISE + group, 4, np.float32)
    re = load_vector(floats, REAL + group, VECTOR_LANES)
    im = load_vector(floats, IMAGINARY + group, VECTOR_LANES)
    transition = load_vector(words, TRANSITION + group, VECTOR_LANES)
    max_score, best = load_vector(NEGATIVE_INFINITIES, 0, VECTOR_LANES), transition & 0
    for a in range(4):
        score = (
            q[2 * a] * re + q[2 * a + 1] * im + convert_to_float(noise[a], np.float64) * temperature
        )
        is_better = (transition & (1 << ALLOWED + a) != 0) & (score > max_score)
        max_score = select_where(is_better, score, max_score)
        best = select_where(is_better, 16 * a, best)
    for k in range(TRACES - 1, 0, -1):
        store_vector(
            words,
            TRACE + k * MAX_LANES + group,
            load_vector(words, TRACE + (k - 1) * MAX_LANES + group, VECTOR_LANES),
        )
    store_vector(words, TRACE + group, load_vector(words, ROW + group, VECTOR_LANES) + best)
    store_vector(words, NOISE + group, load_vector(words, NOISE + group, VECTOR_LANES) + 16)
    store_vector(words, OUTCOME + group, ((transition & 0xFFFFFFFF) << 6) + best + outcomes_address)
    reward, outcomes = load_transposed(words, OUTCOME + group, 2, np.float64)
    transition = reinterpret_bits(outcomes, np.uint64)
    store_vector(floats, REWARD + group, reward)
    store_vector(words, TRANSITION + group, transition)
    observation = transition >> OBSERVATION & 0xFFFFFF
    store_vector(
        words, ROW + group, load_vector(words, TABLE + group, VECTOR_LANES) + (observation << 6)
    )


@inline
def compute_next_values(words: Any, floats: Any, group: int, inverse_beta: complex) -> None:
    re, im = compute_references(words, group, inverse_beta)
    q = load_transposed(words, ROW + group, 8, np.float64)
    transition = load_vector(words, TRANSITION + group, VECTOR_LANES)
    max_score = load_vector(NEGATIVE_INFINITIES, 0, VECTOR_LANES)
    next_re = next_im = load_vector(ZEROS, 0, VECTOR_LANES)
    for a in range(4):  # A terminal state allows nothing.
        fit = q[2 * a] * re + q[2 * a + 1] * im
        is_better = (transition & (1 << ALLOWED + a) != 0) & (fit > max_score)
        max_score = select_where(is_better, fit, max_score)
        next_re = select_where(is_better, q[2 * a], next_re)
        next_im = select_where(is_better, q[2 * a + 1], next_im)
    store_vector(floats, REAL + group, next_re)
    store_vector(floats, IMAGINARY + group, next_im)


@inline
def update_traced_values(words: Any, floats: Any, group: int, learner: Any) -> None:
    reward = load_vector(floats, REWARD + group, VECTOR_LANES)
    re = (
        load_vector(floats, REAL + group, VECTOR_LANES) * learner.gamma
        + reward
        + SUBNORMAL_FLUSH_OFFSET
        - SUBNORMAL_FLUSH_OFFSET
    )
    im = (
        load_vector(floats, IMAGINARY + group, VECTOR_LANES) * learner.gamma
        + SUBNORMAL_FLUSH_OFFSET
        - SUBNORMAL_FLUSH_OFFSET
    )
    for k in range(TRACES):
        added_re, added_im = multiply_complex(
            re, im, learner.gains[2 * k], learner.gains[2 * k + 1]
        )
        scale_add_at(
            words, TRACE + k * MAX_LANES + group, learner.one_minus_alpha, added_re, added_im
        )
    store_vector(floats, RETURN + group, load_vector(floats, RETURN + group, VECTOR_LANES) + reward)
    store_vector(
        words,
        REMAINING_STEPS + group,
        load_vector(words, REMAINING_STEPS + group, VECTOR_LANES) - 1,
    )


@inline
def finish_step(words: Any, floats: Any, group: int, inverse_beta: complex) -> int:
    """Return a bit for each lane whose episode has ended or whose noise buffer is exhausted."""
    re, im = compute_references(words, group, inverse_beta)
    store_vector(floats, REAL + group, re)
    store_vector(floats, IMAGINARY + group, im)
    terminal = load_vector(words, TRANSITION + group, VECTOR_LANES) >> TERMINAL != 0
    is_noise_exhausted = load_vector(words, NOISE + group, VECTOR_LANES) == load_vector(
        words, NOISE_END + group, VECTOR_LANES
    )
    return to_bitmask(
        terminal
        | is_noise_exhausted
        | (load_vector(words, REMAINING_STEPS + group, VECTOR_LANES) == 0)
    )


@inline
def load_trial(trial: Any, lane: int, words: Any, floats: Any) -> None:
    """Copy `trial` into `lane` of `words` and `floats`. `store_trial` is the inverse."""
    learner = trial.learner
    transition = trial.transition
    table = to_signed(trial.learner.q.ctypes.data)
    allowed = to_bitmask(load_vector(trial.environment.allowed, transition["row"], 4))
    observation = to_signed(transition["observation"])
    words[TRANSITION + lane] = (
        to_signed(transition["state"]) | observation << OBSERVATION | allowed << ALLOWED
    )
    words[TABLE + lane], words[ROW + lane] = table, table + 8 * learner.row_offset
    for k in range(1, TRACES):
        words[TRACE + (k - 1) * MAX_LANES + lane] = table + 8 * to_signed(learner.trace[k])
    words[REMAINING_STEPS + lane] = trial.remaining_steps
    floats[RETURN + lane] = trial.episode_return
    floats[REAL + lane], floats[IMAGINARY + lane] = learner.reference.real, learner.reference.imag


@inline
def store_outcome(trial: Any, lane: int, words: Any, floats: Any) -> None:
    trial.transition["reward"] = floats[REWARD + lane]
    trial.transition["terminal"] = words[TRANSITION + lane] >> TERMINAL
    trial.remaining_steps = words[REMAINING_STEPS + lane]
    trial.episode_return = floats[RETURN + lane]


@inline
def store_trial(trial: Any, lane: int, words: Any, floats: Any) -> None:
    store_outcome(trial, lane, words, floats)
    learner = trial.learner
    transition = to_signed(words[TRANSITION + lane])
    table = words[TABLE + lane]
    trial.transition["state"] = transition & 0xFFFFFFFF
    trial.transition["row"] = 4 * (transition & 0xFFFFFFFF)
    trial.transition["observation"] = transition >> OBSERVATION & 0xFFFFFF
    learner.row_offset = (words[ROW + lane] - table) >> 3
    for k in range(1, TRACES):
        learner.trace[k] = (words[TRACE + (k - 1) * MAX_LANES + lane] - table) >> 3
    learner.reference = complex(floats[REAL + lane], floats[IMAGINARY + lane])
    unused = to_signed(words[NOISE_END + lane] - words[NOISE + lane]) // 4
    learner.random.gumbel_cursor.position = GUMBEL_BUFFER_SIZE - unused


@inline
def load_noise(random: Any, lane: int, words: Any) -> None:
    if random.gumbel_cursor.position == GUMBEL_BUFFER_SIZE:
        random.gumbel_cursor.advance_batch()
        random.fill_gumbels()
    first = to_signed(random.gumbels.ctypes.data)
    words[NOISE + lane] = first + 4 * to_signed(random.gumbel_cursor.position)
    words[NOISE_END + lane] = first + 4 * GUMBEL_BUFFER_SIZE


def advance_trials(
    trials: Any, step_count: int, words: Any, floats: Any, outcomes_address: int
) -> bool:
    for lane in range(len(trials)):
        if trials[lane].is_paused:
            trials[lane].resume_trial()
        load_trial(trials[lane], lane, words, floats)
        load_noise(trials[lane].learner.random, lane, words)
    learner, has_paused = trials[0].learner, False
    while step_count and not has_paused:
        step_count, event_mask = step_count - 1, 0
        for group in range(0, len(trials), VECTOR_LANES):
            choose_and_apply_actions(words, floats, group, learner.temperature, outcomes_address)
        for group in range(0, len(trials), VECTOR_LANES):
            compute_next_values(words, floats, group, learner.inverse_beta)
        for group in range(0, len(trials), VECTOR_LANES):
            update_traced_values(words, floats, group, learner)
        for group in range(0, len(trials), VECTOR_LANES):
            event_mask |= finish_step(words, floats, group, learner.inverse_beta) << group
        while unlikely(event_mask):
            lane, event_mask = count_trailing_zeros(event_mask), event_mask & event_mask - 1
            trial, index = (
                trials[lane],
                lane & MAX_LANES - 1,
            )  # The mask shows that it is not negative.
            if words[NOISE + index] == words[NOISE_END + index]:
                trial.learner.random.gumbel_cursor.position = GUMBEL_BUFFER_SIZE
                load_noise(trial.learner.random, index, words)
            if words[TRANSITION + index] >> TERMINAL or words[REMAINING_STEPS + index] == 0:
                store_outcome(trial, index, words, floats)
                trial.end_episode(True)
                load_trial(trial, index, words, floats)
                has_paused |= trial.is_paused
    for lane in range(len(trials)):
        store_trial(trials[lane], lane, words, floats)
    return has_paused


class VectorizedTrialBatch(trial_batch.CompiledTrialBatch):
    kernel: Any = None

    def __init__(self, task: Task, capacity: int) -> None:
        super().__init__(task)
        self.capacity, self._addresses = capacity, np.zeros(capacity, np.uintp)
        self._addresses_pointer = self._addresses.ctypes.data
        environment = get_tabular_environment(task.model_with_history[0])
        outcomes = environment.outcomes
        allowed = np.packbits(environment.allowed.reshape(-1, 4), axis=1, bitorder="little")[:, 0]
        terminal = outcomes["terminal"].astype(np.uint64)
        transition = (
            outcomes["state"] | outcomes["observation"] << OBSERVATION | terminal << TERMINAL
        )
        transition |= allowed[outcomes["row"] // 4] * (1 - terminal) << ALLOWED
        self._outcomes = marks.make_readonly(
            np.stack([outcomes["reward"].view(np.uint64), transition], axis=1)
        )
        self._state = (
            marks.make_readonly(np.zeros(WORD_COUNT, np.uint64)),
            marks.make_readonly(np.zeros(FLOAT_COUNT)),
        )
        for rows in self._state:
            rows.flags.writeable = True
        if not VectorizedTrialBatch.kernel:
            for helper in marks.INLINE_FUNCTIONS:
                register_inline_function(helper)
            arguments = (
                PointerListType(self._layout),
                types.int64,
                types.uint64[::1],
                types.float64[::1],
            )
            VectorizedTrialBatch.kernel = numba.njit(**JIT_OPTIONS)(advance_trials).compile(
                (*arguments, types.int64)
            )

    def run_steps(self, step_count: int) -> bool:
        if len(self.trials) % VECTOR_LANES:
            return super().run_steps(step_count)
        trials = self._addresses_pointer, len(self.trials)
        return VectorizedTrialBatch.kernel(
            trials, step_count, *self._state, self._outcomes.ctypes.data
        )


def measure_throughput(task: Task, trials: int, lane_count: int | None) -> tuple[float, bytes]:
    """Return the steps per second, and the steps of every episode as bytes."""
    runner = TrialRunner(task)
    if lane_count:
        runner._batch = VectorizedTrialBatch(task, lane_count)
    start_time, steps = time.process_time(), np.zeros((trials, task.episodes), np.int32)
    runner.add_trials(range(trials))
    while runner.unfinished_count:
        for result in runner.run_time_slice():
            steps[result.index] = result.steps
    return steps.sum() / (time.process_time() - start_time), steps.tobytes()


def main() -> None:
    print("Million steps a second.\n\n| Case | Engine | 8 lanes | 16 lanes | 32 lanes |")
    print("|---|--:|--:|--:|--:|")
    for name, trials, episodes in ("aliased-25", 640, 60), ("ring-8", 640, 4000):
        agent = parse_agent({"algorithm": "complex_q"})
        task = Task(resolve({"name": name}), agent, episodes, 50_000, seed=0)
        timings = [
            [measure_throughput(task, trials, capacity) for capacity in (None, 8, 16, 32)]
            for _ in range(3)
        ]
        assert len({steps for row in timings for _, steps in row}) == 1, "the results differ"
        rates = [median(rate for rate, _ in column) for column in zip(*timings, strict=True)]
        print(f"| `{name}` | " + " | ".join(f"{rate / 1e6:.0f}" for rate in rates) + " |")


if __name__ == "__main__":
    main()
