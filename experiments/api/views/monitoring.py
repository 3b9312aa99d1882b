"""`/healthz` for load balancers, and `/metrics` for Prometheus."""

from collections.abc import Iterator

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from prometheus_client import CollectorRegistry
from prometheus_client.core import GaugeMetricFamily, Metric, StateSetMetricFamily
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from rest_framework.exceptions import APIException
from rest_framework.request import Request

from experiments.api import errors
from experiments.api.authentication import BearerTokenAuthentication
from experiments.config.data_directory import DataDirectory
from experiments.monitoring.health import HealthState, get_health
from experiments.monitoring.status import get_lab_status


@never_cache
def serve_health(request: HttpRequest) -> HttpResponse:
    """200 if experiments can be submitted and run. Otherwise a 503 error, with `status`."""
    health = get_health()
    if health.is_ok:
        return JsonResponse({"status": health.state})
    body = {"status": health.state, "code": "unavailable", "message": health.message, "errors": []}
    return JsonResponse(body, status=503, headers=errors.RETRY_AFTER_HEADERS)


@require_safe
@never_cache
def serve_metrics(request: HttpRequest) -> HttpResponse:
    if not _has_metrics_token(request):
        try:
            BearerTokenAuthentication().authenticate(Request(request))
        except APIException as error:
            error.auth_header = "Bearer"  # type: ignore[attr-defined]
            return errors.handle_exception(error, {}) or errors.build_status_response(401)
    registry = CollectorRegistry()
    registry.register(_LabCollector())
    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    return HttpResponse(encode(registry), content_type=content_type)


def _has_metrics_token(request: HttpRequest) -> bool:
    """Unlike an API token, it can be checked while the database is down."""
    expected_token = DataDirectory.from_environment().read_file("metrics-token")
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    is_match = constant_time_compare(token.strip(), expected_token)
    return bool(expected_token) and scheme.lower() == "bearer" and is_match


class _LabCollector(Collector):
    def collect(self) -> Iterator[Metric]:
        status = get_lab_status()
        health, queue, disk = status.health, status.queue, status.disk
        states = {state.value: state == health.state for state in HealthState}
        yield StateSetMetricFamily("argand_state", "The state that /healthz reports", states)
        gauges: list[tuple[str, str, float | None]] = [
            ("healthy", "Whether experiments can be submitted and run", health.is_ok),
            ("database_up", "Whether PostgreSQL accepts connections", health.is_database_up),
            ("redis_up", "Whether Redis responds", status.is_redis_up),
            ("database_bytes", "Size of the database, without its WAL", status.database_bytes),
        ]
        if queue:
            workers = status.workers
            busy_count = sum(bool(worker.doing) for worker in workers)
            failing_count = sum(bool(worker.error) for worker in workers)
            gauges += [
                ("workers", "Live worker processes", len(workers)),
                ("workers_busy", "Workers that hold a batch", busy_count),
                ("workers_failing", "Workers with an error", failing_count),
                ("experiments_queued", "Experiments not yet started", queue.queued_count),
                ("experiments_running", "Experiments in progress", queue.running_count),
                ("trials_pending", "Trials not yet completed", queue.pending_trial_count),
                ("queue_wait_seconds", "The longest wait for a start", queue.oldest_queued_seconds),
            ]
        if disk:
            gauges += [
                ("disk_total_bytes", "Size of the database's filesystem", disk.total_bytes),
                ("disk_free_bytes", "Free space on it", disk.free_bytes),
                ("disk_min_free_bytes", "Workers pause below this", disk.min_free_bytes),
            ]
        for name, description, value in gauges:
            if value is not None:
                yield GaugeMetricFamily(f"argand_{name}", description, value)
