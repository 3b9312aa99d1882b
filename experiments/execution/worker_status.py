"""The live workers and their activities."""

from collections import defaultdict
from datetime import datetime
from uuid import UUID

from django.db.models import OuterRef, Subquery
from django.db.models.functions import Coalesce, Now

from experiments.core.base_schemas import ResponseModel
from experiments.models import ACTIVE_STATUSES, Batch, Experiment, Worker


class WorkerActivity(ResponseModel):
    kind: str
    """`trials`, `verify` or `replay`."""
    experiment: int | None
    owner: str
    first_trial: int
    last_trial: int


class WorkerResponse(ResponseModel):
    id: UUID
    host: str
    pid: int
    version: str
    learners: list[str]
    """In the form algorithm@revision. The worker claims work only for these."""
    started_at: datetime
    seen_at: datetime
    error: str
    """The internal error that keeps it from working; otherwise empty."""
    doing: list[WorkerActivity]
    """Empty when it is idle."""


def list_workers() -> list[WorkerResponse]:
    active_experiments = Experiment.objects.filter(
        trial_set=OuterRef("trial_set"), owner=OuterRef("owner"), status__in=ACTIVE_STATUSES
    )
    batches = Batch.objects.filter(expires_at__gt=Now()).annotate(
        experiment=Coalesce(
            "job__experiment", Subquery(active_experiments.order_by("-trials").values("pk")[:1])
        )
    )
    activities_by_worker = defaultdict(list)
    for worker_id, kind, experiment, owner, trials in batches.order_by("pk").values_list(
        "worker_id", "job__kind", "experiment", "owner__username", "trials"
    ):
        activities_by_worker[worker_id].append(
            WorkerActivity(
                kind=kind or "trials",
                experiment=experiment,
                owner=owner,
                first_trial=trials[0],
                last_trial=trials[-1],
            )
        )
    workers = Worker.objects.alive().order_by("host", "pid").values()
    return [
        WorkerResponse(**worker, doing=activities_by_worker[worker["id"]]) for worker in workers
    ]


def list_worker_errors() -> list[str]:
    """Return the error of every live worker, which is empty for a healthy one."""
    return list(Worker.objects.alive().values_list("error", flat=True))


def list_worker_learners() -> list[list[str]]:
    """Return the learner ids of every live worker."""
    return list(Worker.objects.alive().values_list("learners", flat=True))


def has_live_worker(host: str) -> bool:
    return Worker.objects.alive().filter(host=host).exists()
