"""Migrates a lab's database, and creates its first administrator."""

import secrets
from collections.abc import Iterable
from typing import Any

from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection, transaction
from django.db.migrations.loader import MigrationLoader
from knox.crypto import hash_token
from knox.models import AuthToken

from experiments.accounts.users import issue_token
from experiments.config.data_directory import DataDirectory
from experiments.config.errors import DeploymentError
from experiments.deployment import reader_role
from experiments.models import Experiment
from experiments.upgrades import derived_data

ADMIN_USERNAME = "admin"


def initialize_lab(home: DataDirectory) -> None:
    home.ensure_secret("secret-key")
    home.ensure_secret("metrics-token")
    _require_utf8_encoding()
    try:
        with connection.cursor() as cursor:
            cursor.execute("SET statement_timeout = 0")
            # Several web servers may start at once. Closing the connection frees the lock.
            cursor.execute("SELECT pg_advisory_lock(hashtext('argand installation'))")
        reader_role.adopt_released_reader(connection.connection)
        if not is_migrated():
            if Experiment._meta.db_table in connection.introspection.table_names():
                print("Upgrading the stored data. A large lab takes some minutes.", flush=True)
            reader_role.terminate_sessions(connection.connection)  # They may hold locks on views.
            call_command("migrate", interactive=False, verbosity=0)
            derived_data.update_outdated_trial_sets()
        reader_role.refresh_reader(connection.connection)
        _ensure_admin_user(home)
    finally:
        connection.close()


def renew_stale_credentials(home: DataDirectory) -> None:
    """Discard credential files that do not match the restored database, and issue a new token."""
    admin = User.objects.filter(username=ADMIN_USERNAME).first()
    if not (admin and admin.check_password(home.read_file("admin-password"))):
        (home.path / "admin-password").unlink(missing_ok=True)
    if not AuthToken.objects.filter(digest=hash_token(home.read_file("token"))).exists():
        (home.path / "token").unlink(missing_ok=True)
        _ensure_admin_user(home)


def is_migrated() -> bool:
    loader = MigrationLoader(connection)
    apps = {app for app, _ in loader.applied_migrations}
    if "experiments" not in apps and (foreign_apps := apps - loader.migrated_apps):
        raise DeploymentError(
            f"The database at DATABASE_URL is another Django project's ({min(foreign_apps)}): "
            "give Argand its own, or unset the variable."
        )
    require_known_migrations(loader.applied_migrations, "The database")
    has_current_schema = set(loader.disk_migrations) <= set(loader.applied_migrations)
    return has_current_schema and not derived_data.find_outdated_trial_sets().exists()


def require_known_migrations(migrations: Iterable[tuple[str, str]], source_name: str) -> None:
    known_migrations = MigrationLoader(None).disk_migrations
    for app, name in migrations:
        if app == "experiments" and (app, name) not in known_migrations:
            raise DeploymentError(
                f"{source_name} is from a newer Argand (migration {name}): upgrade this one."
            )


def get_server_setting(name: str) -> Any:
    with connection.cursor() as cursor:
        cursor.execute("SELECT current_setting(%s)", [name])
        return cursor.fetchone()[0]


def get_server_major_version() -> int:
    return int(get_server_setting("server_version_num")) // 10_000


def get_web_connection_limit() -> int:
    """Return the web server's share of `max_connections`. Workers and SQL users get the rest."""
    try:
        return int(get_server_setting("max_connections")) * 6 // 10
    finally:
        connection.close()


def _require_utf8_encoding() -> None:
    if (encoding := get_server_setting("server_encoding")) != "UTF8":
        raise DeploymentError(f"The database's encoding is {encoding}: create it with UTF8.")


@transaction.atomic
def _ensure_admin_user(home: DataDirectory) -> None:
    """The files are written before the commit, so that no crash leaves an account without them."""
    is_new_lab = not User.objects.exists()
    if is_new_lab:
        password = secrets.token_urlsafe(18)
        User.objects.create_superuser(ADMIN_USERNAME, password=password)
        home.write_file("admin-password", password)
    if is_new_lab or not home.read_file("token"):
        admin = User.objects.filter(username=ADMIN_USERNAME, is_active=True).first()
        if admin:
            home.write_file("token", issue_token(admin, f"token file {secrets.token_hex(3)}"))
