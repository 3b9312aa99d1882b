"""Our own logarithms, phases and noise, against the C library's and SciPy's."""

import cmath
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from agents.learners.arithmetic import log, log_add, power, softplus_table, unit_complex
from agents.learners.choice import best_action, padded, row_values
from agents.learners.randomness import (
    RandomStream,
    convert_bits_to_exponential,
    convert_exponential_to_gumbel,
)

seeded = settings(derandomize=True, deadline=None)


def make_stream(seed=0, trial=0, purpose="learner"):
    random = RandomStream()
    random.set_seed(seed, trial, purpose)
    return random


@seeded
@given(st.floats(-1e5, 1e5))
def test_unit_complex(degrees):
    assert (
        abs(unit_complex(degrees) - cmath.exp(1j * math.radians(math.fmod(degrees, 360)))) < 2e-15
    )


@seeded
@given(st.floats(5e-324, 1e308))
def test_log(x):
    assert log(x) == pytest.approx(math.log(x), rel=1e-15, abs=0)


@seeded
@given(st.floats(0, 1), st.integers(0, 10**6))
def test_power(base, exponent):
    assert power(base, exponent) == pytest.approx(base**exponent, rel=1e-9, abs=1e-300)


def test_log_add():
    gaps = np.linspace(-50, 50, 4001)
    sums = [log_add(0.0, gap, softplus_table()) for gap in gaps]
    np.testing.assert_allclose(sums, np.logaddexp(0, gaps), rtol=2e-10, atol=1e-16)


def test_gumbel_noise_is_accurate_in_both_tails():
    edge = np.unique(np.geomspace(1, 2**31, 5000).astype(np.uint32))
    bits = np.concatenate([edge - 1, -edge])
    exact = -np.log(-np.log((bits | 1) / 2**32))
    assert exact.max() > 22  # So an action with a chance of 10⁻⁹ still gets it.
    np.testing.assert_allclose(
        convert_exponential_to_gumbel(convert_bits_to_exponential(bits)), exact, rtol=0, atol=3e-6
    )


def test_streams_have_expected_distributions_and_are_uncorrelated():
    streams = [
        make_stream(),
        make_stream(seed=1),
        make_stream(trial=1),
        make_stream(purpose="environment"),
        make_stream(),
    ]
    streams[-1].switch_substream()
    rows = [[random.uniform() for _ in range(8000)] for random in streams]
    gumbels = np.array([streams[0].draw_gumbel() for _ in range(8000)])
    assert stats.kstest(np.ravel(rows), "uniform").pvalue > 1e-3
    assert stats.kstest(gumbels.ravel(), "gumbel_r").pvalue > 1e-3
    assert np.abs(np.corrcoef([*rows, *gumbels.T]) - np.eye(9)).max() < 4 / 8000**0.5


@seeded
@given(
    st.lists(st.tuples(st.floats() | st.sampled_from([0.0, -math.inf]), st.booleans()), max_size=14)
)
def test_best_action_is_first_allowed_maximum(actions):
    scores, allowed = map(np.array, zip(*actions, (-math.inf, True), strict=True))
    values = np.resize(scores, padded(len(scores)))
    best = best_action(row_values, (values, 0), allowed)
    assert allowed[best]
    if not np.isnan(scores[allowed]).any():
        assert best == max(np.flatnonzero(allowed), key=lambda action: scores[action])
