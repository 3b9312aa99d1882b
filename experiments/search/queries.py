"""Parses a query string into a SearchQuery."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from typing import Any

from django.contrib.auth.models import User
from pydantic import ConfigDict, Field, FiniteFloat, TypeAdapter

from agents.errors import FieldError, SpecError
from agents.validation import Strict, build_unknown_choice_error, parse_model
from experiments.core import json_input
from experiments.models import SavedEnvironment
from experiments.search import fields
from experiments.search.conditions import (
    COMPARISON_OPERATORS,
    Condition,
    InCondition,
    PresenceCondition,
    RangeCondition,
    SqlParameters,
    TextCondition,
)
from experiments.search.fields import SearchField

MAX_FILTERS = 30
MAX_VALUES = 500
OPERATORS = ["exact", "in", *COMPARISON_OPERATORS, "isnull"]
# Django's users write agent__alpha for agent.alpha.
_NESTING_PATTERN = re.compile(
    rf"^(agent|environment|evaluation|summary)__(?!(?:{'|'.join(OPERATORS)})$)"
)
_WORD_PATTERN = r'"\s*([^"\s][^"]*)"|(\S+)'

RawQueryParams = Mapping[str, Sequence[str]]  # As `dict(request.GET.lists())`.


class SearchQueryParams(Strict):
    """The query parameters that are not filters."""

    model_config = ConfigDict(strict=False)

    search: str = Field("", max_length=200)
    """Words, or "quoted phrases", that must all occur in the name or the notes."""
    deleted: bool = False
    """List your deleted experiments instead of the lab's undeleted ones."""
    ordering: str = ""
    """A field, or `-field` for descending. Those without it come last. Default: newest first."""
    limit: int = Field(50, ge=1, le=1000)
    """How many experiments a page holds."""
    cursor: str = ""
    """Where the page begins. Take it from `next`."""


@dataclass(frozen=True)
class SearchQuery:
    conditions: tuple[Condition, ...]
    order: SearchField
    descending: bool
    options: SearchQueryParams

    def build_where_clause(self, parameters: SqlParameters) -> str:
        """Return SQL that is true for a matching experiment `e`."""
        live = [] if self.options.deleted else ["e.deleted_at IS NULL"]
        return " AND ".join(
            [*live, *(condition.build_predicate(parameters) for condition in self.conditions)]
        )


def parse_search(user: User, query: RawQueryParams) -> SearchQuery:
    """Parse `query`, ignoring the empty values that a form sends for blank inputs."""
    stripped = {
        name: [value.strip() for value in values if value.strip()] for name, values in query.items()
    }
    json_input.check_storable(stripped)
    options = parse_model(
        SearchQueryParams,
        {
            name: _get_single_value(name, stripped[name])
            for name in SearchQueryParams.model_fields
            if stripped.get(name)
        },
    )
    filters = {
        name: values
        for name, values in stripped.items()
        if name not in SearchQueryParams.model_fields
    }
    if sum(len(values) if name == "tag" else bool(values) for name, values in filters.items()) > (
        MAX_FILTERS
    ):
        raise SpecError(FieldError("", "too many filters", None, f"at most {MAX_FILTERS}"))

    conditions = _parse_conditions(filters)
    if words := [quoted or bare for quoted, bare in re.findall(_WORD_PATTERN, options.search)]:
        conditions.append(TextCondition(tuple(words)))
    if options.deleted:
        conditions.append(PresenceCondition(fields.DELETED_AT, True))
        if not user.is_superuser:
            conditions.append(InCondition(fields.OWNER, (user.username,)))
    return SearchQuery(tuple(conditions), *_parse_ordering(options.ordering, conditions), options)


def reject_parameters(query: RawQueryParams, *names: str) -> None:
    """Raise a SpecError if `query` sets any of `names`."""
    for name in names:
        if any(query.get(name, ())):
            raise SpecError(FieldError(name, "does not apply here", query[name][0]))


def _parse_ordering(ordering: str, conditions: Sequence[Condition]) -> tuple[SearchField, bool]:
    if not ordering:
        # Both are newest first, and one index then serves the filter and the order.
        has_date_filter = any(
            isinstance(condition, RangeCondition) and condition.field is fields.CREATED_AT
            for condition in conditions
        )
        return fields.CREATED_AT if has_date_filter else fields.ID, True
    if "," in ordering:
        raise SpecError(FieldError("ordering", "takes one field; ties go by id", ordering))
    field = fields.resolve_field(ordering.removeprefix("-"), parameter="ordering")
    if field is fields.TAG or "array" in field.types:
        raise SpecError(FieldError("ordering", "a list has no order", ordering))
    return field, ordering.startswith("-")


def _parse_conditions(filters: RawQueryParams) -> list[Condition]:
    conditions: list[Condition] = []
    bounds: dict[SearchField, list[tuple[str, Any]]] = defaultdict(list)
    for name, texts in filters.items():
        path, _, operator = _NESTING_PATTERN.sub(r"\1.", name).partition("__")
        field = fields.resolve_field(path, parameter=name)
        if "contains" in operator:
            raise SpecError(FieldError(name, "unknown operator; find words with `search`"))
        if operator and operator not in OPERATORS:
            raise SpecError(build_unknown_choice_error(name, operator, OPERATORS, "operator"))
        if not texts:
            continue
        if operator == "isnull":
            conditions.append(
                PresenceCondition(
                    field, not _parse_value(name, _get_single_value(name, texts), {"boolean"})
                )
            )
        elif "date" in field.types:
            bounds[field] += _parse_date_bounds(name, operator, _get_single_value(name, texts))
        elif operator in COMPARISON_OPERATORS:
            if not field.types & {"integer", "number"}:
                raise SpecError(
                    FieldError(name, f"{path} is not a number", None, "exact, in, isnull")
                )
            bounds[field].append(
                (operator, _parse_value(name, _get_single_value(name, texts), {"number"}))
            )
        elif operator == "in":
            items = [item.strip() for text in texts for item in text.split(",")]
            conditions.append(_parse_in_condition(field, name, items))
        elif field is fields.TAG:
            conditions += [InCondition(field, (tag,)) for tag in texts]
        else:
            conditions.append(_parse_in_condition(field, name, texts))
    return [
        *conditions,
        *(RangeCondition(field, tuple(limits)) for field, limits in bounds.items()),
    ]


def _parse_in_condition(field: SearchField, name: str, texts: Sequence[str]) -> InCondition:
    if len(texts) > MAX_VALUES:
        raise SpecError(FieldError(name, "has too many values", None, f"at most {MAX_VALUES}"))
    for text in texts:
        if field.choices and text not in field.choices and not _is_stored_value(field, text):
            raise SpecError(build_unknown_choice_error(name, text, list(field.choices), "value"))
    return InCondition(field, tuple(_parse_value(name, text, field.types) for text in texts))


def _is_stored_value(field: SearchField, text: str) -> bool:
    """Return whether `text` names a saved environment or a stored value, as of a removed
    plug-in."""
    if field.name == "environment.name" and SavedEnvironment.objects.filter(name=text).exists():
        return True
    return field.facet is not None and fields.has_stored_facet(field.facet, text)


_FLOAT_ADAPTER = TypeAdapter(FiniteFloat)
_BOOLEAN_ADAPTER = TypeAdapter(bool)
_TYPE_DESCRIPTIONS = {
    "integer": "a number",
    "number": "a number",
    "boolean": "true or false",
    "null": "null",
    "array": "only the operator isnull",
}


def _parse_value(name: str, text: str, types: frozenset[str] | set[str]) -> Any:
    """Parse `text` as the first of the JSON `types` that accepts it."""
    if "null" in types and text == "null":
        return None
    if types & {"integer", "number"}:
        with suppress(ValueError):
            number = _FLOAT_ADAPTER.validate_python(text)
            return int(number) if number.is_integer() and abs(number) < 2**63 else number
    if "boolean" in types:
        with suppress(ValueError):
            return _BOOLEAN_ADAPTER.validate_python(text)
    if "string" in types:
        return text
    allowed = ", or ".join(sorted({_TYPE_DESCRIPTIONS[kind] for kind in types}))
    raise SpecError(FieldError(name, "cannot be read", text, allowed))


def _parse_date_bounds(name: str, operator: str, text: str) -> list[tuple[str, datetime]]:
    """Return (operator, bound) pairs. A date means its whole day, in UTC."""
    if operator == "in":
        raise SpecError(
            FieldError(name, "dates take no list", text, ", ".join(COMPARISON_OPERATORS))
        )
    try:
        day = date.fromisoformat(text)
        first, last = (datetime.combine(day, moment, UTC) for moment in (time.min, time.max))
    except ValueError:
        first = last = _parse_datetime(name, text)
    if operator in COMPARISON_OPERATORS:
        return [(operator, last if operator in ("gt", "lte") else first)]
    return [("gte", first), ("lte", last)]


def _parse_datetime(name: str, text: str) -> datetime:
    # In a URL, the plus of a time zone that was not escaped arrives as a space.
    normalized = re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", text)
    try:
        moment = datetime.fromisoformat(normalized)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except ValueError, OverflowError:
        allowed = "2026-03-01, or 2026-03-01T12:00:00Z"
        raise SpecError(FieldError(name, "is not a date or a time", text, allowed)) from None


def _get_single_value(name: str, values: Sequence[str]) -> str:
    if len(values) > 1:
        raise SpecError(FieldError(name, "is given twice", list(values)))
    return values[0]
