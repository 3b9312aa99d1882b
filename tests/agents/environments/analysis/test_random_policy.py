import numpy as np
import pytest

from agents.environments import analyse, resolve
from agents.environments.analysis import random_policy
from agents.learners import parse_agent
from agents.run import run_trials
from agents.task import REACHED_GOAL, Task
from tests.support.environments import require_shared_directory, resolve_maze

# From each file's linear equations, solved independently.
RANDOM_VALUES = {
    "tiger": -606.6667,
    "cheese": 0.2495,
    "4x3": -1.0237,
    "4x4": 0.4306,
    "loadunload": 1.1975,
    "shuttle": -4.0619,
    "parr95": 4.3722,
    "1d": 0.8722,
    "paint": -4.2766,
    "network": -243.6376,
    "heavenhell": 0,
    "tmaze5": 0.0442,
}


def run_random_policy(environment, max_steps):
    task = Task(environment, parse_agent({"algorithm": "random"}), 4000, max_steps, seed=0)
    (result,) = run_trials(task, [0])
    return result


def assert_within_sampling_error(sample, expected):
    assert sample.mean() == pytest.approx(expected, abs=4 * sample.std() / np.sqrt(len(sample)))


@pytest.mark.parametrize(("name", "expected"), RANDOM_VALUES.items())
def test_benchmark_file_has_its_random_value_with_no_options(name, expected):
    text = (require_shared_directory("pomdp") / f"{name}.POMDP").read_text()
    environment = resolve({"kind": "pomdp", "text": text})
    analysis = analyse(environment)
    assert analysis["random_value"] == pytest.approx(expected, abs=1e-4)
    result = run_random_policy(environment, analysis["objective"]["default_max_steps"])
    assert_within_sampling_error(result.discounted_returns, expected)


@pytest.mark.parametrize(("name", "max_steps"), [("aliased-25", 300), ("4x3", 10), ("t-maze", 150)])
def test_means_match_truncated_episodes(name, max_steps):
    environment = resolve({"name": name, "discount": 0.99})
    expected = analyse(environment, max_steps)["random_within_horizon"]
    result = run_random_policy(environment, max_steps)
    assert_within_sampling_error(result.steps, expected["steps"])
    assert_within_sampling_error(result.returns, expected["return"])
    assert_within_sampling_error(result.discounted_returns, expected["discounted_return"])
    assert_within_sampling_error(
        result.termination_reasons == REACHED_GOAL, expected["success_rate"]
    )


@pytest.mark.parametrize("max_dense_states", [0, 400])
@pytest.mark.parametrize("horizon", [1, 2, 17, 100, 10**9])
def test_means_match_closed_forms(monkeypatch, max_dense_states, horizon):
    monkeypatch.setattr(random_policy, "MAX_DENSE_STATES", max_dense_states)
    # Each step terminates with probability 1/4.
    environment = resolve_maze("SG", blocked_moves="stay", discount=0.8)
    assert analyse(environment, horizon)["random_within_horizon"] == pytest.approx(
        {
            "steps": 4 * (1 - 0.75**horizon),
            "return": 100 * (1 - 0.75**horizon),
            "success_rate": 1 - 0.75**horizon,
            "discounted_return": 25 * (1 - 0.6**horizon) / 0.4,
        }
    )
    tiger = analyse(resolve({"name": "tiger"}), horizon)
    assert tiger["random_within_horizon"]["return"] == pytest.approx(-91 / 3 * horizon)
    best_value = tiger["fully_observed_within_horizon"]["discounted_return"]
    assert best_value == pytest.approx(200 * (1 - 0.95**horizon))


def test_means_beyond_the_budget_are_null_and_named(monkeypatch):
    monkeypatch.setattr(random_policy, "MAX_DENSE_STATES", 0)
    monkeypatch.setattr(random_policy, "MAX_ITERATION_WORK", 1e6)
    analysis = analyse(resolve({"name": "aliased-25"}))
    assert analysis["random_within_horizon"]["steps"] is None
    assert analysis["inexact"] == ["random_within_horizon"]
