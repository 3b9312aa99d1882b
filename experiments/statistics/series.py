"""Operations within each trial, before trials are combined. Arrays are [trial, episode]."""

import numpy as np
from numpy.typing import NDArray


def compute_moving_average(series: NDArray, window: int) -> NDArray:
    """Return the trailing mean over `window` episodes, or fewer at the start."""
    if window == 1:
        return series
    counts = np.minimum(np.arange(1.0, series.shape[1] + 1), window)
    # A non-finite value in a cumulative sum would propagate to all later means.
    if series.dtype.kind != "f" or not (missing := ~np.isfinite(series)).any():
        return _compute_window_sums(series, window) / counts
    means = _compute_window_sums(np.where(missing, 0, series), window) / counts
    means[_compute_window_sums(missing, window) > 0] = np.nan
    return means


def compute_bin_means(series: NDArray, width: int) -> NDArray:
    """Return the mean of each bin of `width` episodes. The last bin may hold fewer."""
    if width == 1:
        return series
    starts = np.arange(0, series.shape[1], width)
    counts = np.diff(starts, append=series.shape[1])
    return np.add.reduceat(series, starts, axis=1, dtype=float) / counts


def count_points_to_threshold(
    series: NDArray, threshold: float, window: int, more_is_better: bool
) -> NDArray:
    """Count the points until the mean of a full `window` reaches `threshold`; infinite for
    never."""
    means = compute_moving_average(series, window)[:, window - 1 :]
    tolerance = 1e-9 * abs(threshold)
    is_reached = (
        means >= threshold - tolerance if more_is_better else means <= threshold + tolerance
    )
    return np.where(is_reached.any(axis=1), is_reached.argmax(axis=1) + window, np.inf)


def _compute_window_sums(series: NDArray, window: int) -> NDArray:
    # Integers sum seven times as fast as floats, with the same result.
    running = np.cumsum(series, axis=1, dtype=float if series.dtype.kind == "f" else np.int64)
    sums = np.empty_like(running)
    sums[:, :window] = running[:, :window]
    np.subtract(running[:, window:], running[:, :-window], out=sums[:, window:])
    return sums
