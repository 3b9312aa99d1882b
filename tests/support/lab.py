"""A real lab for tests: `up` in a process of its own, on its own data and port."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import psycopg

from experiments.config import server_urls
from experiments.config.data_directory import DataDirectory
from experiments.deployment.processes import make_parent_death_hook

CHECKOUT = Path(__file__).parents[2]
MANAGE_COMMAND = (sys.executable, str(CHECKOUT / "manage.py"))
PROCESS_NAMES = ("postgres", "redis", "web", "worker")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout=60, description=None):
    """Poll `condition` for up to `timeout` seconds, and return its first truthy value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Waited {timeout} s for {description or condition}"
        time.sleep(0.05)
    return value


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Lab:
    """`with Lab(home) as lab:` starts and stops a lab. It can be started again after `stop`."""

    def __init__(self, home, *arguments, workers=2, env=None, program=MANAGE_COMMAND):
        self.home = Path(home).resolve()
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.program = program
        self.arguments = ["--port", str(self.port), "--workers", str(workers), *arguments]
        self.env = {**os.environ, "ARGAND_HOME": str(self.home), **(env or {})}
        self.process = None
        self._output = self.home.with_name(f"{self.home.name}.out")

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.stop()
            raise

    def __exit__(self, *_):
        self.stop()

    def start(self):
        with self._output.open("w") as output:
            self.process = self.start_command("up", *self.arguments, stdout=output, stderr=output)
        self.wait_for_output("is ready")
        self.token = (self.home / "token").read_text().strip()
        self.http = httpx.Client(
            base_url=f"{self.url}/api/v1/",
            headers={"Authorization": f"Bearer {self.token}"},
            timeout=60,
            trust_env=False,
        )
        return self

    def stop(self, stop_signal=signal.SIGTERM):
        """Signal `up` alone, and return its exit status."""
        with suppress(AttributeError):
            self.http.close()
        self.process.send_signal(stop_signal)
        return self.process.wait(90)

    def kill(self):
        """SIGKILL `up` and everything under it, as a power cut would."""
        processes = self.list_processes()
        for send_signal in (psutil.Process.suspend, psutil.Process.kill):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    send_signal(process)
        self.process.wait()
        wait_until(lambda: not any(map(is_alive, processes)))

    @property
    def output(self):
        """What `up` has printed since its last start."""
        return self._output.read_text()

    def wait_for_output(self, text, timeout=280):
        wait_until(lambda: text in self.output or self.process.poll() is not None, timeout, text)
        assert text in self.output, self.output

    def read_log(self, process_name):
        return (self.home / "logs" / f"{process_name}.log").read_text()

    def get_pid(self, process_name):
        """Return the PID of one of PROCESS_NAMES, or None while it is being restarted."""
        return int(DataDirectory(self.home).read_file(f"run/{process_name}.pid") or 0) or None

    def list_processes(self, process_name=None):
        """Return the process `process_name`, by default `up`, followed by its descendants."""
        root = psutil.Process(
            wait_until(lambda: self.get_pid(process_name)) if process_name else self.process.pid
        )
        return [root, *filter(is_alive, root.children(recursive=True))]

    @property
    def database_url(self):
        return self.env.get("DATABASE_URL") or server_urls.get_managed_database_url(
            DataDirectory(self.home)
        )

    @property
    def redis_url(self):
        return self.env.get("REDIS_URL") or server_urls.get_managed_redis_url(
            DataDirectory(self.home)
        )

    def start_command(self, *arguments, env=None, **options):
        """Start a command of this lab, such as `worker`. The caller ends it."""
        return subprocess.Popen(
            [*self.program, *map(str, arguments)],
            env=self.env | (env or {}),
            cwd=self.home.parent,
            preexec_fn=make_parent_death_hook(signal.SIGTERM),
            **options,
        )

    def run_command(self, *arguments, check=True, input="", env=None):
        """Run a command of this lab to its end, and return the CompletedProcess."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = self.start_command(*arguments, env=env, text=True, **pipes)
        stdout, stderr = process.communicate(input)
        assert not check or process.returncode == 0, stderr
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def get_health(self):
        return self.http.get(f"{self.url}/healthz")

    def submit_experiment(self, spec):
        response = self.http.post("experiments/", json=spec)
        assert response.status_code == 201, response.text
        return response.json()

    def wait_for_experiment(self, experiment_id, timeout=120):
        """Return the experiment once it has succeeded, failed or been cancelled."""

        def get_finished_experiment():
            experiment = self.http.get(f"experiments/{experiment_id}/").raise_for_status().json()
            return experiment["status"] not in ("queued", "running") and experiment

        return wait_until(get_finished_experiment, timeout, f"experiment {experiment_id}")

    def run_experiment(self, spec):
        experiment = self.wait_for_experiment(self.submit_experiment(spec)["id"])
        assert experiment["status"] == "succeeded", experiment
        return experiment

    def execute_sql(self, query, params=None):
        """Run a statement in a transaction of its own, and return its rows, if any."""
        with psycopg.connect(self.database_url, autocommit=True) as connection:
            cursor = connection.execute(query, params)
            return cursor.fetchall() if cursor.description else []
