"""The state of a trial, and the parts of a step. `trial_loop` calls them in order."""

import numpy as np

from agents.defaults import get_reward_transform
from agents.engine.tabular_environment import (
    INVALID_ACTION_STATE,
    TRANSITION_DTYPE,
    get_tabular_environment,
)
from agents.environments.analysis.objective import get_objective
from agents.learners.base import Step
from agents.learners.exploration import flush_subnormal
from agents.learners.marks import to_signed, to_unsigned, unlikely
from agents.learners.randomness import RandomStream
from agents.task import REACHED_GOAL, TERMINATED_WITHOUT_GOAL, TRUNCATED, Task, TrialResult

STEPS, RETURN, SUCCESS, DISCOUNTED_RETURN = range(4)
INVALID_ACTION_MESSAGE = "the learner chose an action that is not allowed"


class Trial:
    """A learner, its environment, and the results of its episodes."""

    def __init__(self, task: Task) -> None:
        model, _ = task.model_with_history
        self.transition = np.zeros(1, TRANSITION_DTYPE)[0]  # The outcome of the last action.
        # The last action, and the observation that preceded it.
        self.previous_observation = self.action = 0
        self.remaining_steps, self.episode_return = 0, 0.0  # In this episode.
        self.max_steps, self.has_terminal = task.max_steps, model.has_terminal
        self.reward_offset, self.reward_scale = get_reward_transform(task.agent)
        goal_reward = get_objective(task.environment).goal_reward
        self.goal_reward = np.inf if goal_reward is None else goal_reward
        self.discount = float(task.environment.discount)
        self.discount_power, self.discounted_return = 1.0, 0.0  # discountᵗ, and the sum so far.

        self.learner = task.create_learner()
        self.learner.learning, self.learner.random = True, RandomStream()
        self.environment, self.environment_rng = get_tabular_environment(model), RandomStream()

        self.episode = 0  # The number of completed episodes.
        self.pause_at_episode = task.episodes  # Compared with `episode`.
        self.is_paused = True
        self.steps = np.zeros(task.episodes, np.int32)
        self.returns = np.zeros(task.episodes)
        self.discounted_returns = np.zeros(task.episodes if self.discount < 1 else 0)
        self.termination_reasons = np.zeros(task.episodes, np.uint8)
        self.custom_metrics = np.zeros((task.episodes, len(task.algorithm.columns)))

        self.evaluation_interval = task.evaluation.every if task.evaluation else task.episodes + 1
        self.evaluation_episodes = task.evaluation.episodes if task.evaluation else 0
        self.evaluation_totals = np.zeros((4, task.episodes // self.evaluation_interval))
        self.evaluation_count = self.remaining_evaluation_episodes = 0

    def set_seed(self, seed: int, index: int) -> None:
        self.learner.random.set_seed(seed, index, "learner")
        self.environment_rng.set_seed(seed, index, "environment")

    def build_result(self, index: int) -> TrialResult:
        count = self.evaluation_episodes
        evaluation = self.evaluation_totals / count if count else None
        records = (
            self.steps.copy(),
            self.returns.copy(),
            self.termination_reasons.copy(),
            self.custom_metrics.T.copy(),
        )
        if self.discount < 1:
            return TrialResult(index, *records, evaluation, self.discounted_returns.copy())
        return TrialResult(index, *records, None if evaluation is None else evaluation[:-1])

    @property
    def state(self) -> int:
        return to_signed(self.transition["state"])

    @property
    def observation(self) -> int:
        return to_signed(self.transition["observation"])

    @property
    def reward(self) -> float:
        return float(self.transition["reward"])

    def resume_trial(self) -> None:
        if self.episode == 0:
            self.learner.begin_trial()
        self.is_paused = False
        self.begin_episode(False)

    def begin_episode(self, use_fast_path: bool) -> None:
        self.environment.reset_episode(self.transition, self.environment_rng, use_fast_path)
        self.remaining_steps, self.episode_return = self.max_steps, 0.0
        if not use_fast_path:
            self.discount_power, self.discounted_return = 1.0, 0.0
        allowed = self.environment.get_action_mask(self.transition, use_fast_path)
        self.learner.begin_episode(self.observation, allowed)

    def choose_action(self, use_fast_path: bool) -> int:
        observation = self.previous_observation = self.observation
        allowed = self.environment.get_action_mask(self.transition, use_fast_path)
        if use_fast_path or self.learner.learning:
            action = self.action = to_signed(self.learner.act(observation, allowed))
        else:
            action = self.action = to_signed(self.learner.act_greedily(observation, allowed))
        if unlikely(to_unsigned(action) >= to_unsigned(len(allowed))):
            raise ValueError(INVALID_ACTION_MESSAGE)
        return action

    def apply_action(self, action: int, use_fast_path: bool) -> None:
        self.environment.apply_action(self.transition, action, self.environment_rng, use_fast_path)

    def build_step(self, use_fast_path: bool) -> Step:
        allowed = self.environment.get_action_mask(self.transition, use_fast_path)
        terminal = self.is_terminal()
        reward = (self.reward + self.reward_offset) * self.reward_scale
        return Step(
            self.previous_observation, self.action, reward, self.observation, allowed, terminal
        )

    def is_terminal(self) -> bool:
        return bool(self.transition["terminal"])

    def process_transition(self, use_fast_path: bool) -> int:
        """Pass the transition to the learner. Return 1 if the episode has ended, else 0."""
        step = self.build_step(use_fast_path)
        self.episode_return += self.reward
        if not use_fast_path:
            self.discounted_return += self.discount_power * self.reward
            self.discount_power = flush_subnormal(self.discount_power * self.discount)
        if use_fast_path or self.learner.learning:
            self.learner.learn(step)
        else:
            self.learner.follow(step)
        self.remaining_steps -= 1
        return to_signed(self.remaining_steps == 0) | to_signed(self.transition["terminal"])

    def end_episode(self, use_fast_path: bool) -> None:
        if unlikely(self.state == INVALID_ACTION_STATE):
            raise ValueError(INVALID_ACTION_MESSAGE)
        if use_fast_path or self.learner.learning:
            self.record_training(use_fast_path)
        else:
            self.record_evaluation()
        if not use_fast_path:
            self.update_evaluation_mode()
        self.is_paused = (
            use_fast_path or self.learner.learning
        ) and self.episode == self.pause_at_episode
        if not self.is_paused:
            self.begin_episode(use_fast_path)

    def update_evaluation_mode(self) -> None:
        """Switch between training and evaluation when either is due."""
        if (
            self.learner.learning
            and self.episode == (self.evaluation_count + 1) * self.evaluation_interval
        ):
            self.remaining_evaluation_episodes = self.evaluation_episodes
        if self.learner.learning != (self.remaining_evaluation_episodes == 0):
            self.learner.learning = not self.learner.learning
            self.learner.random.switch_substream()
            self.environment_rng.switch_substream()

    def count_elapsed_steps(self) -> int:
        return self.max_steps - self.remaining_steps

    def is_at_goal(self) -> bool:
        return self.is_terminal() and self.reward == self.goal_reward

    def record_training(self, use_fast_path: bool) -> None:
        episode = to_unsigned(self.episode)
        self.steps[episode], self.returns[episode] = self.count_elapsed_steps(), self.episode_return
        if not use_fast_path and self.discount < 1:
            self.discounted_returns[episode] = self.discounted_return
        failure_reason = (
            TRUNCATED if self.has_terminal and not self.is_terminal() else TERMINATED_WITHOUT_GOAL
        )
        self.termination_reasons[episode] = REACHED_GOAL if self.is_at_goal() else failure_reason
        self.learner.end_episode(self.custom_metrics[episode])
        self.episode += 1

    def record_evaluation(self) -> None:
        self.evaluation_totals[STEPS, self.evaluation_count] += self.count_elapsed_steps()
        self.evaluation_totals[RETURN, self.evaluation_count] += self.episode_return
        self.evaluation_totals[SUCCESS, self.evaluation_count] += self.is_at_goal()
        self.evaluation_totals[DISCOUNTED_RETURN, self.evaluation_count] += self.discounted_return
        self.remaining_evaluation_episodes -= 1
        if self.remaining_evaluation_episodes == 0:
            self.evaluation_count += 1
