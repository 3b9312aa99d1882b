"""The database role for psql and dashboards, which reads the views and nothing else.

Privileges stop it from writing, because it can override any setting. No privilege stops a role
from lifting its timeout or altering its own defaults and password, so `enforce_limits` undoes that.
"""

import hashlib
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import psycopg
from psycopg import sql

type Connection = psycopg.Connection[Any]

READABLE_VIEWS = ("experiments", "trials", "episodes", "learner_columns", "evaluations")
# Like the role, its state belongs to the server: backups omit this schema, and restores keep it.
STATE_SCHEMA = "argand_private"
QUERY_TIMEOUT = timedelta(minutes=5)
_STATE_TABLE = f"{STATE_SCHEMA}.reader"
_BASE_NAME = "argand_reader"  # In release 0.1.0, all labs on a server shared this role.
_CONNECTION_LIMIT = 10

# By default every role may create large objects, write to the log, and take the lab's locks.
_WRITING_FUNCTIONS = (
    "SELECT oid::regprocedure AS function FROM pg_proc"
    " WHERE pronamespace = 'pg_catalog'::regnamespace AND proname ~ '^(lo_creat|lo_from_bytea"
    "|lo_open|lo_put|lo_unlink|pg_(try_)?advisory_(xact_)?lock|pg_logical_emit_message|pg_notify)'"
)


class ReaderPrivilegeError(Exception):
    """Write privileges could not be revoked. `args[0]` is the SQL that a superuser must run."""


def get_role_name(connection: Connection) -> str:
    """Roles are shared by a server's databases, so the name includes the database's."""
    database = connection.info.dbname
    if database == "argand":
        return _BASE_NAME
    if not re.fullmatch(r"[a-z0-9_]{1,40}", database):
        database = hashlib.sha256(database.encode()).hexdigest()[:16]
    return f"{_BASE_NAME}_{database}"


def enable_reader(connection: Connection, force: bool = False) -> None:
    """Create the role or repair it. Its password, if it has one, stays."""
    role = get_role_name(connection)
    with _lock_state(connection):
        adopt_released_reader(connection)
        _create_state(connection)
        if not _role_exists(connection, role):
            connection.execute(f"CREATE ROLE {role}")
        if not _is_superuser(connection):  # Membership lets it end the role's sessions.
            connection.execute(f"GRANT {role} TO CURRENT_USER")
        if role != _BASE_NAME:
            _revoke_views(connection, _BASE_NAME)
        _configure_role(connection)
        if not force and _can_write(connection):
            raise ReaderPrivilegeError(";\n".join(_list_revocations(connection)) + ";")


def ensure_password(connection: Connection, rotate: bool = False) -> str:
    """Return the enabled role's password. A new one is made if none is stored, or on `rotate`."""
    with _lock_state(connection):
        password = _fetch_value(connection, f"SELECT password FROM {_STATE_TABLE}")
        if password and not rotate:
            return password
        password = secrets.token_urlsafe(24)
        verifier = connection.pgconn.encrypt_password(
            password.encode(), get_role_name(connection).encode(), b"scram-sha-256"
        )
        connection.execute(
            f"UPDATE {_STATE_TABLE} SET password = %s, verifier = %s", [password, verifier.decode()]
        )
        _reset_role(connection)
    if rotate:
        terminate_sessions(connection)
    return password


def revoke_reader(connection: Connection) -> None:
    role = get_role_name(connection)
    with _lock_state(connection):
        connection.execute(f"DROP SCHEMA IF EXISTS {STATE_SCHEMA} CASCADE")
        for name in {role, _BASE_NAME}:
            _revoke_views(connection, name)
        if _role_exists(connection, role):
            terminate_sessions(connection)
            connection.execute(f"ALTER ROLE {role} NOLOGIN PASSWORD NULL")


def adopt_released_reader(connection: Connection) -> None:
    """Record a role that release 0.1.0 enabled, before a migration can drop its grants."""
    if get_role_name(connection) != _BASE_NAME or _has_state(connection):
        return
    has_access = _fetch_value(
        connection,
        "SELECT has_table_privilege(pg_roles.oid, pg_class.oid, 'SELECT') FROM pg_roles, pg_class"
        " WHERE rolname = %s AND pg_class.oid = to_regclass(%s) AND pg_has_role(relowner, 'USAGE')",
        [_BASE_NAME, READABLE_VIEWS[0]],
    )
    if has_access:
        with _lock_state(connection):
            _create_state(connection)
            connection.execute(
                f"UPDATE {_STATE_TABLE} SET verifier = %s", [_get_verifier(connection)]
            )


def refresh_reader(connection: Connection) -> None:
    """Grant the views again, after a migration or a restore has recreated them."""
    with _lock_state(connection):
        if _has_state(connection) and _role_exists(connection, get_role_name(connection)):
            _configure_role(connection)


def enforce_limits(connection: Connection, timeout: timedelta = QUERY_TIMEOUT) -> None:
    """End the sessions that exceed the role's limits, and undo its changes to itself."""
    if not _has_state(connection):
        return
    terminate_sessions(
        connection,
        "datname <> current_database() OR backend_xid IS NOT NULL"
        " OR xact_start < now() - %(timeout)s"
        " OR state = 'active' AND query_start < now() - %(timeout)s",
        timeout=timeout,
    )
    with _lock_state(connection):
        expected = _fetch_value(connection, f"SELECT fingerprint FROM {_STATE_TABLE}")
        if _get_fingerprint(connection) != expected:
            terminate_sessions(connection)
            _reset_role(connection)


def terminate_sessions(connection: Connection, condition: str = "true", **parameters: Any) -> None:
    """End the role's sessions that meet `condition`, on the columns of pg_stat_activity."""
    connection.execute(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = %(role)s"
        f" AND pg_has_role(usesysid, 'USAGE') AND ({condition})",
        {"role": get_role_name(connection), **parameters},
    )


def _configure_role(connection: Connection) -> None:
    role, database = get_role_name(connection), _quote_name(connection.info.dbname)
    # Without a superuser only the first takes effect, and the others would fail.
    for statement in _list_revocations(connection)[: None if _is_superuser(connection) else 1]:
        connection.execute(statement)
    connection.execute(f"GRANT CONNECT ON DATABASE {database} TO {role}")
    connection.execute(f"GRANT SELECT ON {', '.join(READABLE_VIEWS)} TO {role}")
    _reset_role(connection)


def _list_revocations(connection: Connection) -> list[str]:
    """Move the write privileges that PUBLIC has by default to the roles that may write."""
    database = _quote_name(connection.info.dbname)
    schema = _quote_name(_fetch_value(connection, "SELECT current_schema()"))
    writers = f"pg_database_owner, pg_write_all_data, {_quote_name(connection.info.user)}"
    functions = ", ".join(name for (name,) in connection.execute(_WRITING_FUNCTIONS))
    return [
        f"GRANT TEMPORARY ON DATABASE {database} TO {writers};\n"
        f"REVOKE TEMPORARY, CREATE ON DATABASE {database} FROM PUBLIC",
        f"GRANT CREATE ON SCHEMA {schema} TO {_quote_name(connection.info.user)}",
        f"REVOKE CREATE ON SCHEMA {schema} FROM PUBLIC",
        f"GRANT EXECUTE ON FUNCTION {functions} TO {writers}",
        f"REVOKE EXECUTE ON FUNCTION {functions} FROM PUBLIC",
    ]


def _can_write(connection: Connection) -> bool:
    return _fetch_value(
        connection,
        "SELECT has_database_privilege(%(role)s, current_database(), 'TEMPORARY, CREATE')"
        " OR has_schema_privilege(%(role)s, current_schema(), 'CREATE')"
        " OR bool_or(has_function_privilege(%(role)s, function, 'EXECUTE'))"
        f" FROM ({_WRITING_FUNCTIONS}) functions",
        {"role": get_role_name(connection)},
    )


def _reset_role(connection: Connection) -> None:
    """Set everything about the role that it can alter itself, and record the result."""
    role = get_role_name(connection)
    databases = connection.execute(
        "SELECT datname FROM pg_db_role_setting JOIN pg_database ON oid = setdatabase"
        " WHERE setrole = %s::regrole",
        [role],
    )
    clauses = [f"IN DATABASE {_quote_name(name)} RESET ALL" for (name,) in databases]
    clauses += [
        "RESET ALL",
        f"LOGIN CONNECTION LIMIT {_CONNECTION_LIMIT}",
        "SET default_transaction_read_only = on",
        f"SET statement_timeout = '{QUERY_TIMEOUT.seconds}s'",
    ]
    verifier = _fetch_value(connection, f"SELECT verifier FROM {_STATE_TABLE}")
    if verifier or _is_superuser(connection):  # Otherwise it may have a password unknown here.
        clauses.append(f"PASSWORD {sql.quote(verifier)}")
    if _is_superuser(connection):
        # PUBLIC may connect to other databases, and write there. A library that does not exist
        # fails those connections, and only a superuser can change this setting.
        database = _quote_name(connection.info.dbname)
        clauses += [
            "SET temp_file_limit = '4GB'",
            "SET session_preload_libraries = 'this role may use only its own database'",
            f"IN DATABASE {database} SET session_preload_libraries = 'plpgsql'",
        ]
    for clause in clauses:
        connection.execute(f"ALTER ROLE {role} {clause}")
    connection.execute(
        f"UPDATE {_STATE_TABLE} SET fingerprint = %s", [_get_fingerprint(connection)]
    )


def _get_fingerprint(connection: Connection) -> str:
    settings = connection.execute(
        "SELECT setdatabase, setconfig FROM pg_db_role_setting WHERE setrole = to_regrole(%s)"
        " ORDER BY setdatabase",
        [get_role_name(connection)],
    ).fetchall()
    return hashlib.sha256(repr((settings, _get_verifier(connection))).encode()).hexdigest()


def _get_verifier(connection: Connection) -> str | None:
    """The role's hashed password, which only a superuser can read."""
    if not _is_superuser(connection):
        return None
    query = "SELECT rolpassword FROM pg_authid WHERE rolname = %s"
    return _fetch_value(connection, query, [get_role_name(connection)])


def _revoke_views(connection: Connection, role: str) -> None:
    if _role_exists(connection, role):
        connection.execute(f"REVOKE SELECT ON {', '.join(READABLE_VIEWS)} FROM {role}")


@contextmanager
def _lock_state(connection: Connection) -> Iterator[None]:
    with connection.transaction():
        connection.execute("SELECT pg_advisory_xact_lock(hashtext('argand reader'))")
        yield


def _create_state(connection: Connection) -> None:
    if not _has_state(connection):
        connection.execute(
            f"CREATE SCHEMA {STATE_SCHEMA};"
            f"CREATE TABLE {_STATE_TABLE} (password text, verifier text, fingerprint text);"
            f"INSERT INTO {_STATE_TABLE} DEFAULT VALUES"
        )


def _has_state(connection: Connection) -> bool:
    """Whether the reader is enabled, and this connection's role is the one that manages it."""
    query = "SELECT pg_has_role(nspowner, 'USAGE') FROM pg_namespace WHERE nspname = %s"
    return bool(_fetch_value(connection, query, [STATE_SCHEMA]))


def _role_exists(connection: Connection, role: str) -> bool:
    return _fetch_value(connection, "SELECT to_regrole(%s) IS NOT NULL", [role])


def _is_superuser(connection: Connection) -> bool:
    return connection.info.parameter_status("is_superuser") == "on"


def _quote_name(name: str) -> str:
    return sql.Identifier(name).as_string()


def _fetch_value(connection: Connection, query: str, parameters: Any = None) -> Any:
    row = connection.execute(query, parameters).fetchone()
    return row[0] if row else None
