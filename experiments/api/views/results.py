"""An experiment's curves, summary, trials, episodes and exports, and comparisons."""

from django.http import StreamingHttpResponse
from pydantic import ConfigDict, Field
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from experiments import services
from experiments.api.downloads import TABLE_RESPONSES, stream_table
from experiments.api.request_parsing import build_next_url, parse_query_params
from experiments.api.viewsets import ResourceViewSet, declare_operation
from experiments.core.base_schemas import ResponseModel
from experiments.models import TrialSet
from experiments.results.analysis.comparisons import ComparisonQueryParams, compare_experiments
from experiments.results.analysis.conclusions import ComparisonResponse
from experiments.results.analysis.curves import CurveQueryParams, CurveResponse, get_curve
from experiments.results.analysis.experiment_analysis import (
    AnalysisQueryParams,
    AnalysisResponse,
    analyze_experiment,
)
from experiments.results.query_params import ExportQueryParams
from experiments.results.tables import pagination
from experiments.results.tables.rows import TableKind
from experiments.schemas import get_full_spec

# Has only the columns that every experiment has.
_MINIMAL_TRIAL_SET = TrialSet(episodes=1, own_columns=[])


class TrialRow(ResponseModel):
    """Also has `final_NAME` for each custom metric and evaluation metric and, with a discount,
    `final_discounted_return` and `auc_discounted_return`."""

    model_config = ConfigDict(extra="allow")

    trial: int
    final_steps: float
    final_return: float
    final_reward_per_step: float
    final_success_rate: float
    auc_steps: float
    auc_return: float
    total_steps: int
    truncated_episodes: int


class EpisodeRow(ResponseModel):
    """Also has the learner's custom metrics and, with a discount, `discounted_return`."""

    model_config = ConfigDict(extra="allow")

    trial: int
    episode: int
    steps: int
    return_: float = Field(alias="return")
    truncated: bool


class TrialPageResponse(ResponseModel):
    results: list[TrialRow]
    next: str | None


class EpisodePageResponse(ResponseModel):
    results: list[EpisodeRow]
    next: str | None


class ExperimentResultsMixin:
    extension: str

    @declare_operation(query=CurveQueryParams, responses=CurveResponse)
    @action(detail=True, url_path="curve")
    def get_curve(self, request: Request, id: int, params: CurveQueryParams) -> Response:
        """Get the learning curve over all completed trials."""
        return Response(get_curve(services.get_experiment(id), params))

    @declare_operation(query=AnalysisQueryParams, responses=AnalysisResponse)
    @action(detail=True, url_path="summary")
    def get_summary(self, request: Request, id: int, params: AnalysisQueryParams) -> Response:
        """Get the summary, the episodes until a threshold, and the distribution of final values."""
        return Response(analyze_experiment(services.get_experiment(id), params))

    @declare_operation(
        dynamic_query=[pagination.get_query_model(_MINIMAL_TRIAL_SET, "trials")],
        responses=TrialPageResponse,
    )
    @action(detail=True, url_path="trials")
    def list_trials(self, request: Request, id: int) -> Response:
        """List the statistics of each completed trial. Any column can filter and order the rows."""
        return _respond_with_page(request, id, "trials")

    @declare_operation(
        dynamic_query=[pagination.get_query_model(_MINIMAL_TRIAL_SET, "episodes")],
        responses=EpisodePageResponse,
    )
    @action(detail=True, url_path="episodes")
    def list_episodes(self, request: Request, id: int) -> Response:
        """List individual episodes. Any column can filter and order the rows."""
        return _respond_with_page(request, id, "episodes")

    @declare_operation(query=ExportQueryParams, responses=TABLE_RESPONSES)
    def export_results(
        self, request: Request, id: int, params: ExportQueryParams
    ) -> StreamingHttpResponse:
        """Export every episode of the completed trials, in order."""
        from experiments.results.tables import exports  # pyarrow is loaded by the first export.

        experiment = services.get_experiment(id)
        table = exports.export_experiment(experiment, params, get_full_spec(experiment))
        return stream_table(table, self.extension, f"experiment-{id}-{params.table}")


class ComparisonViewSet(ResourceViewSet):
    @declare_operation(query=ComparisonQueryParams, responses=ComparisonResponse)
    def list(self, request: Request, params: ComparisonQueryParams) -> Response:
        """Compare experiments: which is better, by how much, and with what confidence."""
        experiments = [services.get_experiment(pk) for pk in params.ids]
        return Response(compare_experiments(experiments, params))


def _respond_with_page(request: Request, id: int, kind: TableKind) -> Response:
    experiment = services.get_experiment(id)
    params = parse_query_params(request, pagination.get_query_model(experiment.trial_set, kind))
    rows, cursor = pagination.get_row_page(experiment, kind, params)
    return Response({"results": rows, "next": build_next_url(request, cursor)})
