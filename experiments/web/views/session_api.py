"""The API's GET requests for a signed-in browser: chart data and downloads."""

from typing import Any

from django.http import HttpRequest, HttpResponseBase
from django.urls import resolve
from django.views.decorators.cache import cache_control
from django.views.decorators.http import require_safe
from rest_framework.authentication import SessionAuthentication

from agents.errors import SpecError
from experiments.api import errors
from experiments.core import json_input


@require_safe
@cache_control(private=True)
def serve_session_api(request: HttpRequest, api_path: str) -> HttpResponseBase:
    try:
        json_input.check_storable(api_path)
        json_input.check_storable(dict(request.GET.lists()))
    except SpecError as error:
        return errors.build_error_response(400, "invalid", str(error), error.problems)
    route = resolve(f"/api/v1/{api_path}")
    view: Any = route.func
    if hasattr(view, "actions"):  # A ViewSet.
        view = view.cls.as_view(
            view.actions, **view.initkwargs, authentication_classes=[SessionAuthentication]
        )
    return view(request, **route.kwargs)
