"""User actions through each interface. Placeholders name attributes of the `Workload`."""

import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.labs import Spec
from benchmarks.width.baselines import TimedFunction
from benchmarks.width.measurement import Action
from benchmarks.width.server import fetch_and_discard
from benchmarks.width.workload import Workload
from experiments.models import Job
from tests.support.lab import Lab


def clear_caches(workload: Workload) -> None:
    workload.server.clear_caches()


def delete_jobs(workload: Workload) -> None:
    Job.objects.all().delete()


def make_get_action(
    name: str, url_template: str, reset: Callable[[Workload], object] = clear_caches
) -> Action:
    """An uncached GET of the API, or of a page if `url_template` starts with a slash."""

    def prepare(workload: Workload) -> TimedFunction:
        http = workload.server.browser if url_template.startswith("/") else workload.server.api
        path = url_template.format_map(workload)
        reset(workload)
        return partial(fetch_and_discard, http, path)

    return Action(name, prepare, reset)


def make_cached_get_action(name: str, url_template: str) -> Action:
    def prepare(workload: Workload) -> TimedFunction:
        fetch = partial(fetch_and_discard, workload.server.api, url_template.format_map(workload))
        fetch()
        return fetch

    return Action(name, prepare)


def make_concurrent_action(name: str, url_templates: list[str], threads: int = 32) -> Action:
    def fetch_all(workload: Workload, paths: list[str]) -> None:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(partial(fetch_and_discard, workload.server.api), paths))

    def prepare(workload: Workload) -> TimedFunction:
        return partial(
            fetch_all, workload, [template.format_map(workload) for template in url_templates]
        )

    return Action(name, prepare, clear_caches, needs_warm_up=False)


def make_post_action(
    name: str,
    url_template: str,
    build_body: Callable[[Workload], Spec],
    reset: Callable[[Workload], Any] = clear_caches,
) -> Action:
    return Action(
        name,
        lambda workload: partial(
            workload.server.post, url_template.format_map(workload), build_body(workload)
        ),
        reset,
    )


def make_library_action(
    name: str, get_target: Callable[[Workload], Any], call: Callable[[Any], object]
) -> Action:
    return Action(
        f"library: {name}", lambda workload: partial(call, get_target(workload)), clear_caches
    )


def make_command_action(name: str, command_template: str) -> Action:
    def prepare(workload: Workload) -> TimedFunction:
        return partial(
            workload.server.run_python,
            "-m",
            "argand",
            *command_template.format_map(workload).split(),
        )

    return Action(f"command: {name}", prepare, clear_caches)


def make_archive_getter(resource_template: str) -> Callable[[Workload], Path]:
    """Return a function that gets the resource's archive, exporting it only if it is missing."""

    def get_archive(workload: Workload) -> Path:
        path = _get_archive_path(workload, resource_template)
        return (
            path if path.exists() else make_export_action("", resource_template).prepare(workload)()
        )

    return get_archive


def make_export_action(name: str, resource_template: str) -> Action:
    def prepare(workload: Workload) -> Callable[[], Path]:
        url = f"{resource_template.format_map(workload)}/archive.zip"
        return partial(
            workload.download_file, url, _get_archive_path(workload, resource_template).name
        )

    return Action(name, prepare)


def _get_archive_path(workload: Workload, resource_template: str) -> Path:
    return (
        workload.server.directory
        / f"{resource_template.format_map(workload).replace('/', '-')}.zip"
    )


def make_import_action(name: str, resource_template: str) -> Action:
    def upload_archive(workload: Workload, path: Path) -> None:
        with path.open("rb") as file:
            workload.server.api.post("archives/", content=file).raise_for_status()

    return Action(
        name,
        lambda workload: partial(
            upload_archive, workload, make_archive_getter(resource_template)(workload)
        ),
    )


def make_startup_action(name: str, is_first_start: bool) -> Action:
    """Time `up` until it is ready, with a data directory and kernel cache of its own."""
    running_labs: list[Lab] = []

    def prepare(workload: Workload) -> TimedFunction:
        directory = workload.server.directory / "started"
        lab = Lab(directory, env={"NUMBA_CACHE_DIR": str(directory.with_name("kernels"))})
        if not is_first_start and not directory.exists():
            lab.start().stop()
        return lambda: running_labs.append(lab.start())

    return Action(name, prepare, lambda workload: running_labs.pop().stop(), needs_warm_up=False)


def _prepare_compilation(workload: Workload) -> TimedFunction:
    code = "import agents.run; agents.run.preload_kernels()"
    cache = tempfile.mkdtemp(dir=workload.server.directory)
    return partial(workload.server.run_python, "-c", code, NUMBA_CACHE_DIR=cache)


COMPILE = Action("compiling", _prepare_compilation, needs_warm_up=False)
