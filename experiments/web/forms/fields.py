"""Form fields derived from the JSON schema of a parameter model."""

import csv
import json
import math
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from agents.errors import SpecError, join_path
from agents.validation import Schema, describe_schema, get_json_schema, list_union_members
from experiments.core import json_input
from experiments.web.forms.curl import format_json

ABSENT: Any = object()
ORIGINAL_PREFIX = "original:"

_MAX_SINGLE_LINE_LENGTH = 500  # Text that may be longer gets a textarea.
_MAX_EDITABLE_LENGTH = 200_000  # Characters. A browser lays out a longer text too slowly.
_AUTOMATIC_IF_NULL = ("max_steps", "agent.reward_offset", "environment.discount")


@dataclass
class FormField:
    """An input whose name is the API's path for its value and its errors.

    A blank field is left out of the request, and any other is sent, even if it equals the default.
    """

    name: str
    schemas: list[Schema]  # The alternatives that its schema allows.
    help: str = ""
    default: Any = ABSENT
    text: str = ""
    error: str = ""
    label: str = ""
    original: Any = ABSENT  # The stored value, which is sent for as long as its text is unedited.
    resolved: Any = ABSENT  # The value that validation gave to an automatic field.
    is_overridden: bool = False  # Whether every experiment of a study has its own value.

    def __post_init__(self) -> None:
        self.label = self.label or self.key

    @property
    def key(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def types(self) -> set[str]:
        """The JSON types that it allows, apart from null and keywords such as "auto"."""
        return {
            option.get("type", "object")
            for option in self.schemas
            if not option.keys() & {"const", "enum"}
        } - {"null"}

    @property
    def is_nullable(self) -> bool:
        return any(option.get("type") == "null" for option in self.schemas)

    @property
    def is_automatic(self) -> bool:
        """Whether its default depends on the environment or the learner."""
        if self.default is None:
            return self.name in _AUTOMATIC_IF_NULL
        return self.name == "agent.gamma" or self.default == "auto"

    @property
    def choices(self) -> list[str]:
        if not self.types <= {"boolean"}:
            return []
        values = [None] * self.is_nullable + [False, True] * bool(self.types)
        for option in self.schemas:
            values += [option["const"]] if "const" in option else option.get("enum", [])
        return list(map(self.format_value, values))

    @property
    def widget(self) -> str:
        if self.choices:
            return "select"
        if self.key == "layout":
            return "maze"
        if self.types <= {"integer", "number"}:
            return "number"
        if self.key == "tags":
            return "line"
        if "string" in self.types:
            max_length = max(option.get("maxLength", math.inf) for option in self.schemas)
            return "line" if max_length <= _MAX_SINGLE_LINE_LENGTH else "text"
        return "json"

    @property
    def allowed(self) -> str:
        return describe_schema({"anyOf": self.schemas})

    @property
    def default_text(self) -> str:
        return self.format_value(self.default)

    @property
    def placeholder(self) -> str:
        """What applies while the field is blank."""
        if self.is_overridden:
            return "varies"
        if not self.is_automatic:
            return self.default_text
        return (
            "automatic"
            if self.resolved is ABSENT
            else f"automatic: {self.format_value(self.resolved)}"
        )

    @property
    def is_blank(self) -> bool:
        return not self.text.strip()

    @property
    def is_large(self) -> bool:
        """Whether it is an environment's content that is too long for a text area."""
        return self.name.startswith("environment.") and len(self.text) > _MAX_EDITABLE_LENGTH

    @property
    def line_count(self) -> int:
        return len(self.text.splitlines())

    @property
    def original_json(self) -> str:
        return "" if self.original is ABSENT else json.dumps(self.original)

    def format_value(self, value: Any) -> str:
        if value is ABSENT:
            return ""
        if isinstance(value, str):
            return value
        if self.key == "tags" and isinstance(value, list):
            return format_comma_list(list(map(str, value)))
        if isinstance(value, float):
            return repr(value).removesuffix(".0")
        return format_json(value)

    def normalize_text(self, text: str) -> str:
        """Change line breaks as this field's HTML control does."""
        return re.sub(r"\r\n?|\n", "" if self.widget == "line" else "\n", text)

    def has_text(self, text: str) -> bool:
        return self.normalize_text(self.text) == self.normalize_text(text)

    def set_value(self, value: Any) -> None:
        """Show `value`, and keep it in `original` if parsing its text would give another."""
        self.text, self.original = self.format_value(value), ABSENT
        with suppress(SpecError):
            parsed = self.parse_value()
            if parsed == value or (parsed is ABSENT and value == self.default):
                return
        self.original = value

    def parse_value(self) -> Any:
        """Return the JSON value of `text`, or ABSENT. Validation is left to the model."""
        if self.original is not ABSENT and self.has_text(self.format_value(self.original)):
            return self.original
        text = self.normalize_text(self.text)
        json_input.check_storable(text)
        if self.is_blank:
            return ABSENT
        if self.is_nullable and text.strip() == "null":
            return None
        if self.key == "tags":
            return parse_comma_list(text)
        if "string" in self.types:
            return text
        if self.widget == "json":
            return json_input.load_json(text)
        is_keyword = any(
            text in schema.get("enum", [schema.get("const")]) for schema in self.schemas
        )
        return text if is_keyword else parse_scalar(text)


def build_fields(
    model: type[BaseModel],
    prefix: str = "",
    *,
    only: Collection[str] | None = None,
    exclude: Collection[str] = (),
) -> list[FormField]:
    root = get_json_schema(model)
    return [
        FormField(
            join_path(prefix, key),
            list_union_members(root, schema),
            schema.get("description", ""),
            schema.get("default", ABSENT),
        )
        for key, schema in root["properties"].items()
        if key not in exclude and (only is None or key in only)
    ]


def bind_fields(fields: list[FormField], texts: Mapping[str, str]) -> list[FormField]:
    for field in fields:
        field.text, field.original = texts.get(field.name, ""), ABSENT
        if original_json := texts.get(ORIGINAL_PREFIX + field.name):
            field.original = json_input.load_json(original_json)
    return fields


def parse_scalar(text: str) -> Any:
    """Parse `text` as a number, true, false or null; return any other text stripped."""
    text = text.strip()
    for number_type in (int, float):
        with suppress(ValueError, OverflowError):
            if math.isfinite(value := number_type(text.replace("−", "-"))):
                return value
    return {"true": True, "false": False, "null": None}.get(text.lower(), text)


def parse_comma_list(text: str) -> list[str]:
    """Split `text` at commas. An item that contains a comma is in double quotes."""
    line = " ".join(text.splitlines())[: csv.field_size_limit()]
    return [
        word.strip() for word in next(csv.reader([line], skipinitialspace=True)) if word.strip()
    ]


def format_comma_list(words: list[str]) -> str:
    quoted = (
        '"' + word.replace('"', '""') + '"' if "," in word or '"' in word else word
        for word in words
    )
    return ", ".join(quoted)
