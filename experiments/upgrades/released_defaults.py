"""Writes the first release's behaviour into the specs that it stored, as explicit options.

Migration 0007 and the import of version 1 archives both use this, so it must stay frozen: it works
on plain JSON, and imports nothing that a later release could change.
"""

from collections.abc import Collection, Iterable
from copy import deepcopy
from typing import Any

type Json = dict[str, Any]

_MAX_STEPS = 50_000
# `gamma` needs no entry: with a discount of 1, it keeps the learner's own default.
_AGENT_DEFAULTS = {"reward_scale": 1.0, "reward_offset": 0.0}
_ENVIRONMENT_DEFAULTS = {"discount": 1.0}
_DEFAULTS_BY_KIND: dict[str, Json] = {
    "table": {"allow_unreachable_rewards": True},
    "pomdp": {
        "allow_unreachable_rewards": True,
        "first_observation": False,
        "end_in_absorbing_states": False,
    },
}


def upgrade_agent(agent: Json) -> Json:
    return _add_missing(agent, _AGENT_DEFAULTS)


def upgrade_environment(environment: Json, kind: Any) -> Json:
    """`environment` is a whole definition, or the options of a named environment of this `kind`."""
    return _add_missing(environment, _get_environment_defaults(kind))


def upgrade_experiment_spec(spec: Json, environment_kind: str) -> Json:
    return spec | {
        "agent": upgrade_agent(spec["agent"]),
        "environment": upgrade_environment(spec["environment"], environment_kind),
    }


def upgrade_study_spec(
    spec: Json, saved_versions: Iterable[tuple[str, int]], agents: Collection[Json]
) -> Json:
    """`saved_versions` has the name and version of each experiment's saved environment, and
    `agents` the experiments' agent specs before their upgrade."""
    spec = deepcopy(spec)
    base = spec.setdefault("base", {})
    base.setdefault("max_steps", _MAX_STEPS)
    _add_agent_defaults(spec, agents)
    _add_environment_defaults(spec)
    # A name without a version meant the latest, so the greatest that the study has.
    if versions := dict(sorted(saved_versions)):
        spec.setdefault("environment_versions", versions)
    return spec


def _add_agent_defaults(spec: Json, agents: Collection[Json]) -> None:
    """A plug-in that already had a parameter of the same name keeps its own default.

    The others then get theirs in a variant or in a value of the `agent` axis. An `agent.algorithm`
    axis has no layer for one algorithm alone, so its algorithms get none.
    """
    base, variants = spec["base"], list(spec.get("variants", {}).values())
    is_set_by_variants = any("algorithm" in _get_options(layer, "agent") for layer in variants)
    algorithm_layers = variants if is_set_by_variants else _get_axis_layers(spec, "agent")
    for key, value in _AGENT_DEFAULTS.items():
        plugin_names = [agent.get("algorithm") for agent in agents if key in agent]
        if not plugin_names:
            _add_to_layer(base, "agent", {key: value})
        elif "agent.algorithm" not in _get_axes(spec):
            for layer in algorithm_layers:
                options = _get_options(base, "agent") | _get_options(layer, "agent")
                if options.get("algorithm") not in plugin_names:
                    _add_to_layer(layer, "agent", {key: value})


def _add_environment_defaults(spec: Json) -> None:
    """Add them wherever `spec` selects an environment, since the base's may not carry over.

    A named environment needs only the discount: a saved one has the other defaults in its
    definition, and the built-in ones have not changed them.
    """
    base, axes = spec["base"], _get_axes(spec)
    if "environment.kind" in axes or (
        "environment.name" in axes and "kind" in _get_options(base, "environment")
    ):
        # These axes discard the base's environment, so only another axis reaches every experiment.
        kinds = axes.get("environment.kind")
        kind = kinds[0] if isinstance(kinds, list) and len(kinds) == 1 else None
        for key, value in _get_environment_defaults(kind).items():
            spec.setdefault("grid", {}).setdefault(f"environment.{key}", [value])
        return
    if "environment.name" in axes:
        _add_to_layer(base, "environment", _ENVIRONMENT_DEFAULTS)
        return
    for layer in (base, *spec.get("variants", {}).values(), *_get_axis_layers(spec, "environment")):
        options = _get_options(layer, "environment")
        if options.keys() & {"name", "kind"}:
            kind = None if "name" in options else options["kind"]
            _add_to_layer(layer, "environment", _get_environment_defaults(kind))


def _get_axes(spec: Json) -> Json:
    """Return the values of each path in the grid, and the choices of each random one."""
    samplers = (spec.get("random") or {}).get("parameters", {})
    return spec.get("grid", {}) | {path: axis.get("choice") for path, axis in samplers.items()}


def _get_axis_layers(spec: Json, path: str) -> list[Json]:
    values = _get_axes(spec).get(path)
    return [{path: value} for value in values] if isinstance(values, list) else []


def _get_environment_defaults(kind: Any) -> Json:
    return _ENVIRONMENT_DEFAULTS | _DEFAULTS_BY_KIND.get(str(kind), {})


def _get_options(layer: Json, parent_key: str) -> Json:
    """Return what `layer` sets under `parent_key`, as a nested object or by dotted paths."""
    prefix, nested = f"{parent_key}.", layer.get(parent_key)
    dotted = {path.removeprefix(prefix): layer[path] for path in layer if path.startswith(prefix)}
    return dotted | (nested if isinstance(nested, dict) else {})


def _add_to_layer(layer: Json, parent_key: str, defaults: Json) -> None:
    options = _get_options(layer, parent_key)
    if not isinstance(layer.get(parent_key), dict):
        layer[parent_key] = {}
    layer[parent_key].update({key: defaults[key] for key in defaults if key not in options})


def _add_missing(options: Json, defaults: Json) -> Json:
    return options | {key: value for key, value in defaults.items() if key not in options}
