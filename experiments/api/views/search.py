"""The experiment list, its export and the leaderboard, which take the same filters."""

from django.http import StreamingHttpResponse
from drf_spectacular.utils import OpenApiParameter
from rest_framework.request import Request
from rest_framework.response import Response

from experiments.api.downloads import TABLE_RESPONSES, stream_table
from experiments.api.request_parsing import build_next_url, get_request_user
from experiments.api.viewsets import ResourceViewSet, declare_operation
from experiments.core.base_schemas import ResponseModel
from experiments.models import Status
from experiments.schemas import ExperimentResponse, serialize_experiments
from experiments.search.leaderboard import LeaderboardResponse, build_leaderboard
from experiments.search.pagination import search_experiments
from experiments.search.queries import SearchQueryParams

# The most common filters. The others are derived from the parameter models and the summary.
_FILTER_PARAMETERS = [
    OpenApiParameter("owner", description="A username."),
    OpenApiParameter("status", many=True, enum=Status.values, description="Any of these."),
    OpenApiParameter("tag", many=True, description="All of these."),
    OpenApiParameter("study", int),
    OpenApiParameter("algorithm"),
    OpenApiParameter("environment", description="A built-in or saved environment's name."),
    OpenApiParameter("environment_digest", description="The hash of a complete definition."),
    OpenApiParameter("created_at__gte", description="A date or a time."),
    OpenApiParameter("created_at__lte", description="A date or a time."),
]
_COLUMNS_PARAMETER = OpenApiParameter("columns", description="Comma-separated column names.")
_LIMIT_PARAMETER = OpenApiParameter("limit", int, description="The most rows in each table.")


class ExperimentPageResponse(ResponseModel):
    results: list[ExperimentResponse]
    next: str | None
    """The URL of the next page."""


class ExperimentSearchMixin:
    extension: str

    @declare_operation(
        dynamic_query=[SearchQueryParams, *_FILTER_PARAMETERS], responses=ExperimentPageResponse
    )
    def list(self, request: Request) -> Response:
        """Search the lab's experiments.

        Any parameter or summary statistic is a filter, as in `agent.alpha__gte=0.1` or
        `summary.final_steps.mean__lt=50`. The operators are in, gt, gte, lt, lte and isnull.
        """
        page = search_experiments(get_request_user(request), dict(request.GET.lists()))
        results = serialize_experiments(page.experiments)
        return Response(
            ExperimentPageResponse(results=results, next=build_next_url(request, page.cursor))
        )

    @declare_operation(
        dynamic_query=[*_FILTER_PARAMETERS, _COLUMNS_PARAMETER], responses=TABLE_RESPONSES
    )
    def export_list(self, request: Request) -> StreamingHttpResponse:
        """Export a row of parameters and summary statistics per experiment.

        Takes the filters of `experiments/`.
        """
        from experiments.search import exports  # pyarrow is loaded by the first export.

        table = exports.export_search(get_request_user(request), dict(request.GET.lists()))
        return stream_table(table, self.extension, "experiments")


class LeaderboardViewSet(ResourceViewSet):
    @declare_operation(
        dynamic_query=[*_FILTER_PARAMETERS, _LIMIT_PARAMETER], responses=LeaderboardResponse
    )
    def list(self, request: Request) -> Response:
        """Rank the experiments on one environment. Takes the filters of `experiments/`."""
        return Response(build_leaderboard(get_request_user(request), dict(request.GET.lists())))
