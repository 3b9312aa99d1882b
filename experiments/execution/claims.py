"""Leases the next batches of the queue to a worker."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple
from uuid import UUID, uuid4

from django.db import connection, transaction

from experiments.core import bulk
from experiments.execution import batch_sizing, jobs, leases, lifecycle, queue_sql
from experiments.execution.leases import Lease
from experiments.models import TrialSet
from experiments.models.queue import LEASE_DURATION

# An attempt fails when another worker claims the selected work first.
_MAX_CLAIM_ATTEMPTS = 100


class _QueueSelection(NamedTuple):
    owner_id: int
    size: int
    first_id: int  # The owner's first claimable experiment of this size.
    job_id: int | None
    last_id: int  # The owner's last active experiment of this size.
    worker_count: int

    @property
    def experiment_count(self) -> int:
        """The approximate number of unfinished experiments in the submission."""
        return self.last_id - self.first_id + 1


class _PendingBatch(NamedTuple):
    id: int | None  # None until it is dispatched.
    trials: list[int]
    lease_expiry_count: int = 0
    crash_count: int = 0


def claim_batches(
    worker_id: UUID,
    learners: Sequence[str],
    recent_user_ids: Sequence[int] = (),
    *,
    group_size: int = 1,
    only_starved: bool = False,
    only_reserved_capacity: bool = False,
) -> list[Lease]:
    """Lease one batch, or up to `group_size` whole experiments of one submission, or nothing.

    `recent_user_ids` lists the users whom the worker served, the most recent last. With
    `only_starved`, claim only work whose owner has nothing as small running on any worker. With
    `only_reserved_capacity` too, the owner must have nothing running at all, unless the work's size
    is below `queue_sql.MAX_SHORT_WORK_SIZE`.
    """
    params: dict[str, Any] = {
        "worker_id": worker_id,
        "learners": list(learners),
        "recent_user_ids": list(recent_user_ids),
        "only_starved": only_starved,
        "only_reserved_capacity": only_reserved_capacity,
        "lease_duration": LEASE_DURATION,
    }
    for _ in range(_MAX_CLAIM_ATTEMPTS):
        with connection.cursor() as cursor:
            cursor.execute(queue_sql.SELECT_NEXT_SUBMISSION, params)
            row = cursor.fetchone()
        if row is None:
            return []
        claimed_leases = _claim_selection(_QueueSelection(*row), group_size, params)
        if not claimed_leases:
            continue
        expiry_count = claimed_leases[0].lease_expiry_count
        if expiry_count < leases.MAX_LEASE_EXPIRY_COUNT:
            return claimed_leases
        reason = f"the worker's process died or hung {expiry_count} times"
        leases.fail_batch(claimed_leases[0], reason)
    return []


@transaction.atomic
def _claim_selection(
    selection: _QueueSelection, group_size: int, params: dict[str, Any]
) -> list[Lease]:
    leases.disable_synchronous_commit()
    params = params | selection._asdict()
    requested_counts = _find_trial_sets(selection, group_size, params)
    batches = _select_batches(requested_counts, selection, params)
    claimed_leases = []
    for trial_set, batch in batches.items():
        lease = Lease(
            uuid4(),
            trial_set,
            batch.trials,
            selection.owner_id,
            selection.job_id,
            batch.lease_expiry_count,
        )
        dispatched_count = max(trial_set.dispatched_count, batch.trials[-1] + 1)
        lease.has_more_trials = (
            not selection.job_id and dispatched_count < requested_counts[trial_set]
        )
        claimed_leases.append(lease)
    if claimed_leases:
        _grant_leases(claimed_leases, batches, params)
    return claimed_leases


def _find_trial_sets(
    selection: _QueueSelection, group_size: int, params: dict[str, Any]
) -> dict[TrialSet, int]:
    """Map trial sets, in queue order, to their requested trial counts.

    The sets are locked, unless `selection` is a job.
    """
    if selection.job_id:
        return _fetch_requested_counts(queue_sql.SELECT_JOB_TRIAL_SET, params)
    count = batch_sizing.limit_group_size(
        group_size, selection.experiment_count, selection.worker_count
    )
    return _fetch_requested_counts(
        queue_sql.LOCK_AVAILABLE_TRIAL_SETS, params | {"count": count}
    ) or _fetch_requested_counts(queue_sql.LOCK_SELECTED_TRIAL_SET, params)


def _fetch_requested_counts(query: str, params: dict[str, Any]) -> dict[TrialSet, int]:
    trial_sets: Iterable[Any] = TrialSet.objects.raw(query, params)
    requested_counts: dict[TrialSet, int] = {}
    for trial_set in trial_sets:
        requested_counts.setdefault(trial_set, trial_set.requested_count)
    return requested_counts


def _select_batches(
    requested_counts: dict[TrialSet, int], selection: _QueueSelection, params: dict[str, Any]
) -> dict[TrialSet, _PendingBatch]:
    """Select the first set's batch and, if that is a whole experiment, others no larger.

    A claim and a commit per experiment would cost more than a small experiment's trials.
    """
    if not requested_counts:
        return {}
    dispatched_sets = {
        trial_set: count
        for trial_set, count in requested_counts.items()
        if trial_set.dispatched_count
    }
    expired_batches = _lock_expired_batches(dispatched_sets, params)
    (first_set, trial_count), *other_counts = requested_counts.items()
    if first_set.pk in expired_batches:
        batches = {first_set: expired_batches[first_set.pk]}
    elif selection.job_id or first_set.dispatched_count >= trial_count:
        return {}
    else:
        count = batch_sizing.compute_batch_size(
            first_set, trial_count, selection.experiment_count, selection.worker_count
        )
        batches = {first_set: _build_batch(first_set, count)}
    if _is_groupable(batches[first_set], trial_count):
        total_episodes = trial_count * first_set.episodes
        for other_set, count in other_counts[: batch_sizing.MAX_BATCH_EPISODES // total_episodes]:
            if count <= trial_count and count * other_set.episodes <= total_episodes:
                batch = expired_batches.get(other_set.pk) or _build_batch(
                    other_set, count - other_set.dispatched_count
                )
                if _is_groupable(batch, count):
                    batches[other_set] = batch
    return batches


def _build_batch(trial_set: TrialSet, count: int) -> _PendingBatch:
    start = trial_set.dispatched_count
    return _PendingBatch(None, list(range(start, start + count)))


def _is_groupable(batch: _PendingBatch, trial_count: int) -> bool:
    return len(batch.trials) == trial_count and not (batch.lease_expiry_count or batch.crash_count)


def _lock_expired_batches(
    requested_counts: dict[TrialSet, int], params: dict[str, Any]
) -> dict[int, _PendingBatch]:
    """Lock the first expired batch of every trial set, and return them by trial set id."""
    if not requested_counts:
        return {}
    requested = {
        "trial_set_ids": [trial_set.pk for trial_set in requested_counts],
        "requested_counts": list(requested_counts.values()),
    }
    with connection.cursor() as cursor:
        cursor.execute(queue_sql.LOCK_EXPIRED_BATCHES, params | requested)
        return {pk: _PendingBatch(*batch) for pk, *batch in cursor.fetchall()}


def _grant_leases(
    claimed_leases: list[Lease], batches: dict[TrialSet, _PendingBatch], params: dict[str, Any]
) -> None:
    rows = [
        {
            "trial_set_id": lease.trial_set.pk,
            "token": lease.token,
            **batches[lease.trial_set]._asdict(),
        }
        for lease in claimed_leases
    ]
    with connection.cursor() as cursor:
        cursor.execute(queue_sql.GRANT_LEASES, params | {"batches": bulk.encode_json(rows)})
    if params["job_id"]:
        jobs.mark_job_running(params["job_id"])
    else:
        lifecycle.mark_experiments_running(list(batches))
