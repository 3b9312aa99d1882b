"""Users, their tokens and their permissions."""

import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Protocol

from django.contrib.auth.models import User
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from knox.crypto import hash_token
from knox.models import AuthToken
from pydantic import StringConstraints, field_validator

from agents.errors import FieldError, SpecError
from agents.validation import Strict, parse_model
from experiments.core import json_input
from experiments.core.errors import ConflictError, ForbiddenError, NotFoundError
from experiments.models import Token

MAX_TOKEN_NAME_LENGTH = 100


class OwnedResource(Protocol):
    @property
    def owner_id(self) -> int: ...


class _TokenName(Strict):
    name: Annotated[
        str,
        StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_TOKEN_NAME_LENGTH),
    ]

    @field_validator("name")
    @classmethod
    def _reject_control_characters(cls, name: str) -> str:
        """It is printed in the administrator's terminal."""
        if any(unicodedata.category(character) == "Cc" for character in name):
            raise ValueError("holds a line break or another control character")
        return name


def create_user(name: str, password: str | None = None, admin: bool = False) -> User:
    """Create a user. Without `password`, the user can use tokens but cannot log in to pages."""
    user = User(username=User.normalize_username(name), is_superuser=admin, is_staff=admin)
    with _convert_validation_error("name"):
        user.clean_fields(exclude=["password"])
    if existing_user := User.objects.filter(username__iexact=user.username).first():
        raise ConflictError(f"There is already a user {existing_user.username!r}.")
    set_password(user, password)
    return user


def get_user(name: str) -> User:
    json_input.check_storable(name)
    if user := User.objects.filter(username=User.normalize_username(name)).first():
        return user
    raise NotFoundError(f"There is no user {name!r}.")


def set_password(user: User, password: str | None) -> None:
    """Set `password`, which invalidates the user's sessions but not their tokens."""
    if password is not None:
        with _convert_validation_error("password"):
            validate_password(password, user)
    user.set_password(password)
    user.save(update_fields=["password"] if user.pk else None)


def set_enabled(user: User, enabled: bool) -> None:
    """Every request checks `is_active`, so this affects tokens and sessions immediately."""
    user.is_active = enabled
    user.save(update_fields=["is_active"])


def set_admin(user: User, admin: bool) -> None:
    user.is_superuser = user.is_staff = admin
    user.save(update_fields=["is_superuser", "is_staff"])


@transaction.atomic
def issue_token(user: User, name: str, read_only: bool = False) -> str:
    """Create a token and return its text. Only its hash is stored."""
    json_input.check_storable({"name": name})
    name = parse_model(_TokenName, {"name": name}).name
    if not user.is_active:
        raise ConflictError(f"{user.username} is disabled.")
    auth_token, text = AuthToken.objects.create(user, expiry=None)
    Token.objects.create(hashed=auth_token, name=name, read_only=read_only)
    return text


def list_tokens() -> QuerySet[Token]:
    return Token.objects.select_related("hashed__user").order_by("pk")


def list_user_tokens(user: User) -> QuerySet[Token]:
    return list_tokens().filter(hashed__user=user)


def find_token(text: str) -> Token | None:
    """Return the token for `text` with its user, in one query. None if the user is disabled."""
    return list_tokens().filter(hashed=hash_token(text), hashed__user__is_active=True).first()


def revoke_token(pk: int, owner: User | None = None) -> Token:
    """Delete token `pk`. With `owner`, only if it belongs to that user."""
    token = (list_user_tokens(owner) if owner else list_tokens()).filter(pk=pk).first()
    if token is None:
        raise NotFoundError(f"There is no token {pk}.")
    AuthToken.objects.filter(details=token).delete()
    return token


def has_change_permission(user: User, resource: OwnedResource) -> bool:
    return user.is_superuser or resource.owner_id == user.pk


def require_change_permission(user: User, resource: OwnedResource) -> None:
    if not has_change_permission(user, resource):
        raise ForbiddenError("Only its owner or an administrator may change this.")


@contextmanager
def _convert_validation_error(field: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise SpecError(FieldError(field, " ".join(error.messages))) from None
