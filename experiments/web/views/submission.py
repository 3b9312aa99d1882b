"""The forms for a new experiment and a new study."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from experiments import services, specs
from experiments.api.request_parsing import get_request_user
from experiments.models import Experiment
from experiments.studies import planning
from experiments.studies import services as studies
from experiments.web.forms.base import ExperimentForm
from experiments.web.forms.prefill import build_study_form, get_experiment_values
from experiments.web.forms.study import StudyForm
from experiments.web.view_helpers import (
    WebQueryParams,
    page_view,
    parse_query_params,
)


class PrefillQueryParams(WebQueryParams):
    """The source of a form's initial values."""

    like: int | None = None  # An experiment to run again with changes.
    study: int | None = None  # Or a study.
    environment: str | None = None
    version: int | None = None

    def get_source_experiment(self) -> Experiment | None:
        return None if self.like is None else services.get_experiment(self.like)

    def build_initial_spec(self, source: Experiment | None) -> dict[str, Any]:
        if source:
            return get_experiment_values(source)
        if self.environment:
            return {"environment": {"name": self.environment, "version": self.version}}
        return {}


@page_view("GET", "POST")
def create_experiment(request: HttpRequest) -> HttpResponse:
    params = _parse_prefill_params(request)
    source = params.get_source_experiment()
    form = ExperimentForm(request, params.build_initial_spec(source))
    submission = None
    if not form.is_submitted:
        if submission := form.call_with_body(specs.validate_submission):
            form.show_resolved_values(submission)
    elif pk := form.submit_once(
        lambda body: services.submit_experiment(get_request_user(request), body).pk
    ):
        return redirect("experiment", pk)
    context = {"title": "New experiment", "source": source, "submission": submission}
    return render(request, "experiment_form.html", context | form.build_context("experiments/"))


@page_view("GET", "POST")
def create_study(request: HttpRequest) -> HttpResponse:
    params = _parse_prefill_params(request)
    if params.study is None:
        form = StudyForm(request, params.build_initial_spec(params.get_source_experiment()))
        is_exact = True
    else:
        form, is_exact = build_study_form(request, studies.get_study(params.study))
    preview = None
    if not form.is_submitted:
        preview = form.call_with_body(planning.preview_study)
    elif pk := form.submit_once(
        lambda body: studies.submit_study(get_request_user(request), body).pk
    ):
        return redirect("study", pk)
    form.mark_overridden_fields()
    context = {"title": "New study", "preview": preview, "is_exact": is_exact}
    return render(request, "study_form.html", context | form.build_context("studies/"))


def _parse_prefill_params(request: HttpRequest) -> PrefillQueryParams:
    """A posted form holds every value, so it works even if its source has been deleted."""
    return (
        PrefillQueryParams()
        if request.method == "POST"
        else parse_query_params(request, PrefillQueryParams)
    )
