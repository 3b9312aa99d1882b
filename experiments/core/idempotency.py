"""Idempotency keys, which make a retried request create nothing twice."""

from collections.abc import Callable
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction

from agents.errors import FieldError, SpecError
from agents.validation import compute_content_hash
from experiments.core.errors import ConflictError
from experiments.models import IdempotencyKey

IDEMPOTENCY_HEADER = "Idempotency-Key"
MAX_KEY_LENGTH = 200


def run_idempotently(owner: User, key: str | None, request: Any, create: Callable[[], int]) -> int:
    """Return the id from `create`, or the id recorded when `owner` first sent `key`."""
    if not key:
        return create()
    if len(key) > MAX_KEY_LENGTH or not key.isprintable():
        allowed = f"up to {MAX_KEY_LENGTH} printable characters"
        raise SpecError(FieldError(IDEMPOTENCY_HEADER, "is not a usable key", key, allowed))
    request_hash = compute_content_hash(request)
    with transaction.atomic():
        # A concurrent duplicate waits at the unique index until this transaction ends.
        record, is_new = IdempotencyKey.objects.get_or_create(
            owner=owner, key=key, defaults={"request_hash": request_hash}
        )
        if not is_new and record.request_hash != request_hash:
            raise ConflictError(
                f"This {IDEMPOTENCY_HEADER} was already used for a different request."
            )
        if record.object_id is None:
            record.object_id = create()
            record.save(update_fields=["object_id"])
        return record.object_id
