"""The configuration of curves.js, which fetches the curves itself."""

from collections.abc import Sequence
from typing import Any

from django.urls import reverse

from experiments.models import Experiment
from experiments.results.analysis.metrics import choose_common_metric, get_metrics


def build_chart_config(experiments: Sequence[Experiment]) -> dict[str, Any]:
    trial_sets = [experiment.trial_set for experiment in experiments]
    metric_lists = [get_metrics(trial_set) for trial_set in trial_sets]
    # The reference lines depend on where episodes are truncated.
    tasks = {(trial_set.environment_id, trial_set.max_steps) for trial_set in trial_sets}
    return {
        "experiments": [
            {"id": experiment.pk, "name": experiment.name or experiment.trial_set.algorithm}
            for experiment in experiments
        ],
        "metrics": [
            name for name in metric_lists[0] if all(name in names for names in metric_lists)
        ],
        "primary_metric": choose_common_metric(trial_sets),
        "baselines": reverse("baselines", args=[experiments[0].pk]) if len(tasks) == 1 else None,
    }
