"""Functions built from + − × ÷ alone: the C library's differ in their last bits among machines."""

import math
from decimal import Context, Decimal
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agents.learners.marks import inline, make_readonly
from agents.learners.vectors import (
    broadcast_complex,
    load_vector,
    select_where,
    slice_unchecked,
    store_vector,
    swap_elements,
    to_complex,
)

LN2 = 0.6931471805599453
SQRT_HALF = 0.7071067811865476
# log((1 + s) / (1 − s)) = s·(2 + 2s²/3 + 2s⁴/5 + …), highest power first.
LOG_SERIES = tuple(2 / n for n in range(21, 0, -2))
# Adding and then subtracting it zeroes values below 2⁻⁴⁵⁴, and preserves those above 2⁻³⁴⁵.
SUBNORMAL_FLUSH_OFFSET = 2.0**-400
NEGLIGIBLE_LOG_GAP = 37.0  # A term whose logarithm is this far below another's adds nothing to it.
KNOTS_PER_UNIT = 8


def unit_complex(degrees: float) -> complex:
    """exp(i·degrees), exact at right angles."""
    quarters = round(degrees / 90)
    angle = (degrees - 90 * quarters) * math.pi / 180
    real, imaginary = 1.0, 0.0
    for n in range(20, 0, -1):
        real, imaginary = 1 - imaginary * angle / n, real * angle / n
    for _ in range(quarters % 4):
        real, imaginary = -imaginary, real
    return complex(real, imaginary)


@inline
def multiply_complex(z: complex, w: complex) -> complex:
    """z·w, with both parts in one register."""
    straight = broadcast_complex(z, 1) * w.real
    crossed = swap_elements(broadcast_complex(z, 1), 1) * w.imag
    is_real_part = broadcast_complex(1 + 0j, 1) == 1.0
    return to_complex(select_where(is_real_part, straight - crossed, straight + crossed))


@inline
def load_complex(floats: NDArray[np.float64], offset: int) -> complex:
    """Return the complex number stored in `floats[offset]` and `floats[offset + 1]`."""
    return to_complex(load_vector(floats, offset, 2))


@inline
def store_complex(floats: NDArray[np.float64], offset: int, z: complex) -> None:
    store_vector(floats, offset, broadcast_complex(z, 1))


@inline
def scale_add(z: complex, factor: float, w: complex) -> complex:
    """factor·z + w, with both parts in one register."""
    return to_complex(broadcast_complex(z, 1) * factor + broadcast_complex(w, 1))


@inline
def flush_complex_subnormal(z: complex) -> complex:
    """Round a tiny `z`, so that no product is subnormal: many CPUs compute those slowly."""
    return to_complex(broadcast_complex(z, 1) + SUBNORMAL_FLUSH_OFFSET - SUBNORMAL_FLUSH_OFFSET)


@inline
def power(base: float, exponent: int) -> float:
    result = 1.0
    while exponent:
        result *= select_where(exponent & 1 == 1, base, 1.0)
        base *= base
        exponent >>= 1
    return result


@inline
def evaluate_polynomial(coefficients: Any, x: Any) -> Any:
    """By Horner's rule, highest power first, for a scalar or a vector."""
    total = x * coefficients[0] + coefficients[1]
    for n in range(2, len(coefficients)):
        total = total * x + coefficients[n]
    return total


@inline
def log1p(x: Any, series: Any) -> Any:
    """log(1 + x) for 1 + x between √½ and √2. `series` is LOG_SERIES or a shorter fit."""
    s = x / (x + 2.0)
    return s * evaluate_polynomial(series, s * s)


@inline
def log(x: float) -> float:
    mantissa, exponent = math.frexp(x)
    if mantissa < SQRT_HALF:
        mantissa, exponent = mantissa * 2, exponent - 1
    return exponent * LN2 + log1p(mantissa - 1, LOG_SERIES)


@inline
def log_add(a: float, b: float, softplus: NDArray[np.float64]) -> float:
    """log(eᵃ + eᵇ), to about 10⁻¹¹, where `softplus` is `softplus_table()`."""
    gap = abs(a - b)
    position = (gap if gap < NEGLIGIBLE_LOG_GAP else NEGLIGIBLE_LOG_GAP) * KNOTS_PER_UNIT
    knot = int(position)
    c = slice_unchecked(softplus, 6 * knot, 6)
    return (a if a > b else b) + evaluate_polynomial(
        (c[0], c[1], c[2], c[3], c[4], c[5]), position - knot - 0.5
    )


@cache
def softplus_table() -> NDArray[np.float64]:
    """Taylor coefficients of log(1 + e⁻ᵍ) about the middle of each short interval of g."""
    context = Context(prec=40)
    rows = []
    for knot in range(int(NEGLIGIBLE_LOG_GAP * KNOTS_PER_UNIT)):
        exp_negative_gap = context.exp(Decimal(-(knot + 0.5) / KNOTS_PER_UNIT))
        s = float(exp_negative_gap) / (1 + float(exp_negative_gap))
        v, w = s * (1 - s), 1 - 2 * s
        value = float(context.ln(context.add(exp_negative_gap, 1)))
        derivatives = [value, -s, v, -v * w, v * (1 - 6 * v), -v * w * (1 - 12 * v)]
        rows.append(
            [d / (math.factorial(n) * KNOTS_PER_UNIT**n) for n, d in enumerate(derivatives)]
        )
    return make_readonly(np.array([*rows, [0.0] * 6])[:, ::-1].ravel())
