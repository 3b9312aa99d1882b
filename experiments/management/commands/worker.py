import socket
import time
from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from experiments.config import server_urls
from experiments.config.data_directory import DataDirectory
from experiments.deployment import installation
from experiments.deployment.python_processes import (
    build_worker_arguments,
    build_worker_environment,
    exec_python,
)
from experiments.deployment.redis_server import check_external_redis
from experiments.execution.worker_status import has_live_worker
from experiments.management import options


class Command(BaseCommand):
    help = "Run workers for the lab at DATABASE_URL and REDIS_URL, until Ctrl-C."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        options.add_workers_option(parser, min_count=1)
        parser.add_argument(
            "--check", action="store_true", help="only fail unless this machine has a live worker"
        )

    def handle(self, *, workers: int, check: bool, **_: Any) -> None:
        if check:
            if not has_live_worker(socket.gethostname()):
                raise CommandError("No worker of this machine is alive.")
            return
        database_url = server_urls.get_configured_url("DATABASE_URL")
        if database_url and not server_urls.get_configured_url("REDIS_URL"):
            raise CommandError("Set REDIS_URL too: a worker needs both of the lab's servers.")
        check_external_redis()
        if not installation.is_migrated():
            self.stderr.write("Waiting for `up` or `web` of this version to migrate the database.")
            while not installation.is_migrated():
                time.sleep(2)
        self.stdout.write(f"Joining the lab with {workers} processes. Ctrl-C leaves it.")
        exec_python(
            DataDirectory.from_environment(),
            build_worker_arguments(workers),
            **build_worker_environment(),
        )
