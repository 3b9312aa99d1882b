"""One page of a search, at a cost that depends on the page size and not the table size.

PostgreSQL cannot estimate the selectivity of a value inside a JSON column, so the plan is chosen
here, from bounded reads of each filter's index. If the indexes that were read completely
intersect in few experiments, those are sorted. Otherwise the ordering's index is scanned until
the page is full. A scan with too few matches falls back to longer index reads, so a wrong plan
costs at most a few times the best one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from django.contrib.auth.models import User
from django.utils import timezone

from experiments.core.cursors import decode_cursor, encode_cursor
from experiments.models import Experiment
from experiments.results.analysis import targets
from experiments.schemas import get_experiment_queryset
from experiments.search.candidates import IdArray, build_id_array_sql, find_candidate_ids
from experiments.search.conditions import (
    ALL_IDS_SQL,
    Condition,
    InCondition,
    RangeCondition,
    SqlParameters,
    build_index_sql,
    fetch_rows,
)
from experiments.search.fields import ID
from experiments.search.queries import RawQueryParams, SearchQuery, parse_search

# Up to this many candidates are read and sorted. Also the length of the first index scan.
MAX_SORTED_CANDIDATES = 300
ENTRIES_PER_ROW = 12  # Index entries that cost as much as reading one experiment.
_SCAN_GROWTH_FACTOR = 6
# Skip rereading the indexes if this many scans like the last would fill the page.
_MAX_PROJECTED_SCANS = 25


@dataclass(frozen=True)
class ExperimentPage:
    experiments: list[Experiment]
    cursor: str | None  # Of the next page.


@dataclass(frozen=True)
class CursorPosition:
    """A position in an ordered list, which is stable while other users submit and delete."""

    snapshot_time: datetime  # When the first page was read.
    value: Any = None  # The last experiment's sort value; None in the null segment.
    id: int | None = None  # None at the start of a segment.
    in_null_segment: bool = False
    in_unsolved_segment: bool = False  # By steps or return, unsolved experiments follow the others.


class SearchMatch(NamedTuple):
    id: int
    value: Any  # Of the ordering; JSON comes as its text, so that no digit is lost.
    is_unsolved: bool


def search_experiments(user: User, query: RawQueryParams) -> ExperimentPage:
    search = parse_search(user, query)
    limit, start = search.options.limit, _decode_position(search)
    matches = find_next_matches(search, start, limit + 1)
    cursor = None
    if len(matches) > limit:
        cursor = _encode_position(search, _advance_position(start, matches[limit - 1]))
    return ExperimentPage(load_experiments([match.id for match in matches[:limit]]), cursor)


def load_experiments(ids: Sequence[int]) -> list[Experiment]:
    by_id = get_experiment_queryset().in_bulk(ids)
    return [by_id[pk] for pk in ids if pk in by_id]


def list_matching_ids(search: SearchQuery) -> list[int]:
    """Return the ids of all matches of `search`, in order, from one snapshot."""
    return [
        match.id for match in _fetch_sorted_matches(search, _decode_position(search), None, None)
    ]


def find_next_matches(
    search: SearchQuery, position: CursorPosition, match_count: int
) -> list[SearchMatch]:
    matches: list[SearchMatch] = []
    scan_length = max(MAX_SORTED_CANDIDATES, 2 * match_count)
    candidate_ids = find_candidate_ids(
        search.conditions, scan_length * ENTRIES_PER_ROW, is_first=True
    )
    while True:
        if candidate_ids is not None and len(candidate_ids) <= MAX_SORTED_CANDIDATES:
            return matches + _fetch_sorted_matches(
                search, position, candidate_ids, match_count - len(matches)
            )
        new_matches, last = _scan_ordering_index(
            search, position, candidate_ids, scan_length, match_count - len(matches)
        )
        matches += new_matches
        if len(matches) == match_count:
            return matches
        if last is None and _has_unsolved_segment_next(search, position):
            position = CursorPosition(position.snapshot_time, in_unsolved_segment=True)
            continue
        if last is None:
            if _is_last_segment(search, position):
                return matches
            position = CursorPosition(position.snapshot_time, in_null_segment=True)
            continue
        position, scan_length = _advance_position(position, last), scan_length * _SCAN_GROWTH_FACTOR
        if len(new_matches) * _MAX_PROJECTED_SCANS < match_count - len(matches):
            candidate_ids = find_candidate_ids(
                search.conditions, scan_length * ENTRIES_PER_ROW, is_first=False
            )


def _decode_position(search: SearchQuery) -> CursorPosition:
    if not search.options.cursor:
        return CursorPosition(timezone.now())
    time, value, pk, is_unsolved = decode_cursor(search.options.cursor, _format_ordering(search))
    return CursorPosition(datetime.fromisoformat(time), value, pk, value is None, is_unsolved)


def _encode_position(search: SearchQuery, position: CursorPosition) -> str:
    value = position.value.isoformat() if isinstance(position.value, datetime) else position.value
    parts = [position.snapshot_time.isoformat(), value, position.id, position.in_unsolved_segment]
    return encode_cursor(parts, _format_ordering(search))


def _format_ordering(search: SearchQuery) -> str:
    return f"experiments {search.order.name} {_get_sort_direction(search)}"


def _advance_position(position: CursorPosition, match: SearchMatch) -> CursorPosition:
    return CursorPosition(
        position.snapshot_time, match.value, match.id, match.value is None, match.is_unsolved
    )


def _build_ranks_last_sql(search: SearchQuery) -> str | None:
    """Return None unless truncation can be an advantage in the ordering of `search`."""
    parent, _, path = search.order.name.partition(".")
    if parent != "summary":
        return None
    return targets.build_ranks_last_sql(path.partition(".")[0], search.descending)


def _has_unsolved_segment_next(search: SearchQuery, position: CursorPosition) -> bool:
    is_past = position.in_unsolved_segment or position.in_null_segment
    return not is_past and _build_ranks_last_sql(search) is not None


def _build_unsolved_sql(search: SearchQuery, value: str) -> str:
    """Return SQL for whether the experiment `e` follows the solved ones, whatever its `value`."""
    if ranks_last := _build_ranks_last_sql(search):
        return f"({value} IS NOT NULL AND {ranks_last})"
    return "false"


def _is_last_segment(search: SearchQuery, position: CursorPosition) -> bool:
    """The null segment comes last, unless a filter on the ordering's field excludes it."""
    order = search.order
    excludes_nulls = _list_ordering_ranges(search) and not order.available_since_sql
    return position.in_null_segment or order.is_non_null or bool(excludes_nulls)


def _list_ordering_ranges(search: SearchQuery) -> list[RangeCondition]:
    ranges = [condition for condition in search.conditions if isinstance(condition, RangeCondition)]
    return [condition for condition in ranges if condition.field == search.order]


def _fetch_sorted_matches(
    search: SearchQuery, position: CursorPosition, candidate_ids: IdArray | None, limit: int | None
) -> list[SearchMatch]:
    parameters = SqlParameters()
    value = _build_sort_value_sql(search, position, parameters)
    direction = _get_sort_direction(search)
    predicates = [search.build_where_clause(parameters)]
    unsolved = _build_unsolved_sql(search, value)
    if position.in_null_segment:
        predicates += [
            f"{value} IS NULL",
            _build_keyset_predicate(search, position, value, "e.id", parameters),
        ]
    elif position.id is not None or position.in_unsolved_segment:
        keyset_predicate = _build_keyset_predicate(search, position, value, "e.id", parameters)
        keyset_predicate = (
            f"{unsolved} {'AND' if position.in_unsolved_segment else 'OR'} {keyset_predicate}"
        )
        predicates.append(f"({value} IS NULL OR {keyset_predicate})")
    unsolved_order = f"{value} IS NULL, 3, " if _build_ranks_last_sql(search) else ""
    source = "experiments_experiment"
    if candidate_ids is not None:
        id_array = build_id_array_sql(candidate_ids, parameters)
        source = f"(SELECT * FROM experiments_experiment WHERE id = ANY({id_array}) OFFSET 0)"
    rows = fetch_rows(
        f"SELECT e.id, {value}, {unsolved} FROM {source} e WHERE {' AND '.join(predicates)}"
        f" ORDER BY {unsolved_order}2 {direction} NULLS LAST, 1 {direction}"
        f" LIMIT {parameters.bind_value(limit)}",
        parameters,
    )
    return list(map(SearchMatch._make, rows))


def _scan_ordering_index(
    search: SearchQuery,
    position: CursorPosition,
    candidate_ids: IdArray | None,
    scan_length: int,
    match_count: int,
) -> tuple[list[SearchMatch], SearchMatch | None]:
    """Scan at most `scan_length` entries. Return the matches, and the last entry at that length."""
    parameters = SqlParameters()
    value = _build_sort_value_sql(search, position, parameters)
    direction = _get_sort_direction(search)
    predicates = [_build_keyset_predicate(search, position, "value", "id", parameters)]
    if position.in_null_segment or search.order is ID:
        # The index entries of a single value are already ordered by id.
        leading_filter = next(filter(_is_single_value, search.conditions), None)
        id_query = leading_filter.build_index_query(parameters) if leading_filter else ALL_IDS_SQL
        if candidate_ids is not None:
            remaining_ids = _select_remaining_ids(search, position, candidate_ids)[:scan_length]
            id_query = f"SELECT unnest({build_id_array_sql(remaining_ids, parameters)}) AS id"
        id_value = "NULL" if position.in_null_segment else "id"
        index, order = f"(SELECT {id_value} AS value, id FROM ({id_query}) l) i", f"id {direction}"
        in_segment = f"{value} IS NULL" if position.in_null_segment else "true"
    else:
        index = build_index_sql(search.order, parameters)
        order = f"value {direction}, id {direction}"
        predicates.append("value > 'null'" if search.order.facet else "value IS NOT NULL")
        predicates += [
            condition.build_bounds_predicate("value", parameters)
            for condition in _list_ordering_ranges(search)
        ]
        if search.order.available_since_sql == search.order.column:
            predicates.append(f"value <= {parameters.bind_value(position.snapshot_time)}")
        unsolved = _build_unsolved_sql(search, value)
        in_segment = f"{value} = w.value AND {unsolved} = {position.in_unsolved_segment}"
        if (
            candidate_ids is not None
        ):  # In this form PostgreSQL hashes the ids once, however many there are.
            predicates.append(
                f"(id IN (SELECT unnest({build_id_array_sql(candidate_ids, parameters)}))) IS TRUE"
            )
    scanned = fetch_rows(
        f"""
        SELECT id, value, passes, step FROM (
            SELECT w.*, row_number() OVER () AS step, (
                SELECT {search.build_where_clause(parameters)} AND {in_segment}
                FROM experiments_experiment e WHERE e.id = w.id) AS passes
            FROM (SELECT value, id FROM {index} WHERE {" AND ".join(predicates)}
                  ORDER BY {order} LIMIT {scan_length}) w
        ) scanned WHERE passes OR step = {scan_length} LIMIT {match_count}
        """,
        parameters,
    )
    new_matches = [
        SearchMatch(pk, sort_value, position.in_unsolved_segment)
        for pk, sort_value, passes, _ in scanned
        if passes
    ]
    if not scanned or scanned[-1][3] < scan_length:
        return new_matches, None
    return new_matches, SearchMatch(scanned[-1][0], scanned[-1][1], position.in_unsolved_segment)


def _select_remaining_ids(search: SearchQuery, position: CursorPosition, ids: IdArray) -> IdArray:
    if position.id is not None:
        ids = ids[ids < position.id if search.descending else ids > position.id]
    return ids[::-1] if search.descending else ids


def _is_single_value(condition: Condition) -> bool:
    return isinstance(condition, InCondition) and len(condition.values) == 1


def _build_sort_value_sql(
    search: SearchQuery, position: CursorPosition, parameters: SqlParameters
) -> str:
    """Return SQL for the sort value of the experiment `e`."""
    field = search.order
    value = f"nullif(experiments_sortable({field.column}), 'null')" if field.facet else field.column
    if field.available_since_sql:
        # An experiment that ends during pagination stays in the null segment.
        snapshot_time = parameters.bind_value(position.snapshot_time)
        return f"CASE WHEN {field.available_since_sql} <= {snapshot_time} THEN {value} END"
    return value


def _build_keyset_predicate(
    search: SearchQuery, position: CursorPosition, value: str, pk: str, parameters: SqlParameters
) -> str:
    if position.id is None:
        return "true"
    operator = "<" if search.descending else ">"
    if position.in_null_segment or search.order is ID:
        return f"{pk} {operator} {parameters.bind_value(position.id)}"
    last = parameters.bind_value(position.value)
    return f"({value}, {pk}) {operator} ({last}, {parameters.bind_value(position.id)})"


def _get_sort_direction(search: SearchQuery) -> str:
    return "DESC" if search.descending else "ASC"
