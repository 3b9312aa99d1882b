"""Encodes any table as CSV, JSON Lines or Parquet, in constant memory."""

import io
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

# pyarrow's own allocator keeps, for each thread, the most memory that the thread ever used.
pa.set_memory_pool(pa.system_memory_pool())

ROWS_PER_BATCH = 2**15
_BYTES_PER_ROW_GROUP = 8 * 2**20
_FORMULA_PREFIXES = ("=", "+", "-", "@")

# Follows the last row when an export fails. The open quote and the byte that is not UTF-8 stop
# even lenient parsers.
_FAILURE_TRAILER = b'"EXPORT FAILED: this file is incomplete \xff\n'


@dataclass(frozen=True)
class ExportTable:
    """A table of integers, floats, booleans and text. Parquet keeps the schema's metadata."""

    schema: pa.Schema
    batches: Iterable[pa.RecordBatch]
    row_count: int | None = None  # If known beforehand.


def encode_table(table: ExportTable, format: str) -> Iterator[bytes]:
    try:
        encoders = {"csv": _encode_csv, "jsonl": _encode_jsonl, "parquet": _encode_parquet}
        yield from encoders[format](table)
    except Exception:
        # Raising truncates the HTTP response, but a proxy or a script may not report that.
        yield _FAILURE_TRAILER
        raise


def _encode_parquet(table: ExportTable) -> Iterator[bytes]:
    buffer = io.BytesIO()

    def drain_buffer() -> bytes:
        content = buffer.getvalue()
        buffer.seek(0)
        buffer.truncate()
        return content

    with pq.ParquetWriter(buffer, table.schema) as writer:
        group, size = [], 0
        for batch in table.batches:
            group.append(batch)
            size += batch.nbytes
            if size >= _BYTES_PER_ROW_GROUP:
                writer.write_table(pa.Table.from_batches(group, table.schema))
                group, size = [], 0
                yield drain_buffer()
        if group:
            writer.write_table(pa.Table.from_batches(group, table.schema))
    yield drain_buffer()  # The footer, without which nothing reads the file.


def _encode_csv(table: ExportTable) -> Iterator[bytes]:
    yield (",".join(map(_escape_csv_text, table.schema.names)) + "\n").encode()
    separators = ["", *[","] * (len(table.schema) - 1), "\n"]
    yield from _encode_lines(table, separators, "csv")


def _encode_jsonl(table: ExportTable) -> Iterator[bytes]:
    first, *rest = (f"{_encode_json_string(name)}:" for name in table.schema.names)
    yield from _encode_lines(table, ["{" + first, *("," + key for key in rest), "}\n"], "jsonl")


def _encode_lines(table: ExportTable, separators: list[str], format: str) -> Iterator[bytes]:
    """pyarrow's own CSV writer formats 100.0 as 100, so that readers infer integers for floats."""
    for batch in table.batches:
        for start in range(0, len(batch), ROWS_PER_BATCH):
            cells = [
                _format_cells(column, format)
                for column in batch.slice(start, ROWS_PER_BATCH).columns
            ]
            parts = [*itertools.chain(*zip(separators, cells, strict=False)), separators[-1]]
            lines = pc.binary_join_element_wise(
                *parts,
                "",
                null_handling="replace",
                null_replacement="" if format == "csv" else "null",
            )
            _, offsets, text = lines.buffers()
            yield text[: np.frombuffer(offsets, np.int32)[len(lines)]].to_pybytes()


def _format_cells(column: pa.Array, format: str) -> pa.Array:
    if pa.types.is_floating(column.type):
        distinct = column.cast(pa.float64()).view(pa.int64()).dictionary_encode()
        values = distinct.dictionary.view(pa.float64()).to_numpy()
        return _format_floats(values, format).take(distinct.indices)
    if pa.types.is_string(column.type):
        distinct = column.dictionary_encode()
        encode_text = _escape_csv_text if format == "csv" else _encode_json_string
        texts = [encode_text(text) for text in distinct.dictionary.to_pylist()]
        return pa.array(texts, pa.string()).take(distinct.indices)
    return column.cast(pa.string())


def _format_floats(floats: np.ndarray, format: str) -> pa.Array:
    """Return the shortest digits that round-trip. JSON has only null for NaN and infinity."""
    joined = orjson.dumps(floats, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
    texts = pc.split_pattern(pa.array([joined], pa.string()), ",").flatten()
    if format == "csv" and (is_non_finite := ~np.isfinite(floats)).any():
        words = [{"nan": "NaN"}.get(str(value), str(value)) for value in floats[is_non_finite]]
        return pc.replace_with_mask(texts, pa.array(is_non_finite), pa.array(words))
    return texts


def _escape_csv_text(text: str) -> str:
    if text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(_FORMULA_PREFIXES):
        text = "'" + text
    # Some spreadsheets also split at semicolons and tabs.
    is_plain = text.replace(".", "_").isidentifier()
    return text if is_plain else '"' + text.replace('"', '""') + '"'


def _encode_json_string(text: str) -> str:
    return orjson.dumps(text).decode()
