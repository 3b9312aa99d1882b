"""The runner under failures of learners and of the database."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

import pytest
from django import db

from agents.run import TRIAL_BATCH_SIZE
from experiments.config.disk import MIB, DiskMeasurement
from experiments.core import disk_space
from experiments.models import Batch, Trial, TrialSet
from experiments.monitoring.health import get_health
from experiments.results.storage import trial_writer
from tests.support.api import run_queued_work
from tests.support.queue import claim_batch, expire_leases
from workers import runner as runner_module
from workers.executors import TrialSetExecutor
from workers.runner import Runner

LONG_SPEC = {"environment": {"name": "aliased-38"}, "trials": 1}


class SteppedRunner(Runner):
    def __init__(self):
        super().__init__(is_stopping=lambda: next(self._iterations) >= 0)

    def run_iterations(self, iteration_count=1):
        self._iterations = count(-iteration_count)
        self.drain_queue()


@pytest.fixture
def runner(monkeypatch):
    """A runner that sends a heartbeat in every iteration."""
    monkeypatch.setattr(runner_module, "HEARTBEAT_INTERVAL_SECONDS", 0)
    return SteppedRunner()


def create_failing_stub(error):
    def raise_error(*_):
        raise error

    return raise_error


def test_single_user_cannot_use_reserved_capacity(owner, create_user, runner):
    for offset in range(10):
        owner.submit_experiment(**LONG_SPEC, episodes=1_000_000 - offset)
        runner.run_iterations()
    assert Batch.objects.count() == 3
    other = create_user("other")
    experiment = other.submit_experiment(**LONG_SPEC, episodes=1_000_000, seed=1)
    runner.run_iterations()
    assert other.get_experiment(experiment)["status"] == "running"


def test_quarantine_times_out_and_expiry_counts_only_for_sole_batch(
    owner, create_user, runner, monkeypatch
):
    owner.submit_experiment(**LONG_SPEC, episodes=1_000_000)
    for _ in range(3):
        claim_batch()
        expire_leases()
    runner.run_iterations()
    quarantined, other = Batch.objects.filter(owner=owner.user), create_user("other")
    experiment = other.submit_experiment(**LONG_SPEC, episodes=1_000_000, seed=1)
    monkeypatch.setattr(runner_module, "_QUARANTINE_SECONDS", 3600)
    runner.run_iterations()
    assert (other.get_experiment(experiment)["status"], quarantined.get().lease_expiry_count) == (
        "queued",
        3,
    )

    monkeypatch.setattr(runner_module, "_QUARANTINE_SECONDS", 0)
    runner.run_iterations()
    assert (other.get_experiment(experiment)["status"], quarantined.get().lease_expiry_count) == (
        "running",
        2,
    )
    other.post(f"experiments/{experiment['id']}/cancel/")
    runner.run_iterations()
    assert quarantined.get().lease_expiry_count == 3


def test_crash_stores_finished_trials_and_reports_the_unfinished(owner, monkeypatch):
    small, large = owner.submit_experiment(trials=3), owner.submit_experiment(trials=5)
    TrialSet.objects.update(dispatched_count=5)
    Batch.objects.create(
        trial_set=TrialSet.objects.get(), trials=[0, 1, 2, 3, 4], owner=owner.user, size=1
    )
    expire_leases()
    compute_slice = TrialSetExecutor.compute_slice

    def crash_in_trial_3(executor):
        compute_slice(executor)
        if executor.finished_results.pop(3, None):
            raise ZeroDivisionError("test error")

    monkeypatch.setattr(TrialSetExecutor, "compute_slice", crash_in_trial_3)
    run_queued_work()
    assert owner.get_experiment(small)["status"] == "succeeded"
    assert owner.get_experiment(large)["progress"]["completed"] == 3
    assert owner.get_experiment(large)["error"] == "Trial 3: ZeroDivisionError: test error"


def test_store_error_of_cancelled_batch_does_not_block_worker(owner, runner, monkeypatch):
    cancelled = owner.submit_experiment(**LONG_SPEC, episodes=1_000_000)
    runner.run_iterations()
    owner.post(f"experiments/{cancelled['id']}/cancel/")
    with monkeypatch.context() as patch:
        patch.setattr(
            "workers.executors.BatchGroupExecutor.flush_results",
            create_failing_stub(db.DataError()),
        )
        runner.run_iterations()
    healthy = owner.submit_experiment()
    runner.run_iterations(100)
    assert owner.get_experiment(healthy)["status"] == "succeeded"


def test_results_do_not_accumulate_while_disk_is_full(transactional_db, owner, runner, monkeypatch):
    experiment = owner.submit_experiment(trials=100 * TRIAL_BATCH_SIZE)
    monkeypatch.setattr(
        "experiments.execution.batch_sizing.compute_batch_size", lambda *_: TRIAL_BATCH_SIZE
    )
    with monkeypatch.context() as patch:
        patch.setattr(
            trial_writer, "write_trials", create_failing_stub(db.OperationalError("No space left"))
        )
        runner.run_iterations(20)
    assert Batch.objects.count() <= 2
    runner.run_iterations(10_000)
    assert owner.get_experiment(experiment)["status"] == "succeeded"
    assert Trial.objects.count() == 100 * TRIAL_BATCH_SIZE


def test_lease_is_renewed_during_long_slice(transactional_db, owner, runner, monkeypatch):
    monkeypatch.setattr(runner_module, "LONG_SLICE_SECONDS", 0)
    experiment, compute_slice, claimed_leases = (
        owner.submit_experiment(),
        TrialSetExecutor.compute_slice,
        [],
    )

    def compile_slowly(executor):
        expire_leases()
        with ThreadPoolExecutor() as thread:
            thread.submit(runner.renew_leases_if_blocked).result()
        claimed_leases.append(claim_batch())
        compute_slice(executor)

    monkeypatch.setattr(TrialSetExecutor, "compute_slice", compile_slowly)
    runner.run_iterations(100)
    assert set(claimed_leases) == {None}
    assert owner.get_experiment(experiment)["status"] == "succeeded"


def test_after_an_outage_holders_renew_before_others_claim(
    transactional_db, owner, runner, monkeypatch
):
    monkeypatch.setattr(runner_module, "_GRACE_SECONDS", 3600)
    owner.submit_experiment()
    lease = claim_batch()
    expire_leases()
    db.connection.close()
    with monkeypatch.context() as patch:
        patch.setitem(db.connection.settings_dict, "NAME", "missing")
        runner.run_iterations()
    runner.run_iterations()
    assert Batch.objects.get().lease == lease.token

    monkeypatch.setattr(runner_module, "_GRACE_SECONDS", 0)
    runner.run_iterations(100)
    assert Trial.objects.count() == 5


@contextmanager
def fail_inserts(table, statement):
    with db.connection.cursor() as cursor:
        cursor.execute(
            f"CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {statement}; END';"
            f"CREATE TRIGGER fail BEFORE INSERT ON {table} EXECUTE FUNCTION fail()"
        )
    try:
        yield
    finally:
        with db.connection.cursor() as cursor:
            cursor.execute("DROP FUNCTION fail CASCADE")


def test_sql_bug_in_storing_fails_the_experiment(transactional_db, owner, runner):
    experiment = owner.submit_experiment()
    with fail_inserts("experiments_trial", "PERFORM no_such_column"):
        runner.run_iterations(50)
    assert owner.get_experiment(experiment)["status"] == "failed"
    assert 'ProgrammingError: column "no_such_column"' in owner.get_experiment(experiment)["error"]


def test_sql_bug_in_claiming_is_reported_until_it_is_fixed(transactional_db, owner, runner):
    experiment = owner.submit_experiment()
    with fail_inserts("experiments_batch", "PERFORM no_such_column"):
        runner.run_iterations(50)
    assert get_health().state == "worker_error"
    assert "no_such_column" in owner.get_experiment(experiment)["progress"]["waiting_for"]
    runner.run_iterations(50)
    assert (get_health().state, owner.get_experiment(experiment)["status"]) == ("ok", "succeeded")


def test_unmeasured_full_disk_is_reported_and_loses_nothing(
    transactional_db, owner, runner, monkeypatch
):
    experiment = owner.submit_experiment()
    with fail_inserts("experiments_trial", "RAISE disk_full"):
        runner.run_iterations(20)
    assert (get_health().state, Batch.objects.get().crash_count) == ("disk_full", 0)
    monkeypatch.setattr(runner_module, "_WRITE_RETRY_SECONDS", 0)
    runner.run_iterations(50)
    assert owner.get_experiment(experiment)["status"] == "succeeded"


def test_paused_worker_claims_nothing_and_drops_cancelled_work(owner, runner):
    disk = DiskMeasurement(total_bytes=150 * MIB, free_bytes=100 * MIB, wal_segment_bytes=MIB)
    running = owner.submit_experiment(**LONG_SPEC, episodes=1_000_000)
    runner.run_iterations()
    queued = owner.submit_experiment()
    disk_space.record_measurement(disk, is_low=True)
    runner.run_iterations(5)
    assert Batch.objects.filter(lease__isnull=False).count() == 1
    owner.post(f"experiments/{running['id']}/cancel/")
    runner.run_iterations(5)
    assert not Batch.objects.filter(lease__isnull=False).exists()
    assert owner.get_experiment(queued)["status"] == "queued"
    disk_space.record_measurement(disk, is_low=False)
    runner.run_iterations(50)
    assert owner.get_experiment(queued)["status"] == "succeeded"


def test_nearly_full_disk_gets_one_trial_per_transaction(owner, runner, monkeypatch):
    experiment, write_trials, row_counts = owner.submit_experiment(), trial_writer.write_trials, []

    def count_rows(trials):
        trials = list(trials)
        row_counts.append(len(trials))
        write_trials(trials)

    monkeypatch.setattr(trial_writer, "write_trials", count_rows)
    monkeypatch.setattr(disk_space, "require_spare_bytes", lambda: 100)
    runner.run_iterations(100)
    assert (owner.get_experiment(experiment)["status"], row_counts) == ("succeeded", [1] * 5)
