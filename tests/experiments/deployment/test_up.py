import json
import os
import signal
import socket
import stat
import subprocess
from contextlib import suppress

import httpx
import psutil
import pytest

from experiments.config.data_directory import DataDirectory
from tests.support.lab import PROCESS_NAMES, Lab, find_free_port, is_alive, wait_until

SPEC = {"environment": {"name": "ring-8"}, "agent": {"algorithm": "complex_q"}, "trials": 2}
SECRETS = ("token", "admin-password", "secret-key")


def test_printed_curl_command_submits_experiment(lab):
    line = next(line for line in lab.output.splitlines() if line.startswith("curl "))
    result = subprocess.run(line, shell=True, capture_output=True, env={"PATH": os.environ["PATH"]})
    assert lab.wait_for_experiment(json.loads(result.stdout)["id"])["status"] == "succeeded"


def test_secrets_are_private_and_in_no_log_or_command_line(lab):
    visible_texts = [lab.output, *map(lab.read_log, PROCESS_NAMES)]
    for process in lab.list_processes():
        with suppress(psutil.NoSuchProcess):
            visible_texts += process.cmdline()
    assert stat.S_IMODE(lab.home.stat().st_mode) == 0o700
    for name in SECRETS:
        assert stat.S_IMODE((lab.home / name).stat().st_mode) == 0o600
        assert DataDirectory(lab.home).read_file(name) not in "\n".join(visible_texts)


def test_servers_listen_on_private_sockets_only(lab):
    assert lab.execute_sql("SHOW listen_addresses") == [("",)]
    assert psutil.Process(lab.get_pid("redis")).net_connections("inet") == []
    for name in ("postgres", "redis.sock"):
        assert (DataDirectory(lab.home).socket_directory / name).stat().st_mode & 0o077 == 0


@pytest.mark.skipif(not psutil.LINUX, reason="reads the memory maps in /proc")
def test_only_workers_load_numba(lab):
    lab.run_experiment(SPEC)

    def has_numba(process):
        return any("llvmlite" in mapping.path for mapping in process.memory_maps())

    assert all(map(has_numba, lab.list_processes("worker")))
    assert not any(map(has_numba, lab.list_processes("web")))


def test_second_up_and_busy_port_fail_with_one_line(lab, tmp_path):
    second = lab.run_command("up", "--port", find_free_port(), check=False)
    busy = Lab(tmp_path / "home").run_command("up", "--port", lab.port, check=False)
    for result, expected_message in (
        (second, "already running"),
        (busy, "choose another with --port"),
    ):
        assert result.returncode == 1
        (line,) = (result.stdout + result.stderr).splitlines()
        assert expected_message in line
    assert httpx.get(f"{lab.url}/healthz", trust_env=False).status_code == 200


def test_lab_restarts_killed_processes_and_keeps_data_across_restarts(tmp_path):
    home = tmp_path / ("a long name, 100% 実験 'quoted' " * 4) / "my lab"
    home.parent.mkdir(mode=0o700)
    unrelated_env = {
        "DJANGO_SETTINGS_MODULE": "elsewhere.settings",
        "PGPORT": "1",
        "PGUSER": "other",
    }
    with Lab(home, "--host", "0.0.0.0", workers=0, env=unrelated_env) as lab:
        path = f"experiments/{lab.submit_experiment(SPEC)['id']}/"
        secrets = [DataDirectory(home).read_file(name) for name in SECRETS]
        assert lab.http.get(path, headers={"Host": socket.gethostname()}).status_code == 200
        assert lab.http.get(path, headers={"Host": "elsewhere.example"}).status_code == 400

        def is_serving():
            with suppress(httpx.TransportError):
                return lab.http.get(path).status_code == 200

        old_processes = {name: lab.list_processes(name) for name in ("postgres", "redis", "web")}
        for main, *_ in old_processes.values():
            main.kill()
        wait_until(
            lambda: all(
                lab.get_pid(name) not in (None, old_processes[name][0].pid)
                for name in old_processes
            )
        )
        wait_until(is_serving)
        assert not any(
            is_alive(process) for processes in old_processes.values() for process in processes
        )

        lab.kill()
        assert lab.start().http.get(path).status_code == 200

        # Suspended processes cannot exit when `up` dies, so the next start must kill them.
        orphans = lab.list_processes()[1:]
        lab.list_processes("redis")[0].suspend()
        lab.list_processes("web")[0].suspend()
        lab.stop(signal.SIGKILL)
        assert lab.start().http.get(path).status_code == 200
        assert not any(map(is_alive, orphans))
        assert [DataDirectory(home).read_file(name) for name in SECRETS] == secrets

        processes = lab.list_processes()
        assert lab.stop(signal.SIGINT) == 0
    assert not any(map(is_alive, processes))
    assert not DataDirectory(home).socket_directory.exists()
    result = lab.run_command("showmigrations", check=False)
    assert result.stderr.startswith(f"The lab in {home} is not running")
    assert result.stderr.count("\n") == 1
