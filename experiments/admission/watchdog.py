"""Disconnects clients that stop reading or sending."""

import os
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from experiments.admission.scheduler import SlotRequest

CLIENT_TIMEOUT_SECONDS = 60
BLOCKING_CLIENT_TIMEOUT_SECONDS = 5  # While another request waits for the client's slot.


class _Transfer(NamedTuple):
    descriptor: int  # Not the socket object, which TLS replaces.
    started_at: float
    slot_request: SlotRequest | None


class ClientWatchdog:
    def __init__(self, is_blocking_others: Callable[[SlotRequest], bool]) -> None:
        self._is_blocking_others = is_blocking_others
        self._lock = threading.Lock()
        self._transfers: dict[int, _Transfer] = {}  # By thread.

    @contextmanager
    def watch_transfer(
        self, client: socket.socket, slot_request: SlotRequest | None = None
    ) -> Iterator[None]:
        """Wrap one blocking transfer of this thread, which fails if it times out."""
        transfer = _Transfer(client.fileno(), time.monotonic(), slot_request)
        with self._lock:
            self._transfers[threading.get_ident()] = transfer
        try:
            yield
        finally:
            self.unwatch_transfer()

    def unwatch_transfer(self) -> None:
        with self._lock:
            self._transfers.pop(threading.get_ident(), None)

    def disconnect_stalled_clients(self) -> None:
        with self._lock:
            for descriptor, started_at, slot_request in self._transfers.values():
                seconds = time.monotonic() - started_at
                if seconds > CLIENT_TIMEOUT_SECONDS:
                    _reset_connection(descriptor)
                elif (
                    seconds > BLOCKING_CLIENT_TIMEOUT_SECONDS
                    and slot_request
                    and self._is_blocking_others(slot_request)
                ):
                    _reset_connection(descriptor)
                    return  # This slot may be all that the queued requests need.


def is_disconnected(client: socket.socket) -> bool:
    try:
        with _duplicate_socket(client.fileno()) as duplicate:
            return not duplicate.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except OSError as error:
        return not isinstance(error, BlockingIOError)


def _reset_connection(descriptor: int) -> None:
    """End it with RST, so that no client takes a truncated download for a complete one."""
    with suppress(OSError), _duplicate_socket(descriptor) as duplicate:
        duplicate.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        duplicate.shutdown(socket.SHUT_RDWR)


def _duplicate_socket(descriptor: int) -> socket.socket:
    return socket.socket(fileno=os.dup(descriptor))
