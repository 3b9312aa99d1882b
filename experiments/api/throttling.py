"""The per-user rate limit. Requests are counted in Redis, and unlimited while it is down."""

import logging
import time
from functools import cache
from typing import Any

import redis
from django.conf import settings
from redis.backoff import NoBackoff
from redis.retry import Retry
from rest_framework.exceptions import Throttled
from rest_framework.request import Request
from rest_framework.throttling import BaseThrottle

from experiments.api.polling import JOB_ID_KEY

_TIMEOUT_SECONDS = 0.25
_BACKOFF_SECONDS = 10

logger = logging.getLogger(__name__)


class RequestCounter:
    def __init__(self, url: str) -> None:
        self._redis = redis.Redis.from_url(
            url,
            socket_timeout=_TIMEOUT_SECONDS,
            socket_connect_timeout=_TIMEOUT_SECONDS,
            retry=Retry(NoBackoff(), 0),
        )
        self._next_attempt_time = 0.0

    def count_request(self, key: str) -> tuple[int, int]:
        """Increment `key`. Return the count in its 60-second window, and the remaining seconds."""
        if time.monotonic() < self._next_attempt_time:
            return 0, 0
        pipeline = self._redis.pipeline()
        pipeline.set(key, 0, ex=60, nx=True)
        pipeline.incr(key)
        pipeline.ttl(key)
        try:
            _, count, remaining_seconds = pipeline.execute()
        except redis.RedisError as error:
            # An unresponsive Redis then delays only one request per backoff period.
            self._next_attempt_time = time.monotonic() + _BACKOFF_SECONDS
            logger.warning(
                "Redis did not respond (%s); the rate limit is off.", type(error).__name__
            )
            return 0, 0
        return count, remaining_seconds


_get_counter = cache(RequestCounter)


class UserRateThrottle(BaseThrottle):
    def allow_request(self, request: Request, view: Any) -> bool:
        limit = settings.REQUESTS_PER_MINUTE
        is_first_run = JOB_ID_KEY not in request.META
        if limit and is_first_run and request.user.is_authenticated:
            count, remaining_seconds = _get_counter(settings.REDIS_URL).count_request(
                f"argand:requests:{request.user.pk}"
            )
            if count > limit:
                raise Throttled(
                    max(remaining_seconds, 1), f"A user may make {limit:,} requests a minute."
                )
        return True
