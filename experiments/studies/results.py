"""A study's rankings, sensitivities and heat maps."""

from experiments.core.base_schemas import ResponseModel
from experiments.models import Study
from experiments.results.analysis.rankings import (
    RankingTable,
    build_ranking_table,
    group_comparable_experiments,
)
from experiments.studies.aggregate_rankings import AggregateRanking, build_aggregate_rankings
from experiments.studies.sensitivity import (
    HeatMapResponse,
    Sensitivity,
    SensitivityAnalysis,
    resolve_study_statistic,
)
from experiments.studies.services import TIMESTAMP_FIELDS, list_study_experiments


class StudyResultsResponse(ResponseModel):
    boards: list[RankingTable]
    """The experiments, ranked, in a table for each environment and budget."""
    families: list[AggregateRanking]
    """The settings, ranked over several environments or seeds. Empty if `boards` suffices."""
    figure: str
    """What `sensitivity` is about: `relative_result` where the environments share no unit."""
    more_is_better: bool | None
    sensitivity: list[Sensitivity]
    """For each parameter that is varied, the most important first."""
    warnings: list[str]


def get_study_results(study: Study, statistic: str = "") -> StudyResultsResponse:
    experiments = list_study_experiments(study, *TIMESTAMP_FIELDS)
    statistic = resolve_study_statistic(experiments, statistic)
    analysis = SensitivityAnalysis(study, experiments, statistic)
    return StudyResultsResponse(
        boards=[
            build_ranking_table(group, statistic=statistic)
            for group in group_comparable_experiments(experiments)
        ],
        families=build_aggregate_rankings(experiments, statistic, min_experiment_count=2),
        figure=analysis.statistic,
        more_is_better=analysis.more_is_better,
        sensitivity=analysis.compute_sensitivities(),
        warnings=analysis.list_warnings(),
    )


def get_heat_map(study: Study, x: str = "", y: str = "", statistic: str = "") -> HeatMapResponse:
    experiments = list_study_experiments(study, *TIMESTAMP_FIELDS, "spec", "trial_set__agent")
    return SensitivityAnalysis(study, experiments, statistic).build_heat_map(x, y)
