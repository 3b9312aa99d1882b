"""The list of experiments. It takes the same query parameters as the API's list."""

from typing import Any, NamedTuple

from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django_htmx.http import replace_url

from agents.errors import SpecError
from agents.learners import get_algorithms
from experiments.api.request_parsing import get_request_user
from experiments.catalog.lookups import list_environments
from experiments.models import Status
from experiments.search import fields, pagination
from experiments.web.view_helpers import is_htmx_request, page_view

OPERATOR_LABELS = {
    "": "=",
    "lt": "<",
    "lte": "≤",
    "gt": ">",
    "gte": "≥",
    "in": "in",
    "isnull": "is null",
}
_NON_FILTER_PARAMETERS = ("search", "ordering", "cursor", "limit")


class FilterMenu(NamedTuple):
    name: str
    choices: list[str]
    selected: str


class FilterChip(NamedTuple):
    name: str
    value: str
    text: str
    removal_query: str  # The query string less this filter.


@page_view()
def show_experiment_list(request: HttpRequest) -> HttpResponse:
    query = _normalize_query(request.GET)
    url = f"{request.path}?{query.urlencode()}".rstrip("?")
    if query != request.GET and not is_htmx_request(request):
        return redirect(url)
    request.GET = query  # type: ignore[assignment]
    menus = _build_menus(query)
    context: dict[str, Any] = {
        "poll_url": url,
        "parameters": list(query.lists()),
        "menus": menus,
        "chips": _build_chips(query, [menu.name for menu in menus if menu.selected]),
        "fields": fields.get_search_fields(),
        "operators": OPERATOR_LABELS,
        "is_filtered": bool(query.keys() - {"ordering", "limit"}),
    }
    try:
        page = pagination.search_experiments(get_request_user(request), dict(query.lists()))
        context |= {
            "page": page,
            "live": any(experiment.is_active for experiment in page.experiments),
        }
        context["has_discounted"] = any(
            experiment.trial_set.is_discounted for experiment in page.experiments
        )
    except SpecError as error:
        context["errors"] = error.problems
    response = render(request, "history.html", context)
    return (
        replace_url(response, url) if request.headers.get("HX-Trigger") == "filters" else response
    )


def _normalize_query(raw_query: QueryDict) -> QueryDict:
    """Return `raw_query` without blank values, and with "Add a filter" converted to a filter."""
    query = QueryDict(mutable=True)
    for name, values in raw_query.lists():
        if name not in ("field", "operator", "value") and any(values):
            query.setlist(name, [value for value in values if value])
    if field := raw_query.get("field", "").strip():
        operator, value = raw_query.get("operator", ""), raw_query.get("value", "").strip()
        if operator == "isnull":
            value = value or "true"
        if value:
            name = f"{field}__{operator}" if operator else field
            # A bound, a null test or a date takes one value, so the new one replaces the old.
            if operator not in ("", "in") or field.endswith("_at"):
                query.pop(name, None)
            query.setlist(name, list(dict.fromkeys([*query.getlist(name), value])))
    return query


def _build_menus(query: QueryDict) -> list[FilterMenu]:
    choices = {
        "status": list(Status.values),
        "algorithm": list(get_algorithms()),
        "environment": [entry.name for entry in list_environments()],
        "owner": list(User.objects.order_by("username").values_list("username", flat=True)),
    }
    menus = []
    for name, values in choices.items():
        selected = query.getlist(name)
        menus.append(
            FilterMenu(
                name, values, selected[0] if len(selected) == 1 and selected[0] in values else ""
            )
        )
    return menus


def _build_chips(query: QueryDict, menu_names: list[str]) -> list[FilterChip]:
    chips = []
    for name, values in query.lists():
        if name in _NON_FILTER_PARAMETERS or name in menu_names:
            continue
        field, _, operator = name.partition("__")
        for value in values:
            remaining_query = query.copy()
            remaining_query.pop("cursor", None)
            remaining_query.setlist(name, [other for other in values if other != value])
            text = f"{field} {OPERATOR_LABELS.get(operator, operator)} {value}"
            chips.append(
                FilterChip(
                    name,
                    value,
                    text.replace("is null true", "is null"),
                    remaining_query.urlencode(),
                )
            )
    return chips
