"""Streamed responses for table exports and archives."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header
from drf_spectacular.types import OpenApiTypes

if TYPE_CHECKING:
    from experiments.results.tables.formats import ExportTable

MEDIA_TYPES = {
    "csv": "text/csv",
    "jsonl": "application/jsonl",
    "parquet": "application/vnd.apache.parquet",
}
ZIP_MEDIA_TYPE = "application/zip"
TABLE_RESPONSES: dict[Any, Any] = {
    (200, media_type): OpenApiTypes.BINARY for media_type in MEDIA_TYPES.values()
}
ARCHIVE_RESPONSES: dict[Any, Any] = {(200, ZIP_MEDIA_TYPE): OpenApiTypes.BINARY}


def stream_table(table: ExportTable, extension: str, stem: str) -> StreamingHttpResponse:
    from experiments.results.tables import formats  # pyarrow is loaded by the first export.

    content_type = MEDIA_TYPES[extension] + ("; charset=utf-8" if extension == "csv" else "")
    chunks = formats.encode_table(table, extension)
    response = _stream_attachment(chunks, content_type, f"{stem}.{extension}")
    if table.row_count is not None:
        response["Argand-Rows"] = table.row_count
    return response


def stream_archive(chunks: Iterable[bytes], stem: str) -> StreamingHttpResponse:
    return _stream_attachment(chunks, ZIP_MEDIA_TYPE, f"{stem}.zip")


def _stream_attachment(
    chunks: Iterable[bytes], content_type: str, filename: str
) -> StreamingHttpResponse:
    headers = {"Content-Disposition": content_disposition_header(True, filename)}
    return StreamingHttpResponse(chunks, content_type=content_type, headers=headers)
