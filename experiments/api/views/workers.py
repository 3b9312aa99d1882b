"""The lab's workers."""

from rest_framework.request import Request
from rest_framework.response import Response

from experiments.api.viewsets import ResourceViewSet, declare_operation
from experiments.core.base_schemas import ResponseModel
from experiments.execution.worker_status import WorkerResponse, list_workers


class WorkerListResponse(ResponseModel):
    results: list[WorkerResponse]


class WorkerViewSet(ResourceViewSet):
    @declare_operation(responses=WorkerListResponse)
    def list(self, request: Request) -> Response:
        """List the live worker processes and their current work."""
        return Response(WorkerListResponse(results=list_workers()))
