"""Hierarchical complex-valued Q-learning (Yamazaki and Hamagami).

The steps are those of `complex_q`. Step 3 bootstraps from the subagent that acts next, and the
trace of step 4 crosses subagents.
"""

from functools import lru_cache
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from agents.environments.model import Flags, Floats
from agents.learners.arithmetic import power
from agents.learners.base import Fraction, Learned, Setting, Step, table
from agents.learners.builtin.complex_q import ComplexParameters, ComplexValuedLearner
from agents.learners.builtin.subgoal_sequences import SequenceMatcher, Subgoal
from agents.learners.marks import make_readonly, no_inline, to_signed, to_unsigned, unlikely
from agents.learners.vectors import select_where

MAX_SUBAGENTS = 1000
NO_SUBAGENT = NO_SUBGOAL = -1
TABULATED_POWERS = 64
SUBAGENT_DTYPE = np.dtype(
    [
        ("successor", np.uint32),  # The last is its own successor, so it never hands over.
        ("predecessor", np.int32),
        ("subgoal", np.uint32),
        # The best other subgoal. Only the current subgoal's value changes, so max HQ needs no
        # search.
        ("runner_up", np.uint32),
        ("runner_up_value", np.float64),
        ("steps", np.int64),  # This and `reward` refer to its last activation.
        ("reward", np.float64),
    ]
)


class HierarchyParameters(ComplexParameters):
    algorithm: Literal["hierarchical_complex_q"] = "hierarchical_complex_q"
    subagents: int = Field(12, ge=1, le=MAX_SUBAGENTS)
    """How many subagents there are at the start, M."""
    subgoal_alpha: Fraction = 0.1
    """The learning rate of the subgoals' values, α_HQ."""
    subgoal_epsilon: Fraction = 0.0
    """The chance that a subagent draws its subgoal at random. The paper's choice is greedy."""
    grow_every: Annotated[int, Field(ge=1, le=10**9)] | None = 50
    """Episodes between attempts to add a subagent, m; null for a fixed hierarchy."""
    grow_threshold: int = Field(50, ge=1, le=10**9)
    """A subagent that acts for this many steps of an episode may be split in two, n."""
    max_subagents: int = Field(100, ge=1, le=MAX_SUBAGENTS)
    """Growth stops at this many subagents."""
    subgoals: Annotated[list[Subgoal], Field(max_length=MAX_SUBAGENTS - 1)] | None = None
    """Given subgoals, each a list of observations. They fix the subagents at one more."""


@lru_cache(maxsize=256)
def _tabulate_discount_powers(gamma: float) -> Floats:
    return make_readonly([power(gamma, steps) for steps in range(TABULATED_POWERS)])


class HierarchicalComplexQ(ComplexValuedLearner):
    """A chain of complex-valued subagents, each of which hands over when its subgoal is met.

    Subagents are numbered in order of creation and linked in order, so growth moves no table.
    """

    Parameters = HierarchyParameters
    columns = ("subagents",)

    def __init__(self, parameters: HierarchyParameters, setting: Setting) -> None:
        self.has_fixed_subgoals = parameters.subgoals is not None
        self.sequences = SequenceMatcher(parameters.subgoals or [], setting)
        self.subagent_count = (
            len(parameters.subgoals or []) + 1 if self.has_fixed_subgoals else parameters.subagents
        )
        self.grow_every = 0 if self.has_fixed_subgoals else parameters.grow_every or 0
        max_split_count = setting.episodes // self.grow_every if self.grow_every else 0
        capacity = max(
            self.subagent_count,
            min(self.subagent_count + max_split_count, parameters.max_subagents),
        )
        super().__init__(parameters, setting, capacity)
        # The active subagent's table offset and subgoal, and its steps and reward so far.
        self.table_offset = self.subgoal = self.steps = 0
        self.reward, self.has_switched = 0.0, False
        self.hq = table(capacity, setting.n_sensed)
        self.chain = table(capacity, dtype=SUBAGENT_DTYPE)
        self.chain["predecessor"] = np.arange(capacity) - 1
        self.chain["successor"] = np.minimum(np.arange(capacity) + 1, self.subagent_count - 1)

        self.episodes_until_growth, self.grow_threshold = self.grow_every, parameters.grow_threshold
        self.subgoal_alpha, self.epsilon = parameters.subgoal_alpha, parameters.subgoal_epsilon
        self.discounts = _tabulate_discount_powers(self.gamma)

    def begin_trial(self) -> None:
        if not self.has_fixed_subgoals:
            for m in range(self.subagent_count):
                self.set_subgoal(m, self.random.below(self.hq.shape[1]))

    def begin_episode(self, observation: int, allowed: Flags) -> None:
        self.begin_context(observation, allowed)
        self.activate_subagent(0)
        if unlikely(self.has_fixed_subgoals):
            self.sequences.reset_history(observation)

    def activate_subagent(self, m: int) -> None:
        subagent = self.chain[to_unsigned(m)]
        self.active_subagent = m
        self.table_offset = self.get_row_offset(m, 0)
        self.steps = 0
        self.reward = 0.0
        subgoal = to_signed(subagent["subgoal"]) if self.learning else self.get_greedy_subgoal(m)
        self.subgoal = select_where(subagent["successor"] == m, NO_SUBGOAL, subgoal)

    def deactivate_subagent(self) -> int:
        """Store the active subagent's steps and reward, and return its successor."""
        subagent = self.chain[to_unsigned(self.active_subagent)]
        subagent["steps"], subagent["reward"] = self.steps, self.reward
        return to_signed(subagent["successor"])

    def get_active_row_offset(self, observation: int) -> int:
        return self.table_offset + observation * self.width

    def prepare(self, step: Step) -> None:
        """Step 3: hand over if the subgoal is met, and then find Q(o′, b)."""
        self.steps += 1
        self.reward += step.reward
        observation = step.next_observation
        if unlikely(self.has_fixed_subgoals):
            is_subgoal_met = (
                self.sequences.push_and_match(self.active_subagent, observation)
                and self.subgoal != NO_SUBGOAL
            )
        else:
            is_subgoal_met = observation == self.subgoal
        self.has_switched = is_subgoal_met
        if unlikely(is_subgoal_met):  # A branch is cheaper than computing both cases at every step.
            self.activate_subagent(self.deactivate_subagent())
            self.compute_next_value(step, self.get_active_row_offset(observation), True)
        else:
            self.compute_next_value(step, self.get_active_row_offset(observation), False)

    def learn(self, step: Step) -> None:
        self.update_traced_values(step.reward)  # Step 4.
        self.follow(step)

    def follow(self, step: Step) -> None:
        """Step 5: I = Q(o, a) / β, or at a hand-over the new subagent's largest Q(o′, ·)."""
        self.reference = select_where(self.has_switched, self.next_value, self.compute_reference())

    def end_episode(self, columns: Floats) -> None:
        columns[0] = self.subagent_count
        if self.has_fixed_subgoals:
            return
        self.deactivate_subagent()
        last = self.active_subagent
        if self.steps == 0:  # It was activated by the last step of the episode.
            last = to_signed(self.chain[to_unsigned(last)]["predecessor"])
        split_candidate, is_outvalued = self.update_hq(last)
        self.episodes_until_growth -= 1
        if self.episodes_until_growth == 0:
            self.episodes_until_growth = self.grow_every
            if split_candidate != NO_SUBAGENT and self.subagent_count < len(self.chain):
                self.split_subagent(split_candidate)
                last = self.subagent_count - 1 if last == split_candidate else last
        if is_outvalued or self.epsilon > 0:
            self.choose_subgoals(last)

    def update_hq(self, last: int) -> tuple[int, bool]:
        """HQₘ(ô) ← (1 − α)·HQₘ(ô) + α·(Rₘ + γ^steps·max HQₘ₊₁), from subagent `last` to the first.

        Return the last subagent that acted for `grow_threshold` steps or more, and whether any
        subgoal now has a lower value than its runner-up.
        """
        hq, alpha = self.hq, self.subgoal_alpha
        m, max_next_hq, split_candidate, is_outvalued = last, 0.0, NO_SUBAGENT, False
        while m >= 0:
            subagent = self.chain[to_unsigned(m)]
            steps, subgoal = subagent["steps"], subagent["subgoal"]
            target = subagent["reward"] + self.get_discount_power(steps) * max_next_hq
            values = hq[to_unsigned(m)]
            value = values[subgoal] = (1 - alpha) * values[subgoal] + alpha * target
            max_next_hq = (
                value if value > subagent["runner_up_value"] else subagent["runner_up_value"]
            )
            is_outvalued |= subagent["runner_up_value"] > value
            split_candidate = select_where(
                (split_candidate == NO_SUBAGENT) & (steps >= self.grow_threshold),
                m,
                split_candidate,
            )
            m = to_signed(subagent["predecessor"])
        return split_candidate, is_outvalued

    def get_discount_power(self, steps: int) -> float:
        if steps < TABULATED_POWERS:
            return self.discounts[to_unsigned(steps)]
        return power(self.gamma, steps)

    def split_subagent(self, m: int) -> None:
        """Insert a copy of `m` as its successor, then reset the HQ-table and subgoal of `m`."""
        no_inline()
        new, subgoal_count = self.subagent_count, self.hq.shape[1]
        original, copy = self.chain[m], self.chain[new]
        self.subagent_count += 1
        self.copy_q_table(m, new)
        for subgoal in range(subgoal_count):
            self.hq[new, subgoal], self.hq[m, subgoal] = self.hq[m, subgoal], 0.0
        self.set_subgoal(new, to_signed(original["subgoal"]))

        successor = new if original["successor"] == m else to_signed(original["successor"])
        self.chain[successor]["predecessor"] = new
        original["successor"], copy["successor"], copy["predecessor"] = new, successor, m

        excludes_predecessor = original["predecessor"] != NO_SUBAGENT and subgoal_count > 1
        new_subgoal = self.random.below(subgoal_count - to_signed(excludes_predecessor))
        if excludes_predecessor and new_subgoal >= self.chain[original["predecessor"]]["subgoal"]:
            new_subgoal += 1
        self.set_subgoal(m, new_subgoal)

    def copy_q_table(self, source: int, destination: int) -> None:
        size = self.table_size
        for offset in range(size):
            self.q[destination * size + offset] = self.q[source * size + offset]

    def choose_subgoals(self, last: int) -> None:
        """Choose the next subgoal of each subagent up to `last`, ε-greedily.

        Its HQ-table does not change before its next activation, so the choice can be made now.
        """
        no_inline()
        m = last
        while m >= 0:
            if self.epsilon > 0 and self.random.uniform() < self.epsilon:
                subgoal = self.random.below(self.hq.shape[1])
            else:
                subgoal = self.get_greedy_subgoal(m)
            if subgoal != self.chain[m]["subgoal"]:
                self.set_subgoal(m, subgoal)
            m = to_signed(self.chain[m]["predecessor"])

    def get_greedy_subgoal(self, m: int) -> int:
        """Return argmax HQₘ. A tie keeps the current subgoal."""
        subagent = self.chain[m]
        is_outvalued = subagent["runner_up_value"] > self.hq[m, subagent["subgoal"]]
        return to_signed(subagent["runner_up"] if is_outvalued else subagent["subgoal"])

    def set_subgoal(self, m: int, subgoal: int) -> None:
        runner_up, runner_up_value = subgoal, -np.inf
        for other in range(self.hq.shape[1]):
            if other != subgoal and self.hq[m, other] > runner_up_value:
                runner_up, runner_up_value = other, self.hq[m, other]
        subagent = self.chain[m]
        subagent["subgoal"] = subgoal
        subagent["runner_up"] = runner_up
        subagent["runner_up_value"] = runner_up_value

    def list_subagents(self) -> list[int]:
        order, successors = [0], self.chain["successor"].tolist()
        for _ in range(self.subagent_count - 1):
            order.append(successors[order[-1]])
        return order

    def explain(self, observation: int, allowed: Flags) -> dict[str, Any]:
        return {
            **super().explain(observation, allowed),
            "subagent": self.list_subagents().index(self.active_subagent),
        }

    def subgoals(self) -> list[list[int]]:
        if self.has_fixed_subgoals:
            return self.sequences.subgoal_indices
        return [[int(subgoal)] for subgoal in self.chain["subgoal"][self.list_subagents()[:-1]]]

    def tables(self) -> dict[str, Learned]:
        order = self.list_subagents()
        q = Learned(("subagent", "observation", "action"), self.get_q_tables()[order])
        hq = Learned(("subagent", "observation"), self.hq[order])
        return {"q": q} if self.has_fixed_subgoals else {"q": q, "hq": hq}
