"""A connection to one lab."""

import re
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from typing import Any, Self
from urllib.parse import parse_qs

from argand import logins, overrides, specs
from argand.comparisons import Comparison
from argand.errors import InputError, Refused
from argand.experiments import Experiment, Experiments
from argand.files import FilePath
from argand.runs import Run
from argand.studies import Study

SpecSource = Mapping[str, Any] | FilePath
Reference = Run | int | str
"""An experiment or its id, or a study or its id as in "s3"."""


class Client:
    """With no arguments: ARGAND_URL and ARGAND_TOKEN, a saved login, or this machine's lab.

    A request that fails with a transient error is retried for `patience` seconds.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, patience: float = 30
    ) -> None:
        from argand.transport import Transport  # Keeps httpx out of `argand --help`.

        self.transport = Transport(logins.resolve_login(url, token), patience)
        self.url = self.transport.url

    def __repr__(self) -> str:
        return f"<Client of {self.url}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.transport.close()

    def get(self, path: str, **query: Any) -> Any:
        """Return the JSON at any `path` under /api/v1/, such as "experiments/?limit=2".

        A keyword argument replaces the parameter of that name in `path`.
        """
        path, _, query_string = path.partition("?")
        if "//" in path:
            raise InputError("Give a path under /api/v1/, such as algorithms/.")
        parameters = parse_qs(query_string, keep_blank_values=True)
        return self.transport.get(path, parameters | _build_query_params(query))

    def submit(
        self, spec: SpecSource, changes: Mapping[str, Any] | None = None
    ) -> Experiment | Study:
        """Start an experiment or a study from a dictionary, or a YAML or JSON file.

        `changes` override its values by dotted path, as in {"agent.alpha": 0.1}.
        """
        spec = overrides.apply_overrides(spec, changes or {})
        run_class = Study if specs.is_study(spec) else Experiment
        return run_class(self, self.transport.send_json("POST", f"{run_class.collection}/", spec))

    def preview(self, spec: SpecSource, changes: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Validate `spec` on the lab and estimate its cost. Nothing is stored."""
        spec = overrides.apply_overrides(spec, changes or {})
        try:
            return self.transport.send_json(
                "POST", "studies/preview/", specs.convert_to_study(spec)
            )
        except Refused as error:
            if specs.is_study(spec):
                raise
            # The lab previews only studies, but this spec has no `base` for the user to look in.
            field_errors = [
                detail._replace(field=detail.field.removeprefix("base.")) for detail in error.errors
            ]
            message = re.sub(r"\bbase\.(?=\w)", "", error.message)
            raise Refused(message, error.status, error.code, field_errors) from None

    def experiment(self, id: int) -> Experiment:
        return Experiment(self, self.transport.get(f"experiments/{id:d}/"))

    def study(self, id: int) -> Study:
        return Study(self, self.transport.get(f"studies/{id:d}/"))

    def resolve_reference(self, reference: Reference) -> Experiment | Study:
        if isinstance(reference, Experiment | Study):
            if not logins.is_same_lab(reference.client.url, self.url):
                raise InputError(  # In this lab its id refers to another run.
                    f"{reference.title} is in the lab at {reference.client.url}, not {self.url}. "
                    "An archive carries it from one to the other."
                )
            return reference
        run_class, id = _parse_reference(reference)
        return self.study(id) if run_class is Study else self.experiment(id)

    def restore(self, reference: int | str) -> Experiment | Study:
        """Restore a deleted experiment or study."""
        run_class, id = _parse_reference(reference)
        data = self.transport.send_json("POST", f"{run_class.collection}/{id}/restore/")
        return run_class(self, data)

    def search(self, text: str = "", *, limit: int | None = None, **filters: Any) -> Experiments:
        """Every experiment that matches, newest first unless an `ordering` is given.

        For example: search("ring", tag="paper", agent__alpha__gte=0.1, status=["failed"]).
        """
        results = self.transport.iterate_results(
            "experiments/", _build_search_params(text, filters), limit
        )
        return Experiments(Experiment(self, data) for data in results)

    def studies(self, text: str = "", *, limit: int | None = None, **filters: Any) -> list[Study]:
        """Newest first. The filters are `owner`, `tag` and `deleted`."""
        results = self.transport.iterate_results(
            "studies/", _build_search_params(text, filters), limit
        )
        return [Study(self, data) for data in results]

    def experiments(self, *references: Reference | Iterable[Reference]) -> Experiments:
        """Return the experiments of `references`. A study expands to its experiments."""
        experiments_by_id: dict[int, Experiment] = {}
        for run in map(self.resolve_reference, flatten_references(references)):
            experiments_by_id |= {
                experiment.id: experiment
                for experiment in (run.experiments() if isinstance(run, Study) else [run])
            }
        return Experiments(experiments_by_id.values())

    def compare(
        self,
        *references: Reference | Iterable[Reference],
        metric: str | None = None,
        confidence: float | None = None,
        interval: str | None = None,
    ) -> Comparison:
        """Test every pair, by default in the final value of the task's primary metric."""
        experiments = self.experiments(*references)
        if len(experiments) < 2:
            raise InputError("A comparison needs at least two experiments.")
        ids = ",".join(str(experiment.id) for experiment in experiments)
        params = {"ids": ids, "metric": metric, "confidence": confidence, "interval": interval}
        return Comparison(self.transport.get("compare/", params), experiments)


def flatten_references(
    references: Iterable[Reference | Iterable[Reference]],
) -> Iterator[Reference]:
    for reference in references:
        if isinstance(reference, Iterable) and not isinstance(reference, str):
            yield from reference
        else:
            yield reference


def _parse_reference(reference: object) -> tuple[type[Experiment | Study], int]:
    text = str(reference) if isinstance(reference, str | Integral) else ""
    if not (match := re.fullmatch(r"(s)?#?([0-9]{1,18})", text.strip(), re.IGNORECASE)):
        raise InputError(f"{reference!r:.60} is neither an experiment, as in 12, nor a study: s12.")
    return Study if match[1] else Experiment, int(match[2])


def _build_search_params(text: str, filters: dict[str, Any]) -> dict[str, Any]:
    """A filter of None matches null. Omitting it would match everything."""
    ordering = filters.pop("ordering", None)
    encoded_filters = {name: "null" if value is None else value for name, value in filters.items()}
    return {"search": text or None, "ordering": ordering, **_build_query_params(encoded_filters)}


def _build_query_params(filters: dict[str, Any]) -> dict[str, Any]:
    """Convert keyword names to filters: `agent__alpha__gte` becomes `agent.alpha__gte`."""
    query = {}
    for name, value in filters.items():
        field, _, operator = name.rpartition("__")
        if operator not in ("in", "gt", "gte", "lt", "lte", "isnull"):
            field, operator = name, ""
        if hasattr(value, "tolist") or isinstance(value, range | set):
            value = value.tolist() if hasattr(value, "tolist") else list(value)
        if isinstance(value, list | tuple):
            value = ["null" if element is None else element for element in value]
            if operator == "in":
                if any("," in str(element) for element in value):
                    raise InputError(f"The values of {name} cannot hold commas. Use {field}=[…].")
                value = ",".join(map(str, value))
        if value in ([], ""):  # The lab would ignore it, and match everything.
            raise InputError(f"The filter {name} has no value.")
        query[field.replace("__", ".") + (operator and f"__{operator}")] = value
    return query
