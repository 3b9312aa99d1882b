"""Query parameters that several result endpoints share."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field

from agents.errors import FieldError, SpecError
from experiments.core.base_schemas import QueryParams

_RANGE_PATTERN = re.compile(r"\s*([0-9]{1,9})\s*(-\s*([0-9]{1,9})?\s*)?")
_RANGE_SYNTAX = "numbers and inclusive ranges, counted from 0, such as 0-9,20,100-"

Confidence = Annotated[float, Field(ge=0.5, le=0.9999)]
IndexRanges = Annotated[str, Field(max_length=4000, examples=["0-9,20,100-"])]


def _split_at_commas(value: Any) -> Any:
    parts = [value] if isinstance(value, str) else value
    return [piece.strip() for part in parts for piece in str(part).split(",") if piece.strip()]


COMMA_SEPARATED = BeforeValidator(_split_at_commas)


class ExportQueryParams(QueryParams):
    table: Literal["episodes", "evaluations", "trials"] = "episodes"
    """The kind of row to export."""
    columns: Annotated[list[str], Field(max_length=200), COMMA_SEPARATED] = []
    """The columns to export, in order, such as `trial,episode,steps`."""
    trials: IndexRanges | None = None
    """Only these trials, such as `0-9,20`, as far as they are completed."""
    episodes: IndexRanges | None = None
    """Only these episodes, such as `3900-`."""


def parse_index_mask(selection: str | None, count: int, field: str) -> NDArray[np.bool_]:
    """Return a mask of the indices below `count` that `selection` lists.

    A range may end past `count`, but not start there. Errors name `field`.
    """
    if selection is None:
        return np.ones(count, bool)
    mask = np.zeros(count, bool)
    for part in selection.split(","):
        if not (match := _RANGE_PATTERN.fullmatch(part)):
            raise SpecError(
                FieldError(field, f"cannot read {part[:20]!r}", selection, _RANGE_SYNTAX)
            )
        first = int(match[1])
        last = int(match[3] or max(first, count)) if match[2] else first
        if last < first:
            raise SpecError(
                FieldError(field, f"{part.strip()} runs backwards", selection, _RANGE_SYNTAX)
            )
        if first >= count:
            raise SpecError(FieldError(field, f"there is no {first}", selection, f"0-{count - 1}"))
        mask[first : last + 1] = True
    return mask


def take_columns(series: NDArray, positions: Sequence[int] | NDArray) -> NDArray:
    """Return the columns of `series` at the ascending `positions`, as a view if contiguous."""
    if len(positions) and positions[-1] - positions[0] < len(positions):
        return series[:, positions[0] : positions[-1] + 1]
    return series[:, positions]
