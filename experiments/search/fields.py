"""Everything that experiments can be filtered and ordered by."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from pydantic import BaseModel

from agents.environments import BUILTIN_ENVIRONMENTS, ENVIRONMENT_KINDS
from agents.errors import SpecError, join_path
from agents.learners import get_algorithms
from agents.task import Evaluation
from agents.validation import Schema, build_unknown_choice_error, get_json_schema
from experiments.models import Facet, Status
from experiments.results.analysis.summaries import Estimate, Summary


@dataclass(frozen=True)
class SearchField:
    name: str
    types: frozenset[str]  # Those of JSON Schema, and "date".
    column: str  # Its SQL for the experiment `e`.
    facet: str | None = None  # Its path in the facet table, if it is JSON.
    choices: tuple[str, ...] = ()
    # SQL for the time at which its value is set, if that is after submission.
    available_since_sql: str | None = None
    is_non_null: bool = False  # Every experiment has a value.


def _build_column_field(name: str, kind: str, column: str = "", **options: Any) -> SearchField:
    return SearchField(name, frozenset([kind]), column or f"e.{name}", **options)


def _build_json_field(path: str, types: set[str], choices: tuple[str, ...] = ()) -> SearchField:
    parent, _, rest = path.partition(".")
    column, keys, since_sql = (
        ("summary", rest, "e.finished_at") if parent == "summary" else ("spec", path, None)
    )
    # A plug-in or an archive names its own parameters, so a key is quoted like any other text.
    quoted = ", ".join(f"'{key}'" for key in keys.replace("'", "''").replace("%", "%%").split("."))
    value = f"e.{column} #> ARRAY[{quoted}]"
    return SearchField(path, frozenset(types), value, path, choices, since_sql)


ID = _build_column_field("id", "integer", is_non_null=True)
CREATED_AT = _build_column_field("created_at", "date", is_non_null=True)
DELETED_AT = _build_column_field("deleted_at", "date")
OWNER = _build_column_field(
    "owner", "string", "(SELECT username FROM auth_user WHERE id = e.owner_id)", is_non_null=True
)
TAG = SearchField("tag", frozenset(["string"]), "e.tags", "tag")
DIGEST = SearchField(
    "environment_digest",
    frozenset(["string"]),
    "(SELECT to_jsonb(environment_id) FROM experiments_trialset WHERE id = e.trial_set_id)",
    "environment_digest",
)
_COLUMN_FIELDS = (
    ID,
    _build_column_field("name", "string", is_non_null=True),
    OWNER,
    _build_column_field("status", "string", choices=tuple(Status.values), is_non_null=True),
    _build_column_field("study", "integer", "e.study_id"),
    _build_column_field("imported", "boolean", is_non_null=True),
    TAG,
    DIGEST,
    CREATED_AT,
    _build_column_field("started_at", "date", available_since_sql="e.started_at"),
    _build_column_field("finished_at", "date", available_since_sql="e.finished_at"),
)
_FIELD_ALIASES = {"algorithm": "agent.algorithm", "environment": "environment.name"}
_UNSTORED_PATHS = ("environment.layout", "environment.text")
_ANY_TYPE = {"number", "string", "boolean", "null"}


def resolve_field(name: str, parameter: str = "") -> SearchField:
    """Return the field `name`, or raise a SpecError about the query parameter `parameter`."""
    path = name.removeprefix("spec.")
    summary_path = f"summary.{path.removeprefix('summary.')}"
    for candidate in (
        _FIELD_ALIASES.get(path, path),
        summary_path,
        f"{summary_path}.mean",
        f"{summary_path}.share",
    ):
        if candidate in get_search_fields():
            return get_search_fields()[candidate]
    # Results outlive the plug-in or the release that knew their parameters.
    if path.replace(".", "_").isidentifier() and has_stored_facet(path):
        return _build_json_field(path, _ANY_TYPE)
    names = [
        *_FIELD_ALIASES,
        *get_search_fields(),
        "search",
        "ordering",
        "deleted",
        "limit",
        "cursor",
    ]
    raise SpecError(
        replace(
            build_unknown_choice_error(parameter or name, name, names, "field"),
            allowed=_describe_sibling_fields(name),
        )
    )


def _describe_sibling_fields(requested: str) -> str:
    """List the fields at the nesting level of `requested`, with each group as `group.*`."""
    parent = requested.removeprefix("spec.").rpartition(".")[0]
    while parent and not any(name.startswith(f"{parent}.") for name in get_search_fields()):
        parent = parent.rpartition(".")[0]
    prefix = parent and f"{parent}."
    names = [name for name in (*_FIELD_ALIASES, *get_search_fields()) if name.startswith(prefix)]
    parts = (name.removeprefix(prefix).partition(".") for name in names)
    siblings = ", ".join(dict.fromkeys(first + (dot and ".*") for first, dot, _ in parts))
    return f"{prefix} followed by {siblings}" if prefix else siblings


def has_stored_facet(path: str, text: str | None = None) -> bool:
    """Return whether any experiment has the facet `path`, with the value `text` if that is set."""
    facets = Facet.objects.filter(path=path)
    return bool((facets.filter(value=text) if text else facets).order_by("value")[:1])


@cache
def get_search_fields() -> Mapping[str, SearchField]:
    """Derived from the parameter models, so a plug-in's parameters are here too."""
    types: dict[str, set[str]] = {
        **{name: {"integer"} for name in ("trials", "episodes", "max_steps", "seed")},
        "environment.name": {"string"},
        "environment.version": {"integer"},
    }
    models: list[tuple[str, type[BaseModel]]] = [
        *(("agent", algorithm.parameters) for algorithm in get_algorithms().values()),
        *(("environment", kind) for kind in ENVIRONMENT_KINDS.values()),
        ("evaluation", Evaluation),
    ]
    for parent, model in models:
        for path, kind in _iterate_schema_leaves(
            get_json_schema(model), get_json_schema(model), parent
        ):
            types.setdefault(path, set()).add(kind)
    for summary_path in get_summary_field_types():
        types[summary_path] = {"number"}
    choices = {
        "agent.algorithm": tuple(get_algorithms()),
        "environment.name": tuple(BUILTIN_ENVIRONMENTS),
    }
    fields = [
        _build_json_field(path, kinds, choices.get(path, ()))
        for path, kinds in types.items()
        if path not in _UNSTORED_PATHS
        and not (path.startswith("environment.") and "array" in kinds)
    ]
    return {field.name: field for field in (*_COLUMN_FIELDS, *fields)}


@cache
def get_summary_field_types() -> Mapping[str, str]:
    """Return the JSON type of each number in a summary, by its path."""
    schema = get_json_schema(Summary)
    leaves = list(_iterate_schema_leaves(schema, schema, "summary"))
    for column in sorted(
        {name for algorithm in get_algorithms().values() for name in algorithm.columns}
    ):
        leaves += _iterate_schema_leaves(
            schema, get_json_schema(Estimate), f"summary.final_own.{column}"
        )
    return {path: kind for path, kind in leaves if kind in ("integer", "number")}


def _iterate_schema_leaves(root: Schema, schema: Schema, path: str) -> Iterator[tuple[str, str]]:
    """Yield each non-object path in `schema`, once for every type that it allows."""
    if "$ref" in schema:
        schema = root["$defs"][schema["$ref"].rpartition("/")[2]]
    for option in schema.get("anyOf", ()):
        yield from _iterate_schema_leaves(root, option, path)
    for key, child in schema.get("properties", {}).items():
        yield from _iterate_schema_leaves(root, child, join_path(path, key))
    if schema.get("type", "object") != "object":
        yield path, schema["type"]
