"""Validation errors that name the field of a spec and its allowed values."""

from dataclasses import dataclass, replace
from typing import Any, Self


@dataclass(frozen=True)
class FieldError:
    field: str  # A dotted path, such as "agent.alpha"; empty for the whole.
    message: str
    value: Any = None
    allowed: str | None = None

    def __str__(self) -> str:
        text = f"{self.field}: {self.message}" if self.field else self.message
        return f"{text} (allowed: {self.allowed})" if self.allowed else text


class SpecError(ValueError):
    """Invalid user input, never a bug."""

    def __init__(self, *problems: FieldError) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "; ".join(map(str, self.problems))

    def prefix_fields(self, parent: str) -> Self:
        """Return the same errors, with the path `parent` prepended to each field."""
        return type(self)(*(replace(p, field=join_path(parent, p.field)) for p in self.problems))


def join_path(*parts: str | int) -> str:
    return ".".join(str(part) for part in parts if part != "")
