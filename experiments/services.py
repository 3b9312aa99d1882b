"""A user's operations on one experiment, shared by the API and the pages."""

from typing import Any, Self

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet
from pydantic import Field, model_validator

from agents.validation import Strict, parse_model
from experiments import specs
from experiments.accounts.users import require_change_permission
from experiments.core import etags
from experiments.core.errors import ConflictError, NotFoundError
from experiments.core.limits import MAX_TRIALS
from experiments.execution import lifecycle
from experiments.models import Experiment, Status
from experiments.schemas import get_experiment_queryset


class ExtendRequest(Strict):
    """Exactly one of `trials` and `add` is required."""

    trials: int | None = Field(None, ge=2, le=MAX_TRIALS)
    """The new total."""
    add: int | None = Field(None, ge=1, le=MAX_TRIALS)
    """The number of further trials."""

    @model_validator(mode="after")
    def _require_trials_or_add(self) -> Self:
        if (self.trials is None) == (self.add is None):
            raise ValueError("give either `trials`, the new total, or `add`")
        return self


def get_experiment(pk: int, include_deleted: bool = False) -> Experiment:
    experiment = get_experiment_queryset().filter(pk=pk).first()
    if experiment is None:
        raise NotFoundError(f"There is no experiment {pk}.")
    if experiment.deleted_at and not include_deleted:
        raise NotFoundError(
            f"Experiment {pk} is deleted. Its owner can restore it until it is purged."
        )
    return experiment


def submit_experiment(user: User, data: Any) -> Experiment:
    (experiment,) = lifecycle.create_experiments(user, [specs.validate_submission(data)])
    return experiment


def update_experiment_metadata(
    user: User, pk: int, data: Any, if_match: str | None = None
) -> Experiment:
    etags.update_metadata(_authorize_change(user, pk), data, if_match)
    return get_experiment(pk)


def cancel_experiment(user: User, pk: int) -> Experiment:
    had_work = lifecycle.cancel_experiments(_authorize_change(user, pk))
    experiment = get_experiment(pk)
    if not had_work and experiment.status in (Status.SUCCEEDED, Status.FAILED):
        raise ConflictError(f"This experiment has already {experiment.status}.")
    return experiment


def resume_experiment(user: User, pk: int) -> Experiment:
    resumed_count = lifecycle.resume_experiments(_authorize_change(user, pk))
    experiment = get_experiment(pk)
    if not resumed_count and experiment.status == Status.SUCCEEDED:
        raise ConflictError("This experiment has succeeded. To add trials, extend it.")
    return experiment


def extend_experiment(user: User, pk: int, data: Any) -> Experiment:
    _authorize_change(user, pk)
    extension = parse_model(ExtendRequest, data)
    lifecycle.increase_trial_count(pk, extension.trials, extension.add or 0)
    return get_experiment(pk)


@transaction.atomic
def delete_experiment(user: User, pk: int, if_match: str | None = None) -> None:
    experiments = _authorize_change(user, pk)
    lifecycle.soft_delete_experiments(experiments)
    # Checked last, because batches must be locked before experiments. A mismatch rolls back.
    etags.lock_and_check_if_match(experiments, if_match)


def restore_experiment(user: User, pk: int) -> Experiment:
    lifecycle.restore_experiments(_authorize_change(user, pk, include_deleted=True))
    return get_experiment(pk)


def _authorize_change(user: User, pk: int, include_deleted: bool = False) -> QuerySet[Experiment]:
    require_change_permission(user, get_experiment(pk, include_deleted))
    return Experiment.objects.filter(pk=pk)
