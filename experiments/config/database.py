"""PostgreSQL connection options, for a managed or an external server."""

from typing import Any

import psycopg
from django.db.backends.signals import connection_created
from django.dispatch import receiver
from psycopg.conninfo import conninfo_to_dict

from experiments.config import encryption, server_urls
from experiments.config.data_directory import DataDirectory
from experiments.config.errors import DeploymentError

# A connection to an unreachable server fails within about 20 s.
TIMEOUT_PARAMETERS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": 20_000,
}

# The keepalives free the locks of an unreachable client. Not every role may limit
# temporary files, and not every server was built with lz4.
SESSION_SETUP_SQL = """
SET statement_timeout = '60s';
SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 3; SET tcp_keepalives_count = 3;
DO $$ BEGIN
    PERFORM set_config('temp_file_limit', '4GB', false)
    WHERE pg_size_bytes(current_setting('temp_file_limit')) NOT BETWEEN 0 AND pg_size_bytes('4GB');
EXCEPTION WHEN insufficient_privilege THEN END $$;
DO $$ BEGIN SET default_toast_compression = lz4; EXCEPTION WHEN invalid_parameter_value THEN END $$
"""


def parse_database_url(url: str) -> dict[str, Any]:
    """Return the connection parameters for `url`. libpq parses it, as it does for `psql`."""
    try:
        options = conninfo_to_dict(url)
    except psycopg.ProgrammingError:
        raise DeploymentError(
            "DATABASE_URL is not like postgresql://USER:PASSWORD@HOST:PORT/NAME."
        ) from None
    return TIMEOUT_PARAMETERS | options | encryption.get_database_tls_options(options)


def connect_to_database() -> psycopg.Connection[Any]:
    """Connect to the lab's database without Django, which rejects old servers."""
    options = parse_database_url(server_urls.get_database_url(DataDirectory.from_environment()))
    return psycopg.connect(**options, autocommit=True)


def build_database_settings(url: str) -> dict[str, Any]:
    """Convert `url` to an entry of Django's DATABASES."""
    options = parse_database_url(url)
    if "dbname" not in options:
        raise DeploymentError("DATABASE_URL names no database: end it with /NAME.")
    return {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": options.pop("dbname"),
        **{key.upper(): options.pop(key, "") for key in ("user", "password", "host", "port")},
        "OPTIONS": options,
        "CONN_MAX_AGE": None,
        "CONN_HEALTH_CHECKS": True,
    }


@receiver(connection_created)
def set_session_limits(connection: Any, **_: Any) -> None:
    connection.connection.execute(SESSION_SETUP_SQL)
