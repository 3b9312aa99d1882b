"""One episode of one trial, step by step."""

from typing import Any

import numpy as np
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from agents.environments import describe_grid
from agents.errors import SpecError
from experiments import services
from experiments.api.polling import wait_for_job
from experiments.api.request_parsing import get_request_user
from experiments.catalog.stored_environments import load_stored_environment
from experiments.core.errors import ConflictError
from experiments.execution import jobs
from experiments.models import ACTIVE_STATUSES, Experiment, Job
from experiments.results.analysis import trial_statistics
from experiments.web.view_helpers import (
    WebQueryParams,
    is_htmx_request,
    page_view,
    parse_query_params,
)

_JOB_WAIT_SECONDS = 1.5  # Most replays are ready by then. For the rest the page polls.


class ReplayQueryParams(WebQueryParams):
    trial: int | None = None
    episode: int | None = None
    job: int | None = None  # Set while polling: a new request would retry a failed replay.


@page_view()
def show_replay(request: HttpRequest, id: int) -> HttpResponse:
    experiment, params = services.get_experiment(id), parse_query_params(request, ReplayQueryParams)
    last_episode = experiment.trial_set.episodes - 1
    trial = _find_median_trial(experiment) if params.trial is None else params.trial
    episode = last_episode if params.episode is None else params.episode
    context: dict[str, Any] = {
        "title": f"Replay of {experiment}",
        "experiment": experiment,
        "trial": trial,
        "episode": episode,
        "last_episode": last_episode,
        "linked_episodes": sorted(
            {0, last_episode // 10, last_episode // 4, last_episode // 2, last_episode}
        ),
    }
    try:
        polled_job = experiment.jobs.filter(kind=Job.Kind.REPLAY, pk=params.job or 0).first()
        job = wait_for_job(
            request,
            lambda: (
                polled_job
                or jobs.request_replay(get_request_user(request), experiment, trial, episode)
            ),
            0 if is_htmx_request(request) else _JOB_WAIT_SECONDS,
        )
    except (SpecError, ConflictError) as error:
        return render(request, "replay.html", context | {"error": error})
    context |= {
        "job": job,
        "live": job.status in ACTIVE_STATUSES,
        "poll_url": f"{request.path}?trial={trial}&episode={episode}&job={job.pk}",
        "scene": job.result and _build_scene(experiment, job.result),
    }
    return render(request, "replay.html", context)


def _find_median_trial(experiment: Experiment) -> int:
    """Return the index of the trial whose primary statistic is the median."""
    if not experiment.completed:
        return 0
    statistic = trial_statistics.get_ranking_criterion([experiment.trial_set]).statistic
    values = trial_statistics.read_trial_statistics(experiment, statistic)[statistic]
    return int(np.argsort(values, kind="stable")[len(values) // 2])


def _build_scene(experiment: Experiment, replay: dict[str, Any]) -> dict[str, Any]:
    environment = load_stored_environment(experiment.trial_set.environment_id)
    labels = environment.model.state_labels
    visited_states = {step[key] for step in replay["trajectory"] for key in ("state", "next_state")}
    return {
        "replay": replay,
        "picture": describe_grid(environment),
        "sensor": getattr(environment, "sensor", None),
        "states": {state: labels[state] for state in visited_states},
    }
