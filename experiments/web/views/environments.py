"""Listing, showing, creating, editing and deleting environments."""

from functools import cache
from typing import Any
from urllib.parse import urlencode

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.encoding import iri_to_uri

from agents.environments import (
    BUILTIN_ENVIRONMENTS,
    compute_optimal_steps,
    describe_grid,
    get_objective,
    resolve,
)
from experiments import services
from experiments.accounts.users import has_change_permission, require_change_permission
from experiments.api.request_parsing import get_request_user
from experiments.catalog import lookups, saved_environments
from experiments.catalog.resolver import resolve_environment
from experiments.catalog.stored_environments import load_stored_environment
from experiments.models import SavedEnvironment
from experiments.search.leaderboard import build_leaderboard
from experiments.web.forms.defaults import omit_environment_defaults
from experiments.web.forms.edit import EnvironmentEditForm, EnvironmentForm
from experiments.web.view_helpers import (
    WebQueryParams,
    page_view,
    parse_query_params,
)


class VersionQueryParams(WebQueryParams):
    version: int | None = None


class CopyQueryParams(VersionQueryParams):
    like: str | None = None


@page_view()
def show_environment_list(request: HttpRequest) -> HttpResponse:
    entries = lookups.list_environments()
    pictures = {
        name: picture for name in BUILTIN_ENVIRONMENTS if (picture := _get_builtin_picture(name))
    }
    context = {
        "mazes": [(entry, pictures[entry.name]) for entry in entries if entry.name in pictures],
        "other_builtins": [
            entry for entry in entries if entry.built_in and entry.name not in pictures
        ],
        "saved": [entry for entry in entries if not entry.built_in],
    }
    return render(request, "environments.html", context)


@page_view()
def show_environment(request: HttpRequest, name: str) -> HttpResponse:
    details = lookups.get_environment_details(
        name, parse_query_params(request, VersionQueryParams).version
    )
    may_change = not details.built_in and has_change_permission(
        get_request_user(request), lookups.get_saved_environment(name)
    )
    return _render_environment(
        request, details, {"title": name, "entry": details, "may_change": may_change}
    )


@page_view()
def show_experiment_environment(request: HttpRequest, id: int) -> HttpResponse:
    """Show the environment of experiment `id`, with its option overrides applied."""
    experiment = services.get_experiment(id)
    environment = load_stored_environment(experiment.trial_set.environment_id)
    report = lookups.build_environment_analysis(environment, experiment.trial_set.max_steps)
    title = f"The environment of {experiment}"
    return _render_environment(request, report, {"title": title, "experiment": experiment})


@page_view("GET", "POST")
def create_environment(request: HttpRequest) -> HttpResponse:
    params = parse_query_params(request, CopyQueryParams)
    is_copy = params.like and request.method != "POST"
    definition = (
        _get_minimal_definition(params.like, params.version) if is_copy else {"kind": "maze"}
    )
    form = EnvironmentForm(request, {"environment": definition})
    if form.is_submitted and (
        pk := form.submit_once(
            lambda body: saved_environments.create_environment(get_request_user(request), body).pk
        )
    ):
        return redirect("environment", SavedEnvironment.objects.get(pk=pk).name)
    return _render_form(request, form, {"title": "New environment"}, "environments/", "POST")


@page_view("GET", "POST")
def edit_environment(request: HttpRequest, name: str) -> HttpResponse:
    saved = lookups.get_saved_environment(
        name, parse_query_params(request, VersionQueryParams).version
    )
    require_change_permission(get_request_user(request), saved)
    form = EnvironmentEditForm(request, saved)
    if form.save_version():
        return redirect("environment", name)
    context = {"title": f"Edit {name}", "is_editing": True}
    return _render_form(request, form, context, iri_to_uri(f"environments/{name}/"), "PATCH")


@page_view("POST")
def delete_environment(request: HttpRequest, name: str) -> HttpResponse:
    saved_environments.delete_environment(get_request_user(request), name)
    messages.success(request, f"{name} is deleted.")
    return redirect("environments")


def _render_environment(
    request: HttpRequest, report: lookups.EnvironmentAnalysisResponse, context: dict[str, Any]
) -> HttpResponse:
    name = context["entry"].name if "entry" in context else None
    filters = {"environment": [name]} if name else {"environment_digest": [report.digest]}
    context |= {
        "report": report,
        "analysis": report.analysis,
        "leaderboard": build_leaderboard(get_request_user(request), filters | {"limit": ["10"]}),
        "search_query": urlencode(filters, doseq=True),
    }
    return render(request, "environment.html", context)


def _render_form(
    request: HttpRequest, form: EnvironmentForm, context: dict[str, Any], api_path: str, method: str
) -> HttpResponse:
    environment = form.call_with_body(lambda body: resolve_environment(body["environment"]))
    if environment and get_objective(environment).primary_metric == "steps":
        context["optimal_steps"] = compute_optimal_steps(environment.model)
    context |= {"environment": environment, **form.build_context(api_path, method)}
    return render(request, "environment_form.html", context)


def _get_minimal_definition(name: str | None, version: int | None) -> dict[str, Any]:
    environment = resolve_environment({"name": name, "version": version})
    return omit_environment_defaults(environment.definition())


@cache
def _get_builtin_picture(name: str) -> dict[str, Any] | None:
    return describe_grid(resolve(BUILTIN_ENVIRONMENTS[name].definition))
