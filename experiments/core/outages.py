"""Distinguishes database errors that a retry can fix from those that are bugs."""

import errno

import psycopg
from django import db

_DISK_FULL = "53100"
# Prefixes of SQLSTATE codes.
_TRANSIENT_STATES = (
    "08",  # connection_exception
    "25006",  # read_only_sql_transaction: a failover, or a hosted server's reaction to a full disk
    "25P03",  # idle_in_transaction_session_timeout
    "25P04",  # transaction_timeout
    "40",  # transaction_rollback: deadlocks and serialization failures
    "53000",  # insufficient_resources
    _DISK_FULL,
    "53200",  # out_of_memory
    "53300",  # too_many_connections
    "55P03",  # lock_not_available
    "57",  # operator_intervention: shutdowns and statement timeouts
    "58",  # system_error: input and output
)
# libpq reports misuse as it reports a lost connection: as an OperationalError with no SQLSTATE.
_CLIENT_BUGS = ("another command is already in progress", "number of parameters must be")


def is_outage(error: BaseException) -> bool:
    """Whether the database is unreachable, full, read-only or contended."""
    if not isinstance(error, db.Error | psycopg.Error):
        return False
    if sqlstate := _get_sqlstate(error):
        return sqlstate.startswith(_TRANSIENT_STATES)
    is_misuse = any(message in str(error) for message in _CLIENT_BUGS)
    return isinstance(error, db.OperationalError | psycopg.OperationalError) and not is_misuse


def is_out_of_space(error: BaseException) -> bool:
    """Whether a write by PostgreSQL or by this process failed on a full disk or quota."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return _get_sqlstate(error) == _DISK_FULL


def _get_sqlstate(error: BaseException) -> str | None:
    return getattr(error, "sqlstate", None) or getattr(error.__cause__, "sqlstate", None)
