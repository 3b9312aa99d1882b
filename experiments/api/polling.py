"""Lets a view wait for a worker without occupying a slot, a process or a database connection."""

from collections.abc import Callable
from typing import NamedTuple

from django.http import HttpRequest

from experiments.core.errors import BusyError
from experiments.execution import jobs
from experiments.models import ACTIVE_STATUSES, Job

POLL_KEY = "argand.poll"  # In the WSGI environ, from the view to the dispatcher,
JOB_ID_KEY = "argand.job_id"  # and from the dispatcher to the view's next run.


class PollRequest(NamedTuple):
    """The response is provisional: run the request again until the job ends or times out."""

    job_id: int  # 0 while the job cannot be created yet.
    timeout_seconds: float


def wait_for_job(
    request: HttpRequest, create_job: Callable[[], Job], timeout_seconds: float
) -> Job:
    """Return the job in its current state, from which the view builds its response.

    While the job is active, the dispatcher discards that response and runs the view again, for up
    to `timeout_seconds`. Once `create_job` has succeeded, later runs do not call it.
    """
    job_id = int(request.META.get(JOB_ID_KEY, 0))
    try:
        job = jobs.find_job(job_id) or create_job()
    except BusyError:  # The user has too many active jobs.
        request.META[POLL_KEY] = PollRequest(0, timeout_seconds)
        raise
    if job.status in ACTIVE_STATUSES:
        jobs.postpone_expiry(job)
        request.META[POLL_KEY] = PollRequest(job.pk, timeout_seconds)
    return job
