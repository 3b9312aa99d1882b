"""A worker's lease on a batch: renewal, storing results, release and failure."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any
from uuid import UUID

from django.contrib.postgres.functions import TransactionNow
from django.db import connection, transaction
from django.db.models import F

from agents.task import TrialResult
from experiments.core import bulk, disk_space
from experiments.execution import jobs, lifecycle
from experiments.models import Batch, TrialSet
from experiments.models.experiments import IS_ACTIVE_SQL
from experiments.models.queue import LEASE_DURATION
from experiments.results.storage import trial_writer

# A learner's exception usually recurs, whereas a trial seldom causes a worker's death.
MAX_CRASH_COUNT = 3
MAX_LEASE_EXPIRY_COUNT = 6

# Workers that may see the same spare bytes before any of them has written.
_CONCURRENT_WRITERS = 8

_RELEASED_FIELDS = {"lease": None, "worker_id": None, "expires_at": TransactionNow()}

# Matching `trials` too makes a retry idempotent when the commit's acknowledgement was lost.
_REMOVE_STORED_TRIALS_SQL = """
WITH stored AS (
    SELECT * FROM jsonb_to_recordset(%s) AS stored(token uuid, trials int[], remaining int[])
), deleted AS (
    DELETE FROM experiments_batch b USING stored
    WHERE lease = token AND b.trials = stored.trials AND remaining = '{}' RETURNING lease
), updated AS (
    UPDATE experiments_batch b SET trials = remaining, lease_expiry_count = 0, crash_count = 0
    FROM stored
    WHERE lease = token AND b.trials = stored.trials AND remaining <> '{}' RETURNING lease
)
TABLE deleted UNION ALL TABLE updated
"""


@dataclass(eq=False)
class Lease:
    token: UUID
    trial_set: TrialSet
    trials: list[int]  # Those not yet stored.
    owner_id: int
    job_id: int | None = None
    lease_expiry_count: int = 0
    has_more_trials: bool = False  # Its experiment had undispatched trials at the claim.
    is_exempt: bool = False
    claimed_at: float = field(default_factory=time.monotonic)


def renew_leases(leases: Sequence[Lease]) -> set[UUID]:
    """Extend `leases`, and return the tokens of those still held and still needed."""
    lifecycle.correct_size_estimates([lease.trial_set for lease in leases if not lease.job_id])
    if any(lease.job_id for lease in leases):
        jobs.expire_abandoned_jobs()
    with connection.cursor() as cursor:
        cursor.execute(
            f"""
            UPDATE experiments_batch b SET expires_at = now() + make_interval(secs => %s),
                size = greatest(size, (
                    SELECT min(e.size) FROM experiments_experiment e
                    WHERE e.trial_set_id = b.trial_set_id AND e.owner_id = b.owner_id
                        AND e.trials > b.trials[1] AND b.job_id IS NULL AND {IS_ACTIVE_SQL}))
            WHERE lease = ANY(%s) AND (job_id IS NOT NULL OR EXISTS (
                SELECT FROM experiments_experiment e
                WHERE e.trial_set_id = b.trial_set_id AND e.trials > b.trials[1]
                    AND {IS_ACTIVE_SQL}))
            RETURNING lease
            """,
            [LEASE_DURATION.total_seconds(), [lease.token for lease in leases]],
        )
        return {token for (token,) in cursor.fetchall()}


def store_results(results_by_lease: Mapping[Lease, Sequence[TrialResult]]) -> None:
    """Store the results and remove their trials from the batches and leases, atomically.

    A lease that was lost stores nothing, and its `trials` become empty. On a nearly full disk only
    the first results are stored, and the others stay in their leases for the next call.
    """
    if (spare_bytes := disk_space.require_spare_bytes()) is not None:
        results_by_lease = _limit_results(results_by_lease, spare_bytes // _CONCURRENT_WRITERS)
    remaining = {
        lease: sorted(set(lease.trials) - {result.index for result in results})
        for lease, results in results_by_lease.items()
    }
    changes = [
        {"token": lease.token, "trials": lease.trials, "remaining": remaining[lease]}
        for lease in results_by_lease
    ]
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(_REMOVE_STORED_TRIALS_SQL, [bulk.encode_json(changes)])
        tokens = {token for (token,) in cursor.fetchall()}
        held_leases = [lease for lease in results_by_lease if lease.token in tokens]
        trial_writer.write_trials(
            (lease.trial_set.pk, result)
            for lease in held_leases
            for result in results_by_lease[lease]
        )
        trial_sets = list({lease.trial_set.pk: lease.trial_set for lease in held_leases}.values())
        cursor.execute(
            "SELECT FROM experiments_trialset WHERE id = ANY(%s)"
            " ORDER BY key, id FOR NO KEY UPDATE",
            [[trial_set.pk for trial_set in trial_sets]],
        )
        bulk.update_rows(trial_sets, ["trial_seconds"])
        if not lifecycle.update_progress(trial_sets):
            disable_synchronous_commit()
    for lease in results_by_lease:
        lease.trials = remaining[lease] if lease.token in tokens else []
        lease.lease_expiry_count = 0


def _limit_results(
    results_by_lease: Mapping[Lease, Sequence[TrialResult]], max_bytes: int
) -> Mapping[Lease, Sequence[TrialResult]]:
    """Return the first results whose uncompressed size fits in `max_bytes`, at least one."""
    limited_results = {}
    for lease, results in results_by_lease.items():
        arrays = (getattr(results[0], column.name) for column in fields(TrialResult))
        result_bytes = sum(getattr(array, "nbytes", 0) for array in arrays)
        limited_results[lease] = results[: max(1, max_bytes // result_bytes)]
        max_bytes -= result_bytes * len(results)
        if max_bytes <= 0:
            break
    return limited_results


@transaction.atomic
def store_job_result(lease: Lease, result: dict[str, Any] | None, error: str = "") -> None:
    """Finish the job of `lease` with `result` or `error`, unless the lease was lost."""
    if Batch.objects.filter(lease=lease.token).delete()[0] and lease.job_id:
        jobs.finish_job(lease.job_id, result, error)


def release_leases(*leases: Lease) -> None:
    """Make the batches of `leases` claimable by any worker immediately."""
    Batch.objects.filter(lease__in=[lease.token for lease in leases]).update(**_RELEASED_FIELDS)


def exempt_from_failure_count(lease: Lease, is_exempt: bool) -> None:
    """If `is_exempt`, do not count an expiry of `lease`: other work may be its cause."""
    if is_exempt != lease.is_exempt:
        Batch.objects.filter(lease=lease.token).update(
            lease_expiry_count=lease.lease_expiry_count - is_exempt
        )
        lease.is_exempt = is_exempt


def record_crash(lease: Lease, reason: str) -> None:
    """Release the batch of `lease` for a retry, or fail it at `MAX_CRASH_COUNT`."""
    retriable = Batch.objects.filter(lease=lease.token, crash_count__lt=MAX_CRASH_COUNT - 1)
    if not retriable.update(**_RELEASED_FIELDS, crash_count=F("crash_count") + 1):
        fail_batch(lease, reason)


@transaction.atomic
def fail_batch(lease: Lease, reason: str) -> None:
    """Fail the job or experiments that need the batch, which stays for a later resume."""
    first, last = lease.trials[0], lease.trials[-1]
    message = f"Trial {first}: {reason}" if first == last else f"Trials {first}–{last}: {reason}"
    if lease.job_id:
        store_job_result(lease, None, message)
    elif Batch.objects.filter(lease=lease.token).update(
        **_RELEASED_FIELDS, lease_expiry_count=0, crash_count=0
    ):
        trial_set = TrialSet.objects.select_for_update(no_key=True).get(pk=lease.trial_set.pk)
        lifecycle.fail_experiments(trial_set, first, message)


def disable_synchronous_commit() -> None:
    """Skip this transaction's WAL flush. A PostgreSQL crash then undoes it, and it is redone."""
    with connection.cursor() as cursor:
        cursor.execute("SET LOCAL synchronous_commit = off")
