from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand

from experiments.deployment.lab import run_lab
from experiments.deployment.remote_access import RemoteAccess
from experiments.management import options


class Command(BaseCommand):
    help = "Run PostgreSQL, Redis, the workers and the web server, until Ctrl-C."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--example", action="store_true", help="also run the growing hierarchy on aliased-25"
        )
        options.add_bind_options(parser)
        options.add_workers_option(parser, min_count=0)
        parser.add_argument(
            "--share",
            type=options.parse_host,
            metavar="ADDRESS",
            help="let workers on other machines reach PostgreSQL and Redis at this address",
        )
        options.add_port_option(parser, "--database-port", 5432, "with --share, PostgreSQL's")
        options.add_port_option(parser, "--redis-port", 6379, "with --share, Redis's")

    def handle(self, *, share: str | None, **arguments: Any) -> None:
        remote_access = (
            RemoteAccess(share, arguments["database_port"], arguments["redis_port"])
            if share
            else None
        )
        run_lab(
            arguments["host"],
            arguments["port"],
            arguments["workers"],
            arguments["example"],
            remote_access,
        )
