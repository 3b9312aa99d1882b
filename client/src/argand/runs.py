"""The base class of experiments and studies."""

import io
import time
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from argand.errors import Unsuccessful, WaitTimeout
from argand.files import FilePath, get_file_format, open_atomic
from argand.reports.markup import Reportable

if TYPE_CHECKING:
    from pandas import DataFrame

    from argand.client import Client

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Selection = str | int | Iterable[int] | None
"""Such as 3, range(10), [0, 5] or "0-9,20,100-"."""

ACTIVE_STATUSES = ("queued", "running")
EXPORT_FORMATS = ("csv", "parquet", "jsonl")
_WAIT_RETRY_TIMEOUT_SECONDS = 600  # Long enough for a restart or an upgrade of the lab.


class Run(Reportable):
    """`data` is the latest API response, which `refresh` fetches again."""

    resource_name: ClassVar[str]
    collection: ClassVar[str]

    def __init__(self, client: Client, data: dict[str, Any]) -> None:
        self.client, self._transport = client, client.transport
        self.data = data
        self.id: int = data["id"]
        self._path = f"{self.collection}/{self.id}/"

    def __repr__(self) -> str:
        trial_counts = f"{self.progress['completed']}/{self.progress['total']} trials"
        return f"<{type(self).__name__} {self.id} {self.name!r}: {self.status}, {trial_counts}>"

    @property
    @abstractmethod
    def reference(self) -> str:
        """The ID that the `argand` command accepts."""

    @property
    @abstractmethod
    def error(self) -> str | None:
        """The cause of the failure, if any."""

    @property
    def title(self) -> str:
        return f"{self.resource_name.capitalize()} {self.reference}"

    @property
    def name(self) -> str:
        return self.data["name"]

    @property
    def status(self) -> Status:
        return self.data["status"]

    @property
    def progress(self) -> dict[str, Any]:
        """`completed` of `total` trials, `reused`, `eta_seconds` and `waiting_for`."""
        return self.data["progress"]

    @property
    def spec(self) -> dict[str, Any]:
        """Submitting it again names the same trials."""
        return self.data["spec"]

    @property
    def url(self) -> str:
        """Its page in the lab."""
        return f"{self._transport.url}/{self._path}"

    def refresh(self) -> Self:
        self.data = self._transport.get(self._path)
        return self

    def wait(
        self, *, timeout: float | None = None, progress: bool | None = None, check: bool = True
    ) -> Self:
        """Block until it ends, and with `check` raise Unsuccessful unless it has succeeded.

        By default a progress bar shows in terminals and notebooks.
        """
        from argand.progress import open_progress_display

        with open_progress_display(progress) as show_progress:
            for remaining in schedule_polls(timeout, self.title):
                self._poll_status(
                    retry_timeout=min(
                        remaining, max(_WAIT_RETRY_TIMEOUT_SECONDS, self._transport.retry_timeout)
                    )
                )
                show_progress(self)
                if self.status not in ACTIVE_STATUSES:
                    break
        if check and self.status != "succeeded":
            raise Unsuccessful(self)
        return self

    def cancel(self) -> Self:
        """Stop it and keep the finished trials."""
        return self._post_action("cancel/")

    def resume(self) -> Self:
        """Continue after a cancellation or a failure."""
        return self._post_action("resume/")

    def delete(self) -> None:
        """Stop and hide it. It can be restored until the lab purges it."""
        self._transport.delete(self._path)

    def restore(self) -> Self:
        return self._post_action("restore/")

    def relabel(
        self,
        *,
        name: str | None = None,
        tags: Sequence[str] | None = None,
        notes: str | None = None,
    ) -> Self:
        metadata = {"name": name, "tags": tags, "notes": notes}
        changes = {key: value for key, value in metadata.items() if value is not None}
        self.data = self._transport.send_json("PATCH", self._path, changes)
        return self

    def trials(self, trials: Selection = None, *, columns: Sequence[str] = ()) -> DataFrame:
        """A row for each completed trial, with its final statistics."""
        return self._download_frame("trials", trials, None, columns)

    def episodes(
        self, trials: Selection = None, episodes: Selection = None, *, columns: Sequence[str] = ()
    ) -> DataFrame:
        """A row for each episode of each completed trial."""
        return self._download_frame("episodes", trials, episodes, columns)

    def evaluations(
        self, trials: Selection = None, episodes: Selection = None, *, columns: Sequence[str] = ()
    ) -> DataFrame:
        """A row for each greedy evaluation, if the spec enables them."""
        return self._download_frame("evaluations", trials, episodes, columns)

    def export(
        self,
        path: FilePath,
        *,
        table: str = "episodes",
        trials: Selection = None,
        episodes: Selection = None,
        columns: Sequence[str] = (),
        overwrite: bool = False,
    ) -> Path:
        """Write a .csv, .parquet or .jsonl file atomically."""
        path = Path(path).expanduser()
        source = f"{self._path}export.{get_file_format(path, EXPORT_FORMATS)}"
        with open_atomic(path, overwrite=overwrite) as file:
            self._transport.download_file(
                source, _build_export_params(table, trials, episodes, columns), file
            )
        return path

    def _download_frame(
        self, table: str, trials: Selection, episodes: Selection, columns: Sequence[str]
    ) -> DataFrame:
        import pandas as pd

        params, content = _build_export_params(table, trials, episodes, columns), io.BytesIO()
        self._transport.download_file(f"{self._path}export.parquet", params, content)
        return pd.read_parquet(content)

    def _post_action(self, action: str, body: dict[str, Any] | None = None) -> Self:
        self.data = self._transport.send_json("POST", self._path + action, body)
        return self

    def _poll_status(self, retry_timeout: float) -> None:
        self.data = self._transport.get(self._path, retry_timeout=retry_timeout)


def schedule_polls(timeout: float | None, description: str) -> Iterator[float]:
    """Yield the remaining seconds, sleeping longer each time. Raises WaitTimeout at `timeout`."""
    start_time, limit = time.monotonic(), float("inf") if timeout is None else timeout
    while True:
        yield max(0, limit - (time.monotonic() - start_time))
        elapsed = time.monotonic() - start_time
        if elapsed >= limit:
            raise WaitTimeout(
                f"{description} has not ended after {timeout:g} s. It goes on in the lab."
            )
        time.sleep(min(2, 0.05 + elapsed / 10, limit - elapsed))


def format_selection(selection: Selection) -> str | None:
    """Format `selection`, merging consecutive numbers into ranges to keep the URL short."""
    if selection is None or isinstance(selection, str):
        return selection
    numbers = {int(selection)} if isinstance(selection, int | Integral) else set(selection)
    range_starts = sorted(number for number in numbers if number - 1 not in numbers)
    range_ends = sorted(number for number in numbers if number + 1 not in numbers)
    return ",".join(f"{first}-{last}" for first, last in zip(range_starts, range_ends, strict=True))


def _build_export_params(
    table: str, trials: Selection, episodes: Selection, columns: Sequence[str]
) -> dict[str, Any]:
    return {
        "table": table,
        "trials": format_selection(trials),
        "episodes": format_selection(episodes),
        "columns": columns or None,
    }
