from argparse import ArgumentParser
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from experiments.config import server_urls
from experiments.config.data_directory import DataDirectory
from experiments.deployment import installation
from experiments.deployment.backups import read_manifest, restore_backup
from experiments.deployment.postgres import run_standalone_postgres


class Command(BaseCommand):
    help = "Restore a backup, with the lab stopped. A damaged backup changes nothing."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("source", type=Path, help="a file that `backup` wrote")
        parser.add_argument(
            "--replace", action="store_true", help="overwrite the lab that is here already"
        )
        parser.add_argument(
            "--backup-credentials",
            action="store_true",
            help="with --replace, also return passwords, tokens and rights to the backup's, "
            "which revives those that were revoked since",
        )

    def handle(self, *, source: Path, replace: bool, backup_credentials: bool, **_: Any) -> None:
        home = DataDirectory.from_environment()
        try:
            manifest = read_manifest(source)
        except OSError as error:
            raise CommandError(f"Cannot read {source}: {error.strerror}.") from None
        is_external = bool(server_urls.get_configured_url("DATABASE_URL"))
        with (
            nullcontext()
            if is_external
            else run_standalone_postgres(home, min_version=manifest.postgres)
        ):
            restore_backup(source, manifest, replace, keep_accounts=not backup_credentials)
            installation.initialize_lab(home)
            installation.renew_stale_credentials(home)
        self.stdout.write(f"Restored {source}.")
        if replace and not backup_credentials:
            self.stdout.write(
                "If it is a backup of this lab, users keep their current credentials."
            )
