"""Each filter as an SQL predicate, and as an index query for its candidates."""

import json
from dataclasses import dataclass
from typing import Any, Protocol

from django.db import connection

from experiments.search.fields import OWNER, TAG, SearchField

COMPARISON_OPERATORS = {"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}
ALL_IDS_SQL = "SELECT id FROM experiments_experiment"
# jsonb orders null < text < numbers < booleans, so these enclose exactly the numbers.
_IS_NUMBER_SQL = "{0} >= '-1e309' AND {0} < 'false'"


class SqlParameters(dict[str, Any]):
    """The values of one SQL statement."""

    def bind_value(self, value: Any) -> str:
        name = f"p{len(self)}"
        self[name] = value
        return f"%({name})s"

    def bind_field_value(self, field: SearchField, value: Any) -> str:
        return (
            f"{self.bind_value(json.dumps(value))}::jsonb"
            if field.facet
            else self.bind_value(value)
        )


def fetch_rows(statement: str, parameters: SqlParameters) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters)
        return cursor.fetchall()


class Condition(Protocol):
    def build_predicate(self, parameters: SqlParameters) -> str:
        """Return SQL that is true for a matching experiment `e`."""

    def build_index_query(self, parameters: SqlParameters) -> str | None:
        """Return an index query for a superset of the matching ids, or None if no index applies."""


def build_index_sql(field: SearchField, parameters: SqlParameters) -> str:
    """Return a subquery of `value` and `id` that is indexed in this order."""
    if field.facet:
        path = parameters.bind_value(field.facet)
        return f"(SELECT value, experiment_id AS id FROM experiments_facet WHERE path = {path}) i"
    if field is OWNER:
        return (
            "(SELECT username AS value, e.id"
            " FROM auth_user u JOIN experiments_experiment e ON e.owner_id = u.id) i"
        )
    return f"(SELECT {field.column} AS value, id FROM experiments_experiment e) i"


@dataclass(frozen=True)
class InCondition:
    field: SearchField
    values: tuple[Any, ...]

    def build_predicate(self, parameters: SqlParameters) -> str:
        if self.field is TAG:
            return f"e.tags && {parameters.bind_value(list(self.values))}::varchar[]"
        values = (parameters.bind_field_value(self.field, value) for value in self.values)
        return f"{self.field.column} IN ({', '.join(values)})"

    def build_index_query(self, parameters: SqlParameters) -> str:
        template = "experiments_sortable({})" if self.field.facet else "{}"
        values = (
            template.format(parameters.bind_field_value(self.field, value)) for value in self.values
        )
        index = build_index_sql(self.field, parameters)
        return f"SELECT id FROM {index} WHERE value IN ({', '.join(values)})"


@dataclass(frozen=True)
class RangeCondition:
    field: SearchField
    bounds: tuple[tuple[str, Any], ...]  # Such as ("gte", 0.1).

    def build_predicate(self, parameters: SqlParameters) -> str:
        return self.build_bounds_predicate(self.field.column, parameters)

    def build_index_query(self, parameters: SqlParameters) -> str:
        index = build_index_sql(self.field, parameters)
        return f"SELECT id FROM {index} WHERE {self.build_bounds_predicate('value', parameters)}"

    def build_bounds_predicate(self, column: str, parameters: SqlParameters) -> str:
        predicates = [
            f"{column} {COMPARISON_OPERATORS[operator]} "
            f"{parameters.bind_field_value(self.field, bound)}"
            for operator, bound in self.bounds
        ]
        return " AND ".join(
            [*predicates, _IS_NUMBER_SQL.format(column)] if self.field.facet else predicates
        )


@dataclass(frozen=True)
class PresenceCondition:
    """Whether the field exists and is not null."""

    field: SearchField
    is_present: bool

    def build_predicate(self, parameters: SqlParameters) -> str:
        if self.field is TAG:
            return f"(cardinality(e.tags) > 0) = {self.is_present}"
        value = f"nullif({self.field.column}, 'null')" if self.field.facet else self.field.column
        return f"{value} {self._null_check_sql}"

    def build_index_query(self, parameters: SqlParameters) -> str | None:
        if self.field.facet and not self.is_present:
            return None
        predicate = "> 'null'" if self.field.facet else self._null_check_sql
        return f"SELECT id FROM {build_index_sql(self.field, parameters)} WHERE value {predicate}"

    @property
    def _null_check_sql(self) -> str:
        return "IS NOT NULL" if self.is_present else "IS NULL"


@dataclass(frozen=True)
class TextCondition:
    """Each word is a substring of the name or the notes, since Japanese has no spaces."""

    words: tuple[str, ...]

    def build_predicate(self, parameters: SqlParameters) -> str:
        text = "experiments_folded(e.name || ' ' || e.notes)"
        return " AND ".join(
            f"strpos({text}, experiments_folded({parameters.bind_value(word)})) > 0"
            for word in self.words
        )

    def build_index_query(self, parameters: SqlParameters) -> str:
        grams = (f"experiments_grams({parameters.bind_value(word)})" for word in self.words)
        return (
            "SELECT experiment_id AS id FROM experiments_searchtext"
            f" WHERE experiments_grams(content) @> ({' || '.join(grams)})"
        )
