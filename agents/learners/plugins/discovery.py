"""Loads the learners of installed packages, and records the reason for any that is broken."""

import logging
import os
import traceback
from collections.abc import Collection, Iterator
from contextlib import suppress
from importlib.metadata import EntryPoint, entry_points
from typing import Any, NamedTuple, NoReturn

from agents.learners.base import Learner
from agents.learners.plugins import probe, rules, sources
from agents.learners.plugins.evaluation import find_evaluation_error
from agents.validation import compute_content_hash

ENTRY_POINT_GROUP = "argand.learners"

logger = logging.getLogger(__name__)


class LoadedPlugin(NamedTuple):
    learner: type[Learner]
    source: str
    revision: str
    module_texts: dict[str, str]
    evaluation_error: str | None


class BrokenPlugin(NamedTuple):
    name: str
    source: str
    reason: str

    def __str__(self) -> str:
        return f"the plug-in {self.name} of {self.source} cannot be used: {self.reason}"


def discover_plugins(
    builtin_names: Collection[str], import_timeout: float = 0
) -> Iterator[LoadedPlugin | BrokenPlugin]:
    """With an `import_timeout`, each plug-in is first imported in a child process."""
    plugin_entry_points = sorted(
        entry_points(group=ENTRY_POINT_GROUP),
        key=lambda entry_point: (entry_point.name, _format_distribution(entry_point)),
    )
    packages = {_get_package(entry_point) for entry_point in plugin_entry_points}
    import_failures = probe.find_import_failures(
        set(map(_get_module, plugin_entry_points)), import_timeout
    )
    owners = [(name, "Argand") for name in builtin_names] + [
        (p.name, _format_distribution(p)) for p in plugin_entry_points
    ]
    for entry_point in plugin_entry_points:
        # Both plug-ins with one name are rejected; otherwise the installation order would decide.
        conflicts = [
            owner
            for owner in owners
            if _normalize_name(owner[0]) == _normalize_name(entry_point.name)
        ]
        conflicts.remove((entry_point.name, _format_distribution(entry_point)))
        try:
            if conflicts:
                raise _InvalidPluginError("its name clashes with {} of {}".format(*conflicts[0]))
            if cause := import_failures.get(_get_module(entry_point)):
                raise _InvalidPluginError(cause)
            yield _load_plugin(entry_point, packages)
        except (Exception, SystemExit) as error:
            reason = (
                str(error)
                if isinstance(error, _InvalidPluginError)
                else format_error(error, packages)
            )
            broken = BrokenPlugin(entry_point.name, _format_distribution(entry_point), reason)
            logger.warning("Warning: %s", broken)
            yield broken


def probe_module(module: str, timeout: float) -> NoReturn:
    """The child process of `probe`: load the plug-ins of `module`, and exit."""
    plugin_entry_points = entry_points(group=ENTRY_POINT_GROUP)
    probe.start_timer(timeout)
    for entry_point in plugin_entry_points:
        if _get_module(entry_point) == module:
            with suppress(Exception, SystemExit):
                _load_plugin(entry_point, set(map(_get_package, plugin_entry_points)))
    os._exit(probe.SUCCESS_EXIT_CODE)  # Without waiting for threads that the plug-in started.


def format_error(error: BaseException, packages: Collection[str]) -> str:
    """Format `error` in one line, with the last traceback frame that is in `packages`."""
    location = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        module = frame.f_globals.get("__name__", "")
        if sources.get_top_level_package(module) in packages:
            location = f" ({module}, line {line})"
    return " ".join(f"{type(error).__name__}: {error}".split())[:500] + location


class _InvalidPluginError(Exception):
    pass


def _load_plugin(entry_point: EntryPoint, packages: Collection[str]) -> LoadedPlugin:
    assert entry_point.dist
    texts = sources.snapshot_sources(_get_package(entry_point), entry_point.dist, packages)
    learner: Any = entry_point.load()
    if errors := list(rules.find_declaration_errors(entry_point.name, learner)):
        raise _InvalidPluginError("; ".join(errors))
    if not texts:
        raise _InvalidPluginError(
            "its Python source is not installed as files, so it has no revision"
        )
    # One that extends a built-in learner changes with it.
    inherited = [vars(base).get("revision") for base in learner.__mro__]
    identity = [
        entry_point.module,
        entry_point.attr,
        texts,
        [str(base_revision) for base_revision in inherited if base_revision],
    ]
    revision = compute_content_hash(identity)[:12]
    return LoadedPlugin(
        learner, _format_distribution(entry_point), revision, texts, find_evaluation_error(learner)
    )


def _get_package(entry_point: EntryPoint) -> str:
    return sources.get_top_level_package(_get_module(entry_point))


def _get_module(entry_point: EntryPoint) -> str:
    return entry_point.value.partition(":")[0].strip()


def _format_distribution(entry_point: EntryPoint) -> str:
    assert entry_point.dist
    return f"{entry_point.dist.name} {entry_point.dist.version}"


def _normalize_name(name: str) -> str:
    """Remove underscores, as the component names in the OpenAPI schema do."""
    return name.replace("_", "")
