from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand

from experiments.config import machine
from experiments.config.data_directory import DataDirectory
from experiments.deployment import installation
from experiments.deployment.python_processes import (
    build_web_arguments,
    build_web_environment,
    exec_python,
    publish_url,
)
from experiments.deployment.startup_message import format_startup_message
from experiments.management import options


class Command(BaseCommand):
    help = "Migrate, and run the web server alone, on the servers at DATABASE_URL and REDIS_URL."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        options.add_bind_options(parser)

    def handle(self, *, host: str, port: int, **_: Any) -> None:
        home = DataDirectory.from_environment()
        machine.require_free_port(host, port, "--port")
        installation.initialize_lab(home)
        arguments = build_web_arguments(host, port, installation.get_web_connection_limit())
        if not home.read_file("run/up.pid"):  # If `up` is running, keep its URL.
            publish_url(home, host, port)
        self.stdout.write(f"Argand is starting {format_startup_message(home, host, port)}")
        exec_python(home, arguments, **build_web_environment(host))
