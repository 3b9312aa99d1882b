"""Verification and replay jobs, for which a worker recomputes trials."""

import random
from datetime import timedelta
from typing import Any

from django.contrib.auth.models import User
from django.db import connection, transaction
from django.db.models import QuerySet
from django.utils import timezone
from pydantic import Field

from agents.errors import FieldError, SpecError
from agents.validation import Strict
from experiments.accounts.users import has_change_permission
from experiments.core import bulk, disk_space
from experiments.core.errors import BusyError, ConflictError, ForbiddenError, NotFoundError
from experiments.execution.notifications import notify_worker_on_commit
from experiments.execution.trial_sets import estimate_size, require_current_revision
from experiments.models import ACTIVE_STATUSES, Batch, Experiment, Job, Status

MAX_ACTIVE_JOBS_PER_USER = 16
REPLAY_TIMEOUT = timedelta(minutes=5)  # From the latest request for an unfinished replay.
_MAX_RETAINED_REPLAYS = 20
_MIN_REPLAY_RETENTION = timedelta(minutes=1)  # So that the waiting request can fetch the result.


class VerifyRequest(Strict):
    sample: int = Field(10, ge=1, le=1000)
    """How many trials to draw at random and recompute."""


def request_verification(user: User, experiment: Experiment, request: VerifyRequest) -> Job:
    """Queue a verification. A retry returns the active one with the same sample size."""
    _require_results(experiment)
    sample_size = min(request.sample, experiment.completed)
    latest = get_latest_verification(experiment)
    if latest and latest.status in ACTIVE_STATUSES and len(latest.request["trials"]) == sample_size:
        return latest
    trials = sorted(random.sample(range(experiment.completed), sample_size))
    return _enqueue_job(user, experiment, Job.Kind.VERIFY, {"trials": trials}, trials)


def get_latest_verification(experiment: Experiment) -> Job | None:
    return experiment.jobs.filter(kind=Job.Kind.VERIFY).order_by("pk").last()


def request_replay(user: User, experiment: Experiment, trial: int, episode: int) -> Job:
    _require_results(experiment)
    counts = {"trial": experiment.completed, "episode": experiment.trial_set.episodes}
    request = {"trial": trial, "episode": episode}
    for field, value in request.items():
        if not 0 <= value < counts[field]:
            raise SpecError(FieldError(field, "is not stored", value, f"0 to {counts[field] - 1}"))
    replays = experiment.jobs.filter(kind=Job.Kind.REPLAY).order_by("-pk")
    if existing_job := replays.filter(request=request, error="").first():
        return existing_job
    replays.filter(
        pk__in=replays.values("pk")[_MAX_RETAINED_REPLAYS:],
        created_at__lt=timezone.now() - _MIN_REPLAY_RETENTION,
    ).exclude(status__in=ACTIVE_STATUSES).delete()
    return _enqueue_job(user, experiment, Job.Kind.REPLAY, request, [trial])


def postpone_expiry(job: Job) -> None:
    """Extend `expires_at` of the active `job`. Call this at every request for it."""
    expires_at = timezone.now() + REPLAY_TIMEOUT
    if job.expires_at and expires_at - job.expires_at > timedelta(seconds=1):
        Job.objects.filter(pk=job.pk).update(expires_at=expires_at)


def find_job(job_id: int) -> Job | None:
    return Job.objects.filter(pk=job_id).first()


def get_job(job_id: int) -> Job:
    return Job.objects.get(pk=job_id)


def mark_job_running(job_id: int) -> None:
    Job.objects.filter(pk=job_id, status=Status.QUEUED).update(status=Status.RUNNING)


def cancel_experiment_jobs(experiments: QuerySet[Experiment]) -> int:
    """Cancel the active jobs of `experiments`, and return their count."""
    return _cancel_jobs(Job.objects.filter(experiment__in=experiments))


def cancel_job(user: User, job_id: int) -> Job:
    """The user who queued a job may cancel it, as may those who can change its experiment."""
    matches = Job.objects.filter(pk=job_id)
    if (job := find_job(job_id)) is None:
        raise NotFoundError(f"There is no job {job_id}.")
    if job.status in ACTIVE_STATUSES:
        if not (
            has_change_permission(user, job.experiment)
            or matches.filter(batch__owner=user).exists()
        ):
            raise ForbiddenError(f"Job {job_id} was queued by another user.")
        _cancel_jobs(matches)
        job.refresh_from_db()
    if job.status != Status.CANCELLED:
        raise ConflictError(f"Job {job_id} has already {job.status}.")
    return job


def expire_abandoned_jobs() -> None:
    """Cancel jobs past `expires_at`. Workers call this at every heartbeat during a job."""
    expired = Job.objects.filter(batch__isnull=False, expires_at__lt=timezone.now())
    _cancel_jobs(expired, "It expired, because its result was no longer requested.")


@transaction.atomic
def _cancel_jobs(jobs: QuerySet[Job], reason: str = "It was cancelled.") -> int:
    """Cancel the active `jobs`. A worker notices the deleted batch at its next heartbeat."""
    active = Job.objects.filter(status__in=ACTIVE_STATUSES)
    job_ids = list(jobs.filter(status__in=ACTIVE_STATUSES).values_list("pk", flat=True))
    Batch.objects.filter(job__in=job_ids).delete()
    return active.filter(pk__in=job_ids).update(status=Status.CANCELLED, error=reason)


def finish_job(job_id: int, result: dict[str, Any] | None, error: str = "") -> None:
    """Store the job's outcome. NaN and Infinity in `result` become null, as jsonb lacks them."""
    status = Status.FAILED if error else Status.SUCCEEDED
    with connection.cursor() as cursor:
        cursor.execute(
            "UPDATE experiments_job SET status = %s, result = %s, error = %s"
            " WHERE id = %s AND status IN ('queued', 'running')",
            [status.value, None if result is None else bulk.encode_json(result), error, job_id],
        )


def _require_job_capacity(user: User) -> None:
    """The lock on the user serialises this check and the insertion that follows it."""
    User.objects.select_for_update(no_key=True).get(pk=user.pk)
    active = Job.objects.filter(batch__owner=user).exclude(expires_at__lt=timezone.now())
    if len(job_ids := sorted(active.values_list("pk", flat=True))) >= MAX_ACTIVE_JOBS_PER_USER:
        raise BusyError(
            f"A user may have {MAX_ACTIVE_JOBS_PER_USER} unfinished replays and verifications. "
            f"Wait, or cancel one with POST /api/v1/jobs/ID/cancel/. Their ids are {job_ids}."
        )


def _require_results(experiment: Experiment) -> None:
    require_current_revision(experiment.trial_set)
    if not experiment.completed:
        raise ConflictError("No trial of this experiment has finished yet.")


@transaction.atomic
def _enqueue_job(
    user: User, experiment: Experiment, kind: Job.Kind, request: dict[str, Any], trials: list[int]
) -> Job:
    disk_space.require_disk_space()
    _require_job_capacity(user)
    expires_at = timezone.now() + REPLAY_TIMEOUT if kind == Job.Kind.REPLAY else None
    job = Job.objects.create(
        experiment=experiment, kind=kind, request=request, expires_at=expires_at
    )
    size = estimate_size([(experiment.trial_set, len(trials))])
    Batch.objects.create(
        trial_set=experiment.trial_set, job=job, trials=trials, owner=user, size=size
    )
    notify_worker_on_commit()
    return job
