"""Each update rule on a few steps, with values that can be checked on paper."""

import math

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

from tests.support.learners import LearnerDriver

# β = i, so every product is exact.
EXACT_PARAMETERS = {"alpha": 0.5, "gamma": 0.5, "phase_degrees": 90, "traces": 2}


def make_hierarchy(*subgoals, **parameters):
    driver = LearnerDriver(
        "hierarchical_complex_q", **EXACT_PARAMETERS, subagents=len(subgoals), **parameters
    )
    for m, subgoal in enumerate(subgoals):
        driver.learner.set_subgoal(m, subgoal)
    return driver


def test_reward_updates_each_traced_pair_with_one_more_rotation():
    driver = LearnerDriver("complex_q", **EXACT_PARAMETERS)
    driver.begin_episode(0)
    driver.apply_step(0, 1)
    driver.apply_step(1, 2)
    driver.apply_step(0, 3, reward=8, terminal=True)
    assert driver.get_table("q").tolist() == [[0, 0], [0, -4], [4j, 0], [0, 0]]


def test_repeated_pair_is_updated_again_and_reference_uses_updated_value():
    driver = LearnerDriver("complex_q", **EXACT_PARAMETERS)
    driver.begin_episode(0)
    driver.apply_step(0, 0)
    driver.apply_step(0, 1, reward=8)
    assert driver.get_table("q")[0, 0] == 0.5 * 4j + 0.5 * 8 * 1j**2
    assert driver.learner.reference == (2j - 4) / 1j


@pytest.mark.parametrize(
    ("allowed", "next_value"), [([True, True, True], 2), ([True, False, True], 1 + 1j)]
)
def test_target_uses_best_fitting_allowed_value(allowed, next_value):
    driver = LearnerDriver("complex_q", action_count=3, **EXACT_PARAMETERS)
    driver.get_table("q")[:2] = [[4j, 0, 0], [-100, 2, 1 + 1j]]
    driver.begin_episode(0)
    assert driver.learner.reference == 4j
    driver.apply_step(0, 1, allowed=allowed)  # I = 4i / i = 4
    assert driver.get_table("q")[0, 0] == 0.5 * 4j + 0.5 * (0.5 * next_value) * 1j


def test_trace_is_cleared_between_episodes():
    driver = LearnerDriver("complex_q", **EXACT_PARAMETERS)
    driver.begin_episode(0)
    driver.apply_step(0, 1)
    driver.begin_episode(2)
    driver.apply_step(1, 3, reward=8, terminal=True)
    assert driver.get_table("q").tolist() == [[0, 0], [0, 0], [0, 4j], [0, 0]]


def test_hand_over_uses_largest_successor_value_and_keeps_trace():
    driver = make_hierarchy(1, 0)
    driver.learner.get_q_tables()[1, 1] = [2, -8]
    driver.begin_episode(0)
    driver.apply_step(0, 1)
    assert driver.learner.reference == -8
    assert driver.get_table("q")[0, 0, 0] == 0.5 * (0.5 * -8) * 1j
    driver.apply_step(0, 2, reward=4, terminal=True)
    assert driver.get_table("q")[1, 1, 0] == 1 + 2j
    assert driver.get_table("q")[0, 0, 0] == -1j - 2


def test_subgoal_sequence_spans_subagents_but_not_episodes():
    driver = LearnerDriver("hierarchical_complex_q", subgoals=[[0, 1], [0, 1, 2], [3, 3]])
    driver.begin_episode(0)
    active_subagents = []
    for observation in (1, 2, 3, 2, 3, 3, 3, 3, 0):
        driver.apply_step(0, observation)
        active_subagents.append(driver.learner.active_subagent)
    assert active_subagents == [1, 2, 2, 2, 2, 3, 3, 3, 3]
    driver.begin_episode(2)
    driver.apply_step(0, 1)
    assert driver.learner.active_subagent == 0


def test_hq_values_back_up_from_last_active_subagent():
    driver = make_hierarchy(2, 0, 1, subgoal_alpha=0.5)
    driver.learner.hq[2, 1] = 1000  # It never acts, so it does not count.
    driver.begin_episode(0)
    driver.apply_step(0, 1, reward=1)
    driver.apply_step(0, 2)
    driver.apply_step(0, 3, reward=16, terminal=True)
    driver.end_episode()
    first = 0.5 * (1 + 0.5**2 * 8)
    assert driver.get_table("hq").tolist() == [[0, 0, first, 0], [8, 0, 0, 0], [0, 1000, 0, 0]]


@pytest.mark.parametrize(("reward", "subgoal"), [(0, 2), (-1, 0)])
def test_subgoal_is_kept_on_tie_and_replaced_when_outvalued(reward, subgoal):
    driver = make_hierarchy(2, 0)
    driver.begin_episode(0)
    driver.apply_step(0, 1, reward=reward, terminal=True)
    driver.end_episode()
    assert driver.learner.subgoals() == [[subgoal]]


def test_growth_copies_last_slow_subagent_and_avoids_predecessor_subgoal():
    sampled_subgoals = set()
    for seed in range(20):
        driver = make_hierarchy(1, 2, 0, grow_every=1, grow_threshold=2, seed=seed)
        driver.begin_episode(0)
        for observation in (0, 1, 1, 2):
            driver.apply_step(0, observation, reward=1)
        driver.apply_step(0, 3, reward=1, terminal=True)
        driver.end_episode()
        q = driver.get_table("q")
        hq = driver.get_table("hq")
        (first, new, copied) = driver.learner.subgoals()
        assert (first, copied) == ([1], [2])
        assert q[1].any()
        assert (q[1] == q[2]).all()
        assert [bool(row.any()) for row in hq] == [True, False, True, True]
        sampled_subgoals.add(*new)
    assert sampled_subgoals == {0, 2, 3}


def run_loop_then_goal(driver):
    driver.begin_episode(0)
    driver.apply_step(0, 0)
    driver.apply_step(0, 0)
    driver.apply_step(1, 1)
    driver.apply_step(0, 2, reward=16, terminal=True)
    return np.exp(driver.get_table("log_weights")[:2])


def test_eps_credits_each_distinct_rule_once_and_equally():
    # 16 / 2⁴ = 1 is each observation's first credit, and so its starting weight.
    assert run_loop_then_goal(LearnerDriver("episode_profit_sharing")) == approx(
        np.array([[2, 2], [2, 1]])
    )


def test_profit_sharing_credit_decays_with_distance_from_reward():
    weights = run_loop_then_goal(
        LearnerDriver("profit_sharing")
    )  # 8, 4, 2 and 1, from the reward back
    assert weights == approx(np.array([[4 + 2 + 1, 4 + 4], [8 + 8, 8]]))


def test_profit_sharing_with_initial_weight_and_decay():
    weights = run_loop_then_goal(LearnerDriver("profit_sharing", initial_weight=10, decay=0.25))
    assert weights == approx(10 + np.array([[0.25 + 0.0625, 1], [4, 0]]))


def test_credit_far_below_the_smallest_float_still_counts():
    driver = LearnerDriver("episode_profit_sharing", action_count=4)
    driver.begin_episode(0)
    for _ in range(999):
        driver.apply_step(2, 0)
    driver.apply_step(2, 1, reward=1, terminal=True)
    assert driver.get_table("log_weights")[0, 0] == approx(-1000 * math.log(4))
    assert driver.learner.explain(0, driver.full_action_mask)["probabilities"] == approx(
        [0.2, 0.2, 0.4, 0.2]
    )


@pytest.mark.parametrize("algorithm", ["episode_profit_sharing", "profit_sharing"])
def test_steps_before_truncation_or_earlier_reward_get_no_credit(algorithm):
    driver = LearnerDriver(algorithm, initial_weight=1)
    driver.begin_episode(0)
    driver.apply_step(0, 1)
    driver.end_episode()
    driver.begin_episode(1)
    driver.apply_step(0, 2, reward=2)
    driver.apply_step(1, 3, reward=4, terminal=True)
    assert np.exp(driver.get_table("log_weights")[:3]) == approx(np.array([[1, 1], [2, 1], [1, 3]]))
