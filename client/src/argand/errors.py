"""The client's exceptions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from argand.runs import Run


class ArgandError(Exception):
    """The base class of the client's exceptions."""


class InputError(ArgandError, ValueError):
    """A file, an override, a URL or an argument is invalid. Nothing was changed."""


class Unreachable(ArgandError, ConnectionError):
    """No complete response arrived, even after retries."""


class WaitTimeout(ArgandError, TimeoutError):
    """The `timeout` of a wait has expired. The lab continues the run."""


class FieldError(NamedTuple):
    field: str
    message: str
    value: Any
    allowed: str | None


class Refused(ArgandError):
    """The lab responded with an error. `errors` lists the invalid fields."""

    def __init__(
        self, message: str, status: int, code: str, errors: Sequence[FieldError] = ()
    ) -> None:
        super().__init__(message, status, code, errors)
        self.message, self.status, self.code, self.errors = message, status, code, list(errors)

    def __str__(self) -> str:
        return self.message


class Unsuccessful(ArgandError):
    """The awaited `run` failed or was cancelled. Its completed trials remain available."""

    def __init__(self, run: Run) -> None:
        self.run = run
        outcome = "was cancelled" if run.status == "cancelled" else "failed"
        trial_counts = f"{run.progress['completed']:,} of {run.progress['total']:,} trials"
        cause = f": {run.error}" if run.error else "."
        super().__init__(f"{run.title} {outcome} with {trial_counts}{cause}")
