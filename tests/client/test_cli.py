import io
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.client.support import LONG_RUNNING_SPEC, SPEC, SPECIAL_CHARACTERS


@pytest.fixture(autouse=True)
def _spec_file(_isolated_directories):
    Path("spec.json").write_text(json.dumps(SPEC))


@pytest.fixture
def long_experiment(connection):
    experiment = connection.submit(LONG_RUNNING_SPEC)
    yield experiment
    experiment.delete()


def test_run_prints_only_json_on_standard_output(command):
    command_result = command("run", "spec.json", "--set", "agent.alpha=1e-1", "--json")
    assert (command_result.code, command_result.json["status"]) == (0, "succeeded")
    assert command_result.json["spec"]["agent"]["alpha"] == 0.1
    assert "8/8 trials, succeeded" in command_result.err
    Path("again.json").write_text(command("show", command_result.json["id"], "--spec").out)
    assert command("run", "again.json", "--dry-run", "--json").json["reused_trials"] == 8


def test_study_lifecycle(command):
    study = command("run", "spec.json", "--set", "grid.agent.traces=[1,2]", "--json").json
    name = f"s{study['id']}"
    assert "traces=2" in command("show", name).out
    assert len(command("list", "--study", name, "--json").json) == 2
    assert (
        len(command("list", "--study", name, "--where", "agent.traces__gt=1", "--json").json) == 1
    )
    assert "There are more" in command("list", "--study", name, "--limit", 1).err
    assert name in command("list", "--studies").out
    assert "| traces=1 | traces=2 |" in command("compare", name, "--format", "markdown").out
    assert [result["matches"] for result in command("verify", name, "--json").json] == [True, True]
    assert command("export", name, "--table", "trials", "-o", "trials.parquet").code == 0
    assert len(pd.read_parquet("trials.parquet")) == 16
    codes = [command(action, name).code for action in ("delete", "show", "restore", "watch")]
    assert codes == [0, 6, 0, 0]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("run missing.yaml", 2, "missing.yaml: No such file"),
        ("run spec.json --set agent.alpha", 2, "PATH=VALUE"),
        ("run spec.json --set trials.x=1", 2, "trials has no keys"),
        ("run spec.json --set agent.alpha=2 --set agent.gama=1", 2, "did you mean 'gamma'"),
        ("run spec.json --set trials='8'", 2, "trials = '8': should be a valid integer"),
        ("run spec.json --set agent.alpha=2 --dry-run", 2, "  agent.alpha = 2: should be"),
        ("show first", 2, "neither an experiment"),
        ("list --where agent.alpha>=1", 2, "agent.alpha__gte"),
        ("plot 1 -o curve.gif", 2, ".pdf, .svg, .png"),
        ("plot 1 -o missing/curve.pdf", 2, "missing/curve.pdf: No such file"),
        ("show 999999999", 6, "999999999"),
    ],
)
def test_invalid_input_gives_exit_code_and_message(command, arguments, code, message):
    command_result = command(*arguments.split())
    assert (command_result.code, command_result.out) == (code, "")
    assert message in command_result.err


def test_unreachable_lab_exits_with_5(command, monkeypatch):
    monkeypatch.setattr("argand.transport._FIRST_CONNECTION_TIMEOUT_SECONDS", 0)
    with socket.socket() as unconnected_socket:
        unconnected_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("ARGAND_URL", f"http://127.0.0.1:{unconnected_socket.getsockname()[1]}")
        monkeypatch.setenv("ARGAND_TOKEN", "token")
        command_result = command("list")
    assert command_result.code == 5
    assert os.environ["ARGAND_URL"] in command_result.err


def test_exit_code_reflects_final_status(command, long_experiment, lab):
    assert command("watch", long_experiment.id, "--timeout", 0).code == 7
    assert command("cancel", long_experiment.id).code == 0
    assert command("watch", long_experiment.id).code == 3
    assert (
        command("resume", long_experiment.id, "--no-wait", "--json").json["status"] != "cancelled"
    )
    long_experiment.cancel()
    lab.execute_sql(
        "UPDATE experiments_experiment SET status = 'failed', error = 'It diverged.' WHERE id = %s",
        [long_experiment.id],
    )
    command_result = command("watch", long_experiment.id, "--json")
    assert (command_result.code, command_result.json["status"]) == (1, "failed")
    assert "It diverged." in command_result.err


def test_ctrl_c_leaves_the_work_running(command, long_experiment):
    with subprocess.Popen(
        [sys.executable, "-m", "argand", "watch", str(long_experiment.id)],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stderr.readline() == f"{long_experiment.url}\n"
        process.send_signal(signal.SIGINT)
        assert f"argand cancel {long_experiment.id}" in process.stderr.read()
    assert process.returncode == 130
    assert long_experiment.refresh().status in ("queued", "running")


def test_verify_finds_a_changed_trial(command, lab):
    id = command("run", "spec.json", "--set", "reuse=false", "--set", "seed=71", "--json").json[
        "id"
    ]
    assert command("extend", id, "--add", 2, "--json").json["progress"]["completed"] == 10
    assert command("verify", id).code == 0
    lab.execute_sql(
        """UPDATE experiments_trial SET steps = set_byte(steps, 1, get_byte(steps, 1) # 1)
        WHERE index = 3
        AND trial_set_id = (SELECT trial_set_id FROM experiments_experiment WHERE id = %s)""",
        [id],
    )
    command_result = command("verify", id)
    assert (command_result.code, command_result.out) == (
        4,
        f"Experiment {id}: 1 of 10 trials DO NOT MATCH: 3\n",
    )


def test_control_characters_are_escaped_in_terminal(command, pair):
    submitted = command("run", "spec.json", "--set", f"name={SPECIAL_CHARACTERS}", "--json").json
    for arguments in (
        ["show", submitted["id"]],
        ["list"],
        ["compare", submitted["id"], pair[0].id],
    ):
        assert SPECIAL_CHARACTERS.replace("\x1b", r"\x1b") in command(*arguments).out
    assert "\x1b" not in command("run", "spec.json", "--set", "agent.\x1b[2J=1").err


@pytest.mark.parametrize(
    ("name", "magic_bytes"), [("a.pdf", b"%PDF"), ("a.svg", b"<?xml"), ("a.PNG", b"\x89PNG")]
)
def test_plot_overwrites_file_only_with_force(command, pair, name, magic_bytes):
    Path(name).write_text("mine")
    arguments = ["plot", *(experiment.id for experiment in pair), "-o", name]
    assert command(*arguments).code == 2
    assert Path(name).read_text() == "mine"
    assert command(*arguments, "--force").code == 0
    assert Path(name).read_bytes().startswith(magic_bytes)


def test_shell_completion(command, monkeypatch):
    monkeypatch.setenv("_ARGAND_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "argand res")
    monkeypatch.setenv("COMP_CWORD", "1")
    assert command().out.split() == ["resume", "restore"]


def test_name_outside_output_encoding_is_escaped(command, connection, monkeypatch):
    experiment = connection.submit(SPEC, {"name": "迷路"})
    stdout = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr("sys.stdout", stdout)
    assert command("show", experiment.id).code == 0
    assert rb"\u8ff7\u8def" in stdout.buffer.getvalue()
