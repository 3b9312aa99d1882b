"""Run the examples in the README and docs/, each page against a lab with no experiments.

An example is an `sh` or `python` block just below `<!-- run -->`, or `<!-- run: slow -->`.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

from tests.support.lab import CHECKOUT, MANAGE_COMMAND, Lab, wait_until

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").rglob("*.md"))]
EXAMPLE_PATTERN = re.compile(
    r"^<!-- run(: slow)? -->\n```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL
)
# Variables and functions pass from one block to the next, as in one terminal.
SHELL_TEMPLATE = """\
set -aeo pipefail
curl() {{ command curl --fail --show-error --noproxy '*' "${{@/#--fail-with-body/--fail}}"; }}
uv() {{ [ "$1" = run ] && "${{@:2}}"; }}
source .state
{code}
{{ export -p; declare -f; }} > .state
"""


def iter_example_params():
    """Yield each page's quick examples and, if it has slow ones, all of them as a slow test."""
    for page in PAGES:
        examples = list(EXAMPLE_PATTERN.finditer(page.read_text()))
        if quick_examples := [example for example in examples if not example[1]]:
            yield pytest.param(page, quick_examples, id=page.name)
        if quick_examples != examples:
            yield pytest.param(page, examples, id=f"{page.name}-all", marks=pytest.mark.slow)


@pytest.fixture(scope="module")
def dedicated_lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("manual") / "home", workers=1) as lab:
        yield lab


@pytest.fixture
def example_lab(dedicated_lab, monkeypatch):
    """Set up the examples' environment and working directory, and reset the IDs on teardown."""
    monkeypatch.setenv("ARGAND_HOME", str(dedicated_lab.home))
    monkeypatch.setenv("ARGAND_URL", dedicated_lab.url)
    monkeypatch.setenv("ARGAND_TOKEN", dedicated_lab.token)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # Cache bytecode between commands.
    shutil.copytree(CHECKOUT / "examples", "examples")
    Path(".state").touch()
    Path("lab").write_text(f'#!/bin/sh\nexec {shlex.join(MANAGE_COMMAND)} "$@"\n')
    Path("lab").chmod(0o755)
    yield dedicated_lab
    response = dedicated_lab.http.get("experiments/?status=queued&status=running")
    for experiment in response.json()["results"]:
        dedicated_lab.http.post(f"experiments/{experiment['id']}/cancel/")
    wait_until(lambda: try_clear_tables(dedicated_lab))


def try_clear_tables(lab):
    """Return False if a polling worker holds a lock, rather than deadlock with it."""
    try:
        lab.execute_sql(
            """SET lock_timeout = '200ms';
            TRUNCATE experiments_experiment, experiments_study, experiments_savedenvironment,
                experiments_idempotencykey, experiments_facet, experiments_searchtext CASCADE;
            ALTER TABLE experiments_experiment ALTER id RESTART;
            ALTER TABLE experiments_study ALTER id RESTART"""
        )
    except psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected:
        return False
    return True


@pytest.mark.parametrize(("page", "examples"), list(iter_example_params()))
def test_examples_run(example_lab, page, examples):
    namespace = {"__name__": "__main__"}
    for example in examples:
        code = re.sub(r"(127\.0\.0\.1|localhost):8000", f"127.0.0.1:{example_lab.port}", example[3])
        line_number = example.string.count("\n", 0, example.start(3))
        if example[2] == "python":
            exec(compile("\n" * line_number + code, page, "exec"), namespace)
            continue
        result = subprocess.run(
            ["bash", "-c", SHELL_TEMPLATE.format(code=code)],
            input="",
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, (
            f"{page}:{line_number}\n{result.stdout[-2000:]}\n{result.stderr}"
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_run_marker_precedes_code_block(page):
    text = page.read_text()
    assert len(re.findall(r"^\s*<!--\s*run", text, re.MULTILINE)) == len(
        EXAMPLE_PATTERN.findall(text)
    )
