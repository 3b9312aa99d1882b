"""Request limits on a real web server, whose memory and CPU time are capped."""

import json
import signal
import socket
from http.client import HTTPResponse
from unittest.mock import Mock

import httpx
import psutil
import pytest
from django.conf import settings
from django.core.exceptions import ObjectDoesNotExist

from agents import text_input
from experiments.accounts.login_throttle import TOKENS_BY_ADDRESS
from experiments.api.errors import ErrorResponse
from experiments.catalog import lookups
from tests.support.api import TINY_SPEC
from tests.support.lab import Lab

MAX_BODY_BYTES = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
MEMORY_HEADROOM_BYTES = 600 * 2**20
MAX_CPU_SECONDS = 60


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    # One arena: glibc would reserve 64 MiB of address space for each thread.
    data_directory = tmp_path_factory.mktemp("limits") / "home"
    with Lab(data_directory, workers=0, env={"MALLOC_ARENA_MAX": "1"}) as running_lab:
        if hasattr(psutil, "RLIMIT_AS"):
            for process in running_lab.list_processes("web"):
                process.rlimit(
                    psutil.RLIMIT_AS, [process.memory_info().vms + MEMORY_HEADROOM_BYTES] * 2
                )
                process.rlimit(psutil.RLIMIT_CPU, [MAX_CPU_SECONDS] * 2)
        yield running_lab


def parse_error(response):
    assert response.headers["Content-Type"] == "application/json"
    return response.status_code, ErrorResponse.model_validate_json(response.content).message


def send_raw_request(lab, head, body=b""):
    """Send a request that an HTTP client library would reject."""
    with socket.create_connection(("127.0.0.1", lab.port), timeout=30) as connection:
        credentials = f"Host: localhost\r\nAuthorization: Bearer {lab.token}"
        connection.sendall(f"{head}\r\n{credentials}\r\n\r\n".encode("latin-1") + body)
        response = HTTPResponse(connection)
        response.begin()
        return httpx.Response(
            response.status, headers=response.getheaders(), content=response.read()
        )


def build_json_array(item, count):
    return "[" + ",".join([item] * count) + "]"


def encode_spec(**overrides):
    return json.dumps(TINY_SPEC | overrides)


def test_oversized_body_is_rejected_unread(lab):
    response = send_raw_request(
        lab, f"POST /api/v1/experiments/ HTTP/1.1\r\nContent-Length: {MAX_BODY_BYTES + 1}"
    )
    assert parse_error(response) == (413, "A request's body may be at most 32 MiB.")


def test_client_that_sends_oversized_body_receives_413(lab):
    assert parse_error(lab.http.post("experiments/", content=b" " * 2 * MAX_BODY_BYTES))[0] == 413


@pytest.mark.parametrize(
    ("size", "status"), [(1000, 201), (MAX_BODY_BYTES, 201), (MAX_BODY_BYTES + 1, 413)]
)
def test_chunked_body_has_same_limit(lab, size, status):
    chunks = iter([encode_spec().encode(), b" " * (size - len(encode_spec()))])
    assert lab.http.post("experiments/", content=chunks).status_code == status


def test_chunked_upload_is_read(lab):
    form = httpx.Request("POST", lab.url, files={"file": ("maze.txt", b"S.G")})
    headers = {"Content-Type": form.headers["Content-Type"]}
    response = lab.http.post("environments/analyse/", content=iter([form.read()]), headers=headers)
    assert response.status_code == 200, response.text
    assert response.json()["analysis"]["optimal_steps"] == 2


@pytest.mark.parametrize(
    "part",
    [
        b"Content-Disposition: form-data; name=file; filename*=none''%41",
        b"Content-Disposition: form-data; name=file; filename=a\0.\xff",
        b"Content-Disposition: form-data; name=file; filename=..",
        b"Content-Disposition: form-data; name=file; filename=a\r\n"
        b"Content-Transfer-Encoding: base64",
        b"Content-Disposition: form-data; name=\xff\0",
        b"Content-Disposition: form-data",
        b"x" * 5000,
    ],
    ids=lambda part: ascii(part[-30:]),
)
def test_malformed_upload_returns_json_error(lab, part):
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    content = b"--b\r\n" + part + b"\r\n\r\nS?G\r\n--b--\r\n"
    assert parse_error(lab.http.post("environments/", content=content, headers=headers))[0] == 400


OVERSIZED_BODIES = {
    "lists and objects": lambda: build_json_array("[]", MAX_BODY_BYTES // 4),
    "2,000,000 values": lambda: build_json_array('""', MAX_BODY_BYTES // 4),
    "1,000,000 keys": lambda: "{" + '"":0,' * (MAX_BODY_BYTES // 6) + '"":0}',
    "1,000 keys": lambda: json.dumps(dict.fromkeys(range(text_input.MAX_KEYS))),
    "1,000 characters": lambda: json.dumps({"k" * (MAX_BODY_BYTES - 20): 0}),
    "nest at most": lambda: "[" * 200_000,
    "at most 200 characters": lambda: encode_spec(name="😀" + "a" * (MAX_BODY_BYTES - 200)),
    "at most 50 items": lambda: encode_spec(tags=[0] * (text_input.MAX_VALUES - 100)),
    "4300 digits": lambda: "9" * MAX_BODY_BYTES,
    "limit is 100,000": lambda: encode_spec(
        environment={"kind": "maze", "layout": "S" + "." * 10**5 + "G"}
    ),
    "≤ 100000": lambda: encode_spec(environment={"kind": "table", "states": 10**12}),
    "too large": lambda: encode_spec(
        environment={"kind": "pomdp", "text": "states: 99999\nactions: 999\nT: * uniform"}
    ),
    "MiB a trial": lambda: encode_spec(
        environment={"kind": "maze", "layout": "S" + "." * 90_000 + "G", "sensor": "position"},
        agent={"algorithm": "hierarchical_complex_q", "subagents": 1000, "max_subagents": 1000},
    ),
    "trials × episodes": lambda: encode_spec(trials=100_000, episodes=1_000_000),
}


@pytest.mark.parametrize("expected_text", OVERSIZED_BODIES)
def test_oversized_request_error_names_limit(lab, expected_text):
    response = lab.http.post("experiments/", content=OVERSIZED_BODIES[expected_text]())
    status, message = parse_error(response)
    assert (status, expected_text in message) == (400, True), message
    assert len(response.content) < 10_000


@pytest.mark.parametrize(
    ("line", "status"),
    [
        (f"GET /api/v1/experiments/{2**63}/ HTTP/1.1", 404),
        (f"GET /api/v1/experiments/{'9' * 5000}/ HTTP/1.1", 404),
        (f"GET /api/v1/experiments/?search={'a' * 9000} HTTP/1.1", 414),
        (f"GET /api/v1/experiments/?{'a&' * 2000} HTTP/1.1", 400),
        ("GET /api/v1/experiments/?search=%00 HTTP/1.1", 400),
        ("GET /api/v1/environments/%00/ HTTP/1.1", 400),
        ("GET /api/v1/environments/%ff%ed%a0%80/ HTTP/1.1", 404),
        ("GET /api/v1/experiments HTTP/1.1", 404),
        ("GET /api/v2/ HTTP/1.1", 404),
        ("PUT /api/v1/me/ HTTP/1.1", 405),
        ("POST /api/v1/schema/ HTTP/1.1", 405),
        (f"GET /api/v1/me/ HTTP/1.1\r\nCookie: {'a' * 9000}", 431),
        ("POST /api/v1/experiments/ HTTP/1.1\r\nContent-Length: -1", 400),
        (f"POST /api/v1/experiments/ HTTP/1.1\r\nContent-Length: {'9' * 5000}", 400),
        ("GET /api/v1/me/?a=%ff HTTP/1.1\r\nContent-Type: a/b; charset=rot13", 400),
        ("GET /api/v1/me/?a=%ff HTTP/1.1\r\nContent-Type: a/b; charset*=none''%41", 400),
        ("GET /api/v1/me/?a=%ff HTTP/1.1\r\nContent-Type: a/b; charset*=utf-8''%00", 400),
        ("POST /api/v1/experiments/ HTTP/1.1\r\nTransfer-Encoding: chunked", 400),
        (
            "POST /api/v1/environments/ HTTP/1.1\r\nContent-Type: multipart/form-data\r\n"
            "Content-Length: 1",
            400,
        ),
    ],
    ids=lambda value: ascii(value)[:50],
)
def test_malformed_request_returns_json_error(lab, line, status):
    assert parse_error(send_raw_request(lab, line, b"not a chunk\r\n"))[0] == status


@pytest.mark.parametrize("host", ["elsewhere.invalid", "a b", ""])
def test_unknown_host_error_names_setting(lab, host):
    status, message = parse_error(lab.http.get("me/", headers={"Host": host}))
    assert (status, "ARGAND_ALLOWED_HOSTS" in message) == (400, True)


def test_submission_and_throttling_work_while_redis_is_frozen(lab):
    (redis,) = lab.list_processes("redis")
    redis.send_signal(signal.SIGSTOP)
    try:
        assert lab.submit_experiment(TINY_SPEC)["status"] == "queued"
        # Each on a connection of its own, so that they reach every web process.
        headers = {"Authorization": "Bearer guess", "Connection": "close"}
        max_failures = TOKENS_BY_ADDRESS.max_failures
        statuses = [
            lab.http.get("me/", headers=headers).status_code for _ in range(max_failures + 1)
        ]
        assert statuses == [401] * max_failures + [429]
        assert lab.http.get("me/").status_code == 200
    finally:
        redis.send_signal(signal.SIGCONT)


def test_logs_contain_no_secret(lab):
    send_raw_request(lab, f"GET /api/v1/me/ HTTP/1.1\r\nAuthorization Bearer {lab.token}")
    send_raw_request(lab, f"GET /api/v1/me/?token={lab.token} HTTP/1.1 x")
    logs = "".join(map(lab.read_log, ("web", "postgres", "redis")))
    for name in ("token", "admin-password", "secret-key"):
        assert (lab.home / name).read_text().strip() not in logs
    assert "Traceback" not in logs


@pytest.mark.parametrize("error_class", [ZeroDivisionError, ObjectDoesNotExist])
def test_bug_returns_json_500_and_is_logged(owner, monkeypatch, caplog, error_class):
    monkeypatch.setattr(lookups, "list_algorithms", Mock(side_effect=error_class("internals")))
    owner.client.raise_request_exception = False
    response = owner.get("algorithms/")
    assert (parse_error(response)[0], response.json()["code"]) == (500, "internal_error")
    assert error_class.__name__ in caplog.text
    assert "internals" not in response.text
