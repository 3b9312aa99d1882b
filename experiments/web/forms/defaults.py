"""Reduces a stored spec to the values that a form has to state.

The rest stay blank, so they follow the learner and the environment when the user changes those.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from agents.environments import ENVIRONMENT_KINDS
from agents.errors import SpecError
from agents.learners import get_algorithms
from experiments import specs
from experiments.catalog.resolver import resolve_environment, resolve_environment_spec
from experiments.web.forms.fields import FormField, build_fields

ENVIRONMENT_SELECTORS = ("environment.name", "environment.version", "environment.kind")

FlatSpec = dict[str, Any]  # The values of a spec by dotted path, such as `agent.alpha`.


def flatten_spec(spec: Mapping[str, Any]) -> FlatSpec:
    settings: FlatSpec = {}
    for key, value in spec.items():
        if key in ("environment", "agent", "evaluation") and isinstance(value, dict) and value:
            settings |= {f"{key}.{name}": item for name, item in value.items()}
        else:
            settings[key] = value
    return settings


def unflatten_spec(settings: FlatSpec) -> dict[str, Any]:
    spec: dict[str, Any] = {}
    for path, value in settings.items():
        parent, _, key = path.rpartition(".")
        (spec.setdefault(parent, {}) if parent else spec)[key] = value
    return spec


def omit_defaults(spec: dict[str, Any]) -> dict[str, Any]:
    """Return an experiment's `spec` less each value that resolves the same when left out."""
    try:
        environment = resolve_environment_spec(spec["environment"])
    except SpecError:
        return spec
    fields = build_fields(specs.ExperimentSpec)
    if algorithm := get_algorithms().get(spec["agent"]["algorithm"]):
        fields += build_fields(algorithm.parameters, "agent", exclude=["algorithm"])
    validate = partial(specs.validate_submission, environment_resolver=lambda _: environment)
    reduced = _omit_redundant(
        spec, fields, lambda candidate: validate(candidate).build_resolved_spec()
    )
    return reduced | {"environment": omit_environment_defaults(spec["environment"])}


def omit_environment_defaults(environment: dict[str, Any]) -> dict[str, Any]:
    """Return `environment` less each option that its kind or its name already implies."""
    if "name" not in environment:
        base = {"kind": environment["kind"]}
    else:
        try:
            reference = {key: environment.get(key) for key in ("name", "version")}
            base = resolve_environment(reference).definition()
        except SpecError:
            return environment
    fields = build_fields(ENVIRONMENT_KINDS[base["kind"]], "environment", exclude=["kind"])
    for field in fields:
        field.default = base.get(field.key, field.default)
    return _omit_redundant(
        {"environment": environment},
        fields,
        lambda candidate: resolve_environment(candidate["environment"]).digest,
    )["environment"]


def _omit_redundant(
    spec: dict[str, Any], fields: list[FormField], resolve: Callable[[dict[str, Any]], object]
) -> dict[str, Any]:
    """Omit the static defaults, then each automatic value, while `resolve(spec)` is unchanged."""
    settings = flatten_spec(spec)
    fields = [field for field in fields if field.name in settings]
    static_paths = {
        field.name
        for field in fields
        if not field.is_automatic and settings[field.name] == field.default
    }
    try:
        expected = resolve(spec)
    except SpecError:
        return spec
    for paths in (static_paths, *({field.name} for field in fields if field.is_automatic)):
        reduced = {path: value for path, value in settings.items() if path not in paths}
        with suppress(SpecError):
            if paths and resolve(unflatten_spec(reduced)) == expected:
                settings = reduced
    return unflatten_spec(settings)
