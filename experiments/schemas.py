"""The response models of experiments and jobs, and their serializers."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from experiments.core.base_schemas import ResponseModel
from experiments.execution.queue_reasons import add_queue_reasons
from experiments.execution.worker_status import list_worker_learners
from experiments.models import Experiment, Job, Status, TrialSet
from experiments.monitoring.health import HealthState, get_worker_health
from experiments.results.analysis.summaries import Summary, get_summary


class Progress(ResponseModel):
    """Counted in trials."""

    completed: int
    """Of an experiment, trials 0 … completed − 1 are stored, and statistics cover only these."""
    total: int
    fraction: float
    reused: int
    """Trials that the lab had already computed from the same inputs."""
    eta_seconds: float | None
    """The remaining time at the rate so far; null until a rate is known."""
    waiting_for: str | None
    """Why nothing can run it now."""


class Provenance(ResponseModel):
    algorithm: str
    revision: str
    """The same revision gives bitwise identical results for the same spec."""
    source: str
    """The distribution and version that have this revision."""
    environment_digest: str
    """The hash of the environment's whole definition."""


class ExperimentResponse(ResponseModel):
    id: int
    name: str
    owner: str
    tags: list[str]
    notes: str
    study: int | None
    variant: dict[str, Any] | None
    """The parameters that distinguish it within its study."""
    spec: dict[str, Any]
    """With defaults filled in. Lists leave out the layout, text or tables of an environment."""
    status: Status
    error: str | None
    progress: Progress
    summary: Summary | None
    optimal_steps: float | None
    """The shortest path, averaged over the start states."""
    primary_metric: str
    """What the task is judged by: `steps`, `return` or `discounted_return`."""
    target_steps: float | None
    """On a task judged by steps, the least mean steps of an agent that sees the state."""
    produced_by: Provenance
    imported: bool
    """Whether it came in an archive, with trials that this lab did not compute."""
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    deleted_at: datetime | None


class JobResponse(ResponseModel):
    id: int
    experiment: int
    status: Status
    error: str | None
    created_at: datetime


class VerificationResponse(JobResponse):
    trials: list[int]
    """The sample that is recomputed."""
    matches: bool | None = None
    """Whether every bit of the sample equals what is stored; null until that is known."""
    mismatched: list[int] = []


class ReplayResponse(JobResponse):
    trial: int
    episode: int
    replay: dict[str, Any] | None
    """The trajectory and the learned tables, and `matches`: whether its steps are those stored."""


def get_experiment_queryset() -> QuerySet[Experiment]:
    """Return all experiments, including deleted ones, with the relations a response needs."""
    return Experiment.objects.select_related("owner", "trial_set")


def get_full_spec(experiment: Experiment) -> dict[str, Any]:
    """Return a spec that reproduces the trials of `experiment`."""
    if "name" in experiment.spec["environment"]:
        return experiment.spec
    return {**experiment.spec, "environment": experiment.trial_set.environment.definition}


def serialize_experiment(experiment: Experiment) -> ExperimentResponse:
    (response,) = serialize_experiments([experiment])
    response.spec = get_full_spec(experiment)
    return response


def serialize_experiments(experiments: Sequence[Experiment]) -> list[ExperimentResponse]:
    active_sets = [
        experiment.trial_set if experiment.is_active else None for experiment in experiments
    ]
    queued = [
        (experiment.owner_id, experiment.trial_set.learner)
        if experiment.status == Status.QUEUED
        else None
        for experiment in experiments
    ]
    reasons = add_queue_reasons(get_waiting_reasons(active_sets), queued)
    return list(map(_build_experiment_response, experiments, reasons, strict=True))


def get_waiting_reasons(trial_sets: Sequence[TrialSet | None]) -> list[str | None]:
    """Return why no worker can run each of `trial_sets`; None if one can, or for None."""
    worker_learners: list[list[str]] = []
    if any(trial_sets):
        if (health := get_worker_health()).state in (
            HealthState.DISK_FULL,
            HealthState.WORKER_ERROR,
        ):
            return [str(health) if trial_set else None for trial_set in trial_sets]
        worker_learners = list_worker_learners()
    return [
        _get_missing_worker_reason(trial_set, worker_learners) if trial_set else None
        for trial_set in trial_sets
    ]


def serialize_job(job: Job) -> JobResponse:
    return JobResponse(**_get_job_fields(job))


def serialize_verification(job: Job) -> VerificationResponse:
    return VerificationResponse(**_get_job_fields(job), **(job.result or {}))


def serialize_replay(job: Job) -> ReplayResponse:
    return ReplayResponse(**_get_job_fields(job), replay=job.result)


def _get_job_fields(job: Job) -> dict[str, Any]:
    return {
        "id": job.pk,
        "experiment": job.experiment_id,
        "status": job.status,
        "error": job.error or None,
        "created_at": job.created_at,
        **job.request,
    }


def _build_experiment_response(
    experiment: Experiment, waiting_for: str | None
) -> ExperimentResponse:
    trial_set = experiment.trial_set
    return ExperimentResponse(
        id=experiment.pk,
        name=experiment.name,
        owner=experiment.owner.username,
        tags=experiment.tags,
        notes=experiment.notes,
        study=experiment.study_id,
        variant=experiment.variant,
        spec=experiment.spec,
        status=Status(experiment.status),
        error=experiment.error or None,
        progress=Progress(
            completed=experiment.completed,
            total=experiment.trials,
            fraction=experiment.completed / experiment.trials,
            reused=experiment.reused,
            eta_seconds=None if waiting_for else _estimate_remaining_seconds(experiment),
            waiting_for=waiting_for,
        ),
        summary=get_summary(experiment),
        optimal_steps=trial_set.optimal_steps,
        primary_metric=trial_set.primary_metric,
        target_steps=trial_set.target_steps,
        produced_by=Provenance(
            algorithm=trial_set.algorithm,
            revision=trial_set.revision,
            source=trial_set.source,
            environment_digest=trial_set.environment_id,
        ),
        imported=experiment.imported,
        created_at=experiment.created_at,
        started_at=experiment.started_at,
        finished_at=experiment.finished_at,
        deleted_at=experiment.deleted_at,
    )


def _get_missing_worker_reason(trial_set: TrialSet, worker_learners: list[list[str]]) -> str | None:
    if any(trial_set.learner in learners for learners in worker_learners):
        return None
    requirement = f"revision {trial_set.revision} of {trial_set.algorithm} ({trial_set.source})"
    if worker_learners:
        return f"No worker has {requirement}."
    return f"No worker is running. This needs one with {requirement}."


def _estimate_remaining_seconds(experiment: Experiment) -> float | None:
    completed_count = experiment.completed - experiment.completed_at_start
    if experiment.status != Status.RUNNING or experiment.started_at is None or completed_count <= 0:
        return None
    elapsed = max(0.0, (timezone.now() - experiment.started_at).total_seconds())
    return round(elapsed * (experiment.trials - experiment.completed) / completed_count, 1)
