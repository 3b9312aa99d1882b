"""Deletes and compacts the tables of results, without a table lock and with little free space.

VACUUM returns only the empty pages at the end of a table to the filesystem, and VACUUM FULL blocks
readers and needs space for a copy of the table. So rows are moved from the end into the free pages,
which PostgreSQL fills from the front, and VACUUM then truncates the table.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import Any

from django.db import connection
from django.db.models import Model

from experiments.config import server_urls
from experiments.config.data_directory import DataDirectory
from experiments.config.disk import MIB, DiskMeasurement, measure_disk

type RowLocation = tuple[str, int]  # Its ctid, and its size in bytes with its TOAST values.

_MIN_CHUNK_BYTES = MIB // 4
_MAX_CHUNK_BYTES = 128 * MIB
_PAGES_PER_SCAN = 1024
_SETS_PER_SCAN = 100
# Rows move in rounds, each this fraction of the free space and followed by a VACUUM. Where a row's
# TOAST values lie is unknown, so the last round may overshoot, and leave as much unreturned.
_ROUND_FRACTION = 1 / 16
_MAX_ROUNDS_WITHOUT_SHRINKING = 24


class Compactor:
    """For a table whose rows are never updated. Create it before rows are deleted."""

    def __init__(self, model: type[Model]) -> None:
        self._model = model
        self._table = model._meta.db_table
        self._initial_expansion = max(1, self._get_table_size() / max(1, self._get_value_size()))

    def compact_table(self) -> None:
        """Return at least 7/8 of the free space, unless an open transaction still sees its rows."""
        vacuum_tables(self._model)
        disk = _get_disk_if_low()
        # Size beyond that of the values is headers and padding, or the remains of an earlier purge.
        expansion = min(self._initial_expansion, 1.05 if disk else 1.5)
        smallest_size = self._get_table_size()
        free_bytes = smallest_size - self._get_value_size() * expansion
        round_bytes = free_bytes * _ROUND_FRACTION
        # On a disk with space, 5% of the table may stay free for new rows.
        tolerated_bytes = max(MIB, 2 * round_bytes, 0 if disk else smallest_size / 20)
        size_limit = smallest_size + (disk.free_bytes / 4 if disk else 2 * round_bytes)
        rows, futile_round_count = self._scan_backwards(), 0
        while free_bytes > tolerated_bytes and futile_round_count < _MAX_ROUNDS_WITHOUT_SHRINKING:
            self._move_rows(_take_bytes(rows, round_bytes))
            vacuum_tables(self._model)
            table_size = self._get_table_size()
            if table_size > size_limit:
                return
            futile_round_count = 0 if table_size < smallest_size else futile_round_count + 1
            smallest_size = min(smallest_size, table_size)
            free_bytes = table_size - self._get_value_size() * expansion

    def _move_rows(self, rows: Iterable[RowLocation]) -> None:
        """Stop early if they extend the table instead of filling its free pages."""
        size_limit = self._get_table_size() + MIB
        for ctids in _split_into_chunks(rows):
            _run_query(
                f"WITH moved AS (DELETE FROM {self._table} WHERE ctid = ANY(%s::tid[]) RETURNING *)"
                f" INSERT INTO {self._table} TABLE moved",
                ctids,
            )
            if self._get_table_size() > size_limit:
                return

    def _scan_backwards(self) -> Iterator[RowLocation]:
        [(page_count,)] = _run_query(
            "SELECT pg_relation_size(%s) / current_setting('block_size')::int", self._table
        )
        for end_page in range(page_count, 0, -_PAGES_PER_SCAN):
            yield from _run_query(
                f"SELECT ctid::text AS id, {_format_row_size(self._model)} FROM {self._table}"
                " WHERE ctid >= %s::tid AND ctid < %s::tid ORDER BY ctid DESC",
                f"({max(0, end_page - _PAGES_PER_SCAN)},0)",
                f"({end_page},0)",
            )

    def _get_table_size(self) -> int:
        """The heap and its TOAST table, without their indexes, which VACUUM never truncates."""
        return _run_query(
            "SELECT pg_relation_size(oid) + pg_relation_size(reltoastrelid) FROM pg_class"
            " WHERE oid = %s::regclass",
            self._table,
        )[0][0]

    def _get_value_size(self) -> int:
        query = f"SELECT coalesce(sum({_format_row_size(self._model)}), 0) FROM {self._table}"
        return int(_run_query(query)[0][0])


def delete_in_chunks(model: type[Model], trial_set_ids: Sequence[int]) -> None:
    """Delete the rows of these trial sets, in transactions whose WAL fits on the disk."""
    table = model._meta.db_table
    query = (
        f"SELECT ctid::text, {_format_row_size(model)} FROM {table} WHERE trial_set_id = ANY(%s)"
    )
    rows = (
        row
        for set_ids in batched(trial_set_ids, _SETS_PER_SCAN, strict=False)
        for row in _run_query(query, list(set_ids))
    )
    for ctids in _split_into_chunks(rows):
        _run_query(f"DELETE FROM {table} WHERE ctid = ANY(%s::tid[])", ctids)


def vacuum_tables(*models: type[Model]) -> None:
    # Unthrottled, VACUUM can write WAL faster than checkpoints recycle it.
    _run_query(f"SET vacuum_cost_delay = {2 if _get_disk_if_low() else 0}")
    _run_query(f"VACUUM {', '.join(model._meta.db_table for model in models)}")


def _split_into_chunks(rows: Iterable[RowLocation]) -> Iterator[list[str]]:
    """Yield lists of ctids. On a tight disk they are small, and a checkpoint follows each."""
    rows = iter(rows)
    while True:
        disk = _get_disk_if_low()
        chunk_bytes = max(disk.free_bytes // 8, _MIN_CHUNK_BYTES) if disk else _MAX_CHUNK_BYTES
        if not (chunk := list(_take_bytes(rows, min(chunk_bytes, _MAX_CHUNK_BYTES)))):
            return
        yield [ctid for ctid, _ in chunk]
        if disk:
            _run_query("CHECKPOINT")


def _take_bytes(rows: Iterator[RowLocation], byte_count: float) -> Iterator[RowLocation]:
    """Yield rows until their sizes reach `byte_count`."""
    while byte_count > 0 and (row := next(rows, None)):
        byte_count -= row[1]
        yield row


def _get_disk_if_low() -> DiskMeasurement | None:
    """The disk of the lab's own database, if the WAL of a purge could fill it."""
    if server_urls.get_configured_url("DATABASE_URL"):
        return None
    disk = measure_disk(DataDirectory.from_environment())
    return disk if disk.free_bytes < 4 * disk.min_free_bytes else None


def _format_row_size(model: type[Model]) -> str:
    """An SQL expression that reads the sizes of TOAST values from their pointers."""
    columns = [
        connection.ops.quote_name(str(field.column)) for field in model._meta.concrete_fields
    ]
    return " + ".join(f"coalesce(pg_column_size({column}), 0)::bigint" for column in columns)


def _run_query(query: str, *parameters: Any) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(query, parameters)
        return cursor.fetchall() if cursor.description else []
