"""Coverage, width, error rate and power of the default intervals, on resampled real trials."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

from experiments.execution.trial_sets import get_objective_fields
from experiments.models import TrialSet
from experiments.results.analysis import scales
from experiments.statistics import differences, estimates, robust
from tests.support.trial_pools import POOL_SPECS, load_pools

SIZES = [30, 100, 1000]
SKEWED = ["ring", "growing", "chain-sharing", "fixed"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@cache
def get_static_scale(name):
    source = POOL_SPECS[name]
    fields = get_objective_fields(source.create_task().environment)
    limits = scales.get_episode_limits(TrialSet(max_steps=source.max_steps, **fields))
    return scales.get_static_scale(limits, source.metric)


def resample(rng, name, shape):
    """Return final results drawn from the pool, and their scale as the service derives it."""
    pool, scale = load_pools()[name], get_static_scale(name)
    first, final = pool[:, rng.integers(pool.shape[1], size=shape)]
    untrained = first[..., : scales.MAX_UNTRAINED_TRIALS].mean(axis=-1)
    choose_worse = np.maximum if POOL_SPECS[name].metric == "steps" else np.minimum
    return final, scale._replace(failure=choose_worse(scale.failure, untrained))


def get_finals(name):
    return load_pools()[name][1]


def get_coverage(intervals, expected):
    _, low, high = intervals
    return np.mean((low <= expected + 1e-9) & (expected - 1e-9 <= high))


def compare_pools(rng, names, counts, are_paired, repeats=200):
    """Return the robust differences and probabilities of `repeats` pairs of samples."""
    test = differences.run_paired_test if are_paired else differences.run_welch_test
    results, probabilities = [], []
    for _ in range(repeats):
        drawn = [resample(rng, *pool) for pool in zip(names, counts, strict=True)]
        samples, sample_scales = zip(*drawn, strict=True)
        unadjusted = test(*samples, 0.95)
        results.append(differences.adjust_for_outliers(unadjusted, samples, sample_scales, 0.95))
        probabilities.append(differences.estimate_probability_greater(*samples, are_paired, 0.95))
    return results, np.transpose(probabilities)


@pytest.mark.parametrize("name", ["ring", "growing", "chain-eps", "tiger-complex"])
def test_pools_are_the_engines_results(name):
    assert_array_equal(POOL_SPECS[name].compute_pool(3), load_pools()[name][:, :3])


@pytest.mark.parametrize("name", POOL_SPECS)
def test_intervals_cover_90_percent_and_stay_in_range(rng, name):
    finals = get_finals(name)
    for count in SIZES:
        samples, scale = resample(rng, name, (500, count))
        means = robust.estimate_mean(samples, scale)
        interquartile_means = robust.estimate_interquartile_mean(np.sort(samples), scale)
        medians = np.transpose(
            [estimates.estimate_median(sample) for sample in np.sort(samples[:300])]
        )
        assert get_coverage(means, finals.mean()) >= 0.9, count
        assert get_coverage(interquartile_means, stats.trim_mean(finals, 0.25)) >= 0.9, count
        assert get_coverage(medians, np.median(finals)) >= 0.9, count
        for _, low, high in (means, interquartile_means):
            assert scale.minimum - 1e-9 <= low.min() <= high.max() <= scale.maximum + 1e-9


@pytest.mark.parametrize(
    ("name", "count"), [("growing", 30), ("ring", 100), ("chain-sharing", 300)]
)
def test_students_interval_undercovers_on_the_pools(rng, name, count):
    samples, _ = resample(rng, name, (500, count))
    assert get_coverage(estimates.estimate_mean(samples), get_finals(name).mean()) < 0.85


@pytest.mark.parametrize("name", ["growing", "flat"])
def test_median_width_at_1000_trials_is_within_one_and_a_half_of_students(rng, name):
    samples, scale = resample(rng, name, (500, 1000))
    robust_width, students_width = (
        np.median(interval.high - interval.low)
        for interval in (robust.estimate_mean(samples, scale), estimates.estimate_mean(samples))
    )
    assert students_width < robust_width <= 1.5 * students_width


@pytest.mark.parametrize("count", [4, 5])
@pytest.mark.parametrize("name", ["flat", "fixed", "growing", "chain-sharing", "tiger-q"])
def test_interquartile_interval_covers_with_few_trials(rng, name, count):
    samples, scale = resample(rng, name, (2000, count))
    intervals = robust.estimate_interquartile_mean(np.sort(samples), scale)
    assert get_coverage(intervals, stats.trim_mean(get_finals(name), 0.25)) >= 0.93


@pytest.mark.parametrize("count", [5, *SIZES])
def test_intervals_of_a_share_cover_at_every_rate(count):
    successes = np.arange(count + 1)
    outcomes = successes[:, None] > np.arange(count)
    rates = np.linspace(0, 1, 2001)[:, None] ** 2
    probabilities = stats.binom.pmf(successes, count, rates)
    for (_, low, high), minimum in [
        (robust.estimate_proportion(successes, count), 0.95),
        (robust.estimate_mean(outcomes.view("u1"), robust.Scale(0, 1, 1, 0)), 0.93),
    ]:
        assert (probabilities * ((low <= rates) & (rates <= high))).sum(axis=1).min() >= minimum


@pytest.mark.parametrize("are_paired", [True, False])
@pytest.mark.parametrize("counts", [(30, 30), (100, 100), (5, 200), (30, 1000)])
def test_comparing_a_learner_with_itself_keeps_the_error_rate(rng, counts, are_paired):
    for name in SKEWED:
        results, probabilities = compare_pools(rng, [name] * 2, counts, are_paired, 100)
        assert np.mean([result.p_value < 0.05 for result in results]) <= 0.07, name
        assert get_coverage(probabilities, 0.5) >= 0.9, name


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize(
    "names", [("growing", "subgoals"), ("ring", "chain-eps"), ("chain-sharing", "chain-eps")]
)
def test_a_differences_interval_covers_and_excludes_0_only_if_significant(rng, names, count):
    results, _ = compare_pools(rng, names, (count, count), are_paired=False, repeats=100)
    intervals = np.transpose([result.interval for result in results])
    assert get_coverage(intervals, get_finals(names[0]).mean() - get_finals(names[1]).mean()) >= 0.9
    assert (
        np.array([result.p_value < 0.05 for result in results]) >= (intervals[1] * intervals[2] > 0)
    ).all()


@pytest.mark.parametrize(
    ("names", "count"),
    [
        (("growing", "flat"), 10),
        (("growing", "fixed"), 30),
        (("fixed", "flat"), 30),
        (("chain-eps", "chain-sharing"), 30),
        (("subgoals", "growing-38"), 10),
        (("sequences", "subgoals"), 30),
        (("ring", "ring-q"), 100),
    ],
)
def test_the_papers_differences_are_found(rng, names, count):
    results, _ = compare_pools(rng, names, (count, count), are_paired=True, repeats=100)
    assert (
        np.mean([result.p_value < 0.05 and result.interval.center < 0 for result in results]) >= 0.8
    )


def test_trials_needed_gives_80_percent_power_and_a_quarter_of_it_does_not(rng):
    names = ("ring", "ring-q")
    (pilot,), _ = compare_pools(rng, names, (3000, 3000), are_paired=False, repeats=1)
    required_count = differences.estimate_required_trials(pilot, 0.05)
    for count in (required_count, required_count // 4):
        results, _ = compare_pools(rng, names, (count, count), are_paired=False)
        assert (np.mean([result.p_value < 0.05 for result in results]) >= 0.8) == (
            count == required_count
        )


@pytest.mark.parametrize("counts", [(5, 200), (200, 20), (40, 41)])
def test_paired_test_of_unequal_sizes_is_calibrated(rng, counts):
    shared, noise = rng.normal(size=(2, 1500, max(counts)))
    intervals = [
        differences.run_paired_test(first[: counts[0]], second[: counts[1]], 0.95).interval
        for first, second in zip(shared, 1 + 2 * shared + noise, strict=True)
    ]
    assert get_coverage(np.transpose(intervals), -1) == pytest.approx(0.95, abs=0.02)
