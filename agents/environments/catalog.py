"""Resolve the `environment` of a request to a validated, compiled Environment."""

import re
from collections.abc import Callable
from typing import Any

from agents.environments.base import Environment
from agents.environments.builtin import BUILTIN_ENVIRONMENTS
from agents.environments.classics import LoadUnload, TMaze
from agents.environments.maze.generator import GeneratedMaze
from agents.environments.maze.grid_world import Maze
from agents.environments.pomdp import Pomdp
from agents.environments.table import Table
from agents.errors import FieldError, SpecError
from agents.validation import NULL_VALUE_MESSAGE, build_unknown_choice_error, parse_model

ENVIRONMENT_KINDS: dict[str, type[Environment]] = {
    kind.model_fields["kind"].default: kind
    for kind in (Maze, GeneratedMaze, Table, Pomdp, TMaze, LoadUnload)
}
MAX_VERSION = 2**31 - 1
STORABLE_NAME_PATTERN = re.compile(r"[^\x00\ud800-\udfff]{1,200}")

SavedEnvironmentLookup = Callable[[str, int | None], dict[str, Any] | None]


def resolve(data: Any, saved: SavedEnvironmentLookup | None = None) -> Environment:
    """Return the environment that `data` defines, or raise SpecError.

    `data` is a complete definition with a `kind`, or a `name` with options that override that
    environment's. `saved(name, version)` looks up a name that is not built in.
    """
    if not isinstance(data, dict) or not data.keys() & {"name", "kind"}:
        example = '{"name": "aliased-25"} or {"kind": "maze", "layout": "S.G"}'
        raise SpecError(FieldError("", "should be an object with a name or a kind", None, example))
    for key in ("name", "kind"):
        if key in data and data[key] is None:
            raise SpecError(FieldError(key, NULL_VALUE_MESSAGE))
    if "name" in data:
        options = dict(data)
        named_definition = _get_named_definition(
            options.pop("name"), options.pop("version", None), saved
        )
        if options.get("kind", named_definition["kind"]) != named_definition["kind"]:
            message = "differs from the named environment's: give a name or a kind, not both"
            raise SpecError(FieldError("kind", message, None, named_definition["kind"]))
        data = named_definition | options
    kind = data["kind"]
    if not isinstance(kind, str):
        raise SpecError(FieldError("kind", "should be text", None, ", ".join(ENVIRONMENT_KINDS)))
    if kind not in ENVIRONMENT_KINDS:
        raise SpecError(build_unknown_choice_error("kind", kind, list(ENVIRONMENT_KINDS), "kind"))
    environment = parse_model(ENVIRONMENT_KINDS[kind], data)
    _ = environment.model
    return environment


def _get_named_definition(
    name: Any, version: Any, saved: SavedEnvironmentLookup | None
) -> dict[str, Any]:
    if not isinstance(name, str):
        raise SpecError(FieldError("name", "should be text", None, ", ".join(BUILTIN_ENVIRONMENTS)))
    if name in BUILTIN_ENVIRONMENTS:
        if version is not None:
            raise SpecError(FieldError("version", "a built-in environment has no versions"))
        return BUILTIN_ENVIRONMENTS[name].definition
    if version is not None:
        if type(version) not in (int, float) or not 1 <= version <= MAX_VERSION or version % 1:
            raise SpecError(FieldError("version", "is not a version", None, "an integer ≥ 1"))
        version = int(version)
    if saved and STORABLE_NAME_PATTERN.fullmatch(name):
        if definition := saved(name, version):
            return definition
        if version is not None and saved(name, None):
            raise SpecError(FieldError("version", f"{name!r} has no such version", version))
    raise SpecError(
        build_unknown_choice_error("name", name, list(BUILTIN_ENVIRONMENTS), "environment")
    )
