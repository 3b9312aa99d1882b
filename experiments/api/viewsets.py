"""The base class and router of the API's ViewSets, and the decorator of their methods."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from django.http import HttpResponseBase
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.routers import Route, SimpleRouter
from rest_framework.viewsets import ViewSet

from agents.errors import FieldError, SpecError
from experiments.api.downloads import MEDIA_TYPES
from experiments.api.request_parsing import get_body, parse_query_params
from experiments.core.base_schemas import QueryParams

type _ViewMethod = Callable[..., HttpResponseBase]


class ResourceViewSet(ViewSet):
    lookup_field = "id"
    lookup_value_converter = "int"
    extension = ""  # Of the requested file. Set by the file routes of `Router`.

    def __init__(self, schema: object = None, **kwargs: Any) -> None:
        """Discard an action's `schema` class, which would keep the last response in memory."""
        super().__init__(**kwargs)


def _build_file_route(stem: str, extension: str, method_name: str, detail: bool) -> Route:
    return Route(
        url=("{prefix}/{lookup}/" if detail else "{prefix}/") + f"{stem}.{extension}",
        mapping={"get": method_name},
        name=f"{{basename}}-{method_name}-{extension}",
        detail=detail,
        initkwargs={"extension": extension},
    )


class Router(SimpleRouter):
    """Also routes file downloads, whose URLs have an extension instead of a trailing slash."""

    routes = [
        *SimpleRouter.routes,
        *(_build_file_route("export", name, "export_list", detail=False) for name in MEDIA_TYPES),
        *(_build_file_route("export", name, "export_results", detail=True) for name in MEDIA_TYPES),
        _build_file_route("archive", "zip", "export_archive", detail=True),
    ]


def declare_operation(
    *,
    query: type[QueryParams] | None = None,
    dynamic_query: Sequence[OpenApiParameter | type[QueryParams]] = (),
    headers: Sequence[OpenApiParameter] = (),
    body: Any = None,
    responses: Any,
) -> Callable[[_ViewMethod], Any]:
    """Document a ViewSet method in the OpenAPI schema, and reject input that it does not declare.

    The query string is validated against `query` and passed to the method as `params`. A method
    whose valid parameters depend on stored data validates them itself, and documents them in
    `dynamic_query`. Apply this above `@action`, which would overwrite the schema.
    """

    def decorate_method(method: _ViewMethod) -> Any:
        @extend_schema(
            parameters=[*([query] if query else dynamic_query), *headers],
            request=body,
            responses=responses,
        )
        @wraps(method)
        def validate_and_call(view: ViewSet, request: Request, **kwargs: Any) -> HttpResponseBase:
            if query:
                kwargs["params"] = parse_query_params(request, query)
            elif request.GET and not dynamic_query:
                message = "is unknown: this request takes no query parameters"
                raise SpecError(
                    *(FieldError(key, message, request.GET[key]) for key in request.GET)
                )
            if body is None and request.method == "POST" and (data := get_body(request)):
                raise SpecError(FieldError("", "this request takes no body", data))
            return method(view, request, **kwargs)

        return validate_and_call

    return decorate_method
