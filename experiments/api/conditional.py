"""The `ETag` and `If-Match` headers of resources that can be edited."""

from drf_spectacular.utils import OpenApiParameter
from rest_framework.request import Request
from rest_framework.response import Response

from experiments.catalog.lookups import EnvironmentResponse
from experiments.core import etags
from experiments.core.base_schemas import ResponseModel

ETAG_PARAMETER = OpenApiParameter(
    "ETag",
    location=OpenApiParameter.HEADER,
    response=[200, 201],
    description="Changes with the fields that PATCH can change, and not with progress.",
)
IF_MATCH_PARAMETER = OpenApiParameter(
    "If-Match",
    location=OpenApiParameter.HEADER,
    description="An ETag of this resource. If it is no longer current, the response is a 412.",
)


def get_if_match(request: Request) -> str | None:
    return request.headers.get("If-Match")


def respond_with_etag(resource: ResponseModel, location: str | None = None) -> Response:
    """Respond with an experiment, a study or an environment: 201 with `location`, else 200."""
    if isinstance(resource, EnvironmentResponse):
        etag = etags.compute_environment_etag(resource)
    else:
        etag = etags.compute_metadata_etag(resource)
    if location:
        return Response(resource, 201, headers={"ETag": etag, "Location": location})
    return Response(resource, headers={"ETag": etag})
