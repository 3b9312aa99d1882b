"""YAML 1.2, in which `1e-3` is a number and `no` is a word."""

import re
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError

from argand.errors import InputError

_MULTILINE_KEYS = ("layout", "text")  # Their lines matter, and may begin with "#".
_SPECIAL_SPACE = "[\xa0\u2007\u202f\u3000]"  # YAML reads these as letters.
_SPECIAL_SPACE_MESSAGE = "has a no-break space, as from a web page. Type a plain one"
# In indentation, after a list item's dash, or around a key's colon.
_SPECIAL_SPACE_IN_SYNTAX = re.compile(rf"^(?:[ -]*+|[ -]*+[\w.-]++ *+: *+){_SPECIAL_SPACE}")


class _Constructor(SafeConstructor):
    def flatten_mapping(self, node: MappingNode) -> None:
        """Checked here because the library lets a repeated key pass beside a merge (`<<`)."""
        if not getattr(node, "merge", None):
            seen_keys = set()
            for key, value in node.value:
                if not isinstance(key, ScalarNode):
                    raise _build_node_error(key, "a key should be a word")
                if re.search(f"(^|:){_SPECIAL_SPACE}|{_SPECIAL_SPACE}$", key.value):
                    raise _build_node_error(key, _SPECIAL_SPACE_MESSAGE)
                if _is_collapsed_block(key, value):
                    raise _build_node_error(value, _SPECIAL_SPACE_MESSAGE)
                if key.value in seen_keys:
                    raise _build_node_error(key, f'the key "{key.value}" is repeated')
                seen_keys.add(key.value)
                if key.value.rpartition(".")[2] in _MULTILINE_KEYS and _loses_lines(key, value):
                    raise _build_node_error(
                        key, f"write `{key.value}: |`, or YAML drops and joins its lines"
                    )
        super().flatten_mapping(node)


# A name such as 2027-01-02 stays as it was typed.
_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def parse_yaml(content: bytes) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        documents = [document for document in yaml.load_all(content) if document is not None]
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = ", ".join(filter(None, (error.context, error.problem)))
        if line := _find_special_space(content, mark.line + 1):
            raise InputError(f"line {line}: {_SPECIAL_SPACE_MESSAGE}") from None
        if "'`'" in problem:
            problem += " (remove the ``` lines around the spec)"
        elif "'\\t'" in problem:
            problem += " (indent with spaces, not tabs)"
        elif re.search(rb"layout: *\r?\n", content):
            problem += " (write `layout: |` above a maze's lines)"
        elif "mapping values" in problem:
            problem += " (check the indentation, and quote a value that contains ': ')"
        raise InputError(f"line {mark.line + 1}, column {mark.column + 1}: {problem}") from None
    except ReaderError as error:
        raise InputError(f"is not UTF-8 text ({error.reason}, at {error.position})") from None
    except (KeyError, TypeError, AssertionError) as error:  # As from `!!bool maybe`.
        raise InputError(f"a value does not fit its tag: {error}") from None
    except YAMLError as error:
        raise InputError(str(error)) from None
    if len(documents) > 1:
        raise InputError("holds several documents. Make them the `variants` of one study")
    return documents[0] if documents else None


def _find_special_space(content: bytes, error_line: int) -> int | None:
    """The number of the last line up to `error_line` whose syntax has a no-break space."""
    lines = content.decode("utf-8-sig", errors="replace").splitlines()[:error_line]
    numbers = [
        number for number, line in enumerate(lines, 1) if _SPECIAL_SPACE_IN_SYNTAX.match(line)
    ]
    return max(numbers, default=None)


def _is_collapsed_block(key: Node, value: Node) -> bool:
    """Whether a nested mapping or list was read as one string because of a no-break space."""
    return (
        isinstance(value, ScalarNode)
        and not value.style
        and value.start_mark.line > key.start_mark.line
        and key.value not in ("notes", *_MULTILINE_KEYS)
        and bool(_SPECIAL_SPACE_IN_SYNTAX.match(value.value))
    )


def _loses_lines(key: Node, value: Node) -> bool:
    if not isinstance(value, ScalarNode) or value.style in ("|", '"', "'"):
        return False
    return not value.value or value.end_mark.line > key.start_mark.line


def _build_node_error(node: Node, message: str) -> InputError:
    return InputError(f"line {node.start_mark.line + 1}: {message}")
