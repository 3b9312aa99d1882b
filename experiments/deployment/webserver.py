"""The web server: one gunicorn worker, which dispatches requests to handler processes."""

import gc
import resource
import sys
from typing import Any

from gunicorn.app.base import BaseApplication

from experiments.admission.scheduler import Capacity
from experiments.config import machine
from experiments.deployment import https
from experiments.deployment.reader_monitor import start_reader_monitor

MAX_CLIENT_CONNECTIONS = 2000
MAX_OPEN_REQUESTS = 1000  # Each has a thread, which is started when it is first needed.


class WebServer(BaseApplication):
    def __init__(self, host: str, port: int, max_connections: int) -> None:
        """The handler processes open at most `max_connections` database connections."""
        self.capacity = Capacity.for_machine(machine.get_core_count(), max_connections)
        self.gunicorn_settings = {
            "bind": f"{machine.format_url_host(host)}:{port}",
            "worker_class": "experiments.deployment.gunicorn_worker.GunicornWorker",
            "workers": 1,  # Fair sharing needs one scheduler for all requests.
            "threads": MAX_OPEN_REQUESTS,
            "worker_connections": MAX_CLIENT_CONNECTIONS,
            "preload_app": True,
            "keepalive": 75,  # Longer than clients' and proxies', so that they close first.
            "graceful_timeout": 5,
            "timeout": 120,
            "limit_request_line": 8190,
            "control_socket_disable": True,
            "post_worker_init": self._extend_worker,
        }
        self.host = host
        if https.is_enabled(host):
            self.gunicorn_settings |= https.configure_gunicorn(host)
        super().__init__()

    def _extend_worker(self, worker: Any) -> None:
        if https.is_enabled(self.host):
            worker.wsgi = https.require_https(worker.wsgi, self.host)
        start_reader_monitor()

    def load_config(self) -> None:
        for name, value in self.gunicorn_settings.items():
            self.cfg.set(name, value)

    def load(self) -> Any:
        gc.disable()  # Imports create many objects and no garbage.
        from experiments.wsgi import application

        gc.freeze()  # Forked processes share these objects, and exit without traversing them.
        gc.enable()
        return application


def _raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    required = 2 * MAX_CLIENT_CONNECTIONS
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(required, hard)), hard))


if __name__ == "__main__":
    _raise_descriptor_limit()
    WebServer(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])).run()
