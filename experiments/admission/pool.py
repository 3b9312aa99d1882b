"""The handler processes: reuses them, bounds their memory, and ends those that are not needed."""

import logging
import math
import threading
import time
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

import psutil

from experiments.admission.forkserver import ForkServer

# Memory is counted as growth over a new process. Idle processes hold it in their caches.
MAX_BUSY_BYTES = 1536 * 2**20
MAX_IDLE_BYTES = 256 * 2**20
IDLE_TIMEOUT_SECONDS = 10
SPARE_COUNT = 2
MAX_SPARE_BYTES = 32 * 2**20
HEAVY_NICENESS = 5

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class HandlerProcess:
    process: psutil.Process
    channel: Connection
    user: Hashable = None  # Of its latest request.
    released_at: float = -math.inf
    demoted_at: float | None = None  # When `lower_priority` was last called.

    @property
    def is_spare(self) -> bool:
        """Whether any user may take this idle process, which is first reserved for `user`."""
        return time.monotonic() - self.released_at > IDLE_TIMEOUT_SECONDS

    @property
    def is_expired(self) -> bool:
        """Whether it has a low priority that its user's requests no longer call for."""
        return time.monotonic() - (self.demoted_at or math.inf) > IDLE_TIMEOUT_SECONDS

    def lower_priority(self) -> None:
        """Give light requests most of the CPU. Only root could undo this."""
        if self.demoted_at is None:
            with suppress(psutil.NoSuchProcess):
                self.process.nice(self.process.nice() + HEAVY_NICENESS)
        self.demoted_at = time.monotonic()

    def kill(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self.process.kill()


class HandlerPool:
    def __init__(self, fork_server: ForkServer, max_process_count: int) -> None:
        self._fork_server = fork_server
        self._max_process_count = max_process_count
        self._lock = threading.Lock()
        self._idle: list[HandlerProcess] = []  # The most recently released last.
        self._busy: list[HandlerProcess] = []  # The most recently acquired last.

    def acquire_handler(self, user: Hashable, may_take_spare: bool) -> HandlerProcess:
        """Prefer the process that last served `user`, whose caches hold that user's data."""
        with self._lock:
            # An idle process sends nothing, so a readable channel means that it has died.
            self._retire_handlers([handler for handler in self._idle if handler.channel.poll()])
            candidates = [handler for handler in self._idle if handler.user == user]
            if not candidates and may_take_spare:
                candidates = [
                    handler for handler in self._idle if handler.is_spare and not handler.demoted_at
                ]
            if not candidates and self._is_full():
                # A demoted process would slow this user down: replace it.
                self._retire_handlers([handler for handler in self._idle[:1] if handler.demoted_at])
                candidates = self._idle[:1] if self._is_full() else []
            handler = candidates[-1] if candidates else None
            if handler:
                self._idle.remove(handler)
        handler = handler or HandlerProcess(*self._fork_server.fork_handler())
        handler.user = user
        with self._lock:
            self._busy.append(handler)
        return handler

    def release_handler(self, handler: HandlerProcess, is_reusable: bool) -> None:
        with self._lock:
            self._busy.remove(handler)
            if is_reusable:
                handler.released_at = time.monotonic()
                self._idle.append(handler)
            else:
                handler.kill()
                handler.channel.close()

    def run_maintenance(self) -> None:
        """Enforce the memory limits and the idle timeout, and keep spare processes ready."""
        with self._lock:
            handlers = self._idle + self._busy
        baseline = _get_anonymous_bytes(self._fork_server.process)
        growth = {
            handler: max(0, _get_anonymous_bytes(handler.process) - baseline)
            for handler in handlers
        }
        with self._lock:
            self._limit_busy_memory(growth)
            self._retire_idle(growth)
            spare_count = sum(handler.is_spare for handler in self._idle)
            needs_spare = spare_count < SPARE_COUNT and not self._is_full()
        if needs_spare:
            spare = HandlerProcess(*self._fork_server.fork_handler())
            with self._lock:
                self._idle.insert(0, spare)

    def _is_full(self) -> bool:
        return len(self._idle) + len(self._busy) >= self._max_process_count

    def _limit_busy_memory(self, growth: dict[HandlerProcess, int]) -> None:
        """Kill the newest large request. The oldest always finishes, so retries make progress."""
        large = [
            handler
            for handler in self._busy
            if handler.demoted_at and growth.get(handler, 0) > MAX_SPARE_BYTES
        ]
        total = sum(growth.get(handler, 0) for handler in self._busy)
        if total > MAX_BUSY_BYTES and len(large) > 1:
            logger.warning("Requests hold %d MiB; aborting the newest large one.", total // 2**20)
            large[-1].kill()

    def _retire_idle(self, growth: dict[HandlerProcess, int]) -> None:
        retained: list[HandlerProcess] = []
        free_bytes, spare_count = MAX_IDLE_BYTES, 0
        for handler in reversed(self._idle):
            size = growth.get(handler, 0)
            is_surplus = spare_count >= SPARE_COUNT or size > MAX_SPARE_BYTES
            is_needed = not (handler.is_spare and is_surplus) and not handler.is_expired
            if is_needed and size <= free_bytes:
                spare_count += handler.is_spare
                retained.append(handler)
                free_bytes -= size
        self._retire_handlers([handler for handler in self._idle if handler not in retained])

    def _retire_handlers(self, handlers: list[HandlerProcess]) -> None:
        for handler in handlers:
            self._idle.remove(handler)
            handler.channel.close()  # The process exits when it reads the end of the channel.


def _get_anonymous_bytes(process: psutil.Process) -> int:
    """Resident memory, without mapped files where the system reports them."""
    try:
        memory = process.memory_info()
    except psutil.NoSuchProcess:
        return 0
    return memory.rss - getattr(memory, "shared", 0)
