import json
from functools import cached_property
from typing import Any

from django.contrib.auth.models import User
from django.db import models


class StoredEnvironment(models.Model):
    """An immutable definition, keyed by its content hash, so old results keep their meaning."""

    digest = models.CharField(max_length=64, primary_key=True)
    # Text, because jsonb reorders keys and reformats numbers.
    text = models.TextField()

    def __str__(self) -> str:
        return self.digest

    @cached_property
    def definition(self) -> dict[str, Any]:
        return json.loads(self.text)


class SavedEnvironmentManager(models.Manager["SavedEnvironment"]):
    def find_version(self, name: str, version: int | None = None) -> SavedEnvironment | None:
        """Return `version` of `name`, by default the latest, or None."""
        versions = self.filter(name=name).select_related("stored", "owner").order_by("version")
        return (versions if version is None else versions.filter(version=version)).last()


class SavedEnvironment(models.Model):
    """One version of an environment that a user has named."""

    name = models.CharField(max_length=100)
    version = models.PositiveIntegerField()
    description = models.TextField(blank=True)
    kind = models.CharField(max_length=40)  # Lists need it without reading each definition.
    owner = models.ForeignKey(User, models.PROTECT)  # The same in every version.
    author = models.ForeignKey(User, models.PROTECT, related_name="+")
    stored = models.ForeignKey(StoredEnvironment, models.PROTECT)
    created_at = models.DateTimeField(auto_now_add=True)

    objects = SavedEnvironmentManager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["name", "version"], name="one_version")]

    def __str__(self) -> str:
        return f"{self.name} v{self.version}"
