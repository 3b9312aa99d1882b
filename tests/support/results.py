"""Experiments with synthetic trials, stored and finished as a worker would."""

import numpy as np
from django.db import transaction

from agents.task import TrialResult
from experiments.execution import lifecycle
from experiments.results.storage import trial_writer
from experiments.schemas import get_experiment_queryset

GROWING_AGENT = {"algorithm": "hierarchical_complex_q", "grow_every": 50}


def make_trial_results(
    trials, episodes, seed=0, custom_metric_count=1, evaluations=0, final_steps=12, discounted=False
):
    """Return learning curves with every kind of column, some of which converge poorly."""
    rng = np.random.default_rng(seed)
    results = []
    for index in range(trials):
        floor = final_steps * (1 if rng.random() < 0.7 else 8)
        typical = 1 + floor / 4 + 900 * np.exp(-12 * np.arange(episodes) / episodes)
        steps = np.minimum(floor * 3 // 4 + rng.geometric(1 / typical), 1000).astype(np.int32)
        truncated = steps == 1000
        results.append(
            TrialResult(
                index,
                steps,
                np.where(truncated, 0, 100) - steps * 0.1,
                truncated.astype(np.uint8),
                1.0 + np.cumsum(rng.random((custom_metric_count, episodes)) < 2 / episodes, axis=1),
                rng.random((3 + discounted, evaluations)) if evaluations else None,
                100 * 0.9 ** (steps - 1.0) if discounted else None,
            )
        )
    return results


def store_experiment(user, results, **changes):
    """Return an experiment that holds `results`. It stays active if `trials` exceeds their
    count."""
    spec = {"trials": len(results), "episodes": len(results[0].steps), "reuse": False}
    if len(results[0].custom_metrics):
        spec["agent"] = GROWING_AGENT
    pk = user.submit_experiment(**spec | changes)["id"]
    store_trials(get_experiment_queryset().get(pk=pk), results)
    return get_experiment_queryset().get(pk=pk)


@transaction.atomic
def store_trials(experiment, results):
    trial_set = experiment.trial_set
    trial_writer.write_trials((trial_set.pk, result) for result in results)
    trial_set.dispatched_count = results[-1].index + 1
    trial_set.save()
    lifecycle.update_progress([trial_set])


def store_constant_trials(user, finals, episodes=1, **changes):
    """Store trials whose episodes all take `finals[index]` steps, and return its negative."""
    results = [
        TrialResult(
            index,
            np.full(episodes, final, np.int32),
            np.full(episodes, -float(final)),
            np.zeros(episodes, np.uint8),
            np.empty((0, episodes)),
            None,
        )
        for index, final in enumerate(finals)
    ]
    return store_experiment(user, results, **changes)
