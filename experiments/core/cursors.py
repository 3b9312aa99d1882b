"""The opaque `cursor` parameter of every paginated list."""

from collections.abc import Sequence
from typing import Any

from django.core import signing

from agents.errors import FieldError, SpecError


def encode_cursor(position: Sequence[Any], ordering: str) -> str:
    """Sign the JSON values in `position`, so that they decode only with the same `ordering`."""
    return _get_signer(ordering).sign_object(position, compress=True)


def decode_cursor(cursor: str, ordering: str) -> list[Any]:
    try:
        return _get_signer(ordering).unsign_object(cursor)
    except signing.BadSignature, ValueError:
        message = "does not come from a page with this ordering"
        raise SpecError(FieldError("cursor", message, cursor)) from None


def _get_signer(ordering: str) -> signing.Signer:
    return signing.Signer(salt=f"cursor {ordering}")
