"""Faults of the machine's services that leave a lab's processes running."""

import subprocess
import sys

import psutil
import pytest

from tests.support.lab import CHECKOUT, Lab, wait_until
from tests.workers.test_real_workers import LONG_SPEC


@pytest.mark.slow
def test_postgres_that_accepts_no_new_connections_is_reported_and_restarted(tmp_path):
    with Lab(tmp_path / "home", workers=0) as lab:
        old_pid = lab.get_pid("postgres")
        assert lab.get_health().json()["status"] == "no_workers"
        if psutil.LINUX:  # systemd removes what a user has in /dev/shm at logout.
            mappings = psutil.Process(old_pid).memory_maps()
            assert not any(mapping.path.startswith("/dev/shm") for mapping in mappings)
        for segment in (lab.home / "postgres/pg_dynshmem").iterdir():
            segment.unlink()
        wait_until(lambda: lab.get_health().json()["status"] == "database_unavailable")
        lab.wait_for_output("postgres accepts no connections, and is restarted")
        wait_until(lambda: lab.get_health().json()["status"] == "no_workers")
        assert lab.get_pid("postgres") != old_pid
    status = lab.run_command("status", check=False)
    assert (status.returncode, "is not running" in status.stdout) == (3, True)
    assert "workers poll" not in status.stdout
    assert lab.run_command("purge").stdout == "Experiments purged: 0.\n"


@pytest.mark.slow
def test_solo_pool_releases_its_leases_on_sigterm(tmp_path):
    with Lab(tmp_path / "home", workers=0) as lab:
        lab.submit_experiment(LONG_SPEC)
        command = [sys.executable, "-m", "workers", "--pool", "solo"]
        with subprocess.Popen(command, env=lab.env, cwd=CHECKOUT) as worker:
            try:
                wait_until(lambda: lab.execute_sql("SELECT id FROM experiments_batch"), timeout=280)
                assert lab.run_command("status").stdout.split()[:2] == ["State", "ok:"]
            finally:
                worker.terminate()
        assert lab.execute_sql("SELECT id FROM experiments_worker") == []
        assert set(lab.execute_sql("SELECT lease, lease_expiry_count FROM experiments_batch")) == {
            (None, 0)
        }
