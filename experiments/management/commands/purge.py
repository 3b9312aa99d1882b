from argparse import ArgumentParser
from datetime import timedelta
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from experiments.config.data_directory import DataDirectory
from experiments.config.disk import MIB
from experiments.core.disk_space import format_bytes
from experiments.deployment.diagnosis import ensure_database
from experiments.execution.purging import RETENTION_DAYS, purge_and_compact
from experiments.models import Experiment

_MAX_DAYS = 36_500


class Command(BaseCommand):
    help = "Permanently remove deleted experiments, and the trials that no other experiment uses."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--days",
            type=int,
            default=RETENTION_DAYS,
            help="only those deleted at least this many days ago (default: %(default)s)",
        )

    def handle(self, *, days: int, **_: Any) -> str:
        if not 0 <= days <= _MAX_DAYS:
            raise CommandError(f"--days must be from 0 to {_MAX_DAYS}, not {days}.")
        with ensure_database(DataDirectory.from_environment()):
            purged_count, freed_bytes = purge_and_compact(timedelta(days=days))
            retained_count = Experiment.objects.filter(deleted_at__isnull=False).count()
        lines = [f"Experiments purged: {purged_count}."]
        if freed_bytes >= MIB:
            lines.append(f"Returned {format_bytes(freed_bytes)} to the disk.")
        if retained_count:
            lines.append(f"Deleted more recently: {retained_count}. --days 0 purges those too.")
        return "\n".join(lines)
