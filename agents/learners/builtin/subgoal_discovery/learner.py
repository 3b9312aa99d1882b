"""Which policy acts at each step, and the update at the end of a trajectory."""

from typing import Any

import numpy as np

from agents.environments.model import Flags, Floats
from agents.learners.base import Learned, Learner, Setting, Step
from agents.learners.builtin.subgoal_discovery.entry_points import (
    MAX_FAILED_ROUTES,
    NO_ENTRY_POINT,
    START,
    EntryPoints,
)
from agents.learners.builtin.subgoal_discovery.exploration_policy import (
    NO_ACTION,
    ExplorationPolicy,
)
from agents.learners.builtin.subgoal_discovery.parameters import DiscoveryParameters
from agents.learners.builtin.subgoal_discovery.subagents import (
    NO_SUBAGENT,
    NO_SUBGOAL,
    SubagentPool,
)
from agents.learners.builtin.subgoal_discovery.trajectory import Trajectory
from agents.learners.marks import no_inline, to_signed

NO_STEP = -1


class SubgoalDiscovery(Learner):
    """Complex-valued subagents whose subgoals come from the best routes that exploration finds. It
    is this project's own, and unpublished.

    A trajectory runs from the start of an episode, or a positive reward, to the next positive
    reward or the goal.
    """

    Parameters = DiscoveryParameters
    columns = ("subagents",)

    def __init__(self, parameters: DiscoveryParameters, setting: Setting) -> None:
        self.subagents = SubagentPool(parameters, setting)
        self.entry_points = EntryPoints(parameters, setting)
        self.exploration_policy = ExplorationPolicy(setting, parameters.turn_back)
        self.trajectory = Trajectory(min(parameters.walk_memory, setting.max_steps))
        self.exploration, self.recover = parameters.exploration, parameters.recover
        self.rejoin_after = float(parameters.rejoin_after or 0)
        self.cut_detours = parameters.cut_detours

        self.action, self.entry_index = NO_ACTION, NO_ENTRY_POINT  # Of the next step.
        self.trajectory_id = 0  # Counts evaluation trajectories too.
        self.deviation_step = self.rejoin_step = NO_STEP  # Step indices in this trajectory.
        # Whether the exploration policy has acted in this trajectory, and whether it did so by
        # choice.
        self.has_used_exploration_policy = self.has_deviated = False
        self.is_removing_detours = False

    def begin_episode(self, observation: int, allowed: Flags) -> None:
        self.begin_trajectory()
        self.action = self.choose_action(observation, allowed)

    def begin_trajectory(self) -> None:
        self.trajectory_id += 1
        self.trajectory.steps = 0
        self.deviation_step = self.rejoin_step = NO_STEP
        self.has_used_exploration_policy = self.has_deviated = False
        self.is_removing_detours = self.cut_detours
        self.subagents.activate_subagent(NO_SUBAGENT)
        self.exploration_policy.set_last_step(0, NO_ACTION)

    def act(self, observation: int, allowed: Flags) -> int:
        """Return the action chosen when `observation` arrived, so that `explain` can name the
        subagent.
        """
        return self.action

    def choose_action(self, observation: int, allowed: Flags) -> int:
        subagents = self.subagents
        action, self.entry_index = NO_ACTION, NO_ENTRY_POINT
        if subagents.active_subagent != NO_SUBAGENT:
            action = subagents.choose_action(observation, allowed)
        if (
            action == NO_ACTION
            and not self.has_used_exploration_policy
            and self.enter_route(observation)
        ):
            action = subagents.choose_action(observation, allowed)
        if self.trajectory.steps == self.deviation_step and not self.has_used_exploration_policy:
            action, self.has_deviated = NO_ACTION, True
            self.exploration_policy.set_last_step(observation, NO_ACTION)  # Excludes no action.
        return (
            self.choose_exploratory_action(observation, allowed) if action == NO_ACTION else action
        )

    def enter_route(self, observation: int) -> bool:
        """At a start, or when a subagent is lost, activate the route from `observation`, if any."""
        entry_points = self.entry_points
        lost_subagent = self.subagents.active_subagent if self.trajectory.steps else START
        entry_index = entry_points.get_entry_index(lost_subagent, observation)
        entry = entry_points.records[entry_index]
        if entry["last_trajectory_id"] == self.trajectory_id or not (
            lost_subagent == START or self.recover
        ):
            return False  # A second pass would loop.
        self.entry_index, entry["last_trajectory_id"] = entry_index, self.trajectory_id
        self.is_removing_detours &= entry["failure_count"] < MAX_FAILED_ROUTES
        if self.learning:
            entry["use_count"] += np.float32(1)
        if entry["steps"] == 0:
            return False
        self.subagents.activate_subagent(to_signed(entry["subagent"]))
        is_exploring = self.learning and entry_points.trajectory_count < entry["explore_until"]
        if (
            is_exploring
            and self.deviation_step == NO_STEP
            and self.random.uniform() < self.exploration
        ):
            self.deviation_step = self.trajectory.steps + self.random.below(
                to_signed(entry["steps"])
            )
        return True

    def choose_exploratory_action(self, observation: int, allowed: Flags) -> int:
        self.has_used_exploration_policy = True
        excluded_action = self.exploration_policy.sample_excluded_action(self.random)
        if self.rejoin_after and self.rejoin_step < self.trajectory.steps:
            # Heavy-tailed, so that every scale of excursion is tried: P(≥ n) = k / (k + n).
            odds = 1 / (1 - self.random.uniform()) - 1
            self.rejoin_step = self.trajectory.steps + int(min(self.rejoin_after * odds, 2.0**31))
        if self.rejoin_step == self.trajectory.steps:
            action = self.rejoin_route(observation, allowed, excluded_action)
            if action != NO_ACTION:
                return action
        self.subagents.activate_subagent(NO_SUBAGENT)
        return self.exploration_policy.sample_action(allowed, excluded_action, self.random)

    def rejoin_route(self, observation: int, allowed: Flags, excluded_action: int) -> int:
        """Activate a random subagent that has a value for `observation`, and return its action."""
        subagents, subagent_count = self.subagents, self.subagents.high_water_mark
        first = self.random.below(subagent_count)
        for candidate in range(first, first + subagent_count):
            subagents.activate_subagent(
                candidate if candidate < subagent_count else candidate - subagent_count
            )
            action = subagents.choose_action(observation, allowed)
            if action != NO_ACTION and action != excluded_action:
                return action
        return NO_ACTION

    def learn(self, step: Step) -> None:
        if self.has_used_exploration_policy and self.learning:
            self.exploration_policy.update_counts(step)
        self.record_step(step)
        if step.terminal or step.reward > 0:
            if self.learning:
                self.update_routes()
            self.begin_trajectory()
        if not step.terminal:
            self.action = self.choose_action(step.next_observation, step.next_allowed)

    follow = learn

    def record_step(self, step: Step) -> None:
        self.trajectory.append_step(step, self.entry_index)
        if self.subagents.active_subagent != NO_SUBAGENT:
            self.subagents.record_action(step.observation, step.action)
            self.subagents.switch_at_subgoal(step.next_observation)
        self.exploration_policy.set_last_step(step.observation, step.action)

    def update_routes(self) -> None:
        """Read the trajectory backwards, and offer each entry point on it the route from there."""
        no_inline()
        trajectory = self.trajectory
        self.entry_points.count_trajectory()
        trajectory.route_steps, total_reward = 0, np.float32(0)
        for steps_back in range(1, min(trajectory.steps, trajectory.capacity) + 1):
            entry_index = to_signed(trajectory.get_record(steps_back)["entry_index"])
            total_reward += trajectory.get_record(steps_back)["reward"]
            trajectory.extend_route(steps_back, self.exploration_policy, self.is_removing_detours)
            if entry_index != NO_ENTRY_POINT and self.should_replace_route(
                entry_index, steps_back, total_reward
            ):
                self.entry_points.store_route(entry_index, trajectory, self.subagents)

    def should_replace_route(self, entry_index: int, steps: int, total_reward: np.float32) -> bool:
        """Return whether the new route should replace the one stored at `entry_index`.

        `steps` and `total_reward` are those of the trajectory from that entry, with its detours.
        """
        entry_points, trajectory = self.entry_points, self.trajectory
        if entry_points.records[entry_index]["steps"] == 0:
            return entry_points.records[entry_index]["use_count"] > entry_points.eviction_threshold
        if not self.has_deviated and entry_points.update_credit_and_check_expiry(
            entry_index, entry_points.matches_best_route(entry_index, steps, total_reward)
        ):
            return True
        # With one step added, a match is a strict improvement.
        return entry_points.matches_best_route(
            entry_index, trajectory.route_steps + 1, trajectory.get_route_return()
        )

    def end_episode(self, columns: Floats) -> None:
        columns[0] = self.entry_points.subagent_count

    def list_subagents(self) -> list[int]:
        """Return the allocated subagents, route by route, with the routes of the starts first."""
        entry_points, order = self.entry_points.records, dict[int, None]()
        for subagent in entry_points["subagent"][entry_points["steps"] > 0].tolist():
            while subagent != NO_SUBAGENT and subagent not in order:
                order[subagent] = None
                subagent = to_signed(self.subagents.chain[subagent]["successor"])
        return list(order)

    def explain(self, observation: int, allowed: Flags) -> dict[str, Any]:
        subagents = self.subagents
        if subagents.active_subagent == NO_SUBAGENT:
            return {}
        q = subagents.get_q_tables()[subagents.active_subagent, observation]
        return {
            "subagent": self.list_subagents().index(subagents.active_subagent),
            "q": q,
            "reference": subagents.reference if subagents.elapsed_steps else q[self.action],
            "probabilities": np.eye(1, len(q), self.action)[0],
        }

    def subgoals(self) -> list[list[int]]:
        """A subagent that acts until the reward has no subgoal."""
        subgoals = self.subagents.chain["subgoal"][self.list_subagents()].tolist()
        if subgoals[-1:] == [NO_SUBGOAL]:
            subgoals.pop()
        return [[] if subgoal == NO_SUBGOAL else [subgoal] for subgoal in subgoals]

    def tables(self) -> dict[str, Learned]:
        order = self.list_subagents() or [0]
        q = self.subagents.get_q_tables()[order]
        return {"q": Learned(("subagent", "observation", "action"), q)}
