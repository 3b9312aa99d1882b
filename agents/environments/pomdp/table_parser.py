"""Interpret T, O and R entries. Entries of the same form are processed together, as arrays."""

import re
from collections import Counter, defaultdict
from functools import cached_property
from math import fsum, prod
from typing import Any

import numpy as np

from agents.environments import limits
from agents.environments.arrays import Integers
from agents.environments.label_index import LabelIndex
from agents.environments.model import Floats
from agents.environments.pomdp.preamble import parse_unsigned_integer, resolve_index
from agents.environments.pomdp.syntax import Entry, PomdpParseError, parse_numbers
from agents.environments.pomdp.wildcard_table import WILDCARD, WildcardTable

VALUE_BOUNDS = {
    "T": ("probability", 0, 1 + limits.SUM_TOLERANCE),
    "O": ("probability", 0, 1 + limits.SUM_TOLERANCE),
    "R": ("reward", -limits.MAX_REWARD, limits.MAX_REWARD),
}
MAX_DENSE_ROW_LENGTH = 16


class TableParser:
    def __init__(self, text: str, label_indexes: dict[str, LabelIndex], start: Floats) -> None:
        self._text, self.start, self.was_reset = text, start, False
        self._has_observations = "observations" in label_indexes
        states, actions = label_indexes["states"], label_indexes["actions"]
        # An MDP reads as a POMDP with one observation.
        observations = label_indexes.get("observations", LabelIndex("observation", 1))
        self._axes = {
            "T": [actions, states, states],
            "O": [actions, states, observations],
            "R": [actions, states, states, observations],
        }
        self._index_cache = {axis: axis.index_by_name | {"*": WILDCARD} for axis in self._axes["R"]}
        self._expanded_cell_counts: Counter[str] = Counter()
        self.entries = {
            name: WildcardTable(name, [len(axis) for axis in axes])
            for name, axes in self._axes.items()
        }

    def read_entries(self, entries: list[Entry]) -> None:
        """Raises the PomdpParseError of the first invalid entry, which it finds by bisection."""
        forms = defaultdict(list)
        for entry in map(self._separate_values, entries):
            forms[entry.table, entry.indices.count(":"), entry.fill].append(entry)
        previous_counts = self._expanded_cell_counts.copy()
        try:
            for form, group in forms.items():
                self._read_entry_group(group, *form)
        except PomdpParseError:
            if len(entries) == 1:
                raise
            self._expanded_cell_counts = previous_counts
            self.read_entries(entries[: len(entries) // 2])
            self.read_entries(entries[len(entries) // 2 :])

    def _separate_values(self, entry: Entry) -> Entry:
        """Recover values that the grammar read as the last index, or as the end of it.

        They follow a colon, as in `T: go : a : b : 1.0`, or start with a sign, as in
        `R:go:a:b:0-1`. A declared name, such as `s-1`, is never split.
        """
        axes, index_count = self._axes[entry.table], entry.indices.count(":")
        prefix, _, suffix = entry.indices.rpartition(":")
        word = suffix.lstrip()
        axis = axes[index_count - 1] if index_count <= len(axes) else None
        if index_count == 4 and not self._has_observations and not entry.numbers:
            axis = None  # R has three indices in an MDP, so a fourth with no value is the value.
        if axis and word in self._index_cache[axis]:
            return entry
        offset = len(entry.indices) - len(word)
        split = entry.split_indices(self._text, len(prefix), offset) if prefix else None
        if split and (axis is None or split.fill):
            return split
        for sign in reversed(list(re.finditer("[-+]", word[: limits.MAX_NAME_LENGTH + 1]))):
            name, end = word[: sign.start()], offset + sign.start()
            is_index = axis and (
                name in self._index_cache[axis] or parse_unsigned_integer(name) is not None
            )
            if is_index and (split := entry.split_indices(self._text, end, end)):
                return split
        return entry

    def _read_entry_group(
        self, entries: list[Entry], name: str, index_count: int, fill: str | None
    ) -> None:
        """Every array here has a row for each entry."""
        table, axes, position = self.entries[name], self._axes[name], entries[0].start
        if name == "O" and not self._has_observations:
            raise PomdpParseError(position, "there is an O entry, but no 'observations:' before it")
        if index_count > len(axes):
            raise PomdpParseError(
                position, f"too many colons: {name} has at most {len(axes)} indices"
            )
        words = "".join([entry.indices for entry in entries]).replace(":", " ").split()
        index = [
            self._resolve_indices(words[axis::index_count], axes[axis], position)
            for axis in range(index_count)
        ]
        entry_positions = _to_column_vector([entry.start for entry in entries])
        if fill:
            self._apply_fill_keyword(table, index, fill, entry_positions)
        else:
            self._set_numeric_values(table, index, entries, entry_positions)

    def _resolve_indices(self, words: list[str], axis: LabelIndex, position: int) -> Integers:
        index_by_word = self._index_cache[axis]
        index_by_word |= {
            word: resolve_index(word, axis, position)
            for word in set(words).difference(index_by_word)
        }
        return _to_column_vector(list(map(index_by_word.__getitem__, words)))

    def _apply_fill_keyword(
        self, table: WildcardTable, index: list[Integers], word: str, entry_positions: Integers
    ) -> None:
        free_shape, position = table.shape[len(index) :], int(entry_positions[0, 0])
        if word == "uniform" and free_shape and table.name != "R":
            table.set_entries(index, 1 / free_shape[-1], entry_positions)
        elif (
            word == "identity"
            and len(free_shape) == 2
            and free_shape[0] == free_shape[1]
            and table.name != "R"
        ):
            self._count_expanded_cells(table, len(entry_positions) * free_shape[0], position)
            table.set_entries(index, 0, entry_positions)
            table.set_entries([*index, *[np.arange(free_shape[0])] * 2], 1, entry_positions + 1)
        elif word == "reset" and free_shape and table.name == "T":
            self.was_reset = True
            starts, probabilities = self._reset_row
            self._count_expanded_cells(table, len(entry_positions) * len(starts), position)
            table.set_entries(index, 0, entry_positions)
            table.set_entries(
                [*index, *[WILDCARD] * (len(free_shape) - 1), starts],
                probabilities,
                entry_positions + 1,
            )
        else:
            raise PomdpParseError(
                position, f"'{word}' cannot stand here: {_format_expected_shape(table, free_shape)}"
            )

    @cached_property
    def _reset_row(self) -> tuple[Integers, Floats]:
        start_states = np.flatnonzero(self.start)
        return start_states, self.start[start_states] / fsum(self.start)

    def _set_numeric_values(
        self,
        table: WildcardTable,
        index: list[Integers],
        entries: list[Entry],
        entry_positions: Integers,
    ) -> None:
        """Each entry has one number, a row or a matrix."""
        free_shape = table.shape[len(index) :]
        number_texts = [entry.numbers or "" for entry in entries]
        lengths = np.array(list(map(len, number_texts)))
        ends, joined = lengths.cumsum(), "".join(number_texts)
        values, offsets = parse_numbers(joined)
        counts = np.diff(np.searchsorted(offsets, ends), prepend=0)
        if (counts != prod(free_shape)).any():
            raise PomdpParseError(
                int(entry_positions[0, 0]),
                f"{_format_expected_shape(table, free_shape)}, not {counts[0]:,}",
            )
        values = values.reshape(len(entries), -1)
        positions = offsets.reshape(values.shape)
        positions += _to_column_vector([entry.end for entry in entries]) - ends[:, None]
        _check_bounds(table, values, positions)

        # A short row is written in full. Any other entry clears its cells and then writes the
        # non-zero ones, which keeps a sparse matrix small.
        is_short = len(free_shape) <= 1 and prod(free_shape) <= MAX_DENSE_ROW_LENGTH
        if not is_short:
            if len(nonzero_positions := positions[values != 0]):
                self._count_expanded_cells(table, len(nonzero_positions), int(nonzero_positions[0]))
            table.set_entries(index, 0, entry_positions)
        row, column = np.nonzero(is_short | (values != 0))
        free_indices: tuple[Any, ...] = np.unravel_index(column, free_shape) if free_shape else ()
        table.set_entries(
            [*(axis_index[row, 0] for axis_index in index), *free_indices],
            values[row, column],
            positions[row, column],
        )

    def _count_expanded_cells(self, table: WildcardTable, cells: int, position: int) -> None:
        """Limit the cells that matrices expand to. MAX_STATEMENTS limits all other cells."""
        self._expanded_cell_counts[table.name] += cells
        if self._expanded_cell_counts[table.name] > limits.MAX_OUTCOMES:
            raise table.build_size_error(position)


def _to_column_vector(numbers: list[int]) -> Integers:
    return np.array(numbers, np.int64)[:, None]


def _check_bounds(table: WildcardTable, values: Floats, positions: Integers) -> None:
    noun, low, high = VALUE_BOUNDS[table.name]
    if (is_out_of_bounds := (values < low) | (values > high)).any():
        value = values[is_out_of_bounds][0]
        cause = f"a {noun} should be from {low:.0g} to {high:.0g}, not {value:.8g}"
        raise PomdpParseError(int(positions[is_out_of_bounds][0]), cause)


def _format_expected_shape(table: WildcardTable, free_shape: tuple[int, ...]) -> str:
    nouns = ["states"] * len(free_shape)
    nouns[-1:] = ["states" if table.name == "T" else "observations"]
    sizes = " × ".join(f"{size} {noun}" for size, noun in zip(free_shape, nouns, strict=False))
    shape = f" ({sizes})" if prod(free_shape) > 1 else ""
    return (
        f"this {table.name} needs {prod(free_shape):,} number{'s' * (prod(free_shape) > 1)}{shape}"
    )
