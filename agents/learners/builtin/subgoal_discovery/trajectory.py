"""The steps since the last start or positive reward, and their route without detours."""

from typing import Any

import numpy as np

from agents.learners.base import Step, table
from agents.learners.builtin.subgoal_discovery.exploration_policy import ExplorationPolicy
from agents.learners.marks import to_signed, to_unsigned

STEP_RECORD_DTYPE = np.dtype(
    [
        ("observation", np.int32),
        ("action", np.int32),
        ("entry_index", np.int32),  # The entry point passed just before this step, if any.
        ("reward", np.float32),  # On the route: the sum from here to the end.
    ]
)


class Trajectory:
    """A ring buffer of the latest steps, indexed backwards: step 1 is the last.

    When the trajectory ends, its route is built from the end, overwriting the steps already read.
    At each stage, steps `route_steps` down to 1 lead from the step last read to the end.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.step_records = table(1 << (capacity - 1).bit_length(), dtype=STEP_RECORD_DTYPE)
        self.steps = self.route_steps = 0

    def get_record(self, steps_back: int) -> Any:
        return self.step_records[
            to_unsigned((self.steps - steps_back) & (len(self.step_records) - 1))
        ]

    def get_observation(self, steps_back: int) -> int:
        return to_signed(self.get_record(steps_back)["observation"])

    def get_action(self, steps_back: int) -> int:
        return to_signed(self.get_record(steps_back)["action"])

    def get_route_return(self) -> np.float32:
        return self.get_record(self.route_steps)["reward"] if self.route_steps else np.float32(0)

    def append_step(self, step: Step, entry_index: int) -> None:
        record = self.get_record(0)
        record["observation"], record["action"] = step.observation, step.action
        record["entry_index"], record["reward"] = entry_index, step.reward
        self.steps += 1

    def extend_route(
        self, steps_back: int, policy: ExplorationPolicy, remove_detours: bool
    ) -> None:
        """Prepend step `steps_back` to the route, unless it is a no-op or is undone next."""
        observation = self.get_observation(steps_back)
        action = self.get_action(steps_back)
        first = self.route_steps
        if remove_detours and first >= 1:
            # Steps along a long corridor look like no-ops too, but there the route repeats them.
            has_no_effect = (
                self.get_observation(first) == observation and self.get_action(first) != action
            )
            if has_no_effect and policy.is_noop(observation, action):
                return
            is_undone = policy.inverse_actions[action] == self.get_action(first)
            if is_undone and first >= 2 and self.get_observation(first - 1) == observation:
                self.route_steps -= 1
                return
        total_reward = self.get_record(steps_back)["reward"] + self.get_route_return()
        self.route_steps += 1
        record = self.get_record(self.route_steps)
        record["observation"] = observation
        record["action"] = action
        record["reward"] = total_reward
