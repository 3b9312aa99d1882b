"""The compiled baselines against textbook implementations, step by step, on random tasks."""

import random
from itertools import product

import numpy as np
import pytest

from tests.agents.learners.builtin.test_against_reference import (
    EPISODES,
    CalibrationCheck,
    make_random_task,
)
from tests.support import baselines
from tests.support.learners import LearnerDriver, TrialStepper, make_task


def sample_exploration_parameters(rng):
    return {
        "alpha": rng.uniform(0.05, 0.6),
        "exploration": rng.choice(["epsilon_greedy", "boltzmann"]),
        "epsilon": rng.choice([0, 0.1, 0.9]),
        "final_epsilon": rng.choice([None, 0, 0.5]),
        "temperature": rng.choice([0.3, 30]),
        "final_temperature": rng.choice([None, 2]),
        "anneal_episodes": rng.choice([None, 1, 7, 1000]),
    }


def get_explanation(stepper):
    """Return what a replay would report for the next action."""
    trial = stepper.trial
    return stepper.learner.explain(trial.observation, stepper.allowed[trial.state])


def iter_explained_transitions(stepper):
    explanation = get_explanation(stepper)
    explanation["q"] = explanation["q"].copy()
    for transition in stepper.iter_transitions():
        yield transition, explanation
        if not stepper.trial.is_paused:
            explanation = {key: np.copy(value) for key, value in get_explanation(stepper).items()}


def assert_close(actual, expected, scale=1):
    assert np.abs(actual - expected).max() < 1e-7 * max(1, scale)


def check_choice(agent, q, transition, explanation, episode, calibration):
    """Rounding decides near ties, so the probabilities come from the kernel's own values."""
    assert_close(explanation["q"], q, np.abs(q).max())
    probabilities = baselines.get_action_probabilities(
        agent, explanation["q"], np.array(transition.allowed), episode, EPISODES
    )
    assert_close(explanation["probabilities"], probabilities)
    calibration.record_sample(probabilities, transition.step.action)


@pytest.mark.parametrize("seed", range(12))
def test_q_learning(seed):
    rng = random.Random(-seed)
    gamma = rng.choice([0, 0.5, 0.9, 1])
    task = make_random_task(
        seed, "q_learning", [0, -1], gamma=gamma, **sample_exploration_parameters(rng)
    )
    stepper, calibration = TrialStepper(task), CalibrationCheck()
    q = np.zeros((task.setting.n_observations, task.setting.n_actions))
    for episode in range(EPISODES):
        stepper.begin_episode()
        for transition, explanation in iter_explained_transitions(stepper):
            check_choice(
                task.agent,
                q[transition.step.observation],
                transition,
                explanation,
                episode,
                calibration,
            )
            baselines.update_q_learning(task.agent, q, transition.step)
    assert_close(stepper.learner.tables()["q"].values, q)
    calibration.assert_calibrated()


DECAYS = list(product([0, 0.3, 0.9, 1], [0, 1e-200, 0.01, 0.5, 0.97, 1]))


@pytest.mark.parametrize(("gamma", "trace_decay"), DECAYS)
def test_sarsa_lazy_traces_equal_dense_traces(gamma, trace_decay):
    seed = DECAYS.index((gamma, trace_decay)) * 5 // 2
    parameters = {
        "gamma": gamma,
        "trace_decay": trace_decay,
        **sample_exploration_parameters(random.Random(seed)),
    }
    task = make_random_task(seed, "sarsa_lambda", [0, -1], **parameters)
    stepper, calibration = TrialStepper(task), CalibrationCheck()
    q = np.zeros((task.setting.n_observations, task.setting.n_actions))
    for episode in range(EPISODES):
        observation, _ = stepper.begin_episode()
        traces, row = np.zeros_like(q), q[observation].copy()
        for transition, explanation in iter_explained_transitions(stepper):
            check_choice(task.agent, row, transition, explanation, episode, calibration)
            row = q[
                transition.step.next_observation
            ].copy()  # The next action is chosen before learning.
            baselines.update_sarsa(
                task.agent, q, traces, transition.step, stepper.learner.next_action
            )
        assert_close(stepper.learner.tables()["q"].values, q, np.abs(q).max())
    calibration.assert_calibrated()


def test_sarsa_keeps_precision_in_long_episode():
    task = make_task("tiger", "sarsa_lambda", 1, 5000, gamma=0.99, trace_decay=0.95)
    stepper = TrialStepper(task)
    stepper.begin_episode()
    q, traces = np.zeros((2, task.setting.n_observations, 3))
    for transition in stepper.iter_transitions():
        baselines.update_sarsa(task.agent, q, traces, transition.step, stepper.learner.next_action)
    assert_close(stepper.learner.tables()["q"].values, q, np.abs(q).max())


@pytest.mark.parametrize("seed", range(15))
def test_hq_learning(seed):
    rng = random.Random(-seed)
    parameters = {
        "subagents": rng.choice([1, 2, 6]),
        "alpha": rng.uniform(0.05, 0.9),
        "subgoal_alpha": rng.uniform(0.05, 0.9),
        "gamma": rng.choice([0.5, 0.9, 1]),
        "trace_decay": rng.choice([0, 0.6, 1]),
        "temperature": rng.choice([0.1, 30]),
        "greedy_probability": rng.choice([0, 0.5]),
        "final_greedy_probability": rng.choice([0.5, 1]),
    }
    task = make_random_task(seed, "hq_learning", [0, -1], **parameters)
    agent, setting, stepper = task.agent, task.setting, TrialStepper(task)
    q = np.zeros((agent.subagents, setting.n_observations, setting.n_actions))
    hq, action_calibration, subgoal_calibration = (
        np.zeros((agent.subagents, setting.n_sensed)),
        CalibrationCheck(),
        CalibrationCheck(),
    )
    resampled_count = agent.subagents
    for episode in range(EPISODES):
        greedy_probability = baselines.anneal_value(
            agent.greedy_probability, agent.final_greedy_probability, episode, EPISODES
        )
        stepper.begin_episode()
        subgoals, steps, actors = stepper.learner.subgoal.tolist(), [], [0]
        for m, row in enumerate(stepper.learner.tables()["hq"].values[:resampled_count]):
            best = baselines.normalize_weights(row == row.max())
            subgoal_calibration.record_sample(
                greedy_probability * best + (1 - greedy_probability) / len(row), subgoals[m]
            )
        for transition, explanation in iter_explained_transitions(stepper):
            m, row, allowed = actors[-1], explanation["q"], np.array(transition.allowed)
            assert explanation["subagent"] == m
            assert_close(row, q[m, transition.step.observation])
            probabilities = greedy_probability * baselines.get_greedy_probabilities(row, allowed)
            probabilities += (1 - greedy_probability) * baselines.get_softmax_probabilities(
                row, allowed, agent.temperature
            )
            assert_close(explanation["probabilities"], probabilities)
            action_calibration.record_sample(probabilities, transition.step.action)
            steps.append(transition.step)
            actors.append(
                min(m + (transition.step.next_observation == subgoals[m]), agent.subagents - 1)
            )
        baselines.update_hq_learning(agent, q, hq, subgoals, steps, actors)
        resampled_count = actors[-2] + 1
        assert_close(stepper.learner.tables()["q"].values, q)
        assert_close(stepper.learner.tables()["hq"].values, hq)
    action_calibration.assert_calibrated()
    subgoal_calibration.assert_calibrated()


def test_hq_learning_worked_example():
    rates = dict.fromkeys(["alpha", "subgoal_alpha", "gamma", "trace_decay"], 0.5)
    driver = LearnerDriver("hq_learning", subagents=2, **rates)
    for _ in range(2):
        driver.learner.subgoal[:] = [1, 2]
        driver.begin_episode(0)
        driver.apply_step(0, 1, reward=4)
        driver.apply_step(1, 3, reward=16, terminal=True)
        driver.end_episode()
    # The second subagent's return is 16 twice. The first's are 4 + ½·(½·0 + ½·16) = 8, and then,
    # with the second's value at 8, 4 + ½·(½·8 + ½·16) = 10.
    assert (driver.get_table("q")[0, 0, 0], driver.get_table("q")[1, 1, 1]) == (7, 12)
    assert (driver.get_table("hq")[0, 1], driver.get_table("hq")[1, 2]) == (7, 12)


@pytest.mark.parametrize("algorithm", ["q_learning", "sarsa_lambda", "hq_learning"])
@pytest.mark.parametrize("terminal", [False, True])
def test_truncation_bootstraps_from_allowed_actions(algorithm, terminal):
    driver = LearnerDriver(
        algorithm, alpha=1, gamma=0.5, **{"subagents": 1} if "hq" in algorithm else {}
    )
    driver.learner.q[4:6] = [100, 10]
    driver.begin_episode(0)
    driver.apply_step(0, 1, reward=1, terminal=terminal, allowed=[False, True])
    driver.end_episode()
    assert driver.learner.q[0] == (1 if terminal else 1 + 0.5 * 10)
