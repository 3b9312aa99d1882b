"""Runs all of a lab's processes in the foreground."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from experiments.config import machine, server_urls
from experiments.config.data_directory import DataDirectory
from experiments.config.disk import release_reserve_if_exhausted
from experiments.config.errors import DeploymentError
from experiments.deployment import installation
from experiments.deployment.disk_monitor import monitor_disk
from experiments.deployment.example import run_example
from experiments.deployment.postgres import PostgresProcess
from experiments.deployment.processes import ManagedProcess, terminate_orphans
from experiments.deployment.python_processes import WebProcess, WorkerProcess, publish_url
from experiments.deployment.redis_server import RedisProcess, check_external_redis
from experiments.deployment.remote_access import RemoteAccess
from experiments.deployment.startup_message import format_startup_message
from experiments.deployment.supervisor import Supervisor

print_flushed = partial(print, flush=True)


def run_lab(
    host: str, port: int, worker_count: int, with_example: bool, remote_access: RemoteAccess | None
) -> None:
    home = DataDirectory.from_environment()
    release_reserve_if_exhausted(home)
    with _run_until_signal(), home.acquire_lock(), Supervisor() as supervisor, ExitStack() as stack:
        terminate_orphans(home)
        machine.require_free_port(host, port, "--port")
        supervisor.start_processes(*_create_managed_servers(home, worker_count, remote_access))
        installation.initialize_lab(home)
        stack.enter_context(monitor_disk(home))

        web = WebProcess(home, host, port, installation.get_web_connection_limit())
        if worker_count:
            print_flushed("Starting. The first start compiles the learners, which takes a while.")
            supervisor.start_processes(web, WorkerProcess(home, worker_count))
        else:
            supervisor.start_processes(web)
        publish_url(home, host, port)  # Clients can submit while the worker is compiling.
        if worker_count:
            supervisor.wait_until(web.is_past_startup)
        if remote_access:
            env_file = remote_access.grant_worker_access(home)
            print_flushed(f"Other machines join with the variables in {env_file}")
        print_flushed(f"Argand is ready {format_startup_message(home, host, port)}")
        if with_example:
            with web.create_http_client() as client:
                print_flushed(
                    run_example(client, home.read_file("token"), supervisor.monitor_processes)
                )
        print_flushed("Ctrl-C stops the lab.")
        while True:
            supervisor.monitor_processes()


def _create_managed_servers(
    home: DataDirectory, worker_count: int, remote_access: RemoteAccess | None
) -> list[ManagedProcess]:
    manages_postgres = not server_urls.get_configured_url("DATABASE_URL")
    manages_redis = not server_urls.get_configured_url("REDIS_URL")
    if remote_access:
        if not (manages_postgres and manages_redis):
            raise DeploymentError(
                "--share opens the lab's own servers. Give workers your DATABASE_URL and REDIS_URL."
            )
        remote_access.prepare_servers(home)
    check_external_redis()
    processes: list[ManagedProcess] = []
    if manages_postgres:
        settings = {"max_connections": str(300 + 2 * worker_count)}
        postgres = PostgresProcess(
            home, settings | (remote_access.get_postgres_settings() if remote_access else {})
        )
        if remote_access:
            remote_access.configure_tls(home, postgres.cluster_directory)
        processes.append(postgres)
    if manages_redis:
        processes.append(
            RedisProcess(home, remote_access.get_redis_settings() if remote_access else {})
        )
    return processes


@contextmanager
def _run_until_signal() -> Iterator[None]:
    """Exit the block on the first signal. Ignore later ones, which would interrupt cleanup."""
    is_stopping = False

    def handle_signal(*_: object) -> None:
        nonlocal is_stopping
        if not is_stopping:
            is_stopping = True
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, handle_signal)
    signal.signal(signal.SIGTERM, handle_signal)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores SIGHUP.
        signal.signal(signal.SIGHUP, handle_signal)
    with suppress(KeyboardInterrupt):
        yield
