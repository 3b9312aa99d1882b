"""The Celery app. Its only task, a notification of new work, may be lost or duplicated."""

import logging
import multiprocessing
import threading
import time
from typing import Any

from celery import signals
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.signals import connection_created

from experiments.execution import heartbeat
from experiments.execution.notifications import TASK_NAME, app, notify_worker
from workers.runner import LONG_SLICE_SECONDS, Runner

_POLL_INTERVAL_SECONDS = 1.0

logger = logging.getLogger(__name__)

app.conf.update(
    worker_prefetch_multiplier=1,
    worker_enable_remote_control=False,
    worker_cancel_long_running_tasks_on_connection_loss=True,  # Only silences a warning.
    worker_proc_alive_timeout=60,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
)

# Created before the fork, so that the parent can tell its children to stop.
_stop_flag = multiprocessing.RawValue("b", False)


class WorkerProcess:
    """A pool process, in which Celery's task and a polling thread share one runner."""

    def __init__(self) -> None:
        self._runner = Runner(is_stopping=lambda: bool(_stop_flag.value))
        self._runner_lock = threading.Lock()
        self._connection = connections[DEFAULT_DB_ALIAS]
        self._connection.inc_thread_sharing()
        for target in (self._poll_queue, self._renew_leases):
            threading.Thread(target=target, daemon=True).start()

    def handle_notification(self) -> None:
        # An empty poll is brief, so a timeout means that the poll found work. Then forward the
        # notification; blocking here tells Celery that this process is busy.
        if not self._runner_lock.acquire(timeout=0.1):
            notify_worker()
            self._runner_lock.acquire()
        try:
            self._runner.drain_queue()
        finally:
            self._runner_lock.release()

    def shut_down(self) -> None:
        with self._runner_lock:
            self._runner.shut_down()

    def _poll_queue(self) -> None:
        """Find expired batches and work whose notification was lost, without Redis."""
        connections[DEFAULT_DB_ALIAS] = self._connection
        while not _stop_flag.value:
            try:
                with self._runner_lock:
                    self._runner.drain_queue()
            except Exception:
                logger.exception("Polling the queue failed; retrying.")
            time.sleep(_POLL_INTERVAL_SECONDS)

    def _renew_leases(self) -> None:
        while True:
            time.sleep(LONG_SLICE_SECONDS)
            self._runner.renew_leases_if_blocked()


_worker_process: WorkerProcess | None = None  # None in the parent of a prefork pool.


@signals.worker_process_init.connect
def _start_worker_process(**_: Any) -> None:
    global _worker_process
    connection_created.connect(heartbeat.configure_session)
    _worker_process = WorkerProcess()


@signals.worker_shutting_down.connect
def _request_shutdown(**_: Any) -> None:
    _stop_flag.value = True


@signals.worker_shutdown.connect  # The solo pool sends no worker_process_shutdown.
@signals.worker_process_shutdown.connect
def _shut_down_worker_process(**_: Any) -> None:
    if _worker_process and _stop_flag.value:
        _worker_process.shut_down()


@app.task(name=TASK_NAME)
def process_queue() -> None:
    if _worker_process:
        _worker_process.handle_notification()
