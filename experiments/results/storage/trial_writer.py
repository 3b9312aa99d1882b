"""Writes trials, with their statistics, by binary COPY."""

import math
import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from django.db import connection
from numpy.typing import NDArray
from psycopg.postgres import types

from agents.task import REACHED_GOAL, TERMINATED_WITHOUT_GOAL, TRUNCATED, TrialResult
from experiments.results.storage import codec
from experiments.results.storage.trial_reader import get_chunk_size

_COLUMN_TYPES = {
    "trial_set_id": "int8",
    "index": "int4",
    "total_steps": "int8",
    "total_return": "float8",
    "truncated_episodes": "int4",
    "final_steps": "float8",
    "final_return": "float8",
    "final_reward_per_step": "float8",
    "final_success_rate": "float8",
    "final_own": "float8[]",
    "final_evaluation": "float8[]",
    "steps": "bytea",
    "returns": "bytea",
    "endings": "bytea",
    "own": "bytea[]",
    "evaluation": "bytea[]",
}


def write_trials(trials: Iterable[tuple[int, TrialResult]]) -> None:
    """Write `trials`, pairs of a trial set id and a result. Results of one shape pack together."""
    statement = f"COPY experiments_trial ({', '.join(_COLUMN_TYPES)}) FROM STDIN (FORMAT binary)"
    by_shape = defaultdict(list)  # Built first: a COPY needs the connection exclusively.
    for trial in trials:
        by_shape[_get_result_shape(trial[1])].append(trial)
    with (
        connection.cursor() as cursor,
        connection.wrap_database_errors,
        cursor.copy(statement) as copy,
    ):
        copy.set_types(
            ["bytea" if "[]" in type_name else type_name for type_name in _COLUMN_TYPES.values()]
        )
        for ((_, episodes), *_), same_shape in by_shape.items():
            size = get_chunk_size(episodes)
            for start in range(0, len(same_shape), size):
                set_ids, results = zip(*same_shape[start : start + size], strict=True)
                for row in zip(set_ids, *_build_columns(results), strict=True):
                    copy.write_row(row)


def clear_success_flags(trial_set_ids: Sequence[int]) -> None:
    """Record that no episode or evaluation of these trial sets reached a goal."""
    if not trial_set_ids:
        return
    (zeros,) = codec.pack_series(np.zeros((1, 1)))
    with connection.cursor() as cursor:
        # A termination reason is one byte. `encode` escapes only REACHED_GOAL, which is 0.
        cursor.execute(
            rf"""
            UPDATE experiments_trial SET final_success_rate = 0,
                endings = decode(
                    replace(encode(endings, 'escape'), '\000', chr({TERMINATED_WITHOUT_GOAL})),
                    'escape'),
                evaluation = CASE WHEN evaluation[3] IS NULL THEN evaluation
                    ELSE evaluation[:2] || %(zeros)s::bytea || evaluation[4:] END,
                final_evaluation = CASE WHEN evaluation[3] IS NULL THEN final_evaluation
                    ELSE final_evaluation[:2] || 0::float8 || final_evaluation[4:] END
            WHERE trial_set_id = ANY(%(ids)s)
                AND (position('\x00'::bytea IN endings) > 0 OR evaluation[3] <> %(zeros)s)
            """,
            {"ids": list(trial_set_ids), "zeros": zeros},
        )


def _get_result_shape(trial: TrialResult) -> tuple[Any, ...]:
    is_discounted = trial.discounted_returns is not None
    return trial.custom_metrics.shape, getattr(trial.evaluation, "shape", None), is_discounted


def are_bitwise_equal(first: TrialResult, second: TrialResult) -> bool:
    return first.index == second.index and all(
        (left.shape, left.tobytes()) == (right.shape, right.tobytes())
        for left, right in zip(_stack_results([first]), _stack_results([second]), strict=True)
    )


def _stack_results(results: Sequence[TrialResult]) -> list[NDArray]:
    """Return arrays [trial, …]. A NumPy call per trial would cost more than a small trial."""
    unevaluated = np.empty((0, 1))
    extras = np.array([result.custom_metrics for result in results], float)
    if results[0].discounted_returns is not None:
        extras = np.hstack([extras, np.array([[result.discounted_returns] for result in results])])
    return [
        np.array([result.steps for result in results], np.int32),
        np.array([result.returns for result in results], float),
        np.array([result.termination_reasons for result in results], np.uint8),
        extras,
        np.array(
            [unevaluated if result.evaluation is None else result.evaluation for result in results]
        ),
    ]


def _build_columns(results: Sequence[TrialResult]) -> list[list]:
    steps, returns, reasons, extras, evaluation = arrays = _stack_results(results)
    statistics = [
        steps.sum(axis=1, dtype=np.int64),
        returns.sum(axis=1),
        np.count_nonzero(reasons == TRUNCATED, axis=1),
        _slice_final_window(steps).mean(axis=1),
        _slice_final_window(returns).mean(axis=1),
        (_slice_final_window(returns) / _slice_final_window(steps)).mean(axis=1),
        (_slice_final_window(reasons) == REACHED_GOAL).mean(axis=1),
    ]
    final_extras = _slice_final_window(extras).mean(axis=2)
    final_evaluation = _slice_final_window(evaluation).mean(axis=2)
    if results[0].discounted_returns is not None:
        final_extras = np.column_stack([final_extras, extras[:, -1].sum(axis=1)])
    final_lists = [
        array.T.astype(">f8").view("V8").tolist() for array in (final_extras, final_evaluation)
    ]
    return [
        [result.index for result in results],
        *(array.tolist() for array in statistics),
        *(_encode_postgres_arrays("float8", columns, len(results)) for columns in final_lists),
        *_pack_arrays(arrays),
    ]


def _slice_final_window(series: NDArray) -> NDArray:
    return series[..., -math.ceil(series.shape[-1] / 10) :]


def _pack_arrays(arrays: list[NDArray]) -> list[list]:
    """Return, for each of `arrays`, every trial's packed series or list of packed series."""
    return [codec.pack_series(array) if array.ndim == 2 else _pack_lists(array) for array in arrays]


def _pack_lists(series: NDArray) -> list[bytes]:
    columns = [codec.pack_series(series[:, index]) for index in range(series.shape[1])]
    return _encode_postgres_arrays("bytea", columns, len(series))


def _encode_postgres_arrays(
    type_name: str, columns: list[list[bytes]], trial_count: int
) -> list[bytes]:
    """Encode each trial's values as a binary array. psycopg's list adapter would dominate the
    time."""
    dimensions, has_nulls, first_index = 1, 0, 1
    header = struct.pack(
        ">5i", dimensions, has_nulls, types[type_name].oid, len(columns), first_index
    )
    prefixed = [[len(value).to_bytes(4) + value for value in column] for column in columns]
    return list(map(b"".join, zip([header] * trial_count, *prefixed, strict=True)))
