import os
import subprocess
import sys
from pathlib import Path

import pytest
from argand.specs import load_spec

PAPERS = Path(__file__).parents[2] / "examples" / "papers"
# Experiments, and trials × episodes of each. The first two are the published sizes.
SIZES = {
    "hierarchy-1": (3, 1000 * 4000),
    "hierarchy-2": (3, 100 * 8000),
    "profit-sharing-1": (2, 500 * 1000),
    "profit-sharing-2": (2, 500 * 1000),
    "other-mazes": (15, 32 * 4000),
}


@pytest.mark.parametrize("file", sorted(PAPERS.glob("*.yaml")), ids=lambda file: file.stem)
def test_study_is_valid_and_has_expected_size(owner, file):
    preview = owner.post("studies/preview/", load_spec(file)).json()
    experiments, episodes = SIZES[file.stem]
    assert (preview["experiments"], preview["episodes"]) == (experiments, experiments * episodes)


def test_reproduce_script_draws_documented_figures(lab, tmp_path):
    process = subprocess.run(
        [sys.executable, PAPERS / "reproduce.py", "--trials=2", "--episodes=20", "--to", tmp_path],
        env=os.environ | {"ARGAND_URL": lab.url, "ARGAND_TOKEN": lab.token},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    manual = (PAPERS.parents[1] / "docs" / "guides" / "papers.md").read_text()
    figures = list(tmp_path.glob("*.png"))
    assert len(figures) == 5
    assert all(f"images/{figure.name}" in manual for figure in figures)
    rows = process.stdout.splitlines()[2:]
    assert len(rows) == 10
    assert all("| 2 × 20 |" in row and row.partition("| 2 ×")[0] in manual for row in rows)
