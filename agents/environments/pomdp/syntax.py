"""The grammar of a .POMDP file, and its statements in the order of the text."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from agents.environments.arrays import Integers
from agents.environments.limits import MAX_STATEMENTS
from agents.environments.model import Floats

# Line breaks are insignificant, so a list of names ends before a word that a colon follows.
# Every repetition is possessive: no text makes a pattern backtrack.
DECLARATION_KEYWORD = (
    r"(?:discount|values|states|actions|observations|start(?:\s++(?:in|ex)clude)?)\s*+:"
)
WORDS = r"(?:(?!start\s++(?:in|ex)clude\s*+:)[^\s:]++(?!\s*+:)\s*+)++"
INDICES = r"(?:\s*+:\s*+(?:[^\s:*]++|\*))++"
UNSIGNED = r"(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][-+]?+[0-9]++)?"
NUMBER = rf"(?:[-+]\s*+)?{UNSIGNED}"
SPACED_NUMBERS = rf"(?:{NUMBER}(?:\s++|\Z))++"
NUMBERS = rf"(?:{NUMBER}(?:\s++|\Z|(?=[-+]\s*+\.?[0-9])))++"  # A sign also separates.
FILL = r"(?:uniform|identity|reset)(?!\S)"
VALUES = rf"(?P<numbers>{NUMBERS})|(?P<fill>{FILL})\s*+"
STATEMENT = rf"""
    (?P<table>[TOR]) (?P<indices>{INDICES}) \s*+ (?:{VALUES})?
  | (?P<keyword>{DECLARATION_KEYWORD}) \s*+ (?P<words>{WORDS})?
  | (?P<stray>\S)
"""
DETACHED_SIGN = r"([-+])(\s++)"  # The format allows "- 1".
ENTRY_BATCH_SIZE = 4096

_VALUES = re.compile(VALUES)
_LITERAL = re.compile(rf"[-+\s]*+({UNSIGNED})")


class Entry(NamedTuple):
    """A T, O or R statement. `start` and `end` are positions in the text."""

    table: str
    indices: str  # Each follows its colon.
    numbers: str | None
    fill: str | None
    start: int
    end: int

    def split_indices(self, text: str, indices_length: int, values_offset: int) -> Entry | None:
        """This entry with its values starting at `indices[values_offset]`, if they parse there."""
        indices_start = self.start + len(self.table)
        if not (values := _VALUES.fullmatch(text, indices_start + values_offset, self.end)):
            return None
        return self._replace(
            indices=self.indices[:indices_length], numbers=values["numbers"], fill=values["fill"]
        )


class TextSpan(NamedTuple):
    text: str
    position: int


class Declaration(NamedTuple):
    head: TextSpan
    body: TextSpan


class PomdpParseError(Exception):
    """An error at `position` in the text; `position` is None if something is missing."""

    def __init__(self, position: int | None, cause: str) -> None:
        super().__init__(cause)
        self.position = position


def strip_comments(text: str) -> str:
    return re.sub(r"#.*", "", text)


def iter_statements(text: str) -> Iterator[Declaration | list[Entry]]:
    """Yield each declaration, and batches of T, O and R entries. `text` must have no comments."""
    _check_count(text)
    entries: list[Entry] = []
    declaration = None
    for match in re.finditer(STATEMENT, text, re.VERBOSE):
        if match.lastgroup == "stray":
            # Skip the truncated last entry: the stray token explains the error better.
            if entries[:-1]:
                yield entries[:-1]
            word = text[match.start() : match.start() + 30].split()[0]
            expected = "a number, or a statement such as 'states:' or 'T: action'"
            raise PomdpParseError(match.start(), f"did not expect {word!a} here, but {expected}")
        if declaration or len(entries) == ENTRY_BATCH_SIZE or (entries and not match["table"]):
            yield declaration or entries
            declaration, entries = None, []
        if match["table"]:
            table, indices, numbers, fill = match.group("table", "indices", "numbers", "fill")
            entries.append(Entry(table, indices, numbers, fill, *match.span()))
        else:
            head, body = (
                TextSpan(match[group] or "", match.start(group)) for group in ("keyword", "words")
            )
            declaration = Declaration(head, body)
    if last := declaration or entries:
        yield last


def _check_count(text: str) -> None:
    if sum(map(text.count, "TOR")) <= MAX_STATEMENTS:
        return
    if excess := next(islice(re.finditer(f"[TOR]{INDICES}", text), MAX_STATEMENTS, None), None):
        raise PomdpParseError(
            excess.start(), f"too large: the limit is {MAX_STATEMENTS:,} statements"
        )


def parse_numbers(text: str) -> tuple[Floats, Integers]:
    """Return the values of the numbers in `text`, and the offset of each."""
    text = re.sub(DETACHED_SIGN, r"\2\1", text)
    # The only non-ASCII characters are white space, which becomes "?".
    codes = np.frombuffer(text.encode("ascii", "replace"), np.uint8)
    is_nonblank = (codes > ord(" ")) & (codes != ord("?"))
    codes = np.where(is_nonblank, codes, ord(" "))
    previous = np.concatenate([[np.uint8(ord(" "))], codes[:-1]])
    follows_digit = (previous >= ord(".")) & (previous <= ord("9"))
    is_separating_sign = follows_digit & ((codes == ord("-")) | (codes == ord("+")))
    starts = np.flatnonzero((is_nonblank & (previous == ord(" "))) | is_separating_sign)
    spaced = np.insert(codes, np.flatnonzero(is_separating_sign), ord(" "))
    return np.fromstring(spaced.tobytes(), sep=" "), starts


def get_literals(text: str, positions: Integers) -> Iterator[str]:
    """Yield the unsigned literal at each position, or an exact placeholder for a keyword."""
    for position in positions.tolist():
        yield match[1] if (match := _LITERAL.match(text, position)) else "1e-99"
