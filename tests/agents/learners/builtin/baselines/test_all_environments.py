"""The baselines on every kind of environment, compiled and in plain Python."""

import numpy as np
import pytest

from agents.environments import BUILTIN_ENVIRONMENTS
from agents.run import run_trials
from agents.task import Evaluation
from tests.support.learners import hash_result, make_task, replay_episode

AGENTS = [
    {"algorithm": "random"},
    {"algorithm": "q_learning", "final_epsilon": 0},
    {"algorithm": "q_learning", "exploration": "boltzmann"},
    {"algorithm": "sarsa_lambda"},
    {"algorithm": "sarsa_lambda", "exploration": "boltzmann", "final_temperature": 0.1},
    {"algorithm": "hq_learning", "greedy_probability": 0.5},
]
EVALUATION = Evaluation(every=5, episodes=2)


@pytest.mark.parametrize("agent", AGENTS, ids=str)
@pytest.mark.parametrize("history", [1, 3])
def test_evaluation_and_replay_do_not_change_training(agent, history):
    for environment in [*BUILTIN_ENVIRONMENTS, {"kind": "generated_maze", "moves": 8}]:
        task = make_task(environment, episodes=20, max_steps=40, history=history, **agent)
        evaluated = make_task(
            environment, **agent, episodes=20, max_steps=40, history=history, evaluation=EVALUATION
        )
        (stored,), (other,) = run_trials(task, [3]), run_trials(evaluated, [3])
        assert hash_result(stored) == hash_result(other, with_evaluation=False)
        assert other.evaluation.shape == (3 + (task.environment.discount < 1), 4)

        replay = replay_episode(task, 3, 19)
        assert (replay["steps"], replay["return"]) == (stored.steps[19], stored.returns[19])
        for step in replay["trajectory"]:
            assert np.sum(step["probabilities"]) == pytest.approx(1)
            assert step["probabilities"][step["action"]] > 0


@pytest.mark.parametrize("agent", AGENTS, ids=str)
@pytest.mark.parametrize(
    "environment", ["tiger", "ring-8", {"name": "ring-8", "moves": 8}], ids=str
)
def test_plain_python_gives_the_same_bits_and_tables(agent, environment, monkeypatch):
    task = make_task(environment, episodes=6, max_steps=80, evaluation=EVALUATION, **agent)
    compiled = hash_result(run_trials(task, [0])[0]), replay_episode(task, 0, 2)
    monkeypatch.setattr(task.algorithm.learner, "compiled", False)
    assert (hash_result(run_trials(task, [0])[0]), replay_episode(task, 0, 2)) == compiled
