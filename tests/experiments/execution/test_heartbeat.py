from datetime import timedelta
from types import SimpleNamespace

import psycopg
from django.db import connection

from experiments.execution import heartbeat
from tests.support.lab import wait_until


def open_connection():
    return psycopg.connect(**connection.get_connection_params(), autocommit=True)


def test_only_worker_stalled_in_transaction_is_terminated(transactional_db):
    with open_connection() as stalled, open_connection() as idle, open_connection() as non_worker:
        for worker in (stalled, idle):
            heartbeat.configure_session(SimpleNamespace(connection=worker))
        non_worker.execute("BEGIN")
        stalled.execute("BEGIN; SELECT pg_advisory_xact_lock(1)")
        stalled.pgconn.exec_(b"COPY experiments_trial FROM STDIN")

        def is_lock_free():
            return idle.execute("SELECT pg_try_advisory_xact_lock(1)").fetchone()[0]

        heartbeat.terminate_stalled_sessions()
        assert not is_lock_free()
        wait_until(
            lambda: heartbeat.terminate_stalled_sessions(timeout=timedelta(0)) or is_lock_free()
        )
        assert non_worker.execute("SELECT 1").fetchone() == (1,)
        stalled.close()
