"""The free space on the database's disk, and the check that precedes every large write."""

from dataclasses import dataclass

from django.db import connection

from experiments.config.disk import GIB, MIB, DiskMeasurement
from experiments.core.errors import ConflictError

# Work resumes at this multiple of `min_free_bytes`, so that the state does not oscillate.
RESUME_FACTOR = 1.25
_MEASUREMENT_TTL_SECONDS = 30
WRITE_FAILURE_TTL_SECONDS = 4
_WAL_POSITION = "(pg_current_wal_insert_lsn() - '0/0')::bigint"
_RECOVERY_HINT = (
    "Workers are paused and new work is rejected until there is space. "
    "Free some, or delete experiments and run `./lab purge --days 0` on the server."
)
WRITE_FAILURE_MESSAGE = f"The lab's disk is full. {_RECOVERY_HINT}"


class DiskFullError(ConflictError):
    """The database's disk has too little free space for this write."""


@dataclass(frozen=True)
class DiskSpace:
    total_bytes: int
    free_bytes: int
    min_free_bytes: int
    is_low: bool
    wal_bytes_since: int = 0
    """The WAL written since the measurement."""

    @property
    def spare_bytes(self) -> int:
        """A lower bound, without the monitor's delay: data is written to the WAL and to a table."""
        return self.free_bytes - self.min_free_bytes - 2 * self.wal_bytes_since


def record_measurement(disk: DiskMeasurement, is_low: bool) -> None:
    with connection.cursor() as cursor:
        cursor.execute(
            f"""
            INSERT INTO experiments_diskstatus
                (id, measured_at, total_bytes, free_bytes, min_free_bytes, is_low, wal_position)
            SELECT 1, now(), %s, %s, %s, %s, {_WAL_POSITION}
            WHERE set_config('synchronous_commit', 'off', true) = 'off'
            ON CONFLICT (id) DO UPDATE SET measured_at = excluded.measured_at,
                total_bytes = excluded.total_bytes, free_bytes = excluded.free_bytes,
                min_free_bytes = excluded.min_free_bytes, is_low = excluded.is_low,
                wal_position = excluded.wal_position
            """,
            [disk.total_bytes, disk.free_bytes, disk.min_free_bytes, is_low],
        )


def record_write_failure() -> None:
    """Publish a disk_full error that no measurement predicted: an external server, or a quota."""
    with connection.cursor() as cursor:
        cursor.execute(
            "INSERT INTO experiments_diskstatus (id, write_failed_at) VALUES (1, now())"
            " ON CONFLICT (id) DO UPDATE SET write_failed_at = now()"
        )


def get_disk_space() -> DiskSpace | None:
    """The last measurement, or None if no disk monitor is running."""
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT total_bytes, free_bytes, min_free_bytes, is_low,"
            f" greatest(0, {_WAL_POSITION} - wal_position) FROM experiments_diskstatus"
            " WHERE id = 1 AND measured_at > statement_timestamp() - make_interval(secs => %s)",
            [_MEASUREMENT_TTL_SECONDS],
        )
        row = cursor.fetchone()
    return DiskSpace(*row) if row else None


def get_database_size() -> int:
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_database_size(current_database())")
        return cursor.fetchone()[0]


def get_disk_error() -> str | None:
    """The message for users while the disk is low or writes fail, otherwise None."""
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT is_low AND measured_at > statement_timestamp() - make_interval(secs => %s),"
            " write_failed_at > statement_timestamp() - make_interval(secs => %s),"
            " free_bytes, total_bytes FROM experiments_diskstatus WHERE id = 1",
            [_MEASUREMENT_TTL_SECONDS, WRITE_FAILURE_TTL_SECONDS],
        )
        match cursor.fetchone():
            case True, _, free_bytes, total_bytes:
                return format_low_disk(free_bytes, total_bytes)
            case _, True, _, _:
                return WRITE_FAILURE_MESSAGE
    return None


def require_disk_space() -> None:
    """Reject new work with DiskFullError while the lab reports a full disk."""
    if message := get_disk_error():
        raise DiskFullError(message)


def require_spare_bytes(byte_count: int = 0) -> int | None:
    """Raise DiskFullError unless `byte_count` bytes are spare. Return the spare bytes."""
    space = get_disk_space()
    if space and (space.is_low or space.spare_bytes < 0):
        raise DiskFullError(format_low_disk(space.free_bytes, space.total_bytes))
    if space and space.spare_bytes < byte_count:
        raise DiskFullError(
            f"This needs about {format_bytes(byte_count)} on the lab's disk, "
            f"which has {format_bytes(space.spare_bytes)} to spare."
        )
    return space.spare_bytes if space else None


def format_low_disk(free_bytes: int, total_bytes: int) -> str:
    sizes = f"{format_bytes(free_bytes)} of {format_bytes(total_bytes)} free"
    return f"The lab's disk is nearly full ({sizes}). {_RECOVERY_HINT}"


def format_bytes(byte_count: int) -> str:
    if byte_count >= GIB:
        return f"{byte_count / GIB:,.1f} GiB"
    return f"{byte_count / MIB:,.1f} MiB"
