"""Whether the lab can run experiments, and if not, why. All health reports use this module."""

import threading
from dataclasses import dataclass
from enum import StrEnum

import psycopg
from cachetools import TTLCache, cached
from django import db

from experiments.config import server_urls
from experiments.config.data_directory import DataDirectory
from experiments.config.disk import measure_disk
from experiments.core import disk_space
from experiments.core.outages import is_out_of_space, is_outage
from experiments.execution.worker_status import list_worker_errors

_PROBE_CACHE_SECONDS = 1


class HealthState(StrEnum):
    OK = "ok"
    STOPPED = "stopped"
    DATABASE_UNAVAILABLE = "database_unavailable"
    DISK_FULL = "disk_full"
    NO_WORKERS = "no_workers"
    WORKER_ERROR = "worker_error"


@dataclass(frozen=True)
class Health:
    state: HealthState
    message: str
    """Shown without authentication, so it names no path, host or user."""
    detail: str = ""
    """The underlying error, for signed-in users and the operator."""
    is_database_up: bool = True

    @property
    def is_ok(self) -> bool:
        return self.state == HealthState.OK

    def __str__(self) -> str:
        return f"{self.message} {self.detail}".rstrip()


def get_health() -> Health:
    """Return the lab's health. It excludes Redis, without which workers poll."""
    try:
        _probe_database()
        return get_worker_health()
    except db.Error as error:
        if not is_outage(error):
            raise
        return diagnose_outage(error)


def get_worker_health() -> Health:
    """Return the lab's health, assuming that the database is reachable."""
    if message := disk_space.get_disk_error():
        return Health(HealthState.DISK_FULL, message)
    errors = list_worker_errors()
    if not errors:
        return Health(HealthState.NO_WORKERS, "No worker is running.")
    if all(errors):
        message = "Every worker fails with an internal error; logs/worker.log has the traceback."
        return Health(HealthState.WORKER_ERROR, message, errors[0])
    return Health(HealthState.OK, "The lab is healthy.")


def diagnose_outage(error: Exception) -> Health:
    """Return the cause of `error`, for which `is_outage` holds, without using the database."""
    state = HealthState.DATABASE_UNAVAILABLE
    message = "The database is unavailable. Try again shortly."
    data_directory = DataDirectory.from_environment()
    is_managed_database = not server_urls.get_configured_url("DATABASE_URL")
    detail = str(error).partition("\n")[0]
    if is_managed_database and detail.startswith("connection") and not data_directory.is_running():
        state, message = HealthState.STOPPED, "The lab is not running."
    elif is_out_of_space(error) or (
        is_managed_database and measure_disk(data_directory).is_exhausted
    ):
        state, message = HealthState.DISK_FULL, disk_space.WRITE_FAILURE_MESSAGE
    return Health(state, message, detail, is_database_up=False)


@cached(TTLCache(1, _PROBE_CACHE_SECONDS), lock=threading.Lock())
def _probe_database() -> None:
    """Open a new connection: existing ones keep working when the server accepts no more."""
    with db.connection.wrap_database_errors:
        psycopg.connect(**db.connection.get_connection_params()).close()
