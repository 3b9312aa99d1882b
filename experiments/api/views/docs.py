"""The OpenAPI schema, and a page to browse it. They hold no lab data, so they need no token."""

from functools import cache

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_safe
from drf_spectacular.generators import SchemaGenerator

from experiments.api.json_codec import encode_json


@cache
def _generate_schema() -> bytes:
    return encode_json(SchemaGenerator().get_schema(public=True))


@csrf_exempt
@require_safe
def serve_schema(request: HttpRequest) -> HttpResponse:
    return HttpResponse(_generate_schema(), content_type="application/json")


@csrf_exempt
@require_safe
def serve_docs(request: HttpRequest) -> HttpResponse:
    return render(request, "api/docs.html")
