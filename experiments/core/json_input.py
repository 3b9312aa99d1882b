"""JSON from users, rejected where PostgreSQL could not store it."""

import re
from typing import Any

from agents.errors import FieldError, SpecError, join_path
from agents.text_input import MAX_DEPTH, MAX_DEPTH_MESSAGE, parse_json

_SURROGATE = re.compile("[\ud800-\udfff]")


def load_json(text: bytes | str) -> Any:
    data = parse_json(text)
    check_storable(data)
    return data


def check_storable(data: Any, path: tuple[str | int, ...] = ()) -> None:
    if isinstance(data, str):
        if "\0" in data or (not data.isascii() and _SURROGATE.search(data)):
            raise SpecError(FieldError(join_path(*path), "holds a NUL or a lone surrogate", data))
    elif isinstance(data, dict | list):
        if len(path) >= MAX_DEPTH:
            raise SpecError(FieldError(join_path(*path), MAX_DEPTH_MESSAGE))
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            if isinstance(key, str):
                check_storable(key, path)
            if isinstance(value, str | dict | list):
                check_storable(value, (*path, key))
