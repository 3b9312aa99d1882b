"""A lab with an instrumented web server, and clients for each of its interfaces."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import argand
import httpx
import psutil

from benchmarks.labs import set_up_django, start_temporary_lab
from experiments.deployment.processes import make_parent_death_hook
from experiments.deployment.python_processes import build_web_environment
from tests.support.lab import CHECKOUT, Lab, find_free_port, wait_until


class BenchmarkServer:
    def __init__(self, lab: Lab, url: str, server_pid: int) -> None:
        self.lab, self.url, self.directory = lab, url, lab.home.parent
        self.api = httpx.Client(
            base_url=f"{url}/api/v1/", headers=lab.http.headers, timeout=600, trust_env=False
        )
        self.browser = httpx.Client(base_url=url, timeout=600, trust_env=False)
        wait_until(self._is_ready)
        (self.web,) = psutil.Process(server_pid).children()
        self._sign_in()
        self.client = argand.Client(url, lab.token)

    def get_query_count(self) -> int:
        return int(self.browser.get("/probe").text)

    def clear_caches(self) -> None:
        self.browser.get("/probe?clear")

    def reset_peak_memory(self) -> None:
        Path(f"/proc/{self.web.pid}/clear_refs").write_text("5")

    def post(self, path: str, body: Any = None) -> Any:
        return self.api.post(path, json=body).raise_for_status().json()

    def run_python(self, *arguments: str, **variables: str) -> None:
        """Run a new interpreter, with this lab's URL and token in its environment."""
        credentials = {"ARGAND_URL": self.url, "ARGAND_TOKEN": self.lab.token}
        result = subprocess.run(
            [sys.executable, *arguments],
            env=os.environ | credentials | variables,
            cwd=self.directory,
            capture_output=True,
        )
        assert result.returncode == 0, result.stderr

    def _is_ready(self) -> bool:
        with suppress(httpx.TransportError):
            return self.api.get("me/").is_success
        return False

    def _sign_in(self) -> None:
        self.browser.get("/login/")
        form = {
            "username": "admin",
            "password": (self.lab.home / "admin-password").read_text().strip(),
            "csrfmiddlewaretoken": self.browser.cookies["csrftoken"],
        }
        assert self.browser.post("/login/", data=form).is_redirect


def fetch_and_discard(http: httpx.Client, path: str) -> None:
    """Stream the response for `path` without storing it."""
    with http.stream("GET", path) as response:
        assert response.status_code == 200, (path, response.status_code, response.read()[:500])
        for _ in response.iter_raw():
            pass


@contextmanager
def start_benchmark_server() -> Iterator[BenchmarkServer]:
    # Some build machines set this, and every new interpreter would compile its libraries again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with start_temporary_lab() as lab:
        set_up_django(lab)
        port = find_free_port()
        server = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.width.probe", str(port)],
            cwd=CHECKOUT,
            env=lab.env | build_web_environment("127.0.0.1") | {"OPENBLAS_NUM_THREADS": "1"},
            preexec_fn=make_parent_death_hook(signal.SIGTERM),
        )
        try:
            yield BenchmarkServer(lab, f"http://127.0.0.1:{port}", server.pid)
        finally:
            server.send_signal(signal.SIGINT)
            server.wait()
