"""Worker heartbeats, and the database session settings that keep workers from blocking."""

import os
import socket
from datetime import timedelta
from importlib.metadata import version
from typing import Any
from uuid import UUID

from django.db import connection
from django.db.models.functions import Now

from experiments.execution import lifecycle
from experiments.models import Worker
from experiments.models.queue import LEASE_DURATION

_APPLICATION_NAME = "argand-worker"
# `lock_timeout` lets a blocked worker send heartbeats and terminate the lock's holder.
# The planner settings force index lookups. The queue fills and empties faster than PostgreSQL
# updates its statistics, so a plan that they rate as cheap can scan the whole queue.
_SESSION_SETTINGS_SQL = f"""
SET application_name = '{_APPLICATION_NAME}'; SET lock_timeout = '2s';
SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_material = off;
SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off
"""


def configure_session(connection: Any, **_: Any) -> None:
    connection.connection.execute(_SESSION_SETTINGS_SQL)


def record_heartbeat(worker_id: UUID, learners: list[str]) -> None:
    if Worker.objects.filter(pk=worker_id).update(seen_at=Now()):
        return
    if not Worker.objects.alive().exists():
        lifecycle.reset_eta_baselines()
    Worker.objects.filter(seen_at__lt=Now() - timedelta(hours=1)).delete()
    Worker.objects.create(
        id=worker_id,
        host=socket.gethostname(),
        pid=os.getpid(),
        version=version("argand-lab"),
        learners=learners,
    )


def record_error(worker_id: UUID, error: str) -> None:
    """Publish the internal error that stops the worker, or "" once it has recovered."""
    Worker.objects.filter(pk=worker_id).update(error=error)


def unregister_worker(worker_id: UUID) -> None:
    Worker.objects.filter(pk=worker_id).delete()


def terminate_stalled_sessions(timeout: timedelta = LEASE_DURATION) -> None:
    """Terminate worker sessions that wait for their client in a transaction past `timeout`.

    A frozen worker keeps its locks, and no PostgreSQL timeout interrupts a COPY.
    """
    with connection.cursor() as cursor:
        cursor.execute(
            """
            SELECT pg_terminate_backend(pid) FROM pg_stat_activity
            WHERE datname = current_database() AND usename = current_user
                AND application_name = %s AND wait_event_type = 'Client'
                AND xact_start < now() - make_interval(secs => %s)
            """,
            [_APPLICATION_NAME, timeout.total_seconds()],
        )
