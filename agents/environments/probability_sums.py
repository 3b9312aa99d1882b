"""Whether probabilities sum to 1, allowing for rounding to the digits that were written."""

from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import cache

import numpy as np

from agents.environments.arrays import Integers
from agents.environments.limits import SUM_TOLERANCE
from agents.environments.model import Flags, Floats

# Shorter literals count as padded with zeros: "0.4 0.7" is a typing error, not a rounded row.
MIN_DECIMALS = 2
MIN_SIGNIFICANT_DIGITS = 3
MAX_ROUNDING_ERROR = 0.1


def find_invalid_sums(
    rows: Integers,
    probabilities: Floats,
    get_literals: Callable[[Integers], Iterable[str]] | None = None,
) -> Flags:
    """For each row number up to `rows.max()`, whether it has a sum that rounding cannot explain.

    `get_literals(indices)` returns the source text of `probabilities[indices]`. It is called only
    for rows that miss 1 by more than SUM_TOLERANCE. The default is each float's shortest literal.
    """
    errors = abs(np.bincount(rows, probabilities) - 1)
    is_invalid = errors > SUM_TOLERANCE
    is_candidate = is_invalid & (errors < MAX_ROUNDING_ERROR)
    if len(indices := np.flatnonzero(is_candidate[rows] & (probabilities > 0))):
        values = probabilities[indices].tolist()
        literals = get_literals(indices) if get_literals else map(repr, values)
        is_invalid &= errors > _compute_tolerances(rows[indices], literals, len(errors))
    return is_invalid


def _compute_tolerances(rows: Integers, literals: Iterable[str], row_count: int) -> Floats:
    """Half a unit in the last digit of each literal, summed by row.

    Writers drop trailing zeros, so a row's longest literal gives the precision of all of them:
    a number of decimals, as with "%.6f", or of significant digits, as with "%g".
    """
    first, last = np.array(list(map(cache(_get_digit_exponents), literals))).T
    decimals = np.full(row_count, MIN_DECIMALS)
    significant_digits = np.full(row_count, MIN_SIGNIFICANT_DIGITS)
    np.maximum.at(decimals, rows, -last)
    np.maximum.at(significant_digits, rows, first - last + 1)
    exponents = np.maximum(-decimals[rows], first + 1 - significant_digits[rows])
    return np.bincount(rows, 10.0**exponents / 2, row_count) + 1e-12


def _get_digit_exponents(literal: str) -> tuple[int, int]:
    """The powers of ten of the first significant digit and of the last written digit."""
    number = Decimal(literal)
    return number.adjusted(), int(number.as_tuple().exponent)
