"""Gunicorn's worker: serves the dispatcher, and gives its own errors the API's error shape."""

import re
import sys
import threading
from logging import LogRecord
from socket import IPPROTO_TCP, socket
from typing import Any

from gunicorn import util
from gunicorn.workers.gthread import ThreadWorker

_NON_BOUNDARY_PARAMETERS = re.compile(r";(?!\s*boundary=)[^;]*", re.IGNORECASE)
# Not every build of Python has this constant.
_TCP_NOTSENT_LOWAT = 0x201 if sys.platform == "darwin" else 25
_MAX_UNSENT_BYTES = 256 * 2**10


class GunicornWorker(ThreadWorker):
    wsgi: Any

    def load_wsgi(self) -> None:
        # Gunicorn loads this module before Django is set up.
        from experiments.admission.dispatcher import Dispatcher

        self._dispatcher = Dispatcher(self.app.wsgi(), self.app.capacity, self.sockets)
        self.wsgi = self._dispatch_without_charset

    def run(self) -> None:
        util.write_error = _write_error  # It has no setting for this.
        self.log.error_log.addFilter(_should_log_record)
        for listener in self.sockets:
            # Behind a send buffer of megabytes, a slow reader would look like a stalled one.
            listener.setsockopt(IPPROTO_TCP, _TCP_NOTSENT_LOWAT, _MAX_UNSENT_BYTES)
        threading.Thread(target=self._run_maintenance, daemon=True).start()
        super().run()

    def handle(self, conn: Any) -> Any:
        """Time out a client that stalls in its headers, and close connections in this thread."""
        with self._dispatcher.watchdog.watch_transfer(conn.sock):
            is_kept_alive = super().handle(conn)
        if not is_kept_alive:
            # Gunicorn would wait up to 2 s for the client's FIN in the loop that accepts requests.
            util.close_graceful(conn.sock)
            conn.close = lambda graceful=False: None
        return is_kept_alive

    def _run_maintenance(self) -> None:
        try:
            self._dispatcher.run_maintenance()
        finally:
            self.alive = False  # Gunicorn starts a new worker.

    def _dispatch_without_charset(self, environ: dict[str, Any], start_response: Any) -> Any:
        """Assume UTF-8: Django fails on a charset such as rot13 before any middleware runs."""
        if "CONTENT_TYPE" in environ:
            environ["CONTENT_TYPE"] = _NON_BOUNDARY_PARAMETERS.sub("", environ["CONTENT_TYPE"])
        return self._dispatcher(environ, start_response)


def _should_log_record(record: LogRecord) -> bool:
    """Gunicorn would log the malformed line, which may hold a token."""
    return not str(record.msg).startswith("Invalid request from")


def _write_error(client: socket, status: int, reason: str, message: str) -> None:
    # Gunicorn loads this module before Django is set up.
    from experiments.api.errors import build_status_response

    response = build_status_response(status, message)
    response["Connection"] = "close"
    response["Content-Length"] = len(response.content)
    util.write_nonblock(client, f"HTTP/1.1 {status} {reason}\r\n".encode() + response.serialize())
