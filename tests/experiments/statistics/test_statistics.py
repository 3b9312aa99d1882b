import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from scipy import stats

from experiments.statistics import differences, estimates, series

QUICK_SETTINGS = settings(derandomize=True, deadline=None, max_examples=50)
SAMPLES = arrays(float, st.integers(2, 30), elements=st.integers(-99, 99).map(lambda n: n / 10))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def sample_bimodal(rng, shape):
    """A quarter of the trials stay on a long path. The mean is 45."""
    return rng.normal(np.where(rng.random(shape) < 0.25, 90, 30), 5)


def get_coverage(intervals, expected):
    _, low, high = intervals
    return np.mean((low <= expected) & (expected <= high))


@QUICK_SETTINGS
@given(SAMPLES, st.floats(0, 1))
def test_order_statistics_equal_numpy_and_scipy(values, level):
    sorted_values = np.sort(values)
    assert_allclose(
        estimates.compute_quantiles(sorted_values, [level]), np.quantile(values, level), atol=1e-12
    )
    expected = stats.trim_mean(values, 0.25)
    assert_allclose(
        estimates.estimate_interquartile_mean(sorted_values).center, expected, atol=1e-12
    )


@pytest.mark.parametrize("count", [4, 5, 8, 40])
def test_students_interquartile_interval_covers_with_few_trials(rng, count):
    samples = np.sort(rng.normal(size=(40_000, count)))
    assert 0.93 <= get_coverage(estimates.estimate_interquartile_mean(samples), 0) <= 0.96


def test_equal_values_have_exactly_their_mean_and_no_width():
    assert estimates.estimate_mean(np.full(3, 0.1)) == (0.1, 0.1, 0.1)
    assert estimates.bootstrap_mean(np.full(3, 0.1)) == (0.1, 0.1, 0.1)


def test_intervals_of_one_sample_cover_about_95_percent(rng):
    samples = sample_bimodal(rng, (4000, 100))
    middle = stats.trim_mean(rng.normal(size=10**5), 0.25)
    normal = np.sort(rng.normal(size=(4000, 40)))
    shares = (samples > 60).mean(axis=1)
    assert get_coverage(estimates.estimate_mean(samples), 45) == pytest.approx(0.95, abs=0.012)
    assert get_coverage(estimates.estimate_proportion(shares, 100), 0.25) == pytest.approx(
        0.95, abs=0.012
    )
    assert get_coverage(estimates.estimate_interquartile_mean(normal), middle) == pytest.approx(
        0.95, abs=0.012
    )


def test_median_interval_covers_a_heavy_tailed_distribution(rng):
    intervals = [
        estimates.estimate_median(sample) for sample in np.sort(rng.lognormal(0, 5, (2000, 30)))
    ]
    assert get_coverage(np.transpose(intervals), 1) == pytest.approx(0.955, abs=0.015)
    assert np.isnan(estimates.estimate_median(np.arange(5.0)).low)
    assert estimates.estimate_median(np.arange(6.0)) == (2.5, 0, 5)


def test_the_bootstrap_is_seeded_and_covers_a_skewed_mean_better(rng):
    samples = rng.exponential(size=(1500, 20))
    intervals = np.transpose([estimates.bootstrap_mean(sample) for sample in samples])
    assert tuple(intervals[:, 0]) == estimates.bootstrap_mean(samples[0])
    covered = get_coverage(intervals, 1)
    assert covered == pytest.approx(0.95, abs=0.02)
    assert covered > get_coverage(estimates.estimate_mean(samples), 1) + 0.02


@pytest.mark.parametrize("are_paired", [True, False])
def test_intervals_of_a_comparison_cover_about_95_percent(rng, are_paired):
    test = differences.run_paired_test if are_paired else differences.run_welch_test
    intervals, probabilities = [], []
    for _ in range(1500):
        shared_noise = rng.normal(size=30)
        other = shared_noise if are_paired else rng.normal(size=18)
        first, second = shared_noise + rng.normal(1, 2, 30), other + rng.normal(0, 1, len(other))
        intervals.append(test(first, second, 0.95).interval)
        probabilities.append(
            differences.estimate_probability_greater(first, second, are_paired, 0.95, "t")
        )
    assert get_coverage(np.transpose(intervals), 1) == pytest.approx(0.95, abs=0.02)
    assert get_coverage(np.transpose(probabilities), stats.norm.cdf(7**-0.5)) == pytest.approx(
        0.95, abs=0.02
    )


@QUICK_SETTINGS
@given(SAMPLES, SAMPLES)
def test_comparisons_are_symmetric_and_always_defined(first, second):
    forward, backward = (
        differences.run_welch_test(first, second, 0.95),
        differences.run_welch_test(second, first, 0.95),
    )
    assert 0 <= forward.p_value <= 1
    assert forward.p_value == pytest.approx(backward.p_value)
    assert forward.interval.low == pytest.approx(-backward.interval.high)
    required_count = differences.estimate_required_trials(forward, 0.05)
    assert required_count == differences.estimate_required_trials(backward, 0.05)
    # By the normal approximation, 80% power takes 7.85 × variance / difference² trials.
    square = forward.interval.center**2
    approximation = 7.849 * sum(forward.variances) / square if square else np.inf
    expected = pytest.approx(approximation + 2, rel=0.01, abs=2.5) if approximation < 1e9 else None
    assert required_count == expected
    probability, low, high = differences.estimate_probability_greater(first, second, False, 0.95)
    assert 0 <= low <= probability <= high <= 1
    wins = (np.sign(first[:, None] - second) + 1).mean() / 2
    assert probability == pytest.approx(wins)


def test_holm_never_reorders_and_skips_untested_pairs():
    adjusted = differences.apply_holm_correction(np.array([0.04, np.nan, 0.01, 0.03, 0.6]))
    assert_allclose(adjusted, [0.09, np.nan, 0.04, 0.09, 0.6])


@pytest.mark.parametrize(("variances", "required_count"), [((1.0,), 34), ((1.0, 1.0), 64)])
def test_half_a_deviation_needs_the_textbook_number_of_trials(rng, variances, required_count):
    difference = differences.Difference(estimates.Interval(0.5, 0, 1), "paired t", 0.1, variances)
    assert differences.estimate_required_trials(difference, 0.05) == required_count
    samples = rng.normal(size=(len(variances), required_count, 4000))
    if len(variances) == 1:
        p_values = stats.ttest_1samp(samples[0], 0.5).pvalue
    else:
        p_values = stats.ttest_ind(samples[0], samples[1] + 0.5, equal_var=False).pvalue
    assert np.mean(p_values < 0.05) == pytest.approx(0.8, abs=0.025)


def test_threshold_needs_a_full_window_and_tolerates_rounding():
    trials = np.array([[0.1] * 6, [0.0, 0.0, 0.0, 0.1, 0.1, 0.1], [0.2, 0, 0, 0, 0, 0]])
    assert series.count_points_to_threshold(trials, 0.1, 3, more_is_better=True).tolist() == [
        3,
        6,
        np.inf,
    ]
