"""Specs, and a proxy that injects network faults between the client and a real lab."""

import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SPEC = {
    "environment": {"name": "ring-8"},
    "agent": {"algorithm": "complex_q"},
    "trials": 8,
    "episodes": 60,
}
LONG_RUNNING_SPEC = {
    "environment": {"name": "aliased-38"},
    "agent": {"algorithm": "complex_q", "temperature": 1000.0},
    "trials": 5000,
    "episodes": 5000,
    "reuse": False,
}
SPECIAL_CHARACTERS = "_[red]$x^$ <script>&|\\input{a}%\x1b[2J"


class FaultProxy(ThreadingHTTPServer):
    """An HTTP proxy that injects the next of `faults`, if any, into each request.

    "drop" discards the lab's response, "truncate" sends half of it, and (status, headers) responds
    without forwarding.
    """

    def __init__(self, lab_port):
        super().__init__(("127.0.0.1", 0), _ProxyHandler)
        self.lab_port, self.faults, self.requests = lab_port, [], []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _ProxyHandler(BaseHTTPRequestHandler):
    def forward_request(self):
        self.server.requests.append(self)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.faults.pop(0) if self.server.faults else None
        if isinstance(fault, tuple):
            self.write_response(*fault, b"<html>a proxy</html>")
            return
        lab = http.client.HTTPConnection("127.0.0.1", self.server.lab_port)
        headers = {key: value for key, value in self.headers.items() if key != "Host"}
        lab.request(self.command, self.path, body, headers)
        response = lab.getresponse()
        content = response.read()
        lab.close()
        framing = ("Content-Length", "Transfer-Encoding", "Connection")
        response_headers = {
            key: value for key, value in response.getheaders() if key not in framing
        }
        if fault != "drop":
            self.write_response(
                response.status, response_headers, content, len(content) // 2 if fault else None
            )

    do_GET = do_POST = do_DELETE = forward_request

    def write_response(self, status, headers, content, truncated_length=None):
        self.send_response(status)
        for key, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(content[:truncated_length])

    def log_message(self, *_):
        pass
