"""Health messages for commands, and database access while the lab is stopped."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from django import db

from experiments.config import encryption, server_urls
from experiments.config.data_directory import DataDirectory
from experiments.config.disk import release_reserve_if_exhausted
from experiments.config.errors import DeploymentError
from experiments.config.machine import get_command_name
from experiments.deployment.postgres import accepts_connections, run_standalone_postgres
from experiments.monitoring.health import Health, HealthState, diagnose_outage

_RESTART_TIMEOUT_SECONDS = 20


def format_health(health: Health) -> str:
    """Format `health` as one line, with the paths and errors that `/healthz` omits."""
    home = DataDirectory.from_environment()
    if health.state == HealthState.STOPPED:
        return f"The lab in {home.path} is not running: start it with `{get_command_name()} up`."
    if health.state != HealthState.DATABASE_UNAVAILABLE:
        return str(health)
    if server_urls.get_configured_url("DATABASE_URL"):
        reason = health.detail
        if "SSL" in reason or "certificate" in reason:
            reason += (
                ". A server on another machine needs a trusted certificate for its name: add "
                "?sslrootcert=FILE, or copy the lab's current worker.env. "
                + encryption.PLAINTEXT_HINT
            )
        return f"Cannot use the database at DATABASE_URL: {reason}"
    log_path = home.path / "logs/postgres.log"
    return f"The database is unavailable (see {log_path}): {health.detail}"


def format_outage(error: Exception) -> str:
    return format_health(diagnose_outage(error))


@contextmanager
def ensure_database(home: DataDirectory) -> Iterator[None]:
    """Use the lab's running database, or run it for this block if the lab is stopped."""
    if server_urls.get_configured_url("DATABASE_URL"):
        yield
        return
    if not home.read_file("postgres/PG_VERSION"):
        raise DeploymentError(f"There is no lab in {home.path}: is ARGAND_HOME right?")
    release_reserve_if_exhausted(home)
    if not home.is_running():
        with run_standalone_postgres(home):
            try:
                yield
            finally:
                db.connection.close()
        return
    # The supervisor may be restarting it. After the timeout, the block's first query reports why.
    deadline = time.monotonic() + _RESTART_TIMEOUT_SECONDS
    while not accepts_connections(home) and time.monotonic() < deadline:
        time.sleep(0.25)
    yield
