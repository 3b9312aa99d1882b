"""Explains why a submission is still queued although a worker has its learner."""

from collections.abc import Sequence

from django.db.models.functions import Now

from experiments.models import Batch, Worker

SAME_USER_REASON = "Every worker is busy, and the owner's shorter or earlier work goes first."
OTHER_USERS_REASON = "Every worker is busy with other users' work. Users take turns."


def add_queue_reasons(
    reasons: Sequence[str | None], queued: Sequence[tuple[int, str] | None]
) -> list[str | None]:
    """Fill the gaps in `reasons`. `queued` holds a queued submission's owner id and learner."""
    if not any(queued):
        return list(reasons)
    running = list(
        Batch.objects.filter(lease__isnull=False, expires_at__gt=Now())
        .values_list("worker_id", "owner_id")
        .distinct()
    )
    busy_worker_ids = [worker_id for worker_id, _ in running if worker_id]
    idle_workers = Worker.objects.alive().exclude(pk__in=busy_worker_ids)
    idle_learners = {name for worker in idle_workers for name in worker.learners}
    running_owner_ids = {owner_id for _, owner_id in running}

    def get_reason(owner_id: int, learner: str) -> str | None:
        if learner in idle_learners:
            return None  # It is about to start.
        return SAME_USER_REASON if owner_id in running_owner_ids else OTHER_USERS_REASON

    return [
        reason or (get_reason(*submission) if submission else None)
        for reason, submission in zip(reasons, queued, strict=True)
    ]
