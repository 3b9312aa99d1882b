"""What a learner must declare, so that the API, the form and the stored results can follow it."""

import re
from collections.abc import Iterator
from typing import Any, Literal

from agents.errors import SpecError, join_path
from agents.learners.base import AgentParameters, Learner
from agents.validation import Schema, Strict, get_json_schema, parse_model

MAX_COLUMNS = 16
MAX_NAME_LENGTH = 40
_NAME_PATTERN = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]+)*")
_NAME_RULE = f"up to {MAX_NAME_LENGTH} lower-case letters, digits and single underscores"
# Tables and metrics of results use these.
RESERVED_COLUMN_PATTERN = re.compile(
    "trial|episode|steps|return|truncated|reward_per_step|success(_rate)?|own|experiment"
    "|evaluation_.*"
)
_LOWER_BOUND_KEYS = {"minimum", "exclusiveMinimum"}
_UPPER_BOUND_KEYS = {"maximum", "exclusiveMaximum"}


def find_declaration_errors(name: str, learner: Any) -> Iterator[str]:
    """Yield the reasons why `learner` cannot be registered as `name`."""
    if not (isinstance(learner, type) and issubclass(learner, Learner)):
        yield "it is not a subclass of agents.learners.Learner"
        return
    if not _is_valid_name(name):
        yield f"its name must be {_NAME_RULE}"
    if learner.act is Learner.act:
        yield "it has no `act` method"
    if not learner.__doc__:
        yield "it needs a docstring, which describes it to users"
    yield from _find_column_errors(learner.columns)
    yield from _find_parameter_errors(name, getattr(learner, "Parameters", None))


def _is_valid_name(name: Any) -> bool:
    return (
        isinstance(name, str)
        and len(name) <= MAX_NAME_LENGTH
        and bool(_NAME_PATTERN.fullmatch(name))
    )


def _find_column_errors(columns: Any) -> Iterator[str]:
    if not isinstance(columns, tuple) or len(columns) > MAX_COLUMNS:
        yield f'`columns` must be a tuple of at most {MAX_COLUMNS} names, such as ("error",)'
        return
    for index, column in enumerate(columns):
        if not _is_valid_name(column):
            yield f"the column {column!r} must be named with {_NAME_RULE}"
        elif RESERVED_COLUMN_PATTERN.fullmatch(column) or column in columns[:index]:
            yield f"the column name {column!r} is taken"


def _find_parameter_errors(name: str, model: Any) -> Iterator[str]:
    if not (isinstance(model, type) and issubclass(model, AgentParameters)):
        yield "its `Parameters` must be a subclass of agents.learners.AgentParameters"
        return
    for key, value in Strict.model_config.items():
        if model.model_config.get(key) != value:
            yield f"its `Parameters` must keep the setting {key}={value!r}"
    tag = model.model_fields["algorithm"]
    if (tag.annotation, tag.default) != (Literal[name], name):
        yield f'its `Parameters` need `algorithm: Literal["{name}"] = "{name}"`, as its entry point'
        return
    schema = get_json_schema(model)
    yield from _find_unbounded_parameters(schema, schema, "")
    for key, field in schema.get("properties", {}).items():
        if key not in AgentParameters.model_fields and "description" not in field:
            yield f"the parameter {key} needs a docstring on the line below it"
    try:
        stored = parse_model(model, {"algorithm": name}).model_dump(mode="json")
        parse_model(model, stored)
    except SpecError as error:
        yield f"every parameter needs a default that is valid as JSON ({error})"
    else:
        for key in model.model_fields.keys() - stored.keys():
            yield f"the parameter {key} must be stored: it cannot be excluded or renamed"


def _find_unbounded_parameters(
    root: Schema, schema: Schema, path: str, visited_references: str = ""
) -> Iterator[str]:
    if reference := schema.get("$ref"):
        if reference in visited_references.split():
            yield f"the parameter {path} can be nested without end"
            return
        schema, visited_references = (
            root["$defs"][reference.rpartition("/")[2]],
            f"{visited_references} {reference}",
        )
    json_type, keys = schema.get("type"), schema.keys()
    if options := schema.get("anyOf") or schema.get("oneOf"):
        for option in options:
            yield from _find_unbounded_parameters(root, option, path, visited_references)
    elif json_type in ("boolean", "null") or keys & {"const", "enum"}:
        return
    elif json_type in ("integer", "number"):
        if not (keys & _LOWER_BOUND_KEYS and keys & _UPPER_BOUND_KEYS):
            yield f"the parameter {path} needs both bounds, as in Field(ge=0, le=1)"
    elif json_type in ("string", "array"):
        if not keys & {"maxLength", "maxItems"}:
            yield f"the parameter {path} needs a max_length"
        if json_type == "array":
            yield from _find_unbounded_parameters(
                root, schema.get("items", {}), f"{path}[]", visited_references
            )
    elif schema.get("additionalProperties") is False:
        for key, field in schema.get("properties", {}).items():
            yield from _find_unbounded_parameters(
                root, field, join_path(path, key), visited_references
            )
    else:
        yield f"the parameter {path} must be a number, text, a Literal, a list or a Strict model"
