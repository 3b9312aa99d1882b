"""How long it takes to upgrade a lab that release 0.1.0 wrote, by the lab's size.

    uv run python -m benchmarks.upgrade [--copies 10 100]

Loads the tests' released database into a lab of its own, multiplies its small experiments with
their trial sets and trials, and times the migrations and the recomputation of derived data.
"""

import argparse
import os
import subprocess
import time
import zipfile
from pathlib import Path

import django

import tests.support.isolation  # noqa: F401

BACKUP = Path(__file__).parents[1] / "tests/experiments/upgrades/fixtures/0e0d58a/backup.zip"
COPY_ROWS_SQL = """
INSERT INTO {table} OVERRIDING SYSTEM VALUE
SELECT copy.* FROM {table} original, generate_series(1000, 1000 * {copies}, 1000) shift,
    jsonb_populate_record(original, jsonb_build_object({changes})) copy
WHERE original.{trial_set} IN (SELECT id FROM experiments_trialset WHERE episodes < 100)
"""
NEW_SET = "'trial_set_id', trial_set_id + shift"
COPIED_TABLES = [
    ("experiments_trialset", "id", "'id', id + shift, 'seed', seed + shift, 'key', null"),
    ("experiments_trial", "trial_set_id", NEW_SET),
    ("experiments_experiment", "trial_set_id", f"'id', id + shift, 'study_id', null, {NEW_SET}"),
]


def measure_upgrade(database_url: str, copies: int) -> tuple[int, float, float]:
    """Return the number of experiments, and the seconds to migrate and to recompute."""
    from django.core.management import call_command
    from django.db import connection

    from experiments.deployment import binaries, installation
    from experiments.models import Experiment
    from experiments.upgrades.derived_data import update_outdated_trial_sets

    pg_restore = (
        binaries.find_postgres_bin_directory(installation.get_server_major_version()) / "pg_restore"
    )
    with connection.cursor() as cursor, zipfile.ZipFile(BACKUP) as backup:
        cursor.execute("SET statement_timeout = 0")
        cursor.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        command = [pg_restore, "--no-owner", f"--dbname={database_url}"]
        subprocess.run(command, input=backup.read("database.dump"), check=True)
        for table, trial_set, changes in COPIED_TABLES:
            cursor.execute(
                COPY_ROWS_SQL.format(
                    table=table, trial_set=trial_set, changes=changes, copies=copies
                )
            )
        cursor.execute("VACUUM ANALYZE")
    started_at = time.perf_counter()
    call_command("migrate", verbosity=0)
    migrated_at = time.perf_counter()
    update_outdated_trial_sets()
    return Experiment.objects.count(), migrated_at - started_at, time.perf_counter() - migrated_at


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--copies", type=int, nargs="+", default=[10, 100])
    arguments = parser.parse_args()
    os.environ["DJANGO_SETTINGS_MODULE"] = "experiments.settings"
    django.setup()
    from experiments.config.data_directory import DataDirectory
    from experiments.config.server_urls import get_managed_database_url
    from experiments.deployment.postgres import run_standalone_postgres

    home = DataDirectory.from_environment()
    print("| Experiments | Migrations | Derived data | For each experiment |\n|---|---|---|---|")
    with run_standalone_postgres(home):
        for copies in arguments.copies:
            count, migration_seconds, derivation_seconds = measure_upgrade(
                get_managed_database_url(home), copies
            )
            milliseconds = 1000 * (migration_seconds + derivation_seconds) / count
            durations = f"{migration_seconds:.1f} s | {derivation_seconds:.1f} s"
            print(f"| {count:,} | {durations} | {milliseconds:.1f} ms |")


if __name__ == "__main__":
    main()
