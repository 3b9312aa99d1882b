"""Size limits for the filesystem that holds the data directory, and its reserve file."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from experiments.config.data_directory import DataDirectory

MIB = 2**20
GIB = 2**30
MAX_LOG_BYTES = 20_000_000


@dataclass(frozen=True)
class DiskMeasurement:
    """One measurement of the filesystem, and the limits that follow from its size."""

    total_bytes: int
    free_bytes: int
    wal_segment_bytes: int

    @property
    def min_free_bytes(self) -> int:
        """Workers pause below this. It holds writes in flight, cancellations and a purge."""
        return max(min(self.total_bytes // 16, GIB), 24 * MIB, 2 * self.wal_segment_bytes)

    @property
    def reserve_bytes(self) -> int:
        """Each half is enough for PostgreSQL's crash recovery, which may add a WAL segment."""
        return max(min(self.min_free_bytes // 2, 128 * MIB), 5 * self.wal_segment_bytes // 2)

    @property
    def is_exhausted(self) -> bool:
        """Whether any write of PostgreSQL's may fail."""
        return self.free_bytes < self.reserve_bytes // 4

    @property
    def max_log_bytes(self) -> int:
        return min(self.total_bytes // 512, MAX_LOG_BYTES)

    def get_postgres_settings(self) -> dict[str, str]:
        budget_bytes = self.total_bytes // 16
        wal_bytes = max(min(budget_bytes, 2 * GIB), 2 * self.wal_segment_bytes)
        return {
            "max_wal_size": f"{wal_bytes // MIB}MB",
            "min_wal_size": f"{min(wal_bytes // MIB, 80)}MB",
            "temp_file_limit": f"{min(budget_bytes, 4 * GIB) // MIB}MB",
        }


def measure_disk(home: DataDirectory) -> DiskMeasurement:
    """Measure the database's filesystem: `postgres/` may be a mount point or a symlink."""
    total_bytes, _, free_bytes = shutil.disk_usage(_get_directory(home))
    segment_bytes = 16 * MIB if total_bytes >= 2 * GIB else MIB  # For a new cluster.
    for segment in (home.path / "postgres/pg_wal").glob("[0-9A-F]" * 24):
        with suppress(FileNotFoundError):  # A checkpoint has just recycled it.
            return DiskMeasurement(total_bytes, free_bytes, segment.stat().st_size)
    return DiskMeasurement(total_bytes, free_bytes, segment_bytes)


def get_reserve_size(home: DataDirectory) -> int:
    try:
        return _get_reserve_path(home).stat().st_size
    except FileNotFoundError:
        return 0


def resize_reserve(home: DataDirectory, byte_count: int) -> None:
    """Allocate or release disk blocks, so that the reserve file holds `byte_count` bytes."""
    current_size = get_reserve_size(home)
    if byte_count == current_size:
        return
    path = _get_reserve_path(home)
    path.touch()
    # Where the filesystem lacks fallocate, glibc's emulation rejects O_APPEND and O_WRONLY.
    with path.open("r+b") as file:
        if byte_count < current_size:
            file.truncate(byte_count)
        elif hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, byte_count)
        else:  # macOS
            file.seek(current_size)
            file.write(bytes(byte_count - current_size))


def release_reserve_if_exhausted(home: DataDirectory) -> None:
    """For the operator's commands, which get the half that the disk monitor holds back."""
    if get_reserve_size(home) and measure_disk(home).is_exhausted:
        resize_reserve(home, 0)


def _get_directory(home: DataDirectory) -> Path:
    data_directory = home.path / "postgres"
    return next(path for path in (data_directory, *data_directory.parents) if path.exists())


def _get_reserve_path(home: DataDirectory) -> Path:
    return home.path / "disk-reserve"
