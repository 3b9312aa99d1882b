"""Converts exceptions to the API's JSON error responses."""

import logging
import math
import reprlib
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

from django.conf import settings
from django.core.exceptions import (
    BadRequest,
    DisallowedHost,
    RequestDataTooBig,
    SuspiciousOperation,
    TooManyFieldsSent,
    TooManyFilesSent,
)
from django.http import HttpRequest, HttpResponse, UnreadablePostError
from django.http.multipartparser import MultiPartParserError
from django.views.decorators.csrf import csrf_exempt
from gunicorn.http.errors import ParseException
from rest_framework import views

from agents.errors import FieldError, SpecError
from agents.validation import MAX_EXACT_INTEGER
from experiments.api.json_codec import encode_json
from experiments.core.base_schemas import ResponseModel
from experiments.core.disk_space import WRITE_FAILURE_MESSAGE, DiskFullError
from experiments.core.errors import (
    BusyError,
    ConflictError,
    ForbiddenError,
    NotFoundError,
    PreconditionFailedError,
)
from experiments.core.outages import is_out_of_space, is_outage
from experiments.monitoring.health import diagnose_outage

RETRY_AFTER_HEADERS = {"Retry-After": "2"}  # Of every 503 response.
_MAX_VALUE_LENGTH = 200
_DEFAULT_ERRORS_BY_STATUS = {
    404: ("not_found", "There is no such URL. /api/v1/docs/ lists them."),
    405: ("method_not_allowed", "This URL does not allow this method."),
    414: ("too_large", "The URL is too long."),
    431: ("too_large", "The headers are too large."),
    500: ("internal_error", "Argand failed. This is a bug; the web server's log has its cause."),
}

logger = logging.getLogger(__name__)


class BodyTooLargeError(RequestDataTooBig):
    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self.limit = limit


class FieldErrorResponse(ResponseModel):
    field: str
    """A dotted path, such as `agent.alpha`; empty for the request as a whole."""
    message: str
    value: Any
    """The rejected value, truncated if it is long."""
    allowed: str | None


class ErrorResponse(ResponseModel):
    """The body of every error response."""

    code: str
    """A machine-readable code, such as `invalid`, `not_found` or `throttled`."""
    message: str
    errors: list[FieldErrorResponse]


def handle_exception(error: Exception, context: dict[str, Any]) -> HttpResponse | None:
    """DRF's exception handler. Return None for a bug, which Django then logs."""
    return convert_error(error) or _convert_drf_error(error, context)


def convert_error(error: Exception) -> HttpResponse | None:
    """Return the response for an expected `error`, or None for any other."""
    match error:
        case SpecError():
            return build_error_response(400, "invalid", str(error), error.problems)
        case ForbiddenError():
            return build_error_response(403, "permission_denied", str(error))
        case NotFoundError():
            return build_error_response(404, "not_found", str(error))
        case PreconditionFailedError():
            return build_error_response(412, "precondition_failed", str(error))
        case DiskFullError():
            return build_error_response(507, "insufficient_storage", str(error))
        case _ if is_out_of_space(error):
            logger.warning("A write failed: %s", str(error).partition("\n")[0])
            return build_error_response(507, "insufficient_storage", WRITE_FAILURE_MESSAGE)
        case ConflictError():
            return build_error_response(409, "conflict", str(error))
        case BusyError():
            return build_unavailable_response(str(error))
        case RequestDataTooBig():
            limit = getattr(error, "limit", settings.DATA_UPLOAD_MAX_MEMORY_SIZE) // 2**20
            return build_error_response(
                413, "too_large", f"A request's body may be at most {limit} MiB."
            )
        case DisallowedHost():
            return build_status_response(400, "The Host header is not in ARGAND_ALLOWED_HOSTS.")
        case TooManyFieldsSent():
            limit = settings.DATA_UPLOAD_MAX_NUMBER_FIELDS
            return build_status_response(
                400, f"A query or form may have at most {limit:,} parameters."
            )
        case TooManyFilesSent():
            return build_status_response(400, "Upload one file at a time.")
        case UnreadablePostError() | ParseException():
            return build_status_response(
                400, "The request's body is truncated or has invalid chunks."
            )
        case SuspiciousOperation() | BadRequest() | MultiPartParserError():
            return build_status_response(400, str(error))
        case _ if is_outage(error):
            logger.warning("PostgreSQL is unavailable: %s", str(error).partition("\n")[0])
            return build_unavailable_response(diagnose_outage(error).message)
    return None


def build_status_response(status: int, message: str = "") -> HttpResponse:
    """Build an error response whose code, and default message, follow from `status`."""
    fallback = "invalid", HTTPStatus(status).description
    code, default_message = _DEFAULT_ERRORS_BY_STATUS.get(status, fallback)
    return build_error_response(status, code, message or default_message)


def build_error_response(
    status: int, code: str, message: str, field_errors: Sequence[FieldError] = ()
) -> HttpResponse:
    errors = [
        FieldErrorResponse(
            field=_abbreviate_value(error.field),
            message=_escape_surrogates(error.message),
            value=_abbreviate_value(error.value),
            allowed=error.allowed and _escape_surrogates(error.allowed),
        )
        for error in field_errors
    ]
    body = encode_json(
        ErrorResponse(code=code, message=_escape_surrogates(message)[:2000], errors=errors)
    )
    return HttpResponse(body, status=status, content_type="application/json")


def build_unavailable_response(message: str) -> HttpResponse:
    response = build_error_response(503, "unavailable", message)
    for name, value in RETRY_AFTER_HEADERS.items():
        response[name] = value
    return response


@csrf_exempt
def serve_not_found(request: HttpRequest) -> HttpResponse:
    hint = "" if request.path.endswith("/") else " URLs other than exports end with a slash."
    if request.path.rstrip("/").rpartition("/")[2].startswith("export"):
        hint = " Exports are export.csv, export.parquet and export.jsonl, with no slash."
    return build_status_response(404, f"There is no such URL.{hint} /api/v1/docs/ lists them all.")


def _convert_drf_error(error: Exception, context: dict[str, Any]) -> HttpResponse | None:
    drf_response = views.exception_handler(error, context)
    if drf_response is None:
        return None
    detail = drf_response.data["detail"]
    response = build_error_response(drf_response.status_code, detail.code, str(detail))
    for header in ("WWW-Authenticate", "Retry-After"):
        if header in drf_response:
            response[header] = drf_response[header]
    return response


def _abbreviate_value(value: Any) -> Any:
    """Return a short form of `value` that every JSON parser accepts."""
    match value:
        case None | bool():
            return value
        case int() if abs(value) <= MAX_EXACT_INTEGER:
            return value
        case float() if math.isfinite(value):
            return value
        case str():
            ellipsis = "…" if len(value) > _MAX_VALUE_LENGTH else ""
            return _escape_surrogates(value[:_MAX_VALUE_LENGTH]) + ellipsis
    return _abbreviate_value(reprlib.repr(value))


def _escape_surrogates(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
