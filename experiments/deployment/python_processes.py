"""The processes that run Argand's own code: the web server and the worker."""

import os
import ssl
import sys
from pathlib import Path
from typing import NoReturn

import httpx
from django.db import connections

from experiments.config import machine, server_urls
from experiments.config.data_directory import DataDirectory
from experiments.deployment.processes import ManagedProcess, get_marker_arguments

WORKING_DIRECTORY = "/"  # The user's may have been deleted by the time of a restart.


def _build_environment(home: DataDirectory) -> dict[str, str]:
    """Return the variables with which `python -P -m MODULE` runs this source tree on `home`."""
    paths = [machine.SOURCE_DIRECTORY] if machine.IS_CHECKOUT else []
    paths += [
        Path(path).resolve() for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path
    ]
    return {
        "OPENBLAS_NUM_THREADS": "1",  # The lab already runs one process per core.
        **os.environ,
        "ARGAND_HOME": str(home.path),
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "PYTHONUNBUFFERED": "1",
    }


def build_worker_arguments(concurrency: int) -> list[str]:
    worker_arguments = ["-P", "-m", "workers", "--concurrency"]
    if sys.platform == "darwin":
        return [
            "-P",
            "-m",
            "experiments.deployment.process_group",
            str(concurrency),
            *worker_arguments,
            "1",
        ]
    return [*worker_arguments, str(concurrency)]


def build_worker_environment() -> dict[str, str]:
    """glibc would return each batch's arrays to the system, and fault them in for the next."""
    thresholds = {"MALLOC_MMAP_THRESHOLD_": 8 * 2**20, "MALLOC_TRIM_THRESHOLD_": 32 * 2**20}
    return {name: os.environ.get(name, str(size)) for name, size in thresholds.items()}


def build_web_arguments(host: str, port: int, max_connections: int) -> list[str]:
    return ["-P", "-m", "experiments.deployment.webserver", host, str(port), str(max_connections)]


def build_web_environment(host: str) -> dict[str, str]:
    """List the allowed hosts explicitly: "*" would permit DNS rebinding."""
    allowed_hosts = machine.list_allowed_hosts(host)
    # By default glibc has an arena per thread, and each retains its peak size.
    arena_count = os.environ.get("MALLOC_ARENA_MAX", "1")
    return {"ARGAND_ALLOWED_HOSTS": ",".join(allowed_hosts), "MALLOC_ARENA_MAX": arena_count}


def get_local_url(host: str, port: int) -> str:
    local_host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://{machine.format_url_host(local_host)}:{port}"


def publish_url(home: DataDirectory, host: str, port: int) -> None:
    """Write the URL to which the client sends the token that it finds in `home`."""
    home.write_file("run/url", server_urls.get_public_url() or get_local_url(host, port))


def exec_python(home: DataDirectory, arguments: list[str], **variables: str) -> NoReturn:
    """Replace this process with Python, so that a service manager or shell signals it directly."""
    connections.close_all()
    sys.stdout.flush()
    environment = _build_environment(home) | variables
    os.chdir(WORKING_DIRECTORY)
    os.execve(sys.executable, [sys.executable, *arguments], environment)


class _PythonProcess(ManagedProcess):
    def __init__(
        self, home: DataDirectory, name: str, arguments: list[str], **variables: str
    ) -> None:
        command = [sys.executable, *get_marker_arguments(home)[name], *arguments]
        super().__init__(
            home, name, command, env=_build_environment(home) | variables, cwd=WORKING_DIRECTORY
        )


class WorkerProcess(_PythonProcess):
    def __init__(self, home: DataDirectory, concurrency: int) -> None:
        super().__init__(
            home, "worker", build_worker_arguments(concurrency), **build_worker_environment()
        )


class WebProcess(_PythonProcess):
    def __init__(self, home: DataDirectory, host: str, port: int, max_connections: int) -> None:
        super().__init__(
            home,
            "web",
            build_web_arguments(host, port, max_connections),
            **build_web_environment(host),
        )
        self.url = get_local_url(host, port)

    def create_http_client(self) -> httpx.Client:
        """Return a client that connects directly to the server, bypassing any proxy."""
        headers = {"X-Forwarded-Proto": "https"}
        # The URL is plain HTTP, and loading the default certificates is slower than a request.
        empty_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return httpx.Client(
            base_url=self.url, headers=headers, timeout=30, trust_env=False, verify=empty_context
        )

    def get_state(self) -> str | None:
        """The `status` of /healthz, or None until the server responds."""
        try:
            with self.create_http_client() as client:
                return client.get("/healthz").json().get("status", "")
        except httpx.TransportError:
            return None
        except ValueError:
            return ""

    def is_ready(self) -> bool:
        return self.get_state() is not None

    def is_past_startup(self) -> bool:
        """A lab with a full disk must finish starting too, to be read and purged."""
        return self.get_state() in ("ok", "disk_full", "worker_error")
