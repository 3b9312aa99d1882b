"""The managed PostgreSQL server."""

import os
import pwd
import re
import shutil
import signal
import subprocess
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
import psycopg

from experiments.config import server_urls
from experiments.config.data_directory import DataDirectory
from experiments.config.disk import MIB, measure_disk
from experiments.config.errors import DeploymentError
from experiments.deployment import binaries
from experiments.deployment.postgres_upgrade import finish_upgrade, upgrade_cluster
from experiments.deployment.processes import ManagedProcess, get_marker_arguments, terminate_orphans
from experiments.deployment.supervisor import Supervisor

WORKER_ROLE = "argand_worker"
# The socket directory is private. Over TCP, only these roles can connect, by password.
HBA_RULES = f"local all all trust\nhost argand {WORKER_ROLE},argand_reader all scram-sha-256\n"

DEFAULT_SETTINGS = {
    "listen_addresses": "",
    "port": "5432",
    "max_connections": "300",
    "shared_buffers": "128MB",
    "work_mem": "16MB",
    "dynamic_shared_memory_type": "mmap",  # systemd removes POSIX shared memory at logout
    "jit": "off",  # compiling costs more than any of the service's queries
    "timezone": "UTC",
    "log_timezone": "UTC",
    "log_checkpoints": "off",
    "log_min_error_statement": "panic",  # a statement can hold a session key
}


class PostgresProcess(ManagedProcess):
    stop_signal = signal.SIGINT  # Fast shutdown. SIGTERM waits for clients to disconnect.
    stop_timeout_seconds = 60.0

    def __init__(
        self,
        home: DataDirectory,
        settings: Mapping[str, str] = {},
        min_version: int = binaries.MIN_POSTGRES_VERSION,
    ) -> None:
        self.home = home
        self.cluster_directory = home.path / "postgres"
        self.socket_directory = home.socket_directory / "postgres"
        self.port = settings.get("port", DEFAULT_SETTINGS["port"])
        finish_upgrade(self.cluster_directory)
        major = int(home.read_file("postgres/PG_VERSION") or 0)
        is_supported = major >= binaries.MIN_POSTGRES_VERSION
        self.bin_directory = binaries.find_postgres_bin_directory(
            major if is_supported else None, min_version
        )
        self.system_user = _find_unprivileged_user() if os.geteuid() == 0 else None
        if not major:
            if self.cluster_directory.exists() and any(self.cluster_directory.iterdir()):
                raise DeploymentError(
                    f"{self.cluster_directory} is not empty, but is not PostgreSQL's data."
                )
            segment_mib = measure_disk(home).wal_segment_bytes // MIB
            self.create_cluster(f"--wal-segsize={segment_mib}").rename(self.cluster_directory)
        elif not is_supported:
            self.prepare_start()
            upgrade_cluster(self, major)
        data_path, options = self.grant_access(self.cluster_directory)
        command = [
            str(self.bin_directory / "postgres"),
            *get_marker_arguments(home)["postgres"],
            "-D",
            data_path,
        ]
        settings = {**DEFAULT_SETTINGS, **measure_disk(home).get_postgres_settings(), **settings}
        if int(home.read_file("postgres/PG_VERSION") or 0) >= 17:
            # No privilege covers NOTIFY, whose queue could otherwise take 8 GiB. 64 is the minimum.
            settings["max_notify_queue_pages"] = "64"
        command += [f"--{name}={value}" for name, value in settings.items()]
        super().__init__(home, "postgres", command, **options)

    def prepare_start(self) -> None:
        self.socket_directory.mkdir(mode=0o700, exist_ok=True)
        self._change_owner(self.socket_directory)
        # The socket's name includes the TCP port, which --share may change. The URL must not.
        default_socket = self.socket_directory / f".s.PGSQL.{DEFAULT_SETTINGS['port']}"
        default_socket.unlink(missing_ok=True)
        if self.port != DEFAULT_SETTINGS["port"]:
            default_socket.symlink_to(f".s.PGSQL.{self.port}")
        # PostgreSQL honours a stale lock file if a zombie or an unrelated process has its PID.
        for lock_file in (
            self.cluster_directory / "postmaster.pid",
            *self.socket_directory.glob("*.lock"),
        ):
            if lock_file.exists() and not _is_held_by_postgres(lock_file):
                lock_file.unlink()

    def is_ready(self) -> bool:
        if not accepts_connections(self.home):
            return False
        with _connect_to_maintenance_database(self.home) as connection:
            if not connection.execute("SELECT FROM pg_database WHERE datname = 'argand'").rowcount:
                connection.execute("CREATE DATABASE argand")
        return True

    def probe_liveness(self) -> str | None:
        try:
            _connect_to_maintenance_database(self.home).close()
        except psycopg.OperationalError as error:
            # A restart would not help a server that is recovering, or whose slots are all in use.
            if not re.search("starting up|recovery|not yet accepting|too many clients", str(error)):
                return str(error).partition("\n")[0]
        return None

    def create_cluster(self, *initdb_options: str) -> Path:
        """Run initdb in a new directory. The caller renames it, once it is complete."""
        shutil.rmtree(self.home.path / "postgres.new", ignore_errors=True)
        new_directory = self.home.ensure_subdirectory("postgres.new")
        data_path, options = self.grant_access(new_directory)
        command = [str(self.bin_directory / "initdb"), "-D", data_path, "--username=argand"]
        command += ["--encoding=UTF8", "--auth-local=trust", "--auth-host=reject", *initdb_options]
        # Searches ignore case beyond ASCII only under a UTF-8 locale, whose name varies.
        for ctype in ("C.UTF-8", "en_US.UTF-8", "C"):
            locale = ["--locale=C", f"--lc-ctype={ctype}"]
            result = subprocess.run(command + locale, capture_output=True, text=True, **options)
            if result.returncode == 0:
                (new_directory / "pg_hba.conf").write_text(HBA_RULES)
                return new_directory
        raise DeploymentError(
            f"Cannot create the database in {self.cluster_directory}: {result.stderr.strip()}"
        )

    def grant_access(self, directory: Path) -> tuple[str, dict[str, Any]]:
        """Give PostgreSQL's user `directory`. Return the path and the Popen options to use."""
        options: dict[str, Any] = {"cwd": "/", "env": {"PATH": os.defpath, "LC_ALL": "C"}}
        self._change_owner(directory)
        directory.chmod(0o700)
        if not self.system_user:
            return str(directory), options
        options |= {
            "user": self.system_user.pw_uid,
            "group": self.system_user.pw_gid,
            "extra_groups": [],
        }
        # That user cannot traverse root's private directories, but can use a descriptor.
        descriptor = os.open(directory, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        return f"/proc/self/fd/{descriptor}", options | {"pass_fds": [descriptor]}

    def _change_owner(self, directory: Path) -> None:
        if self.system_user and directory.stat().st_uid != self.system_user.pw_uid:
            for path in (*directory.rglob("*"), directory):
                os.lchown(path, self.system_user.pw_uid, self.system_user.pw_gid)


@contextmanager
def run_standalone_postgres(
    home: DataDirectory, min_version: int = binaries.MIN_POSTGRES_VERSION
) -> Iterator[None]:
    """Run the database of a stopped lab, holding the lock so that the lab cannot start."""
    with home.acquire_lock(), Supervisor() as supervisor:
        terminate_orphans(home)
        supervisor.start_processes(PostgresProcess(home, min_version=min_version))
        yield


def accepts_connections(home: DataDirectory) -> bool:
    try:
        _connect_to_maintenance_database(home).close()
    except psycopg.OperationalError:
        return False
    return True


def _connect_to_maintenance_database(home: DataDirectory) -> psycopg.Connection[Any]:
    url = server_urls.get_managed_database_url(home, "postgres")
    return psycopg.connect(url, autocommit=True, connect_timeout=5)


def _find_unprivileged_user() -> pwd.struct_passwd:
    """PostgreSQL does not run as root."""
    if Path("/proc/self/fd").is_dir():
        for name in ("postgres", "nobody"):
            try:
                return pwd.getpwnam(name)
            except KeyError:
                continue
    raise DeploymentError("PostgreSQL cannot be run for root here: start the lab as another user.")


def _is_held_by_postgres(lock_file: Path) -> bool:
    try:
        process = psutil.Process(int(lock_file.read_text().partition("\n")[0]))
        return process.name() == "postgres" and process.status() != psutil.STATUS_ZOMBIE
    except ValueError, psutil.Error:
        return False
