"""HTTPS on the web server's port, for a lab that other machines reach with no proxy in front.

The same port still serves plain HTTP to the lab's own machine, and redirects other clients.
"""

import socket
import ssl
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment
from wsgiref.util import request_uri

import gunicorn.sock
from django.http.request import split_domain_port, validate_host

from experiments.config import machine, server_urls
from experiments.config.data_directory import DataDirectory
from experiments.config.encryption import allows_plaintext
from experiments.deployment import certificates

_TLS_HANDSHAKE_BYTE = b"\x16"
_HANDSHAKE_TIMEOUT_SECONDS = 10


def is_enabled(host: str) -> bool:
    """Whether a web server that listens on `host` serves HTTPS itself."""
    return not (
        machine.is_loopback(host) or server_urls.get_public_url() or allows_plaintext("web")
    )


def ensure_certificate(home: DataDirectory, host: str) -> Path:
    return certificates.ensure_server_certificate(home, "web", machine.list_allowed_hosts(host))


def configure_gunicorn(host: str) -> dict[str, Any]:
    """Make gunicorn use TLS on the connections that begin with a handshake. Return its settings."""
    certificate = ensure_certificate(DataDirectory.from_environment(), host)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate)

    def wrap_socket(client: socket.socket, _config: Any) -> socket.socket:
        timeout = client.gettimeout()
        client.settimeout(_HANDSHAKE_TIMEOUT_SECONDS)
        if client.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE_BYTE:
            client = context.wrap_socket(client, server_side=True)
        client.settimeout(timeout)
        return client

    gunicorn.sock.ssl_wrap_socket = wrap_socket  # It has no setting for this.
    return {"certfile": str(certificate), "do_handshake_on_connect": True}


def require_https(application: WSGIApplication, host: str) -> WSGIApplication:
    """Wrap `application`, so that it gets no plaintext request from another machine."""
    allowed_hosts = machine.list_allowed_hosts(host)

    def handle_request(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        def start_secure_response(status: str, headers: Any, *exc_info: Any) -> Any:
            headers = [
                (name, f"{value}; Secure" if name.lower() == "set-cookie" else value)
                for name, value in headers
            ]
            return start_response(status, headers, *exc_info)

        client = environ["gunicorn.socket"]
        if isinstance(client, ssl.SSLSocket):
            environ["wsgi.url_scheme"] = "https"
            return application(environ, start_secure_response)

        environ["wsgi.url_scheme"] = "http"
        domain, _ = split_domain_port(environ.get("HTTP_HOST", ""))
        # A request for localhost came through a container's published port or an SSH tunnel.
        is_local = environ["REMOTE_ADDR"] == client.getsockname()[0]
        is_local |= machine.is_loopback(domain.strip("[]"))
        if is_local or not validate_host(domain, allowed_hosts):  # Django rejects other hosts.
            return application(environ, start_response)
        url = request_uri(environ | {"wsgi.url_scheme": "https"})
        body = f"This lab accepts only HTTPS from other machines: {url}\n".encode()
        headers = {"Location": url, "Content-Type": "text/plain", "Content-Length": str(len(body))}
        start_response("307 Temporary Redirect", list(headers.items()))
        return [body]

    return handle_request
