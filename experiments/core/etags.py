"""Entity tags, which make a write conditional on the state that its author last read.

A tag covers only what PATCH can change, so the progress of an experiment does not invalidate it.
"""

from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from agents.validation import compute_content_hash, parse_model
from experiments.core.errors import PreconditionFailedError
from experiments.core.metadata import Metadata


def compute_metadata_etag(resource: Any) -> str:
    """Return the ETag of an experiment or a study (a model or an API response)."""
    return _compute_etag([getattr(resource, key) for key in Metadata.model_fields])


def compute_environment_etag(environment: Any) -> str:
    """Return the ETag of an environment's version (a model or an API response)."""
    # `created_at` distinguishes a deleted environment from a later one with the same name.
    return _compute_etag([environment.name, environment.version, str(environment.created_at)])


def check_if_match(if_match: str | None, current_etag: str) -> None:
    """Raise PreconditionFailedError unless `if_match` is None, `*` or lists `current_etag`."""
    if if_match is None:
        return
    # A compressing proxy adds the `W/` prefix, and a shell easily removes the quotes.
    tags = {tag.strip().removeprefix("W/").strip('"') for tag in if_match.split(",")}
    if not tags & {"*", current_etag.strip('"')}:
        raise PreconditionFailedError(
            f"If-Match does not list the current ETag, {current_etag}: the resource was changed "
            "after it was read. GET it again and repeat the request."
        )


def lock_and_check_if_match(rows: QuerySet[Any], if_match: str | None) -> None:
    """Lock the single row of `rows` until the transaction ends, and check its metadata ETag."""
    row = rows.select_for_update(no_key=True).only(*Metadata.model_fields).get()
    check_if_match(if_match, compute_metadata_etag(row))


@transaction.atomic
def update_metadata(rows: QuerySet[Any], data: Any, if_match: str | None) -> None:
    """Set the name, tags and notes that `data` holds on the single row of `rows`."""
    changes = parse_model(Metadata, data).model_dump(exclude_unset=True)
    lock_and_check_if_match(rows, if_match)
    rows.update(**changes)


def _compute_etag(state: list[Any]) -> str:
    return f'"{compute_content_hash(state)[:24]}"'
