"""Whole trials of the baselines, compared with exact values."""

import numpy as np
import pytest
from scipy import stats

from agents.environments.analysis.random_walk import compute_random_walk_steps
from agents.run import run_trials
from agents.task import Evaluation
from tests.support.environments import get_outcome_distribution
from tests.support.learners import TrialStepper, compute_steps, make_task, replay_episode

LEARNING_ALGORITHMS = ["q_learning", "sarsa_lambda", "hq_learning"]


def train_learner(task):
    stepper = TrialStepper(task)
    while not stepper.batch.run_steps(10**6):
        pass
    return stepper.learner


def assert_mean(samples, expected):
    assert abs(samples.mean() - expected) < 4 * samples.std() / samples.size**0.5


@pytest.mark.parametrize(
    ("environment", "expected_steps"),
    [
        ({"name": "ring-8"}, 78),
        ({"name": "ring-8", "blocked_moves": "stay"}, 154),
        ({"name": "aliased-25"}, 865),
        ({"name": "sutton"}, 660.5),
        ({"name": "sutton", "moves": 8, "slip": 0.3, "sensor_noise": 0.2}, None),
        ({"name": "ring-8", "slip": 0.25}, None),
        ({"name": "cheese"}, None),
        ({"name": "4x3"}, None),
        ({"name": "t-maze"}, None),
    ],
)
def test_random_matches_exact_random_walk_steps(environment, expected_steps):
    task = make_task(environment, "random", 2000, 50_000)
    exact = compute_random_walk_steps(task.environment.model)
    if expected_steps is not None:
        assert exact == pytest.approx(expected_steps, abs=0.5)
    assert_mean(compute_steps(task, 8), exact)


def test_random_earns_the_mean_reward_of_the_tiger_problem():
    returns = np.array(
        [r.returns for r in run_trials(make_task("tiger", "random", 999, 30), [0, 1])]
    )
    assert_mean(returns, 30 * (-1 - 45 - 45) / 3)


def run_value_iteration(model, gamma):
    pairs = {
        tuple(pair): get_outcome_distribution(model, *pair) for pair in np.argwhere(model.allowed)
    }
    q = np.zeros(model.allowed.shape)
    for _ in range(150):
        best = np.where(model.terminal, 0, np.where(model.allowed, q, -np.inf).max(axis=1))
        for pair, probabilities in pairs.items():
            q[pair] = sum(
                p * (r + gamma * best[state]) for (state, _, r), p in probabilities.items()
            )
    return q


@pytest.mark.parametrize(
    ("options", "alpha", "tolerance"),
    [
        ({"name": "sutton", "step_reward": -1}, 0.5, 1e-6),
        ({"name": "sutton", "moves": 8, "blocked_moves": "stay"}, 0.5, 1e-6),
        ({"name": "ring-8", "slip": 0.2}, 0.001, 2),
    ],
)
def test_q_learning_converges_to_value_iteration(options, alpha, tolerance):
    environment = {**options, "sensor": "position", "goal_reward": 100}
    task = make_task(environment, "q_learning", 30_000, 200, epsilon=1, alpha=alpha)
    model, learned = task.environment.model, train_learner(task).tables()["q"].values
    observation_of = {
        state: model.observation_labels.index(label)
        for pair in np.argwhere(model.allowed)
        for state, label, _ in get_outcome_distribution(model, *pair)
    }
    by_state = learned[[observation_of[state] for state in range(model.n_states)]]
    np.testing.assert_allclose(by_state, run_value_iteration(model, 0.9), atol=tolerance)


@pytest.mark.parametrize("algorithm", LEARNING_ALGORITHMS)
def test_evaluation_is_greedy_and_finds_the_shortest_path(algorithm):
    environment = {"name": "ring-8", "sensor": "position"}
    task = make_task(
        environment, algorithm, 600, 1000, evaluation=Evaluation(every=600, episodes=5)
    )
    results = run_trials(task, range(16))
    assert np.median([result.evaluation[0, 0] for result in results]) == 8
    assert all(result.steps[:500].mean() > result.evaluation[0, 0] for result in results)


def test_a_hierarchy_solves_what_no_memoryless_policy_can():
    def compute_final_steps(algorithm):
        return np.median(
            compute_steps(make_task("ring-8", algorithm, 5000, 1000), 16)[:, -50:].mean(1)
        )

    assert compute_final_steps("hq_learning") < 9 < 12 < compute_final_steps("q_learning")


def make_bandit(rewards, allowed):
    """One step, whose return names the action if the rewards differ."""
    transitions = [{"state": 0, "action": a, "next": 1, "reward": rewards[a]} for a in allowed]
    shape = {"states": 2, "actions": len(rewards), "start": [0], "terminal_states": [1]}
    return {"kind": "table", **shape, "transitions": transitions}


def count_actions_with_fixed_values(algorithm, values, allowed, **agent):
    """Count the actions taken while α is too small to change `values`."""
    environment = make_bandit(range(len(values)), allowed)
    stepper = TrialStepper(make_task(environment, algorithm, 20_000, **agent))
    if algorithm != "random":
        stepper.learner.q.reshape(-1, stepper.learner.width)[:, : len(values)] = values
    assert stepper.batch.run_steps(20_000)
    return np.bincount(stepper.trial.returns.astype(int), minlength=len(values))


@pytest.mark.parametrize("action_count", [*range(1, 10), 12, 16, 17, 70])
@pytest.mark.parametrize("algorithm", ["random", *LEARNING_ALGORITHMS])
def test_ties_and_exploration_are_uniform_among_allowed_actions(algorithm, action_count):
    rng = np.random.default_rng(action_count)
    for allowed_share, epsilon in [(1, 0), (0.6, 0), (0.6, 0.3)]:
        allowed = (rng.random(action_count) < allowed_share) | (
            np.arange(action_count) == action_count - 1
        )
        values = np.where(allowed, rng.choice([-2, -1, -1], action_count), 5)
        greedy_parameters = dict.fromkeys(
            ["greedy_probability", "final_greedy_probability"], 1 - epsilon
        )
        agent = {"alpha": 1e-30, "epsilon": epsilon}
        if algorithm == "hq_learning":
            agent = {"alpha": 1e-30, "temperature": 1e12, **greedy_parameters}
        elif algorithm == "random":
            agent, epsilon = {}, 1
        best = values == values[allowed].max()
        probabilities = epsilon * allowed / allowed.sum() + (1 - epsilon) * best / best.sum()
        allowed_actions = np.flatnonzero(allowed).tolist()
        counts, possible = (
            count_actions_with_fixed_values(algorithm, values, allowed_actions, **agent),
            probabilities > 0,
        )
        assert not counts[~possible].any()
        if possible.sum() > 1:
            assert stats.chisquare(counts[possible], 20_000 * probabilities[possible]).pvalue > 1e-4


@pytest.mark.parametrize(("anneal_episodes", "last_episode"), [(None, 8), (5, 4)])
def test_epsilon_anneals_linearly_then_stays_constant(anneal_episodes, last_episode):
    agent = {"epsilon": 1, "final_epsilon": 0, "anneal_episodes": anneal_episodes}
    task = make_task(make_bandit([-1, 1], [0, 1]), "q_learning", 9, **agent)
    for episode in range(1, 9):
        (step,) = replay_episode(task, 0, episode)["trajectory"]
        assert step["probabilities"][0] == pytest.approx(max(0, 1 - episode / last_episode) / 2)


@pytest.mark.parametrize("algorithm", LEARNING_ALGORITHMS)
def test_decaying_values_never_become_subnormal(algorithm):
    transitions = [{"state": 0, "action": 0, "next": 0}]
    environment = {
        "kind": "table",
        "states": 1,
        "actions": 1,
        "start": [0],
        "transitions": transitions,
    }
    agent = {"subagents": 1} if algorithm == "hq_learning" else {}
    stepper = TrialStepper(
        make_task(environment, algorithm, 5000, 3, alpha=0.3, gamma=0.5, **agent)
    )
    stepper.learner.q[0] = 1
    assert stepper.batch.run_steps(15_000)
    value = abs(stepper.learner.q[0])
    assert value == 0 or 1e-200 < value < 1e-100
