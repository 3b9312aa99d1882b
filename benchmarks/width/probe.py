"""The lab's web server as one process, which counts its queries and can clear its caches."""

import gc
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

import cachetools
import psycopg

from experiments.deployment.webserver import WebServer


class ProbedServer(WebServer):
    """`/probe` returns the query count, and `/probe?clear` also clears the caches."""

    query_count = 0

    def load_config(self) -> None:
        self.gunicorn_settings |= {"worker_class": "gthread", "threads": 32, "loglevel": "warning"}
        super().load_config()

    def load(self) -> Any:
        application = super().load()
        gc.unfreeze()
        caches = [value for value in gc.get_objects() if issubclass(type(value), cachetools.Cache)]
        gc.freeze()
        # At the driver, since not every query passes through Django's cursors.
        for name in ("execute", "executemany", "copy", "stream"):
            setattr(psycopg.Cursor, name, self._count_calls(getattr(psycopg.Cursor, name)))

        def handle_request(environ: dict[str, Any], start_response: Any) -> Any:
            if environ["PATH_INFO"] != "/probe":
                return application(environ, start_response)
            if environ["QUERY_STRING"] == "clear":
                for cache in caches:
                    cache.clear()
            start_response("200 OK", [])
            return [str(self.query_count).encode()]

        return handle_request

    def _count_calls(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def call_and_count(*arguments: Any, **options: Any) -> Any:
            self.query_count += 1
            return method(*arguments, **options)

        return call_and_count


if __name__ == "__main__":
    ProbedServer("127.0.0.1", int(sys.argv[1]), max_connections=64).run()
