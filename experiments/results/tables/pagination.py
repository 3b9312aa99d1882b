"""Pages of an experiment's trials and episodes, filtered and ordered by any column."""

import operator
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, create_model

from agents.validation import MAX_EXACT_INTEGER
from experiments.core.base_schemas import QueryParams, to_json_number
from experiments.core.cursors import decode_cursor, encode_cursor
from experiments.models import Experiment, TrialSet
from experiments.results.query_params import IndexRanges, parse_index_mask
from experiments.results.storage import trial_reader
from experiments.results.tables import rows
from experiments.results.tables.rows import ColumnArrays, TableKind

_COMPARISONS = {
    "": (operator.eq, "equal to"),
    "__gt": (operator.gt, "above"),
    "__gte": (operator.ge, "at least"),
    "__lt": (operator.lt, "below"),
    "__lte": (operator.le, "at most"),
}


class PageQueryParams(QueryParams):
    limit: int = Field(100, ge=1, le=10_000)
    """The number of rows per page."""
    cursor: str | None = Field(None, max_length=200)
    """From the `next` URL of the previous page."""
    trials: IndexRanges | None = None
    """Only these trials, such as `0-9,20`."""


class RowPage(NamedTuple):
    rows: list[dict[str, Any]]
    cursor: str | None  # Of the next page.


def get_query_model(trial_set: TrialSet, kind: TableKind) -> type[PageQueryParams]:
    """Return a model with an ordering and filters for each column of `trial_set`."""
    columns = rows.get_default_columns(trial_set, kind)
    return _build_query_model(tuple((name, column.dtype) for name, column in columns.items()))


def get_row_page(experiment: Experiment, kind: TableKind, params: PageQueryParams) -> RowPage:
    """Return one page. Ties, and rows with no ordering, sort by trial and episode."""
    options = params.model_dump(exclude_none=True)
    ordering, row_count = options["ordering"], params.limit + 1
    scope = f"rows {ordering}"
    after = decode_cursor(params.cursor, scope) if params.cursor else [-np.inf, -1]
    keys, row_indices = _find_first_rows(experiment, kind, options, after, row_count)
    page_rows = _read_rows_at(experiment, kind, row_indices[: params.limit])
    if len(keys) < row_count:
        return RowPage(page_rows, None)
    return RowPage(page_rows, encode_cursor([float(keys[-2]), int(row_indices[-2])], scope))


def _find_first_rows(
    experiment: Experiment,
    kind: TableKind,
    options: dict[str, Any],
    after: list[Any],
    row_count: int,
) -> tuple[NDArray, NDArray]:
    """Return the sort keys and row indices of the first `row_count` matches.

    `after` holds the sort key and row index of the previous page's last row.
    """
    ordering = options["ordering"]
    sign = -1.0 if ordering.startswith("-") else 1.0
    keys, row_indices = np.empty(0), np.empty(0, np.int64)
    for chunk in _read_candidate_rows(experiment, kind, options, after[1]):
        values = chunk[ordering.removeprefix("-")]
        is_candidate = np.ones(values.shape, bool)
        if len(keys) == row_count:  # Few rows sort before the last of a full page.
            last = keys[-1] * sign
            last = int(last) if last.is_integer() else last  # Avoids casting `values` to float.
            is_candidate = values < last if sign > 0 else values > last
        cells = np.divmod(
            np.flatnonzero(_apply_filters(is_candidate, chunk, options)), values.shape[1]
        )
        key = values[cells] * sign
        key[np.isnan(key)] = np.inf
        row_index = chunk["trial"][cells] * np.int64(experiment.trial_set.episodes)
        row_index += chunk["episode"][cells] if "episode" in chunk else 0
        is_later = (key > after[0]) | ((key == after[0]) & (row_index > after[1]))
        keys, row_indices = (
            np.append(keys, key[is_later]),
            np.append(row_indices, row_index[is_later]),
        )
        first = _argsort_smallest(keys, row_count)
        keys, row_indices = keys[first], row_indices[first]
        if len(keys) == row_count and ordering in ("trial", "-trial"):
            break
    return keys, row_indices


def _read_rows_at(
    experiment: Experiment, kind: TableKind, row_indices: NDArray
) -> list[dict[str, Any]]:
    columns = rows.get_default_columns(experiment.trial_set, kind)
    trials, episodes = np.divmod(row_indices, experiment.trial_set.episodes)
    row_episodes = rows.get_row_episodes(experiment.trial_set, kind)
    points, point_indices = np.unique(row_episodes.searchsorted(episodes), return_inverse=True)
    arrays: ColumnArrays = {
        name: np.empty(len(row_indices), column.dtype) for name, column in columns.items()
    }
    for chunk in rows.read_rows(experiment, kind, list(columns), np.unique(trials), points):
        chunk_trials = chunk["trial"][:, 0]
        in_chunk = (chunk_trials[0] <= trials) & (trials <= chunk_trials[-1])
        cells = chunk_trials.searchsorted(trials[in_chunk]), point_indices[in_chunk]
        for name, values in chunk.items():
            arrays[name][in_chunk] = values[cells]
    json_columns = map(_to_json_values, arrays.values())
    return [dict(zip(arrays, row, strict=True)) for row in zip(*json_columns, strict=True)]


def _argsort_smallest(keys: NDArray, count: int) -> NDArray:
    """Return the positions of the `count` smallest `keys`, in stable sorted order."""
    candidates = np.arange(len(keys))
    if len(keys) > count:
        candidates = np.flatnonzero(keys <= np.partition(keys, count - 1)[count - 1])
    return candidates[np.argsort(keys[candidates], kind="stable")[:count]]


def _read_candidate_rows(
    experiment: Experiment, kind: TableKind, options: dict[str, Any], after: int
) -> Iterator[ColumnArrays]:
    """Yield the trials and episodes that can be on the page, with its filter and sort columns."""
    trial_set = experiment.trial_set
    trials = np.arange(experiment.completed)
    mask = parse_index_mask(options.get("trials"), experiment.trials, "trials")[trials]
    trials = trials[_apply_filters(mask, {"trial": trials}, options)]
    episodes = rows.get_row_episodes(trial_set, kind)
    mask = parse_index_mask(options.get("episodes"), trial_set.episodes, "episodes")[episodes]
    points = np.flatnonzero(_apply_filters(mask, {"episode": episodes}, options))
    sort_columns = ("trial", "episode", options["ordering"].removeprefix("-"))
    names = [
        name
        for name in rows.get_default_columns(trial_set, kind)
        if name in sort_columns or _list_column_filters(name, options)
    ]
    last = after // trial_set.episodes
    if options["ordering"] == "trial":
        trials = trials[trials >= last]
    groups = [trials]
    if kind != "trials" and options["ordering"] in ("trial", "-trial"):
        if options["ordering"] == "-trial":
            trials = trials[trials <= last][::-1] if after >= 0 else trials[::-1]
        # The page usually fills early, and the trials within a chunk may be in any order.
        size = trial_reader.get_chunk_size(max(1, len(episodes)))
        groups = list(map(np.sort, np.split(trials, range(size // 8 or 1, len(trials), size))))
    for group in groups:
        yield from rows.read_rows(experiment, kind, names, group, points)


def _apply_filters(mask: NDArray, columns: ColumnArrays, options: dict[str, Any]) -> NDArray:
    for name, values in columns.items():
        for compare, bound in _list_column_filters(name, options):
            mask &= compare(values, bound)
    return mask


def _list_column_filters(
    column: str, options: dict[str, Any]
) -> list[tuple[Callable[..., NDArray], float]]:
    comparisons = {
        _get_filter_field_name(column + suffix): compare
        for suffix, (compare, _) in _COMPARISONS.items()
    }
    return [(compare, options[name]) for name, compare in comparisons.items() if name in options]


def _get_filter_field_name(parameter: str) -> str:
    """Add a prefix, since a custom metric may have the name of a method or another field."""
    return f"where_{parameter}"


@lru_cache(maxsize=64)
def _build_query_model(columns: tuple[tuple[str, type], ...]) -> type[PageQueryParams]:
    orderings = tuple(sign + name for name, _ in columns for sign in ("", "-"))
    fields: dict[str, Any] = {
        "ordering": (Literal[orderings], Field("trial", description="With `-`, descending."))
    }
    if "episode" in orderings:
        description = "Only these episodes, such as `3900-`."
        fields["episodes"] = (IndexRanges | None, Field(None, description=description))
    for name, kind in columns:
        if kind is np.bool_:
            field = Field(None, alias=name, description=f"Only rows with this `{name}`.")
            fields[_get_filter_field_name(name)] = (bool | None, field)
            continue
        integer_bounds = (
            {"ge": -MAX_EXACT_INTEGER, "le": MAX_EXACT_INTEGER} if kind is not np.float64 else {}
        )
        for suffix, (_, description_text) in _COMPARISONS.items():
            options: dict[str, Any] = {
                "description": f"`{name}` is {description_text} this.",
                **integer_bounds,
            }
            field = Field(None, alias=name + suffix, **options)
            fields[_get_filter_field_name(name + suffix)] = (
                (int if integer_bounds else float) | None,
                field,
            )
    return create_model("PageQueryParams", __base__=PageQueryParams, **fields)


def _to_json_values(values: NDArray) -> list:
    return (
        list(map(to_json_number, values.tolist())) if values.dtype.kind == "f" else values.tolist()
    )
