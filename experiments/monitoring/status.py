"""The servers, workers, queue and disk, as `./lab status` and `/metrics` report them."""

from dataclasses import dataclass, field

import redis
from django.conf import settings
from django.db.models import Count, F, Min, Sum
from django.db.models.functions import Coalesce
from django.utils import timezone

from experiments.config import server_urls
from experiments.config.data_directory import DataDirectory
from experiments.config.disk import measure_disk
from experiments.core.disk_space import DiskSpace, get_database_size, get_disk_space
from experiments.execution.worker_status import WorkerResponse, list_workers
from experiments.models import ACTIVE_STATUSES, Experiment, Status
from experiments.monitoring.health import Health, HealthState, get_health


@dataclass(frozen=True)
class QueueStatus:
    queued_count: int
    running_count: int
    pending_trial_count: int
    oldest_queued_seconds: float


@dataclass
class LabStatus:
    """A field that needs the database is None or empty while the database is down."""

    health: Health
    is_redis_up: bool
    disk: DiskSpace | None = None
    database_bytes: int | None = None
    queue: QueueStatus | None = None
    workers: list[WorkerResponse] = field(default_factory=list)


def get_lab_status() -> LabStatus:
    status = LabStatus(get_health(), _is_redis_up())
    if status.health.is_database_up:
        status.disk = get_disk_space()
        status.database_bytes = get_database_size()
        status.queue = _get_queue_status()
        status.workers = list_workers()
    if status.disk is None and not server_urls.get_configured_url("DATABASE_URL"):
        disk = measure_disk(DataDirectory.from_environment())
        is_low = (
            status.health.state == HealthState.DISK_FULL or disk.free_bytes < disk.min_free_bytes
        )
        status.disk = DiskSpace(disk.total_bytes, disk.free_bytes, disk.min_free_bytes, is_low)
    return status


def _is_redis_up() -> bool:
    try:
        server_urls.ping_redis(settings.REDIS_URL)
    except redis.RedisError:
        return False
    return True


def _get_queue_status() -> QueueStatus:
    rows = (
        Experiment.objects.filter(status__in=ACTIVE_STATUSES)
        .values_list("status")
        .annotate(
            count=Count("*"),
            pending=Sum(F("trials") - F("completed")),
            since=Min(Coalesce("resumed_at", "created_at")),
        )
    )
    counts = {status: count for status, count, _, _ in rows}
    now = timezone.now()
    oldest = next((since for status, _, _, since in rows if status == Status.QUEUED), now)
    return QueueStatus(
        queued_count=counts.get(Status.QUEUED, 0),
        running_count=counts.get(Status.RUNNING, 0),
        pending_trial_count=sum(pending for _, _, pending, _ in rows),
        oldest_queued_seconds=max(0.0, (now - oldest).total_seconds()),
    )
