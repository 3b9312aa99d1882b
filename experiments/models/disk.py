from django.db import models


class DiskStatus(models.Model):
    """A single row, by which processes on every machine learn the state of the database's disk."""

    # The disk monitor's last measurement. Null with an external DATABASE_URL.
    measured_at = models.DateTimeField(null=True)
    total_bytes = models.BigIntegerField(null=True)
    free_bytes = models.BigIntegerField(null=True)
    min_free_bytes = models.BigIntegerField(null=True)
    wal_position = models.BigIntegerField(null=True)
    is_low = models.BooleanField(db_default=False)

    write_failed_at = models.DateTimeField(null=True)  # A worker's last disk_full error.

    def __str__(self) -> str:
        return f"{self.free_bytes} of {self.total_bytes} bytes free"
