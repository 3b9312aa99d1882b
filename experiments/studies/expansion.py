"""Expands a study's spec to those of its experiments, and tracks the source of each value."""

import itertools
import json
import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from agents.errors import FieldError, SpecError, join_path
from agents.learners import get_algorithms
from agents.validation import build_unknown_choice_error
from experiments.core.metadata import Metadata
from experiments.specs import ExperimentSpec
from experiments.studies.spec import MAX_EXPERIMENTS, StudySpec

VARIANT_KEY = "variant"  # The coordinate that holds a variant's name.
_SPEC_KEYS = [key for key in ExperimentSpec.model_fields if key not in Metadata.model_fields]
_NESTED_KEYS = ("environment", "agent", "evaluation")
_MAX_VALUE_LABEL_LENGTH, _MAX_OBJECT_LABEL_LENGTH = 60, 150  # Characters of a label.


class Assignment(NamedTuple):
    """One value of a spec, or of an object in it."""

    path: tuple[str, ...]
    value: Any
    source_path: str  # Its path in the study's spec.


class SpecLayer(NamedTuple):
    """The base, a variant, a value of the grid or a draw."""

    assignments: list[Assignment]
    coordinates: dict[str, Any]


@dataclass(frozen=True)
class StudyPoint:
    """One experiment of a study."""

    layers: Sequence[SpecLayer]

    @property
    def coordinates(self) -> dict[str, Any]:
        """The variant's name and the value of each varied path. All are short and scalar."""
        return {key: value for layer in self.layers for key, value in layer.coordinates.items()}

    def build_spec(self) -> dict[str, Any]:
        spec: dict[str, Any] = {}
        for layer in self.layers:
            for (key, *subpath), value, _ in self._select_assignments(layer):
                if subpath or value == {}:
                    nested = spec[key] if isinstance(spec.get(key), dict) else {}
                    spec[key] = nested | dict.fromkeys(subpath, value)
                else:
                    spec[key] = value
        return spec

    def _select_assignments(self, layer: SpecLayer) -> list[Assignment]:
        """The base's options carry over to another named environment, but its layout must not."""
        if layer is not self.layers[0]:
            return layer.assignments
        base_options = _get_environment_options([layer])
        overrides = _get_environment_options(self.layers[1:])
        if "name" in base_options and "name" in overrides:
            return [
                assignment
                for assignment in layer.assignments
                if assignment.path != ("environment", "version")
            ]
        is_replaced = "name" in overrides or overrides.get(
            "kind", base_options.get("kind")
        ) != base_options.get("kind")
        if is_replaced and base_options.keys() & {"name", "kind"}:
            return [
                assignment
                for assignment in layer.assignments
                if assignment.path[0] != "environment"
            ]
        return layer.assignments

    def locate_error(self, error: FieldError) -> FieldError:
        """Return `error` with its field translated to the path in the study's spec."""
        parts = tuple(error.field.split("."))
        source_path = join_path("base", error.field)
        for layer in self.layers:
            for path, _, assigned_path in layer.assignments:
                if parts[: len(path)] == path:
                    source_path = join_path(assigned_path, *parts[len(path) :])
        suffix = (
            f", in the experiment «{format_label(self.coordinates)}»" if self.coordinates else ""
        )
        return replace(error, field=source_path, message=error.message.rstrip(".") + suffix)


def format_label(coordinates: dict[str, Any]) -> str:
    """Return a label such as "growing, alpha=0.1, environment.seed=3"."""
    parts = [
        f"{path.removeprefix('agent.')}={value if isinstance(value, str) else json.dumps(value)}"
        for path, value in sorted(coordinates.items())
        if path != VARIANT_KEY
    ]
    return ", ".join(
        [str(coordinates[VARIANT_KEY]), *parts] if VARIANT_KEY in coordinates else parts
    )


def get_common_items(objects: Sequence[dict[str, Any]]) -> dict[str, Any]:
    first, *others = objects
    return {
        key: value
        for key, value in first.items()
        if all(key in other and other[key] == value for other in others)
    }


def drop_fixed_paths(coordinates: dict[str, Any], fixed: Container[str]) -> dict[str, Any]:
    """Drop the `fixed` paths from `coordinates`, unless that would leave none."""
    return {path: value for path, value in coordinates.items() if path not in fixed} or coordinates


def expand_study(study: StudySpec) -> Iterator[StudyPoint]:
    draws = _build_random_layers(study)
    count = math.prod(len(study.get_grid_values(path)) for path in study.grid)
    count *= (len(study.variants) or 1) * (len(draws) or 1)
    if count > MAX_EXPERIMENTS:
        allowed = f"at most {MAX_EXPERIMENTS:,}"
        raise SpecError(FieldError("", f"the study has {count:,} experiments", None, allowed))
    axes = [
        _build_variant_layers(study),
        *(_build_grid_layers(study, path) for path in study.grid),
        draws,
    ]
    axes = [axis for axis in axes if axis]
    _reject_overlaps(axes)
    base = _build_layer(study.base, "base", {})
    return (StudyPoint([base, *layers]) for layers in itertools.product(*axes))


def _build_variant_layers(study: StudySpec) -> list[SpecLayer]:
    return [
        _build_layer(changes, f"variants.{name}", {VARIANT_KEY: name})
        for name, changes in study.variants.items()
    ]


def _build_grid_layers(study: StudySpec, path: str) -> list[SpecLayer]:
    _parse_path(path, f"grid.{path}")
    values = study.get_grid_values(path)
    labels = _build_value_labels(values)
    seen = set()
    for index, label in enumerate(labels):
        if label in seen:
            raise SpecError(
                FieldError(f"grid.{path}.{index}", "is in the list twice", values[index])
            )
        seen.add(label)
    return [
        SpecLayer(_build_assignments(path, value, f"grid.{path}.{index}"), {path: labels[index]})
        for index, value in enumerate(values)
    ]


def _build_random_layers(study: StudySpec) -> list[SpecLayer]:
    if study.random is None:
        return []
    layers = [SpecLayer([], {}) for _ in range(study.random.draws)]
    for path in study.random.parameters:
        values = study.random.draw_values(path)
        for layer, value, label in zip(layers, values, _build_value_labels(values), strict=True):
            layer.assignments.extend(_build_assignments(path, value, f"random.parameters.{path}"))
            layer.coordinates[path] = label
    distinct: dict[tuple[Any, ...], SpecLayer] = {}
    for layer in layers:
        distinct.setdefault(tuple(layer.coordinates.values()), layer)
    for layer in distinct.values():
        _reject_duplicates(layer.assignments)
    return list(distinct.values())


def _build_value_labels(values: Sequence[Any]) -> list[Any]:
    """Label a number or a short text as itself, and a long value, such as a layout, "#1", "#2", …

    An object's label is its name and its distinguishing options: "sutton(slip=0.1)".
    """
    distinct = {id(value): value for value in values}  # A large choice may be drawn many times.
    objects = [value if isinstance(value, dict) else {} for value in distinct.values()]
    common = get_common_items(objects) if len(objects) > 1 else {}
    numbered: dict[str, str] = {}

    def shorten_value(value: Any, max_length: int = _MAX_VALUE_LABEL_LENGTH) -> Any:
        if isinstance(value, dict | list):
            value = json.dumps(value, ensure_ascii=False, sort_keys=True)
        if isinstance(value, str) and (len(value) > max_length or "\n" in value):
            return numbered.setdefault(value, f"#{len(numbered) + 1}")
        return value

    def format_value(value: Any) -> Any:
        if not isinstance(value, dict) or not value:
            return shorten_value(value)
        name_key = next((key for key in ("name", "algorithm", "kind") if key in value), "")
        rest = format_label(
            {key: shorten_value(value[key]) for key in sorted(value.keys() - {name_key, *common})}
        )
        name = str(shorten_value(value.get(name_key, "")))
        return shorten_value(
            f"{name}({rest})" if rest or not name else name, _MAX_OBJECT_LABEL_LENGTH
        )

    labels = {key: format_value(value) for key, value in distinct.items()}
    return [labels[id(value)] for value in values]


def _build_layer(
    changes: dict[str, Any], source_path: str, coordinates: dict[str, Any]
) -> SpecLayer:
    assignments = [
        assignment
        for path, value in changes.items()
        for assignment in _build_assignments(path, value, f"{source_path}.{path}")
    ]
    _reject_duplicates(assignments)
    return SpecLayer(assignments, coordinates)


def _build_assignments(dotted: str, value: Any, source_path: str) -> list[Assignment]:
    path = _parse_path(dotted, source_path)
    if dotted in _NESTED_KEYS and isinstance(value, dict):
        if len(value) > 100:
            raise SpecError(FieldError(source_path, "has too many keys"))
        if value:
            return [
                Assignment((*path, key), item, f"{source_path}.{key}")
                for key, item in value.items()
            ]
    return [Assignment(path, value, source_path)]


def _parse_path(dotted: str, source_path: str) -> tuple[str, ...]:
    path = tuple(dotted.split("."))
    if path[0] in Metadata.model_fields:
        raise SpecError(FieldError(source_path, "belongs at the top of the study"))
    if path[0] not in _SPEC_KEYS:
        if any(
            dotted in algorithm.parameters.model_fields for algorithm in get_algorithms().values()
        ):
            raise SpecError(FieldError(source_path, f"unknown key; did you mean 'agent.{dotted}'?"))
        error = build_unknown_choice_error(source_path, path[0], _SPEC_KEYS, "key")
        raise SpecError(replace(error, allowed=f"{error.allowed}, or a path such as agent.alpha"))
    if len(path) > (2 if path[0] in _NESTED_KEYS else 1):
        raise SpecError(FieldError(source_path, "reaches inside a value; give the whole value"))
    return path


def _reject_duplicates(assignments: Sequence[Assignment]) -> None:
    _reject_overlaps([[SpecLayer([assignment], {})] for assignment in assignments])


def _reject_overlaps(axes: Sequence[Sequence[SpecLayer]]) -> None:
    """Reject two `axes` that set the same path, since one of them would have no effect."""
    sources: dict[tuple[str, ...], str] = {}
    parent_sources: dict[tuple[str, ...], str] = {}
    for axis in axes:
        axis_sources = {
            path: source_path
            for layer in axis
            for path, value, source_path in layer.assignments
            if value != {}
        }
        for path, source_path in axis_sources.items():
            # `evaluation: null` and `evaluation.every` overlap too.
            if other := sources.get(path) or sources.get(path[:1]) or parent_sources.get(path):
                raise SpecError(FieldError(source_path, f"is also set by {other}"))
        sources |= axis_sources
        parent_sources |= {path[:1]: source_path for path, source_path in axis_sources.items()}


def _get_environment_options(layers: Sequence[SpecLayer]) -> dict[str, Any]:
    assignments = (assignment for layer in layers for assignment in layer.assignments)
    return {
        assignment.path[-1]: assignment.value
        for assignment in assignments
        if assignment.path[0] == "environment"
    }
