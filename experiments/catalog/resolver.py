"""Resolves the `environment` of a request: inline, or built-in or saved with options."""

from typing import Any, NamedTuple

from agents.environments import Environment, resolve
from agents.errors import SpecError
from experiments.models import SavedEnvironment


class ResolvedEnvironment(NamedTuple):
    environment: Environment
    spec: dict[
        str, Any
    ]  # With defaults, but without the large fields, which are stored separately.


def resolve_environment_spec(data: Any) -> ResolvedEnvironment:
    """Resolve `data`, and pin the name of a saved environment to its current version."""
    pinned_fields = {}

    def find_saved_definition(name: str, version: int | None) -> dict[str, Any] | None:
        if saved := SavedEnvironment.objects.find_version(name, version):
            pinned_fields["version"] = saved.version
        return saved.stored.definition if saved else None

    environment = resolve(data, find_saved_definition)
    options = omit_large_fields(environment.definition())
    if "name" in data:
        del options["kind"]
        options = {**data, **options, **pinned_fields}
    return ResolvedEnvironment(environment, options)


def resolve_environment(data: Any) -> Environment:
    """Resolve `data`, and report errors under the request's field `environment`."""
    try:
        return resolve_environment_spec(data).environment
    except SpecError as error:
        raise error.prefix_fields("environment") from None


def omit_large_fields(definition: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in definition.items()
        if key not in ("layout", "text") and not isinstance(value, list | dict)
    }
