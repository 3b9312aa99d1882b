from typing import Any

import orjson
from django.contrib.auth.models import User
from django.contrib.postgres.fields import ArrayField
from django.db import models

from experiments.models.studies import Study
from experiments.models.trials import TrialSet


class Status(models.TextChoices):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


ACTIVE_STATUSES = (Status.QUEUED, Status.RUNNING)
_FINAL_STATUSES = (Status.SUCCEEDED, Status.FAILED, Status.CANCELLED)
# Two SQL conditions for an active `e`. With statistics from an idle lab, PostgreSQL estimates any
# index of active experiments as empty, and would scan the whole queue to find one row.
IS_ACTIVE_SQL = "(e.status IN ('queued', 'running')) IS TRUE"  # Matches no index.
IN_QUEUE_SQL = "e.status NOT IN ('succeeded', 'failed', 'cancelled')"  # Matches only `queue`.
_SEARCHED_COLUMNS = ("name", "owner", "status", "study", "created_at", "started_at", "finished_at")


class OrjsonField(models.JSONField):
    """JSON of many floats, which orjson reads three times as fast as the standard library."""

    def from_db_value(self, value: str | None, *_: Any) -> Any:
        return value and orjson.loads(value)

    def deconstruct(self) -> Any:
        name, _, arguments, options = super().deconstruct()
        return name, "django.db.models.JSONField", arguments, options


class Experiment(models.Model):
    """A user's request for the first `trials` trials of a trial set.

    Only `experiments.execution.lifecycle` changes its status.
    """

    owner = models.ForeignKey(User, models.PROTECT, db_index=False)
    name = models.CharField(max_length=200, blank=True)
    notes = models.TextField(blank=True)
    tags = ArrayField(models.CharField(max_length=100), default=list)
    study = models.ForeignKey(
        Study, models.CASCADE, null=True, related_name="experiments", db_index=False
    )
    variant = models.JSONField(null=True)  # The parameters that distinguish it within its study.

    # With defaults filled in, without the large fields of an inline environment.
    spec = models.JSONField()
    trial_set = models.ForeignKey(TrialSet, models.PROTECT, related_name="experiments")
    trials = models.PositiveIntegerField()
    # The expected steps of the whole submission. Of one user's work, the smallest goes first.
    size = models.BigIntegerField()

    status = models.CharField(max_length=10, choices=Status, default=Status.QUEUED)
    error = models.TextField(blank=True)
    # Every statistic covers trials 0 … completed − 1. Trials that learn well finish first, so
    # counting those beyond a gap would bias the statistics.
    completed = models.PositiveIntegerField(default=0)
    completed_at_start = models.PositiveIntegerField(default=0)
    reused = models.PositiveIntegerField(default=0)
    imported = models.BooleanField(db_default=False, default=False)  # From an archive.
    summary = OrjsonField(null=True)  # Stored once the experiment has ended.

    created_at = models.DateTimeField(auto_now_add=True)
    started_at = models.DateTimeField(null=True)  # The latest start, if it was interrupted.
    resumed_at = models.DateTimeField(null=True)  # The end of its latest interruption.
    finished_at = models.DateTimeField(null=True)
    deleted_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [
            models.Index(
                fields=["owner", "size", "id"],
                condition=~models.Q(status__in=_FINAL_STATUSES),
                name="queue",
            ),
            models.Index(
                fields=["deleted_at"], condition=models.Q(deleted_at__isnull=False), name="deleted"
            ),
            models.Index(fields=["id"], condition=models.Q(imported=True), name="imported"),
            # For searches. None holds `completed`, so a progress update writes to no index.
            *(
                models.Index(fields=[field, "id"], name=f"by_{field}")
                for field in _SEARCHED_COLUMNS
            ),
        ]

    def __str__(self) -> str:
        return self.name or f"experiment {self.pk}"

    @property
    def is_active(self) -> bool:
        return self.status in ACTIVE_STATUSES
