"""Branch-free selection among any number of actions, ACTION_BLOCK_SIZE at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from agents.environments.model import Flags, Floats
from agents.learners.marks import inline, make_readonly, to_signed, to_unsigned, unlikely
from agents.learners.randomness import ACTION_BLOCK_SIZE, RandomStream
from agents.learners.vectors import (
    Vector,
    gather_elements,
    load_bitmask,
    load_vector,
    select_where,
    swap_elements,
    to_bitmask,
)

# All pairs of indices in a block. The right one wins if its score is higher. The last two pairs pad
# the vector.
COMPARISON_LEFT = (0, 0, 0, 1, 1, 2, 0, 0)
COMPARISON_RIGHT = (1, 2, 3, 2, 3, 3, 0, 0)
COMPARISON_COUNT = 6


def _find_argmax(allowed_bits: int, comparison_bits: int) -> int:
    best = next(
        (index for index in range(ACTION_BLOCK_SIZE) if allowed_bits >> index & 1),
        ACTION_BLOCK_SIZE,
    )
    for comparison in range(COMPARISON_COUNT):
        if (
            COMPARISON_LEFT[comparison] == best
            and allowed_bits >> COMPARISON_RIGHT[comparison] & comparison_bits >> comparison & 1
        ):
            best = COMPARISON_RIGHT[comparison]
    return best


# [allowed bits, comparison bits]: the best index, or ACTION_BLOCK_SIZE if none is allowed.
ARGMAX_TABLE = make_readonly(
    np.fromfunction(
        np.vectorize(_find_argmax, [np.uint8]),
        (2**ACTION_BLOCK_SIZE, 2**COMPARISON_COUNT),
        dtype=int,
    )
)


def padded(n_actions: int) -> int:
    """Round `n_actions` up to a whole number of blocks, as the row length of a table."""
    return -(-n_actions // ACTION_BLOCK_SIZE) * ACTION_BLOCK_SIZE


@inline
def best_action(scores: Callable[..., Vector], arguments: tuple[Any, ...], allowed: Flags) -> int:
    """Return the allowed action of the highest score, the first on a tie; allowed even among NaNs.

    `scores(first, *arguments)` is an `@inline` function that scores the block of actions from
    `first`.
    """
    block = scores(0, *arguments)
    best = best_in_block(block, allowed, 0)
    if unlikely(len(allowed) > ACTION_BLOCK_SIZE):
        has_best = best < ACTION_BLOCK_SIZE
        first = ACTION_BLOCK_SIZE
        max_score = reduce_max(mask_scores(block, allowed, 0))
        while first < len(allowed):
            block = scores(first, *arguments)
            index = best_in_block(block, allowed, first)
            score = reduce_max(mask_scores(block, allowed, first))
            is_better = (index < ACTION_BLOCK_SIZE) & ((score > max_score) | (not has_best))
            best = select_where(is_better, first + index, best)
            max_score = select_where(is_better, score, max_score)
            has_best, first = has_best | is_better, first + ACTION_BLOCK_SIZE
    return best


@inline
def best_in_block(scores: Vector, allowed: Flags, first: int) -> int:
    """Return the argmax by pairwise comparisons, which beat a maximum and a search for it."""
    comparison_bits = to_bitmask(
        gather_elements(scores, COMPARISON_LEFT) < gather_elements(scores, COMPARISON_RIGHT)
    )
    return to_signed(
        ARGMAX_TABLE[to_unsigned(load_bitmask(allowed, first)), to_unsigned(comparison_bits)]
    )


@inline
def mask_scores(scores: Vector, allowed: Flags, first: int) -> Vector:
    return select_where(load_vector(allowed, first, ACTION_BLOCK_SIZE), scores, -np.inf)


@inline
def reduce_max(scores: Vector) -> float:
    max_score = select_max(scores, swap_elements(scores, 1))
    return select_max(max_score, swap_elements(max_score, 2))[0]


@inline
def select_max(a: Any, b: Any) -> Any:
    return select_where(a > b, a, b)


@inline
def row_values(first: int, values: Floats, row: int) -> Vector:
    """Scores for `best_action`: the row of `values` at the flat index `row`."""
    return load_vector(values, row + first, ACTION_BLOCK_SIZE)


@inline
def noisy_row_values(
    first: int, values: Floats, row: int, temperature: float, random: RandomStream
) -> Vector:
    """Scores for `best_action` whose argmax is a Boltzmann sample from the row."""
    return load_vector(values, row + first, ACTION_BLOCK_SIZE) + random.draw_gumbel() * temperature


def boltzmann(scores: Floats, allowed: Flags) -> Floats:
    """Return probabilities ∝ exp(`scores`). For display only: NumPy's exp varies among CPUs."""
    weights = np.exp(np.where(allowed, scores - scores[allowed].max(), -np.inf))
    return weights / weights.sum()
