"""A handler process: runs one request at a time, and reports when it turns out to be heavy."""

import io
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain
from multiprocessing.connection import Connection
from typing import Any
from wsgiref.util import setup_testing_defaults

import psycopg
from django import db
from django.contrib.auth.models import User
from django.core.handlers.wsgi import WSGIHandler, WSGIRequest
from django.db import connection, transaction

from experiments.admission.messages import (
    CHUNK_BYTES,
    PromotionMessage,
    ReadBodyMessage,
    RequestMessage,
    ResponseMessage,
)
from experiments.api.polling import POLL_KEY

# A request that exceeds any of these is heavy.
LIGHT_CPU_SECONDS = 0.1
LIGHT_ELAPSED_SECONDS = 1
LIGHT_STREAM_BYTES = 2**20

HEALTH_PATH = "/healthz"
_CHECK_INTERVAL_SECONDS = 0.025
_READ_ONLY_STATEMENTS = ("SELECT", "SET ", "SHOW ", "SAVEPOINT ", "RELEASE ")


def serve_requests(application: WSGIHandler, channel: Connection) -> None:
    """Return when the dispatcher closes `channel`."""
    with suppress(db.Error):
        connection.ensure_connection()
    warm_up_application(application)
    with suppress(EOFError, ConnectionError):
        while True:
            _RequestExecution(channel, channel.recv()).run_request(application)


def warm_up_application(application: WSGIHandler) -> None:
    """Run a request that needs no database, to load and page in the code that all requests use."""
    environ = {"PATH_INFO": "/api/v1/me/", "HTTP_X_FORWARDED_PROTO": "https"}
    setup_testing_defaults(environ)
    application(environ, lambda *_: None).close()  # type: ignore[arg-type]


class _RequestExecution:
    def __init__(self, channel: Connection, request: RequestMessage) -> None:
        self._channel = channel
        self._request = request
        self._django_request: WSGIRequest | None = None
        self._is_metered = not request.is_heavy and request.environ["PATH_INFO"] != HEALTH_PATH
        self._has_written = False
        self._cpu_deadline = _get_cpu_seconds() + LIGHT_CPU_SECONDS
        self._deadline = time.monotonic() + LIGHT_ELAPSED_SECONDS

    def run_request(self, application: WSGIHandler) -> None:
        environ = self._request.environ
        environ["wsgi.input"] = io.BufferedReader(_RequestBody(self._channel, self._request))
        environ["wsgi.errors"] = sys.stderr
        application.request_class = self._create_django_request  # type: ignore[assignment]
        head: list[Any] = []
        self._start_meter()
        with connection.execute_wrapper(self._track_writes):
            response = application(environ, lambda *arguments: head.extend(arguments))  # type: ignore[arg-type]
        status, headers = head
        with closing(response):
            chunks = iter(response)
            prefix, error = _read_chunks(chunks, LIGHT_STREAM_BYTES)
            byte_count = sum(map(len, prefix))
            signal.setitimer(signal.ITIMER_REAL, 0)
            is_metered, self._is_metered = self._is_metered, False
            if is_metered and byte_count > LIGHT_STREAM_BYTES and "Content-Length" not in response:
                self._request_promotion()
            body = b"".join(prefix) if byte_count <= CHUNK_BYTES and not error else None
            user_id, poll = self._get_user_id(), environ.get(POLL_KEY)
            self._channel.send(ResponseMessage(status, headers, body, user_id, poll))
            if body is None:
                self._send_chunks(chain(prefix, chunks))
                if error:  # The process exits, and the dispatcher truncates the response.
                    raise error
                self._channel.send_bytes(b"")
        del application.request_class

    def _create_django_request(self, environ: dict[str, Any]) -> WSGIRequest:
        self._django_request = WSGIRequest(environ)
        return self._django_request

    def _get_user_id(self) -> int | None:
        """The user whom DRF or the session has authenticated so far, without a query."""
        attributes = getattr(self._django_request, "__dict__", {})
        users = (attributes.get(name) for name in ("user", "_cached_user"))
        return next((user.pk for user in users if type(user) is User), None)

    def _send_chunks(self, chunks: Iterable[bytes]) -> None:
        for chunk in chunks:
            for offset in range(0, len(chunk), CHUNK_BYTES):
                self._channel.send_bytes(chunk, offset, min(CHUNK_BYTES, len(chunk) - offset))

    def _start_meter(self) -> None:
        if self._is_metered:
            signal.signal(signal.SIGALRM, self._check_cost)
            signal.setitimer(signal.ITIMER_REAL, LIGHT_CPU_SECONDS)

    def _check_cost(self, *_: Any) -> None:
        """Handle SIGALRM. The timer is one-shot, so this is never re-entered."""
        if not self._is_metered:
            return
        is_heavy = _get_cpu_seconds() > self._cpu_deadline or time.monotonic() > self._deadline
        if is_heavy and self._request_promotion():
            self._is_metered = False
        else:
            signal.setitimer(signal.ITIMER_REAL, _CHECK_INTERVAL_SECONDS)

    def _request_promotion(self) -> bool:
        is_restartable = self._is_restartable()
        self._channel.send(PromotionMessage(self._get_user_id(), is_restartable))
        is_promoted: bool = self._channel.recv()
        if is_restartable and not is_promoted:
            # Exiting frees the request's memory and locks, and rolls back its transaction.
            if connection.connection:
                with suppress(psycopg.Error):
                    connection.connection.cancel_safe(timeout=1)
            os._exit(0)
        return is_promoted

    def _is_restartable(self) -> bool:
        """Whether the request is safe by its method, or has committed no write yet."""
        if self._request.environ["REQUEST_METHOD"] in ("GET", "HEAD") or not self._has_written:
            return True
        # Django clears `in_atomic_block` before it commits, and drops the callbacks afterwards.
        return connection.in_atomic_block and any(
            callback is _mark_first_write for _, callback, _ in connection.run_on_commit
        )

    def _track_writes(self, execute: Callable[..., Any], sql: Any, *arguments: Any) -> Any:
        if not (self._has_written or str(sql).lstrip().startswith(_READ_ONLY_STATEMENTS)):
            self._has_written = True
            transaction.on_commit(_mark_first_write)
        return execute(sql, *arguments)


def _get_cpu_seconds() -> float:
    """User time only: a new process's page faults are not the cost of its first request."""
    return os.times().user


def _mark_first_write() -> None:
    """Pending as an `on_commit` callback while a request's first write is uncommitted."""


def _read_chunks(chunks: Iterator[bytes], max_bytes: int) -> tuple[list[bytes], Exception | None]:
    """Read until `chunks` ends or raises, or the total exceeds `max_bytes`."""
    prefix = []
    try:
        for chunk in chunks:
            prefix.append(chunk)
            max_bytes -= len(chunk)
            if max_bytes < 0:
                break
    except Exception as error:
        return prefix, error
    return prefix, None


class _RequestBody(io.RawIOBase):
    def __init__(self, channel: Connection, request: RequestMessage) -> None:
        self._channel = channel
        self._chunk = io.BytesIO(request.body_prefix)
        self._is_complete = request.is_body_complete

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (byte_count := self._chunk.readinto(buffer)) and not self._is_complete:
            self._channel.send(ReadBodyMessage())
            if (chunk := self._channel.recv()) is None:
                raise OSError("The request body is incomplete.")
            self._chunk, self._is_complete = io.BytesIO(chunk), not chunk
        return byte_count
