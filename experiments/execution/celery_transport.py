"""Celery's Redis transport, with the URL parsed by redis-py as everywhere else in Argand.

Kombu's own parser fails on most query options, loses a socket's password, and does not verify
certificates.
"""

from typing import Any

import redis
from kombu.transport import redis as kombu_redis

_TCP_PARAMETERS = ("host", "port", "socket_keepalive", "socket_keepalive_options")


class Channel(kombu_redis.Channel):
    def _connparams(self, asynchronous: bool = False) -> dict[str, Any]:
        url = self.connection.client.transport_options["url"]  # type: ignore[union-attr, index]
        url_parameters = redis.connection.parse_url(url)
        # Kombu subclasses `connection_class` to learn of disconnections.
        self.connection_class = url_parameters.pop("connection_class", redis.Connection)
        parameters = super()._connparams(asynchronous)  # type: ignore[misc]
        for name in _TCP_PARAMETERS:
            parameters.pop(name, None)
        return parameters | url_parameters


class Transport(kombu_redis.Transport):
    """Connects to `transport_options["url"]`."""

    Channel = Channel
