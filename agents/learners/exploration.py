"""Exploration for the real-valued learners: uniform sampling of actions, and annealed rates."""

import numpy as np

from agents.environments.model import Flags, Floats
from agents.learners.arithmetic import SUBNORMAL_FLUSH_OFFSET
from agents.learners.choice import mask_scores, reduce_max, select_max
from agents.learners.marks import inline, make_readonly, to_signed, to_unsigned, unlikely
from agents.learners.randomness import ACTION_BLOCK_SIZE, RandomStream
from agents.learners.vectors import load_vector, to_bitmask

DRAW_RANGE = 2**32  # A draw is 32 random bits, so one word holds two.
ACTION_GROUP_SIZE = 2 * ACTION_BLOCK_SIZE
# For each bitmask of a group of actions: the number of set bits, and their indices.
_MASK_BITS = np.arange(2**ACTION_GROUP_SIZE)[:, None] >> np.arange(ACTION_GROUP_SIZE) & 1
POPCOUNT_TABLE = make_readonly(_MASK_BITS.sum(axis=1).astype(np.uint8))
SET_BIT_INDEX_TABLE = make_readonly(np.argsort(-_MASK_BITS, axis=1, kind="stable").astype(np.uint8))


@inline
def find_max_value(values: Floats, row: int, allowed: Flags) -> float:
    """Return the highest value of an allowed action, in the row at the flat index `row`."""
    maxima = mask_scores(load_vector(values, row, ACTION_BLOCK_SIZE), allowed, 0)
    first = ACTION_BLOCK_SIZE
    while first < len(allowed):
        maxima = select_max(
            maxima, mask_scores(load_vector(values, row + first, ACTION_BLOCK_SIZE), allowed, first)
        )
        first += ACTION_BLOCK_SIZE
    return reduce_max(maxima)


@inline
def sample_greedy_action(values: Floats, row: int, allowed: Flags, random: RandomStream) -> int:
    """Return the allowed action of the highest value, with ties broken uniformly at random."""
    draw, _ = split_random_word(random.draw_word())
    return sample_action_at_threshold(
        find_max_value(values, row, allowed), values, row, allowed, draw
    )


@inline
def sample_action_at_threshold(
    threshold: float, values: Floats, row: int, allowed: Flags, draw: int
) -> int:
    """Sample uniformly among the allowed actions whose value is not below `threshold`."""
    first, candidates = 0, compute_candidate_mask(threshold, values, row, allowed, 0)
    count = to_signed(POPCOUNT_TABLE[candidates])
    if unlikely(len(allowed) > ACTION_GROUP_SIZE):
        for group_start in range(ACTION_GROUP_SIZE, len(allowed), ACTION_GROUP_SIZE):
            count += to_signed(
                POPCOUNT_TABLE[compute_candidate_mask(threshold, values, row, allowed, group_start)]
            )
    rank = scale_draw(draw, count)
    while unlikely(
        len(allowed) > ACTION_GROUP_SIZE and rank >= to_signed(POPCOUNT_TABLE[candidates])
    ):
        rank, first = rank - to_signed(POPCOUNT_TABLE[candidates]), first + ACTION_GROUP_SIZE
        candidates = compute_candidate_mask(threshold, values, row, allowed, first)
    return first + to_signed(SET_BIT_INDEX_TABLE[candidates, to_unsigned(rank)])


@inline
def compute_candidate_mask(
    threshold: float, values: Floats, row: int, allowed: Flags, first: int
) -> int:
    """Return a bit for each of ACTION_GROUP_SIZE actions from `first`, set for candidates."""
    bits = compute_block_mask(threshold, values, row, allowed, first)
    first += ACTION_BLOCK_SIZE
    if first < len(allowed):
        bits |= compute_block_mask(threshold, values, row, allowed, first) << ACTION_BLOCK_SIZE
    return to_unsigned(bits)


@inline
def compute_block_mask(
    threshold: float, values: Floats, row: int, allowed: Flags, first: int
) -> int:
    """A candidate is allowed, and its value is not below `threshold`, as holds for NaN."""
    is_below = load_vector(values, row + first, ACTION_BLOCK_SIZE) < threshold
    return to_bitmask(~is_below & load_vector(allowed, first, ACTION_BLOCK_SIZE))


def compute_greedy_probabilities(q: Floats, allowed: Flags) -> Floats:
    """Return the probability of each action under `sample_greedy_action`, for display."""
    best = allowed & ~(q < q[allowed].max())
    return best / best.sum()


@inline
def flush_subnormal(value: float) -> float:
    """Round a tiny `value` to 0 long before it is subnormal, which many CPUs handle slowly."""
    return value + SUBNORMAL_FLUSH_OFFSET - SUBNORMAL_FLUSH_OFFSET


@inline
def interpolate_toward(target: float, value: float, rate: float) -> float:
    return flush_subnormal(value + rate * (target - value))


@inline
def split_random_word(word: int) -> tuple[int, int]:
    return to_signed(word >> 32), to_signed(word & (DRAW_RANGE - 1))


@inline
def is_below_probability(draw: int, probability: float) -> bool:
    """Return true with `probability`, for a uniform 32-bit `draw`."""
    return draw < probability * DRAW_RANGE


@inline
def scale_draw(draw: int, count: int) -> int:
    """Map a uniform 32-bit `draw` to an integer from 0 to `count` − 1."""
    return draw * count >> 32


class LinearSchedule:
    """`value` moves linearly from `initial_value` to `final_value`, in episode `episodes` − 1."""

    def __init__(self, initial_value: float, final_value: float | None, episodes: int) -> None:
        self.initial_value = self.value = float(initial_value)
        self.final_value = self.initial_value if final_value is None else float(final_value)
        self.completed_episodes, self.duration_episodes = 0, max(1, episodes - 1)

    def end_episode(self) -> None:
        self.completed_episodes += 1
        if (
            self.completed_episodes <= self.duration_episodes
            and self.initial_value != self.final_value
        ):
            progress = self.completed_episodes / self.duration_episodes
            self.value = (1 - progress) * self.initial_value + progress * self.final_value
