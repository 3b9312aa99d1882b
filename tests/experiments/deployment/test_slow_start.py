import argand
import pytest

from tests.support.api import TINY_SPEC
from tests.support.lab import Lab, wait_until
from tests.support.plugins import install_distribution

MODULES = {
    "hangs.py": "import time\ntime.sleep(1000)\n",
    # Stands in for the first compilation: the worker never becomes ready.
    "delays_worker.py": "import sys, time\nif 'workers' in sys.orig_argv: time.sleep(1000)\n",
}


def test_client_is_served_while_worker_starts_and_plug_in_hangs(tmp_path, monkeypatch):
    entry_points = {name: f"{name}:Learner" for name in ("hangs", "delays_worker")}
    site = install_distribution(tmp_path / "site", entry_points, MODULES)
    env = {"PYTHONPATH": str(site), "ARGAND_PLUGIN_IMPORT_TIMEOUT": "1"}
    lab = Lab(tmp_path / "home", workers=1, env=env)
    monkeypatch.setenv("ARGAND_HOME", str(lab.home))
    lab.process = lab.start_command("up", *lab.arguments)
    try:
        wait_until((lab.home / "run/url").exists, 200)
        with argand.Client() as client:
            assert client.submit(TINY_SPEC).status == "queued"
            with pytest.raises(argand.Refused, match="exceeded ARGAND_PLUGIN_IMPORT_TIMEOUT"):
                client.submit(TINY_SPEC | {"agent": {"algorithm": "hangs"}})
    finally:
        lab.stop()
