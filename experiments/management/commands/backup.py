from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.template.defaultfilters import filesizeformat
from django.utils import timezone

from experiments.config.data_directory import DataDirectory
from experiments.deployment.backups import write_backup
from experiments.deployment.diagnosis import ensure_database


class Command(BaseCommand):
    help = "Save the whole lab in one file, whether it is running or not."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "target",
            nargs="?",
            type=Path,
            default=Path(),
            help="a new file, or a directory for a timestamped file (default: the current one)",
        )

    def handle(self, *, target: Path, **_: Any) -> None:
        if target.is_dir():
            target /= f"argand-{timezone.now():%Y-%m-%d-%H%M%S}.zip"
        if target.exists():
            raise CommandError(f"{target} exists already: name a new file.")
        with ensure_database(DataDirectory.from_environment()):
            try:
                write_backup(target)
            except OSError as error:
                raise CommandError(f"Cannot write {target}: {error.strerror}.") from None
        self.stdout.write(f"Saved {target} ({filesizeformat(target.stat().st_size)}).")
