"""A lab on a real 150 MB filesystem, which its own results or another program fill."""

import errno
import hashlib
import shutil
import subprocess
import zipfile
from contextlib import suppress

import httpx
import pytest

from experiments.config.disk import MIB
from tests.support.api import TINY_SPEC
from tests.support.lab import Lab, wait_until

# About 1 MB a trial.
LARGE_SPEC = {
    "environment": {"name": "4x3"},
    "agent": {"algorithm": "random"},
    "episodes": 100_000,
    "evaluation": {"every": 1, "episodes": 1},
    "reuse": False,
}


@pytest.fixture
def small_lab(tmp_path):
    mount_point = tmp_path / "disk"
    mount_point.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=150m", "tmpfs", mount_point]
    mount = subprocess.run(command, capture_output=True, text=True)
    if mount.returncode:
        pytest.skip(f"A tmpfs cannot be mounted here: {mount.stderr.strip()}")
    try:
        with Lab(mount_point / "home") as lab:
            yield lab
    finally:
        subprocess.run(["umount", "--lazy", mount_point], check=True)


def get_free_bytes(lab):
    return shutil.disk_usage(lab.home).free


def wait_for_state(lab, expected_state):
    def has_state():
        with suppress(httpx.TransportError):
            return lab.get_health().json()["status"] == expected_state

    wait_until(has_state, timeout=120, description=f"the state {expected_state}")


def hash_export(lab, experiment):
    path = f"experiments/{experiment['id']}/export.parquet"
    response = lab.http.get(path, params={"trials": "0-1"}).raise_for_status()
    return hashlib.sha256(response.content).hexdigest()


def fill_to_last_byte(path):
    with pytest.raises(OSError) as failure, path.open("ab", buffering=0) as file:  # noqa: PT011, PT012
        while True:
            file.write(bytes(MIB))
    assert failure.value.errno == errno.ENOSPC


def test_lab_pauses_before_its_results_fill_the_disk_and_resumes_after_purge(small_lab, tmp_path):
    lab = small_lab
    old = lab.run_experiment(LARGE_SPEC | {"trials": 24, "seed": 1})
    retained = lab.run_experiment(LARGE_SPEC | {"trials": 2, "seed": 2})
    expected_hash = hash_export(lab, retained)
    oversized = lab.submit_experiment(LARGE_SPEC | {"trials": 3000})
    path = f"experiments/{oversized['id']}/"
    wait_for_state(lab, "disk_full")

    assert get_free_bytes(lab) > 8 * MIB
    assert "disk is nearly full" in lab.http.get(path).json()["progress"]["waiting_for"]
    for rejected in (
        lab.http.post("experiments/", json=TINY_SPEC),
        lab.http.post("studies/", json={"base": TINY_SPEC, "grid": {"seed": [1, 2]}}),
        lab.http.post("environments/", json={"name": "ring", "environment": {"name": "ring-8"}}),
        lab.http.post("archives/", content=b"PK"),
        lab.http.post(f"experiments/{old['id']}/extend/", json={"add": 1}),
    ):
        assert (rejected.status_code, rejected.json()["code"]) == (507, "insufficient_storage")
    status = lab.run_command("status", check=False)
    assert (status.returncode, "disk_full" in status.stdout) == (1, True)
    lab.run_command("backup", tmp_path / "backup.zip")
    assert zipfile.ZipFile(tmp_path / "backup.zip").testzip() is None

    # The deleted trials are at the front of the table, where VACUUM alone returns nothing.
    completed_count = lab.http.get(path).json()["progress"]["completed"]
    lab.http.delete(f"experiments/{old['id']}/").raise_for_status()
    assert "Returned" in lab.run_command("purge", "--days", "0").stdout
    wait_until(lambda: lab.http.get(path).json()["progress"]["completed"] > completed_count)

    wait_for_state(lab, "disk_full")
    assert lab.http.post(path + "cancel/").json()["status"] == "cancelled"
    lab.http.delete(path).raise_for_status()
    wait_until(lambda: not any(w["doing"] for w in lab.http.get("workers/").json()["results"]))
    lab.run_command("purge", "--days", "0")
    wait_for_state(lab, "ok")
    assert get_free_bytes(lab) > 70 * MIB
    assert hash_export(lab, retained) == expected_hash
    lab.run_experiment(TINY_SPEC)
    assert "No space left" not in lab.read_log("postgres")


@pytest.mark.slow
def test_lab_survives_another_program_filling_the_disk(small_lab, tmp_path):
    lab, filler = small_lab, small_lab.home.with_name("filler")
    spec = LARGE_SPEC | {"trials": 12}
    experiment, cancelled = (
        lab.submit_experiment(spec),
        lab.submit_experiment(spec | {"trials": 3000}),
    )
    path = f"experiments/{experiment['id']}/"
    wait_until(lambda: lab.http.get(path).json()["status"] != "queued")
    fill_to_last_byte(filler)
    lab.list_processes("postgres")[0].kill()  # Crash recovery has to write, too.
    wait_for_state(lab, "disk_full")

    wait_until(lambda: lab.http.post(f"experiments/{cancelled['id']}/cancel/").is_success)
    assert lab.http.post("experiments/", json=TINY_SPEC).status_code == 507
    lab.stop()
    fill_to_last_byte(filler)
    lab.run_command("backup", tmp_path / "backup.zip")
    lab.start()
    assert lab.get_health().json()["status"] == "disk_full"

    filler.unlink()
    wait_for_state(lab, "ok")
    assert (
        lab.wait_for_experiment(experiment["id"])["summary"] == lab.run_experiment(spec)["summary"]
    )
    assert (lab.home / "disk-reserve").stat().st_size == 12 * MIB
