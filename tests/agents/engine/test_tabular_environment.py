"""The trial loop samples starts, outcomes and observations with the model's probabilities."""

from collections import Counter, defaultdict

import pytest
from scipy.stats import chi2

from tests.support.environments import get_outcome_distribution, get_start_distribution
from tests.support.learners import TrialStepper, make_task

SMALL_MAZE = {"kind": "maze", "layout": ["...", ".#G"]}


@pytest.mark.parametrize(
    "environment",
    ["tiger", "4x3", {**SMALL_MAZE, "slip": 0.3, "moves": 8}, {**SMALL_MAZE, "sensor_noise": 0.4}],
)
def test_frequencies_match_the_model(environment):
    task = make_task(
        environment, "complex_q", 1500, 8, temperature=1e12, reward_offset=0, reward_scale=1
    )
    model, stepper, outcome_counts = (
        task.environment.model,
        TrialStepper(task),
        defaultdict(Counter),
    )
    for _ in range(task.episodes):
        observation, _ = stepper.begin_episode()
        outcome_counts[None][stepper.trial.state, model.observation_labels[observation]] += 1
        for state, next_state, _, step in stepper.iter_transitions():
            label = model.observation_labels[step.next_observation]
            outcome_counts[state, step.action][next_state, label, step.reward] += 1
            assert step.terminal == model.terminal[next_state]

    statistic = degrees_of_freedom = 0
    for pair, counts in outcome_counts.items():
        probabilities = (
            get_outcome_distribution(model, *pair) if pair else get_start_distribution(model)
        )
        assert set(counts) <= set(probabilities)
        expected = {key: probability * counts.total() for key, probability in probabilities.items()}
        statistic += sum((counts[key] - count) ** 2 / count for key, count in expected.items())
        degrees_of_freedom += len(probabilities) - 1
    assert chi2.sf(statistic, degrees_of_freedom) > 1e-3
