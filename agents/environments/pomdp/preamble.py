"""Parse the declarations of a .POMDP file: sizes, names and the start distribution."""

import re

import numpy as np

from agents.environments import limits
from agents.environments.label_index import LabelIndex
from agents.environments.model import Floats
from agents.environments.pomdp.syntax import (
    NUMBER,
    SPACED_NUMBERS,
    PomdpParseError,
    TextSpan,
    get_literals,
    parse_numbers,
)
from agents.environments.probability_sums import find_invalid_sums
from agents.errors import SpecError

MAX_COUNTS = {
    "states": limits.MAX_STATES,
    "actions": limits.MAX_ACTIONS,
    "observations": limits.MAX_OBSERVATIONS,
}
REWARD_SIGNS = {"reward": 1, "rewards": 1, "cost": -1, "costs": -1}
MAX_DIGITS = 18  # Longer numbers exceed every limit, and int() rejects very long ones.


def parse_unsigned_integer(word: str) -> int | None:
    return int(word.lstrip("0")[:MAX_DIGITS] or 0) if word.isascii() and word.isdigit() else None


def resolve_index(word: str, labels: LabelIndex, position: int | None) -> int:
    """Look up `word` in `labels` as a name, and otherwise as an index."""
    if (named_index := labels.find_index(word)) is not None:
        return named_index
    number = parse_unsigned_integer(word)
    if number is None or number >= len(labels):
        raise PomdpParseError(
            position, labels.format_unknown_reference(word if number is None else number)
        )
    return number


def parse_labels(key: str, body: TextSpan) -> LabelIndex:
    words = body.text.split(maxsplit=MAX_COUNTS[key])
    count = parse_unsigned_integer(words[0]) if len(words) == 1 else None
    if (count or len(words)) > MAX_COUNTS[key]:
        raise PomdpParseError(
            body.position, f"too large: more {key} than the limit of {MAX_COUNTS[key]:,}"
        )
    if count == 0 or (count is None and len(words) == 1 and re.fullmatch(NUMBER, words[0])):
        raise PomdpParseError(
            body.position, f"the number of {key} should be a whole number, at least 1"
        )
    if count:
        return LabelIndex(key[:-1], count)
    for word in words:
        if "*" in word or len(word) > limits.MAX_NAME_LENGTH:
            raise PomdpParseError(
                body.position, f"a name has no * and at most {limits.MAX_NAME_LENGTH} characters"
            )
    # "states: 3 4" or "states: 3 actions 2" is a typo, where "states: 0 1 2" is a list of names.
    if parse_unsigned_integer(words[0]) not in (None, 0, 1):
        raise PomdpParseError(
            body.position, f"did not expect {words[1][:30]!a} after the number of {key}"
        )
    try:
        return LabelIndex(key[:-1], words)
    except SpecError as error:
        raise PomdpParseError(body.position, error.problems[0].message) from None


def parse_reward_sign(body: TextSpan) -> int:
    if (sign := REWARD_SIGNS.get(body.text.strip().lower())) is None:
        cause = f"values should be reward or cost, not {body.text.strip()[:30]!a}"
        raise PomdpParseError(body.position, cause)
    return sign


def check_discount(body: TextSpan) -> None:
    if not re.fullmatch(NUMBER, body.text.strip()) or not 0 <= parse_numbers(body.text)[0][0] <= 1:
        cause = f"the discount should be a number from 0 to 1, not {body.text.strip()[:30]!a}"
        raise PomdpParseError(body.position, cause)


def parse_start_weights(head: TextSpan, body: TextSpan, states: LabelIndex) -> Floats:
    words = body.text.split(maxsplit=limits.MAX_STATES)
    is_state_list = "clude" in head.text
    if not is_state_list and words == ["uniform"]:
        return np.ones(len(states))
    is_single_index = len(words) == 1 and words[0].isdigit() and (len(states) > 1 or words == ["0"])
    if not is_state_list and not is_single_index and re.fullmatch(SPACED_NUMBERS, body.text):
        weights, offsets = parse_numbers(body.text)
        if len(weights) != len(states):
            raise PomdpParseError(
                head.position, f"start needs {len(states)} numbers, not {len(weights)}"
            )
        if weights.min() < 0 or weights.max() > 1 + limits.SUM_TOLERANCE:
            raise PomdpParseError(head.position, "the start's probabilities should be from 0 to 1")
        rows = np.zeros_like(offsets)
        if find_invalid_sums(
            rows, weights, lambda indices: get_literals(body.text, offsets[indices])
        )[0]:
            cause = f"the start's probabilities sum to {weights.sum():.8g}, not 1"
            raise PomdpParseError(head.position, cause)
        return weights
    is_start = np.zeros(len(states), bool)
    for word in words:
        is_start[slice(None) if word == "*" else resolve_index(word, states, head.position)] = True
    if "exclude" in head.text:
        is_start = ~is_start
    if not is_start.any():
        raise PomdpParseError(head.position, "every state is excluded from the start")
    return is_start.astype(float)
