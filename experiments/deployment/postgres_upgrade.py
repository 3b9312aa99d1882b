"""Upgrading a data directory that is too old for Django. The old files are copied, and kept."""

import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from experiments.config.errors import DeploymentError
from experiments.deployment import binaries

if TYPE_CHECKING:
    from experiments.deployment.postgres import PostgresProcess

_CHECKSUMS_BY_DEFAULT_SINCE = 18


def upgrade_cluster(server: PostgresProcess, old_major: int) -> None:
    """Replace the cluster of `server` with a copy in the version of `server.bin_directory`."""
    cluster_directory = server.cluster_directory
    retained_directory = cluster_directory.with_name(f"{cluster_directory.name}-{old_major}")
    if retained_directory.exists():
        raise DeploymentError(
            f"Cannot upgrade {cluster_directory}: move {retained_directory} out of the way."
        )
    print(
        f"PostgreSQL {old_major} is no longer supported: upgrading {cluster_directory}",
        file=sys.stderr,
    )
    shutil.rmtree(_get_upgraded_path(cluster_directory), ignore_errors=True)
    _stop_servers(cluster_directory)
    try:
        _copy_cluster(server, old_major).rename(_get_upgraded_path(cluster_directory))
    finally:
        _stop_servers(cluster_directory)
        shutil.rmtree(cluster_directory.with_suffix(".new"), ignore_errors=True)
    cluster_directory.rename(retained_directory)
    finish_upgrade(cluster_directory)
    print(f"Upgraded. The old files in {retained_directory} are no longer used.", file=sys.stderr)


def finish_upgrade(cluster_directory: Path) -> None:
    """Do the last rename. If an interruption skipped it, the lab would look like a new one."""
    if _get_upgraded_path(cluster_directory).exists() and not cluster_directory.exists():
        _get_upgraded_path(cluster_directory).rename(cluster_directory)


def _get_upgraded_path(cluster_directory: Path) -> Path:
    return cluster_directory.with_suffix(".upgraded")


def _copy_cluster(server: PostgresProcess, old_major: int) -> Path:
    old_bin_directory = binaries.find_postgres_bin_directory(old_major)
    old_data, old_options = server.grant_access(server.cluster_directory)
    old_postgres = old_bin_directory / "postgres"
    # pg_upgrade needs a clean shutdown. Single-user mode recovers from a crash, and exits.
    _run_program([old_postgres, "--single", "-D", old_data, "postgres"], old_options)

    # It also needs the same checksum setting in both clusters.
    if _run_program([old_postgres, "-C", "data_checksums", "-D", old_data], old_options) == "on":
        cluster = server.create_cluster("--data-checksums")
    elif (
        binaries.get_major_version(server.bin_directory / "postgres") >= _CHECKSUMS_BY_DEFAULT_SINCE
    ):
        cluster = server.create_cluster("--no-data-checksums")
    else:
        cluster = server.create_cluster()

    new_data, options = server.grant_access(cluster)
    options["cwd"] = cluster
    options["pass_fds"] = options.get("pass_fds", []) + old_options.get("pass_fds", [])
    arguments = [f"--old-bindir={old_bin_directory}", f"--new-bindir={server.bin_directory}"]
    arguments += [f"--old-datadir={old_data}", f"--new-datadir={new_data}"]
    arguments += [f"--socketdir={server.socket_directory}", "--username=argand"]
    _run_program([server.bin_directory / "pg_upgrade", *arguments], options)
    for name in ("pg_hba.conf", "postgresql.auto.conf"):
        shutil.copyfile(server.cluster_directory / name, cluster / name)
    # Its path will soon be that of the new cluster.
    (cluster / "delete_old_cluster.sh").unlink(missing_ok=True)
    return cluster


def _run_program(command: list[Any], options: dict[str, Any]) -> str:
    result = subprocess.run(command, input="", capture_output=True, text=True, **options)
    if result.returncode:
        output = "\n".join((result.stdout + result.stderr).strip().splitlines()[-12:])
        raise DeploymentError(f"Cannot upgrade the database. Its data is unchanged.\n{output}")
    return result.stdout.strip()


def _stop_servers(cluster_directory: Path) -> None:
    """Stop the servers that an interrupted pg_upgrade leaves running on either cluster."""
    for directory in (cluster_directory, cluster_directory.with_suffix(".new")):
        with suppress(FileNotFoundError, ValueError, psutil.Error):
            process_id = (directory / "postmaster.pid").read_text().partition("\n")[0]
            process = psutil.Process(int(process_id))
            if process.name() == "postgres" and directory.samefile(process.cwd()):
                process.send_signal(signal.SIGINT)
                process.wait(timeout=60)
