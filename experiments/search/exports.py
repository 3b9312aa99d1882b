"""Exports a search as one table: a row for each experiment, with its parameters and summary."""

import json
import pickle
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import chain
from typing import Any

import pyarrow as pa
from django.contrib.auth.models import User

from agents.errors import SpecError, join_path
from agents.validation import MAX_EXACT_INTEGER, build_unknown_choice_error
from experiments.models import Experiment
from experiments.results.tables.formats import ExportTable
from experiments.search import pagination
from experiments.search.fields import get_search_fields
from experiments.search.queries import RawQueryParams, parse_search, reject_parameters

Row = Mapping[str, Any]
Columns = dict[str, list[Any]]

_EXPERIMENTS_PER_QUERY = 1000
# Each column's type, and where it is read from.
_FIXED_COLUMNS: dict[str, tuple[type, str]] = {
    "id": (int, "id"),
    "name": (str, "name"),
    "owner": (str, "owner__username"),
    "status": (str, "status"),
    "study": (int, "study"),
    "variant": (str, "variant__variant"),
    "tags": (str, "tags"),
    "notes": (str, "notes"),
    "created_at": (str, "created_at"),
    "finished_at": (str, "finished_at"),
    "learner": (str, "trial_set__learner"),
    "environment_digest": (str, "trial_set__environment"),
    "optimal_steps": (float, "trial_set__optimal_steps"),
}
_ARROW_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}


def export_search(user: User, query: RawQueryParams) -> ExportTable:
    """Export the matches of `query`, whose comma-separated `columns` selects the columns."""
    reject_parameters(query, "limit", "cursor")
    filters = {name: values for name, values in query.items() if name != "columns"}
    ids = pagination.list_matching_ids(parse_search(user, filters))
    selected_names = [
        name.strip() for text in query.get("columns", ()) if text for name in text.split(",")
    ]
    batches = _generate_batches(ids, selected_names)
    return ExportTable(next(batches).schema, batches)


def infer_column_types(rows: Sequence[Row]) -> dict[str, type]:
    """Return, for each key, the narrowest of bool, int, float and str that holds all its values."""
    return {
        name: _find_narrowest_type(_collect_types([row.get(name) for row in rows]))
        for name in _collect_keys(rows)
    }


def cast_row(row: Row, types: Mapping[str, type]) -> dict[str, Any]:
    return {
        name: _cast_value(row.get(name), kind)
        for name, kind in types.items()
        if row.get(name) is not None
    }


def _generate_batches(ids: Sequence[int], selected_names: list[str]) -> Iterator[pa.RecordBatch]:
    """Yield an empty batch, then the rows. These are spooled to disk until the schema is known."""
    id_batches = [
        ids[start : start + _EXPERIMENTS_PER_QUERY]
        for start in range(0, len(ids), _EXPERIMENTS_PER_QUERY)
    ]
    observed_types: dict[str, set[type]] = defaultdict(set)
    with tempfile.TemporaryFile() as spool:
        for columns in map(_read_columns, id_batches):
            for name, values in columns.items():
                observed_types[name] |= _collect_types(values)
            pickle.dump(columns, spool)
        types = _select_column_types(observed_types, selected_names)
        schema = pa.schema({name: _ARROW_TYPES[kind] for name, kind in types.items()})
        yield pa.RecordBatch.from_pylist([], schema)
        spool.seek(0)
        for columns in (pickle.load(spool) for _ in id_batches):
            nulls = [None] * len(columns["id"])
            typed = [_cast_values(columns.get(name, nulls), kind) for name, kind in types.items()]
            yield pa.record_batch(typed, schema=schema)


def _select_column_types(
    observed_types: Mapping[str, set[type]], selected_names: list[str]
) -> dict[str, type]:
    sorted_names = sorted(
        observed_types, key=lambda name: (name.startswith("summary."), "." in name, name)
    )
    types = {name: kind for name, (kind, _) in _FIXED_COLUMNS.items()}
    types |= {
        name: _find_narrowest_type(observed_types[name])
        for name in sorted_names
        if name not in types
    }
    for name in selected_names:
        if name not in types and "." in name and name in get_search_fields():
            types[name] = float  # None of the experiments has it.
        if name not in types:
            raise SpecError(build_unknown_choice_error("columns", name, list(types), "column"))
    return {name: types[name] for name in selected_names or types}


def _collect_types(values: list[Any]) -> set[type]:
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {int} and max(map(abs, filter(None, values)), default=0) > MAX_EXACT_INTEGER:
        return {float}
    return kinds


def _find_narrowest_type(kinds: set[type]) -> type:
    if kinds in ({bool}, {int}):
        return next(iter(kinds))
    return float if kinds <= {int, float} else str


def _cast_values(values: list[Any], kind: type) -> list[Any]:
    if set(map(type, values)) <= {kind, type(None)}:
        return values
    return [None if value is None else _cast_value(value, kind) for value in values]


def _cast_value(value: Any, kind: type) -> Any:
    return _format_as_text(value) if kind is str else kind(value)


def _format_as_text(value: Any) -> str:
    if isinstance(value, datetime):
        return value.isoformat(timespec="microseconds")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _read_columns(ids: Sequence[int]) -> Columns:
    sources = [source for _, source in _FIXED_COLUMNS.values()]
    queryset = Experiment.objects.filter(pk__in=ids).values_list("spec", "summary", *sources)
    by_id = {row[2]: row for row in queryset}
    rows = [by_id[pk] for pk in ids if pk in by_id]
    specs, summaries, *fixed_values = (
        [row[index] for row in rows] for index in range(len(sources) + 2)
    )
    columns = dict(zip(_FIXED_COLUMNS, fixed_values, strict=True))
    _add_leaf_columns(columns, specs, "")
    _add_leaf_columns(columns, [summary or {} for summary in summaries], "summary")
    return columns


def _add_leaf_columns(columns: Columns, objects: Sequence[Row], path: str) -> None:
    for key in _collect_keys(objects):
        values = [item.get(key) for item in objects]
        kinds = set(map(type, values))
        if dict in kinds:
            children = [value if isinstance(value, dict) else {} for value in values]
            _add_leaf_columns(columns, children, join_path(path, key))
            values = [None if isinstance(value, dict) else value for value in values]
        # A null at the top is an object that is absent.
        counts_nulls = path not in ("", "summary")
        if kinds - {dict, type(None)} or (
            counts_nulls and any(item.get(key, 0) is None for item in objects)
        ):
            columns[join_path(path, key)] = values


def _collect_keys(objects: Sequence[Row]) -> Iterable[str]:
    return dict.fromkeys(chain.from_iterable(objects))
