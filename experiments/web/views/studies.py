"""The list of studies, the page of a study, and its actions."""

from functools import partial
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from agents.validation import parse_model
from experiments.accounts.users import has_change_permission
from experiments.api.request_parsing import get_request_user
from experiments.models import ACTIVE_STATUSES, Status
from experiments.studies import reruns, services
from experiments.studies.listing import StudyListQueryParams, list_studies
from experiments.studies.results import get_study_results
from experiments.studies.schemas import serialize_studies
from experiments.web.forms.edit import MetadataForm
from experiments.web.view_helpers import (
    ActionHandlers,
    dispatch_action,
    page_view,
)

_ACTIONS: ActionHandlers = {
    "cancel": lambda user, pk, _: services.cancel_study(user, pk),
    "resume": lambda user, pk, _: services.resume_study(user, pk),
    "rerun": lambda user, pk, _: reruns.rerun_study(user, pk, {}),
    "delete": lambda user, pk, _: services.delete_study(user, pk),
    "restore": lambda user, pk, _: services.restore_study(user, pk),
}


@page_view()
def show_study_list(request: HttpRequest) -> HttpResponse:
    params = {name: value for name, value in request.GET.items() if value}
    page = list_studies(
        get_request_user(request),
        parse_model(StudyListQueryParams, {**params, "tag": request.GET.getlist("tag")}),
    )
    live = any(study.status in ACTIVE_STATUSES for study in page.studies)
    return render(request, "studies.html", {"page": page, "params": params, "live": live})


@page_view("GET", "POST")
def show_study(request: HttpRequest, id: int) -> HttpResponse:
    study = services.get_study(id, include_deleted=True)
    metadata_form = MetadataForm(request, study)
    if metadata_form.save_metadata(
        partial(services.update_study_metadata, get_request_user(request), id)
    ):
        return redirect("study", id)
    (details,) = serialize_studies([study])
    context: dict[str, Any] = {
        "title": study.name or f"study {id}",
        "study": details,
        "may_change": has_change_permission(get_request_user(request), study),
        "metadata_form": metadata_form,
        "live": details.status in ACTIVE_STATUSES,
        "skipped": study.skipped,
        "can_have_winner": details.progress.by_status[Status.SUCCEEDED]
        >= min(2, details.progress.experiments or 1),
    }
    if details.progress.experiments and not study.deleted_at:
        context["results"] = results = get_study_results(study)
        context["sensitivity"] = results.model_dump(include={"figure", "sensitivity"})
    return render(request, "study.html", context)


@page_view("POST")
def run_study_action(request: HttpRequest, id: int, action: str) -> HttpResponse:
    return redirect("study", dispatch_action(request, _ACTIONS, action, id))
