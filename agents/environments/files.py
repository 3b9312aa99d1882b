"""Parse an uploaded file into an environment definition."""

import re
from pathlib import PurePath
from typing import Any

from agents.environments.catalog import resolve
from agents.environments.limits import MAX_TEXT_LENGTH, check_size
from agents.environments.maze.layout import is_classifier_layout
from agents.errors import FieldError, SpecError
from agents.text_input import decode_text, parse_json

# The maze options under which the classifier-system literature reports its results.
CLASSIFIER_OPTIONS = {"moves": 8, "sensor": "walls8", "wrap": True}

_UNSUPPORTED_SUFFIXES = {
    (".gz", ".xz", ".bz2", ".zip", ".zst"): "the file is compressed; unpack it first",
    (".pomdpx",): "POMDPX is not supported; convert the file to Cassandra's .POMDP format",
}


def parse_environment_file(
    filename: str, content: bytes, options: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Return the validated definition in a maze layout, a .POMDP file or a JSON file.

    `options` are merged before validation: some mazes are connected only with `moves` or `wrap`.
    """
    check_size(len(content), MAX_TEXT_LENGTH, "bytes")
    suffix = PurePath(filename).suffix.lower()
    for suffixes, message in _UNSUPPORTED_SUFFIXES.items():
        if suffix in suffixes:
            raise SpecError(FieldError("", message))
    if b"\0" in content:
        raise SpecError(FieldError("", "the file is not plain text; save it as UTF-8"))
    if suffix == ".json" or re.match(rb"(?:\xef\xbb\xbf)?\s*+\{", content):
        data = _read_json(content)
    elif suffix in (".pomdp", ".mdp") or re.search(rb"states\s*+:", content):
        data = _read_pomdp(content)
    else:
        data = _read_maze(content)
    return resolve(data | (options or {})).definition()


def extract_definition(data: dict[str, Any]) -> dict[str, Any]:
    """The `definition` of an environment as the API returns it. Other data is unchanged."""
    definition = data.get("definition")
    return definition if isinstance(definition, dict) else data


def _read_json(content: bytes) -> dict[str, Any]:
    data = parse_json(content)
    if not isinstance(data, dict):
        raise SpecError(FieldError("", "the file's JSON should be an object"))
    return {"kind": "table"} | data if "transitions" in data else extract_definition(data)


def _read_pomdp(content: bytes) -> dict[str, Any]:
    # Old files have Latin-1 in their comments, where a replaced character does no harm.
    decode_text(re.sub(rb"#[^\r\n]*+", b"", content))
    return {"kind": "pomdp", "text": content.decode("utf-8-sig", errors="replace")}


def _read_maze(content: bytes) -> dict[str, Any]:
    layout = decode_text(content)
    options = CLASSIFIER_OPTIONS if is_classifier_layout(layout) else {}
    return {"kind": "maze", "layout": layout, **options}
