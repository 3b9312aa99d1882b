from argparse import ArgumentParser
from typing import Any
from urllib.parse import quote, urlencode

import psycopg
from django.core.management.base import BaseCommand, CommandError
from django.db import connection

from experiments.config import server_urls
from experiments.config.data_directory import DataDirectory
from experiments.deployment import reader_role


class Command(BaseCommand):
    help = "Print the URL of a read-only database role that sees only the SQL views."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        for option, description in {
            "--with-password": "put the password in the URL, for a dashboard or another machine",
            "--rotate": "replace the password, and end the role's sessions",
            "--revoke": "take its access away",
            "--force": "enable it even if the server still lets it write",
        }.items():
            parser.add_argument(option, action="store_true", help=description)

    def handle(
        self, *, with_password: bool, rotate: bool, revoke: bool, force: bool, **_: Any
    ) -> str:
        connection.ensure_connection()
        driver_connection = connection.connection
        role = reader_role.get_role_name(driver_connection)
        # The lab's own server asks for no password on its private socket.
        needs_password = with_password or rotate or server_urls.get_configured_url("DATABASE_URL")
        try:
            if revoke:
                reader_role.revoke_reader(driver_connection)
                return f"{role} can no longer log in or read."
            reader_role.enable_reader(driver_connection, force)
            password = (
                reader_role.ensure_password(driver_connection, rotate) if needs_password else ""
            )
        except psycopg.ProgrammingError as error:
            raise CommandError(
                f"The database rejected the change: {error.diag.message_primary}."
            ) from None
        except reader_role.ReaderPrivilegeError as error:
            raise CommandError(
                "This server lets every role write large objects or take advisory locks. Have a "
                f"superuser run this once in the lab's database, or add --force:\n\n{error}"
            ) from None

        options = connection.settings_dict["OPTIONS"]
        query = {name: options[name] for name in ("sslmode", "sslrootcert") if name in options}
        if with_password:
            role += f":{password}"
        elif password:  # The URL is meant for psql's command line, which any user can read.
            entry = f"*:*:*:{role}:{password}"
            query["passfile"] = DataDirectory.from_environment().write_file("reader.pgpass", entry)
        host = quote(driver_connection.info.host, safe="")
        database = quote(driver_connection.info.dbname, safe="")
        url = f"postgresql://{role}@{host}:{driver_connection.info.port}/{database}"
        return f"{url}?{urlencode(query, quote_via=quote)}" if query else url
