"""A T, O or R table with unexpanded wildcards, in which the last write to a cell wins."""

from collections.abc import Sequence
from functools import cached_property
from math import prod

import numpy as np

from agents.environments.arrays import Integers, sort_unique
from agents.environments.limits import MAX_OUTCOMES
from agents.environments.model import Floats
from agents.environments.pomdp.syntax import PomdpParseError

WILDCARD = -1  # In an index.
UNWRITTEN = -1  # As a position.


class WildcardTable:
    """Entries are grouped by which axes are wildcards, and a cell is looked up in each group.

    So the usual `T: * : * : * 0` and `R: * : * : * : * -1` cost one entry, whatever the sizes.
    """

    def __init__(self, name: str, shape: Sequence[int]) -> None:
        self.name, self.shape = name, tuple(shape)
        self._strides = [prod(shape[axis + 1 :]) for axis in range(len(shape))]
        # Patterns of wildcards as bits, flat cells (0 along a wildcard), positions and values.
        self._written: list[list[np.ndarray]] = []

    def set_entries(
        self, index: Sequence[Integers | int], value: Floats | float, position: Integers
    ) -> None:
        """The arguments are broadcast together. Axes that `index` leaves out are wildcards."""
        full_index = [*index, *[WILDCARD] * (len(self.shape) - len(index))]
        pattern = sum(
            (axis_index == WILDCARD) << axis for axis, axis_index in enumerate(full_index)
        )
        cells = self._flatten_index([np.maximum(axis_index, 0) for axis_index in full_index])
        columns = np.broadcast_arrays(np.uint8(pattern), cells, position, np.float64(value))
        self._written.append([column.ravel() for column in columns])

    def depends_on_last_axis(self) -> bool:
        return any(not wildcards[-1] for wildcards, *_ in self._entry_groups)

    def get_entries(self, index: Sequence[Integers]) -> tuple[Floats, Integers]:
        """The cells' values, 0 if never written, and the positions in the text that set them."""
        value = np.zeros(len(index[0]))
        position = np.full(len(value), UNWRITTEN)
        for wildcards, cells, positions, values in self._entry_groups:
            requested_cells = self._flatten_index(
                [
                    None if is_wildcard else axis_index
                    for is_wildcard, axis_index in zip(wildcards, index, strict=True)
                ]
            )
            matches = np.searchsorted(cells, requested_cells).clip(max=len(cells) - 1)
            is_later = (cells[matches] == requested_cells) & (positions[matches] > position)
            np.copyto(value, values[matches], where=is_later)
            np.copyto(position, positions[matches], where=is_later)
        return value, position

    def find_nonzero_entries(self) -> tuple[tuple[Integers, ...], Floats, Integers]:
        """Return the index, value and position of every cell whose final value is not 0, sorted."""
        candidates: list[Integers] = [np.zeros(0, np.int64)]
        capacity = MAX_OUTCOMES
        for wildcards, cells, positions, values in self._entry_groups:
            cells, positions = cells[values != 0], np.sort(positions[values != 0])
            cells_per_entry = prod(
                size for size, is_wildcard in zip(self.shape, wildcards, strict=True) if is_wildcard
            )
            if cells_per_entry * len(cells) > capacity:
                raise self.build_size_error(int(positions[capacity // cells_per_entry]))
            capacity -= cells_per_entry * len(cells)
            for size, stride, is_wildcard in zip(self.shape, self._strides, wildcards, strict=True):
                if is_wildcard:
                    cells = (cells[:, None] + np.arange(size) * stride).ravel()
            candidates.append(cells)
        index = np.unravel_index(sort_unique(np.concatenate(candidates)), self.shape)
        value, position = self.get_entries(index)
        is_nonzero = value != 0
        return (
            tuple(axis_index[is_nonzero] for axis_index in index),
            value[is_nonzero],
            position[is_nonzero],
        )

    @cached_property
    def _entry_groups(self) -> list[tuple[list[bool], Integers, Integers, Floats]]:
        """The groups in order of their first entry, each in order of cell with its last entry."""
        if not self._written:
            return []
        patterns, cells, positions, values = map(np.concatenate, zip(*self._written, strict=True))
        self._written.clear()
        groups = {}
        for pattern in np.flatnonzero(np.bincount(patterns)).tolist():
            indices = np.flatnonzero(patterns == pattern)
            first = positions[indices].min()
            indices = indices[np.lexsort((positions[indices], cells[indices]))]
            last = indices[np.diff(cells[indices], append=-1) != 0]
            wildcards = [bool(pattern >> axis & 1) for axis in range(len(self.shape))]
            groups[first] = wildcards, cells[last], positions[last], values[last]
        return [groups[first] for first in sorted(groups)]

    def _flatten_index(self, index: Sequence[Integers | None]) -> int | Integers:
        pairs = zip(index, self._strides, strict=True)
        return sum(axis_index * stride for axis_index, stride in pairs if axis_index is not None)

    def build_size_error(self, position: int) -> PomdpParseError:
        limit = f"the limit of {MAX_OUTCOMES:,} entries that are not 0"
        return PomdpParseError(position, f"too large: here {self.name} passes {limit}")
