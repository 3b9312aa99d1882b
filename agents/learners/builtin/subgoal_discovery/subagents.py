"""Complex-valued subagents, and how a route is divided among them."""

import numpy as np

from agents.environments.model import Flags, Floats
from agents.learners.arithmetic import load_complex, multiply_complex, store_complex
from agents.learners.base import Setting, table
from agents.learners.builtin.complex_q import (
    ComplexQParameters,
    ComplexValuedLearner,
    compute_fits,
    get_pair_offset,
)
from agents.learners.builtin.subgoal_discovery.exploration_policy import NO_ACTION
from agents.learners.builtin.subgoal_discovery.parameters import DiscoveryParameters
from agents.learners.builtin.subgoal_discovery.trajectory import Trajectory
from agents.learners.choice import best_action, padded
from agents.learners.marks import inline, make_readonly, to_signed, to_unsigned
from agents.learners.vectors import Vector, select_where

NO_SUBAGENT = NO_SUBGOAL = -1
# A segment that its subagent cannot follow may work if it starts up to this many steps earlier.
MAX_LOOKBACK_STEPS = 12
SUBAGENT_DTYPE = np.dtype(
    [
        ("subgoal", np.int32),
        ("successor", np.int32),
        ("max_steps", np.int32),
        ("is_allocated", np.bool_),
    ],
    align=True,
)


@inline
def compute_trained_fits(
    first: int, q: Floats, row: int, reference: complex, by_magnitude: bool
) -> Vector:
    """Return `compute_fits`, with −∞ for untrained actions, so that any trained action wins."""
    is_trained = compute_fits(first, q, row, reference, True) > 0.0
    return select_where(is_trained, compute_fits(first, q, row, reference, by_magnitude), -np.inf)


class SubagentPool(ComplexValuedLearner):
    """Subagents, each with a complex Q-table, one observation as its subgoal, and a successor.

    Positions on a route count back from its end, as in `Trajectory`. The segment (start, end) is
    the steps from `start` down to `end` + 1, and its subgoal is the observation at `end`.
    """

    def __init__(self, parameters: DiscoveryParameters, setting: Setting) -> None:
        update_parameters = ComplexQParameters(
            alpha=1, traces=1, gamma=parameters.gamma, phase_degrees=parameters.phase_degrees
        )
        super().__init__(update_parameters, setting, parameters.max_subagents)
        self.chain = table(parameters.max_subagents, dtype=SUBAGENT_DTYPE)
        # [position % 2, subagent]: the earliest such position from which it might follow the route.
        self.candidate_starts = table(2, parameters.max_subagents, dtype=np.int32)
        self.full_action_mask = make_readonly(
            np.arange(padded(setting.n_actions)) < setting.n_actions
        )
        self.slack, self.share = parameters.slack, parameters.share
        self.high_water_mark = 0  # No subagent from this index on is allocated.
        self.elapsed_steps = 0  # Of the active subagent.

    def activate_subagent(self, subagent: int) -> None:
        self.active_subagent, self.elapsed_steps = subagent, 0

    def switch_at_subgoal(self, observation: int) -> None:
        record = self.chain[to_unsigned(self.active_subagent)]
        is_subgoal_met = observation == record["subgoal"]
        self.active_subagent = select_where(
            is_subgoal_met, to_signed(record["successor"]), self.active_subagent
        )
        self.elapsed_steps = select_where(is_subgoal_met, 0, self.elapsed_steps)

    def choose_action(self, observation: int, allowed: Flags) -> int:
        """Return the active subagent's best fit to I, or its largest value at its first step.

        Return NO_ACTION if it is lost: it has no value for `observation`, or has reached
        `max_steps`.
        """
        row = self.get_row_offset(self.active_subagent, observation)
        arguments = (self.q, row, self.reference, self.elapsed_steps == 0)
        action = best_action(compute_trained_fits, arguments, allowed)
        is_overdue = (
            self.elapsed_steps >= self.chain[to_unsigned(self.active_subagent)]["max_steps"]
        )
        return NO_ACTION if is_overdue or self.get_q_value(row, action) == 0 else action

    def record_action(self, observation: int, action: int) -> None:
        """I = Q(o, a) / β."""
        value = self.get_q_value(self.get_row_offset(self.active_subagent, observation), action)
        self.reference = multiply_complex(value, self.inverse_beta)
        self.elapsed_steps += 1

    def reproduces_segment(
        self, subagent: int, trajectory: Trajectory, start: int, end: int
    ) -> bool:
        """Return whether `subagent` and its successors take exactly the actions of the segment."""
        self.activate_subagent(subagent)
        for position in range(start, end, -1):
            observation = trajectory.get_observation(position)
            action = trajectory.get_action(position)
            if position < start:
                self.switch_at_subgoal(observation)
            if self.choose_action(observation, self.full_action_mask) != action:
                return False
            self.record_action(observation, action)
        return True

    def train_route(self, trajectory: Trajectory) -> int:
        """Allocate and train subagents for the route, last first.

        Return the first subagent, or NO_SUBAGENT if the pool is full.
        """
        end, successor = self.find_shared_suffix(trajectory)
        subagent = 0
        while end < trajectory.route_steps:
            while subagent < len(self.chain) and self.chain[subagent]["is_allocated"]:
                subagent += 1
            if subagent == len(self.chain):
                return NO_SUBAGENT
            self.high_water_mark = max(self.high_water_mark, subagent + 1)
            record = self.chain[subagent]
            record["is_allocated"], record["successor"] = True, successor
            record["subgoal"] = trajectory.get_observation(end) if end else NO_SUBGOAL
            end, successor = self.train_segment(subagent, trajectory, end), subagent
        return successor

    def find_shared_suffix(self, trajectory: Trajectory) -> tuple[int, int]:
        """Return the earliest position from which a subagent follows the route, and its index."""
        for start in range(self.find_known_suffix(trajectory) if self.share else 0, 0, -1):
            for subagent in range(self.high_water_mark):
                is_candidate = self.candidate_starts[start & 1, subagent] >= start
                if is_candidate and self.reproduces_segment(subagent, trajectory, start, 0):
                    return start, subagent
        return 0, NO_SUBAGENT

    def find_known_suffix(self, trajectory: Trajectory) -> int:
        """Return the earliest position from which a subagent chain has a value for every step.

        Only such chains can follow the route, and a scan from the end eliminates most of them
        early.
        """
        candidate_starts = self.candidate_starts
        for subagent in range(self.high_water_mark):
            candidate_starts[0, subagent] = candidate_starts[1, subagent] = 0
        for position in range(1, trajectory.route_steps + 1):
            pair = self.get_route_pair_offset(0, trajectory, position)
            next_observation = trajectory.get_observation(position - 1)
            has_candidate = False
            for subagent in range(self.high_water_mark):
                record = self.chain[subagent]
                next_subagent = select_where(
                    record["subgoal"] == next_observation, to_signed(record["successor"]), subagent
                )
                can_continue = (
                    candidate_starts[(position - 1) & 1, to_unsigned(next_subagent)] == position - 1
                )
                if (
                    can_continue
                    and load_complex(self.q, self.get_row_offset(subagent, 0) + pair) != 0
                ):
                    candidate_starts[position & 1, subagent], has_candidate = position, True
            if not has_candidate:
                return position - 1
        return trajectory.route_steps

    def train_segment(self, subagent: int, trajectory: Trajectory, end: int) -> int:
        """Train `subagent` on the longest feasible segment up to `end`, and return its start."""
        record = self.chain[subagent]
        record["max_steps"] = trajectory.route_steps
        start = candidate_start = end + 1
        is_ambiguous = self.back_up_value(subagent, trajectory, start, end)
        while (
            candidate_start < trajectory.route_steps
            and candidate_start - start <= MAX_LOOKBACK_STEPS
        ):
            if (
                trajectory.get_observation(candidate_start) == record["subgoal"]
                or trajectory.get_observation(candidate_start + 1) == record["subgoal"]
            ):
                break  # It would hand over too soon.
            candidate_start += 1
            is_ambiguous |= self.back_up_value(subagent, trajectory, candidate_start, end)
            if not is_ambiguous or self.reproduces_segment(
                subagent, trajectory, candidate_start, end
            ):
                start = candidate_start
        for position in range(end + 1, candidate_start + 1):
            store_complex(self.q, self.get_route_pair_offset(subagent, trajectory, position), 0j)
        for position in range(end + 1, start + 1):
            self.back_up_value(subagent, trajectory, position, end)
        record["max_steps"] = start - end + self.slack
        return start

    def back_up_value(self, subagent: int, trajectory: Trajectory, position: int, end: int) -> bool:
        """Q(oₜ, aₜ) ← γ·Q(oₜ₊₁, aₜ₊₁)·β, once for each pair. The subgoal has the value 1.

        Return whether the row is now ambiguous: it has two trained actions, or the value
        underflowed.
        """
        pair = self.get_route_pair_offset(subagent, trajectory, position)
        row = self.get_row_offset(subagent, trajectory.get_observation(position))
        if load_complex(self.q, pair) == 0:
            self.last_pair_offset, self.next_value = pair, 1 + 0j
            if position - 1 > end:
                self.next_value = load_complex(
                    self.q, self.get_route_pair_offset(subagent, trajectory, position - 1)
                )
            self.update_traced_values(0.0)
        trained_count = 0
        for action in range(self.n_actions):
            trained_count += to_signed(self.get_q_value(row, action) != 0)
        return trained_count != 1

    def get_route_pair_offset(self, subagent: int, trajectory: Trajectory, position: int) -> int:
        row = self.get_row_offset(subagent, trajectory.get_observation(position))
        return get_pair_offset(row, trajectory.get_action(position))

    def free_subagent(self, subagent: int) -> None:
        self.chain[subagent]["is_allocated"] = False
        for offset in range(self.get_row_offset(subagent, 0), self.get_row_offset(subagent + 1, 0)):
            self.q[offset] = 0
