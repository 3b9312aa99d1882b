"""The response models of a study, and its progress."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from django.db import connection
from django.utils import timezone

from experiments.core.base_schemas import ResponseModel
from experiments.execution.queue_reasons import add_queue_reasons
from experiments.models import ACTIVE_STATUSES, Status, Study, TrialSet
from experiments.schemas import Progress, get_waiting_reasons
from experiments.studies.planning import SkippedExperiment

# A study's experiments are those not deleted, or else those that were deleted with it.
_TOTALS_SQL = """
SELECT totals.*, first.* FROM (
    SELECT e.study_id, e.status, count(*), sum(e.trials), sum(e.completed), sum(e.reused),
        min(e.started_at), max(e.finished_at), min(e.id) AS first_id
    FROM experiments_experiment e JOIN experiments_study s ON s.id = e.study_id
    WHERE e.study_id = ANY(%s) AND e.deleted_at IS NOT DISTINCT FROM s.deleted_at
    GROUP BY e.study_id, e.status
) totals, LATERAL (
    SELECT learner, source FROM experiments_trialset
    WHERE id = (SELECT trial_set_id FROM experiments_experiment WHERE id = first_id) LIMIT 1) first
"""

# The trials that each study has computed in its current uninterrupted run, and when that began.
_THROUGHPUT_SQL = """
SELECT study.id, sum(e.completed - e.completed_at_start), min(e.started_at)
FROM unnest(%s::bigint[]) study (id), LATERAL (
    SELECT least(
        coalesce(max(resumed_at), '-infinity'), min(started_at) FILTER (WHERE status = 'running')
    ) AS began_at FROM experiments_experiment WHERE study_id = study.id) run
    JOIN experiments_experiment e ON e.started_at >= run.began_at
WHERE e.study_id = study.id GROUP BY study.id
"""


class _StatusTotals(NamedTuple):
    """Totals over a study's experiments that have one status."""

    experiments: int
    trials: int
    completed: int
    reused: int
    started_at: datetime | None
    finished_at: datetime | None
    first_id: int
    learner: str  # Of the first.
    source: str


class StudyProgress(Progress):
    """Over all its experiments. The ETA assumes that their trials cost the same."""

    status: Status
    """Queued or running while any experiment is; then failed or cancelled if any was."""
    experiments: int
    by_status: dict[str, int]
    """How many experiments have each status."""
    finished_at: datetime | None


class StudyListItem(ResponseModel):
    id: int
    name: str
    owner: str
    tags: list[str]
    notes: str
    status: Status
    progress: StudyProgress
    rerun_of: int | None
    """The study whose winner this one runs on fresh seeds."""
    imported: bool
    """Whether its trials came in an archive."""
    created_at: datetime
    deleted_at: datetime | None


class StudyResponse(StudyListItem):
    spec: dict[str, Any]
    """Its base, variants, grid and draws, as they were posted, with `environment_versions`."""
    skipped: list[SkippedExperiment]
    """The invalid experiments that `skip_invalid` left out."""


def serialize_study(study: Study) -> StudyResponse:
    (entry,) = serialize_studies([study])
    return StudyResponse(**dict(entry), spec=study.spec, skipped=study.skipped)


def serialize_studies(studies: Sequence[Study]) -> list[StudyListItem]:
    return [
        StudyListItem(
            id=study.pk,
            name=study.name,
            owner=study.owner.username,
            tags=study.tags,
            notes=study.notes,
            status=progress.status,
            progress=progress,
            rerun_of=study.rerun_of_id,
            imported=study.imported,
            created_at=study.created_at,
            deleted_at=study.deleted_at,
        )
        for study, progress in zip(studies, get_study_progress(studies), strict=True)
    ]


def get_study_progress(studies: Sequence[Study]) -> list[StudyProgress]:
    """Reads no spec, summary or trial."""
    totals: dict[int, dict[str, _StatusTotals]] = defaultdict(dict)
    with connection.cursor() as cursor:
        cursor.execute(_TOTALS_SQL, [[study.pk for study in studies]])
        for study_id, status, *row in cursor.fetchall():
            totals[study_id][status] = _StatusTotals(*row)
    study_totals = [totals[study.pk] for study in studies]
    leading_totals = (rows.get(Status.RUNNING) or rows.get(Status.QUEUED) for rows in study_totals)
    required_sets = [
        TrialSet(learner=row.learner, source=row.source) if row else None for row in leading_totals
    ]
    queued = [
        (study.owner_id, rows[Status.QUEUED].learner)
        if _derive_status(rows) == Status.QUEUED
        else None
        for study, rows in zip(studies, study_totals, strict=True)
    ]
    reasons = add_queue_reasons(get_waiting_reasons(required_sets), queued)
    seconds_per_trial = _get_seconds_per_trial(
        [pk for pk, rows in totals.items() if _derive_status(rows) == Status.RUNNING]
    )
    return [
        _build_progress(totals[study.pk], waiting_for, seconds_per_trial.get(study.pk))
        for study, waiting_for in zip(studies, reasons, strict=True)
    ]


def _get_seconds_per_trial(study_ids: list[int]) -> dict[int, float]:
    """Seconds per trial, for the studies that have stored one since they were last resumed."""
    if not study_ids:
        return {}
    with connection.cursor() as cursor:
        cursor.execute(_THROUGHPUT_SQL, [study_ids])
        return {
            study_id: max(0.0, (timezone.now() - began_at).total_seconds()) / trial_count
            for study_id, trial_count, began_at in cursor.fetchall()
            if trial_count > 0
        }


def _build_progress(
    totals: dict[str, _StatusTotals], waiting_for: str | None, seconds_per_trial: float | None
) -> StudyProgress:
    status, parts = _derive_status(totals), totals.values()
    completed, total = sum(part.completed for part in parts), sum(part.trials for part in parts)
    reused = sum(part.reused for part in parts)
    ended = max((part.finished_at for part in parts if part.finished_at), default=None)
    eta_seconds = None
    if seconds_per_trial is not None and not waiting_for:
        remaining_count = sum(
            totals[active].trials - totals[active].completed
            for active in ACTIVE_STATUSES
            if active in totals
        )
        eta_seconds = round(seconds_per_trial * remaining_count, 1)
    return StudyProgress(
        status=status,
        experiments=sum(part.experiments for part in parts),
        by_status={
            name: totals[name].experiments if name in totals else 0 for name in Status.values
        },
        completed=completed,
        total=total,
        fraction=completed / total if total else 1.0,
        reused=reused,
        eta_seconds=eta_seconds,
        waiting_for=waiting_for,
        finished_at=None if status in ACTIVE_STATUSES else ended,
    )


def _derive_status(totals: dict[str, _StatusTotals]) -> Status:
    if Status.QUEUED in totals and Status.RUNNING not in totals:
        has_begun = any(part.started_at for part in totals.values())
        return Status.RUNNING if has_begun else Status.QUEUED
    order = (Status.RUNNING, Status.FAILED, Status.CANCELLED, Status.SUCCEEDED)
    return next((status for status in order if status in totals), Status.CANCELLED)
