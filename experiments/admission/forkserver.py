"""Forks handler processes from a single-threaded process that has loaded everything they need."""

import gc
import logging
import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

import psutil
import pyarrow
from django.core.handlers.wsgi import WSGIHandler
from django.template.loader import get_template
from django.urls import reverse

from agents.learners import get_algorithms
from experiments.admission.handler import serve_requests, warm_up_application
from experiments.web.assets import preload_assets

# Commands and workers import these lazily. Here each new handler process would pay for that.
_LAZY_MODULES = (
    "experiments.search.exports",
    "experiments.studies.exports",
    "experiments.results.tables.formats",
    "plotly",
    "scipy.sparse.csgraph",
    "scipy.sparse.linalg",
)
_TEMPLATE_DIRECTORY = Path(__file__).parents[1] / "templates"
_REAP_INTERVAL_SECONDS = 1

logger = logging.getLogger(__name__)


class ForkServer:
    def __init__(self, application: WSGIHandler, inherited_sockets: list[socket.socket]) -> None:
        """Call this before the process starts a thread."""
        self._lock = threading.Lock()
        self._control, child_control = socket.socketpair()

        def run_child() -> None:
            for inherited in (*inherited_sockets, self._control):
                inherited.close()
            _serve_forks(application, child_control)

        self.process = psutil.Process(_fork_process(run_child))
        child_control.close()

    def is_running(self) -> bool:
        return self.process.status() != psutil.STATUS_ZOMBIE

    def fork_handler(self) -> tuple[psutil.Process, Connection]:
        parent_end, child_end = socket.socketpair()
        channel = Connection(parent_end.detach())
        with self._lock, child_end:
            socket.send_fds(self._control, [b"\0"], [child_end.fileno()])
        return psutil.Process(channel.recv()), channel


def _serve_forks(application: WSGIHandler, control: socket.socket) -> None:
    """Fork a handler for each descriptor received. When `control` closes, kill all of them."""
    # A signal to the process group must leave the handlers to finish the dispatcher's requests.
    for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
        signal.signal(signal_number, signal.SIG_IGN)
    signal.set_wakeup_fd(-1)
    _preload_application(application)
    control.settimeout(_REAP_INTERVAL_SECONDS)
    pids: set[int] = set()
    while True:
        pids = {pid for pid in pids if not os.waitpid(pid, os.WNOHANG)[0]}
        with suppress(TimeoutError):
            _, descriptors, _, _ = socket.recv_fds(control, 1, 1)
            if not descriptors:
                break
            pids.add(_fork_handler(application, control, descriptors[0]))
    for pid in pids:
        os.kill(pid, signal.SIGKILL)


def _fork_handler(application: WSGIHandler, control: socket.socket, descriptor: int) -> int:
    def run_child() -> None:
        control.close()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        channel.send(os.getpid())
        serve_requests(application, channel)

    with Connection(descriptor) as channel:
        return _fork_process(run_child)


def _preload_application(application: WSGIHandler) -> None:
    """Do once what each handler would otherwise do in its first request."""
    for name in _LAZY_MODULES:
        import_module(name)
    for path in _TEMPLATE_DIRECTORY.rglob("*.html"):
        get_template(str(path.relative_to(_TEMPLATE_DIRECTORY)))
    preload_assets()
    get_algorithms()
    pyarrow.array([0])  # The first conversion imports pandas, if that is installed.
    reverse("history")  # The first call compiles every URL pattern.
    warm_up_application(application)
    gc.freeze()  # A collection in a handler would copy every shared page.


def _fork_process(function: Callable[[], None]) -> int:
    return os.fork() or _run_and_exit(function)


def _run_and_exit(function: Callable[[], None]) -> NoReturn:
    """Never unwind into the stack that the child has inherited."""
    try:
        function()
    except BaseException:
        logger.exception("Web process %d failed.", os.getpid())
        os._exit(1)
    os._exit(0)
