"""Studies and their results."""

from django.http import StreamingHttpResponse
from pydantic import Field
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from experiments.api.conditional import (
    ETAG_PARAMETER,
    IF_MATCH_PARAMETER,
    get_if_match,
    respond_with_etag,
)
from experiments.api.downloads import (
    ARCHIVE_RESPONSES,
    TABLE_RESPONSES,
    stream_archive,
    stream_table,
)
from experiments.api.request_parsing import (
    IDEMPOTENCY_KEY_PARAMETER,
    build_next_url,
    get_body,
    get_request_user,
    run_request_once,
)
from experiments.api.viewsets import ResourceViewSet, declare_operation
from experiments.archives.writer import archive_study
from experiments.core.base_schemas import QueryParams, ResponseModel
from experiments.core.metadata import Metadata
from experiments.results.query_params import ExportQueryParams
from experiments.studies import planning, reruns, results, services
from experiments.studies.listing import StudyListQueryParams, list_studies
from experiments.studies.schemas import (
    StudyListItem,
    StudyProgress,
    StudyResponse,
    get_study_progress,
    serialize_study,
)
from experiments.studies.sensitivity import HeatMapResponse
from experiments.studies.spec import StudySpec


class StudyPageResponse(ResponseModel):
    results: list[StudyListItem]
    next: str | None
    """The URL of the next page."""


class ApiStudyListQueryParams(StudyListQueryParams, QueryParams):
    pass


class StatisticQueryParams(QueryParams):
    figure: str = Field("", max_length=200)
    """A summary statistic, such as `auc_steps`. The default is the one that ranks the study."""


class HeatMapQueryParams(StatisticQueryParams):
    x: str = Field("", max_length=200)
    """A dotted path that the study varies, or `variant`. The default is the most important."""
    y: str = Field("", max_length=200)
    """Like `x`, for the other axis."""


class StudyViewSet(ResourceViewSet):
    @declare_operation(query=ApiStudyListQueryParams, responses=StudyPageResponse)
    def list(self, request: Request, params: ApiStudyListQueryParams) -> Response:
        """List the lab's studies, newest first."""
        studies, cursor = list_studies(get_request_user(request), params)
        return Response(StudyPageResponse(results=studies, next=build_next_url(request, cursor)))

    @declare_operation(
        headers=[IDEMPOTENCY_KEY_PARAMETER, ETAG_PARAMETER],
        body=StudySpec,
        responses={201: StudyResponse},
    )
    def create(self, request: Request) -> Response:
        """Submit a study. If any of its experiments is invalid, none is created."""
        return _respond_with_created_study(run_request_once(request, services.submit_study))

    @declare_operation(body=StudySpec, responses=planning.StudyPreviewResponse)
    @action(["POST"], detail=False)
    def preview(self, request: Request) -> Response:
        """Validate a study and estimate its cost. Nothing is stored."""
        return Response(planning.preview_study(get_body(request)))

    @declare_operation(headers=[ETAG_PARAMETER], responses=StudyResponse)
    def retrieve(self, request: Request, id: int) -> Response:
        """Get a study with its progress. Its experiments are at `experiments/?study=ID`."""
        return respond_with_etag(serialize_study(services.get_study(id)))

    @declare_operation(
        headers=[IF_MATCH_PARAMETER, ETAG_PARAMETER], body=Metadata, responses=StudyResponse
    )
    def partial_update(self, request: Request, id: int) -> Response:
        """Change a study's name, tags or notes."""
        study = services.update_study_metadata(
            get_request_user(request), id, get_body(request), get_if_match(request)
        )
        return respond_with_etag(serialize_study(study))

    @declare_operation(headers=[IF_MATCH_PARAMETER], responses={204: None})
    def destroy(self, request: Request, id: int) -> Response:
        """Stop and delete a study and its experiments. It can be restored until it is purged."""
        services.delete_study(get_request_user(request), id, get_if_match(request))
        return Response(status=204)

    @declare_operation(responses=StudyProgress)
    @action(detail=True, url_path="progress")
    def get_progress(self, request: Request, id: int) -> Response:
        """Get only a study's status and progress, for polling."""
        return Response(get_study_progress([services.get_study(id)])[0])

    @declare_operation(responses=StudyResponse)
    @action(["POST"], detail=True)
    def cancel(self, request: Request, id: int) -> Response:
        """Cancel a study's unfinished experiments and keep their completed trials."""
        return Response(serialize_study(services.cancel_study(get_request_user(request), id)))

    @declare_operation(responses=StudyResponse)
    @action(["POST"], detail=True)
    def resume(self, request: Request, id: int) -> Response:
        """Resume a study's cancelled and failed experiments."""
        return Response(serialize_study(services.resume_study(get_request_user(request), id)))

    @declare_operation(responses=StudyResponse)
    @action(["POST"], detail=True)
    def restore(self, request: Request, id: int) -> Response:
        """Restore a deleted study, and the experiments that were deleted with it."""
        return Response(serialize_study(services.restore_study(get_request_user(request), id)))

    @declare_operation(
        headers=[IDEMPOTENCY_KEY_PARAMETER, ETAG_PARAMETER],
        body=reruns.RerunRequest,
        responses={201: StudyResponse},
    )
    @action(["POST"], detail=True)
    def rerun(self, request: Request, id: int) -> Response:
        """Run the winner again with a new seed, as a new study that you own."""
        pk = run_request_once(request, lambda user, data: reruns.rerun_study(user, id, data))
        return _respond_with_created_study(pk)

    @declare_operation(query=StatisticQueryParams, responses=results.StudyResultsResponse)
    @action(detail=True, url_path="results")
    def get_results(self, request: Request, id: int, params: StatisticQueryParams) -> Response:
        """Get a study's ranking tables and each parameter's sensitivity."""
        return Response(results.get_study_results(services.get_study(id), params.figure))

    @declare_operation(query=HeatMapQueryParams, responses=HeatMapResponse)
    @action(detail=True, url_path="heatmap")
    def get_heat_map(self, request: Request, id: int, params: HeatMapQueryParams) -> Response:
        """Get a statistic as a function of two of the study's parameters."""
        study = services.get_study(id)
        return Response(results.get_heat_map(study, params.x, params.y, params.figure))

    @declare_operation(query=ExportQueryParams, responses=TABLE_RESPONSES)
    def export_results(
        self, request: Request, id: int, params: ExportQueryParams
    ) -> StreamingHttpResponse:
        """Export every episode of a study's experiments, with the parameters that it varies."""
        from experiments.studies import exports  # pyarrow is loaded by the first export.

        table = exports.export_study(services.get_study(id), params)
        return stream_table(table, self.extension, f"study-{id}-{params.table}")

    @declare_operation(responses=ARCHIVE_RESPONSES)
    def export_archive(self, request: Request, id: int) -> StreamingHttpResponse:
        """Archive a study with its environments and completed trials, for another lab."""
        return stream_archive(archive_study(services.get_study(id)), f"study-{id}")


def _respond_with_created_study(pk: int) -> Response:
    study = services.get_study(pk, include_deleted=True)
    return respond_with_etag(serialize_study(study), f"/api/v1/studies/{pk}/")
