"""Experiments side by side."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from agents.validation import parse_model
from experiments.results.analysis import trial_statistics
from experiments.results.analysis.comparisons import ComparisonQueryParams, compare_experiments
from experiments.search.pagination import load_experiments
from experiments.web.charts import build_chart_config
from experiments.web.view_helpers import page_view


@page_view()
def show_comparison(request: HttpRequest) -> HttpResponse:
    ids = [value for value in request.GET.getlist("ids") if value]
    if len(ids) < 2 and "," not in "".join(ids):
        return render(request, "comparison.html", {"title": "Comparison"})
    params = parse_model(
        ComparisonQueryParams, {"ids": ids, "metric": request.GET.get("figure") or None}
    )
    experiments = [
        experiment for experiment in load_experiments(params.ids) if not experiment.deleted_at
    ]
    live_ids = [experiment.pk for experiment in experiments]
    missing_ids = [pk for pk in params.ids if pk not in live_ids]
    if len(live_ids) < 2:
        context: dict[str, Any] = {"title": "Comparison", "missing_ids": missing_ids}
        return render(request, "comparison.html", context)
    params = params.model_copy(update={"ids": live_ids})
    comparison = compare_experiments(experiments, params)
    context = {
        "title": "Comparison",
        "missing_ids": missing_ids,
        "ids": ",".join(map(str, params.ids)),
        "comparison": comparison,
        "experiments": experiments,
        "rows": list(zip(experiments, comparison.experiments, strict=True)),
        "statistics": trial_statistics.list_common_statistics(experiments),
        "curves": build_chart_config(experiments),
        "live": any(experiment.is_active for experiment in experiments),
        "version": sum(experiment.completed for experiment in experiments),
    }
    return render(request, "comparison.html", context)
