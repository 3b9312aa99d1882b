"""Helpers that run learners: whole trials, single steps, or scripted transitions."""

import hashlib
from typing import NamedTuple

import numpy as np

from agents.engine.trial_batch import create_trial_batch
from agents.environments import resolve
from agents.learners import Setting, Step, get_algorithms, parse_agent
from agents.learners.randomness import RandomStream
from agents.run import Replay, run_trials
from agents.task import Task

PAPER_ALGORITHMS = [
    "complex_q",
    "hierarchical_complex_q",
    "episode_profit_sharing",
    "profit_sharing",
]


def make_task(environment, algorithm, episodes=30, max_steps=300, seed=0, evaluation=None, **agent):
    environment = {"name": environment} if isinstance(environment, str) else environment
    parameters = parse_agent({"algorithm": algorithm, **agent})
    return Task(resolve(environment), parameters, episodes, max_steps, seed, evaluation)


def compute_steps(task, trial_count):
    """Return the steps of each episode, indexed by [trial, episode]."""
    return np.array([result.steps for result in run_trials(task, range(trial_count))])


def hash_result(result, with_evaluation=True):
    arrays = [result.steps, result.returns, result.truncated, result.custom_metrics]
    if with_evaluation and result.evaluation is not None:
        arrays.append(result.evaluation)
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def replay_episode(task, trial, episode):
    replay = Replay(task, trial, episode)
    while (replay_result := replay.run_time_slice()) is None:
        pass
    return replay_result


class ObservedTransition(NamedTuple):
    state: int
    next_state: int
    allowed: list[bool]
    step: Step


class TrialStepper:
    """Runs one trial of the compiled kernel step by step. `learner` is a view of its memory."""

    def __init__(self, task, index=0):
        self.batch, self.agent = create_trial_batch(task), task.agent
        self.trial = self.batch.start_trial(index)
        self.learner, self.allowed = self.trial.learner, task.model_with_history[0].allowed

    def begin_episode(self):
        """Begin the next episode, and return its first observation and action mask."""
        self.trial.pause_at_episode = self.trial.episode + 1
        self.batch.run_steps(0)
        return self.trial.observation, self.allowed[self.trial.state].tolist()

    def iter_transitions(self):
        trial = self.trial
        while not trial.is_paused:
            state, observation = trial.state, trial.observation
            self.batch.run_steps(1)
            next_allowed = self.allowed[trial.state].tolist()
            terminal = trial.is_terminal()
            reward = (trial.reward + self.agent.reward_offset) * self.agent.reward_scale
            step = Step(
                observation, trial.action, reward, trial.observation, next_allowed, terminal
            )
            yield ObservedTransition(state, trial.state, self.allowed[state].tolist(), step)


class LearnerDriver:
    """Feeds scripted transitions to an uncompiled learner. By default all actions are allowed."""

    def __init__(self, algorithm, observation_count=4, action_count=2, seed=0, **agent):
        setting = Setting(
            tuple(range(observation_count)),
            ("move",) * action_count,
            observation_count,
            0,
            100,
            2000,
        )
        parameters = parse_agent({"algorithm": algorithm, **agent})
        self.learner = get_algorithms()[algorithm].learner(parameters, setting)
        self.learner.random, self.learner.learning = RandomStream(), True
        self.learner.random.set_seed(seed, 0, "learner")
        self.learner.begin_trial()
        self.full_action_mask = np.ones(action_count, bool)

    def begin_episode(self, observation):
        self.observation = observation
        self.learner.begin_episode(observation, self.full_action_mask)

    def apply_step(self, action, observation, reward=0.0, terminal=False, allowed=None):
        allowed = self.full_action_mask if allowed is None else np.array(allowed)
        step = Step(self.observation, action, float(reward), observation, allowed, terminal)
        self.learner.prepare(step)
        self.learner.learn(step)
        self.observation = observation

    def end_episode(self):
        self.learner.end_episode(np.zeros(len(self.learner.columns)))

    def get_table(self, name):
        return self.learner.tables()[name].values
