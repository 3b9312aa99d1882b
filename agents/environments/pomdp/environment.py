"""The `pomdp` kind: compile a .POMDP file and its termination options to a model."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, field_validator, model_validator

from agents.environments import limits
from agents.environments.arrays import (
    Integers,
    compute_row_offsets,
    count_entries,
    select_row_entries,
)
from agents.environments.assembly import Emissions, Outcomes, Starts, assemble_model
from agents.environments.base import Environment, Probability, Reward
from agents.environments.label_index import Reference
from agents.environments.model import Floats, Model
from agents.environments.pomdp.absorbing import find_absorbing_states, redirect_absorbed_starts
from agents.environments.pomdp.parser import PomdpFile, parse_pomdp
from agents.environments.pomdp.syntax import (
    NUMBER,
    STATEMENT,
    PomdpParseError,
    get_literals,
    strip_comments,
)
from agents.environments.pomdp.wildcard_table import WildcardTable
from agents.environments.probability_sums import find_invalid_sums
from agents.environments.reward_validation import AllowUnreachableRewards, check_rewards_reachable
from agents.errors import FieldError, SpecError

MAX_TERMINAL_REWARDS = 100
MAX_LISTED_REWARDS = 10
ABSORBED_START_LABEL = "(started in an absorbing state)"


class Pomdp(Environment):
    """A file in Cassandra's .POMDP format."""

    kind: Literal["pomdp"] = "pomdp"
    text: str
    """The file's contents."""
    discount: Probability = Field(default_factory=lambda: 1.0)  # See `_default_to_file_discount`.
    """The weight of each step's reward relative to the step before. By default, the file's."""
    terminal_states: Annotated[
        list[Reference], Field(max_length=limits.MAX_STATES, fail_fast=True)
    ] = []
    """States, by name or number, whose entry ends an episode. The format itself has none."""
    terminal_rewards: Annotated[
        list[Reward], Field(max_length=MAX_TERMINAL_REWARDS, fail_fast=True)
    ] = []
    """A step that pays one of these rewards ends the episode."""
    end_in_absorbing_states: bool = True
    """End an episode once every further reward is certain to be 0. No return changes."""
    first_observation: bool = False
    """Show the start state's observation. Otherwise, or if that observation depends on the
    action, an episode opens with "start"."""
    allow_unreachable_rewards: AllowUnreachableRewards = False

    @model_validator(mode="before")
    @classmethod
    def _default_to_file_discount(cls, data: Any) -> Any:
        if isinstance(data, dict) and "discount" not in data and isinstance(data.get("text"), str):
            return data | {"discount": _read_discount(data["text"])}
        return data

    @field_validator("text")
    @classmethod
    def _normalize_text(cls, text: str) -> str:
        limits.check_size(len(text), limits.MAX_TEXT_LENGTH, "characters")
        text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
        if invalid_character := re.search(r"[\x00\ud800-\udfff]", text):
            cause = f"{invalid_character[0]!a} is not text; save the file as UTF-8"
            raise SpecError(
                FieldError(
                    "", _format_parse_error(text, PomdpParseError(invalid_character.start(), cause))
                )
            )
        return text

    @field_validator("terminal_rewards")
    @classmethod
    def _normalize_rewards(cls, rewards: list[float]) -> list[float]:
        return sorted({reward + 0.0 for reward in rewards})  # Adding 0 turns −0 into 0.

    def build_model(self) -> Model:
        text = strip_comments(self.text)
        try:
            file = parse_pomdp(text)
            return self._convert_to_model(file)
        except PomdpParseError as error:
            raise SpecError(FieldError("text", _format_parse_error(text, error))) from None

    def _convert_to_model(self, file: PomdpFile) -> Model:
        n_states, n_actions = len(file.states), len(file.actions)
        sensed_labels = (file.observations or file.states).labels
        first_emissions = None
        if file.observations and self.first_observation:
            first_emissions = _find_first_emissions(file)
        has_start_observation = file.observations and first_emissions is None
        observations = (
            [*sensed_labels, _make_unique_label("start", sensed_labels)]
            if has_start_observation
            else list(sensed_labels)
        )
        outcomes, emissions = _build_dynamics(file, len(observations))

        states = file.states.list_names()
        states += [f"(ended at reward {reward:g})" for reward in self.terminal_rewards]
        terminal = np.arange(len(states)) >= n_states
        terminal[file.states.resolve_indices(self.terminal_states, "terminal_states.{}")] = True
        start = np.flatnonzero((file.start > 0) & ~terminal[:n_states])
        if not len(start):
            raise SpecError(FieldError("terminal_states", "includes every state of the start"))
        starts = Starts(start, file.start[start], start)
        if has_start_observation:
            starts = starts._replace(emission=np.full_like(start, len(sensed_labels)))
        elif first_emissions is not None:
            starts, emissions = _add_first_emissions(starts, emissions, first_emissions)
        outcomes = self._apply_terminal_rewards(outcomes, n_states)

        absorbed_start_state = None
        if self.end_in_absorbing_states:
            terminal |= find_absorbing_states(starts, outcomes, terminal, n_actions)
            if (is_absorbed := terminal[start]).any():
                absorbed_start_state = len(states)
                starts, outcomes = redirect_absorbed_starts(
                    starts, outcomes, is_absorbed, absorbed_start_state, n_actions
                )
                states.append(ABSORBED_START_LABEL)
                terminal = np.append(terminal, False)
        model = assemble_model(
            starts,
            outcomes,
            emissions,
            terminal=terminal,
            states=states,
            actions=file.actions.list_names(),
            observations=observations,
            n_sensed=len(sensed_labels),
        )
        model = dataclasses.replace(model, absorbed_start_state=absorbed_start_state)
        if not self.allow_unreachable_rewards:
            check_rewards_reachable(model, outcomes, "use terminal_rewards: [{}] instead")
        return model

    def _apply_terminal_rewards(self, outcomes: Outcomes, n_states: int) -> Outcomes:
        """Redirect each terminal reward to a separate state, numbered after the file's."""
        next_state = outcomes.state.copy()
        for index, reward in enumerate(self.terminal_rewards):
            if not (has_reward := outcomes.reward == reward).any():
                listed_rewards = ", ".join(
                    map(str, np.unique(outcomes.reward)[-MAX_LISTED_REWARDS:].tolist())
                )
                raise SpecError(
                    FieldError("terminal_rewards", f"no step pays {reward}", reward, listed_rewards)
                )
            next_state[has_reward] = n_states + index
        return outcomes._replace(state=next_state)


def _read_discount(text: str) -> float:
    """The file's `discount:`, or 1 if it has none. `parse_pomdp` rejects an invalid value."""
    text = strip_comments(text[: limits.MAX_TEXT_LENGTH].replace("\r", "\n"))
    if "discount" in text:  # By statement, since an action or a state can have that name too.
        for match in re.finditer(STATEMENT, text, re.VERBOSE):
            if match["stray"]:
                break
            if (match["keyword"] or "").startswith("discount"):
                number = re.match(NUMBER, match["words"] or "")
                return min(abs(float("".join(number[0].split()))), 1.0) if number else 1.0
    return 1.0


def _find_first_emissions(file: PomdpFile) -> Emissions | None:
    """The start states' rows of O, numbered by state, or None if one depends on the action."""
    n_states, n_actions = len(file.states), len(file.actions)
    start_rows = (np.arange(n_actions)[:, None] * n_states + np.flatnonzero(file.start)).ravel()
    row, observation, probability = _extract_probability_rows(file, file.emissions, start_rows)
    action, state = np.divmod(row, n_states)
    is_start = file.start[state] > 0
    # Rows with equal sums are equal if every entry of one has the same value in the other.
    expected = file.emissions.get_entries([np.zeros_like(action), state, observation])[0]
    if not np.isclose(probability, expected)[is_start].all():
        return None
    is_used = is_start & (action == 0)
    return Emissions(state[is_used], observation[is_used], probability[is_used])


def _add_first_emissions(
    starts: Starts, emissions: Emissions, by_state: Emissions
) -> tuple[Starts, Emissions]:
    """Append the emission of `by_state` for each state of `starts`."""
    first_emission = emissions.emission.max() + 1
    is_used = np.isin(by_state.emission, starts.state)
    added = Emissions(
        first_emission + np.searchsorted(starts.state, by_state.emission[is_used]),
        by_state.observation[is_used],
        by_state.weight[is_used],
    )
    return (
        starts._replace(emission=first_emission + np.arange(len(starts.state))),
        Emissions._make(map(np.append, emissions, added, strict=True)),
    )


def _build_dynamics(file: PomdpFile, identity_count: int) -> tuple[Outcomes, Emissions]:
    """The first `identity_count` emissions are deterministic; the rows of O follow them."""
    n_states, n_actions = len(file.states), len(file.actions)
    all_rows = np.arange(n_actions * n_states)
    row, next_state, weight = _extract_probability_rows(file, file.transitions, all_rows)
    action, state = np.divmod(row, n_states)
    reward = file.rewards.get_entries([action, state, next_state, np.zeros_like(row)])[0]
    outcomes = Outcomes(state * n_actions + action, next_state, weight, reward, next_state)
    emissions = Emissions.create_identity(n_states)
    if file.observations:
        arrival = action * n_states + next_state
        row, observation, probability = _extract_probability_rows(file, file.emissions, arrival)
        rows, emission = np.unique(row, return_inverse=True)
        stochastic_emissions = Emissions(
            emission, observation, probability / np.bincount(emission, probability)[emission]
        )
        outcomes = outcomes._replace(emission=np.searchsorted(rows, arrival))
        outcomes = _split_by_observation_reward(
            file, outcomes, stochastic_emissions, identity_count
        )
        stochastic_emissions = stochastic_emissions._replace(emission=emission + identity_count)
        emissions = Emissions._make(
            map(
                np.append,
                Emissions.create_identity(identity_count),
                stochastic_emissions,
                strict=False,
            )
        )
    return outcomes._replace(reward=file.reward_sign * outcomes.reward + 0.0), emissions


def _split_by_observation_reward(
    file: PomdpFile, outcomes: Outcomes, stochastic_emissions: Emissions, identity_count: int
) -> Outcomes:
    """Split each outcome whose reward depends on the observation into one per observation."""
    if not file.rewards.depends_on_last_axis():
        return outcomes._replace(emission=outcomes.emission + identity_count)
    offsets = compute_row_offsets(stochastic_emissions.emission, 0)
    count = count_entries(offsets, outcomes.emission)
    limits.check_size(count, limits.MAX_OUTCOMES, "outcomes with their observations", "text")
    outcome_index, entry = select_row_entries(offsets, outcomes.emission)
    pair = outcomes.pair[outcome_index]
    next_state = outcomes.state[outcome_index]
    observation = stochastic_emissions.observation[entry]
    state, action = np.divmod(pair, len(file.actions))
    reward = file.rewards.get_entries([action, state, next_state, observation])[0]
    first = compute_row_offsets(outcome_index, 0)[:-1]
    is_split = (np.minimum.reduceat(reward, first) < np.maximum.reduceat(reward, first))[
        outcome_index
    ]
    is_retained = is_split.copy()
    is_retained[first] = True
    weight = outcomes.weight[outcome_index] * np.where(
        is_split, stochastic_emissions.weight[entry], 1
    )
    emission = np.where(is_split, observation, outcomes.emission[outcome_index] + identity_count)
    return Outcomes(
        pair[is_retained],
        next_state[is_retained],
        weight[is_retained],
        reward[is_retained],
        emission[is_retained],
    )


def _extract_probability_rows(
    file: PomdpFile, table: WildcardTable, required_rows: Integers
) -> tuple[Integers, Integers, Floats]:
    """Return the rows (action × states + state), columns and probabilities of T or O.

    Raises PomdpParseError unless every non-zero row, and all `required_rows`, sum to 1.
    """
    (action, state, column), probability, position = table.find_nonzero_entries()
    n_states = len(file.states)
    row = action * n_states + state
    totals = np.bincount(row, probability, len(file.actions) * n_states)
    is_rejected = totals > 0
    is_rejected[required_rows] = True
    is_invalid = find_invalid_sums(
        row, probability, lambda indices: get_literals(file.text, position[indices])
    )
    is_rejected[: len(is_invalid)] &= is_invalid
    if not len(invalid_rows := np.flatnonzero(is_rejected)):
        return row, column, probability
    a, s = divmod(int(invalid_rows[0]), n_states)
    columns = np.arange(table.shape[-1])
    _, positions = table.get_entries([np.full_like(columns, a), np.full_like(columns, s), columns])
    subject = (
        f"{table.name} for {file.actions.format_reference(a)} and {file.states.format_reference(s)}"
    )
    if positions.max() < 0:
        raise PomdpParseError(None, f"there is no {subject}")
    last = position[row == invalid_rows[0]].max() if totals[invalid_rows[0]] else positions.max()
    raise PomdpParseError(
        int(last), f"the probabilities of {subject} sum to {totals[invalid_rows[0]]:.8g}, not 1"
    )


def _make_unique_label(label: str, existing_labels: Sequence[int | str]) -> str:
    while label in existing_labels:
        label = f"({label})"
    return label


def _format_parse_error(text: str, error: PomdpParseError) -> str:
    """An error without a position is reported on the last line."""
    position = len(text.rstrip()) if error.position is None else error.position
    line = text.count("\n", 0, position) + 1
    return f"line {line}: {'at the end of the file, ' * (error.position is None)}{error}"
