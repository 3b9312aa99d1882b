"""Which connections must use TLS, and which certificates they trust."""

import base64
import hashlib
import os
import ssl
import tempfile
from pathlib import Path
from typing import Any, Literal
from urllib.parse import parse_qs, urlencode, urlsplit

import certifi
import platformdirs

from experiments.config.errors import DeploymentError
from experiments.config.machine import is_loopback

PLAINTEXT_HINT = "On a trusted network, set ARGAND_PLAINTEXT=servers."


def allows_plaintext(scope: Literal["servers", "web"]) -> bool:
    scopes = set(os.environ.get("ARGAND_PLAINTEXT", "").replace(",", " ").split())
    if unknown := scopes - {"servers", "web"}:
        raise DeploymentError(f"ARGAND_PLAINTEXT takes servers, web or both, not {min(unknown)!r}.")
    return scope in scopes


def get_database_tls_options(options: dict[str, Any]) -> dict[str, str]:
    """The libpq options to add to `options`, so that a server on another machine is verified.

    libpq's own default accepts any certificate, and falls back to plaintext. Whatever the URL or
    a PG* variable sets is left as it is.
    """

    def get_option(name: str) -> str:
        return options.get(name) or os.environ.get(f"PG{name.upper()}", "")

    tls_options = {}
    hosts = (get_option("hostaddr") or get_option("host")).split(",")
    is_remote = any(host and host[0] not in "/@" and not is_loopback(host) for host in hosts)
    if is_remote and not get_option("sslmode") and not allows_plaintext("servers"):
        tls_options["sslmode"] = "verify-full"
    is_verified = tls_options or get_option("sslmode").startswith("verify-")
    if is_verified and not get_option("sslrootcert"):
        if ca_file := _write_ca_file():
            tls_options["sslrootcert"] = ca_file
        elif not Path("~/.postgresql/root.crt").expanduser().exists():
            # Not "system": the libpq in psycopg's wheels does not know this system's paths.
            tls_options["sslrootcert"] = ssl.get_default_verify_paths().cafile or certifi.where()
    return tls_options


def secure_redis_url(url: str) -> str:
    """Reject plaintext to another machine, and add ARGAND_CA_CERTIFICATE to a `rediss://` URL."""
    parts = urlsplit(url)
    query = parse_qs(parts.query)
    host = parts.hostname or query.get("host", ["localhost"])[0]
    if parts.scheme == "redis" and not is_loopback(host) and not allows_plaintext("servers"):
        raise DeploymentError(
            f"REDIS_URL would reach {host} unencrypted: use rediss://, or copy the lab's current "
            f"worker.env. {PLAINTEXT_HINT}"
        )
    if parts.scheme == "rediss" and "ssl_ca_certs" not in query and (ca_file := _write_ca_file()):
        query["ssl_ca_certs"] = [ca_file]
        return parts._replace(query=urlencode(query, doseq=True)).geturl()
    return url


def _write_ca_file() -> str:
    """Write ARGAND_CA_CERTIFICATE to a file, as libpq needs. Return its path, or "" if unset."""
    if not (encoded := os.environ.get("ARGAND_CA_CERTIFICATE", "").strip()):
        return ""
    try:
        pem = ssl.DER_cert_to_PEM_cert(base64.b64decode(encoded, validate=True))
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except ValueError, ssl.SSLError:
        raise DeploymentError(
            "ARGAND_CA_CERTIFICATE is not a certificate in base64: copy worker.env again."
        ) from None
    directory = platformdirs.user_cache_path("argand") / "certificates"
    path = directory / f"{hashlib.sha256(pem.encode()).hexdigest()[:32]}.crt"
    if not path.exists():
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=directory, delete=False) as temporary_file:
                temporary_file.write(pem)
            Path(temporary_file.name).replace(path)
        except OSError as error:
            raise DeploymentError(
                f"Cannot write {path} ({error.strerror}): set XDG_CACHE_HOME."
            ) from None
    return str(path)
