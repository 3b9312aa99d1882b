"""The WSGI application of the process that holds the client connections. It runs no view.

Each connection has a thread here, which only waits and copies bytes.
"""

import hashlib
import socket
import threading
import time
from collections.abc import Callable, Generator, Hashable, Iterator
from contextlib import suppress
from typing import Any

from cachetools import LRUCache
from django.conf import settings
from django.core.handlers.wsgi import WSGIHandler
from django.http import HttpResponse, UnreadablePostError, parse_cookie
from django.template.loader import render_to_string
from gunicorn.http.errors import ParseException

from experiments.admission.forkserver import ForkServer
from experiments.admission.handler import HEALTH_PATH
from experiments.admission.messages import (
    CHUNK_BYTES,
    PromotionMessage,
    ReadBodyMessage,
    RequestMessage,
    ResponseMessage,
)
from experiments.admission.pool import HandlerPool, HandlerProcess
from experiments.admission.scheduler import Capacity, Scheduler, SlotRequest
from experiments.admission.watchdog import ClientWatchdog, is_disconnected
from experiments.api import errors
from experiments.api.polling import JOB_ID_KEY
from experiments.core.errors import BusyError

LIGHT_BODY_BYTES = 256 * 2**10  # A request with a larger body is heavy.
_POLL_INTERVAL_SECONDS = (0.01, 0.5)
_MAINTENANCE_INTERVAL_SECONDS = 0.25
_CACHED_CREDENTIAL_COUNT = 10_000

StartResponse = Callable[[str, list[tuple[str, str]]], object]


class Dispatcher:
    def __init__(
        self, application: WSGIHandler, capacity: Capacity, listeners: list[socket.socket]
    ) -> None:
        self.scheduler = Scheduler(capacity)
        self.watchdog = ClientWatchdog(self.scheduler.is_blocking_others)
        self._fork_server = ForkServer(application, listeners)
        self.pool = HandlerPool(self._fork_server, capacity.light_slots + capacity.heavy_slots)
        self._user_ids: LRUCache[bytes, int] = LRUCache(_CACHED_CREDENTIAL_COUNT)
        self._lock = threading.Lock()

    def __call__(self, environ: dict[str, Any], start_response: StartResponse) -> Iterator[bytes]:
        return _RequestCycle(self, environ, start_response).generate_response()

    def run_maintenance(self) -> None:
        """Return only if the fork server has died."""
        while self._fork_server.is_running():
            self.watchdog.disconnect_stalled_clients()
            with suppress(EOFError, OSError):
                self.pool.run_maintenance()
            time.sleep(_MAINTENANCE_INTERVAL_SECONDS)

    def get_user_id(self, credential: bytes) -> int | None:
        """For scheduling only. The handler authenticates every request."""
        with self._lock:
            return self._user_ids.get(credential)

    def set_user_id(self, credential: bytes, user_id: int) -> None:
        with self._lock:
            self._user_ids[credential] = user_id
        self.scheduler.merge_user(credential, user_id)


class _RequestCycle:
    """One request, from its arrival to the last byte of its response."""

    def __init__(
        self, dispatcher: Dispatcher, environ: dict[str, Any], start_response: StartResponse
    ) -> None:
        self._dispatcher = dispatcher
        self._scheduler, self._watchdog = dispatcher.scheduler, dispatcher.watchdog
        self._client: socket.socket = environ["gunicorn.socket"]
        self._input = environ["wsgi.input"]
        self._environ = {key: value for key, value in environ.items() if isinstance(value, str)}
        self._start_response = start_response
        self._credential = _hash_credential(environ)
        self._user_id: int | None = None
        self._body_prefix, self._is_body_complete = b"", False
        self._is_heavy = False

    def generate_response(self) -> Iterator[bytes]:
        self._watchdog.unwatch_transfer()  # The headers have arrived.
        try:
            with self._scheduler.count_open_request(self._get_scheduling_key()):
                self._buffer_light_body()
                body = yield from self._run_until_final()
        except BusyError as error:
            body = self._start_error_response(self._render_busy_error(error))
        except UnreadablePostError as error:
            body = self._start_error_response(
                errors.convert_error(error) or errors.build_status_response(400)
            )
        with self._watchdog.watch_transfer(self._client):
            yield body

    def _get_scheduling_key(self) -> Hashable:
        if self._environ["PATH_INFO"] == HEALTH_PATH:
            return HEALTH_PATH
        self._user_id = self._user_id or self._dispatcher.get_user_id(self._credential)
        # An unverified credential is not enough for a heavy slot of its own.
        unverified = b"" if self._is_heavy else self._credential
        return self._user_id or unverified or self._environ["REMOTE_ADDR"]

    def _set_user_id(self, user_id: int | None) -> None:
        if user_id and self._credential and user_id != self._user_id:
            self._user_id = user_id
            self._dispatcher.set_user_id(self._credential, user_id)

    def _buffer_light_body(self) -> None:
        """A slow client then occupies no slot, and the request can be run again."""
        if int(self._environ.get("CONTENT_LENGTH") or 0) <= LIGHT_BODY_BYTES:
            prefix = self._read_body(LIGHT_BODY_BYTES + 1)
            if prefix is None:
                raise UnreadablePostError
            self._body_prefix, self._is_body_complete = prefix, len(prefix) <= LIGHT_BODY_BYTES
        self._is_heavy = not self._is_body_complete

    def _read_body(self, byte_count: int, slot_request: SlotRequest | None = None) -> bytes | None:
        with (
            suppress(OSError, ParseException),
            self._watchdog.watch_transfer(self._client, slot_request),
        ):
            return self._input.read(byte_count)
        return None

    def _run_until_final(self) -> Generator[bytes, None, bytes]:
        """Yield a streamed body while holding the slot, or return a short one after freeing it."""
        started_at = time.monotonic()
        while True:
            response = yield from self._run_once()
            if response is None:
                self._is_heavy = True
                continue
            if response.body is None:
                return b""
            elapsed = time.monotonic() - started_at
            poll = response.poll if self._is_body_complete else None
            if not poll or elapsed >= poll.timeout_seconds:
                self._start_response(response.status, response.headers)
                return response.body
            shortest, longest = _POLL_INTERVAL_SECONDS
            interval = min(max(elapsed / 4, shortest), longest)
            time.sleep(min(interval, poll.timeout_seconds - elapsed))
            self._environ[JOB_ID_KEY], self._is_heavy = str(poll.job_id), False

    def _run_once(self) -> Generator[bytes, None, ResponseMessage | None]:
        """Return None if the request turned out to be heavy and must queue for a heavy slot."""
        pool = self._dispatcher.pool
        with self._scheduler.acquire_slot(
            self._get_scheduling_key(), self._is_heavy
        ) as slot_request:
            self._require_client()
            is_heavy_user = self._scheduler.has_heavy_request(slot_request.user)
            handler = pool.acquire_handler(slot_request.user, may_take_spare=not is_heavy_user)
            if is_heavy_user:
                handler.lower_priority()
            is_reusable = False
            try:
                response = self._receive_response(handler, slot_request)
                if response and response.body is None:
                    self._start_response(response.status, response.headers)
                    while chunk := handler.channel.recv_bytes():
                        with self._watchdog.watch_transfer(self._client, slot_request):
                            yield chunk
                handler.user, is_reusable = self._get_scheduling_key(), response is not None
                return response
            finally:
                if self._is_heavy:
                    handler.lower_priority()  # It keeps its caches for the user's next request.
                pool.release_handler(handler, is_reusable)

    def _receive_response(
        self, handler: HandlerProcess, slot_request: SlotRequest
    ) -> ResponseMessage | None:
        channel = handler.channel
        try:
            channel.send(
                RequestMessage(
                    self._environ, self._body_prefix, self._is_body_complete, self._is_heavy
                )
            )
            while True:
                while not channel.poll(_MAINTENANCE_INTERVAL_SECONDS):
                    if self._environ["REQUEST_METHOD"] == "GET":
                        self._require_client()
                match channel.recv():
                    case ReadBodyMessage():
                        channel.send(self._read_body(CHUNK_BYTES, slot_request))
                    case PromotionMessage(user_id, is_restartable):
                        self._set_user_id(user_id)
                        self._is_heavy = True
                        handler.lower_priority()
                        is_promoted = self._scheduler.try_promote(
                            slot_request, self._get_scheduling_key()
                        )
                        channel.send(is_promoted)
                        if is_restartable and not is_promoted:
                            channel.poll(None)  # It cancels its query, then exits.
                            return None
                    case ResponseMessage() as response:
                        self._set_user_id(response.user_id)
                        return response
        except EOFError, OSError:
            raise BusyError(
                "The process that ran this request ended, probably for lack of memory. "
                "Try again shortly."
            ) from None

    def _require_client(self) -> None:
        """Spend no heavy slot on a response that nobody will read."""
        if self._is_heavy and self._is_body_complete and is_disconnected(self._client):
            raise BusyError(
                "The client closed its side of the connection before the response began."
            )

    def _render_busy_error(self, error: BusyError) -> HttpResponse:
        response = errors.build_unavailable_response(str(error))
        if not self._environ["PATH_INFO"].startswith(("/api/", "/data/", HEALTH_PATH)):
            context = {"title": "The lab is busy", "reason": error}
            response.content = render_to_string("error.html", context)
            response["Content-Type"] = "text/html; charset=utf-8"
        return response

    def _start_error_response(self, response: HttpResponse) -> bytes:
        response["Content-Length"] = len(response.content)
        self._start_response(
            f"{response.status_code} {response.reason_phrase}", [*response.items()]
        )
        return response.content


def _hash_credential(environ: dict[str, Any]) -> bytes:
    """The hash of the request's token or session key; empty if it has neither."""
    cookies = parse_cookie(environ.get("HTTP_COOKIE", ""))
    credential = environ.get("HTTP_AUTHORIZATION") or cookies.get(settings.SESSION_COOKIE_NAME)
    return hashlib.sha256(credential.encode()).digest() if credential else b""
