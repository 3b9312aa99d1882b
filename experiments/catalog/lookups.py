"""The algorithms and environments that an experiment can name."""

import threading
from datetime import datetime
from typing import Any

from cachetools import LRUCache, cached

from agents.environments import (
    BUILTIN_ENVIRONMENTS,
    Environment,
    analyse,
    describe_grid,
    parse_environment_file,
    resolve,
)
from agents.environments.catalog import STORABLE_NAME_PATTERN
from agents.errors import SpecError
from agents.learners import Algorithm, get_algorithms
from agents.validation import get_json_schema
from experiments.catalog.stored_environments import load_stored_environment
from experiments.core.base_schemas import ResponseModel
from experiments.core.errors import NotFoundError
from experiments.models import SavedEnvironment


class AlgorithmResponse(ResponseModel):
    name: str
    description: str
    revision: str
    """The same revision gives bitwise identical results for the same spec."""
    source: str
    """The distribution that holds it, and its version."""
    columns: list[str]
    """The custom metrics that it records per episode, besides steps and return."""
    parameters: dict[str, Any]
    """The JSON schema of the spec's `agent`."""


class EnvironmentEntry(ResponseModel):
    name: str
    description: str
    kind: str
    built_in: bool
    owner: str | None = None
    version: int | None = None
    """Counts from 1. A built-in environment has none."""
    created_at: datetime | None = None
    """When this version was saved."""


class EnvironmentVersion(ResponseModel):
    version: int
    digest: str
    author: str
    created_at: datetime


class EnvironmentAnalysisResponse(ResponseModel):
    digest: str
    """The hash of the definition, which experiments record as `environment_digest`."""
    definition: dict[str, Any]
    """The complete definition, with defaults filled in."""
    picture: dict[str, Any] | None
    """A maze's `rows`, `columns`, and the `cells` that are not wall."""
    analysis: dict[str, Any]
    """Sizes, the objective, the random and the fully observed policy's results, and aliasing."""


class EnvironmentResponse(EnvironmentAnalysisResponse, EnvironmentEntry):
    versions: list[EnvironmentVersion]


def list_algorithms() -> list[AlgorithmResponse]:
    return [_serialize_algorithm(algorithm) for algorithm in get_algorithms().values()]


def get_algorithm_details(name: str) -> AlgorithmResponse:
    if name not in get_algorithms():
        raise NotFoundError(f"There is no algorithm {name!r}.")
    return _serialize_algorithm(get_algorithms()[name])


def list_environments() -> list[EnvironmentEntry]:
    """Return the built-in environments, then the latest version of every saved one, by name."""
    latest = SavedEnvironment.objects.select_related("owner").order_by("name", "-version")
    return [
        *map(_serialize_builtin_entry, BUILTIN_ENVIRONMENTS),
        *map(_serialize_saved_entry, latest.distinct("name")),
    ]


def get_environment_details(
    name: str, version: int | None = None, horizon: int | None = None
) -> EnvironmentResponse:
    if name in BUILTIN_ENVIRONMENTS and version is None:
        entry, environment, versions = _serialize_builtin_entry(name), resolve({"name": name}), []
    else:
        saved = get_saved_environment(name, version)
        entry, environment = _serialize_saved_entry(saved), load_stored_environment(saved.stored_id)
        versions = _list_versions(name)
    analysis = build_environment_analysis(environment, horizon)
    return EnvironmentResponse(**dict(entry), **dict(analysis), versions=versions)


def get_saved_environment(name: str, version: int | None = None) -> SavedEnvironment:
    saved = (
        SavedEnvironment.objects.find_version(name, version)
        if STORABLE_NAME_PATTERN.fullmatch(name)
        else None
    )
    if saved is None:
        subject = "environment" if version is None else f"version {version} of"
        raise NotFoundError(f"There is no {subject} {name!r}.")
    return saved


def parse_uploaded_environment(
    filename: str, content: bytes, options: dict[str, Any]
) -> dict[str, Any]:
    """Return the `environment` spec that a maze, .POMDP or JSON file defines."""
    try:
        return parse_environment_file(filename, content, options)
    except SpecError as error:
        raise error.prefix_fields("file") from None


def build_environment_analysis(
    environment: Environment, horizon: int | None = None
) -> EnvironmentAnalysisResponse:
    return EnvironmentAnalysisResponse(
        digest=environment.digest,
        definition=environment.definition(),
        picture=describe_grid(environment),
        analysis=_analyze_cached(environment, horizon),
    )


# The largest environments take seconds.
_analyze_cached = cached(
    LRUCache(200),
    key=lambda environment, horizon: (environment.digest, horizon),
    lock=threading.Lock(),
)(analyse)


def _serialize_algorithm(algorithm: Algorithm) -> AlgorithmResponse:
    return AlgorithmResponse(
        name=algorithm.name,
        description=algorithm.description,
        revision=algorithm.revision,
        source=algorithm.source,
        columns=list(algorithm.columns),
        parameters=get_json_schema(algorithm.parameters),
    )


def _serialize_builtin_entry(name: str) -> EnvironmentEntry:
    built_in = BUILTIN_ENVIRONMENTS[name]
    return EnvironmentEntry(
        name=name, description=built_in.description, kind=built_in.definition["kind"], built_in=True
    )


def _serialize_saved_entry(saved: SavedEnvironment) -> EnvironmentEntry:
    return EnvironmentEntry(
        name=saved.name,
        description=saved.description,
        kind=saved.kind,
        built_in=False,
        owner=saved.owner.username,
        version=saved.version,
        created_at=saved.created_at,
    )


def _list_versions(name: str) -> list[EnvironmentVersion]:
    return [
        EnvironmentVersion(
            version=saved.version,
            digest=saved.stored_id,
            author=saved.author.username,
            created_at=saved.created_at,
        )
        for saved in SavedEnvironment.objects.filter(name=name)
        .select_related("author")
        .order_by("version")
    ]
