import ast
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging import tags
from packaging.utils import parse_wheel_filename

from tests.support.lab import CHECKOUT

UV_DIRECTORY = Path(sys.executable).parent
PLUGIN_PROJECT = """
[project]
name = "{name}"
version = "1"
entry-points."argand.learners".{name} = "{name}:Learner"

[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
"""


def test_launcher_has_python_36_syntax():
    ast.parse((CHECKOUT / "lab").read_text(), feature_version=(3, 6))


@pytest.mark.parametrize(
    "platforms",
    [
        [f"manylinux_2_{minor}_x86_64" for minor in range(5, 29)] + ["manylinux1_x86_64"],
        [f"manylinux_2_{minor}_aarch64" for minor in range(17, 29)],
        list(tags.mac_platforms((12, 0), "arm64")),
    ],
    ids=["x86-64", "ARM64", "macOS"],
)
def test_documented_platforms_have_every_wheel(platforms):
    version = tuple(map(int, (CHECKOUT / ".python-version").read_text().split(".")))
    abi = "cp{}{}".format(*version)
    supported_tags = {
        *tags.cpython_tags(version, [abi], platforms),
        *tags.compatible_tags(version, abi, platforms),
    }

    def is_supported(wheel):
        return supported_tags & parse_wheel_filename(wheel["url"].rpartition("/")[2])[3]

    packages = tomllib.loads((CHECKOUT / "uv.lock").read_text())["package"]
    assert not [
        package["name"]
        for package in packages
        if "registry" in package["source"] and not any(map(is_supported, package.get("wheels", [])))
    ]


def run_launcher(environment, *python, **variables):
    variables |= {"UV_PROJECT_ENVIRONMENT": str(environment), "UV_PYTHON_DOWNLOADS": "never"}
    variables["PATH"] = f"{UV_DIRECTORY}{os.pathsep}{os.environ['PATH']}"
    command = [*python, CHECKOUT / "lab", "--version"]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_missing_python_is_explained(tmp_path):
    result = run_launcher(tmp_path / "venv", UV_PYTHON="3.99")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.splitlines()[-1].startswith("Argand needs Python 3.99")


@pytest.mark.slow
def test_plugins_survive_a_change_of_python(tmp_path):
    def run_uv(*arguments):
        return subprocess.check_output([UV_DIRECTORY / "uv", *arguments], cwd=tmp_path, text=True)

    try:
        old_python = run_uv("python", "find", "--system", ">=3.8,<3.14").strip()
    except subprocess.CalledProcessError:
        pytest.skip("no older Python is installed")
    environment, sources = tmp_path / "venv", tmp_path / "my sources"
    for name in ("editable", "copied"):
        (sources / name).mkdir(parents=True)
        (sources / name / "pyproject.toml").write_text(PLUGIN_PROJECT.format(name=name))
        (sources / name / f"{name}.py").touch()
    run_uv("venv", "--python", old_python, environment)
    run_uv(
        "pip", "install", "--python", environment, sources / "copied", "-e", sources / "editable"
    )

    shutil.move(sources / "copied", tmp_path)
    for _ in range(2):
        assert "Cannot reinstall the plug-ins" in run_launcher(environment, old_python).stderr
    assert list(tmp_path.glob("venv-old-*/lib/*/site-packages/copied.py"))

    shutil.move(tmp_path / "copied", sources)
    assert run_launcher(environment, old_python).returncode == 0
    code = "import copied, editable, sys; print(sys.version_info >= (3, 14), editable.__file__)"
    output = subprocess.check_output([environment / "bin/python", "-c", code], text=True)
    assert output == f"True {sources / 'editable/editable.py'}\n"
