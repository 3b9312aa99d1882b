"""The statistics of an independent implementation, within sampling error.

`pytest -m slow -s` on this file runs them at full size and prints ours.
"""

from typing import NamedTuple

import numpy as np
import pytest

from tests.support.learners import compute_steps, make_task

FLAT, HIERARCHY = "complex_q", "hierarchical_complex_q"
EPS, SHARING = "episode_profit_sharing", "profit_sharing"
SUTTON = {"name": "sutton", "goal_reward": 10, "blocked_moves": "stay", "sensor": "position"}
SUBGOALS = [[o] for o in (5, 5, 5, 5, 6, 2, 10, 10, 3, 5, 5, 5, 5, 9, 3, 9)]
SEQUENCES = [
    [5, 5, 5, 5], [5, 5, 5, 6], [10, 9, 5, 2], [10, 10, 10, 10], [10, 3, 5, 5],
    [5, 5, 5, 5], [5, 9, 10, 12], [5, 3, 10, 6], [5, 9, 10, 12],
]  # fmt: skip


class ReferenceCase(NamedTuple):
    environment: str | dict
    algorithm: str
    agent: dict
    trial_count: int
    quick_trial_count: int
    episodes: int
    mean: float
    error: float  # The mean's standard error, or its rounding where that is more.
    median: float
    early: float | None = None  # The mean over the first tenth of the episodes.


CASES = {
    "ring": ReferenceCase(
        "ring-8", FLAT, {"phase_degrees": 30, "traces": 2}, 2000, 500, 500, 13, 0.2, 12
    ),
    "flat": ReferenceCase("aliased-25", FLAT, {}, 60, 8, 4000, 817, 5, 817),
    "fixed": ReferenceCase(
        "aliased-25", HIERARCHY, {"grow_every": None}, 200, 24, 4000, 482, 22, 541
    ),
    "growing": ReferenceCase("aliased-25", HIERARCHY, {}, 1000, 120, 4000, 37.7, 1.8, 29, 426),
    "growing-38": ReferenceCase(
        "aliased-38", HIERARCHY, {"grow_every": 200}, 30, 8, 8000, 1613, 136, 1907
    ),
    "subgoals": ReferenceCase(
        "aliased-38", HIERARCHY, {"subgoals": SUBGOALS}, 100, 32, 8000, 42.2, 0.2, 42, 460
    ),
    "sequences": ReferenceCase(
        "aliased-38", HIERARCHY, {"subgoals": SEQUENCES}, 100, 100, 500, 38, 0.05, 38, 441
    ),
    "chain-eps": ReferenceCase("aliased-chain", EPS, {}, 500, 500, 1000, 12, 0.05, 12),
    "chain-sharing": ReferenceCase("aliased-chain", SHARING, {}, 500, 48, 1000, 1489, 110, 969),
    "sutton-eps": ReferenceCase(SUTTON, EPS, {}, 500, 500, 1000, 18.3, 0.1, 18),
    "sutton-sharing": ReferenceCase(SUTTON, SHARING, {}, 500, 500, 1000, 18.2, 0.1, 18),
}


@pytest.mark.parametrize("full", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CASES)
def test_final_steps_match_reference(name, full):
    case = CASES[name]
    trial_count, tenth = case.trial_count if full else case.quick_trial_count, case.episodes // 10
    task = make_task(case.environment, case.algorithm, case.episodes, 50_000, **case.agent)
    steps = compute_steps(task, trial_count)
    final, early = steps[:, -tenth:].mean(axis=1), steps[:, :tenth].mean(axis=1)
    error = final.std(ddof=1) / trial_count**0.5
    print(f"\n{name}: {final.mean():.2f} ± {error:.2f}, median {np.median(final):.1f}", end=", ")
    print(f"first tenth {early.mean():.0f} ± {early.std(ddof=1) / trial_count**0.5:.0f}")

    # With few trials of a skewed statistic, its known spread is a better guide than the sample's.
    expected_error = max(error, case.error * (case.trial_count / trial_count) ** 0.5)
    assert abs(final.mean() - case.mean) <= 3 * np.hypot(expected_error, case.error)
    error_scale = (1 / trial_count + 1 / case.trial_count) ** 0.5
    low, high = np.quantile(
        final, np.clip([0.5 - 1.5 * error_scale, 0.5 + 1.5 * error_scale], 0, 1)
    )
    assert low - 0.5 <= case.median <= high + 0.5
    if case.early:
        assert abs(early.mean() - case.early) <= 3 * early.std(ddof=1) * error_scale


def test_unmasked_moves_prevent_learning_the_ring():
    ring = {"name": "ring-8", "blocked_moves": "stay"}
    task = make_task(ring, FLAT, 500, 50_000, phase_degrees=30, traces=2)
    assert 60 < compute_steps(task, 200)[:, -50:].mean() < 90
