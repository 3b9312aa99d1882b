import sys
from collections import Counter
from typing import Any

import httpx
from django.core.management.base import BaseCommand

from experiments.config import machine
from experiments.config.data_directory import DataDirectory
from experiments.core.disk_space import RESUME_FACTOR, DiskSpace, format_bytes
from experiments.deployment.diagnosis import format_health
from experiments.management.subcommands import format_columns
from experiments.monitoring.health import HealthState
from experiments.monitoring.status import LabStatus, get_lab_status

_EXIT_UNHEALTHY = 1
_EXIT_STOPPED = 3  # As `systemctl status`.
_UNKNOWN = "unknown while PostgreSQL is down"


class Command(BaseCommand):
    help = "Report the servers, workers, queue and disk. Exit status: 0 healthy, 1 not, 3 stopped."
    requires_system_checks = []

    def handle(self, **_: Any) -> None:
        status = get_lab_status()
        state, summary = status.health.state.value, format_health(status.health)
        is_web_up, web_text = _check_web_server(DataDirectory.from_environment())
        if status.health.is_ok and not is_web_up:
            state, summary = "web_unavailable", "The web server does not respond."
        database_text = "down"
        if status.database_bytes is not None:
            database_text = f"up, {format_bytes(status.database_bytes)}"
        rows = [
            ("State", f"{state}: {summary}"),
            ("PostgreSQL", database_text),
            ("Redis", _format_redis(status)),
            ("Web server", web_text),
            ("Workers", _format_workers(status)),
            ("Queue", _format_queue(status)),
            ("Disk", _format_disk(status.disk)),
        ]
        self.stdout.write(format_columns(*rows))
        if state != HealthState.OK:
            sys.exit(_EXIT_STOPPED if state == HealthState.STOPPED else _EXIT_UNHEALTHY)


def _check_web_server(home: DataDirectory) -> tuple[bool, str]:
    """Return False if this data directory's web server is not serving, and a description."""
    if not (url := home.read_file("run/url")):
        if home.is_running():
            return False, "starting"
        return True, f"not running from {home.path}"  # This may be a worker's machine.
    try:
        is_remote = not machine.is_loopback(httpx.URL(url).host)
        httpx.get(f"{url}/healthz", timeout=10, trust_env=is_remote).json()["status"]
    except httpx.HTTPError as error:
        return False, f"down at {url}/ ({str(error) or type(error).__name__})"
    except ValueError, KeyError:
        return False, f"down at {url}/ (the response is not Argand's)"
    return True, f"up at {url}/"


def _format_redis(status: LabStatus) -> str:
    if status.is_redis_up:
        return "up"
    return "down: workers poll for work instead" if status.workers else "down"


def _format_workers(status: LabStatus) -> str:
    if not status.health.is_database_up:
        return _UNKNOWN
    if not status.workers:
        return "none"
    hosts = Counter(worker.host for worker in status.workers)
    busy_count = sum(bool(worker.doing) for worker in status.workers)
    parts = [", ".join(f"{count} on {host}" for host, count in hosts.items())]
    parts.append("paused" if status.health.state == HealthState.DISK_FULL else f"{busy_count} busy")
    errors = Counter(worker.error for worker in status.workers if worker.error)
    parts += [f"{count} failing with {error}" for error, count in errors.items()]
    return "; ".join(parts)


def _format_queue(status: LabStatus) -> str:
    if not (queue := status.queue):
        return _UNKNOWN
    text = f"{queue.running_count:,} running, {queue.queued_count:,} queued"
    text += f"; {queue.pending_trial_count:,} trials left"
    if queue.queued_count:
        text += f"; longest wait {queue.oldest_queued_seconds:,.0f} s"
    return text


def _format_disk(disk: DiskSpace | None) -> str:
    if disk is None:
        return "not measured: the database is external"
    sizes = f"{format_bytes(disk.free_bytes)} of {format_bytes(disk.total_bytes)} free"
    if disk.is_low:
        return f"{sizes}; work resumes at {format_bytes(int(disk.min_free_bytes * RESUME_FACTOR))}"
    return f"{sizes}; workers pause below {format_bytes(disk.min_free_bytes)}"
