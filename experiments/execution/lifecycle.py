"""The only module that changes an experiment's status.

Lock order: studies, batches, trial sets, then experiments by id.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from django.contrib.auth.models import User
from django.db import connection, transaction
from django.db.models import QuerySet
from django.utils import timezone

from agents.errors import FieldError, SpecError
from experiments.core import bulk, disk_space
from experiments.core.errors import ConflictError
from experiments.execution import jobs, trial_sets
from experiments.execution.notifications import notify_worker_on_commit
from experiments.models import ACTIVE_STATUSES, Experiment, Status, Study, TrialSet
from experiments.models.experiments import IS_ACTIVE_SQL
from experiments.results.analysis import curves
from experiments.results.analysis.summaries import summarize_experiments
from experiments.specs import Submission, check_experiment_size

RESUMABLE_STATUSES = (Status.CANCELLED, Status.FAILED)
_STATE_FIELDS = [
    "status",
    "error",
    "completed",
    "completed_at_start",
    "summary",
    "started_at",
    "resumed_at",
    "finished_at",
]


class _TrialSetProgress(NamedTuple):
    stored_count: int  # Trials 0 … stored_count − 1 are all stored.
    first_leased_trial: int | None  # The lowest trial that a worker is computing.


@transaction.atomic
def create_experiments(
    owner: User,
    submissions: Sequence[Submission],
    study: Study | None = None,
    variants: Sequence[dict[str, Any]] | None = None,
) -> list[Experiment]:
    sets = trial_sets.lock_trial_sets(submissions)
    experiments = [
        Experiment(
            owner=owner,
            name=submission.spec.name,
            notes=submission.spec.notes,
            tags=submission.spec.tags,
            study=study,
            variant=variants[index] if variants else None,
            spec=submission.build_resolved_spec(),
            trial_set=sets[index],
            trials=submission.spec.trials,
        )
        for index, submission in enumerate(submissions)
    ]
    _enqueue_experiments(experiments)
    for experiment in experiments:
        experiment.reused = experiment.completed
    bulk.insert_rows(experiments)
    return experiments


@transaction.atomic
def cancel_experiments(experiments: QuerySet[Experiment]) -> bool:
    """Cancel `experiments` and their jobs, and return whether any was active.

    Workers notice at their next heartbeat.
    """
    had_jobs = jobs.cancel_experiment_jobs(experiments)
    active = _lock_experiments(experiments.filter(status__in=ACTIVE_STATUSES))
    _stop_experiments(active, Status.CANCELLED)
    return bool(active or had_jobs)


@transaction.atomic
def resume_experiments(experiments: QuerySet[Experiment]) -> int:
    """Queue the cancelled and failed `experiments`, and return their count."""
    stopped = _lock_for_enqueue(experiments.filter(status__in=RESUMABLE_STATUSES))
    _enqueue_experiments(stopped)
    bulk.update_rows(stopped, [*_STATE_FIELDS, "size"])
    return len(stopped)


@transaction.atomic
def increase_trial_count(experiment_id: int, total: int | None = None, add: int = 0) -> None:
    """Increase the experiment's trial count to `total`, or by `add`."""
    locked_experiments = _lock_for_enqueue(Experiment.objects.filter(pk=experiment_id))
    if not locked_experiments:
        raise ConflictError(f"Experiment {experiment_id} is deleted; restore it first.")
    (experiment,) = locked_experiments
    old_count, episodes = experiment.trials, experiment.trial_set.episodes
    new_count = total or old_count + add
    if new_count <= old_count:
        message = "is the new total; to give the number of further trials, send `add`"
        raise SpecError(FieldError("trials", message, new_count, f"an integer > {old_count}"))
    check_experiment_size(new_count, episodes)
    experiment.trials = experiment.spec["trials"] = new_count
    _enqueue_experiments([experiment])
    experiment.reused += max(0, experiment.completed - old_count)
    experiment.save(update_fields=[*_STATE_FIELDS, "trials", "spec", "size", "reused"])


@transaction.atomic
def soft_delete_experiments(
    experiments: QuerySet[Experiment], deleted_at: datetime | None = None
) -> None:
    """Cancel and hide `experiments`. They can be restored until they are purged."""
    jobs.cancel_experiment_jobs(experiments)
    undeleted = _lock_experiments(experiments.filter(deleted_at=None))
    _stop_experiments(
        [experiment for experiment in undeleted if experiment.is_active], Status.CANCELLED
    )
    Experiment.objects.filter(pk__in=[experiment.pk for experiment in undeleted]).update(
        deleted_at=deleted_at or timezone.now()
    )


def restore_experiments(experiments: QuerySet[Experiment]) -> int:
    return experiments.filter(deleted_at__isnull=False).update(deleted_at=None)


def mark_experiments_running(sets: Sequence[TrialSet]) -> None:
    """Start the queued experiments of `sets`, of which a worker has claimed trials."""
    with connection.cursor() as cursor:
        cursor.execute(
            f"""
            UPDATE experiments_experiment
            SET status = 'running', started_at = now(), completed_at_start = completed
            WHERE id = ANY(ARRAY(
                SELECT id FROM experiments_experiment e WHERE trial_set_id = ANY(%s)
                    AND {IS_ACTIVE_SQL} AND status <> 'running' ORDER BY id FOR NO KEY UPDATE))
            """,
            [[trial_set.pk for trial_set in sets]],
        )


@transaction.atomic
def reset_eta_baselines() -> None:
    """Restart the ETA of running experiments, to exclude a period when no worker could run."""
    running = _lock_experiments(Experiment.objects.filter(status=Status.RUNNING))
    now = timezone.now()
    for experiment in running:
        _set_running(experiment)
        experiment.started_at = experiment.resumed_at = now
    _save_state(running)


def update_progress(sets: Sequence[TrialSet]) -> bool:
    """Count the new trials of the locked `sets`. Return whether an experiment succeeded."""
    sets_by_id = {trial_set.pk: trial_set for trial_set in sets}
    progress_by_set = _fetch_trial_set_progress(sets_by_id)
    active = Experiment.objects.raw(
        f"SELECT id, trial_set_id, trials, {', '.join(_STATE_FIELDS)} FROM experiments_experiment e"
        f" WHERE trial_set_id = ANY(%s) AND {IS_ACTIVE_SQL} ORDER BY id FOR NO KEY UPDATE",
        [list(sets_by_id)],
    )
    outdated = [
        experiment
        for experiment in active
        if experiment.completed < progress_by_set[experiment.trial_set_id].stored_count
    ]
    for experiment in outdated:
        experiment.trial_set = sets_by_id[experiment.trial_set_id]
    succeeded = _update_completed_counts(outdated, progress_by_set)
    _save_state(outdated)
    for experiment in succeeded:
        curves.precompute_curve_on_commit(experiment)
    return bool(succeeded)


def correct_size_estimates(sets: Sequence[TrialSet]) -> None:
    """Raise the `size` of submissions that, by the measured `trial_seconds`, is far too small.

    Otherwise a long submission with a low estimate would keep its owner's short ones waiting.
    """
    sets_by_id = {trial_set.pk: trial_set for trial_set in sets}
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT id, study_id, trial_set_id, trials - completed, size"
            f" FROM experiments_experiment e WHERE trial_set_id = ANY(%s) AND {IS_ACTIVE_SQL}",
            [list(sets_by_id)],
        )
        for pk, study_id, trial_set_id, remaining_count, size in cursor.fetchall():
            measured_size = trial_sets.estimate_size([(sets_by_id[trial_set_id], remaining_count)])
            if measured_size > 2 * size:
                cursor.execute(
                    f"""
                    UPDATE experiments_experiment SET size = %s WHERE id = ANY(ARRAY(
                        SELECT id FROM experiments_experiment e
                        WHERE (id = %s OR study_id = %s) AND size = %s AND {IS_ACTIVE_SQL}
                        FOR NO KEY UPDATE SKIP LOCKED))
                    """,
                    [measured_size, pk, study_id, size],
                )


def fail_experiments(trial_set: TrialSet, trial_index: int, reason: str) -> None:
    """Fail the experiments of the locked `trial_set` that need `trial_index`."""
    affected = _lock_experiments(
        trial_set.experiments.filter(status__in=ACTIVE_STATUSES, trials__gt=trial_index)
    )
    _stop_experiments(affected, Status.FAILED, reason)


def _enqueue_experiments(experiments: Sequence[Experiment]) -> None:
    """Count the trials already stored in the locked trial sets, and queue the remainder."""
    progress_by_set = _fetch_trial_set_progress(
        {experiment.trial_set_id for experiment in experiments}
    )
    for experiment in experiments:
        if not experiment.is_active:
            experiment.status, experiment.error = Status.QUEUED, ""
            experiment.summary = experiment.started_at = experiment.finished_at = None
            experiment.resumed_at = timezone.now()
    _update_completed_counts(experiments, progress_by_set)
    size = trial_sets.estimate_size(
        (experiment.trial_set, experiment.trials - experiment.completed)
        for experiment in experiments
    )
    for experiment in experiments:
        experiment.size = size
        # If all its trials are already leased, no later claim will start the experiment.
        first_leased = progress_by_set[experiment.trial_set_id].first_leased_trial
        if (
            experiment.status == Status.QUEUED
            and first_leased is not None
            and first_leased < experiment.trials
        ):
            _set_running(experiment)
    if any(experiment.is_active for experiment in experiments):
        notify_worker_on_commit()


def _set_running(experiment: Experiment) -> None:
    experiment.status, experiment.started_at = Status.RUNNING, timezone.now()
    experiment.completed_at_start = experiment.completed


def _stop_experiments(active: Sequence[Experiment], status: Status, error: str = "") -> None:
    _set_final_status(active, status, error)
    _save_state(active)


def _update_completed_counts(
    experiments: Sequence[Experiment], progress_by_set: dict[int, _TrialSetProgress]
) -> list[Experiment]:
    """Update `completed` of `experiments`, and return those that reached `trials`."""
    for experiment in experiments:
        experiment.completed = min(
            experiment.trials, progress_by_set[experiment.trial_set_id].stored_count
        )
    succeeded = [
        experiment for experiment in experiments if experiment.completed == experiment.trials
    ]
    _set_final_status(succeeded, Status.SUCCEEDED)
    return succeeded


def _set_final_status(experiments: Sequence[Experiment], status: Status, error: str = "") -> None:
    summaries, now = summarize_experiments(experiments), timezone.now()
    for experiment, summary in zip(experiments, summaries, strict=True):
        experiment.status, experiment.error = status, error
        experiment.summary, experiment.finished_at = summary, now


def _fetch_trial_set_progress(trial_set_ids: Iterable[int]) -> dict[int, _TrialSetProgress]:
    with connection.cursor() as cursor:
        cursor.execute(
            """
            SELECT id, least(dispatched_count, first_unstored), first_leased
            FROM experiments_trialset s, LATERAL (
                SELECT min(trials[1]) AS first_unstored,
                    min(trials[1]) FILTER (WHERE expires_at > statement_timestamp()) AS first_leased
                FROM experiments_batch WHERE trial_set_id = s.id AND job_id IS NULL) batches
            WHERE id = ANY(%s)
            """,
            [list(trial_set_ids)],
        )
        return {pk: _TrialSetProgress(*columns) for pk, *columns in cursor.fetchall()}


def _lock_experiments(experiments: QuerySet[Experiment]) -> list[Experiment]:
    locked_rows = experiments.select_for_update(of=["self"], no_key=True)
    return list(locked_rows.select_related("trial_set").order_by("pk"))


def _lock_for_enqueue(experiments: QuerySet[Experiment]) -> list[Experiment]:
    disk_space.require_disk_space()
    experiments = experiments.filter(deleted_at=None)
    sets = TrialSet.objects.filter(pk__in=experiments.values("trial_set"))
    locked_rows = {
        trial_set.pk: trial_set
        for trial_set in sets.select_for_update(no_key=True).order_by("key", "pk")
    }
    for trial_set in locked_rows.values():
        trial_sets.require_current_revision(trial_set)
    return _lock_experiments(experiments.filter(trial_set__in=locked_rows))


def _save_state(experiments: Sequence[Experiment]) -> None:
    bulk.update_rows(experiments, _STATE_FIELDS)
