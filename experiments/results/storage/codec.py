"""One trial's series of numbers as bytes.

The first byte is the width of a value: 1, 2 or 4 for unsigned integers and 8 for floats, all
little-endian. The values may stop early: the last then repeats to the end. The SQL function
`unpack_series` reads the same form.

PostgreSQL's own arrays would cost a function call for each element, on the way in and out.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_DTYPES_BY_WIDTH = {dtype.itemsize: dtype for dtype in map(np.dtype, ("u1", "<u2", "<u4", "<f8"))}


def pack_series(series: NDArray) -> list[bytes]:
    """Encode each row of the matrix `series` losslessly in the fewest bytes."""
    lengths = _get_trimmed_lengths(series)
    series = series[:, : max(lengths)]
    widths, longest = _get_value_widths(series), series.shape[1]
    with np.errstate(invalid="ignore"):  # In rows that are read from another width.
        tables = {width: series.astype(_DTYPES_BY_WIDTH[width]).tobytes() for width in set(widths)}
    return [
        width.to_bytes() + tables[width][start * width : (start + length) * width]
        for start, length, width in zip(
            range(0, series.size, longest), lengths, widths, strict=True
        )
    ]


def unpack_series(packed: Sequence[bytes], length: int) -> NDArray:
    """Decode `packed` to rows of `length` values, in the narrowest dtype that holds them all."""
    widths = np.array([row[0] for row in packed])
    series = np.empty((len(packed), length), _DTYPES_BY_WIDTH[widths.max()])
    for width in set(widths.tolist()):
        size = 1 + length * width
        padded = [
            row + row[-width:] * ((size - len(row)) // width) for row in packed if row[0] == width
        ]
        rows = np.frombuffer(b"".join(padded), np.uint8).reshape(-1, size)
        series[widths == width] = rows[:, 1:].view(_DTYPES_BY_WIDTH[width])
    return series


def build_first_value_sql(column: str) -> str:
    """Return SQL that cuts the packed series `column` to one value, without reading the rest."""
    return f"substr({column}, 1, 1 + get_byte(substr({column}, 1, 1), 0))"


def _get_trimmed_lengths(series: NDArray) -> list[int]:
    """Return each row's length up to the first value of its constant tail, which most rows have."""
    bits = _view_as_bits(series)
    differs, length = (bits != bits[:, -1:]).tobytes(), series.shape[1]
    return [
        max(1, differs.rfind(1, start, start + length) - start + 2)
        for start in range(0, series.size, length)
    ]


def _get_value_widths(series: NDArray) -> list[int]:
    with np.errstate(invalid="ignore"):
        integers = series.astype(np.uint32)
    is_exact = (_view_as_bits(integers.astype(series.dtype)) == _view_as_bits(series)).all(
        axis=1
    ) & (series.min(axis=1) >= 0)
    maxima = integers.max(axis=1)
    return np.where(is_exact, 1 + (maxima >= 2**8) + 2 * (maxima >= 2**16), 8).tolist()


def _view_as_bits(series: NDArray) -> NDArray:
    """Return an integer view, in which NaN equals itself and −0 differs from 0."""
    return series.view(f"u{series.itemsize}")
