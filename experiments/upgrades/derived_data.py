"""Recomputes, with the current code, all that is derived from environments and stored trials."""

from collections.abc import Callable, Sequence
from itertools import batched

from django.db import transaction
from django.db.models import QuerySet

from agents.environments import Environment
from agents.environments.analysis.objective import get_objective
from experiments.catalog.stored_environments import load_stored_environment
from experiments.core import bulk
from experiments.execution.trial_sets import get_objective_fields
from experiments.models import ACTIVE_STATUSES, Experiment, PrecomputedCurve, Status, TrialSet
from experiments.models.trials import DERIVATION_REVISION
from experiments.results.analysis import curves
from experiments.results.analysis.summaries import summarize_experiments
from experiments.results.storage import trial_writer

TRIAL_SETS_PER_TRANSACTION = 200


def find_outdated_trial_sets() -> QuerySet[TrialSet]:
    return TrialSet.objects.filter(derivation_revision__lt=DERIVATION_REVISION)


def update_outdated_trial_sets() -> None:
    """Each transaction commits its progress, so an interrupted call resumes where it stopped."""
    # In the order of their environments, so that each of those is compiled once.
    ids = find_outdated_trial_sets().order_by("environment", "pk").values_list("pk", flat=True)
    for batch_ids in batched(ids, TRIAL_SETS_PER_TRANSACTION, strict=False):
        _update_trial_sets(batch_ids)


def derive_results(
    trial_sets: Sequence[TrialSet],
    experiments: Sequence[Experiment],
    get_environment: Callable[[str], Environment],
) -> None:
    """Update the success flags and prepared curves of `trial_sets`, whose objective is current.

    Set the `summary` of their ended `experiments`, which the caller saves.
    """
    trial_writer.clear_success_flags(
        [
            trial_set.pk
            for trial_set in trial_sets
            if get_objective(get_environment(trial_set.environment_id)).goal_reward is None
        ]
    )
    for experiment, summary in zip(experiments, summarize_experiments(experiments), strict=True):
        experiment.summary = summary
    PrecomputedCurve.objects.filter(trial_set__in=trial_sets).delete()
    distinct_experiments = {
        (experiment.trial_set_id, experiment.completed): experiment
        for experiment in experiments
        if experiment.status == Status.SUCCEEDED
    }
    for experiment in distinct_experiments.values():
        curves.precompute_curve_on_commit(experiment)


@transaction.atomic
def _update_trial_sets(ids: Sequence[int]) -> None:
    locked = TrialSet.objects.filter(pk__in=ids).select_for_update(no_key=True)
    trial_sets = {trial_set.pk: trial_set for trial_set in locked.order_by("environment", "pk")}
    fields = {}
    for trial_set in trial_sets.values():
        fields = get_objective_fields(load_stored_environment(trial_set.environment_id))
        vars(trial_set).update(fields)
    bulk.update_rows(list(trial_sets.values()), list(fields))
    ended = Experiment.objects.filter(trial_set__in=ids).exclude(status__in=ACTIVE_STATUSES)
    experiments = list(ended.only("trial_set", "status", "trials", "completed").order_by("pk"))
    for experiment in experiments:
        experiment.trial_set = trial_sets[experiment.trial_set_id]
    derive_results(list(trial_sets.values()), experiments, load_stored_environment)
    bulk.update_rows(experiments, ["summary"])  # A trigger updates the search index.
