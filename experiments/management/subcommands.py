"""The base class and table format of commands that have subcommands."""

from typing import Any

from django.core.management.base import BaseCommand, CommandError

from agents.errors import SpecError
from experiments.core.errors import ServiceError


class SubcommandDispatcher(BaseCommand):
    """Each subparser sets a default `handler`, which returns the text to print."""

    requires_system_checks = []

    def handle(self, *, handler: Any, **options: Any) -> str:
        try:
            return handler(**options)
        except (SpecError, ServiceError) as error:
            raise CommandError(error) from None


def format_columns(*rows: tuple[object, ...]) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(map(str.ljust, map(str, row), widths, strict=False)).rstrip() for row in rows
    )
