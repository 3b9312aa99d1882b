"""The lab's workers."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from experiments.execution.worker_status import list_workers
from experiments.web.view_helpers import page_view


@page_view()
def show_worker_list(request: HttpRequest) -> HttpResponse:
    return render(request, "workers.html", {"workers": list_workers()})
