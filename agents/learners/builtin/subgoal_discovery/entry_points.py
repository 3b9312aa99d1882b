"""Where routes begin: at a start, or where a subagent is lost. Each stores its best route."""

import numpy as np

from agents.learners.base import Setting, table
from agents.learners.builtin.subgoal_discovery.parameters import DiscoveryParameters
from agents.learners.builtin.subgoal_discovery.subagents import NO_SUBAGENT, SubagentPool
from agents.learners.builtin.subgoal_discovery.trajectory import Trajectory
from agents.learners.marks import to_signed

NO_ENTRY_POINT = START = -1
# Removing a detour can be wrong: a move slipped, or the detour changed hidden state. Once this many
# of an entry's routes have expired without a match, trajectories through it keep their detours.
MAX_FAILED_ROUTES = 3
EVICTION_THRESHOLD_DECAY = 0.999
ENTRY_POINT_DTYPE = np.dtype(
    [
        ("last_trajectory_id", np.int64),  # Of the last trajectory through this entry.
        ("explore_until", np.int64),
        ("subagent", np.int32),  # The first subagent of its route.
        ("steps", np.int32),  # The route's steps, or 0 with no route.
        ("return", np.float32),  # The route's return.
        ("credit", np.float32),  # Misses remaining until the route expires.
        ("match_credit", np.float32),
        ("use_count", np.float32),
        ("is_confirmed", np.bool_),  # Whether the route has been matched.
        ("failure_count", np.int8),
    ],
    align=True,
)


class EntryPoints:
    """An entry for each observation at a start, then for each subagent and observation."""

    def __init__(self, parameters: DiscoveryParameters, setting: Setting) -> None:
        self.n_observations = setting.n_observations
        self.records = table(
            (parameters.max_subagents + 1) * self.n_observations, dtype=ENTRY_POINT_DTYPE
        )
        self.initial_match_credit = float(parameters.trust or np.inf)
        self.exploration_duration = parameters.patience
        self.trajectory_count = 0  # Trajectories used for training.
        # Prevents a route that was just evicted from being trained again immediately.
        self.eviction_threshold = 0.0
        self.is_marked = table(parameters.max_subagents, dtype=bool)
        self.unvisited = table(parameters.max_subagents, dtype=np.int32)
        self.unvisited_count = self.subagent_count = 0

    def count_trajectory(self) -> None:
        self.trajectory_count += 1
        self.eviction_threshold = (
            self.eviction_threshold * EVICTION_THRESHOLD_DECAY
            if self.eviction_threshold >= 1
            else 0.0
        )

    def get_entry_index(self, lost_subagent: int, observation: int) -> int:
        """`lost_subagent` is a subagent index, or START."""
        return (lost_subagent + 1) * self.n_observations + observation

    def matches_best_route(self, entry_index: int, steps: int, total_reward: np.float32) -> bool:
        """Return whether `total_reward`, and on a tie `steps`, is as good as the stored route."""
        entry = self.records[entry_index]
        best_return = entry["return"]
        return total_reward > best_return or (
            total_reward == best_return and steps <= entry["steps"]
        )

    def update_credit_and_check_expiry(self, entry_index: int, matched: bool) -> bool:
        """Return whether the stored route has expired.

        A route that is seldom matched was an outlier, or belongs to an aliased state.
        """
        entry = self.records[entry_index]
        entry["credit"] += entry["match_credit"] if matched else np.float32(-1)
        entry["is_confirmed"] |= matched
        is_expired = entry["credit"] <= 0
        if is_expired:
            # Doubling stops aliased states from alternating.
            entry["match_credit"] += entry["match_credit"]
            entry["failure_count"] += (
                not entry["is_confirmed"] and entry["failure_count"] < MAX_FAILED_ROUTES
            )
        return is_expired

    def store_route(
        self, entry_index: int, trajectory: Trajectory, subagents: SubagentPool
    ) -> None:
        """Train the route of `trajectory` for `entry_index`.

        If the pool is full, evict routes whose use count is no higher than that of this entry.
        """
        entry, use_threshold = self.records[entry_index], 0.0
        while entry["last_trajectory_id"]:  # Eviction may free the subagent that owns this entry.
            first_subagent = subagents.train_route(trajectory)
            is_done = first_subagent != NO_SUBAGENT or use_threshold >= entry["use_count"]
            if first_subagent != NO_SUBAGENT:
                entry["subagent"], entry["steps"] = first_subagent, trajectory.route_steps
                entry["return"], entry["is_confirmed"] = trajectory.get_route_return(), False
                entry["credit"] = entry["match_credit"] = max(
                    entry["match_credit"], self.initial_match_credit
                )
                entry["explore_until"] = self.trajectory_count + self.exploration_duration
            elif not is_done:
                use_threshold = min(
                    max(2 * use_threshold, 2 * self.eviction_threshold, 1.0),
                    float(entry["use_count"]),
                )
                self.eviction_threshold = max(self.eviction_threshold, use_threshold)
            self.prune_routes(subagents, 0.0 if is_done else use_threshold)
            if is_done:
                return

    def prune_routes(self, subagents: SubagentPool, use_threshold: float) -> None:
        """Evict routes used at most `use_threshold` times, and free unreachable subagents."""
        self.subagent_count, owner = 0, START
        while True:
            for entry_index in range(
                self.get_entry_index(owner, 0), self.get_entry_index(owner + 1, 0)
            ):
                entry = self.records[entry_index]
                if entry["use_count"] <= use_threshold:
                    entry["steps"] = 0
                if entry["steps"]:
                    self.mark_reachable(to_signed(entry["subagent"]))
            if self.unvisited_count == 0:
                break
            self.unvisited_count -= 1
            owner = to_signed(self.unvisited[self.unvisited_count])
            self.mark_reachable(to_signed(subagents.chain[owner]["successor"]))
        high_water_mark = 0
        for subagent in range(subagents.high_water_mark):
            if self.is_marked[subagent]:
                self.is_marked[subagent], high_water_mark = False, subagent + 1
            elif subagents.chain[subagent]["is_allocated"]:
                subagents.free_subagent(subagent)
                self.clear_entries(subagent)
        subagents.high_water_mark = high_water_mark

    def mark_reachable(self, subagent: int) -> None:
        if subagent != NO_SUBAGENT and not self.is_marked[subagent]:
            self.is_marked[subagent] = True
            self.unvisited[self.unvisited_count] = subagent
            self.unvisited_count += 1
            self.subagent_count += 1

    def clear_entries(self, subagent: int) -> None:
        for entry_index in range(
            self.get_entry_index(subagent, 0), self.get_entry_index(subagent + 1, 0)
        ):
            entry = self.records[entry_index]
            entry["last_trajectory_id"] = entry["steps"] = entry["failure_count"] = 0
            entry["match_credit"] = entry["use_count"] = 0
