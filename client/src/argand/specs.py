"""Load specs from files and dictionaries. The lab validates their contents."""

import json
import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from argand.errors import InputError
from argand.files import FilePath

MAX_BYTES = 32 * 2**20
MAX_VALUES = 5_000_000
MAX_DEPTH = 50
METADATA_KEYS = ("name", "tags", "notes")
STUDY_KEYS = ("base", "variants", "grid", "random")

Spec = dict[str, Any]


def is_study(spec: Mapping[str, Any]) -> bool:
    return any(key in spec for key in STUDY_KEYS)


def convert_to_study(spec: Spec) -> Spec:
    """An experiment becomes the base of a study that varies nothing."""
    if is_study(spec):
        return spec
    metadata = {key: value for key, value in spec.items() if key in METADATA_KEYS}
    return {
        **metadata,
        "base": {key: value for key, value in spec.items() if key not in METADATA_KEYS},
    }


def load_spec(source: Mapping[str, Any] | FilePath) -> Spec:
    """Return a spec that shares no object with `source`. The path "-" is standard input."""
    if isinstance(source, Mapping):
        return json.loads(encode_json(source))
    try:
        spec = _parse_content(_read_source(source), is_json=Path(source).suffix.lower() == ".json")
        if not isinstance(spec, dict):
            raise InputError("should hold the keys of a spec, such as `environment` and `agent`")
        return json.loads(encode_json(spec))
    except RecursionError:
        raise InputError(f"{source}: is nested too deeply") from None
    except OSError as error:
        raise InputError(f"{source}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{source}: {error}") from None


def encode_json(data: Any) -> bytes:
    """Encode `data`, converting NumPy values, ranges and tuples to their JSON equivalents."""
    value_count = 0

    def convert_value(value: Any, path: tuple[str, ...]) -> Any:
        nonlocal value_count
        value_count += len(value) // 8 + 1 if isinstance(value, str) else 1
        if (
            value_count > MAX_VALUES or len(path) > MAX_DEPTH
        ):  # YAML's aliases can expand without end.
            raise InputError(f"a spec has at most {MAX_VALUES:,} values, in {MAX_DEPTH} levels")
        if hasattr(value, "tolist"):
            value = value.tolist()
        if isinstance(value, Mapping):
            pairs = [
                (str(key), convert_value(element, (*path, str(key))))
                for key, element in value.items()
            ]
            return _build_unique_dict(pairs)
        if isinstance(value, list | tuple | range):
            return [
                convert_value(element, (*path, str(index))) for index, element in enumerate(value)
            ]
        is_finite = isinstance(value, float) and abs(value) < float("inf")
        if is_finite or value is None or isinstance(value, str | int):
            return value
        raise InputError(f"{'.'.join(path)}: JSON has no such value as {value!r:.60}")

    return json.dumps(convert_value(data, ()), separators=(",", ":")).encode()


def _read_source(source: FilePath) -> bytes:
    if source == "-":
        content = sys.stdin.buffer.read(MAX_BYTES + 1)
    else:
        with Path(source).expanduser().open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise InputError(f"is larger than {MAX_BYTES // 2**20} MiB")
    return content


def _parse_content(content: bytes, is_json: bool) -> Any:
    if not content.strip():
        raise InputError("is empty")
    if not is_json:
        from argand.yaml_input import parse_yaml

        return parse_yaml(content)
    try:
        return json.loads(content, object_pairs_hook=_build_unique_dict)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line}: is not UTF-8 text. Save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        excerpt = error.doc[error.pos : error.pos + 20].partition("\n")[0]
        raise InputError(
            f"line {error.lineno}, column {error.colno}: {error.msg}, at {excerpt!r}. "
            "JSON allows no comments, trailing commas or text around it"
        ) from None


def _build_unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(merged := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f'the key "{key}" is repeated')
    return merged
