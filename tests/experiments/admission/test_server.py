"""Admission on a real web server. The lab has no worker, so every job stays queued."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection, IncompleteRead

import httpx
import psutil
import psycopg
import pytest

from experiments.admission import pool
from experiments.admission.scheduler import Capacity
from experiments.config import machine
from experiments.execution import jobs
from tests.support.api import TINY_SPEC
from tests.support.lab import Lab, is_alive, wait_until

EPISODE_COUNT = 300_000
EXPORT_PATH = "experiments/1/export.csv"
USER_SLOTS = Capacity.for_machine(machine.get_core_count(), 60).user_slots
SETUP_SCRIPT = f"""
from experiments import services
from experiments.accounts.users import create_user, issue_token
from tests.support.api import TINY_SPEC
from tests.support.results import store_trials, make_trial_results

users = [create_user(name) for name in "abcd"]
spec = TINY_SPEC | dict(trials=2, episodes={EPISODE_COUNT})
experiment = services.submit_experiment(users[0], spec)
store_trials(experiment, make_trial_results(2, {EPISODE_COUNT}, custom_metric_count=0))
print(*(issue_token(user, "tests") for user in users))
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("admission") / "home", workers=0) as running_lab:
        yield running_lab


@pytest.fixture(scope="module")
def clients(lab):
    """An HTTP client for each of four users."""
    tokens = lab.run_command("shell", "--no-imports", "-c", SETUP_SCRIPT).stdout.split()
    options = {"base_url": lab.http.base_url, "timeout": 120, "trust_env": False, "verify": False}
    with ExitStack() as stack:
        yield [
            stack.enter_context(
                httpx.Client(headers={"Authorization": f"Bearer {token}"}, **options)
            )
            for token in tokens
        ]


@pytest.fixture
def connect(lab):
    with ExitStack() as stack:

        def open_connection():
            connection = HTTPConnection("127.0.0.1", lab.port, timeout=120)
            return stack.enter_context(closing(connection))

        yield open_connection


@pytest.fixture
def pause_download(connect):
    """Return the response of an export of which only the headers have been read."""

    def start_download(client):
        connection = connect()
        headers = {"Authorization": client.headers["Authorization"]}
        connection.request("GET", f"/api/v1/{EXPORT_PATH}", headers=headers)
        response = connection.getresponse()
        assert response.status == 200
        return response

    return start_download


def is_complete(response):
    try:
        return response.read().count(b"\n") == 2 * EPISODE_COUNT + 1
    except ConnectionResetError, IncompleteRead:
        return False


def get_handler_processes(lab):
    _master, _dispatcher, _fork_server, *handlers = lab.list_processes("web")
    return handlers


def test_paused_downloads_delay_no_other_user(lab, clients, pause_download):
    paused = [pause_download(clients[0]) for _ in range(USER_SLOTS)]
    paused += map(pause_download, clients[1:3])
    usual_niceness = lab.list_processes("web")[0].nice()
    assert sum(process.nice() > usual_niceness for process in get_handler_processes(lab)) >= 4
    rows = clients[3].get(EXPORT_PATH, params={"trials": "0", "episodes": "0-19"})
    assert len(rows.text.splitlines()) == 21
    assert is_complete(pause_download(clients[3]))
    assert all(map(is_complete, paused))


def test_queued_submission_evicts_a_paused_download_and_is_stored_once(
    lab, clients, pause_download
):
    paused = [pause_download(clients[1]) for _ in range(USER_SLOTS)]
    study = {"base": TINY_SPEC, "grid": {"seed": list(range(1500))}}
    response = clients[1].post("studies/", json=study, headers={"Idempotency-Key": "once"})
    assert response.status_code == 201
    counts = "SELECT count(*) FROM experiments_experiment WHERE study_id > 0 GROUP BY study_id"
    assert lab.execute_sql(counts) == [(1500,)]
    assert not all(map(is_complete, paused))


def test_queued_download_evicts_a_stalled_upload(clients, connect, pause_download):
    clients[2].get("me/").raise_for_status()
    uploads = [connect() for _ in range(USER_SLOTS)]
    for upload in uploads:
        headers = {"Authorization": clients[2].headers["Authorization"], "Content-Length": 2**30}
        # More than the socket buffers hold, so this returns only once the request has a slot.
        upload.request("POST", "/api/v1/archives/", bytes(48 * 2**20), headers)
    assert is_complete(pause_download(clients[2]))
    assert any(map(is_closed_by_server, uploads))


def is_closed_by_server(connection):
    connection.sock.setblocking(False)
    try:
        return not connection.sock.recv(1, socket.MSG_PEEK)
    except OSError as error:
        return not isinstance(error, BlockingIOError)


def test_requests_wait_for_jobs_without_a_slot_and_jobs_are_bounded(lab, clients):
    request_count = 3 * jobs.MAX_ACTIVE_JOBS_PER_USER // 2
    count_jobs = "SELECT count(*) FROM experiments_job WHERE status = 'queued'"
    finish_jobs = """
        WITH batches AS (DELETE FROM experiments_batch WHERE job_id > 0 RETURNING job_id)
        UPDATE experiments_job SET status = 'succeeded', result = request
        FROM batches WHERE id = job_id
    """
    with ThreadPoolExecutor(request_count) as threads:
        futures = [
            threads.submit(clients[0].get, f"experiments/1/trials/0/episodes/{episode}/replay/")
            for episode in range(request_count)
        ]
        wait_until(lambda: lab.execute_sql(count_jobs) == [(jobs.MAX_ACTIVE_JOBS_PER_USER,)])
        assert clients[0].get("me/").status_code == 200
        assert not any(future.done() for future in futures)
        assert lab.execute_sql(count_jobs) == [(jobs.MAX_ACTIVE_JOBS_PER_USER,)]
        wait_until(lambda: lab.execute_sql(finish_jobs) or all(future.done() for future in futures))
    episodes = [future.result().json()["replay"]["episode"] for future in futures]
    assert episodes == list(range(request_count))


def test_heavy_read_is_aborted_when_its_client_disconnects(lab, clients, connect):
    client = connect()
    count_blocked = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
    with psycopg.connect(lab.database_url) as database:
        database.execute("LOCK TABLE experiments_trial")
        headers = {"Authorization": clients[3].headers["Authorization"]}
        client.request("GET", f"/api/v1/{EXPORT_PATH}", headers=headers)
        wait_until(lambda: lab.execute_sql(count_blocked) == [(1,)])
        client.sock.shutdown(socket.SHUT_WR)
        assert b"The client closed" in client.getresponse().read()


def test_killed_handler_truncates_only_its_own_response(lab, clients, pause_download):
    paused = pause_download(clients[3])
    handlers = get_handler_processes(lab)
    for process in handlers:
        process.kill()
    wait_until(lambda: not any(map(is_alive, handlers)))
    assert not is_complete(paused)
    assert clients[3].get("me/").status_code == 200


@pytest.mark.skipif(not psutil.LINUX, reason="reads shared memory from /proc")
def test_memory_is_returned_after_a_heavy_request(lab, clients):
    def get_sizes():
        infos = [process.memory_info() for process in get_handler_processes(lab)]
        return [info.rss - info.shared for info in infos]

    fork_server = lab.list_processes("web")[2].memory_info()
    limit = fork_server.rss - fork_server.shared + pool.MAX_SPARE_BYTES
    layout = "S" + "\n".join(["." * 200] * 200)[1:-1] + "G"
    maze = {"environment": {"kind": "maze", "layout": layout, "slip": 0.1}}
    assert clients[3].post("environments/analyse/", json=maze).status_code == 200
    assert max(get_sizes()) > limit
    wait_until(lambda: len(sizes := get_sizes()) == pool.SPARE_COUNT and max(sizes) <= limit)
