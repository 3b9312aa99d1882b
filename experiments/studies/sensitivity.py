"""How a statistic varies with each of a study's parameters, and with pairs of them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agents.errors import FieldError, SpecError
from agents.validation import build_unknown_choice_error
from experiments.core.base_schemas import ResponseModel, to_json_number
from experiments.models import Experiment, Study
from experiments.results.analysis import targets, trial_statistics
from experiments.results.analysis.rankings import get_success_rate, get_summary_value
from experiments.studies.normalization import (
    RELATIVE_RESULT,
    compute_relative_results,
    have_common_unit,
)

_MAX_BINS = 10


class ParameterLevel(ResponseModel):
    value: Any
    """The parameter's value; for binned draws, the median of the bin."""
    range: tuple[float, float] | None
    """The least and the greatest value in a bin."""


class LevelEffect(ParameterLevel):
    """The mean statistic of the succeeded experiments at a level, across everything else."""

    experiments: int
    mean: float | None
    least: float | None
    greatest: float | None


class Sensitivity(ResponseModel):
    parameter: str
    """A dotted path, or `variant`."""
    importance: float | None
    """The share of the variance within an environment that it explains alone, less that of chance,
    averaged over the environments. Null for a parameter that only selects the environment."""
    spread: float | None
    """Between the best and the worst level's mean."""
    levels: list[LevelEffect]


class HeatMapAxis(ResponseModel):
    parameter: str
    levels: list[ParameterLevel]


class HeatMapResponse(ResponseModel):
    figure: str
    more_is_better: bool | None
    x: HeatMapAxis
    y: HeatMapAxis
    mean: list[list[float | None]]
    """By y, then by x: across the succeeded experiments there."""
    experiments: list[list[int]]
    warnings: list[str]


@dataclass(frozen=True)
class ParameterAxis:
    levels: list[ParameterLevel]
    level_indices: NDArray  # Each experiment's level.


class SensitivityAnalysis:
    """One statistic of each experiment, and the experiment's level on each parameter axis."""

    def __init__(
        self, study: Study, experiments: Sequence[Experiment], statistic: str = ""
    ) -> None:
        self.experiments = experiments
        random_paths = (study.spec.get("random") or {}).get("parameters", {})
        variants = [experiment.variant or {} for experiment in experiments]
        axes = {
            path: _build_axis([variant.get(path) for variant in variants], path in random_paths)
            for path in sorted({path for variant in variants for path in variant})
        }
        self.axes = {path: axis for path, axis in axes.items() if len(axis.levels) > 1}

        by_environment = defaultdict(list)
        for index, experiment in enumerate(experiments):
            by_environment[experiment.trial_set.environment_id].append(index)
        self.task_indices = [np.array(indices) for indices in by_environment.values()]
        varies_within_tasks = any(map(self._list_varied_paths, self.task_indices))
        if not varies_within_tasks:  # The environments are what the study compares.
            self.task_indices = [np.arange(len(experiments))]
        self._read_means(resolve_study_statistic(experiments, statistic), varies_within_tasks)

    def _list_varied_paths(self, task: NDArray) -> list[str]:
        return [path for path, axis in self.axes.items() if np.ptp(axis.level_indices[task])]

    def _read_means(self, requested: str, varies_within_tasks: bool) -> None:
        """Set `statistic` and `means`: relative results where the tasks share no unit."""
        trial_sets = [experiment.trial_set for experiment in self.experiments]
        self.statistic = requested or trial_statistics.get_ranking_criterion(trial_sets).statistic
        self.more_is_better = trial_statistics.is_higher_better(self.statistic)
        self.means = _read_comparable_means(self.experiments, self.statistic)
        shares_objective = (
            requested or len({trial_set.primary_metric for trial_set in trial_sets}) == 1
        )
        is_comparable = shares_objective and have_common_unit(trial_sets, self.statistic)
        if varies_within_tasks and not is_comparable and self.more_is_better is not None:
            for task in self.task_indices:
                statistic, more_is_better = trial_statistics.get_ranking_criterion(
                    [trial_sets[task[0]]], requested
                )
                means = _read_comparable_means([self.experiments[i] for i in task], statistic)
                self.means[task] = compute_relative_results(means, more_is_better)
            self.statistic, self.more_is_better = RELATIVE_RESULT, True
        self.has_result = ~np.isnan(self.means)

    def _estimate_importance(self, path: str) -> float | None:
        """The mean over the tasks of the variance that `path` explains within each."""
        shares = []
        for task in self.task_indices:
            task = task[self.has_result[task]]
            values, levels = self.means[task], self.axes[path].level_indices[task]
            if len(task) > 1 and np.ptp(values) and np.ptp(levels):
                share = _estimate_explained_variance(values, levels)
                if not np.isnan(share):
                    shares.append(share)
                elif self._list_varied_paths(task) == [path]:
                    shares.append(1.0)
        return max(0.0, fmean(shares)) if shares else None

    def compute_sensitivities(self) -> list[Sensitivity]:
        """Return the sensitivities, the most important first."""
        sensitivities = [self._compute_sensitivity(path) for path in self.axes]
        return sorted(sensitivities, key=_get_sort_key)

    def build_heat_map(self, x: str = "", y: str = "") -> HeatMapResponse:
        """An empty `x` or `y` defaults to the most important remaining parameter."""
        for name, path in (("x", x), ("y", y)):
            if path and path not in self.axes:
                raise SpecError(
                    build_unknown_choice_error(
                        name, path, list(self.axes), "parameter of this study"
                    )
                )
        if len(self.axes) < 2 or (x and x == y):
            message = "a heat map needs two different parameters that the study varies"
            raise SpecError(FieldError("y", message, y, ", ".join(self.axes) or None))
        unused_paths = [
            sensitivity.parameter
            for sensitivity in self.compute_sensitivities()
            if sensitivity.parameter not in (x, y)
        ]
        x, y = x or unused_paths.pop(0), y or unused_paths.pop(0)
        x_axis, y_axis = self.axes[x], self.axes[y]
        shape = len(y_axis.levels), len(x_axis.levels)
        counts, means = self._aggregate_by_level(
            y_axis.level_indices * shape[1] + x_axis.level_indices, shape[0] * shape[1]
        )
        return HeatMapResponse(
            figure=self.statistic,
            more_is_better=self.more_is_better,
            x=HeatMapAxis(parameter=x, levels=x_axis.levels),
            y=HeatMapAxis(parameter=y, levels=y_axis.levels),
            mean=[list(map(to_json_number, row)) for row in means.reshape(shape)],
            experiments=counts.reshape(shape).tolist(),
            warnings=self.list_warnings(),
        )

    def list_warnings(self) -> list[str]:
        trial_sets = [experiment.trial_set for experiment in self.experiments]
        warnings = []
        budgets = defaultdict(set)  # A default `max_steps` differs among environments.
        for trial_set in trial_sets:
            budgets[trial_set.environment_id].add((trial_set.episodes, trial_set.max_steps))
        for quantity, count in (
            ("environments", len(budgets)),
            ("budgets", max(map(len, budgets.values()), default=0)),
        ):
            if count > 1:
                warnings.append(
                    f"The study has {count} {quantity}. Its tables keep them apart; "
                    "sensitivities and heat maps average over them, "
                    "unless they are what is plotted."
                )
        if self.statistic == RELATIVE_RESULT:
            warnings.append(
                "The environments' results have different units, so sensitivities and heat maps "
                "use relative results: 0 for an environment's worst experiment and 1 for its best."
            )
        if missing := np.count_nonzero(~self.has_result):
            warnings.append(
                f"{missing} of {len(self.has_result)} experiments have no {self.statistic} yet, "
                "or did not succeed, and are left out of ranks and averages."
            )
        return warnings

    def _aggregate_by_level(self, level_indices: NDArray, size: int) -> tuple[NDArray, NDArray]:
        counts = np.bincount(level_indices[self.has_result], minlength=size)
        sums = np.bincount(level_indices[self.has_result], self.means[self.has_result], size)
        return counts, sums / np.where(counts, counts, np.nan)

    def _compute_sensitivity(self, path: str) -> Sensitivity:
        axis = self.axes[path]
        counts, means = self._aggregate_by_level(axis.level_indices, len(axis.levels))
        least, greatest = np.full((2, len(counts)), np.nan)
        np.fmin.at(least, axis.level_indices, self.means)
        np.fmax.at(greatest, axis.level_indices, self.means)
        levels = [
            LevelEffect(
                **dict(level),
                experiments=counts[index],
                mean=to_json_number(means[index]),
                least=to_json_number(least[index]),
                greatest=to_json_number(greatest[index]),
            )
            for index, level in enumerate(axis.levels)
        ]
        observed_means = means[counts > 0]
        return Sensitivity(
            parameter=path,
            importance=self._estimate_importance(path),
            spread=to_json_number(np.ptp(observed_means)) if len(observed_means) > 1 else None,
            levels=levels,
        )


def _read_comparable_means(experiments: Sequence[Experiment], statistic: str) -> NDArray:
    """Return each experiment's mean of `statistic`, with no advantage from a smaller `max_steps`.

    An unsolved experiment's truncated episodes count as its environment's greatest `max_steps`.
    """
    horizons: dict[str, int] = defaultdict(int)
    for trial_set in (experiment.trial_set for experiment in experiments):
        digest = trial_set.environment_id
        horizons[digest] = max(horizons[digest], trial_set.max_steps)
    means = np.array(
        [get_summary_value(experiment, statistic) for experiment in experiments], float
    )
    for index, experiment in enumerate(experiments):
        trial_set, success_rate = experiment.trial_set, get_success_rate(experiment, statistic)
        if success_rate is None or not (trial_set.has_goal and targets.is_unsolved(success_rate)):
            continue
        truncated_share = 1 - success_rate
        if statistic == "auc_steps" and experiment.summary:
            episode_count = experiment.completed * trial_set.episodes
            truncated_share = experiment.summary["truncated_episodes"] / episode_count
        means[index] += truncated_share * (horizons[trial_set.environment_id] - trial_set.max_steps)
    return means


def _get_sort_key(sensitivity: Sensitivity) -> tuple[bool, float, float]:
    importance, spread = sensitivity.importance, sensitivity.spread
    return importance is None, -(importance or 0), -(spread or 0)


def _estimate_explained_variance(values: NDArray, levels: NDArray) -> float:
    """Kelley's ε² of `values` by `levels`, or NaN. Plain η² would favour having many levels."""
    _, levels, counts = np.unique(levels, return_inverse=True, return_counts=True)
    if not 2 <= len(counts) < len(values):  # With one value a level, chance explains all.
        return np.nan
    fitted = (np.bincount(levels, values) / counts)[levels]
    within = np.sum((values - fitted) ** 2) / (len(values) - len(counts))
    return float(1 - within / np.var(values, ddof=1))


def _build_axis(values: Sequence[Any], is_random: bool) -> ParameterAxis:
    distinct = list(dict.fromkeys(values))
    if all(type(value) in (int, float) for value in distinct):
        distinct.sort()
        if is_random and len(distinct) > max(2, min(_MAX_BINS, len(values) // 2)):
            return _build_binned_axis(np.array(values, float), np.array(distinct, float))
    indices = {value: index for index, value in enumerate(distinct)}
    levels = [ParameterLevel(value=value, range=None) for value in distinct]
    return ParameterAxis(levels, np.array([indices[value] for value in values]))


def _build_binned_axis(values: NDArray, distinct: NDArray) -> ParameterAxis:
    """Draws rarely repeat, so group the `distinct` values into bins of equal count."""
    bins = np.array_split(distinct, min(_MAX_BINS, max(2, round(len(distinct) ** 0.5))))
    levels = [
        ParameterLevel(value=float(np.median(bin_values)), range=(bin_values[0], bin_values[-1]))
        for bin_values in bins
    ]
    return ParameterAxis(levels, np.searchsorted([bin_values[-1] for bin_values in bins], values))


def resolve_study_statistic(experiments: Sequence[Experiment], requested: str) -> str:
    """Resolve `requested` to a statistic with a mean in the summary. Empty stays empty."""
    if not requested:
        return ""
    names = dict.fromkeys(
        name
        for experiment in experiments
        for name in trial_statistics.list_statistics(experiment.trial_set)
    )
    return trial_statistics.resolve_statistic(
        requested,
        [name for name in names if name not in trial_statistics.COUNT_STATISTICS],
        "figure",
    )
