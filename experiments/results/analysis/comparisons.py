"""Tests every pair of experiments, and lists the inputs in which they differ."""

import itertools
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from agents.errors import FieldError, SpecError
from agents.validation import MAX_EXACT_INTEGER
from experiments.core.base_schemas import QueryParams, to_json_number
from experiments.models import Experiment, Status
from experiments.results.analysis import scales, summaries, targets, trial_statistics
from experiments.results.analysis.conclusions import (
    ComparedExperiment,
    ComparisonResponse,
    PairwiseComparison,
    describe_conclusion,
    list_caveats,
)
from experiments.results.query_params import COMMA_SEPARATED, Confidence
from experiments.statistics import differences, estimates, robust

MAX_COMPARED_EXPERIMENTS = 30


class ComparisonQueryParams(QueryParams):
    ids: Annotated[
        list[Annotated[int, Field(ge=0, le=MAX_EXACT_INTEGER)]],
        Field(min_length=2, max_length=MAX_COMPARED_EXPERIMENTS),
        COMMA_SEPARATED,
    ]
    """The experiments, such as `3,7`."""
    metric: str | None = None
    """A column of `trials/`, such as `auc_steps`; `steps` stands for `final_steps`, and so on.
    The default is the tasks' primary metric. Where those differ, it is `final_discounted_return` if
    all have a discount, and else `final_return`."""
    confidence: Confidence = estimates.DEFAULT_CONFIDENCE
    """The intervals' confidence level. The tests' significance level is 1 − confidence."""
    interval: robust.Method = "robust"
    """With `robust`, intervals and tests allow for outliers that a sample lacks. `t` gives the
    plain t tests."""


class Sample(NamedTuple):
    values: NDArray
    scale: robust.Scale


def compare_experiments(
    experiments: Sequence[Experiment], params: ComparisonQueryParams
) -> ComparisonResponse:
    """Test every pair of `experiments`, which are loaded in the order of `params.ids`."""
    if len(set(params.ids)) < len(params.ids):
        raise SpecError(FieldError("ids", "names an experiment twice", params.ids))
    statistic = _choose_statistic(experiments, params.metric)
    samples = {
        experiment.pk: _read_sample(experiment, statistic)
        for experiment in experiments
        if experiment.completed
    }
    comparison = ComparisonResponse(
        figure=statistic,
        more_is_better=trial_statistics.is_higher_better(statistic),
        confidence=params.confidence,
        interval=params.interval,
        experiments=[
            _summarize_sample(experiment, samples.get(experiment.pk), params)
            for experiment in experiments
        ],
        differing_parameters=find_differing_parameters(experiments),
        pairs=[],
    )
    experiment_pairs = list(itertools.combinations(experiments, 2))
    level = 1 - params.confidence
    pairs = [
        _compare_pair(*experiment_pair, samples, comparison, level / len(experiment_pairs))
        for experiment_pair in experiment_pairs
    ]
    adjusted = differences.apply_holm_correction(np.array([pair.p_value for pair in pairs], float))
    for pair, experiment_pair, p_adjusted in zip(pairs, experiment_pairs, adjusted, strict=True):
        pair.p_adjusted, pair.significant = to_json_number(p_adjusted), bool(p_adjusted < level)
        if pair.significant and pair.difference and comparison.more_is_better is not None:
            pair.better = pair.a if (pair.difference > 0) == comparison.more_is_better else pair.b
        _check_truncation(pair, *experiment_pair, comparison, level / len(experiment_pairs))
        pair.caveats = list_caveats(pair, *experiment_pair)
        pair.sentence = " ".join(
            [describe_conclusion(pair, *experiment_pair, comparison), *pair.caveats]
        )
    comparison.pairs = pairs
    return comparison


def find_differing_parameters(experiments: Sequence[Experiment]) -> dict[str, list[Any]]:
    """Return each experiment's value for every dotted path at which `experiments` differ."""
    specs = [_flatten_spec(experiment.spec) for experiment in experiments]
    paths = sorted({path for spec in specs for path in spec})
    values = {path: [spec.get(path) for spec in specs] for path in paths}
    # A layout is not in the spec, and a learner may change under the same parameters.
    values["environment.digest"] = [
        experiment.trial_set.environment_id for experiment in experiments
    ]
    if len({experiment.trial_set.algorithm for experiment in experiments}) == 1:
        values["revision"] = [experiment.trial_set.revision for experiment in experiments]
    return {path: row for path, row in values.items() if any(value != row[0] for value in row)}


def _flatten_spec(spec: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in spec.items():
        flat |= (
            _flatten_spec(value, f"{prefix}{key}.")
            if isinstance(value, dict)
            else {prefix + key: value}
        )
    return flat


def _choose_statistic(experiments: Sequence[Experiment], metric: str | None) -> str:
    if metric is None:
        return trial_statistics.get_ranking_criterion(
            experiment.trial_set for experiment in experiments
        ).statistic
    return trial_statistics.resolve_statistic(
        metric, trial_statistics.list_common_statistics(experiments), "metric"
    )


def _read_sample(experiment: Experiment, statistic: str) -> Sample:
    values = trial_statistics.read_trial_statistics(experiment, statistic)[statistic].astype(float)
    if not (np.abs(values) < 1e100).all():
        raise SpecError(
            FieldError("metric", f"is not finite in experiment {experiment.pk}", statistic)
        )
    return Sample(values, scales.read_scale(experiment, statistic))


def _summarize_sample(
    experiment: Experiment, sample: Sample | None, params: ComparisonQueryParams
) -> ComparedExperiment:
    estimate: dict[str, Any] = dict.fromkeys(summaries.Estimate.model_fields)
    if sample:
        (estimate,) = summaries.compute_estimates(
            [sample.values], sample.scale, params.confidence, params.interval
        )
    return ComparedExperiment(
        id=experiment.pk,
        name=experiment.name,
        status=Status(experiment.status),
        trials=experiment.completed,
        **estimate,
    )


def _compare_pair(
    a: Experiment,
    b: Experiment,
    samples: dict[int, Sample],
    comparison: ComparisonResponse,
    level: float,
) -> PairwiseComparison:
    are_paired = a.trial_set.seed == b.trial_set.seed
    pair = PairwiseComparison(
        a=a.pk,
        b=b.pk,
        paired=are_paired,
        trials_a=a.completed,
        trials_b=b.completed,
        unlike=_list_mismatches(a, b, comparison.figure),
    )
    if not a.completed or not b.completed:
        return pair
    (first, first_scale), (second, second_scale) = samples[a.pk], samples[b.pk]
    test = differences.run_paired_test if are_paired else differences.run_welch_test
    difference = test(first, second, comparison.confidence)
    are_identical = (a.trial_set_id, a.completed) == (b.trial_set_id, b.completed)
    if comparison.interval == "robust" and not are_identical:
        difference = differences.adjust_for_outliers(
            difference, [first, second], [first_scale, second_scale], comparison.confidence
        )
    sign = -1 if comparison.more_is_better is False else 1
    probability = differences.estimate_probability_greater(
        sign * first, sign * second, are_paired, comparison.confidence, comparison.interval
    )
    pair.mean_a, pair.mean_b = float(first.mean()), float(second.mean())
    pair.difference, pair.low, pair.high = map(to_json_number, difference.interval)
    pair.probability_of_improvement, pair.probability_low, pair.probability_high = map(
        to_json_number, probability
    )
    pair.test, pair.p_value = difference.test, to_json_number(difference.p_value)
    is_balanced = are_paired and len(first) == len(second)
    pair.skewed = any(
        map(estimates.is_too_skewed, [first - second] if is_balanced else [first, second])
    )
    pair.trials_needed = differences.estimate_required_trials(difference, level)
    return pair


def _check_truncation(
    pair: PairwiseComparison,
    a: Experiment,
    b: Experiment,
    comparison: ComparisonResponse,
    level: float,
) -> None:
    """If truncation causes the better mean, let the success rates decide `pair.better`."""
    statistic, is_more_better = comparison.figure, comparison.more_is_better
    if pair.difference is None or is_more_better is None:
        return
    leader, other = (a, b) if (pair.difference > 0) == is_more_better else (b, a)
    success_statistic = (
        targets.get_success_statistic(statistic) if leader.trial_set.has_goal else None
    )
    # Where steps cost, a smaller `max_steps` also raises the return of an agent that never arrives.
    is_shorter = (
        statistic.endswith("_return")
        and "environment" not in pair.unlike
        and leader.trial_set.max_steps < other.trial_set.max_steps
    )
    if not (success_statistic or is_shorter):
        return
    name = success_statistic or "final_success_rate"
    rates = {
        experiment.pk: trial_statistics.read_trial_statistics(experiment, name)[name]
        for experiment in (a, b)
    }
    leader_rate, other_rate = rates[leader.pk].mean(), rates[other.pk].mean()
    is_behind = leader_rate <= other_rate if success_statistic else leader_rate < other_rate
    if targets.is_unsolved(leader_rate) and is_behind:
        pair.success_rates = float(rates[a.pk].mean()), float(rates[b.pk].mean())
        test = differences.run_welch_test(rates[a.pk], rates[b.pk], comparison.confidence)
        pair.better = other.pk if test.p_value < level else None
        pair.probability_of_improvement = pair.probability_low = pair.probability_high = None


def _list_mismatches(a: Experiment, b: Experiment, statistic: str) -> list[str]:
    fields = {"environment": "environment_id", "episodes": "episodes", "max_steps": "max_steps"}
    if statistic.startswith("final_evaluation_"):
        fields["evaluation"] = "evaluation"
    return [
        name
        for name, field in fields.items()
        if getattr(a.trial_set, field) != getattr(b.trial_set, field)
    ]
