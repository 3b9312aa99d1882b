from datetime import timedelta

from django.contrib.auth.models import User
from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.functions import TransactionNow
from django.db import models
from django.db.models.functions import Now

from experiments.models.experiments import Experiment, Status
from experiments.models.trials import TrialSet

# How long after its last heartbeat a worker holds its batches and counts as alive.
LEASE_DURATION = timedelta(seconds=10)


class WorkerQuerySet(models.QuerySet["Worker"]):
    def alive(self) -> WorkerQuerySet:
        return self.filter(seen_at__gt=Now() - LEASE_DURATION)


class Worker(models.Model):
    """One process that runs trials."""

    id = models.UUIDField(primary_key=True)
    host = models.TextField()
    pid = models.IntegerField()
    version = models.TextField()
    learners = ArrayField(models.TextField())
    started_at = models.DateTimeField(db_default=Now())
    seen_at = models.DateTimeField(db_default=Now())
    error = models.TextField(blank=True, db_default="")  # The internal error that stops it.

    objects = WorkerQuerySet.as_manager()

    def __str__(self) -> str:
        return f"{self.host}:{self.pid}"


class Job(models.Model):
    """A verification or replay of an experiment, which a worker computes."""

    class Kind(models.TextChoices):
        VERIFY = "verify"
        REPLAY = "replay"

    experiment = models.ForeignKey(Experiment, models.CASCADE, related_name="jobs")
    kind = models.CharField(max_length=10, choices=Kind)
    request = models.JSONField()
    status = models.CharField(max_length=10, choices=Status, default=Status.QUEUED)
    result = models.JSONField(null=True)
    error = models.TextField(blank=True)
    created_at = models.DateTimeField(auto_now_add=True)
    expires_at = models.DateTimeField(null=True)  # Of a replay. Each request for it postpones this.

    def __str__(self) -> str:
        return f"{self.kind} of experiment {self.experiment_id}"


class Batch(models.Model):
    """Dispatched trials or a job. The row is deleted when their results are stored."""

    trial_set = models.ForeignKey(TrialSet, models.CASCADE)
    job = models.OneToOneField(Job, models.CASCADE, null=True)
    trials = ArrayField(models.IntegerField())  # Ascending.

    # The user whose fair share this counts against.
    owner = models.ForeignKey(User, models.PROTECT, db_index=False)
    size = models.BigIntegerField()

    lease = models.UUIDField(null=True)  # New at every claim, so a former holder writes nothing.
    worker_id = models.UUIDField(null=True)
    expires_at = models.DateTimeField(db_default=TransactionNow())
    # Expired leases and exceptions since one of its trials was last stored.
    lease_expiry_count = models.PositiveSmallIntegerField(default=0)
    crash_count = models.PositiveSmallIntegerField(default=0)

    class Meta:
        indexes = [
            models.Index(fields=["lease"], condition=models.Q(lease__isnull=False), name="leased")
        ]

    def __str__(self) -> str:
        return f"batch {self.pk}"
