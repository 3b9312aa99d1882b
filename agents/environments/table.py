"""The `table` kind: an explicit row for each transition."""

from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from agents.environments import limits
from agents.environments.arrays import Integers, sort_unique
from agents.environments.assembly import Emissions, Outcomes, Starts, assemble_model
from agents.environments.base import Environment, Probability, Reward
from agents.environments.graph import find_reachable_states
from agents.environments.label_index import LabelIndex, Name, Reference
from agents.environments.model import Floats, Model
from agents.environments.probability_sums import find_invalid_sums
from agents.environments.reward_validation import AllowUnreachableRewards, check_rewards_reachable
from agents.errors import FieldError, SpecError
from agents.validation import Strict

Count = Annotated[int, Field(ge=1, le=limits.MAX_STATES)]
Names = Annotated[list[Name], Field(min_length=1, max_length=limits.MAX_STATES, fail_fast=True)]
ROW_LIMIT = Field(max_length=limits.MAX_TABLE_ROWS, fail_fast=True)


class Transition(Strict):
    state: Reference
    """The state left, by name or number."""
    action: Reference
    """The action taken."""
    next: Reference
    """The state reached."""
    probability: Probability = 1.0
    """The chance of this row, given the state and the action."""
    reward: Reward = 0.0
    """The reward for the step."""


class Emission(Strict):
    state: Reference
    """The state arrived in, by name or number."""
    observation: Reference
    """What is seen there."""
    probability: Probability = 1.0
    """The chance of seeing it."""
    action: Reference | None = None
    """Only after this action, in place of the state's rows that name no action."""


class Table(Environment):
    """Explicit states, actions, transitions, observations and rewards."""

    kind: Literal["table"] = "table"
    states: Count | Names
    """How many states there are, or their names."""
    actions: Count | Names
    """How many actions there are, or their names."""
    observations: Count | Names | None = None
    """How many observations there are, or their names. With null the agent sees the state."""
    start: Annotated[list[Reference], ROW_LIMIT, Field(min_length=1)]
    """The states in which an episode can start."""
    start_probabilities: Annotated[list[Probability], ROW_LIMIT] | None = None
    """The chance of each start. With null they are equally likely."""
    terminal_states: Annotated[list[Reference], ROW_LIMIT] = []
    """The states that end an episode."""
    transitions: Annotated[list[Transition], ROW_LIMIT, Field(min_length=1)]
    """What each action does. An action with no row in a state cannot be chosen there."""
    emissions: Annotated[list[Emission], ROW_LIMIT] = []
    """What each state shows. Needed with `observations`."""
    allow_unreachable_rewards: AllowUnreachableRewards = False

    def build_model(self) -> Model:
        states, actions = LabelIndex("state", self.states), LabelIndex("action", self.actions)
        limits.check_size(len(actions), limits.MAX_ACTIONS, "actions", "actions")
        limits.check_size(len(states) * len(actions), limits.MAX_OUTCOMES, "state-action pairs")
        observations = LabelIndex("observation", self.observations or self.states)
        emissions, emission_by_arrival = self._build_emissions(states, actions, observations)
        terminal = np.zeros(len(states), bool)
        terminal[states.resolve_indices(self.terminal_states, "terminal_states.{}")] = True
        starts = self._build_starts(states)
        if len(terminal_starts := starts.state[terminal[starts.state] & (starts.weight > 0)]):
            raise SpecError(
                FieldError("start", f"{states.format_reference(terminal_starts[0])} is terminal")
            )
        outcomes = self._build_outcomes(states, actions, emission_by_arrival)
        model = assemble_model(
            starts,
            outcomes,
            emissions,
            terminal=terminal,
            states=states.list_names(),
            actions=actions.list_names(),
            observations=observations.labels,
        )
        is_dead_end = find_reachable_states(model) & ~terminal & ~model.allowed.any(axis=1)
        if is_dead_end.any():
            state = states.format_reference(int(is_dead_end.argmax()))
            message = f"{state} can be reached, but is not terminal and has no row"
            raise SpecError(FieldError("transitions", message))
        if not self.allow_unreachable_rewards:
            check_rewards_reachable(
                model, outcomes, "pay it in the transitions that enter the state"
            )
        return model

    def _build_starts(self, states: LabelIndex) -> Starts:
        state = states.resolve_indices(self.start, "start.{}")
        if self.start_probabilities is None:
            return Starts(state, np.ones(len(state)), state)
        weight = np.array(self.start_probabilities)
        if len(weight) != len(state):
            message = f"has {len(weight)} numbers for {len(state)} starts"
            raise SpecError(FieldError("start_probabilities", message))
        _check_sums(np.zeros_like(state), weight, "start_probabilities", lambda _: "the starts")
        return Starts(state, weight, state)

    def _build_outcomes(
        self, states: LabelIndex, actions: LabelIndex, emission: Integers
    ) -> Outcomes:
        rows = self.transitions
        state = states.resolve_indices([row.state for row in rows], "transitions.{}.state")
        action = actions.resolve_indices([row.action for row in rows], "transitions.{}.action")
        next_state = states.resolve_indices([row.next for row in rows], "transitions.{}.next")
        pair = state * len(actions) + action
        weight = np.array([row.probability for row in rows])
        _check_sums(
            pair,
            weight,
            "transitions",
            lambda row: (
                f"{actions.format_reference(action[row])} in {states.format_reference(state[row])}"
            ),
        )
        reward = np.array([row.reward for row in rows])
        return Outcomes(pair, next_state, weight, reward, emission[next_state, action])

    def _build_emissions(
        self, states: LabelIndex, actions: LabelIndex, observations: LabelIndex
    ) -> tuple[Emissions, Integers]:
        """Also return the emission index by [next state, action]. State s defaults to s."""
        emission_by_arrival = np.repeat(np.arange(len(states)), len(actions)).reshape(
            len(states), -1
        )
        rows = self.emissions
        if self.observations is None:
            if rows:
                raise SpecError(FieldError("observations", "is required with emissions"))
            return Emissions.create_identity(len(states)), emission_by_arrival
        state = states.resolve_indices([row.state for row in rows], "emissions.{}.state")
        observation = observations.resolve_indices(
            [row.observation for row in rows], "emissions.{}.observation"
        )
        action = actions.resolve_indices([row.action or 0 for row in rows], "emissions.{}.action")
        has_action = np.array([row.action is not None for row in rows], bool)
        if len(unobserved_states := np.setdiff1d(np.arange(len(states)), state[~has_action])):
            label = states.format_reference(unobserved_states[0])
            message = f"{label} has no observation: add a row for it with no action"
            raise SpecError(FieldError("emissions", message))
        pairs = sort_unique((state * len(actions) + action)[has_action])
        emission_by_arrival.flat[pairs] = len(states) + np.arange(len(pairs))
        emission = np.where(has_action, emission_by_arrival[state, action], state)
        weight = np.array([row.probability for row in rows])
        _check_sums(emission, weight, "emissions", lambda row: states.format_reference(state[row]))
        return Emissions(emission, observation, weight), emission_by_arrival


def _check_sums(
    groups: Integers, weights: Floats, field: str, format_row: Callable[[int], str]
) -> None:
    if len(invalid_rows := np.flatnonzero(find_invalid_sums(groups, weights)[groups])):
        row, totals = int(invalid_rows[0]), np.bincount(groups, weights)[groups]
        message = f"the probabilities of {format_row(row)} sum to {totals[row]:.8g}, not 1"
        raise SpecError(FieldError(f"{field}.{row}", message))
