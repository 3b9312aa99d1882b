from django.contrib.auth.models import User
from django.contrib.postgres.fields import ArrayField
from django.db import models


class Study(models.Model):
    """Experiments that are submitted and managed together."""

    owner = models.ForeignKey(User, models.PROTECT)
    name = models.CharField(max_length=200, blank=True)
    notes = models.TextField(blank=True)
    tags = ArrayField(models.CharField(max_length=100), default=list)
    spec = models.JSONField()  # As posted, without the metadata.
    skipped = models.JSONField(default=list, db_default=[])  # Its invalid experiments.
    rerun_of = models.ForeignKey("self", models.SET_NULL, null=True, related_name="reruns")
    imported = models.BooleanField(default=False)
    created_at = models.DateTimeField(auto_now_add=True)
    deleted_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return self.name
