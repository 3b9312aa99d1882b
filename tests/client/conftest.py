import json
import sys
from typing import NamedTuple

import argand
import pytest
from argand.cli import main

from tests.client.support import SPEC, FaultProxy


@pytest.fixture(autouse=True)
def _isolated_directories(tmp_path, monkeypatch):
    """No test reads the user's logins, or leaves a file in the checkout."""
    monkeypatch.setattr(
        "argand.logins._get_logins_path", lambda: tmp_path / "config/argand/logins.json"
    )
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


@pytest.fixture(scope="session")
def connection(lab):
    with argand.Client(lab.url, lab.token) as client:
        yield client


@pytest.fixture(scope="session")
def pair(connection):
    """Two finished experiments, which no test changes."""
    changes = ({"name": "bold", "agent.alpha": 0.5}, {"name": "cautious", "agent.alpha": 0.05})
    return [connection.submit(SPEC, overrides).wait() for overrides in changes]


@pytest.fixture
def proxy(lab):
    with FaultProxy(lab.port) as proxy:
        yield proxy


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def command(lab, monkeypatch, capsys):
    """Runs `argand` in this process, as on the lab's own machine."""
    monkeypatch.setenv("ARGAND_HOME", str(lab.home))

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["argand", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return CommandResult(exit_info.value.code or 0, *capsys.readouterr())

    return run_command
