"""A request as a command to paste into a shell."""

import json
import shlex
from typing import Any

_MAX_INLINE_WIDTH = 40


def format_curl_command(method: str, url: str, body: Any) -> str:
    """The body goes in a quoted here-document, where the shell interprets nothing at any length.

    No line of JSON can equal the delimiter.
    """
    method_option = "" if method == "POST" else f"-X {method} "
    return (
        f"curl {method_option}{shlex.quote(url)} \\\n"
        '  -H "Authorization: Bearer $ARGAND_TOKEN" \\\n'
        "  -H 'Content-Type: application/json' \\\n"
        f"  --data-binary @- <<'JSON'\n{format_json(body)}\nJSON\n"
    )


def format_json(value: Any, indent: str = "") -> str:
    """Format `value` with one key per line, except in objects that fit on a line."""
    line = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, dict) or len(line) <= _MAX_INLINE_WIDTH:
        return line
    inner_indent = indent + "  "
    entries = (
        f"{inner_indent}{format_json(key)}: {format_json(item, inner_indent)}"
        for key, item in value.items()
    )
    return "{\n" + ",\n".join(entries) + f"\n{indent}}}"
