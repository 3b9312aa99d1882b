"""The response of a comparison, and its conclusion as text."""

from typing import Any

from experiments.core.base_schemas import ResponseModel
from experiments.models import Experiment, Status
from experiments.results.analysis.summaries import Estimate
from experiments.statistics.differences import TestName
from experiments.statistics.robust import Method

SMALL_SAMPLE_SIZE = 20


class ComparedExperiment(Estimate):
    """An experiment's estimate over all of its completed trials."""

    id: int
    name: str
    status: Status
    trials: int


class PairwiseComparison(ResponseModel):
    """A statistic is null where there are too few trials for it."""

    a: int
    b: int
    paired: bool
    """They share a seed, so the test uses the correlation of trials with the same index."""
    trials_a: int
    trials_b: int
    mean_a: float | None = None
    mean_b: float | None = None
    difference: float | None = None
    """`mean_a` − `mean_b`."""
    low: float | None = None
    """The difference's confidence interval, not corrected for other pairs."""
    high: float | None = None
    probability_of_improvement: float | None = None
    """The probability that a random trial of `a` beats a random trial of `b`; ties count half."""
    probability_low: float | None = None
    probability_high: float | None = None
    test: TestName | None = None
    """Two-sided. The exact sign or permutation test is used where the variance is zero."""
    p_value: float | None = None
    p_adjusted: float | None = None
    """By Holm's method, over all pairs."""
    significant: bool = False
    better: int | None = None
    """The better experiment, if the difference is significant."""
    success_rates: tuple[float, float] | None = None
    """Set where truncation causes the better mean. These rates of `a` and `b` then decide
    `better`."""
    trials_needed: int | None = None
    """Trials per experiment to detect a true difference of this size with 80% power."""
    skewed: bool = False
    """A few outlying trials dominate the means, which the probability of improvement ignores."""
    unlike: list[str]
    """Which of `environment`, `episodes`, `max_steps` and `evaluation` make this unfair."""
    caveats: list[str] = []
    sentence: str = ""
    """The conclusion in plain words, with the caveats."""


class ComparisonResponse(ResponseModel):
    figure: str
    more_is_better: bool | None
    """Null for a learner's custom metric, where "better" then reads as "greater"."""
    confidence: float
    interval: Method
    experiments: list[ComparedExperiment]
    differing_parameters: dict[str, list[Any]]
    """By dotted path, a value for each experiment."""
    pairs: list[PairwiseComparison]


def describe_conclusion(
    pair: PairwiseComparison, a: Experiment, b: Experiment, comparison: ComparisonResponse
) -> str:
    titles = f"{_format_title(a)} and {_format_title(b)}"
    label = comparison.figure.replace("_", " ")
    if pair.difference is None:
        empty = a if not a.completed else b
        return f"{titles} cannot be compared yet: #{empty.pk} has no completed trial."
    if a.trial_set_id == b.trial_set_id:
        return f"{titles} have the same inputs, so their common trials are the very same."
    if pair.success_rates:
        return _describe_truncation(pair, a, b, label)
    if pair.test is None:
        means = f"{_format_number(pair.mean_a)} and {_format_number(pair.mean_b)}"
        return f"{titles} have {label} of {means}, but one trial cannot tell that from chance."
    if pair.difference == 0 and pair.test in ("sign", "permutation"):
        return f"{titles} have the same {label} in every trial."
    if pair.significant:
        return _describe_significant_difference(pair, a, b, comparison, label)
    power_text = ""
    if pair.trials_needed:
        power_text = (
            f" If a difference of this size is real, about {pair.trials_needed:,} trials of"
        )
        power_text += " each would settle it."
    evidence = _describe_test_result(pair, comparison, 1)
    probability_text = _describe_probability(a, b, pair.probability_of_improvement or 0, comparison)
    if not (pair.probability_low or 0) <= 0.5 <= (pair.probability_high or 1):
        probability_text += (
            " So typical trials differ, but rare outliers could reverse the means' order."
        )
    return (
        f"{titles} cannot be told apart in mean {label}: {evidence}. {probability_text}{power_text}"
    )


def list_caveats(pair: PairwiseComparison, a: Experiment, b: Experiment) -> list[str]:
    caveats = []
    if pair.unlike:
        mismatches = " and in ".join(_describe_mismatch(name, a, b) for name in pair.unlike)
        caveats.append(f"This is not like for like: they differ in {mismatches}.")
    for experiment in (a, b):
        if 0 < experiment.completed < experiment.trials:
            state = "is unfinished" if experiment.is_active else f"ended as {experiment.status}"
            progress = f"{experiment.completed:,} of {experiment.trials:,} trials"
            caveats.append(f"#{experiment.pk} {state}, with {progress}.")
    if pair.significant and (pair.low or 0) < 0 < (pair.high or 0):
        caveats.append(
            "Unlike the test, the interval allows for failures that neither sample contains, "
            "which could reverse the order of the means."
        )
    if pair.skewed:
        caveats.append(
            "A few outlying trials dominate the means; "
            "the probability of improvement is not swayed by them."
        )
    has_variance = pair.test is not None and a.trial_set_id != b.trial_set_id
    if has_variance and min(pair.trials_a, pair.trials_b) < SMALL_SAMPLE_SIZE:
        caveats.append(
            f"With fewer than {SMALL_SAMPLE_SIZE} trials, rare failures may not have shown."
        )
    return caveats


def _describe_truncation(pair: PairwiseComparison, a: Experiment, b: Experiment, label: str) -> str:
    assert pair.success_rates
    rate_a, rate_b = pair.success_rates
    conclusion = f"#{pair.better} is better" if pair.better else "Neither is shown to be better"
    return (
        f"{_format_title(a)} and {_format_title(b)} cannot be ranked by {label} "
        f"({_format_number(pair.mean_a)} and {_format_number(pair.mean_b)}), "
        f"as episodes are truncated at max_steps. {conclusion}: "
        f"they reach the goal in {rate_a:.0%} and {rate_b:.0%} of their final episodes."
    )


def _describe_significant_difference(
    pair: PairwiseComparison,
    a: Experiment,
    b: Experiment,
    comparison: ComparisonResponse,
    label: str,
) -> str:
    assert pair.difference is not None
    assert pair.probability_of_improvement is not None
    a_leads = pair.better == a.pk if pair.better else pair.difference > 0
    leader, other = (a, b) if a_leads else (b, a)
    probability = (
        pair.probability_of_improvement if a_leads else 1 - pair.probability_of_improvement
    )
    evidence = _describe_test_result(pair, comparison, 1 if a_leads else -1)
    return (
        f"{_format_title(leader)} is {_get_comparative(comparison)} than {_format_title(other)} "
        f"in {label}: {evidence}. " + _describe_probability(leader, other, probability, comparison)
    )


def _describe_probability(
    experiment: Experiment, other: Experiment, probability: float, comparison: ComparisonResponse
) -> str:
    return (
        f"A trial of #{experiment.pk} is {_get_comparative(comparison)} than one of #{other.pk} "
        f"with probability {probability:.2f}."
    )


def _get_comparative(comparison: ComparisonResponse) -> str:
    return "higher" if comparison.more_is_better is None else "better"


def _describe_test_result(
    pair: PairwiseComparison, comparison: ComparisonResponse, sign: int
) -> str:
    """Describe `a` against `b` if `sign` is 1, and `b` against `a` if it is −1."""
    first, second = [pair.mean_a, pair.mean_b][::sign]
    low, center, high = [sign * (value or 0) for value in (pair.low, pair.difference, pair.high)][
        ::sign
    ]
    p_text = "p < 0.0001" if (pair.p_adjusted or 0) < 1e-4 else f"p = {pair.p_adjusted:.2g}"
    corrected = " after Holm's correction" if len(comparison.experiments) > 2 else ""
    robust = "robust " if comparison.interval == "robust" else ""
    return (
        f"{_format_number(first)} against {_format_number(second)}, "
        f"a difference of {_format_number(center)} "
        f"({comparison.confidence * 100:g}% interval "
        f"{_format_number(low)} to {_format_number(high)}; "
        f"{robust}{pair.test} test, {p_text}{corrected})"
    )


def _describe_mismatch(name: str, a: Experiment, b: Experiment) -> str:
    if name == "evaluation":
        return "evaluation settings"
    if name != "environment":
        return f"{name} ({a.spec[name]:,} and {b.spec[name]:,})"
    first, second = (
        experiment.spec[name].get("name") or experiment.spec[name].get("kind")
        for experiment in (a, b)
    )
    return (
        f"environment ({f'two forms of {first}' if first == second else f'{first} and {second}'})"
    )


def _format_title(experiment: Experiment) -> str:
    return f"#{experiment.pk} ({experiment.name or experiment.trial_set.algorithm})"


def _format_number(value: float | None) -> str:
    value = (value or 0) + 0.0
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
