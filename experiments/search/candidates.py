"""Finds the experiments that may match a search, from the indexes of its filters alone."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import orjson

from agents.environments.arrays import Integers, sort_unique
from experiments.search.conditions import (
    ALL_IDS_SQL,
    Condition,
    PresenceCondition,
    SqlParameters,
    TextCondition,
    fetch_rows,
)

IdArray = Integers

# Words are common if _MIN_COMMON_MATCHES of the newest _SAMPLE_SIZE experiments contain them.
_SAMPLE_SIZE = 100
_MIN_COMMON_MATCHES = 3


def find_candidate_ids(
    conditions: Sequence[Condition], max_ids: int, is_first: bool
) -> IdArray | None:
    """Return a sorted superset of the matching ids, or None if every index has `max_ids` or
    more.

    With `is_first`, skip the index reads that are expensive and seldom needed.
    """
    parameters, include_queries, exclude_queries = SqlParameters(), [], []
    for condition in conditions:
        if index_query := condition.build_index_query(parameters):
            query = _build_bounded_ids_sql(index_query, max_ids)
            if isinstance(condition, TextCondition) and is_first:
                query = (
                    f"CASE WHEN NOT {_build_is_common_sql(condition, parameters)} THEN {query} END"
                )
            include_queries.append(query)
        elif isinstance(condition, PresenceCondition) and not is_first:
            # Absent values are not indexed, so exclude the ids that have one.
            present = replace(condition, is_present=True).build_index_query(parameters)
            exclude_queries.append(_build_bounded_ids_sql(str(present), max_ids))
    included = _fetch_id_arrays(include_queries, parameters)
    excluded = _fetch_id_arrays(exclude_queries, parameters)
    if excluded and not included:
        included = _fetch_id_arrays([_build_bounded_ids_sql(ALL_IDS_SQL, max_ids)], parameters)
    if not included:
        return None
    candidate_ids, *others = sorted(included, key=len)
    for ids in others:
        candidate_ids = candidate_ids[np.isin(candidate_ids, ids)]
    for ids in excluded:
        candidate_ids = candidate_ids[~np.isin(candidate_ids, ids)]
    return sort_unique(candidate_ids)


def build_id_array_sql(ids: IdArray, parameters: SqlParameters) -> str:
    """Wrap `ids` in a subquery, so that the planner does not estimate each one's selectivity."""
    array = orjson.dumps(np.ascontiguousarray(ids), option=orjson.OPT_SERIALIZE_NUMPY).decode()
    return f"(SELECT {parameters.bind_value('{' + array[1:-1] + '}')}::int8[])::int8[]"


def _build_bounded_ids_sql(index_query: str, max_ids: int) -> str:
    """Aggregate the ids to one bytea: a Python object for each would take most of the time."""
    ids = "coalesce(string_agg(int8send(id), ''), '')"
    return (
        f"(SELECT {ids} FROM ({index_query} LIMIT {max_ids}) bounded HAVING count(*) < {max_ids})"
    )


def _fetch_id_arrays(values: list[str], parameters: SqlParameters) -> list[IdArray]:
    (row,) = fetch_rows(f"SELECT {', '.join(values)}", parameters) if values else [()]
    return [np.frombuffer(ids, ">i8").astype(np.int64) for ids in row if ids is not None]


def _build_is_common_sql(condition: TextCondition, parameters: SqlParameters) -> str:
    """A scan of the text index cannot stop early, so it is skipped for common words."""
    newest = f"SELECT name, notes FROM experiments_experiment ORDER BY id DESC LIMIT {_SAMPLE_SIZE}"
    predicate = condition.build_predicate(parameters)
    return f"(SELECT count(*) >= {_MIN_COMMON_MATCHES} FROM ({newest}) e WHERE {predicate})"
