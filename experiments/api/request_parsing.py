"""Reading a request's user, body, query parameters and idempotency key."""

from collections.abc import Callable
from typing import Any, cast, get_origin

from django.contrib.auth.models import User
from django.db.models import Model
from django.http import HttpRequest
from drf_spectacular.utils import OpenApiParameter
from rest_framework.request import Request
from rest_framework.utils.urls import replace_query_param

from agents.errors import FieldError, SpecError
from agents.validation import parse_model
from experiments.core import idempotency
from experiments.core.base_schemas import QueryParams

IDEMPOTENCY_KEY_PARAMETER = OpenApiParameter(
    idempotency.IDEMPOTENCY_HEADER,
    location=OpenApiParameter.HEADER,
    description="Any unique text. A retry with the same key and body has no further effect.",
)


def get_request_user(request: HttpRequest) -> User:
    return cast(User, request.user)


def get_body(request: Request) -> Any:
    """Return the parsed body, or an empty dict if there is none."""
    if request.stream is None:
        return {}
    return request.data


def parse_query_params[Q: QueryParams](request: Request, model: type[Q]) -> Q:
    """Validate the query string against `model`. Only a list field may be repeated."""
    list_names = {
        field.alias or name
        for name, field in model.model_fields.items()
        if get_origin(field.annotation) is list
    }
    raw_params: dict[str, Any] = {}
    for name, values in request.query_params.lists():
        if len(values) > 1 and name not in list_names:
            raise SpecError(FieldError(name, "is given twice", values))
        raw_params[name] = values if name in list_names else values[0]
    return parse_model(model, raw_params)


def run_request_once(request: Request, create: Callable[[User, Any], Model]) -> int:
    """Call `create(user, body)` once per Idempotency-Key, and return its result's primary key."""
    user, body = get_request_user(request), get_body(request)
    key = request.headers.get(idempotency.IDEMPOTENCY_HEADER)
    return idempotency.run_idempotently(
        user, key, [request.path, body], lambda: create(user, body).pk
    )


def build_next_url(request: Request, cursor: str | int | None) -> str | None:
    """Return the URL of `request` with `cursor` replaced, or None on the last page."""
    if cursor is None:
        return None
    return replace_query_param(request.build_absolute_uri(), "cursor", cursor)
