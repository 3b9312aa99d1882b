"""The form of a study: an experiment's form for the base, and a row for each varied parameter."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from agents.errors import FieldError, SpecError
from agents.validation import parse_model
from experiments.core import json_input
from experiments.core.metadata import Metadata
from experiments.studies.expansion import expand_study
from experiments.studies.spec import MAX_PARAMETERS, RandomSearch, Sampler, StudySpec
from experiments.web.forms.base import ExperimentForm
from experiments.web.forms.defaults import flatten_spec
from experiments.web.forms.fields import (
    ABSENT,
    FormField,
    build_fields,
    parse_comma_list,
    parse_scalar,
)

AXIS_MODES = {
    "grid": "each of",
    "span": "each integer from, to",
    **{name: f"drawn: {name.replace('_', '-')}" for name in Sampler.model_fields},
}
_DEFAULT_DRAW_COUNT = 20


class _BaseValue(str):
    """A marker that shows, in an expanded spec, which values came from the study's base."""


@dataclass
class Axis:
    path: str
    mode: str
    values: FormField

    @classmethod
    def from_row(cls, index: int, path: str = "", mode: str = "grid", text: str = "") -> Axis:
        return cls(
            path.strip(),
            mode,
            FormField(f"values-{index}", [], text=text, label=path.strip() or "row"),
        )

    @property
    def is_random(self) -> bool:
        return self.mode not in ("grid", "span")

    @property
    def spec_path(self) -> str:
        """The path of this axis in the study's spec."""
        return f"{'random.parameters' if self.is_random else 'grid'}.{self.path}"

    def parse_axis(self) -> Any:
        """Parse the values, which are comma-separated or a JSON list."""
        text = self.values.text.strip()
        json_input.check_storable(text)
        if text.startswith(("[", "{")):
            values = json_input.load_json(text if text[0] == "[" else f"[{text}]")
        else:
            values = list(map(parse_scalar, parse_comma_list(text)))
        if not self.path or not values:
            raise SpecError(FieldError("", "needs a parameter and its values, such as 0.1, 0.25"))
        if self.mode == "span":
            if len(values) != 2:
                raise SpecError(FieldError("", "takes two integers: the first and the last"))
            return dict(zip(("first", "last"), values, strict=True))
        return {self.mode: values} if self.is_random else values


class StudyForm(ExperimentForm):
    axis_modes = AXIS_MODES

    def build_sections(self, initial: Mapping[str, Any]) -> None:
        super().build_sections(initial)
        (variants,) = build_fields(StudySpec, only=["variants"])
        variants.default = ABSENT
        self.variants = self.add_section(
            [variants], {"variants": initial.get("variants") or ABSENT}
        )
        excluded = [*Metadata.model_fields, "base", "variants", "grid", "random"]
        self.options = self.add_section(build_fields(StudySpec, exclude=excluded), initial)
        draws = {"draws": _DEFAULT_DRAW_COUNT} | (initial.get("random") or {})
        self.draws = self.add_section(
            build_fields(RandomSearch, "random", exclude=["parameters"]), draws
        )
        for field in self.draws.fields:
            field.label = field.name
            # A draft that was transferred from the experiment form has no such input.
            if self.post_data is not None and field.name not in self.post_data:
                field.set_value(draws.get(field.key, ABSENT))
        rows = list(
            _generate_spec_rows(initial)
            if self.post_data is None
            else _parse_posted_rows(self.post_data)
        )
        rows += [()] * max(1, 2 - len(rows))
        self.axes = [Axis.from_row(index, *row) for index, row in enumerate(rows)]

    def build_body(self) -> dict[str, Any]:
        grid: dict[str, Any] = {}
        samplers: dict[str, Any] = {}
        for axis in self.used_axes:
            try:
                if axis.path in grid | samplers:
                    raise SpecError(FieldError("", "is in two rows"))
                (samplers if axis.is_random else grid)[axis.path] = axis.parse_axis()
            except SpecError as error:
                self.errors += error.prefix_fields(axis.spec_path).problems
        return {
            **self.metadata.parse_values(self.errors),
            "base": self.build_experiment_spec(),
            **self.variants.parse_values(self.errors),
            **self.options.parse_values(self.errors),
            **({"grid": grid} if grid else {}),
            **(
                {"random": {**self.draws.parse_values(self.errors), "parameters": samplers}}
                if samplers
                else {}
            ),
        }

    def mark_overridden_fields(self) -> None:
        """Set `is_overridden` on each field of the base that reaches no experiment."""
        sections = (self.environment, self.agent, self.budget, self.evaluation)
        fields = {field.name: field for section in sections for field in section.fields}
        fields["agent.algorithm"] = self.agent.selector
        base: dict[str, Any] = dict.fromkeys(fields, _BaseValue())
        for key, value in self.environment.selection.items():
            base[f"environment.{key}"] = _BaseValue(value)
        fields[f"environment.{next(iter(self.environment.selection))}"] = self.environment.selector
        unused_paths = set(fields)
        with suppress(SpecError):
            study = parse_model(StudySpec, self.body).model_copy(update={"base": base})
            for point in expand_study(study):
                settings = flatten_spec(point.build_spec())
                unused_paths = {
                    path for path in unused_paths if not isinstance(settings.get(path), _BaseValue)
                }
            for path in unused_paths:
                fields[path].is_overridden = True

    @property
    def used_axes(self) -> list[Axis]:
        return [axis for axis in self.axes if axis.path or axis.values.text.strip()]

    def map_error_to_input(self, error: FieldError) -> FieldError:
        for axis in reversed(self.used_axes):
            if f"{error.field}.".startswith(f"{axis.spec_path}."):
                return replace(error, field=axis.values.name)
        return replace(error, field=error.field.removeprefix("base."))

    @property
    def fields(self) -> list[FormField]:
        return [*super().fields, *(axis.values for axis in self.axes)]


def _parse_posted_rows(post_data: Mapping[str, str]) -> Iterator[tuple[str, ...]]:
    """Return the rows of `post_data` without trailing blank rows: the form always adds one."""
    rows = [
        tuple(post_data.get(f"{part}-{index}", "") for part in ("path", "mode", "values"))
        for index in range(2 * MAX_PARAMETERS)
        if f"path-{index}" in post_data
    ]
    while rows and not (rows[-1][0] or rows[-1][2]):
        rows.pop()
    return iter(rows)


def _generate_spec_rows(initial: Mapping[str, Any]) -> Iterator[tuple[str, ...]]:
    for path, values in initial.get("grid", {}).items():
        if isinstance(values, dict):
            yield path, "span", _format_values([values["first"], values["last"]])
        else:
            yield path, "grid", _format_values(values)
    for path, distribution in (initial.get("random") or {}).get("parameters", {}).items():
        yield from (
            (path, mode, _format_values(values)) for mode, values in distribution.items() if values
        )


def _format_values(values: list[Any]) -> str:
    text = json.dumps(values, ensure_ascii=False)
    return text if any(isinstance(value, str | list | dict) for value in values) else text[1:-1]
