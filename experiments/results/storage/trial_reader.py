"""Reads stored trials in chunks of bounded size."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from itertools import groupby
from typing import Any

import numpy as np
import psycopg
from django.db import connection
from numpy.typing import ArrayLike, NDArray

from agents.task import TrialResult
from experiments.core.errors import ConflictError
from experiments.models import TrialSet
from experiments.results.storage import codec

_TRIAL_COLUMNS = ("index", "steps", "returns", "endings", "own", "evaluation")
VALUES_PER_CHUNK = 2**18  # Few enough to stay in the processor's cache.
_COLUMN_CHUNKS_PER_QUERY = 4


def count_evaluations(trial_set: TrialSet) -> int:
    return trial_set.episodes // trial_set.evaluation["every"] if trial_set.evaluation else 0


def read_trials(trial_set: TrialSet, indices: Sequence[int]) -> Iterator[TrialResult]:
    """Yield the stored trials among the ascending `indices`."""
    for chunk in _split_into_chunks(len(indices), trial_set.episodes):
        if rows := _fetch_trial_rows(trial_set.pk, indices[chunk], _TRIAL_COLUMNS):
            series = _unpack_trials(trial_set, rows)
            for position, (index, *_) in enumerate(rows):
                yield build_result(index, {name: series[name][position] for name in series})


def build_result(index: int, series: dict[str, NDArray]) -> TrialResult:
    """Build trial `index` from `series`, whose keys are the field names of an archive record."""
    return TrialResult(
        index,
        steps=series["steps"],
        returns=series["returns"],
        termination_reasons=series["endings"],
        custom_metrics=series["own"],
        evaluation=series["evaluation"] if series["evaluation"].size else None,
        discounted_returns=series.get("discounted_returns"),
    )


def read_trial_arrays(
    template_set: TrialSet, set_ids: NDArray, indices: NDArray
) -> Iterator[dict[str, NDArray]]:
    """Yield the series of the trials (`set_ids`, `indices`) in chunks, by archive field name.

    All the sets have the shape of `template_set`.
    """
    for chunk in _split_into_chunks(len(indices), template_set.episodes):
        rows = _fetch_trial_rows(set_ids[chunk], indices[chunk], _TRIAL_COLUMNS)
        check_not_purged(rows, indices[chunk])
        yield _unpack_trials(template_set, rows)


def _unpack_trials(trial_set: TrialSet, rows: list[tuple]) -> dict[str, NDArray]:
    _, steps, returns, reasons, extra_series, evaluation = zip(*rows, strict=True)
    episodes = trial_set.episodes
    extras = _unpack_lists(extra_series, episodes)
    discounted = {"discounted_returns": extras[:, -1]} if trial_set.is_discounted else {}
    return {
        "steps": codec.unpack_series(steps, episodes).astype(np.int32),
        "returns": codec.unpack_series(returns, episodes).astype(float),
        "endings": codec.unpack_series(reasons, episodes),
        "own": extras[:, : len(trial_set.own_columns)],
        "evaluation": _unpack_lists(evaluation, count_evaluations(trial_set)),
        **discounted,
    }


def _unpack_lists(lists: Sequence[list[bytes]], length: int) -> NDArray:
    series = np.empty((len(lists), len(lists[0]), length))
    for index, packed in enumerate(zip(*lists, strict=True)):
        series[:, index] = codec.unpack_series(packed, length)
    return series


def group_into_chunks[T](
    items: Iterable[T], get_trials: Callable[[T], tuple[TrialSet, int]]
) -> Iterator[list[T]]:
    """Group adjacent `items` of one shape up to the chunk size, so that one query reads a group.

    `get_trials` returns an item's trial set and trial count. An oversized item is its own group.
    """
    for (episodes, *_), same_shape in groupby(
        items, key=lambda item: get_trial_shape(get_trials(item)[0])
    ):
        group: list[T] = []
        capacity = get_chunk_size(episodes)
        for item in same_shape:
            _, trial_count = get_trials(item)
            if group and trial_count > capacity:
                yield group
                group, capacity = [], get_chunk_size(episodes)
            group.append(item)
            capacity -= trial_count
        yield group


def get_trial_shape(trial_set: TrialSet) -> tuple[Any, ...]:
    return trial_set.episodes, trial_set.own_columns, trial_set.evaluation, trial_set.is_discounted


def expand_trial_counts(counts: Sequence[tuple[int, int]]) -> tuple[NDArray, NDArray]:
    """Expand the (set id, trial count) pairs in `counts` to every trial's set id and index."""
    set_ids, trials = zip(*counts, strict=True)
    return np.repeat(set_ids, trials), np.concatenate([np.arange(count) for count in trials])


def read_series(
    trial_set: TrialSet, columns: Sequence[str], indices: NDArray, length: int
) -> Iterator[tuple[NDArray, list[NDArray]]]:
    """Yield chunks of trials: their indices, and a matrix [trial, episode] for each of
    `columns`.

    A column is an SQL expression, such as `own[1]`. Its matrices have the narrowest dtype.
    """
    # A query has a fixed cost, so one for a single column fetches several chunks.
    batch_size = get_chunk_size(length) * max(1, _COLUMN_CHUNKS_PER_QUERY // len(columns))
    for start in range(0, len(indices), batch_size):
        batch_indices = np.asarray(indices[start : start + batch_size])
        rows = _fetch_trial_rows(trial_set.pk, batch_indices, columns)
        check_not_purged(rows, batch_indices)
        for chunk in _split_into_chunks(len(rows), length):
            yield batch_indices[chunk], _unpack_columns(rows[chunk], length)


def read_series_across_sets(
    set_ids: ArrayLike, indices: NDArray, columns: Sequence[str], length: int
) -> list[NDArray]:
    """Return one chunk of matrices as `read_series` does, for the trials (`set_ids`, `indices`)."""
    rows = _fetch_trial_rows(set_ids, indices, columns)
    check_not_purged(rows, indices)
    return _unpack_columns(rows, length)


def _unpack_columns(rows: list[tuple], length: int) -> list[NDArray]:
    return [codec.unpack_series(packed, length) for packed in zip(*rows, strict=True)]


def check_not_purged(rows: Sized, requested: Sized) -> None:
    if len(rows) < len(requested):
        raise ConflictError("These trials have just been purged.")


def fetch_binary(query: str, parameters: Sequence[object]) -> list[tuple]:
    """Django's cursors receive text, which doubles the size of a bytea and must be decoded."""
    connection.ensure_connection()
    with connection.wrap_database_errors, psycopg.Cursor(connection.connection) as cursor:
        return cursor.execute(query, parameters, binary=True, prepare=False).fetchall()


def build_trial_query(
    set_ids: ArrayLike, indices: ArrayLike, columns: str
) -> tuple[str, list[object]]:
    """Return a query, and its parameters, for `columns` of the existing trials in request order.

    `set_ids` is one id, or one for each index. Each run of consecutive indices costs one lookup.
    """
    set_ids, indices = np.broadcast_arrays(set_ids, indices)
    starts = np.ones(len(indices), bool)
    starts[1:] = (set_ids[1:] != set_ids[:-1]) | (indices[1:] != indices[:-1] + 1)
    runs = set_ids[starts], indices[starts], indices[np.roll(starts, -1)]
    query = f"""
        SELECT {columns}
        FROM unnest(%s::int8[], %s::int4[], %s::int4[]) WITH ORDINALITY run (id, low, high, number),
            LATERAL (
                SELECT * FROM experiments_trial
                WHERE trial_set_id = run.id AND index BETWEEN low AND high ORDER BY index
            ) trial
        ORDER BY run.number, index"""
    return query, [array.tolist() for array in runs]


def _fetch_trial_rows(
    set_ids: ArrayLike, indices: ArrayLike, columns: Sequence[str]
) -> list[tuple]:
    return fetch_binary(*build_trial_query(set_ids, indices, ", ".join(columns)))


def _split_into_chunks(trial_count: int, length: int) -> Iterator[slice]:
    size = get_chunk_size(length)
    return (slice(start, start + size) for start in range(0, trial_count, size))


def get_chunk_size(length: int) -> int:
    return min(max(1, VALUES_PER_CHUNK // length), 10_000)
