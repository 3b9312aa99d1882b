"""The base of every spec model, and the conversion of pydantic's errors to FieldError."""

import difflib
import hashlib
import json
from functools import cache
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from agents.errors import FieldError, SpecError, join_path

MAX_FIELD_ERRORS = 20
MAX_EXACT_INTEGER = 2**53
NULL_VALUE_MESSAGE = "has no value (null); give it one, or remove the key"

Schema = dict[str, Any]


class Strict(BaseModel):
    """Rejects unknown keys, NaN, strings for numbers and booleans for integers."""

    model_config = ConfigDict(
        strict=True, extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _convert_integral_floats(cls, data: Any) -> Any:
        """JSON has one kind of number: 1e3 trials are 1000, and -0.0 is 0."""
        if not isinstance(data, dict):
            return data
        return {
            key: int(value) if _is_integral_float(value) else value for key, value in data.items()
        }


def _is_integral_float(value: Any) -> bool:
    return isinstance(value, float) and value.is_integer() and abs(value) <= MAX_EXACT_INTEGER


def parse_model[M: BaseModel](model: type[M], data: Any, field_prefix: str = "") -> M:
    """Validate `data`, or raise a SpecError whose fields start with `field_prefix`."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        errors: dict[str, FieldError] = {}
        for details in error.errors(include_url=False):
            for field_error in _convert_error(details, get_json_schema(model)):
                errors.setdefault(
                    field_error.field, field_error
                )  # A union fails once for each member.
            if len(errors) >= MAX_FIELD_ERRORS:
                break
        raise SpecError(*errors.values()).prefix_fields(field_prefix) from None


def compute_content_hash(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def build_unknown_choice_error(field: str, value: Any, choices: list[str], noun: str) -> FieldError:
    """Return an error for the unknown `value` that suggests the closest of `choices`."""
    close_matches = difflib.get_close_matches(str(value)[:100].lower(), choices, n=1)
    hint = f"; did you mean {close_matches[0]!r}?" if close_matches else ""
    return FieldError(field, f"unknown {noun}{hint}", value, ", ".join(choices))


@cache
def get_json_schema(model: type[BaseModel]) -> Schema:
    return model.model_json_schema()


def describe_schema(schema: Schema) -> str:
    """Describe the values that `schema` allows."""
    if "const" in schema or "enum" in schema:
        return ", ".join(map(json.dumps, schema.get("enum") or [schema["const"]]))
    if "anyOf" in schema:
        return ", or ".join(map(describe_schema, schema["anyOf"]))
    noun = _TYPE_DESCRIPTIONS.get(schema.get("type", "object"), "an object")
    bounds = [
        template.format(schema[key])
        for key, template in _CONSTRAINT_TEMPLATES.items()
        if key in schema
    ]
    return f"{noun} {' and '.join(bounds)}".strip()


_TYPE_DESCRIPTIONS = {
    "integer": "an integer",
    "number": "a number",
    "string": "text",
    "boolean": "true or false",
    "array": "a list",
    "null": "null",
}
_CONSTRAINT_TEMPLATES = {
    "minimum": "≥ {}",
    "exclusiveMinimum": "> {}",
    "maximum": "≤ {}",
    "exclusiveMaximum": "< {}",
    "minLength": "of length ≥ {}",
    "maxLength": "of length ≤ {}",
    "minItems": "of length ≥ {}",
    "maxItems": "of length ≤ {}",
    "pattern": "matching {}",
}


def _convert_error(details: ErrorDetails, root: Schema) -> tuple[FieldError, ...]:
    location, value = details["loc"], details["input"]
    if details["type"] == "extra_forbidden":
        path, parent_schema = _resolve_location(root, location[:-1])
        keys = [
            key
            for option in list_union_members(root, parent_schema)
            for key in option.get("properties", ())
        ]
        unknown = build_unknown_choice_error(
            join_path(*path, location[-1]), location[-1], keys, "key"
        )
        return (FieldError(unknown.field, unknown.message, value, unknown.allowed),)
    path, schema = _resolve_location(root, location)
    field = join_path(*path)
    cause = details.get("ctx", {}).get("error")
    if isinstance(cause, SpecError):
        return cause.prefix_fields(field).problems
    allowed = describe_schema({"anyOf": list_union_members(root, schema)}) if schema else None
    if details["type"] == "missing":
        return (FieldError(field, "is required", None, allowed),)
    if value is None and field:
        return (FieldError(field, NULL_VALUE_MESSAGE, None, allowed),)
    if details["type"] in ("model_type", "dict_type"):
        return (FieldError(field, "should be an object", value, allowed),)
    message = str(cause) if cause else details["msg"].removeprefix("Input ")
    return (FieldError(field, message, value, allowed),)


def _resolve_location(
    root: Schema, location: tuple[str | int, ...]
) -> tuple[list[str | int], Schema]:
    """The user's path to an error, less pydantic's labels for union members, and its schema."""
    path: list[str | int] = []
    schema = root
    for segment in location:
        for option in list_union_members(root, schema):
            if isinstance(segment, int) and option.get("type") == "array":
                child = option.get("items", {})
            elif segment in option.get("properties", ()):
                child = option["properties"][segment]
            elif isinstance(option.get("additionalProperties"), dict):
                child = option["additionalProperties"]
            else:
                continue
            path.append(segment)
            schema = child
            break
    return path, schema


def list_union_members(root: Schema, schema: Schema) -> list[Schema]:
    """The members of a union, or else the schema alone, with references followed."""
    if "$ref" in schema:
        return list_union_members(root, root["$defs"][schema["$ref"].rpartition("/")[2]])
    options = schema.get("anyOf") or schema.get("oneOf")
    return (
        [leaf for option in options for leaf in list_union_members(root, option)]
        if options
        else [schema]
    )
