"""Finding PostgreSQL and Redis, or fetching conda-forge's builds of them."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import platformdirs
from filelock import FileLock

from experiments.config.errors import DeploymentError

MIN_POSTGRES_VERSION, DEFAULT_POSTGRES_VERSION = 15, 18
MIN_REDIS_VERSION, DEFAULT_REDIS_VERSION = 7, 8
POSTGRES_TOOLS = ("initdb", "pg_dump", "pg_restore", "pg_upgrade", "psql")

# Debian, Red Hat, Homebrew and Postgres.app keep the server off the PATH.
POSTGRES_DIRECTORY_PATTERNS = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql@*/bin",
    "usr/local/opt/postgresql@*/bin",
    "Applications/Postgres.app/Contents/Versions/*/bin",
)


def find_postgres_bin_directory(
    major: int | None = None, min_version: int = MIN_POSTGRES_VERSION
) -> Path:
    """Return the directory of PostgreSQL's executables: version `major`, or for a new cluster.

    A new cluster gets DEFAULT_POSTGRES_VERSION or newer. If that cannot be fetched, it gets the
    newest installed version that is at least `min_version`.
    """
    installed = {
        version: executable.parent
        for version, executable in _find_installed_executables(
            "postgres", POSTGRES_DIRECTORY_PATTERNS
        )
        if all(executable.with_name(tool).exists() for tool in POSTGRES_TOOLS)
        and (os.geteuid() != 0 or _is_world_executable(executable))
    }
    if major:
        return installed.get(major) or _fetch_package("postgresql", major)
    newest_version = max(installed, default=0)
    try:
        return find_postgres_bin_directory(
            max(newest_version, min_version, DEFAULT_POSTGRES_VERSION)
        )
    except DeploymentError as error:
        if newest_version < min_version:
            raise
        print(f"{error} Using the installed PostgreSQL {newest_version}.", file=sys.stderr)
        return installed[newest_version]


def find_redis_executable() -> Path:
    for version, executable in _find_installed_executables("redis-server"):
        if version >= MIN_REDIS_VERSION:
            return executable
    return _fetch_package("redis-server", DEFAULT_REDIS_VERSION) / "redis-server"


def _find_installed_executables(
    name: str, patterns: tuple[str, ...] = ()
) -> Iterator[tuple[int, Path]]:
    """Yield the major version and path of each working executable called `name`."""
    if os.environ.get("ARGAND_FETCH_SERVERS") == "1":
        return
    directories = os.get_exec_path() + [
        str(path) for pattern in patterns for path in Path("/").glob(pattern)
    ]
    matches = filter(None, (shutil.which(name, path=directory) for directory in directories))
    for executable in dict.fromkeys(Path(path).resolve() for path in matches):
        # Debian's redis-server is a link to a program that acts on the name it is called by.
        executable = (
            executable.with_name(name) if executable.with_name(name).exists() else executable
        )
        if version := get_major_version(executable):
            yield version, executable


def get_major_version(executable: Path) -> int:
    """Return the major version of `postgres` or `redis-server`, or 0 if it does not run."""
    output = subprocess.run([executable, "--version"], capture_output=True, text=True).stdout
    match = re.search(r"(?:\) |v=)(\d+)", output)
    return int(match[1]) if match else 0


def _is_world_executable(executable: Path) -> bool:
    """Whether the unprivileged user that runs PostgreSQL for root can run `executable`."""
    return all(path.stat().st_mode & 0o001 for path in (executable, *executable.parents))


def _get_cache_directory() -> Path:
    if configured_path := os.environ.get("ARGAND_SERVERS_CACHE"):
        return Path(configured_path).expanduser().resolve()
    if os.geteuid() == 0:  # The user that runs PostgreSQL cannot read root's cache.
        return platformdirs.site_cache_path("argand")
    return platformdirs.user_cache_path("argand") / "servers"


def _fetch_package(package: str, major: int) -> Path:
    prefix = _get_cache_directory() / f"{package}-{major}"
    marker_file = prefix / "complete"
    if marker_file.exists():
        return prefix / "bin"
    previous_umask = os.umask(0o022)
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{prefix}.lock"):
            if not marker_file.exists():
                print(f"Fetching {package} {major} into {prefix}", file=sys.stderr)
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_install_conda_package(f"{package} {major}.*", prefix))
                marker_file.touch()
    except Exception as error:  # rattler's errors share no narrower base
        reason = " ".join(str(error).split())
        raise DeploymentError(
            f"Cannot fetch {package} {major} from conda-forge ({reason}). "
            "Install it, or set DATABASE_URL and REDIS_URL."
        ) from None
    finally:
        os.umask(previous_umask)
    return prefix / "bin"


async def _install_conda_package(spec: str, prefix: Path) -> None:
    import rattler  # Slow to import, and needed only for the first download.

    downloads = prefix.parent / "downloads"
    records = await rattler.solve(
        [os.environ.get("ARGAND_CONDA_CHANNEL") or "conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=downloads),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records, prefix, cache_dir=downloads, execute_link_scripts=False, show_progress=False
    )
