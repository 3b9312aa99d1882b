"""Validate a typed or pasted maze layout, and normalize it to a canonical form."""

import re
import unicodedata
from statistics import mode

import numpy as np

from agents.environments.limits import MAX_CELLS, check_size
from agents.environments.model import Flags
from agents.errors import FieldError, SpecError

WALL, FLOOR, START, GOAL = "#", ".", "S", "G"
# The symbols of the classifier-system mazes, such as Woods2, where G is also a kind of food.
OBSTACLES, FOOD, CLASSIFIER_FLOOR = "OQT", "F", "*"
SYMBOLS_HELP = (
    "# wall, . or space floor, S start, G goal; or O Q T obstacles, . or * floor, F G food"
)
MAX_LAYOUT_LENGTH = 10 * MAX_CELLS  # Characters, including indentation and line ends.
_ROW_TEMPLATE, _COLUMN_TEMPLATE = "row {}", ", column {}"


def format_cell_position(row: int, column: int) -> str:
    """Format 0-based `row` and `column` as a 1-based position."""
    return _ROW_TEMPLATE.format(row + 1) + _COLUMN_TEMPLATE.format(column + 1)


def format_cell_positions(mask: Flags) -> list[str]:
    """Apply `format_cell_position` to each cell of `mask`, in row-major order."""
    rows, columns = (
        np.array([template.format(index + 1) for index in range(size)], object)[indices]
        for template, size, indices in zip(
            (_ROW_TEMPLATE, _COLUMN_TEMPLATE), mask.shape, mask.nonzero(), strict=True
        )
    )
    return (rows + columns).tolist()


def is_classifier_layout(layout: str) -> bool:
    """Whether `layout`, as written, uses the classifier-system symbols and has no start."""
    symbols = set(layout[:MAX_LAYOUT_LENGTH].upper())
    return START not in symbols and not symbols.isdisjoint(OBSTACLES + CLASSIFIER_FLOOR)


def merge_symbol_kinds(layout: str, symbols: str = OBSTACLES + FOOD) -> str:
    """Replace those of `symbols` that are obstacles with WALL, and FOOD with GOAL."""
    return layout.translate({ord(symbol): GOAL if symbol == FOOD else WALL for symbol in symbols})


def normalize_layout(layout: str | list[str]) -> str:
    """Rows of equal length, joined by line feeds.

    They hold only # . S G, unless the maze has several kinds of obstacle or of food.
    """
    chunks = [layout] if isinstance(layout, str) else layout
    check_size(sum(map(len, chunks)), MAX_LAYOUT_LENGTH, "characters")
    text = "\n".join(chunk.rstrip("\r\n") for chunk in chunks).removeprefix("\ufeff")
    # NFKC reverts substitutions by editors: no-break spaces, ＃ for #, … for three dots.
    lines = re.split(r"\r\n?|\n", unicodedata.normalize("NFKC", text))
    nonblank_indices = [index for index, line in enumerate(lines) if line.strip()]
    if not nonblank_indices:
        raise _build_layout_error("is empty")
    lines = lines[nonblank_indices[0] : nonblank_indices[-1] + 1]
    rows = [line.strip() for line in lines]
    check_size(sum(map(len, rows)), MAX_CELLS, "cells")
    _check_symbols(rows)
    _check_mixed_symbols([row.upper() for row in rows])
    _check_widths(rows)
    _check_spaces(lines, rows)
    normalized = "\n".join(rows).upper().replace(" ", FLOOR).replace(CLASSIFIER_FLOOR, FLOOR)
    for kinds in (OBSTACLES, FOOD + GOAL):
        if sum(kind in normalized for kind in kinds) == 1:
            normalized = merge_symbol_kinds(normalized, kinds.replace(GOAL, ""))
    if GOAL not in normalized:
        last = format_cell_position(len(rows) - 1, len(rows[0]) - 1)
        raise _build_layout_error(
            f"has no goal: there is no G from {format_cell_position(0, 0)} to {last}"
        )
    if START not in normalized and FLOOR not in normalized:
        raise _build_layout_error("has nowhere to start: there is no S and no floor")
    return normalized


def _check_symbols(rows: list[str]) -> None:
    for index, row in enumerate(rows):
        if unknown := re.search(r"[^#. SGsgOQTFoqtf*]", row):
            raise _build_layout_error(
                f"{format_cell_position(index, unknown.start())}: unknown symbol {unknown[0]!a}"
            )


def _check_mixed_symbols(rows: list[str]) -> None:
    """Reject classifier-system symbols in layouts where they usually mean something else."""
    used = set().union(*rows)
    has_obstacles, has_plain_floor = not used.isdisjoint(OBSTACLES), not used.isdisjoint(". ")
    ambiguities = [
        (OBSTACLES, WALL in used, "is an obstacle only in a layout without '#'"),
        (
            CLASSIFIER_FLOOR,
            has_plain_floor or WALL in used or not (has_obstacles or FOOD in used),
            "is floor only in a layout of O, Q, T, F and G: write walls as '#' and floor as '.'",
        ),
        (
            FOOD,
            not (has_plain_floor or CLASSIFIER_FLOOR in used),
            "is food, and the layout has no floor: write floor as '.' and a goal as 'G'",
        ),
    ]
    for symbols, is_ambiguous, cause in ambiguities:
        for index, row in enumerate(rows if is_ambiguous else ()):
            if match := re.search(f"[{symbols}]", row):
                raise _build_layout_error(
                    f"{format_cell_position(index, match.start())}: {match[0]!a} {cause}"
                )


def _check_widths(rows: list[str]) -> None:
    width = mode(len(row) for row in rows if row)
    for index, row in enumerate(rows):
        if len(row) != width:
            raise _build_layout_error(
                f"{format_cell_position(index, min(len(row), width))}: ragged rows: "
                f"this row has {len(row)} cells and others have {width} "
                "(at the edge of the maze, write floor as '.')"
            )


def _check_spaces(lines: list[str], rows: list[str]) -> None:
    """Reject spaces that could be either floor or formatting."""
    if len(rows[0]) > 3 and not any(row[1::2].strip() for row in rows):
        raise _build_layout_error(
            f"{format_cell_position(0, 1)}: every second column is blank: "
            "remove the spaces between cells, or write floor as '.'"
        )
    if not any(" " in row for row in rows):
        return
    border = rows[0] + rows[-1] + "".join(row[0] + row[-1] for row in rows)
    indents = [len(line) - len(line.lstrip()) for line in lines]
    if set(merge_symbol_kinds(border.upper())) != {WALL} and len(set(indents)) > 1:
        raise _build_layout_error(
            f"{format_cell_position(indents.index(max(indents)), 0)}: "
            "the spaces before this row could be indentation or floor: "
            "at the edge of the maze, write floor as '.'"
        )


def _build_layout_error(message: str) -> SpecError:
    return SpecError(FieldError("", message, None, SYMBOLS_HELP))
