"""Parse a .POMDP file: validate the order of its declarations, then read its tables."""

from dataclasses import dataclass

import numpy as np

from agents.environments import limits
from agents.environments.label_index import LabelIndex
from agents.environments.model import Floats
from agents.environments.pomdp import preamble
from agents.environments.pomdp.syntax import Declaration, PomdpParseError, iter_statements
from agents.environments.pomdp.table_parser import TableParser
from agents.environments.pomdp.wildcard_table import WildcardTable


@dataclass(frozen=True)
class PomdpFile:
    text: str  # Without comments. The positions in the tables refer to it.
    states: LabelIndex
    actions: LabelIndex
    observations: LabelIndex | None  # None in an MDP.
    start: Floats
    reward_sign: int
    transitions: WildcardTable  # [action, state, next state]
    emissions: WildcardTable  # [action, next state, observation]
    rewards: WildcardTable  # [action, state, next state, observation]


def parse_pomdp(text: str) -> PomdpFile:
    """`text` must have no comments. Raises PomdpParseError."""
    parser = _PomdpParser(text)
    for statement in iter_statements(text):
        if isinstance(statement, Declaration):
            parser.read_declaration(statement)
        else:
            parser.end_preamble(statement[0].start).read_entries(statement)
    label_indexes, tables = parser.label_indexes, parser.end_preamble(None)
    return PomdpFile(
        text,
        label_indexes["states"],
        label_indexes["actions"],
        label_indexes.get("observations"),
        tables.start,
        parser.reward_sign,
        tables.entries["T"],
        tables.entries["O"],
        tables.entries["R"],
    )


class _PomdpParser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.declarations: dict[str, Declaration] = {}
        self.label_indexes: dict[str, LabelIndex] = {}
        self.reward_sign = 1
        self.tables: TableParser | None = None

    def read_declaration(self, declaration: Declaration) -> None:
        head, body = declaration
        key = head.text[:-1].split()[0]
        if not body.text:
            raise PomdpParseError(head.position, f"'{key}:' has no value")
        if key in self.declarations:
            raise PomdpParseError(head.position, f"'{key}:' is given twice")
        self.declarations[key] = declaration
        if key == "discount":
            preamble.check_discount(body)
        elif key == "values":
            self.reward_sign = preamble.parse_reward_sign(body)
        elif key == "start" and self.tables:
            if self.tables.was_reset:
                raise PomdpParseError(head.position, "'start:' should come before any 'reset'")
            self.tables.start = preamble.parse_start_weights(
                head, body, self.label_indexes["states"]
            )
        elif self.tables:
            raise PomdpParseError(head.position, f"'{key}:' should come before the first T, O or R")
        elif key != "start":
            self.label_indexes[key] = preamble.parse_labels(key, body)

    def end_preamble(self, position: int | None) -> TableParser:
        if self.tables:
            return self.tables
        for key in ("states", "actions"):
            if key not in self.label_indexes:
                raise PomdpParseError(
                    position, f"'{key}:' is missing; it comes before the first T, O or R"
                )
        states, actions = self.label_indexes["states"], self.label_indexes["actions"]
        if (pair_count := len(states) * len(actions)) > limits.MAX_OUTCOMES:
            cause = f"{pair_count:,} state-action pairs, and the limit is {limits.MAX_OUTCOMES:,}"
            raise PomdpParseError(self.declarations["actions"].head.position, f"too large: {cause}")
        start = np.ones(len(states))
        if "start" in self.declarations:
            start = preamble.parse_start_weights(*self.declarations["start"], states)
        self.tables = TableParser(self.text, self.label_indexes, start)
        return self.tables
