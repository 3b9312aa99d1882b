"""Installs plug-ins into a separate directory, which a test then adds to the path."""

import subprocess
from pathlib import Path

from uv import find_uv_bin

from tests.support.lab import CHECKOUT

FLAWED_LEARNERS_SOURCE = Path(__file__).with_name("flawed_learners.py").read_text()


def install_distribution(target, entry_points, files, distribution="trial-learners"):
    """Write what an installer would. `files` maps relative paths to their text."""
    dist_info = f"{distribution.replace('-', '_')}-1.0.dist-info"
    entry_point_values = "".join(f"{name} = {value}\n" for name, value in entry_points.items())
    files = {
        **files,
        f"{dist_info}/METADATA": f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1.0\n",
        f"{dist_info}/entry_points.txt": f"[argand.learners]\n{entry_point_values}",
        f"{dist_info}/RECORD": "".join(f"{path},,\n" for path in files),
    }
    write_files(target, files)
    return target


def write_files(directory, files):
    for path, text in files.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_bytes(text.encode())


def install_flawed_learners(target, names, source=FLAWED_LEARNERS_SOURCE):
    entry_point_values = {
        name: f"flawed_learners:{name.title().replace('_', '')}" for name in names
    }
    return install_distribution(target, entry_point_values, {"flawed_learners.py": source})


def install_example_plugin(target):
    command = [find_uv_bin(), "pip", "install", "--quiet", "--target", target]
    subprocess.run([*command, CHECKOUT / "examples" / "plugin"], check=True)
    return target
