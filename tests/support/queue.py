"""Performs a worker's queue operations one step at a time."""

from uuid import uuid4

from agents.run import run_trials
from experiments.execution import claims, leases
from experiments.execution.trial_sets import build_task, list_learner_ids
from experiments.models import Batch, Experiment, Trial
from experiments.results.storage import trial_reader


def claim_batch_group(group_size, recent_user_ids=(), **options):
    return claims.claim_batches(
        uuid4(), list_learner_ids(), recent_user_ids, group_size=group_size, **options
    )


def claim_batch(recent_user_ids=(), **options):
    return next(iter(claim_batch_group(1, recent_user_ids, **options)), None)


def run_lease(lease, trial_indices=None):
    """Run and store `trial_indices` of `lease`, and return whether anything was stored."""
    results = run_trials(build_task(lease.trial_set), trial_indices or lease.trials)
    initial_count = Trial.objects.count()
    leases.store_results({lease: results})
    return Trial.objects.count() > initial_count


def expire_leases():
    Batch.objects.update(expires_at="2000-01-01T00:00Z")


def read_stored_arrays(experiment):
    """Return every stored array of the succeeded `experiment`."""
    row = Experiment.objects.get(pk=experiment["id"])
    assert row.status == "succeeded"
    return [
        (
            trial.index,
            *(getattr(trial, name).tobytes() for name in ("steps", "returns", "custom_metrics")),
        )
        for trial in trial_reader.read_trials(row.trial_set, range(row.trials))
    ]
