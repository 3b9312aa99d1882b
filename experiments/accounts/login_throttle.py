"""Rate-limits failed password and token attempts, across all web processes."""

import math
from dataclasses import dataclass
from datetime import timedelta
from ipaddress import IPv6Address, IPv6Network, ip_address
from typing import Any

from django.conf import settings
from django.contrib.auth.backends import ModelBackend
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import connection
from django.db.models import F
from django.db.models.functions import Now
from django.http import HttpRequest
from django.utils.crypto import salted_hmac

from experiments.models import LoginAttempts

_COUNT_ATTEMPT_SQL = f"""
    INSERT INTO {LoginAttempts._meta.db_table} AS existing (source, count, expires_at)
    VALUES (%s, 1, statement_timestamp() + make_interval(secs => %s))
    ON CONFLICT (source) DO UPDATE SET count = existing.count + 1
    RETURNING count, expires_at - statement_timestamp()
"""


class LoginThrottledError(ValidationError):
    """Django's login form shows this as a non-field error with the code "throttled"."""

    def __init__(self, retry_after: timedelta) -> None:
        self.seconds = max(1, math.ceil(retry_after.total_seconds()))
        minutes = math.ceil(self.seconds / 60)
        super().__init__(f"Too many failed logins. Try again in {minutes} min.", "throttled")


@dataclass(frozen=True)
class RateLimit:
    """Allows `max_failures` per source in a `period` that starts at the first failure."""

    name: str
    max_failures: int
    period: timedelta

    def record_attempt(self, source: str) -> None:
        LoginAttempts.objects.filter(expires_at__lte=Now()).delete()
        with connection.cursor() as cursor:
            cursor.execute(
                _COUNT_ATTEMPT_SQL, [self._hash_source(source), self.period.total_seconds()]
            )
            count, retry_after = cursor.fetchone()
        if count > self.max_failures:
            raise LoginThrottledError(retry_after)

    def refund_attempt(self, source: str) -> None:
        LoginAttempts.objects.filter(pk=self._hash_source(source)).update(count=F("count") - 1)

    def reset_attempts(self, source: str) -> None:
        LoginAttempts.objects.filter(pk=self._hash_source(source)).delete()

    def _hash_source(self, source: str) -> str:
        """Hash `source`, because users sometimes type their password as their username."""
        return salted_hmac(self.name, ascii(source), algorithm="sha256").hexdigest()


PASSWORDS_BY_NAME_AND_ADDRESS = RateLimit("name and address", 10, timedelta(minutes=15))
PASSWORDS_BY_ADDRESS = RateLimit("address", 100, timedelta(minutes=15))
PASSWORDS_BY_NAME = RateLimit("name", 100, timedelta(minutes=15))
TOKENS_BY_ADDRESS = RateLimit("tokens", 50, timedelta(minutes=1))


class ThrottledBackend(ModelBackend):
    def authenticate(
        self,
        request: HttpRequest | None,
        username: str | None = None,
        password: str | None = None,
        **kwargs: Any,
    ) -> User | None:
        """Count the attempt before checking it, so that concurrent guesses are limited too."""
        name, address = username or "", get_client_address(request) if request else ""
        # Narrowest limit first, so that a rejected attempt does not count against the wider ones.
        PASSWORDS_BY_NAME_AND_ADDRESS.record_attempt(f"{address} {name}")
        PASSWORDS_BY_ADDRESS.record_attempt(address)
        PASSWORDS_BY_NAME.record_attempt(name)
        user = super().authenticate(request, username, password, **kwargs)
        if user:
            PASSWORDS_BY_NAME_AND_ADDRESS.reset_attempts(f"{address} {name}")
            PASSWORDS_BY_ADDRESS.refund_attempt(address)
            PASSWORDS_BY_NAME.refund_attempt(name)
        return user


def get_client_address(request: HttpRequest) -> str:
    """Trust only the last X-Forwarded-For entry, and only if the lab's proxy adds it."""
    peer = request.META.get("REMOTE_ADDR", "")
    forwarded = request.headers.get("X-Forwarded-For", "") if settings.BEHIND_PROXY else ""
    try:
        address = ip_address(forwarded.rpartition(",")[2].strip() or peer)
    except ValueError:
        return peer
    if isinstance(address, IPv6Address):
        # One host can use any address of its /64.
        return str(address.ipv4_mapped or IPv6Network((int(address), 64), strict=False))
    return str(address)
