"""The states, actions or observations of a definition, addressed by name or by index."""

import difflib
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from agents.environments.arrays import Integers
from agents.environments.limits import MAX_NAME_LENGTH, MAX_STATES
from agents.errors import FieldError, SpecError

MAX_SUGGESTION_CANDIDATES = 1000

Name = Annotated[
    str, Field(min_length=1, max_length=MAX_NAME_LENGTH, pattern=r"^[^\x00-\x1f\x7f]*$")
]
Reference = Annotated[int, Field(ge=0, lt=MAX_STATES)] | Name


class LabelIndex:
    def __init__(self, noun: str, declared: int | Sequence[str]) -> None:
        self.noun = noun
        self.labels: Sequence[int | str] = (
            range(declared) if isinstance(declared, int) else declared
        )
        self.index_by_name: dict[str, int] = {}
        for index, name in enumerate(map(str, self.labels)):
            if self.index_by_name.setdefault(name, index) != index:
                raise SpecError(FieldError(f"{noun}s", f"two {noun}s are named {name!r}"))

    def __len__(self) -> int:
        return len(self.labels)

    def list_names(self) -> list[str]:
        return list(self.index_by_name)

    def format_reference(self, index: int) -> str:
        return f"{self.noun} {self.labels[index]!r}"

    def find_index(self, reference: int | str) -> int | None:
        if isinstance(reference, str):
            return self.index_by_name.get(reference)
        return reference if reference < len(self.labels) else None

    def resolve_indices(self, references: Sequence[int | str], field: str) -> Integers:
        """`field` is the error's field path, with a {} for the position of an unknown reference."""
        indices = list(map(self.find_index, references))
        if None in indices:
            position = indices.index(None)
            unknown = references[position]
            raise SpecError(
                FieldError(field.format(position), self.format_unknown_reference(unknown), unknown)
            )
        return np.array(indices, np.int64)

    def format_unknown_reference(self, reference: int | str) -> str:
        if isinstance(reference, int):
            return f"there is no {self.noun} {reference}: they run from 0 to {len(self) - 1}"
        reference = reference[:MAX_NAME_LENGTH]
        matches = difflib.get_close_matches(
            reference, self.list_names()[:MAX_SUGGESTION_CANDIDATES], n=1
        )
        hint = f"; did you mean {matches[0]!r}?" if matches else ""
        return f"unknown {self.noun} {reference!r}{hint}"
