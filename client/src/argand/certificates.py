"""The certificate authorities of labs that issue their own. Each is trusted for one URL only."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import platformdirs

from argand.errors import InputError


def get_tls_verification(url: str) -> ssl.SSLContext | bool:
    """The `verify` option of httpx: the usual authorities, and the one saved for `url`."""
    if not (path := _get_certificate_path(url)).exists():
        return True
    import httpx  # Not at the top, since `argand --help` imports this module.

    context = httpx.create_ssl_context()
    _load_certificate(context, path)
    return context


@contextmanager
def trust_certificate(url: str, source: Path | None) -> Iterator[None]:
    """Save the certificate in `source` for `url`. If the block fails, restore the previous one."""
    if source is None:
        yield
        return
    if not url.startswith("https:"):
        raise InputError(f"A certificate needs an https:// URL, not {url}.")
    _load_certificate(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), source)
    path = _get_certificate_path(url)
    previous = path.read_bytes() if path.exists() else None
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.write_bytes(source.read_bytes())
    try:
        yield
    except BaseException:
        if previous:
            path.write_bytes(previous)
        else:
            path.unlink()
        raise


def remove_certificate(url: str) -> None:
    _get_certificate_path(url).unlink(missing_ok=True)


def _load_certificate(context: ssl.SSLContext, path: Path) -> None:
    try:
        context.load_verify_locations(path)
    except OSError as error:
        raise InputError(f"Cannot read a PEM certificate from {path}: {error.strerror}") from None


def _get_certificate_path(url: str) -> Path:
    return platformdirs.user_config_path("argand") / f"{quote(url, safe='')}.crt"
