"""Scripts and styles, compressed once and cached by browsers indefinitely.

WhiteNoise would need a `collectstatic` step to do either. A URL contains a hash of the content,
and our own files share one, so that modules can import each other by relative names.
"""

import gzip
import hashlib
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import PurePath

from django.http import Http404, HttpRequest, HttpResponse
from django.urls import reverse
from django.views.decorators.http import require_safe
from django.views.decorators.vary import vary_on_headers

_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


def get_asset_url(name: str) -> str:
    return reverse("asset", args=[_compute_versions()[name], name])


def preload_assets() -> None:
    """Fill the caches, so that forked processes inherit them instead of compressing again."""
    for name in _compute_versions():
        _compress_asset(name)


@require_safe
@vary_on_headers("Accept-Encoding")
def serve_asset(request: HttpRequest, version: str, name: str) -> HttpResponse:
    if name not in _compute_versions():
        raise Http404
    response = HttpResponse(content_type=f"{_MEDIA_TYPES[PurePath(name).suffix]}; charset=utf-8")
    if "gzip" in request.headers.get("Accept-Encoding", ""):
        response.content = _compress_asset(name)
        response["Content-Encoding"] = "gzip"
    else:
        response.content = gzip.decompress(_compress_asset(name))
    is_current = version == _compute_versions()[name]
    response["Cache-Control"] = "public, max-age=31536000, immutable" if is_current else "no-store"
    return response


@cache
def _list_bundles() -> list[dict[str, Traversable]]:
    static_directory = files("experiments") / "static" / "web"
    return [
        {
            file.name: file
            for file in static_directory.iterdir()
            if PurePath(file.name).suffix in _MEDIA_TYPES
        },
        {"htmx.js": files("django_htmx") / "static" / "django_htmx" / "htmx-2.min.js"},
        {"plotly.js": files("plotly") / "package_data" / "plotly.min.js"},
    ]


@cache
def _compute_versions() -> dict[str, str]:
    versions: dict[str, str] = {}
    for bundle in _list_bundles():
        content = b"".join(bundle[name].read_bytes() for name in sorted(bundle))
        versions |= dict.fromkeys(bundle, hashlib.sha256(content).hexdigest()[:12])
    return versions


@cache
def _compress_asset(name: str) -> bytes:
    (file,) = (bundle[name] for bundle in _list_bundles() if name in bundle)
    return gzip.compress(file.read_bytes(), compresslevel=6)
