"""Operations on a study, shared by the API and the pages."""

from typing import Any

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from experiments.accounts.users import require_change_permission
from experiments.core import etags
from experiments.core.errors import ConflictError, NotFoundError
from experiments.core.metadata import Metadata
from experiments.execution import lifecycle
from experiments.models import Experiment, Status, Study
from experiments.studies import planning
from experiments.studies.schemas import get_study_progress

TIMESTAMP_FIELDS = ("created_at", "started_at", "finished_at")


def get_study_queryset() -> QuerySet[Study]:
    """Include deleted studies. A spec may hold whole environments, so it is deferred."""
    return Study.objects.select_related("owner").defer("spec", "skipped")


def get_study(pk: int, include_deleted: bool = False) -> Study:
    study = get_study_queryset().filter(pk=pk).first()
    if study is None:
        raise NotFoundError(f"There is no study {pk}.")
    if study.deleted_at and not include_deleted:
        raise NotFoundError(f"Study {pk} is deleted. Its owner can restore it until it is purged.")
    return study


def list_study_experiments(study: Study, *deferred_fields: str) -> list[Experiment]:
    """Return the undeleted experiments in the order of the spec, deferring `deferred_fields`."""
    live = Experiment.objects.filter(study=study, deleted_at=None).order_by("pk")
    return list(live.select_related("trial_set").prefetch_related("owner").defer(*deferred_fields))


def submit_study(user: User, data: Any) -> Study:
    return create_study(user, planning.plan_study(data))


@transaction.atomic
def create_study(user: User, plan: planning.StudyPlan, rerun_of: Study | None = None) -> Study:
    spec = plan.spec.model_dump(exclude_unset=True)
    metadata = {key: spec.pop(key) for key in Metadata.model_fields if key in spec}
    skipped = [experiment.model_dump() for experiment in plan.skipped]
    study = Study.objects.create(
        owner=user, spec=spec, skipped=skipped, rerun_of=rerun_of, **metadata
    )
    lifecycle.create_experiments(user, plan.submissions, study, plan.coordinates)
    return study


def update_study_metadata(user: User, pk: int, data: Any, if_match: str | None = None) -> Study:
    """Its experiments keep their own names and tags."""
    _get_editable_study(user, pk)
    etags.update_metadata(Study.objects.filter(pk=pk), data, if_match)
    return get_study(pk)


def cancel_study(user: User, pk: int) -> Study:
    study = _get_editable_study(user, pk)
    had_work = lifecycle.cancel_experiments(study.experiments.all())
    (progress,) = get_study_progress([study])
    if not had_work and progress.experiments and not progress.by_status[Status.CANCELLED]:
        raise ConflictError(f"This study has already {progress.status}.")
    return study


def resume_study(user: User, pk: int) -> Study:
    study = _get_editable_study(user, pk)
    resumed = lifecycle.resume_experiments(study.experiments.all())
    if not resumed and get_study_progress([study])[0].status == Status.SUCCEEDED:
        raise ConflictError("This study has succeeded; there is nothing to resume.")
    return study


@transaction.atomic
def delete_study(user: User, pk: int, if_match: str | None = None) -> None:
    study, now = _get_editable_study(user, pk), timezone.now()
    etags.lock_and_check_if_match(Study.objects.filter(pk=pk), if_match)
    if Study.objects.filter(pk=pk, deleted_at=None).update(deleted_at=now):
        lifecycle.soft_delete_experiments(study.experiments.all(), now)


@transaction.atomic
def restore_study(user: User, pk: int) -> Study:
    """An experiment that was deleted on its own stays deleted."""
    study = _get_editable_study(user, pk, include_deleted=True)
    if Study.objects.filter(pk=pk, deleted_at=study.deleted_at).update(deleted_at=None):
        lifecycle.restore_experiments(study.experiments.filter(deleted_at=study.deleted_at))
    return get_study(pk)


def _get_editable_study(user: User, pk: int, include_deleted: bool = False) -> Study:
    study = get_study(pk, include_deleted)
    require_change_permission(user, study)
    return study
