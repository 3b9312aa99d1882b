"""Creates, updates and deletes named environments. A version is immutable."""

import unicodedata
from pathlib import PurePath
from typing import Annotated, Any

from django.contrib.auth.models import User
from django.db import connection, transaction
from pydantic import StringConstraints

from agents.environments import BUILTIN_ENVIRONMENTS, Environment
from agents.errors import FieldError, SpecError
from agents.validation import Strict, parse_model
from experiments.accounts.users import require_change_permission
from experiments.catalog.lookups import get_saved_environment
from experiments.catalog.resolver import resolve_environment
from experiments.catalog.stored_environments import load_stored_environment, store_environments
from experiments.core.errors import ConflictError, ForbiddenError
from experiments.core.etags import check_if_match, compute_environment_etag
from experiments.models import Experiment, SavedEnvironment

MAX_NAME_LENGTH = 100
MAX_DESCRIPTION_LENGTH = 2_000

# These share a URL prefix with the environment names, in the API and the pages.
_RESERVED_URL_SEGMENTS = ("analyse", "new")

Description = Annotated[str, StringConstraints(max_length=MAX_DESCRIPTION_LENGTH)]


class EnvironmentRequest(Strict):
    environment: dict[str, Any]
    """A whole environment by `kind`, or a built-in or saved one by `name`, with any options."""


class CreateEnvironmentRequest(EnvironmentRequest):
    name: Annotated[
        str,
        StringConstraints(
            strip_whitespace=True, max_length=MAX_NAME_LENGTH, pattern=r"^\w[\w.-]*$"
        ),
    ]
    """Letters of any script, digits, `_`, `-` and `.`."""
    description: Description = ""
    """What it is for, and where it comes from."""


class UpdateEnvironmentRequest(Strict):
    """Omitted fields keep their values."""

    environment: dict[str, Any] = {}
    """The new definition. To change an option, send it with this environment's `name`."""
    description: Description = ""
    """The new description."""


def derive_name(filename: str) -> str:
    """Derive a valid name: "maze (1).txt" to "maze-1". A valid stem is unchanged."""
    stem = unicodedata.normalize("NFC", PurePath(filename).stem)
    words = "".join(char if _is_name_character(char) else " " for char in stem).split()
    name = "-".join(word for word in words if word.strip(".-")).lstrip(".-")[:MAX_NAME_LENGTH]
    return f"{name}-upload" if _is_reserved(name) else name or "upload"


def create_environment(user: User, data: Any) -> SavedEnvironment:
    request = parse_model(CreateEnvironmentRequest, data)
    if _is_reserved(request.name):
        raise SpecError(
            FieldError("name", "is reserved", request.name, "any name that is not built in")
        )
    environment = resolve_environment(request.environment)
    with transaction.atomic():
        _lock_name(request.name)
        if existing := SavedEnvironment.objects.find_version(request.name):
            raise ConflictError(
                f"{existing.owner.username} has already saved {request.name!r}. "
                "Choose another name, or edit it to make a new version."
            )
        first_version = SavedEnvironment(
            name=request.name, version=1, owner=user, description=request.description
        )
        return _save_version(first_version, environment, user)


@transaction.atomic
def update_environment(
    user: User, name: str, data: Any, if_match: str | None = None
) -> SavedEnvironment:
    """Save a new version, unless `data` changes nothing, so that a retry is idempotent."""
    latest = _lock_for_change(user, name, if_match)
    changes = parse_model(UpdateEnvironmentRequest, data)
    changed_fields = changes.model_fields_set
    description = changes.description if "description" in changed_fields else latest.description
    if "environment" in changed_fields:
        environment = resolve_environment(changes.environment)
    else:
        environment = load_stored_environment(latest.stored_id)
    if (environment.digest, description) == (latest.stored_id, latest.description):
        return latest
    next_version = SavedEnvironment(
        name=name, version=latest.version + 1, owner=latest.owner, description=description
    )
    return _save_version(next_version, environment, user)


@transaction.atomic
def delete_environment(user: User, name: str, if_match: str | None = None) -> None:
    """Delete every version, unless an experiment uses `name`, whose meaning must not change."""
    _lock_for_change(user, name, if_match)
    if experiment := Experiment.objects.filter(spec__environment__name=name).only("pk").first():
        raise ConflictError(
            f"Experiment {experiment.pk} names this environment, so it cannot be deleted."
        )
    SavedEnvironment.objects.filter(name=name).delete()


def _lock_for_change(user: User, name: str, if_match: str | None) -> SavedEnvironment:
    if name in BUILTIN_ENVIRONMENTS:
        raise ForbiddenError(
            "A built-in environment cannot be changed. Save a copy by another name."
        )
    _lock_name(name)
    latest = get_saved_environment(name)
    require_change_permission(user, latest)
    check_if_match(if_match, compute_environment_etag(latest))
    return latest


def _is_name_character(character: str) -> bool:
    return character in "_.-" or unicodedata.category(character).startswith(("L", "M", "Nd"))


def _is_reserved(name: str) -> bool:
    return name.lower() in (*BUILTIN_ENVIRONMENTS, *_RESERVED_URL_SEGMENTS)


def _lock_name(name: str) -> None:
    """Lock `name` until the transaction ends. A new name has no row that could be locked."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [f"environment {name!a}"])


def _save_version(
    saved: SavedEnvironment, environment: Environment, author: User
) -> SavedEnvironment:
    store_environments([environment])
    saved.stored_id, saved.kind, saved.author = environment.digest, environment.kind, author
    saved.save()
    return saved
