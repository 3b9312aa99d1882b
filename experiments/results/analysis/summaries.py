"""An experiment's statistics across its trials."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from experiments.core.base_schemas import ResponseModel
from experiments.models import Experiment
from experiments.results.analysis import scales, targets, trial_statistics
from experiments.results.storage import trial_reader
from experiments.statistics import estimates, robust

DEFAULT_MARGIN = 0.1

IntervalMethod = Literal["robust", "t", "bootstrap"]


class Estimate(ResponseModel):
    """One statistic of each trial, across the trials."""

    mean: float | None
    median: float | None
    low: float | None
    """The mean's confidence interval, at 95% by default. Null for one trial."""
    high: float | None
    iqm: float | None
    """The interquartile mean: that of the middle half of the trials."""
    std: float | None


class NearOptimal(ResponseModel):
    """The trials whose final statistic is within a margin of the optimum, with no truncation."""

    margin: float
    """As a fraction of the optimum."""
    limit: float
    """The worst final statistic that counts."""
    trials: int
    share: float
    low: float | None
    high: float | None


class Summary(ResponseModel):
    """A `final_` statistic is a trial's mean over its last ⌈episodes/10⌉."""

    trials: int
    """The statistics cover trials 0 … trials − 1."""
    headline: str
    """What ranks the experiment: `final_steps`, `final_return` or `final_discounted_return`."""
    total_steps: int
    """Every step taken in training."""
    truncated_episodes: int
    """Episodes truncated at `max_steps`."""
    final_steps: Estimate
    final_return: Estimate
    final_reward_per_step: Estimate
    final_success_rate: Estimate
    """Of episodes that reached a goal: an ending that pays best."""
    auc_steps: Estimate
    """The area under a trial's curve, divided by the episodes."""
    auc_return: Estimate
    final_discounted_return: Estimate | None = None
    """Null, like the other discounted statistics, where the environment's discount is 1."""
    auc_discounted_return: Estimate | None = None
    final_evaluation_steps: Estimate | None = None
    """Over the last tenth of the evaluations, if there were any."""
    final_evaluation_return: Estimate | None = None
    final_evaluation_success_rate: Estimate | None = None
    final_evaluation_discounted_return: Estimate | None = None
    final_own: dict[str, Estimate]
    """The learner's custom metrics, such as `subagents`."""
    near_optimal: NearOptimal | None
    """Null where no optimum is known."""


def get_summary(experiment: Experiment) -> Summary | None:
    """Return the stored summary, or a provisional one while `experiment` is active."""
    fields = summarize_experiments([experiment])[0] if experiment.is_active else experiment.summary
    return None if fields is None else Summary.model_validate(fields)


def summarize_experiments(experiments: Sequence[Experiment]) -> list[dict[str, Any] | None]:
    """Return each experiment's summary in its stored form, or None if no trial is completed.

    Small experiments of one shape share a query and the arithmetic, with bitwise equal results.
    """
    by_shape = defaultdict(list)
    for experiment in experiments:
        if experiment.completed:
            shape = repr(trial_reader.get_trial_shape(experiment.trial_set))
            by_shape[shape, experiment.trial_set.primary_metric, experiment.completed].append(
                experiment
            )
    summaries: dict[int, dict[str, Any]] = {}
    for same_shape in by_shape.values():
        for group in trial_reader.group_into_chunks(
            same_shape, lambda experiment: (experiment.trial_set, experiment.completed)
        ):
            trial_keys = trial_reader.expand_trial_counts(
                [(experiment.trial_set_id, experiment.completed) for experiment in group]
            )
            per_trial = trial_statistics.read_statistics_across_sets(
                group[0].trial_set, *trial_keys
            )
            scale = scales.read_statistic_scales(group, list(per_trial))
            summaries.update(
                zip(map(id, group), compute_summary_fields(group, per_trial, scale), strict=True)
            )
    return [summaries.get(id(experiment)) for experiment in experiments]


def compute_summary_fields(
    experiments: Sequence[Experiment],
    per_trial: dict[str, NDArray],
    scale: robust.Scale,
    confidence: float = estimates.DEFAULT_CONFIDENCE,
    method: IntervalMethod = "robust",
    margin: float = DEFAULT_MARGIN,
    optimum: float | None = None,
) -> list[dict[str, Any]]:
    """Summarize `experiments`, which have the same statistics and number of trials.

    The arrays of `per_trial` concatenate their trials. Those of `scale` are [statistic,
    experiment].
    """
    template_set, count = experiments[0].trial_set, len(experiments)
    ranking = trial_statistics.get_ranking_criterion([template_set])
    samples = {name: values.reshape(count, -1) for name, values in per_trial.items()}
    totals = {name: samples.pop(name).tolist() for name in trial_statistics.COUNT_STATISTICS}
    is_estimated = [name in samples for name in per_trial]
    scale = robust.Scale(*(field[is_estimated].ravel() for field in scale))
    estimated = compute_estimates(np.concatenate(list(samples.values())), scale, confidence, method)
    finals, success_rates = samples[ranking.statistic], samples["final_success_rate"]
    near_optimal = _estimate_near_optimal(
        experiments, finals, success_rates, margin, optimum, confidence, method
    )
    summaries = []
    for index, experiment in enumerate(experiments):
        fields = dict(zip(samples, estimated[index::count], strict=True))
        custom_estimates = {name: fields.pop(f"final_{name}") for name in template_set.own_columns}
        summaries.append(
            {
                "trials": experiment.completed,
                "headline": ranking.statistic,
                **{name: sum(values[index]) for name, values in totals.items()},
                **fields,
                "final_own": custom_estimates,
                "near_optimal": near_optimal[index],
            }
        )
    return summaries


def compute_estimates(
    samples: ArrayLike, scale: robust.Scale, confidence: float, method: IntervalMethod
) -> list[dict[str, Any]]:
    """Return the fields of an Estimate for each row of `samples`."""
    values = np.asarray(samples, float)
    ordered = np.sort(values)
    with np.errstate(invalid="ignore", over="ignore"):  # A plug-in's column may hold anything.
        mean, deviation = estimates.compute_mean_and_std(values)
        if method == "robust":
            _, low, high = robust.estimate_mean(values, scale, confidence)
        elif method == "t":
            _, low, high = estimates.estimate_mean(values, confidence)
        else:
            _, low, high = np.array(
                [estimates.bootstrap_mean(sample, confidence) for sample in values]
            ).T
        (median,) = estimates.compute_quantiles(ordered, [0.5])
        iqm = estimates.trim_to_interquartile_range(ordered).mean(axis=1)
    fields = tuple(Estimate.model_fields)
    rows = _to_json_numbers(np.array([mean, median, low, high, iqm, deviation]).T)
    return [dict(zip(fields, row, strict=True)) for row in rows]


def _estimate_near_optimal(
    experiments: Sequence[Experiment],
    finals: NDArray,
    success_rates: NDArray,
    margin: float,
    optimum: float | None,
    confidence: float,
    method: IntervalMethod,
) -> list[dict[str, Any] | None]:
    """`finals` and `success_rates` are [experiment, trial]."""
    limits = [
        targets.get_near_optimal_limit(experiment.trial_set, margin, optimum)
        for experiment in experiments
    ]
    counts = map(
        targets.count_near_optimal, experiments, finals, success_rates, limits, strict=True
    )
    near_counts, trial_count = np.array(list(counts)), finals.shape[1]
    if method == "robust":
        interval = robust.estimate_proportion(near_counts, trial_count, confidence)
    else:
        interval = estimates.estimate_proportion(near_counts / trial_count, trial_count, confidence)
    shares = _to_json_numbers(np.array(interval).T)
    fields = tuple(NearOptimal.model_fields)
    return [
        None if limit is None else dict(zip(fields, (margin, limit, count, *share), strict=True))
        for limit, count, share in zip(limits, near_counts.tolist(), shares, strict=True)
    ]


def _to_json_numbers(table: NDArray) -> list[list[float | None]]:
    """JSON has no NaN or infinity."""
    cells = table.astype(object)
    cells[~np.isfinite(table)] = None
    return cells.tolist()
