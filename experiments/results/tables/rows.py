"""Reads an experiment's episodes, evaluations and trials as columns, in bounded chunks."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from agents.task import REACHED_GOAL, TRUNCATED
from experiments.models import Experiment, TrialSet
from experiments.results.analysis import trial_statistics
from experiments.results.analysis.metrics import (
    EVALUATION_METRICS,
    list_evaluation_metrics,
    list_extra_metrics,
)
from experiments.results.query_params import take_columns
from experiments.results.storage import trial_reader

TableKind = Literal["episodes", "evaluations", "trials"]
ColumnArrays = dict[str, NDArray]


class Column(NamedTuple):
    dtype: type
    sql_expression: str = ""
    true_value: int | None = None  # For a flag, the stored value that sets it.

    def decode_values(self, stored: NDArray) -> NDArray:
        return stored if self.true_value is None else stored == self.true_value


def get_default_columns(trial_set: TrialSet, kind: TableKind) -> dict[str, Column]:
    if kind == "trials":
        names = trial_statistics.list_statistics(trial_set)
        types = {
            name: np.int64 if name in trial_statistics.COUNT_STATISTICS else np.float64
            for name in names
        }
        return {"trial": Column(np.int32), **{name: Column(types[name]) for name in names}}
    key_columns = {"trial": Column(np.int32), "episode": Column(np.int32)}
    if kind == "evaluations":
        metrics = list_evaluation_metrics(trial_set)
        return key_columns | {
            metric.name: Column(np.float64, metric.columns[0]) for metric in metrics
        }
    return key_columns | {
        "steps": Column(np.int32, "steps"),
        "return": Column(np.float64, "returns"),
        "truncated": Column(np.bool_, "endings", TRUNCATED),
        **{
            metric.name: Column(np.float64, metric.columns[0])
            for metric in list_extra_metrics(trial_set)
        },
    }


def get_available_columns(trial_set: TrialSet, kind: TableKind) -> dict[str, Column]:
    """Return the default columns, and those that are exported only on request."""
    optional = {"success": Column(np.bool_, "endings", REACHED_GOAL)} if kind == "episodes" else {}
    return optional | get_default_columns(trial_set, kind)


def get_row_episodes(trial_set: TrialSet, kind: TableKind) -> NDArray:
    """Return the episode index of each row of one trial."""
    if kind == "evaluations":
        return (
            EVALUATION_METRICS[0].get_episode_indices(trial_set)
            if trial_set.evaluation
            else np.arange(0)
        )
    return np.arange(trial_set.episodes if kind == "episodes" else 1)


def read_rows(
    experiment: Experiment, kind: TableKind, names: Sequence[str], trials: NDArray, points: NDArray
) -> Iterator[ColumnArrays]:
    """Yield the columns `names` for `trials` at `points`, which index `get_row_episodes`.

    A column is a matrix [trial, point] of its stored dtype, and may be a view.
    """
    trial_set = experiment.trial_set
    if not len(trials) or not len(points):
        return
    if kind == "trials":
        yield _read_trial_rows(trial_set, names, trial_set.pk, trials)
        return
    stored = _select_stored_columns(trial_set, kind, names)
    episodes = get_row_episodes(trial_set, kind)
    expressions = [column.sql_expression for column in stored.values()]
    for indices, series in trial_reader.read_series(trial_set, expressions, trials, len(episodes)):
        yield _build_series_rows(names, indices, episodes, points, _decode_columns(stored, series))


def read_rows_across_sets(
    template_set: TrialSet,
    kind: TableKind,
    names: Sequence[str],
    set_ids: NDArray,
    trials: NDArray,
    points: NDArray,
) -> ColumnArrays:
    """Return one chunk as `read_rows` does, for the trials (`set_ids`, `trials`) of one shape."""
    if kind == "trials":
        return _read_trial_rows(template_set, names, set_ids, trials)
    stored = _select_stored_columns(template_set, kind, names)
    episodes = get_row_episodes(template_set, kind)
    expressions = [column.sql_expression for column in stored.values()]
    series = trial_reader.read_series_across_sets(set_ids, trials, expressions, len(episodes))
    return _build_series_rows(names, trials, episodes, points, _decode_columns(stored, series))


def _select_stored_columns(
    trial_set: TrialSet, kind: TableKind, names: Sequence[str]
) -> dict[str, Column]:
    """Return at least one column even if `names` has none, so that purged trials are detected."""
    stored = {
        name: column
        for name, column in get_available_columns(trial_set, kind).items()
        if column.sql_expression
    }
    return {name: stored[name] for name in names if name in stored} or dict([stored.popitem()])


def _decode_columns(stored: dict[str, Column], series: list[NDArray]) -> ColumnArrays:
    pairs = zip(stored.items(), series, strict=True)
    return {name: column.decode_values(matrix) for (name, column), matrix in pairs}


def _read_trial_rows(
    template_set: TrialSet, names: Sequence[str], set_ids: ArrayLike, trials: NDArray
) -> ColumnArrays:
    stored = [name for name in names if name != "trial"] or trial_statistics.COUNT_STATISTICS[:1]
    arrays = trial_statistics.read_statistics_across_sets(template_set, set_ids, trials, *stored)
    return {name: (trials if name == "trial" else arrays[name])[:, None] for name in names}


def _build_series_rows(
    names: Sequence[str], trials: NDArray, episodes: NDArray, points: NDArray, series: ColumnArrays
) -> ColumnArrays:
    arrays = {name: take_columns(matrix, points) for name, matrix in series.items()}
    arrays |= {"trial": trials[:, None], "episode": take_columns(episodes[None], points)}
    return {name: np.broadcast_to(arrays[name], (len(trials), len(points))) for name in names}
