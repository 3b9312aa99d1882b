"""The page of an experiment, and its actions."""

from functools import partial

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render

from experiments import services
from experiments.accounts.users import has_change_permission
from experiments.api.request_parsing import get_request_user
from experiments.catalog import lookups
from experiments.catalog.stored_environments import load_stored_environment
from experiments.execution import jobs
from experiments.models import ACTIVE_STATUSES
from experiments.results.analysis.trial_statistics import get_ranking_criterion
from experiments.schemas import serialize_experiments, serialize_verification
from experiments.web.charts import build_chart_config
from experiments.web.forms.edit import MetadataForm
from experiments.web.forms.fields import parse_scalar
from experiments.web.view_helpers import (
    ActionHandlers,
    dispatch_action,
    page_view,
)

_ACTIONS: ActionHandlers = {
    "cancel": lambda user, pk, _: services.cancel_experiment(user, pk),
    "resume": lambda user, pk, _: services.resume_experiment(user, pk),
    "extend": lambda user, pk, post: services.extend_experiment(
        user, pk, {"add": parse_scalar(post.get("add", ""))}
    ),
    "verify": lambda user, pk, _: jobs.request_verification(
        user, services.get_experiment(pk), jobs.VerifyRequest()
    ),
    "delete": lambda user, pk, _: services.delete_experiment(user, pk),
    "restore": lambda user, pk, _: services.restore_experiment(user, pk),
}


@page_view("GET", "POST")
def show_experiment(request: HttpRequest, id: int) -> HttpResponse:
    experiment = services.get_experiment(id, include_deleted=True)
    metadata_form = MetadataForm(request, experiment)
    if metadata_form.save_metadata(
        partial(services.update_experiment_metadata, get_request_user(request), id)
    ):
        return redirect("experiment", id)
    (details,) = serialize_experiments([experiment])
    job = jobs.get_latest_verification(experiment)
    context = {
        "title": str(experiment),
        "experiment": experiment,
        "details": details,
        "primary_statistic": get_ranking_criterion([experiment.trial_set]).statistic,
        "verification": job and serialize_verification(job),
        "may_change": has_change_permission(get_request_user(request), experiment),
        "metadata_form": metadata_form,
        "curves": build_chart_config([experiment]),
        "live": experiment.is_active or (job and job.status in ACTIVE_STATUSES),
    }
    return render(request, "experiment.html", context)


@page_view("POST")
def run_experiment_action(request: HttpRequest, id: int, action: str) -> HttpResponse:
    dispatch_action(request, _ACTIONS, action, id)
    return redirect("experiment", id)


@page_view()
def serve_baselines(request: HttpRequest, id: int) -> HttpResponse:
    """Return the reference lines. Solving them can take seconds, so the page does not wait."""
    trial_set = services.get_experiment(id).trial_set
    environment = load_stored_environment(trial_set.environment_id)
    analysis = lookups.build_environment_analysis(environment, trial_set.max_steps).analysis
    keys = ["random_within_horizon", "fully_observed_within_horizon"]
    return JsonResponse({key: analysis[key] for key in keys})
