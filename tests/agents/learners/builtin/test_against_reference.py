"""The compiled learners against reference implementations, step by step, on random tasks."""

import random
from collections import Counter

import numpy as np
import pytest

from agents.learners.builtin.profit_sharing import ProfitSharing
from tests.support.learners import TrialStepper, make_task
from tests.support.reference import ReferenceComplexQ, ReferenceProfitSharing

EPISODES = 24


def make_random_maze(rng, rewards):
    options = {
        "sensor": rng.choice(["walls4", "walls4", "walls8", "position"]),
        "blocked_moves": rng.choice(["masked", "stay"]),
        "moves": rng.choice([4, 8]),
        "slip": rng.choice([0, 0, 0.2]),
        "sensor_noise": rng.choice([0, 0, 0.1]),
        "step_reward": rng.choice(rewards),
    }
    shape = {"width": 7, "height": 7, "path_length": 8, "loops": rng.randrange(2)}
    return {"kind": "generated_maze", "seed": rng.randrange(1000), **shape, **options}


def make_random_table(rng, rewards):
    """Any number of actions, of which each state allows a few."""
    actions = rng.choice([1, 2, 3, 5, 13, 70])
    transitions = [
        {
            "state": s,
            "action": a,
            "next": n,
            "probability": 0.5,
            "reward": rng.choice([0, 7, *rewards]),
        }
        for s in range(7)
        for a in rng.sample(range(actions), rng.randint(1, min(actions, 6)))
        for n in (s + 1, rng.randrange(s + 1))
    ]
    return {
        "kind": "table",
        "states": 8,
        "actions": actions,
        "observations": 3,
        "start": [0, 1],
        "terminal_states": [7],
        "transitions": transitions,
        "emissions": [{"state": s, "observation": s % 3} for s in range(8)],
    }


def make_random_task(seed, algorithm, rewards, **agent):
    rng = random.Random(seed)
    environment = (make_random_table if seed % 3 == 0 else make_random_maze)(rng, rewards)
    return make_task(environment, algorithm, EPISODES, rng.choice([9, 40, 150]), seed, **agent)


def sample_complex_parameters(rng):
    return {
        "alpha": rng.uniform(0.05, 0.9),
        "gamma": rng.uniform(0.5, 1),
        "phase_degrees": rng.uniform(-80, 80),
        "temperature": rng.choice([1, 20, 500]),
        "traces": rng.choice([1, 2, 3, 4, 5, 7, 8, 9, 20]),
        "reward_offset": rng.choice([0, 0, 2.5]),
        "reward_scale": rng.choice([1, "auto"]),
    }


class CalibrationCheck:
    """Checks that outcomes occur as often as their stated probabilities predict."""

    def __init__(self):
        self.residuals, self.variance = Counter(), Counter()

    def record_sample(self, probabilities, sampled_outcome):
        assert probabilities[sampled_outcome] > 1e-9
        # By rank, which shows a wrong temperature, and by number, which shows a favoured action.
        for rank, outcome in enumerate(np.argsort(probabilities)[::-1]):
            for key in (("rank", rank), ("number", outcome)):
                self.residuals[key] += (outcome == sampled_outcome) - probabilities[outcome]
                self.variance[key] += probabilities[outcome] * (1 - probabilities[outcome])

    def assert_calibrated(self):
        for key, residual in self.residuals.items():
            assert abs(residual) < 4.5 * self.variance[key] ** 0.5 + 2, key


def follow_episode(stepper, reference, calibration):
    for transition in stepper.iter_transitions():
        calibration.record_sample(
            reference.get_action_probabilities(transition.step.observation, transition.allowed),
            transition.step.action,
        )
        reference.learn(transition.step)


def assert_same_q(learner, reference):
    actual = learner.tables()["q"].values
    expected = np.zeros((len(reference.chain), *actual.shape[-2:]), complex)
    for table, subagent in zip(expected, reference.chain, strict=True):
        for pair, value in subagent.q.items():
            table[pair] = value
    np.testing.assert_allclose(actual.reshape(expected.shape), expected, rtol=1e-7, atol=1e-9)


def check_fixed_subgoals(task, subgoals):
    stepper, calibration = TrialStepper(task), CalibrationCheck()
    reference = ReferenceComplexQ(task.agent, [*subgoals, [None]], 0)
    for _ in range(EPISODES):
        reference.begin_episode(*stepper.begin_episode(), lambda m, subagent: None)
        follow_episode(stepper, reference, calibration)
        assert_same_q(stepper.learner, reference)
    calibration.assert_calibrated()


@pytest.mark.parametrize("seed", range(18))
def test_complex_q(seed):
    parameters = sample_complex_parameters(random.Random(-seed))
    check_fixed_subgoals(make_random_task(seed, "complex_q", [0, -1], **parameters), [])


@pytest.mark.parametrize("seed", range(20, 32))
def test_fixed_subgoal_sequences(seed):
    rng = random.Random(-seed)
    stepper = TrialStepper(
        flat_task := make_random_task(seed, "complex_q", [0, -1], reward_offset=0, reward_scale=1)
    )
    observations = [
        stepper.begin_episode()[0],
        *(transition.step.next_observation for transition in stepper.iter_transitions()),
    ]
    ends = sorted(rng.choices(range(1, len(observations) + 1), k=4))
    subgoals = [observations[max(0, end - rng.randint(1, 4)) : end] for end in ends]
    labels = [[flat_task.setting.observation_labels[o] for o in subgoal] for subgoal in subgoals]
    parameters = {**sample_complex_parameters(rng), "subgoals": labels, "grow_every": 1}
    task = make_random_task(seed, "hierarchical_complex_q", [0, -1], **parameters)
    check_fixed_subgoals(task, subgoals)


@pytest.mark.parametrize("seed", range(40, 76))
def test_learned_subgoals(seed):
    rng = random.Random(-seed)
    parameters = {
        **sample_complex_parameters(rng),
        "subagents": rng.choice([1, 2, 5]),
        "subgoal_alpha": rng.uniform(0.05, 0.9),
        "subgoal_epsilon": rng.choice([0, 0, 0.3]),
        "grow_every": rng.choice([None, 1, 1, 3]),
        "grow_threshold": rng.choice([1, 4, 12]),
        "max_subagents": rng.choice([3, 8, 100]),
    }
    task = make_random_task(seed, "hierarchical_complex_q", [0, -1, -3], **parameters)
    stepper = TrialStepper(task)
    epsilon = task.agent.subgoal_epsilon
    n_sensed = task.setting.n_sensed
    learner, calibration, exploration_calibration = (
        stepper.learner,
        CalibrationCheck(),
        CalibrationCheck(),
    )

    def get_kernel_subgoals():
        return learner.chain["subgoal"][learner.list_subagents()].tolist()

    def choose_subgoal(m, subagent):
        hq, max_hq = subagent.hq, max(subagent.hq)
        if epsilon:
            probability = epsilon * (1 - hq.count(max_hq) / n_sensed)
            exploration_calibration.record_sample(
                [1 - probability, probability], hq[kernel_subgoals[m]] < max_hq
            )
            subagent.subgoal = [kernel_subgoals[m]]
        elif hq[subagent.subgoal[0]] < max_hq:
            subagent.subgoal = [hq.index(max_hq)]
        assert subagent.subgoal == [kernel_subgoals[m]]

    for episode in range(EPISODES):
        episode_start, kernel_subgoals = stepper.begin_episode(), get_kernel_subgoals()
        if episode == 0:
            reference = ReferenceComplexQ(
                task.agent, [[subgoal] for subgoal in kernel_subgoals], n_sensed
            )
        reference.begin_episode(*episode_start, choose_subgoal)
        follow_episode(stepper, reference, calibration)
        assert stepper.trial.custom_metrics[episode, 0] == len(reference.chain)
        reference.update_hq()
        if (m := reference.grow_hierarchy(episode + 1)) is not None:
            reference.chain[m].subgoal = [get_kernel_subgoals()[m]]
            if m and not epsilon:
                assert reference.chain[m].subgoal != reference.chain[m - 1].subgoal
        assert_same_q(learner, reference)
        hq = [subagent.hq for subagent in reference.chain]
        np.testing.assert_allclose(learner.tables()["hq"].values, hq, rtol=1e-9, atol=1e-9)
    calibration.assert_calibrated()
    exploration_calibration.assert_calibrated()


@pytest.mark.parametrize("algorithm", ["episode_profit_sharing", "profit_sharing"])
@pytest.mark.parametrize("seed", range(80, 95))
def test_profit_sharing(algorithm, seed):
    rng = random.Random(-seed)
    parameters = {"initial_weight": rng.choice([None, None, 1e-3, 5])}
    if algorithm == "profit_sharing":
        parameters["decay"] = rng.choice([None, 1e-30, 0.6, 1])
    task = make_random_task(seed, algorithm, [0, 0, 0, 0.5], **parameters)
    stepper, calibration = TrialStepper(task), CalibrationCheck()
    reference = ReferenceProfitSharing(task.agent, task.setting.n_actions)
    for _ in range(EPISODES):
        stepper.begin_episode()
        reference.begin_episode()
        follow_episode(stepper, reference, calibration)
    rows = map(reference.get_weights, range(task.setting.n_observations))
    expected = [[float(weight.ln()) for weight in row] for row in rows]
    np.testing.assert_allclose(stepper.learner.tables()["log_weights"].values, expected, atol=1e-8)
    calibration.assert_calibrated()


@pytest.mark.parametrize("max_pending_steps", [1, 4])
@pytest.mark.parametrize("seed", range(80, 84))
def test_profit_sharing_beyond_max_pending_steps(seed, max_pending_steps, monkeypatch):
    monkeypatch.setattr(
        "agents.learners.builtin.profit_sharing.MAX_PENDING_STEPS", max_pending_steps
    )
    monkeypatch.setattr(ProfitSharing, "compiled", False)
    test_profit_sharing("profit_sharing", seed)
