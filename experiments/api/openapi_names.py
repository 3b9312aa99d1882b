"""Keeps the published names of OpenAPI components, on which generated clients depend."""

from typing import Any

from agents.validation import Schema
from experiments.api.openapi import COMPONENT_REF_PREFIX

# By class name. Any other model's component has the name of its class.
COMPONENT_NAMES = {
    "AggregateRanking": "Family",
    "AggregateRankingRow": "SettingStanding",
    "AlgorithmListResponse": "AlgorithmList",
    "AlgorithmResponse": "AlgorithmDocument",
    "AnalysisResponse": "Analysis",
    "ComparedExperiment": "Compared",
    "ComparisonResponse": "Comparison",
    "CreateEnvironmentRequest": "NewEnvironment",
    "CurrentUserResponse": "Identity",
    "CurveResponse": "Curve",
    "EnvironmentAnalysisResponse": "Examination",
    "EnvironmentListResponse": "EnvironmentList",
    "EnvironmentRequest": "EnvironmentQuestion",
    "EnvironmentResponse": "EnvironmentDocument",
    "EpisodePageResponse": "EpisodePage",
    "ErrorResponse": "Error",
    "ExperimentPageResponse": "ExperimentPage",
    "ExperimentResponse": "ExperimentDocument",
    "ExtendRequest": "Extension",
    "FieldErrorResponse": "FieldError",
    "HeatMapAxis": "HeatAxis",
    "HeatMapResponse": "HeatMap",
    "ImportResponse": "Imported",
    "IntegerRange": "Span",
    "LeaderboardResponse": "Leaderboard",
    "LevelEffect": "Effect",
    "Metadata": "Labels",
    "PairwiseComparison": "Pair",
    "ParameterLevel": "Level",
    "PlannedExperiment": "Planned",
    "RandomSearch": "Draws",
    "RankingRow": "Standing",
    "RankingTable": "Board",
    "ReplayResponse": "ReplayDocument",
    "RerunRequest": "Rerun",
    "StudyListItem": "StudyEntry",
    "StudyPageResponse": "StudyPage",
    "StudyPreviewResponse": "Preview",
    "StudyResponse": "StudyDocument",
    "StudyResultsResponse": "StudyResults",
    "TimeToThreshold": "UntilThreshold",
    "TokenResponse": "TokenDocument",
    "TrialPageResponse": "TrialPage",
    "UpdateEnvironmentRequest": "EnvironmentEdit",
    "VerificationResponse": "Verification",
    "WorkerActivity": "Activity",
    "WorkerListResponse": "WorkerList",
    "WorkerResponse": "WorkerDocument",
}


def rename_components(result: Schema, **_: Any) -> Schema:
    """Apply `COMPONENT_NAMES` to `result`. This is the last postprocessing hook."""
    components = result["components"]["schemas"]
    for class_name in components.keys() & COMPONENT_NAMES.keys():
        name = COMPONENT_NAMES[class_name]
        components[name] = components.pop(class_name) | {"title": name}
    result["components"]["schemas"] = dict(sorted(components.items()))
    return _rename_references(result)


def _rename_references(node: Any) -> Any:
    match node:
        case dict():
            return {key: _rename_references(value) for key, value in node.items()}
        case list():
            return [_rename_references(item) for item in node]
        case str() if node.startswith(COMPONENT_REF_PREFIX):
            class_name = node.removeprefix(COMPONENT_REF_PREFIX)
            return COMPONENT_REF_PREFIX + COMPONENT_NAMES.get(class_name, class_name)
    return node
