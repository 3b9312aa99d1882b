"""The name, tags and notes of an experiment or a study."""

from typing import Annotated

from pydantic import AfterValidator, Field, StringConstraints

from agents.validation import Strict

Name = Annotated[str, StringConstraints(max_length=200)]
Notes = Annotated[str, StringConstraints(max_length=20_000)]
Tags = Annotated[
    list[Annotated[str, StringConstraints(min_length=1, max_length=100, strip_whitespace=True)]],
    Field(max_length=50),
    AfterValidator(lambda tags: list(dict.fromkeys(tags))),
]


class Metadata(Strict):
    """The fields that can be changed after submission."""

    name: Name = ""
    """Need not be unique."""
    tags: Tags = []
    """Keywords for search and filtering."""
    notes: Notes = ""
    """Free text, which can be searched."""
