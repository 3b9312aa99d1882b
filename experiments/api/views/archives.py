"""Importing an archive that another lab has exported."""

import hashlib
import shutil
import tempfile

from drf_spectacular.types import OpenApiTypes
from rest_framework.request import Request
from rest_framework.response import Response

from experiments.api.downloads import ZIP_MEDIA_TYPE
from experiments.api.request_parsing import IDEMPOTENCY_KEY_PARAMETER, get_request_user
from experiments.api.viewsets import ResourceViewSet, declare_operation
from experiments.archives import importer
from experiments.core import disk_space, idempotency


class ArchiveViewSet(ResourceViewSet):
    @declare_operation(
        headers=[IDEMPOTENCY_KEY_PARAMETER],
        body={ZIP_MEDIA_TYPE: OpenApiTypes.BINARY},
        responses={201: importer.ImportResponse},
    )
    def create(self, request: Request) -> Response:
        """Import an archive, sent as the body. An invalid archive changes nothing."""
        user, key = get_request_user(request), request.headers.get(idempotency.IDEMPOTENCY_HEADER)
        is_chunked = "Transfer-Encoding" in request.headers
        upload_bytes = 0 if is_chunked else int(request.headers.get("Content-Length") or 0)
        disk_space.require_spare_bytes(2 * upload_bytes)  # The trials, and their WAL.
        with tempfile.TemporaryFile() as file:
            if request.stream:
                shutil.copyfileobj(request.stream, file)
            file.seek(0)
            fingerprint = [request.path, key and hashlib.file_digest(file, "sha256").hexdigest()]
            first_experiment_id = idempotency.run_idempotently(
                user, key, fingerprint, lambda: importer.import_archive(user, file)
            )
        return Response(importer.describe_import(first_experiment_id), 201)
