"""Measures the disk of the lab's own PostgreSQL, and publishes the result in the database."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from django import db

from experiments.config import server_urls
from experiments.config.data_directory import DataDirectory
from experiments.config.disk import get_reserve_size, measure_disk, resize_reserve
from experiments.core import disk_space
from experiments.core.outages import is_outage

_INTERVAL_SECONDS = 0.25
# A process that writes until ENOSPC would also consume a reserve that was released at once.
_RELEASE_DELAY_SECONDS = 1.0

logger = logging.getLogger(__name__)


class DiskMonitor:
    def __init__(self, home: DataDirectory) -> None:
        self._home = home
        self._is_low = False
        self._had_space_at = time.monotonic()

    def check_disk(self) -> None:
        disk = measure_disk(self._home)
        reserve_size = get_reserve_size(self._home)
        free_bytes = disk.free_bytes + reserve_size - disk.reserve_bytes  # With a full reserve.
        is_low = free_bytes < disk.min_free_bytes * (
            disk_space.RESUME_FACTOR if self._is_low else 1
        )
        if not disk.is_exhausted:
            self._had_space_at = time.monotonic()
        if not is_low:
            resize_reserve(self._home, disk.reserve_bytes)
        elif time.monotonic() - self._had_space_at > _RELEASE_DELAY_SECONDS:
            resize_reserve(self._home, min(reserve_size, disk.reserve_bytes // 2))
        disk = measure_disk(self._home)
        if is_low != self._is_low:
            self._is_low = is_low
            message = disk_space.format_low_disk(disk.free_bytes, disk.total_bytes)
            logger.warning(message if is_low else "The disk has space again. Work resumes.")
        disk_space.record_measurement(disk, is_low)

    def run_until(self, stop_event: threading.Event) -> None:
        last_error = ""
        while not stop_event.wait(_INTERVAL_SECONDS):
            try:
                self.check_disk()
            except (db.Error, OSError) as error:
                db.connection.close()
                if not is_outage(error) and str(error) != last_error:
                    last_error = str(error)
                    logger.exception("The disk monitor failed.")
        db.connection.close()


@contextmanager
def monitor_disk(home: DataDirectory) -> Iterator[None]:
    """Run a DiskMonitor in a thread. The disk of an external DATABASE_URL cannot be measured."""
    if server_urls.get_configured_url("DATABASE_URL"):
        yield
        return
    monitor, stop_event = DiskMonitor(home), threading.Event()
    monitor.check_disk()  # Before any worker starts.
    db.connection.close()
    threading.Thread(target=monitor.run_until, args=[stop_event], daemon=True).start()
    try:
        yield
    finally:
        stop_event.set()
