"""Ragged arrays, stored as a flat array and row offsets."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.integer[Any]]


def compute_row_offsets(rows: Integers, n_rows: int) -> NDArray[np.int32]:
    """Return the start offset of each row, and the final end, for entries sorted by `rows`."""
    return np.concatenate([[0], np.bincount(rows, minlength=n_rows).cumsum()]).astype(np.int32)


def sort_unique(numbers: Integers) -> Integers:
    """Like `np.unique`, which hashes integers before sorting and is many times slower."""
    numbers = np.sort(numbers)
    return np.concatenate([numbers[:1], numbers[1:][numbers[1:] != numbers[:-1]]])


def expand_row_indices(offsets: Integers) -> Integers:
    """Return the row index of each entry."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def count_entries(offsets: Integers, rows: Integers) -> int:
    return int((offsets[rows + 1] - offsets[rows]).sum(dtype=np.int64))


def select_row_entries(offsets: Integers, rows: Integers) -> tuple[Integers, Integers]:
    """Return, for each entry of `rows`, its row's index in `rows` and its flat index."""
    lengths = offsets[rows + 1] - offsets[rows]
    row_index = np.repeat(np.arange(len(rows)), lengths)
    shift = offsets[rows] - (lengths.cumsum() - lengths)
    return row_index, np.arange(len(row_index)) + shift[row_index]
