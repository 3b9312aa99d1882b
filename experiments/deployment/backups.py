"""Backups: a zip of `pg_dump`'s archive and a manifest, under the zip's checksums.

`pg_dump` alone would not do: nothing in its format shows that a table's definition is intact.
"""

import os
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from django.db import connection
from psycopg.conninfo import make_conninfo
from psycopg.errors import UndefinedTable
from pydantic import BaseModel

from experiments.config import database, server_urls
from experiments.config.data_directory import DataDirectory
from experiments.config.errors import DeploymentError
from experiments.deployment import binaries, installation
from experiments.deployment.reader_role import STATE_SCHEMA
from experiments.deployment.restored_accounts import (
    ACCOUNT_TABLES,
    REAPPLY_ACCOUNTS_SQL,
    SAVE_ACCOUNTS_SQL,
)

DUMP_FILE, MANIFEST_FILE = "database.dump", "manifest.json"


class BackupManifest(BaseModel):
    postgres: int
    migrations: list[tuple[str, str]]


def write_backup(target: Path) -> None:
    """Write a consistent snapshot to `target`, which appears only once it is complete."""
    with database.connect_to_database() as database_connection:  # Django rejects old servers.
        manifest = BackupManifest(
            postgres=database_connection.info.server_version // 10_000, migrations=[]
        )
        with suppress(UndefinedTable):
            manifest.migrations += database_connection.execute(
                "SELECT app, name FROM django_migrations"
            )
    if not manifest.migrations:
        raise DeploymentError("This database holds no lab: there is nothing to back up.")
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".argand-") as temporary_directory:
        temporary_file = Path(temporary_directory, "backup")
        temporary_file.touch(mode=0o600)
        with temporary_file.open("wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(MANIFEST_FILE, manifest.model_dump_json())
                with archive.open(DUMP_FILE, "w", force_zip64=True) as dump_file:
                    _dump_database(dump_file, manifest.postgres)
            os.fsync(file.fileno())
        temporary_file.rename(target)


def read_manifest(source: Path) -> BackupManifest:
    """Verify the checksums and migrations of the backup `source`, and return its manifest."""
    with source.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                manifest = BackupManifest.model_validate_json(archive.read(MANIFEST_FILE))
                with archive.open(DUMP_FILE) as dump_file:
                    while dump_file.read(2**20):
                        pass
        except Exception as error:  # The exception type depends on which bytes are corrupt.
            reason = str(error).partition("\n")[0]
            raise DeploymentError(
                f"{source} is damaged, or is not a backup ({reason}). Nothing was changed."
            ) from None
    installation.require_known_migrations(manifest.migrations, "The backup")
    return manifest


def restore_backup(
    source: Path, manifest: BackupManifest, replace: bool, keep_accounts: bool
) -> None:
    """Restore `source` in one transaction, so that any failure leaves the database unchanged."""
    if (major := installation.get_server_major_version()) < manifest.postgres:
        raise DeploymentError(
            f"The backup needs PostgreSQL {manifest.postgres} or newer, and this is {major}: "
            "restore into an empty ARGAND_HOME, or onto a newer server."
        )
    if tables := connection.introspection.table_names():
        if not replace:
            raise DeploymentError(
                "There is a lab here already. Add --replace to overwrite all of it."
            )
        _require_no_other_connections()
    drop_sql = _build_drop_sql(tables) if tables else ""
    save_sql, reapply_sql = "", ""
    if keep_accounts and set(tables) >= ACCOUNT_TABLES:
        save_sql, reapply_sql = SAVE_ACCOUNTS_SQL, REAPPLY_ACCOUNTS_SQL
    pipe = subprocess.PIPE
    with (
        _run_postgres_tool(
            "psql", major, "-Xq", "-vON_ERROR_STOP=1", stdin=pipe, stdout=subprocess.DEVNULL
        ) as psql,
        zipfile.ZipFile(source) as archive,
    ):
        psql.stdin.write(
            f"BEGIN; SET client_min_messages = error; {save_sql} {drop_sql}\n".encode()
        )
        psql.stdin.flush()
        options = ["--file=-", "--clean", "--if-exists", "--no-owner", "--no-acl", "--no-comments"]
        with _run_postgres_tool(
            "pg_restore", major, *options, stdin=pipe, stdout=psql.stdin
        ) as pg_restore:
            shutil.copyfileobj(archive.open(DUMP_FILE), pg_restore.stdin)
        psql.stdin.write(f"{reapply_sql} COMMIT; ANALYZE;\n".encode())


def _build_drop_sql(tables: list[str]) -> str:
    """Return SQL that drops `tables` and the lab's routines.

    `pg_restore` drops only the objects in the backup, and the migrations that follow an older
    backup must be able to create the others.
    """
    quote_name = connection.ops.quote_name
    statements = [f"DROP TABLE IF EXISTS {quote_name(table)} CASCADE;" for table in tables]
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT oid::regprocedure FROM pg_proc p WHERE pronamespace = ("
            "   SELECT oid FROM pg_namespace WHERE nspname = current_schema())"
            " AND pg_get_userbyid(proowner) = current_user AND NOT EXISTS ("
            "   SELECT FROM pg_depend"  # Skip routines that belong to an extension.
            "   WHERE classid = p.tableoid AND objid = p.oid AND deptype IN ('e', 'i'))"
        )
        statements += [f"DROP ROUTINE IF EXISTS {name} CASCADE;" for (name,) in cursor.fetchall()]
    return "".join(statements)


def _dump_database(destination: IO[bytes], major: int) -> None:
    options = ["--format=custom", "--compress=1", f"--exclude-schema={STATE_SCHEMA}"]
    with _run_postgres_tool("pg_dump", major, *options, stdout=subprocess.PIPE) as dump:
        shutil.copyfileobj(dump.stdout, destination)


def _require_no_other_connections() -> None:
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
            " AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )
        if connection_count := cursor.fetchone()[0]:
            raise DeploymentError(
                f"The database has {connection_count} other connections: "
                "stop the web server and workers."
            )


@contextmanager
def _run_postgres_tool(name: str, major: int, *arguments: str, **pipes: Any) -> Iterator[Any]:
    """Run the PostgreSQL tool `name`, of version `major`, on the lab's database."""
    options = database.parse_database_url(
        server_urls.get_database_url(DataDirectory.from_environment())
    )
    # Every local user can read a command line.
    password = {"PGPASSWORD": options.pop("password")} if "password" in options else {}
    command = [str(binaries.find_postgres_bin_directory(major) / name), *arguments]
    if name != "pg_restore":  # pg_restore only converts the archive to SQL.
        command += ["--no-password", f"--dbname={make_conninfo(**options)}"]
    with tempfile.TemporaryFile("w+") as stderr_file:
        process = subprocess.Popen(command, env=os.environ | password, stderr=stderr_file, **pipes)
        with suppress(BrokenPipeError), process:  # Its stderr explains an early exit.
            yield process
        if process.wait():
            stderr_file.seek(0)
            raise DeploymentError(
                f"{name} failed, and nothing was changed: {stderr_file.read().strip()}"
            )
