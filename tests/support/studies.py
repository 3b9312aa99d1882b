"""Studies whose results a test chooses."""

import numpy as np

from agents.task import TrialResult
from experiments.schemas import get_experiment_queryset
from tests.support.api import TINY_SPEC
from tests.support.results import store_trials


def submit_study(user, **spec):
    response = user.post("studies/", {"base": TINY_SPEC} | spec)
    assert response.status_code == 201, response.content
    return response.json()


def list_study_experiments(study):
    return list(get_experiment_queryset().filter(study=study["id"]).order_by("pk"))


def finish_experiment(experiment, steps):
    """Trial i takes `steps` + i steps in every episode, and returns a tenth of that."""
    episodes, custom_metric_count = (
        experiment.trial_set.episodes,
        len(experiment.trial_set.own_columns),
    )
    results = [
        TrialResult(
            index,
            np.full(episodes, steps + index, np.int32),
            np.full(episodes, (steps + index) / 10),
            np.zeros(episodes, np.uint8),
            np.ones((custom_metric_count, episodes)),
            None,
        )
        for index in range(experiment.trials)
    ]
    store_trials(experiment, results)


def create_finished_study(user, get_steps, **spec):
    """Finish each experiment with `get_steps(variant)` steps, or leave it queued for None."""
    study = submit_study(user, **spec)
    for experiment in list_study_experiments(study):
        if steps := get_steps(experiment.variant):
            finish_experiment(experiment, steps)
    return study


def get_field_errors(response):
    assert response.status_code == 400, response.content
    return {error["field"]: error["message"] for error in response.json()["errors"]}


def post_archive(user, content, **options):
    return user.client.post("/api/v1/archives/", content, content_type="application/zip", **options)


def import_archive(user, content):
    response = post_archive(user, content)
    assert response.status_code == 201, response.content
    return response.json()
