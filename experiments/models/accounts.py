from datetime import datetime

from django.contrib.auth.models import User
from django.db import models


class Token(models.Model):
    """The name and scope of a knox token."""

    hashed = models.OneToOneField("knox.AuthToken", models.CASCADE, related_name="details")
    name = models.CharField(max_length=100)
    read_only = models.BooleanField(default=False)

    def __str__(self) -> str:
        return self.name

    @property
    def user(self) -> User:
        return self.hashed.user

    @property
    def created_at(self) -> datetime:
        return self.hashed.created

    @property
    def prefix(self) -> str:
        """The first characters of the token's text, enough to identify it."""
        return self.hashed.token_key[:8]


class LoginAttempts(models.Model):
    """Recent failures from one source. In PostgreSQL, so they count while Redis is down."""

    source = models.CharField(max_length=64, primary_key=True)  # A keyed hash.
    count = models.IntegerField()
    expires_at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return self.source


class IdempotencyKey(models.Model):
    """The id of the object that a request created, which a retry returns."""

    owner = models.ForeignKey(User, models.CASCADE, db_index=False)
    key = models.CharField(max_length=200)
    request_hash = models.CharField(max_length=64)
    object_id = models.BigIntegerField(null=True)
    created_at = models.DateTimeField(auto_now_add=True, db_index=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["owner", "key"], name="one_use_of_a_key")]

    def __str__(self) -> str:
        return self.key
