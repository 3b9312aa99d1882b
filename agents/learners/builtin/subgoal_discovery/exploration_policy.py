"""The policy that acts where no subagent can, and its statistics for detecting detours."""

import numpy as np

from agents.environments.model import Flags
from agents.learners.base import Setting, Step, table
from agents.learners.marks import to_signed
from agents.learners.randomness import RandomStream

NO_ACTION = -1
MIN_SAMPLE_COUNT = 20  # Samples before an action is classified as a no-op or an inverse.
MIN_RETURN_RATE = 0.75  # An inverse action restores the observation more often than this.
MAX_SAMPLE_COUNT = 60_000  # Counts saturate here, below the uint16 limit.
# An action's no-op score rises by 1 when the observation is unchanged, and otherwise falls by this.
NOOP_SCORE_PENALTY = 12
MAX_NOOP_SCORE = 100


class ExplorationPolicy:
    """A random walk that seldom reverses. Inverse actions are estimated from counts."""

    def __init__(self, setting: Setting, reversal_probability: float) -> None:
        action_count = setting.n_actions
        self.reversal_probability = reversal_probability
        # [action, next action]
        self.pair_counts = table(action_count, action_count, dtype=np.uint16)
        self.return_counts = table(action_count, action_count, dtype=np.uint16)
        self.inverse_actions = table(action_count, dtype=np.int32, fill=NO_ACTION)
        self.noop_scores = table(setting.n_observations, action_count, dtype=np.int8)
        self.last_observation, self.last_action = 0, NO_ACTION

    def is_noop(self, observation: int, action: int) -> bool:
        """Return whether `action` almost never changes `observation`, though another does."""
        if self.noop_scores[observation, action] >= MIN_SAMPLE_COUNT:
            for other in range(len(self.inverse_actions)):
                if self.noop_scores[observation, other] < 0:
                    return True
        return False

    def set_last_step(self, observation: int, action: int) -> None:
        self.last_observation, self.last_action = observation, action

    def update_counts(self, step: Step) -> None:
        observation, action = step.observation, step.action
        change = 1 if step.next_observation == observation else -NOOP_SCORE_PENALTY
        noop_score = to_signed(self.noop_scores[observation, action]) + change
        self.noop_scores[observation, action] = max(
            -MAX_NOOP_SCORE, min(noop_score, MAX_NOOP_SCORE)
        )
        # A return is evidence only if the first of the two actions changed the observation.
        has_moved = self.last_action != NO_ACTION and observation != self.last_observation
        if has_moved:
            has_returned = step.next_observation == self.last_observation
            self.count_pair(self.last_action, action, has_returned)

    def count_pair(self, first: int, second: int, has_returned: bool) -> None:
        if self.pair_counts[first, second] == MAX_SAMPLE_COUNT:
            return
        self.pair_counts[first, second] += 1
        self.return_counts[first, second] += has_returned
        rate = self.get_return_rate(first, second)
        inverse_action = to_signed(self.inverse_actions[first])
        if second == inverse_action:
            if rate <= MIN_RETURN_RATE:
                self.inverse_actions[first] = NO_ACTION
        elif rate > MIN_RETURN_RATE and (
            inverse_action == NO_ACTION or rate > self.get_return_rate(first, inverse_action)
        ):
            self.inverse_actions[first] = second

    def get_return_rate(self, first: int, second: int) -> float:
        sample_count = self.pair_counts[first, second]
        return (
            self.return_counts[first, second] / sample_count
            if sample_count >= MIN_SAMPLE_COUNT
            else 0.0
        )

    def sample_excluded_action(self, random: RandomStream) -> int:
        """Return the inverse of the last action, or NO_ACTION with `reversal_probability`."""
        if self.last_action == NO_ACTION or random.uniform() < self.reversal_probability:
            return NO_ACTION
        return to_signed(self.inverse_actions[self.last_action])

    def sample_action(self, allowed: Flags, excluded_action: int, random: RandomStream) -> int:
        """Sample uniformly from `allowed` without `excluded_action`, unless only it is allowed."""
        count = 0
        for action in range(len(allowed)):
            count += to_signed(allowed[action] & (action != excluded_action))
        if count == 0:
            return excluded_action
        remaining_count, sampled_action = random.below(count), 0
        for action in range(len(allowed)):
            remaining_count -= to_signed(allowed[action] & (action != excluded_action))
            sampled_action += to_signed(remaining_count >= 0)
        return sampled_action
