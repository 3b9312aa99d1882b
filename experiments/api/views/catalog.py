"""Algorithms and environments."""

from typing import Any

from django.core.files.uploadedfile import UploadedFile
from django.http import QueryDict
from django.utils.encoding import iri_to_uri
from pydantic import Field
from rest_framework.decorators import action
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from agents.environments import BUILTIN_ENVIRONMENTS
from agents.environments.catalog import MAX_VERSION
from agents.environments.files import extract_definition
from agents.errors import FieldError, SpecError
from agents.validation import Strict, parse_model
from experiments.api.conditional import (
    ETAG_PARAMETER,
    IF_MATCH_PARAMETER,
    get_if_match,
    respond_with_etag,
)
from experiments.api.json_codec import JSONParser
from experiments.api.request_parsing import get_body, get_request_user
from experiments.api.viewsets import ResourceViewSet, declare_operation
from experiments.catalog import lookups, saved_environments
from experiments.catalog.lookups import (
    AlgorithmResponse,
    EnvironmentAnalysisResponse,
    EnvironmentEntry,
    EnvironmentResponse,
)
from experiments.catalog.resolver import resolve_environment
from experiments.catalog.saved_environments import (
    CreateEnvironmentRequest,
    EnvironmentRequest,
    UpdateEnvironmentRequest,
)
from experiments.core import json_input
from experiments.core.base_schemas import QueryParams, ResponseModel
from experiments.core.limits import MAX_STEPS


class AlgorithmListResponse(ResponseModel):
    results: list[AlgorithmResponse]


class EnvironmentListResponse(ResponseModel):
    results: list[EnvironmentEntry]


class HorizonQueryParams(QueryParams):
    horizon: int | None = Field(None, ge=1, le=MAX_STEPS)
    """The `max_steps` of the analysis. The default is that of an experiment which omits it."""


class EnvironmentVersionQueryParams(HorizonQueryParams):
    version: int | None = Field(None, ge=1, le=MAX_VERSION)
    """The default is the latest."""


def _build_request_schemas(model: type[Strict]) -> dict[str, Any]:
    """Return the schema of `model` as JSON and as a file upload, by media type."""
    fields = {name: {"type": "string"} for name in model.model_fields if name != "environment"}
    file = {"type": "string", "format": "binary", "description": "A maze, .POMDP or JSON file."}
    options = {"type": "string", "description": "A JSON object that overrides the file's options."}
    properties = {"file": file, "options": options, **fields}
    form = {"type": "object", "properties": properties, "required": ["file"]}
    return {JSONParser.media_type: model, MultiPartParser.media_type: form}


class AlgorithmViewSet(ResourceViewSet):
    lookup_field = "name"
    lookup_value_converter = "str"

    @declare_operation(responses=AlgorithmListResponse)
    def list(self, request: Request) -> Response:
        """List the algorithms, including plug-ins."""
        return Response(AlgorithmListResponse(results=lookups.list_algorithms()))

    @declare_operation(responses=AlgorithmResponse)
    def retrieve(self, request: Request, name: str) -> Response:
        """Get an algorithm with the JSON schema of its parameters."""
        return Response(lookups.get_algorithm_details(name))


class EnvironmentViewSet(ResourceViewSet):
    lookup_field = "name"
    lookup_value_converter = "str"
    parser_classes = [JSONParser, MultiPartParser]

    @declare_operation(responses=EnvironmentListResponse)
    def list(self, request: Request) -> Response:
        """List the built-in environments and the latest version of each saved one."""
        return Response(EnvironmentListResponse(results=lookups.list_environments()))

    @declare_operation(
        headers=[ETAG_PARAMETER],
        body=_build_request_schemas(CreateEnvironmentRequest),
        responses={201: EnvironmentResponse},
    )
    def create(self, request: Request) -> Response:
        """Save an environment from JSON or from a file. `name` defaults to the file's name."""
        saved = saved_environments.create_environment(
            get_request_user(request), _parse_environment_body(request, has_name=True)
        )
        details = lookups.get_environment_details(saved.name, saved.version)
        return respond_with_etag(details, iri_to_uri(f"{request.path}{saved.name}/"))

    @declare_operation(
        query=HorizonQueryParams,
        body=_build_request_schemas(EnvironmentRequest),
        responses=EnvironmentAnalysisResponse,
    )
    @action(["POST"], detail=False, url_path="analyse")
    def analyze(self, request: Request, params: HorizonQueryParams) -> Response:
        """Validate and analyse an environment without saving it."""
        body = parse_model(EnvironmentRequest, _parse_environment_body(request))
        environment = resolve_environment(body.environment)
        return Response(lookups.build_environment_analysis(environment, params.horizon))

    @declare_operation(
        query=EnvironmentVersionQueryParams, headers=[ETAG_PARAMETER], responses=EnvironmentResponse
    )
    def retrieve(
        self, request: Request, name: str, params: EnvironmentVersionQueryParams
    ) -> Response:
        """Get an environment's definition, versions, picture and analysis."""
        details = lookups.get_environment_details(name, params.version, params.horizon)
        return respond_with_etag(details)

    @declare_operation(
        headers=[IF_MATCH_PARAMETER, ETAG_PARAMETER],
        body=_build_request_schemas(UpdateEnvironmentRequest),
        responses=EnvironmentResponse,
    )
    def partial_update(self, request: Request, name: str) -> Response:
        """Create a new version of a saved environment. Existing experiments keep their version."""
        saved = saved_environments.update_environment(
            get_request_user(request), name, _parse_environment_body(request), get_if_match(request)
        )
        return respond_with_etag(lookups.get_environment_details(saved.name, saved.version))

    @declare_operation(headers=[IF_MATCH_PARAMETER], responses={204: None})
    def destroy(self, request: Request, name: str) -> Response:
        """Delete a saved environment that no experiment refers to."""
        user = get_request_user(request)
        saved_environments.delete_environment(user, name, get_if_match(request))
        return Response(status=204)


def _parse_environment_body(request: Request, has_name: bool = False) -> Any:
    """Return the JSON body, or the equivalent of a multipart form with a file."""
    form = get_body(request)
    if not isinstance(form, QueryDict):
        return _convert_download(form, has_name)
    fields: dict[str, Any] = form.dict()
    if not isinstance(file := fields.pop("file", None), UploadedFile):
        raise SpecError(FieldError("file", "is required", None, "a file, as from `-F file=@PATH`"))
    json_input.check_storable(fields)
    for name, value in fields.items():
        if "\N{REPLACEMENT CHARACTER}" in value:  # Django's substitute for undecodable bytes.
            raise SpecError(FieldError(name, "is not UTF-8 text", value))
    try:
        options = json_input.load_json(fields.pop("options", "") or "{}")
    except SpecError as error:
        raise error.prefix_fields("options") from None
    if "environment" in fields or not isinstance(options, dict):
        raise SpecError(FieldError("options", "should be a JSON object with the file's options"))
    if has_name:
        fields.setdefault("name", saved_environments.derive_name(file.name or ""))
    return fields | {
        "environment": lookups.parse_uploaded_environment(file.name or "", file.read(), options)
    }


def _convert_download(data: Any, has_name: bool) -> Any:
    """Accept an environment as GET returns it, as the whole body or as its `environment`."""
    if not isinstance(data, dict):
        return data
    if isinstance(environment := data.get("environment"), dict):
        return data | {"environment": extract_definition(environment)}
    if (definition := extract_definition(data)) is data:
        return data
    metadata = {key: data[key] for key in ("name", "description") if has_name and key in data}
    if data.get("built_in") and str(metadata.get("name")) in BUILTIN_ENVIRONMENTS:
        metadata["name"] = saved_environments.derive_name(metadata["name"])
    return {**metadata, "environment": definition}
