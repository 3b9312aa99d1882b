"""Shares the slots for light and heavy requests fairly among users."""

import itertools
import threading
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Self

from experiments.core.errors import BusyError

MAX_OPEN_REQUESTS_PER_USER = 200
QUEUE_TIMEOUT_SECONDS = 60
_RESERVED_USER_COUNT = 3  # This many users cannot take all slots of either kind.


@dataclass(frozen=True)
class Capacity:
    user_slots: int  # Of each kind, for one user.
    light_slots: int
    heavy_slots: int

    @classmethod
    def for_machine(cls, core_count: int, connection_count: int) -> Self:
        """Each slot needs a database connection, and all together at most `connection_count`."""
        user_slots = min(max(core_count // 2, 2), 4)
        light_slots = user_slots * (_RESERVED_USER_COUNT + 1)
        heavy_slots = user_slots + _RESERVED_USER_COUNT
        scale = min(1, connection_count / (light_slots + heavy_slots))
        return cls(user_slots, max(1, int(light_slots * scale)), max(1, int(heavy_slots * scale)))


@dataclass(eq=False)
class SlotRequest:
    """One request's claim on a slot."""

    user: Hashable
    is_heavy: bool
    sequence_number: int = 0
    granted: threading.Event = field(default_factory=threading.Event)


class Scheduler:
    def __init__(self, capacity: Capacity) -> None:
        self._capacity = capacity
        self._lock = threading.Lock()
        self._sequence = itertools.count()
        self._open_counts: Counter[Hashable] = Counter()
        self._running: list[SlotRequest] = []
        self._queues: dict[tuple[Hashable, bool], list[SlotRequest]] = {}  # By user and `is_heavy`.

    @contextmanager
    def count_open_request(self, user: Hashable) -> Iterator[None]:
        """Bound the connections that one user occupies, whether they run or wait."""
        with self._lock:
            if self._open_counts[user] >= MAX_OPEN_REQUESTS_PER_USER:
                raise BusyError(
                    f"A user may have {MAX_OPEN_REQUESTS_PER_USER} requests in progress. "
                    "Try again when one has finished."
                )
            self._open_counts[user] += 1
        try:
            yield
        finally:
            with self._lock:
                self._open_counts -= Counter([user])

    @contextmanager
    def acquire_slot(self, user: Hashable, is_heavy: bool) -> Iterator[SlotRequest]:
        request = self.enqueue_request(user, is_heavy)
        try:
            if not request.granted.wait(QUEUE_TIMEOUT_SECONDS):
                raise BusyError(
                    f"This request waited {QUEUE_TIMEOUT_SECONDS} s behind others that are still "
                    "in progress. Try again shortly."
                )
            yield request
        finally:
            self.release_slot(request)

    def enqueue_request(self, user: Hashable, is_heavy: bool) -> SlotRequest:
        with self._lock:
            request = SlotRequest(user, is_heavy, next(self._sequence))
            self._queues.setdefault((user, is_heavy), []).append(request)
            self._grant_slots()
            return request

    def release_slot(self, request: SlotRequest) -> None:
        """Free the slot of `request`, or remove it from its queue."""
        with self._lock:
            if request.granted.is_set():
                self._running.remove(request)
                # Round robin: the user's next request goes behind those of other users.
                if queue := self._queues.get((request.user, request.is_heavy)):
                    queue[0].sequence_number = next(self._sequence)
            else:
                self._dequeue_request(request)
            self._grant_slots()

    def try_promote(self, request: SlotRequest, user: Hashable) -> bool:
        """Exchange the light slot of `request` for a heavy slot of `user`, if one is free."""
        with self._lock:
            if not self._has_free_slot(user, True, self._running):
                return False
            request.user, request.is_heavy = user, True
            self._grant_slots()
            return True

    def merge_user(self, alias: Hashable, user: Hashable) -> None:
        """Count the requests that were enqueued under `alias` as those of `user`."""
        with self._lock:
            moved = [request for request in self._running if request.user == alias]
            for is_heavy in (False, True):
                if queue := self._queues.pop((alias, is_heavy), None):
                    self._queues.setdefault((user, is_heavy), []).extend(queue)
                    moved += queue
            for request in moved:
                request.user = user
            self._grant_slots()

    def is_blocking_others(self, request: SlotRequest) -> bool:
        """Whether another request of the same user, or one that needs this slot, is queued."""
        with self._lock:
            if (request.user, request.is_heavy) in self._queues:
                return True
            others = [other for other in self._running if other is not request]
            return any(self._has_free_slot(*key, others) for key in self._queues)

    def has_heavy_request(self, user: Hashable) -> bool:
        with self._lock:
            return (user, True) in self._queues or any(
                request.is_heavy and request.user == user for request in self._running
            )

    def _has_free_slot(self, user: Hashable, is_heavy: bool, running: list[SlotRequest]) -> bool:
        capacity = self._capacity
        totals = Counter(request.is_heavy for request in running)
        user_counts = Counter(request.is_heavy for request in running if request.user == user)
        if is_heavy:
            # A user's first heavy request may take any slot, a further one only an idle core.
            limit = capacity.user_slots if user_counts[True] else capacity.heavy_slots
            return totals[True] < min(limit, capacity.heavy_slots)
        user_limit = 1 if user_counts[True] else capacity.user_slots
        return user_counts[False] < user_limit and totals[False] < capacity.light_slots

    def _grant_slots(self) -> None:
        """The user with the fewest running requests goes first, then the longest waiting."""
        while heads := [
            queue[0]
            for key, queue in self._queues.items()
            if self._has_free_slot(*key, self._running)
        ]:
            counts = Counter((request.user, request.is_heavy) for request in self._running)
            request = min(
                heads, key=lambda head: (counts[head.user, head.is_heavy], head.sequence_number)
            )
            self._dequeue_request(request)
            self._running.append(request)
            request.granted.set()

    def _dequeue_request(self, request: SlotRequest) -> None:
        key = request.user, request.is_heavy
        self._queues[key].remove(request)
        if not self._queues[key]:
            del self._queues[key]
