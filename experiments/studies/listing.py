"""The lab's studies, newest first."""

from typing import NamedTuple

from django.contrib.auth.models import User
from django.db.models import Q
from pydantic import ConfigDict, Field

from agents.validation import Strict
from experiments.core.cursors import decode_cursor, encode_cursor
from experiments.studies.schemas import StudyListItem, serialize_studies
from experiments.studies.services import get_study_queryset

_ORDERING = "studies id DESC"


class StudyListQueryParams(Strict):
    model_config = ConfigDict(strict=False)  # Query parameters are strings.

    owner: str = Field("", max_length=200)
    """A user's name."""
    tag: list[str] = Field([], max_length=50)
    """Tags that a study must all have."""
    search: str = Field("", max_length=200)
    """Words that must all occur in the name or the notes."""
    deleted: bool = False
    """List your deleted studies instead of the lab's undeleted ones."""
    limit: int = Field(50, ge=1, le=200)
    """How many studies a page holds."""
    cursor: str = Field("", max_length=200)
    """Where the page begins. Take it from `next`."""


class StudyPage(NamedTuple):
    studies: list[StudyListItem]
    cursor: str | None  # Of the next page.


def list_studies(user: User, filters: StudyListQueryParams) -> StudyPage:
    studies = get_study_queryset().filter(deleted_at__isnull=not filters.deleted)
    if filters.deleted and not user.is_superuser:
        studies = studies.filter(owner=user)
    if filters.owner:
        studies = studies.filter(owner__username=filters.owner)
    if tags := [tag for tag in filters.tag if tag]:
        studies = studies.filter(tags__contains=tags)
    for word in filters.search.split():
        studies = studies.filter(Q(name__icontains=word) | Q(notes__icontains=word))
    if filters.cursor:
        (last_id,) = decode_cursor(filters.cursor, _ORDERING)
        studies = studies.filter(pk__lt=last_id)
    matches = list(studies.order_by("-pk")[: filters.limit + 1])
    page = matches[: filters.limit]
    cursor = encode_cursor([page[-1].pk], _ORDERING) if len(matches) > len(page) else None
    return StudyPage(serialize_studies(page), cursor)
