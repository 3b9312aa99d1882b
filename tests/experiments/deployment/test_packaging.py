"""Each way to install Argand. These tests need the package registries, and take minutes."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from experiments.deployment.binaries import DEFAULT_POSTGRES_VERSION
from tests.support.lab import CHECKOUT, Lab

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]
UV = (sys.executable, "-m", "uv")


def run_command(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def run_example(lab):
    with lab:
        lab.wait_for_output("Ctrl-C stops the lab", timeout=900)
        for path in ("login/", "api/v1/docs/"):
            page = lab.http.get(f"{lab.url}/{path}").raise_for_status()
            files = re.findall(r'"(/[^"]+\.(?:js|css))"', page.text)
            assert files
            assert all(lab.http.get(lab.url + file).status_code == 200 for file in files)
    mean, median = map(float, re.search(r"mean ([\d.]+), median ([\d.]+)", lab.output).groups())
    assert mean == pytest.approx(38, abs=5)
    assert median == pytest.approx(29, abs=2)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(tmp_path, source):
    if source == "wheel":
        run_command(*UV, "build", "--out-dir", tmp_path, CHECKOUT)
        (package,) = tmp_path.glob("*.whl")
    else:
        package = f"git+{CHECKOUT.as_uri()}"
    environment = tmp_path / "environment"
    run_command(*UV, "venv", "--python", sys.executable, environment)
    run_command(*UV, "pip", "install", "--python", environment, package, cwd=tmp_path)
    run_example(Lab(tmp_path / "home", "--example", program=[environment / "bin/argand-lab"]))


def test_fresh_clone_runs_with_only_python_installed(tmp_path):
    clone, bin_directory = tmp_path / "a clone", tmp_path / "bin"
    run_command("git", "clone", CHECKOUT, clone)
    bin_directory.mkdir()
    (bin_directory / "python3").symlink_to(os.path.realpath(sys.executable))
    minimal_env = {
        "PATH": str(bin_directory),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "UV_PROJECT_ENVIRONMENT": "",
        "ARGAND_FETCH_SERVERS": "1",
    }
    assert not shutil.which("uv", path=minimal_env["PATH"])
    lab = Lab(tmp_path / "home", "--example", program=[clone / "lab"], env=minimal_env)
    run_example(lab)
    assert run_command("git", "status", "--porcelain", cwd=clone) == ""

    # Whichever PostgreSQL is installed here, the data keeps the version that made it.
    del lab.env["ARGAND_FETCH_SERVERS"]
    with lab:
        assert lab.execute_sql("SHOW server_version")[0][0].startswith(
            f"{DEFAULT_POSTGRES_VERSION}."
        )
        lab.run_command("backup", "saved.zip")
    Lab(tmp_path / "moved").run_command("restore", "saved.zip")
