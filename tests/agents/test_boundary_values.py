"""The bounds of every parameter range: nothing is read out of bounds, and no result is NaN."""

import numpy as np
import pytest

from agents.engine.trial_batch import create_trial_batch
from agents.learners import get_algorithms
from agents.learners.builtin.profit_sharing import MAX_PENDING_STEPS
from agents.run import TRIAL_BATCH_SIZE, run_trials
from agents.task import Evaluation
from tests.support.learners import PAPER_ALGORITHMS, hash_result, make_task, replay_episode


def make_single_state_table(action_count, reward, allowed=None):
    transitions = [{"state": 0, "action": a, "next": 0, "reward": reward} for a in allowed or [0]]
    sizes = {"states": 1, "actions": action_count, "observations": 1}
    emissions = [{"state": 0, "observation": 0}]
    return {
        "kind": "table",
        **sizes,
        "start": [0],
        "transitions": transitions,
        "emissions": emissions,
    }


ENVIRONMENTS = {
    "one action": make_single_state_table(1, 1e12),
    "only the last of many actions": make_single_state_table(1000, 5e-324, [999]),
    "many actions": make_single_state_table(301, 1, range(301)),
    "one step to the goal": {"kind": "maze", "layout": ["SG"]},
}
LOW = {"alpha": 5e-324, "gamma": 0, "phase_degrees": -360, "temperature": 1e-9, "traces": 1}
HIGH = {"alpha": 1, "gamma": 1, "phase_degrees": 360, "temperature": 1e12, "traces": 256}
MAX_GROWTH = {"grow_every": 1, "grow_threshold": 1, "subgoal_epsilon": 1, "subgoal_alpha": 1}
AGENTS = [
    ("complex_q", LOW),
    ("complex_q", HIGH),
    ("hierarchical_complex_q", {**LOW, **MAX_GROWTH, "subagents": 1, "max_subagents": 3}),
    ("hierarchical_complex_q", {**HIGH, **MAX_GROWTH, "subagents": 9, "max_subagents": 1}),
    ("episode_profit_sharing", {"initial_weight": 5e-324}),
    ("episode_profit_sharing", {"history": 16}),
    ("profit_sharing", {"decay": 5e-324}),
    ("profit_sharing", {"decay": 1, "initial_weight": 1e12}),
]


@pytest.mark.parametrize(("algorithm", "agent"), AGENTS)
@pytest.mark.parametrize("environment", ENVIRONMENTS)
@pytest.mark.parametrize("max_steps", [1, 5])
def test_the_kernel_agrees_with_plain_python_which_checks_bounds(
    algorithm, agent, environment, max_steps, monkeypatch
):
    evaluation = Evaluation(every=2, episodes=1)
    task = make_task(
        ENVIRONMENTS[environment], algorithm, 4, max_steps, 0, evaluation, reward_scale=1, **agent
    )
    compiled, tables = run_trials(task, [0])[0], replay_episode(task, 0, 3)["tables"]
    assert "None" not in str([table["values"] for table in tables.values()])
    monkeypatch.setattr(get_algorithms()[algorithm].learner, "compiled", False)
    assert hash_result(run_trials(task, [0])[0]) == hash_result(compiled)


@pytest.mark.parametrize("algorithm", PAPER_ALGORITHMS)
def test_unreached_max_steps_changes_neither_results_nor_capacity(algorithm):
    usual, endless = (make_task("ring-8", algorithm, 20, limit) for limit in (50_000, 10**9))
    assert create_trial_batch(endless).capacity == TRIAL_BATCH_SIZE
    assert hash_result(run_trials(endless, [0])[0]) == hash_result(run_trials(usual, [0])[0])


def test_profit_sharing_credits_segment_longer_than_max_pending_steps():
    corridor = {"kind": "maze", "layout": ["S" + "." * 1999 + "G"], "sensor": "position"}
    task = make_task({**corridor, "goal_reward": 1}, "profit_sharing", 1, 10**9, decay=1)
    batch = create_trial_batch(task)
    trial = batch.start_trial(0)
    assert batch.run_until(deadline=np.inf)
    assert trial.steps[0] > 2 * MAX_PENDING_STEPS
    weights = np.exp(trial.learner.tables()["log_weights"].values)
    assert (weights - 1).sum() == pytest.approx(trial.steps[0], abs=0.1)


def test_a_million_episodes_are_all_recorded():
    task = make_task(ENVIRONMENTS["one step to the goal"], "hierarchical_complex_q", 10**6, 1)
    assert np.array_equal(run_trials(task, [0])[0].steps, np.ones(10**6))
