from pathlib import Path

import pytest
from argand.specs import load_spec

STUDIES = Path(__file__).parents[2] / "examples" / "subgoal-discovery"
REPORTED_TRIALS = {
    "target": 40 * 100,
    "comparison": 5 * 20 * 10,
    "robustness": 4 * 40 * 5,
    "ablation": 13 * 30 * 10,
    "limits": 2 * 7 * 5,
}
TUNING_TRIALS = 16 * 10 * 2


@pytest.mark.parametrize("file", sorted(STUDIES.glob("*.yaml")), ids=lambda file: file.stem)
def test_study_has_documented_size_and_seeds(owner, file):
    study, tuning = load_spec(file), file.stem.startswith("tune-")
    preview = owner.post("studies/preview/", study).json()
    assert preview["trials"] == (TUNING_TRIALS if tuning else REPORTED_TRIALS[file.stem])
    assert all((seed < 1000) == tuning for seed in study["grid"].get("environment.seed", []))
