"""Text and JSON from users' files and requests. What is ambiguous or too large is rejected."""

import json
from collections import Counter
from typing import Any

import numpy as np

from agents.errors import FieldError, SpecError

MAX_DEPTH = 32
# The largest table has 1.6 million values, 900,000 keys and 200,000 objects.
MAX_VALUES = 2_000_000
MAX_KEYS = 1_000_000
MAX_CONTAINERS = 250_000
MAX_OBJECT_KEYS = 1_000
MAX_KEY_LENGTH = 1_000

# Each element is counted by one of these delimiters.
_ELEMENT_LIMITS = (
    ("lists and objects", b"[{", MAX_CONTAINERS),
    ("keys", b":", MAX_KEYS),
    ("values", b",[{", MAX_VALUES),
)
MAX_DEPTH_MESSAGE = f"lists and objects may nest at most {MAX_DEPTH} deep"


def decode_text(content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise SpecError(FieldError("", _describe_decode_error(error))) from None


def parse_json(text: bytes | str) -> Any:
    """NaN is let through, so that validation can name the field that holds it."""
    _check_counts(text.encode(errors="replace") if isinstance(text, str) else text)
    try:
        return json.loads(text, object_pairs_hook=_build_json_object)
    except RecursionError:
        raise SpecError(FieldError("", f"not valid JSON: {MAX_DEPTH_MESSAGE}")) from None
    except SpecError:
        raise
    except UnicodeDecodeError as error:
        raise SpecError(
            FieldError("", f"not valid JSON: {_describe_decode_error(error)}")
        ) from None
    except json.JSONDecodeError as error:
        excerpt = error.doc[error.pos : error.pos + 20].partition("\n")[0]
        raise SpecError(FieldError("", f"not valid JSON: {error}, at {excerpt!a}")) from None
    except ValueError as error:
        raise SpecError(FieldError("", f"not valid JSON: {error}")) from None


def _describe_decode_error(error: UnicodeDecodeError) -> str:
    line = error.object.count(b"\n", 0, error.start) + 1
    byte = error.object[error.start]
    return f"line {line}: byte 0x{byte:02x} is not UTF-8; save the file as UTF-8"


def _check_counts(text: bytes) -> None:
    """Before parsing, since three bytes of JSON can become seventy of Python."""
    if len(text) <= MAX_CONTAINERS:
        return
    unescaped = np.frombuffer(text.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    quoted = np.logical_xor.accumulate(unescaped == ord('"'))
    structure = unescaped[~quoted].tobytes()
    for element_name, delimiters, limit in _ELEMENT_LIMITS:
        if sum(map(structure.count, delimiters)) > limit:
            raise SpecError(FieldError("", f"JSON may hold at most {limit:,} {element_name}"))


def _build_json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(pairs) > MAX_OBJECT_KEYS:
        raise SpecError(FieldError("", f"an object may have at most {MAX_OBJECT_KEYS:,} keys"))
    if any(len(key) > MAX_KEY_LENGTH for key, _ in pairs):
        raise SpecError(FieldError("", f"a key may have at most {MAX_KEY_LENGTH:,} characters"))
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise SpecError(FieldError(key, "is given twice in one object"))
    return mapping
