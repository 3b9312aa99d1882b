"""Archives of version 1, as the release wrote them."""

import pytest

from agents.validation import compute_content_hash
from experiments.execution.trial_sets import build_task, get_trial_inputs
from experiments.models import Experiment
from tests.support.releases import (
    FIXTURES,
    RELEASE,
    assert_exports_equal,
    assert_trials_verify,
    read_responses,
)
from tests.support.studies import import_archive

RESPONSES = read_responses(RELEASE)
SAVED_ENVIRONMENTS = [saved for saved in RESPONSES["environments"] if saved["version"] == 1]


def import_fixture(user, name):
    return import_archive(user, (FIXTURES / RELEASE / f"archive-{name}.zip").read_bytes())


def hash_inputs(study_id):
    experiments = Experiment.objects.filter(study=study_id)
    return {
        compute_content_hash(get_trial_inputs(build_task(experiment.trial_set)))
        for experiment in experiments
    }


@pytest.mark.parametrize("name", ["grid", "variants", "objects", "random"])
def test_a_study_imports_whole_and_its_spec_names_the_same_trials(owner, name):
    imported = import_fixture(owner, name)
    (study_id,) = [study["id"] for study in RESPONSES["studies"] if study["name"] == name]
    originals = [old for old in RESPONSES["experiments"] if old["document"]["study"] == study_id]
    for pk, original in zip(imported["experiments"], originals, strict=True):
        assert_exports_equal(owner, pk, original["exports"] | original["success_export"])
    assert_trials_verify(owner, imported["experiments"])

    for saved in SAVED_ENVIRONMENTS:
        definition = saved["definition"] | {"discount": 1}
        if definition["kind"] == "pomdp":
            definition["end_in_absorbing_states"] = False
        body = {"name": saved["name"], "environment": definition}
        assert owner.post("environments/", body).json()["digest"] == saved["digest"]
    response = owner.post("studies/", owner.get(f"studies/{imported['study']}/").json()["spec"])
    assert response.status_code == 201, response.content
    assert hash_inputs(response.json()["id"]) == hash_inputs(imported["study"])


@pytest.mark.parametrize("name", ["tiger", "no-reward", "negative-rewards", "reward-cut-off"])
def test_an_experiment_imports_and_its_spec_gives_the_same_bits(owner, name):
    (pk,) = import_fixture(owner, name)["experiments"]
    assert_trials_verify(owner, [pk])
    imported = owner.get_experiment({"id": pk})
    recomputed = owner.run_experiment(**imported["spec"])
    assert recomputed["summary"] == imported["summary"]
    assert recomputed["produced_by"] == imported["produced_by"]
    if name == "no-reward":
        assert imported["summary"]["final_success_rate"]["mean"] == 0
