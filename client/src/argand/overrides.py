"""Changes to a spec by dotted path, such as `agent.alpha=0.1`."""

import re
from collections.abc import Mapping
from typing import Any

from argand.errors import InputError
from argand.files import FilePath
from argand.specs import METADATA_KEYS, STUDY_KEYS, Spec, convert_to_study, is_study, load_spec

_STUDY_TOP_LEVEL_KEYS = (*METADATA_KEYS, *STUDY_KEYS)
_DOTTED_KEY_SECTIONS = (["grid"], ["random", "parameters"])
_TEXT_FIELDS = ("name", "notes", "layout", "text")


def parse_override(assignment: str) -> tuple[str, Any]:
    """The value is YAML if it is one word, a list, an object or quoted, and otherwise text."""
    from argand import yaml_input

    path, equals, text = assignment.partition("=")
    if not equals:
        raise InputError(f"--set {assignment}: should be PATH=VALUE, such as agent.alpha=0.1")
    path = path.strip()
    is_yaml = re.fullmatch(r"""\s*([\[{"'].*|[-+.]?\w[\w.+-]*\s*)""", text, re.DOTALL)
    if not is_yaml or path.rpartition(".")[2] in _TEXT_FIELDS:
        return path, text
    try:
        return path, yaml_input.parse_yaml(text.encode(errors="surrogateescape"))
    except InputError as error:
        raise InputError(f"--set {path}: {error}") from None


def apply_overrides(source: Mapping[str, Any] | FilePath, changes: Mapping[str, Any]) -> Spec:
    """Return a copy of `source` with `changes`. In a study, experiment paths refer to `base`."""
    spec, changes = load_spec(source), load_spec(changes)
    in_study = is_study(spec) or any(path.partition(".")[0] in STUDY_KEYS for path in changes)
    if in_study:
        spec = convert_to_study(spec)
    for path, value in changes.items():
        parts = path.split(".")
        if not all(parts):
            raise InputError(f'"{path}" is not a path such as agent.alpha')
        if in_study and parts[0] not in _STUDY_TOP_LEVEL_KEYS:
            _reject_varied_path(spec, path)
            parts.insert(0, "base")
        _set_path(spec, parts, value)
    return spec


def _set_path(spec: Spec, parts: list[str], value: Any) -> None:
    parent, start = spec, 0
    while True:
        # A study's keys may have dots in them: use the longest existing key.
        ends = [end for end in range(len(parts), start, -1) if ".".join(parts[start:end]) in parent]
        end = ends[0] if ends else start + 1
        if parts[:start] in _DOTTED_KEY_SECTIONS and not isinstance(
            parent.get(".".join(parts[start:end])), dict
        ):
            end = len(parts)
        key = ".".join(parts[start:end])
        if end == len(parts):
            parent[key] = value
            return
        if parent.get(key) is None:
            parent[key] = {}
        if not isinstance(parent[key], dict):
            parent_path = ".".join(parts[:end])
            raise InputError(f"{'.'.join(parts)}: {parent_path} has no keys. Set the whole of it")
        parent, start = parent[key], end


def _reject_varied_path(study: Spec, path: str) -> None:
    """Raise InputError if `study` varies `path`, since setting it in `base` has no effect."""

    def sets_path(layer: Any) -> bool:
        first, _, rest = path.partition(".")
        if not isinstance(layer, dict):
            return False
        inner = layer.get(first)
        options = inner if isinstance(inner, list) else [inner]
        return path in layer or all(
            isinstance(option, dict) and rest in option for option in options
        )

    random, variants = study.get("random"), study.get("variants")
    if sets_path(study.get("grid")):
        varied_path = f"grid.{path}"
    elif isinstance(random, dict) and sets_path(random.get("parameters")):
        varied_path = f"random.parameters.{path}"
    elif variants and isinstance(variants, dict) and all(map(sets_path, variants.values())):
        varied_path = f"variants.NAME.{path}"
    else:
        return
    raise InputError(f"{path}: the study varies this. Set {varied_path} instead")
