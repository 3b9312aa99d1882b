"""Subgoals that are sequences of observations."""

from itertools import islice
from typing import Annotated

import numpy as np
from pydantic import Field

from agents.errors import FieldError, SpecError
from agents.learners.base import Setting
from agents.learners.marks import make_readonly
from agents.learners.vectors import load_vector, push_front, store_vector, to_bitmask

MAX_SEQUENCE_LENGTH = 32
WILDCARD, NO_OBSERVATION = -1, -2
MAX_LISTED_LABELS = 30

Label = Annotated[int, Field(ge=0, le=10**9)] | Annotated[str, Field(max_length=2000)]
Subgoal = Annotated[list[Label], Field(min_length=1, max_length=MAX_SEQUENCE_LENGTH)]


class SequenceMatcher:
    """Matches an episode's last observations against a subgoal, in one vector comparison."""

    def __init__(self, subgoals: list[Subgoal], setting: Setting) -> None:
        self.subgoal_indices = _resolve_labels(subgoals, setting) if subgoals else []
        # Both arrays are newest first. The extra pattern is for the last subagent, which never
        # hands over.
        patterns = np.full((len(subgoals) + 1, MAX_SEQUENCE_LENGTH), WILDCARD, np.int32)
        for pattern, subgoal in zip(patterns, self.subgoal_indices, strict=False):
            pattern[: len(subgoal)] = subgoal[::-1]
        self.patterns = make_readonly(patterns)
        self.recent_observations = np.zeros(MAX_SEQUENCE_LENGTH, np.int32)

    def reset_history(self, observation: int) -> None:
        empty = load_vector(self.recent_observations, 0, MAX_SEQUENCE_LENGTH) * 0 + NO_OBSERVATION
        store_vector(self.recent_observations, 0, push_front(empty, observation))

    def push_and_match(self, subgoal_index: int, observation: int) -> bool:
        """Append `observation`, and return whether it completes the subgoal at `subgoal_index`."""
        recent = push_front(
            load_vector(self.recent_observations, 0, MAX_SEQUENCE_LENGTH), observation
        )
        store_vector(self.recent_observations, 0, recent)
        pattern = load_vector(
            self.patterns, subgoal_index * MAX_SEQUENCE_LENGTH, MAX_SEQUENCE_LENGTH
        )
        return to_bitmask((pattern != WILDCARD) & (pattern != recent)) == 0


def _resolve_labels(subgoals: list[Subgoal], setting: Setting) -> list[list[int]]:
    """Convert the labels in `subgoals` to observation indices. 5 and "5" are the same label."""
    indices = {str(label): index for index, label in enumerate(setting.observation_labels)}
    for subgoal_index, subgoal in enumerate(subgoals):
        for label in subgoal:
            if str(label) not in indices:
                allowed = ", ".join(islice(indices, MAX_LISTED_LABELS))
                allowed += ", …" if len(indices) > MAX_LISTED_LABELS else ""
                message = f"the agent never observes {label!r} in this environment"
                raise SpecError(FieldError(f"subgoals.{subgoal_index}", message, subgoal, allowed))
    return [[indices[str(label)] for label in subgoal] for subgoal in subgoals]
