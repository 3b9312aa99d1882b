from typing import Literal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field

from agents.defaults import get_reward_transform, resolve_agent
from agents.environments import resolve
from agents.errors import SpecError
from agents.learners import AgentParameters
from agents.run import run_trials
from agents.task import Evaluation
from tests.support.learners import PAPER_ALGORITHMS, compute_steps, make_task, replay_episode

COMPLEX_VALUED = PAPER_ALGORITHMS[:2]


def make_bandit(rewards, can_end=True):
    """One state with an action for each of `rewards`."""
    transitions = [
        {"state": 0, "action": action, "next": int(can_end), "reward": reward}
        for action, reward in enumerate(rewards)
    ]
    return {
        "kind": "table",
        "states": 1 + can_end,
        "actions": len(rewards),
        "start": [0],
        "terminal_states": [1] if can_end else [],
        "transitions": transitions,
    }


def get_final_return(task, trial_count=20):
    return np.mean([result.returns[-30:] for result in run_trials(task, range(trial_count))])


@pytest.mark.parametrize("algorithm", PAPER_ALGORITHMS)
def test_negative_rewards_need_a_declared_offset_where_episodes_end(algorithm):
    with pytest.raises(SpecError, match=r"agent\.reward_offset: is required.* pays -100"):
        make_task(make_bandit([-1, -100]), algorithm)


@pytest.mark.parametrize("offset", [100, "auto"])
@pytest.mark.parametrize("algorithm", PAPER_ALGORITHMS)
def test_with_an_offset_the_cheaper_action_is_learned(algorithm, offset):
    task = make_task(make_bandit([-1, -100]), algorithm, 300, reward_offset=offset)
    assert task.agent.reward_offset == 100
    assert -2 < get_final_return(task) <= -1


@pytest.mark.parametrize("algorithm", ["q_learning", "sarsa_lambda", "hq_learning"])
def test_real_valued_learners_take_negative_rewards_unchanged(algorithm):
    task = make_task(make_bandit([-1, -100]), algorithm, 300, evaluation=Evaluation(every=300))
    assert (task.agent.reward_offset, task.agent.reward_scale) == (0, 1)
    assert {result.evaluation[1, -1] for result in run_trials(task, range(10))} == {-1}


@pytest.mark.parametrize("algorithm", PAPER_ALGORITHMS)
def test_a_continuing_task_gets_an_offset_by_default(algorithm):
    agent = make_task("tiger", algorithm).agent
    expected_scale = 100 / 110 if algorithm in COMPLEX_VALUED else 1
    assert (agent.reward_offset, agent.reward_scale) == (100, expected_scale)


@pytest.mark.parametrize("algorithm", PAPER_ALGORITHMS)
@pytest.mark.parametrize("name", ["tiger", "t-maze"])
def test_an_explicit_offset_of_zero_is_used_as_given(name, algorithm):
    task = make_task(name, algorithm, reward_offset=0)
    assert task.agent.reward_offset == 0
    assert task.setting.lowest_reward < 0
    assert np.isfinite(get_final_return(task, 2))


@pytest.mark.parametrize("goal_reward", [1, 0.25, 1600])
@pytest.mark.parametrize("algorithm", COMPLEX_VALUED)
def test_the_size_of_the_goal_reward_changes_no_step(algorithm, goal_reward):
    def make_ring_task(reward, **agent):
        maze = {"name": "ring-8", "goal_reward": reward}
        return make_task(maze, algorithm, 200, 5000, phase_degrees=30, traces=2, **agent)

    scaled = make_ring_task(goal_reward)
    assert np.array_equal(
        compute_steps(scaled, 5), compute_steps(make_ring_task(100, reward_scale=1), 5)
    )
    assert set(run_trials(scaled, [0])[0].returns) == {goal_reward}


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.integers(-(10**9), 10**9).map(lambda n: n / 1000), min_size=1, max_size=5))
def test_resolved_rewards_lie_between_0_and_100_and_resolve_to_themselves(rewards):
    task = make_task(make_bandit(rewards, can_end=False), "complex_q")
    transformed = sorted(map(get_reward_transform(task.agent).transform_reward, rewards))
    assert transformed[0] >= 0
    assert transformed[-1] == pytest.approx(0 if max(rewards) == min(rewards) <= 0 else 100)
    stored = task.agent.model_dump(mode="json")
    assert make_task(make_bandit(rewards, can_end=False), **stored).agent.model_dump() == stored


def test_a_scale_that_would_overflow_the_tables_is_rejected():
    with pytest.raises(SpecError, match=r"agent\.reward_scale: is 1e\+50.* 1e\+52"):
        make_task("ring-8", "q_learning", reward_scale=1e50)


@pytest.mark.parametrize(
    ("environment", "agent", "expected"),
    [
        ("tiger", {}, 0.95),
        ("tiger", {"gamma": 0.9}, 0.9),
        ("ring-8", {}, 0.9),
        ({"name": "ring-8", "discount": 0.5}, {}, 0.5),
        ({"name": "tiger", "discount": 1}, {}, 0.9),
    ],
)
def test_gamma_defaults_to_the_discount(environment, agent, expected):
    for algorithm in ("complex_q", "q_learning", "hq_learning", "subgoal_discovery"):
        assert make_task(environment, algorithm, **agent).agent.gamma == expected


def test_a_plug_in_keeps_its_own_parameter_named_reward_scale():
    class OwnParameters(AgentParameters):
        algorithm: Literal["own"] = "own"
        reward_scale: float = Field(3.0, ge=0, le=10)

    agent = resolve_agent(OwnParameters(), resolve({"name": "ring-8"}))
    assert (agent.reward_scale, get_reward_transform(agent).scale) == (3, 1)


@pytest.mark.parametrize(
    "environment", ["tiger", {"name": "ring-8", "discount": 0.9, "step_reward": 0.5}]
)
def test_the_discounted_return_sums_the_replayed_rewards(environment):
    task = make_task(environment, "complex_q", 5, 60)
    (result,) = run_trials(task, [3])
    for episode in (0, 4):
        replay = replay_episode(task, 3, episode)
        rewards = [step["reward"] for step in replay["trajectory"]]
        expected = sum(task.environment.discount**t * reward for t, reward in enumerate(rewards))
        assert result.discounted_returns[episode] == replay["discounted_return"]
        assert replay["discounted_return"] == pytest.approx(expected, rel=1e-12)
        assert result.returns[episode] == sum(rewards)


def test_evaluation_has_a_discounted_row_only_with_a_discount():
    def run_bandit(discount):
        bandit = make_bandit([2], can_end=False) | {"discount": discount}
        task = make_task(bandit, "q_learning", 4, 3, evaluation=Evaluation(every=2, episodes=3))
        return run_trials(task, [0])[0]

    assert run_bandit(0.5).evaluation.tolist() == [[3, 3], [6, 6], [0, 0], [3.5, 3.5]]
    assert run_bandit(1).evaluation.shape == (3, 2)
    assert run_bandit(1).discounted_returns is None
