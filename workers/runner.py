"""The loop of one worker process: claim batches, interleave them, and renew their leases."""

import faulthandler
import logging
import math
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from uuid import uuid4

from django import db

from experiments.core import disk_space
from experiments.core.outages import is_out_of_space, is_outage
from experiments.execution import batch_sizing, claims, heartbeat, leases, lifecycle, notifications
from experiments.execution.leases import Lease
from experiments.execution.queue_sql import QUARANTINE_EXPIRY_COUNT
from experiments.execution.trial_sets import list_learner_ids
from workers.executors import BatchGroupExecutor, Executor, JobExecutor

HEARTBEAT_INTERVAL_SECONDS = 0.5
# One process interleaves this many executors, so that a long trial blocks no other user.
_MAX_EXECUTORS = 8
# The capacity above this is reserved for users who have nothing running.
_UNRESERVED_EXECUTORS = 3
# A slice takes milliseconds. A plug-in that never returns ends its process, which is replaced.
_HANG_TIMEOUT_SECONDS = 120
LONG_SLICE_SECONDS = 2
# A quarantined batch that survives this long may be just a long trial, and must not block others.
_QUARANTINE_SECONDS = 10
# Every lease expires during a PostgreSQL outage. Their holders get this long to renew them.
_GRACE_SECONDS = 2.5
# Each failed write leaves WAL on the full disk. The next must come before the report expires.
_WRITE_RETRY_SECONDS = disk_space.WRITE_FAILURE_TTL_SECONDS / 2
_ERROR_LOG_INTERVAL_SECONDS = 30
_STDERR_FD = 2  # Celery replaces sys.stderr with an object that has no descriptor.

logger = logging.getLogger(__name__)


class Runner:
    def __init__(self, is_stopping: Callable[[], bool]) -> None:
        self.id = uuid4()
        self._is_stopping = is_stopping
        self._learners = list_learner_ids()
        self._executors: list[Executor] = []
        self._recent_user_ids: dict[int, None] = {}  # The most recently served user is last.
        self._last_heartbeat_at = self._error_logged_at = self._disconnected_at = -math.inf
        self._write_failed_at = -math.inf
        self._is_disk_low = False
        self._error = ""  # As published in the worker's row.
        self._current_executor: Executor | None = None
        self._has_finished_executor = False
        self._group_size = 1  # How many small experiments to claim at once.

    def drain_queue(self) -> None:
        """Run until nothing is claimable. Finished trials stay in memory during an outage."""
        has_notified_next = False
        try:
            while not self._is_stopping():
                try:
                    has_sent_heartbeat = self._send_heartbeat_if_due()
                    if not self._is_paused:
                        self._claim_if_needed(after_heartbeat=has_sent_heartbeat)
                        if self._executors and not has_notified_next:
                            notifications.notify_worker()
                            has_notified_next = True
                        had_work = bool(self._executors)
                        self._advance_executors()
                        self._publish_error("")
                        if had_work:
                            continue
                except Exception as error:
                    self._handle_error(error)
                if not self._executors:
                    self._group_size = 1
                    return
                time.sleep(HEARTBEAT_INTERVAL_SECONDS)
        finally:
            faulthandler.cancel_dump_traceback_later()

    def shut_down(self) -> None:
        """Store finished trials and release the leases. During an outage they expire instead."""
        try:
            for executor in list(self._executors):
                self._release_executor(executor)
            heartbeat.unregister_worker(self.id)
        except db.Error as error:
            if not is_outage(error):
                raise
            logger.warning("Shut down during a PostgreSQL outage; the leases will expire.")

    def renew_leases_if_blocked(self) -> None:
        """Call from another thread: compiling a plug-in or loading a model can outlast a lease."""
        executor = self._current_executor
        if executor and time.monotonic() - self._last_heartbeat_at > LONG_SLICE_SECONDS:
            with suppress(db.Error):
                leases.renew_leases(executor.leases)
                heartbeat.record_heartbeat(self.id, self._learners)
            db.connection.close()

    @property
    def _held_leases(self) -> list[Lease]:
        return [lease for executor in self._executors for lease in executor.leases]

    @property
    def _quarantined_leases(self) -> list[Lease]:
        return [
            lease
            for lease in self._held_leases
            if lease.lease_expiry_count >= QUARANTINE_EXPIRY_COUNT
        ]

    @property
    def _is_paused(self) -> bool:
        """A paused worker keeps its trials and renews their leases, but computes nothing."""
        return self._is_disk_low or time.monotonic() - self._write_failed_at < _WRITE_RETRY_SECONDS

    def _handle_error(self, error: Exception) -> None:
        """Back off after an outage or a full disk. Publish any other `error` as a worker bug."""
        if isinstance(error, disk_space.DiskFullError):
            return  # The next heartbeat pauses this worker, if the disk monitor agrees.
        if db.connection.connection is None:
            self._disconnected_at = time.monotonic()
        db.connection.close()
        should_log = time.monotonic() - self._error_logged_at > _ERROR_LOG_INTERVAL_SECONDS
        if is_outage(error):
            if should_log:
                logger.warning("Waiting for PostgreSQL: %s", str(error).partition("\n")[0])
            if is_out_of_space(error):
                self._write_failed_at = time.monotonic()
                with suppress(db.Error):
                    disk_space.record_write_failure()
        else:
            reason = _format_error(error)
            if should_log or reason != self._error:
                logger.error("The worker failed.", exc_info=error)
            with suppress(db.Error):
                leases.release_leases(*self._held_leases)
            self._executors.clear()
            with suppress(db.Error):
                self._publish_error(reason)
        if should_log:
            self._error_logged_at = time.monotonic()

    def _publish_error(self, reason: str) -> None:
        if reason != self._error:
            heartbeat.record_error(self.id, reason)
            self._error = reason

    def _check_disk(self) -> None:
        space = disk_space.get_disk_space()
        is_low = bool(space and space.is_low)
        if self._is_disk_low and not is_low:
            lifecycle.reset_eta_baselines()
        self._is_disk_low = is_low

    def _send_heartbeat_if_due(self) -> bool:
        if time.monotonic() - self._last_heartbeat_at < HEARTBEAT_INTERVAL_SECONDS:
            return False
        faulthandler.dump_traceback_later(_HANG_TIMEOUT_SECONDS, exit=True, file=_STDERR_FD)
        heartbeat.terminate_stalled_sessions()
        heartbeat.record_heartbeat(self.id, self._learners)
        self._check_disk()
        if self._executors:
            renewed_tokens = leases.renew_leases(self._held_leases)
            for executor in list(self._executors):
                if any(lease.token not in renewed_tokens for lease in executor.leases):
                    self._release_executor(executor)
        self._last_heartbeat_at = time.monotonic()
        return True

    def _claim_if_needed(self, after_heartbeat: bool) -> None:
        if time.monotonic() - self._disconnected_at < _GRACE_SECONDS:
            return
        if not self._executors:
            self._claim_batches()
        elif any(
            time.monotonic() - lease.claimed_at < _QUARANTINE_SECONDS
            for lease in self._quarantined_leases
        ):
            return
        elif (
            len(self._executors) == 1
            and isinstance(executor := self._executors[0], BatchGroupExecutor)
            and executor.needs_next_batch
        ):
            executor.has_more_trials = False
            self._claim_batches()
        elif len(self._executors) < _MAX_EXECUTORS and (
            after_heartbeat or self._has_finished_executor
        ):
            self._claim_batches(only_starved=True)
        self._has_finished_executor = False

    def _claim_batches(self, only_starved: bool = False) -> None:
        claimed_leases = claims.claim_batches(
            self.id,
            self._learners,
            list(self._recent_user_ids),
            group_size=self._group_size,
            only_starved=only_starved,
            only_reserved_capacity=len(self._executors) >= _UNRESERVED_EXECUTORS,
        )
        if not claimed_leases:
            return
        lease = claimed_leases[0]
        if self._executors and lease.lease_expiry_count >= QUARANTINE_EXPIRY_COUNT:
            leases.release_leases(lease)  # Quarantined: it needs an idle worker.
            return
        self._recent_user_ids.pop(lease.owner_id, None)
        self._recent_user_ids[lease.owner_id] = None
        if lease.job_id:
            self._executors.append(JobExecutor(lease))
        elif not any(
            isinstance(executor, BatchGroupExecutor) and executor.try_append(*claimed_leases)
            for executor in self._executors
        ):
            self._executors.append(BatchGroupExecutor(*claimed_leases))

    def _advance_executors(self) -> None:
        for lease in self._quarantined_leases:
            leases.exempt_from_failure_count(lease, len(self._held_leases) > 1)
        for executor in list(self._executors):
            if self._try_step(executor, executor.run_slice) and not executor.leases:
                self._executors.remove(executor)
                self._has_finished_executor = True
                if isinstance(executor, BatchGroupExecutor):
                    self._group_size = batch_sizing.compute_next_group_size(
                        self._group_size, executor.mean_cpu_seconds
                    )

    def _try_step(self, executor: Executor, step: Callable[[], None]) -> bool:
        """Return whether `step` succeeded. If not, drop `executor` and record its crash."""
        self._current_executor = executor
        try:
            step()
        except Exception as error:
            if is_outage(error) or isinstance(error, disk_space.DiskFullError):
                raise
            logger.exception("A batch crashed.")
            self._executors.remove(executor)
            # Store the finished trials so that the crash excludes them, unless storing failed.
            with suppress(Exception):
                executor.flush_results()
            for lease in executor.leases:
                leases.record_crash(lease, _format_error(error))
            return False
        finally:
            self._current_executor = None
        return True

    def _release_executor(self, executor: Executor) -> None:
        try:
            if not self._try_step(executor, executor.flush_results):
                return
        except (disk_space.DiskFullError, db.Error) as error:
            # With no space, unstored trials are recomputed. A held lease would block a purge.
            if isinstance(error, db.Error) and not is_out_of_space(error):
                raise
        leases.release_leases(*executor.leases)
        self._executors.remove(executor)


def _format_error(error: Exception) -> str:
    """The exception's type and message, as text that PostgreSQL can store."""
    text = traceback.format_exception_only(error)[-1].strip()[:1000]
    return text.encode(errors="replace").decode().replace("\0", "?")
