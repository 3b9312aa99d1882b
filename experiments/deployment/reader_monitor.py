"""Enforcing the SQL reader's limits for as long as the web server runs."""

import logging
import threading
import time

import psycopg

from experiments.config import database
from experiments.deployment.reader_role import enforce_limits

INTERVAL_SECONDS = 3

logger = logging.getLogger(__name__)


def start_reader_monitor() -> None:
    threading.Thread(target=_monitor_reader, name="reader-monitor", daemon=True).start()


def _monitor_reader() -> None:
    while True:
        time.sleep(INTERVAL_SECONDS)
        try:
            with database.connect_to_database() as connection:
                connection.execute("SET lock_timeout = '2s'")
                enforce_limits(connection)
        except psycopg.OperationalError:
            pass  # The health check reports an outage.
        except psycopg.Error as error:
            logger.warning("Cannot enforce the SQL reader's limits: %s", error)
