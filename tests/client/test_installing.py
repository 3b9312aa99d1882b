"""The client alone, in a new environment, as the manual installs it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.lab import CHECKOUT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

UV = shutil.which("uv") or str(Path(sys.executable).with_name("uv"))


def run_process(*arguments):
    return subprocess.check_output([str(argument) for argument in arguments], text=True)


def build_wheel():
    run_process(UV, "build", "--wheel", CHECKOUT / "client", "--out-dir", "dist")
    return next(Path("dist").glob("*.whl"))


def get_git_url():
    return f"git+{CHECKOUT.as_uri()}#subdirectory=client"


@pytest.mark.parametrize("source", [build_wheel, get_git_url])
def test_client_installs_and_runs_without_server_dependencies(source, lab, monkeypatch):
    monkeypatch.setenv("ARGAND_HOME", str(lab.home))
    run_process(UV, "venv", "--python", sys.executable, "env")
    run_process(UV, "pip", "install", "--python", "env", source())
    installed = run_process(UV, "pip", "freeze", "--python", "env").lower()
    assert not any(name in installed for name in ("django", "celery", "numba", "argand-lab"))
    assert list(Path("env").glob("lib/*/site-packages/argand/py.typed"))

    assert "succeeded" in run_process("env/bin/argand", "run", CHECKOUT / "examples/first.yaml")
    script = (
        "import argand; experiment = argand.search('first run', limit=1)[0];"
        "experiment.plot().savefig('curve.pdf'); print(len(experiment.episodes()))"
    )
    assert run_process("env/bin/python", "-c", script) == "4000\n"
    assert Path("curve.pdf").read_bytes().startswith(b"%PDF")
