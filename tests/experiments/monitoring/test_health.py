"""/healthz, /metrics, `status`, the API and the pages report the same state and cause."""

import io
from dataclasses import replace
from datetime import timedelta

import psycopg
import pytest
from django import db
from django.core.management import call_command
from django.db.models import F
from django.test import Client
from prometheus_client.parser import text_string_to_metric_families

from experiments.accounts.users import issue_token
from experiments.config.disk import GIB, MIB, DiskMeasurement
from experiments.core import disk_space
from experiments.core.outages import is_outage
from experiments.models import DiskStatus, Experiment, Worker
from experiments.monitoring import health
from tests.support.api import TINY_SPEC
from tests.support.queue import claim_batch, run_lease
from workers.runner import Runner

SMALL_DISK = DiskMeasurement(total_bytes=150 * MIB, free_bytes=20 * MIB, wal_segment_bytes=MIB)


@pytest.fixture
def live_worker(db):
    """An idle worker that counts as alive however long the test takes."""
    Runner(is_stopping=lambda: False).drain_queue()
    Worker.objects.update(seen_at=F("seen_at") + timedelta(hours=1))


@pytest.fixture
def signed_in_client(owner):
    client = Client(raise_request_exception=False)
    client.force_login(owner.user)
    return client


@pytest.fixture
def metrics_token(servers):
    return servers.ensure_secret("metrics-token")


def execute_sql(statement):
    with db.connection.cursor() as cursor:
        cursor.execute(statement)


def get_metrics(token):
    response = Client().get("/metrics", headers={"Authorization": f"Bearer {token}"})
    assert response.status_code == 200
    families = text_string_to_metric_families(response.text)
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def run_status():
    """Return the command's exit status and output."""
    output = io.StringIO()
    try:
        call_command("status", stdout=output)
    except SystemExit as error:
        return error.code, output.getvalue()
    return 0, output.getvalue()


@pytest.mark.parametrize(
    ("inject_fault", "state", "cause"),
    [
        (lambda: Worker.objects.all().delete(), "no_workers", "No worker is running."),
        (lambda: Worker.objects.update(error="Bug"), "worker_error", "Every worker fails"),
        (lambda: disk_space.record_measurement(SMALL_DISK, True), "disk_full", "20.0 MiB of 150"),
        (disk_space.record_write_failure, "disk_full", "disk is full"),
    ],
)
def test_every_report_names_the_cause(
    owner, live_worker, signed_in_client, metrics_token, inject_fault, state, cause
):
    experiment = owner.submit_experiment()
    assert Client().get("/healthz").json() == {"status": "ok"}
    assert cause not in signed_in_client.get("/").text
    inject_fault()
    response = Client().get("/healthz")
    assert (response.status_code, response.json()["status"]) == (503, state)
    exit_status, output = run_status()
    assert exit_status == 1
    waiting_for = owner.get_experiment(experiment)["progress"]["waiting_for"]
    for text in (response.json()["message"], output, signed_in_client.get("/").text, waiting_for):
        assert cause in text
    metrics = get_metrics(metrics_token)
    assert (metrics["argand_healthy",], metrics["argand_state", state]) == (0, 1)


def test_metrics_need_a_token_and_count_the_queue(owner, live_worker, metrics_token):
    for headers in ({}, {"Authorization": "Bearer "}, {"Authorization": "Bearer é"}):
        response = Client().get("/metrics", headers=headers)
        assert (response.status_code, response["WWW-Authenticate"]) == (401, "Bearer")
    owner.submit_experiment(trials=5)
    owner.submit_experiment(trials=7, seed=1)
    claim_batch()
    metrics = get_metrics(issue_token(owner.user, "prometheus", read_only=True))
    names = "healthy redis_up workers experiments_queued experiments_running trials_pending"
    assert [metrics[f"argand_{name}",] for name in names.split()] == [1, 1, 1, 1, 1, 12]


def test_reports_work_while_the_database_is_down(
    transactional_db, owner, signed_in_client, metrics_token, monkeypatch
):
    db.connection.close()
    health._probe_database.cache_clear()
    with monkeypatch.context() as patch:
        patch.setitem(db.connection.settings_dict, "NAME", "missing")
        assert Client().get("/healthz").json()["status"] == "database_unavailable"
        for response in (
            owner.get("experiments/"),
            signed_in_client.get("/"),
            Client().post("/login/", {"username": "owner", "password": "x"}),
        ):
            assert response.status_code == 503
            assert "The database is unavailable" in response.text
        metrics = get_metrics(metrics_token)
        exit_status, output = run_status()
    assert (metrics["argand_database_up",], metrics["argand_redis_up",]) == (0, 1)
    assert metrics["argand_disk_free_bytes",] > 0
    assert exit_status == 1
    assert 'database "missing" does not exist' in output


@pytest.mark.parametrize(
    ("condition", "expected_status"),
    [
        ("undefined_column", 500),
        ("raise_exception", 500),
        ("internal_error", 500),
        ("program_limit_exceeded", 500),
        ("object_not_in_prerequisite_state", 500),
        ("deadlock_detected", 503),
        ("read_only_sql_transaction", 503),
        ("disk_full", 507),
    ],
)
def test_web_process_distinguishes_bugs_from_outages(owner, condition, expected_status):
    execute_sql(
        f"""
        CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE {condition}; END';
        CREATE TRIGGER fail BEFORE INSERT ON experiments_experiment EXECUTE FUNCTION fail()
        """
    )
    owner.client.raise_request_exception = False
    assert owner.post("experiments/", TINY_SPEC).status_code == expected_status


@pytest.mark.django_db
def test_too_many_query_parameters_are_a_bug():
    db.connection.ensure_connection()
    query = f"SELECT ARRAY[{', '.join(['%s'] * 70_000)}]"
    with pytest.raises(psycopg.OperationalError, match="65535") as failure:
        psycopg.Cursor(db.connection.connection).execute(query, [1] * 70_000)
    assert not is_outage(failure.value)


def test_wal_written_since_the_measurement_counts_against_free_space(owner):
    disk = replace(SMALL_DISK, free_bytes=SMALL_DISK.min_free_bytes + 4 * MIB)
    disk_space.record_measurement(disk, is_low=False)
    disk_space.require_spare_bytes(3 * MIB)
    response = owner.client.post(
        "/api/v1/archives/", bytes(3 * MIB), content_type="application/zip"
    )
    assert (response.status_code, "needs about 6.0 MiB" in response.text) == (507, True)
    execute_sql("SELECT pg_logical_emit_message(false, 'test', repeat('x', 3000000))")
    with pytest.raises(disk_space.DiskFullError):
        disk_space.require_spare_bytes()


def test_stale_measurement_does_not_block_a_restored_lab(owner):
    disk_space.record_measurement(SMALL_DISK, is_low=True)
    assert owner.post("experiments/", TINY_SPEC).status_code == 507
    DiskStatus.objects.update(measured_at=F("measured_at") - timedelta(minutes=1))
    assert owner.post("experiments/", TINY_SPEC).status_code == 201


def test_status_shows_the_threshold_that_applies(live_worker):
    disk = replace(SMALL_DISK, free_bytes=26 * MIB)
    disk_space.record_measurement(disk, is_low=False)
    assert "workers pause below 24.0 MiB" in run_status()[1]
    disk_space.record_measurement(disk, is_low=True)
    assert "work resumes at 30.0 MiB" in run_status()[1]


def test_limits_scale_with_the_disk():
    large_disk = DiskMeasurement(total_bytes=2000 * GIB, free_bytes=0, wal_segment_bytes=16 * MIB)
    assert [
        (
            disk.min_free_bytes // MIB,
            disk.reserve_bytes // MIB,
            *disk.get_postgres_settings().values(),
        )
        for disk in (SMALL_DISK, large_disk)
    ] == [(24, 12, "9MB", "9MB", "9MB"), (1024, 128, "2048MB", "80MB", "4096MB")]


def test_eta_of_a_resumed_study_excludes_the_pause(transactional_db, owner, live_worker):
    def shift_timestamps(**duration):
        fields = ("created_at", "started_at", "resumed_at", "finished_at")
        Experiment.objects.update(**{name: F(name) - timedelta(**duration) for name in fields})

    study = owner.post(
        "studies/", {"base": TINY_SPEC | {"trials": 1}, "grid": {"seed": [0, 1, 2, 3]}}
    )
    path = f"studies/{study.json()['id']}/"
    run_lease(claim_batch())
    owner.post(path + "cancel/")
    shift_timestamps(days=1)
    owner.post(path + "resume/")
    assert owner.get(path).json()["progress"]["eta_seconds"] is None
    run_lease(claim_batch())
    shift_timestamps(hours=1)
    assert owner.get(path).json()["progress"]["eta_seconds"] == pytest.approx(2 * 3600, rel=0.1)
