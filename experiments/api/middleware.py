"""Rejects oversized or malformed requests before any view, and converts API errors to JSON."""

from collections.abc import Callable
from io import BufferedReader, RawIOBase
from typing import IO, Any

from django.conf import settings
from django.core.exceptions import SuspiciousOperation
from django.http import HttpRequest, HttpResponseBase

from agents.errors import SpecError
from experiments.api import errors
from experiments.core import json_input


class RequestLimitMiddleware:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponseBase]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponseBase:
        is_api_request = request.path.startswith("/api/")
        try:
            _limit_body(request)
            if is_api_request:
                request.get_host()
                json_input.check_storable(request.path)
                json_input.check_storable(dict(request.GET.lists()))
        except (SpecError, SuspiciousOperation) as error:
            return errors.convert_error(error) or errors.build_status_response(400)
        response = self.get_response(request)
        is_json = response.get("Content-Type") == "application/json"
        if is_api_request and response.status_code >= 400 and not is_json:
            allowed_methods = response.get("Allow")
            response = errors.build_status_response(response.status_code)
            if allowed_methods:
                response["Allow"] = allowed_methods
        return response


def _limit_body(request: HttpRequest) -> None:
    limit = settings.MAX_BODY_BYTES_BY_PATH.get(request.path, settings.DATA_UPLOAD_MAX_MEMORY_SIZE)
    length = request.META.get("CONTENT_LENGTH", "")
    if str(length).isdecimal() and int(length) > limit:
        raise errors.BodyTooLargeError(limit)
    if not length and "Transfer-Encoding" in request.headers:
        # Django treats a body without Content-Length as empty, so declare the maximum.
        request.META["CONTENT_LENGTH"] = str(limit)
        request._stream = BufferedReader(_SizeLimitedStream(request.META["wsgi.input"], limit))


class _SizeLimitedStream(RawIOBase):
    """A body of unknown length, rejected once it exceeds `limit` bytes."""

    def __init__(self, stream: IO[bytes], limit: int) -> None:
        self._stream = stream
        self._remaining_bytes = self._limit = limit

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(len(buffer))
        self._remaining_bytes -= len(data)
        if self._remaining_bytes < 0:
            raise errors.BodyTooLargeError(self._limit)
        buffer[: len(data)] = data
        return len(data)
