import hashlib
import io
import json
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest
from django.apps import apps

from experiments.archives import file_format
from experiments.execution import jobs
from experiments.models import Experiment, SavedEnvironment, TrialSet
from tests.support.api import TINY_SPEC, run_queued_work
from tests.support.results import GROWING_AGENT, make_trial_results, store_experiment
from tests.support.studies import (
    create_finished_study,
    get_field_errors,
    import_archive,
    list_study_experiments,
    post_archive,
    submit_study,
)

VERSION_1 = Path(__file__).with_name("archive-version-1.zip").read_bytes()
TOTAL_STEPS = [2508, 520, 2108, 430]  # Of each experiment in VERSION_1.
STUDY = {
    "name": "迷路 🧭",
    "notes": "Two learners on a built-in maze and on a saved one.",
    "tags": ["paper"],
    "base": TINY_SPEC | {"trials": 3, "evaluation": {"every": 10, "episodes": 2}, "max_steps": 60},
    "variants": {"flat": {}, "growing": {"agent": GROWING_AGENT | {"grow_every": 5}}},
    "grid": {"environment": [{"name": "ring-8", "slip": 0.1}, {"name": "mine"}]},
}
SAVED_ENVIRONMENT = {"name": "mine", "environment": {"kind": "maze", "layout": "S..#\n.#.G"}}


def count_rows():
    return [model.objects.count() for model in apps.get_app_config("experiments").get_models()]


def repack_archive(content, change):
    """Return the archive `content` after `change(manifest, files)` has edited it."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(files.pop("manifest.json"))
    change(manifest, files)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, part in ({"manifest.json": json.dumps(manifest)} | files).items():
            archive.writestr(name, part)
    return buffer.getvalue()


def set_manifest_value(*path_and_value):
    def change(manifest, files):
        *path, key, value = path_and_value
        for step in path:
            manifest = manifest[step]
        manifest[key] = value

    return change


def set_first_steps(steps):
    """Return a change that sets each first episode to `steps`, and updates the checksum."""

    def change(manifest, files):
        records = np.load(io.BytesIO(files["trials/0.npy"]))
        records["steps"][:, 0], records["endings"][:, 0] = steps, False
        files["trials/0.npy"] = files["trials/0.npy"][: -records.nbytes] + records.tobytes()
        manifest["trial_sets"][0]["sha256"] = hashlib.sha256(records.tobytes()).hexdigest()

    return change


@pytest.fixture
def archived_study(owner):
    owner.post("environments/", SAVED_ENVIRONMENT)
    study = submit_study(owner, **STUDY)
    run_queued_work()
    return study, owner.get(f"studies/{study['id']}/archive.zip").getvalue()


def test_study_imports_into_another_lab_and_verifies(owner, archived_study, lab):
    study, content = archived_study
    response = lab.http.post("archives/", content=iter([content[:100], content[100:]]))
    assert response.status_code == 201, response.text
    remote = lab.http.get(f"studies/{response.json()['study']}/").json()
    local = owner.get(f"studies/{study['id']}/").json()
    for key in ("name", "notes", "tags", "spec", "status", "created_at"):
        assert remote[key] == local[key]
    for experiment, pk in zip(
        list_study_experiments(study), response.json()["experiments"], strict=True
    ):
        local, remote = (
            owner.get_experiment({"id": experiment.pk}),
            lab.http.get(f"experiments/{pk}/").json(),
        )
        for key in ("name", "variant", "summary", "produced_by", "optimal_steps", "finished_at"):
            assert remote[key] == local[key]
        if "mine" in experiment.name:
            assert (
                remote["spec"]["environment"]["layout"]
                == SAVED_ENVIRONMENT["environment"]["layout"]
            )
        else:
            assert remote["spec"] == local["spec"]
        for table in ("episodes", "evaluations"):
            export = f"export.csv?table={table}"
            expected = owner.get(f"experiments/{experiment.pk}/{export}").getvalue()
            assert lab.http.get(f"experiments/{pk}/{export}").content == expected
        assert lab.http.post(f"experiments/{pk}/verify/").json()["matches"] is True


def test_edited_trials_fail_verification_and_are_never_reused(owner, archived_study):
    study, content = archived_study
    original = list_study_experiments(study)[0]
    pk = import_archive(owner, repack_archive(content, set_first_steps(1)))["experiments"][0]
    assert owner.get_experiment({"id": pk})["imported"]
    TrialSet.objects.filter(pk=original.trial_set_id).update(key=None)
    assert owner.submit_experiment(**original.spec)["progress"]["reused"] == 0
    jobs.request_verification(owner.user, Experiment.objects.get(pk=pk), jobs.VerifyRequest())
    run_queued_work()
    assert owner.get(f"experiments/{pk}/verify/").json()["mismatched"] == [0, 1, 2]


def test_unfinished_experiment_imports_as_cancelled_and_resumes(owner):
    complete = owner.run_experiment(trials=4)
    partial = Experiment.objects.get(pk=owner.submit_experiment(trials=6)["id"])
    assert (partial.status, partial.completed) == ("queued", 4)
    response = import_archive(owner, owner.get(f"experiments/{partial.pk}/archive.zip").getvalue())
    (pk,) = response["experiments"]
    copy = owner.get_experiment({"id": pk})
    assert (response["study"], copy["status"], copy["summary"]) == (
        None,
        "cancelled",
        complete["summary"],
    )
    owner.post(f"experiments/{pk}/resume/")
    run_queued_work()
    assert (
        owner.get_experiment({"id": pk})["summary"]
        == owner.get_experiment({"id": partial.pk})["summary"]
    )
    assert owner.get_experiment({"id": pk})["status"] == "succeeded"


def test_shared_trials_are_archived_once_and_open_in_numpy(owner):
    sharing = {"seed": [0, 1], "trials": [5, 2]}
    study = create_finished_study(owner, lambda v: v["trials"] == 5 and v["seed"] * 7, grid=sharing)
    content = owner.get(f"studies/{study['id']}/archive.zip").getvalue()
    again = owner.get(f"studies/{import_archive(owner, content)['study']}/archive.zip").getvalue()
    files = [zipfile.ZipFile(io.BytesIO(archive)) for archive in (content, again)]
    assert files[0].namelist() == files[1].namelist()
    assert len(json.loads(files[1].read("manifest.json"))["trial_sets"]) == 2
    assert np.load(files[1].open("trials/1.npy"))["steps"][:, 0].tolist() == [7, 8, 9, 10, 11]


def test_long_experiment_round_trips_bitwise_in_chunks(owner):
    results = make_trial_results(30, 20_000)
    results[3].custom_metrics[0, :3] = np.nan, -0.0, np.inf
    pk = store_experiment(owner, results, max_steps=1000).pk
    chunks = list(owner.get(f"experiments/{pk}/archive.zip").streaming_content)
    assert len(chunks) > 2
    (copy,) = import_archive(owner, b"".join(chunks))["experiments"]
    assert owner.get(f"experiments/{copy}/archive.zip").getvalue() == b"".join(chunks)


def test_version_1_still_imports(owner):
    response = import_archive(owner, VERSION_1)
    assert owner.get(f"studies/{response['study']}/").json()["name"] == "迷路 🧭"
    totals = [
        owner.get_experiment({"id": pk})["summary"]["total_steps"] for pk in response["experiments"]
    ]
    assert totals == TOTAL_STEPS
    assert len(owner.get(f"studies/{response['study']}/results/").json()["boards"]) == 2


def test_environment_name_is_retained_only_for_the_same_digest(owner):
    for local_layout, name in (("S.G", None), (SAVED_ENVIRONMENT["environment"]["layout"], "mine")):
        SavedEnvironment.objects.all().delete()
        owner.post(
            "environments/",
            SAVED_ENVIRONMENT | {"environment": {"kind": "maze", "layout": local_layout}},
        )
        pk = import_archive(owner, VERSION_1)["experiments"][1]
        assert owner.get_experiment({"id": pk})["spec"]["environment"].get("name") == name


def test_results_of_an_unknown_learner_stay_readable(owner):
    def use_plugin_learner(manifest, files):
        for trial_set in manifest["trial_sets"]:
            trial_set.update(agent={"algorithm": "hunch", "strength": 3}, source="hunches 2.0")

    response = import_archive(owner, repack_archive(VERSION_1, use_plugin_learner))
    assert "hunches 2.0" in response["warnings"][0]
    url = f"experiments/{response['experiments'][2]}/"
    for path in ("", "curve/?metric=subagents", "export.csv", "archive.zip"):
        assert owner.get(url + path).status_code == 200
    assert "hunches 2.0" in owner.post(url + "verify/").json()["message"]
    assert len(owner.get("experiments/", **{"agent.strength": 3}).json()["results"]) == 4


@pytest.mark.parametrize(
    ("change", "expected_field"),
    [
        (set_manifest_value("version", 3), "manifest.json.version"),
        (
            set_manifest_value("experiments", 0, "completed", 9),
            "manifest.json.experiments.0.completed",
        ),
        (set_manifest_value("experiments", 0, "trial_set", 9), "manifest.json"),
        (set_manifest_value("experiments", 0, "name", "\0"), "manifest.json.experiments.0.name"),
        (set_manifest_value("study", "spec", "random", 3), "manifest.json.study.spec.random"),
        (set_manifest_value("trial_sets", 0, "seed", 10**30), "manifest.json.trial_sets.0.seed"),
        (
            set_manifest_value("trial_sets", 0, "own_columns", ["steps"]),
            "manifest.json.trial_sets.0",
        ),
        (set_manifest_value("trial_sets", 3, "episodes", 10**6), "trials/3.npy"),
        (set_manifest_value("trial_sets", 3, "sha256", "0" * 64), "trials/3.npy"),
        (lambda manifest, files: files.pop("trials/3.npy"), "trials/3.npy"),
        (lambda _, files: files.update({"trials/3.npy": files["trials/2.npy"]}), "trials/3.npy"),
        (lambda _, files: files.update(dict.fromkeys(list(files)[:2], "{}")), "environments/"),
        (set_first_steps(0), "trials/0.npy"),
    ],
)
def test_an_inconsistent_archive_is_named_and_changes_nothing(owner, change, expected_field):
    before = count_rows()
    (field,) = get_field_errors(post_archive(owner, repack_archive(VERSION_1, change)))
    assert field == expected_field or (
        expected_field.endswith("/") and field.startswith(expected_field)
    )
    assert count_rows() == before


def test_known_learners_parameters_are_validated(owner):
    content = owner.get(f"experiments/{owner.submit_experiment()['id']}/archive.zip").getvalue()
    response = post_archive(
        owner,
        repack_archive(content, set_manifest_value("trial_sets", 0, "agent", "traces", 10**9)),
    )
    assert list(get_field_errors(response)) == ["manifest.json.trial_sets.0.agent.traces"]


def test_corruption_is_rejected_or_harmless(owner):
    rng, size = random.Random(0), len(VERSION_1)
    damaged = [VERSION_1[:cut] for cut in (0, 3, size // 2, size - 1)]
    for offset in [*rng.sample(range(size), 40), *rng.sample(range(size - 600, size), 40)]:
        flipped = VERSION_1[offset] ^ (1 << rng.randrange(8))
        damaged.append(VERSION_1[:offset] + bytes([flipped]) + VERSION_1[offset + 1 :])
    rejected_count = 0
    for content in damaged:
        before = Experiment.objects.count(), TrialSet.objects.count()
        response = post_archive(owner, content)
        if response.status_code == 201:  # Such as the date of a file.
            experiments = Experiment.objects.filter(pk__in=response.json()["experiments"]).order_by(
                "pk"
            )
            assert [experiment.summary["total_steps"] for experiment in experiments] == TOTAL_STEPS
        else:
            rejected_count += bool(get_field_errors(response))
            assert (Experiment.objects.count(), TrialSet.objects.count()) == before
    assert rejected_count > 50


@pytest.mark.parametrize("limit", ["MAX_UNPACKED_BYTES", "MAX_TRIALS", "MAX_JSON_BYTES"])
def test_sizes_are_bounded_before_anything_is_unpacked(owner, monkeypatch, limit):
    monkeypatch.setattr(file_format, limit, 10)
    assert "at most" in post_archive(owner, VERSION_1).json()["message"]


def test_only_an_archive_may_be_larger_than_other_bodies(owner, settings):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 100
    assert owner.post("studies/", STUDY).status_code == 413
    assert import_archive(owner, VERSION_1)
    assert "4096 MiB" in post_archive(owner, VERSION_1, CONTENT_LENGTH=5 * 2**30).json()["message"]


def test_retried_import_is_idempotent_and_multipart_upload_works(owner):
    ids = [
        post_archive(owner, VERSION_1, headers={"Idempotency-Key": "k"}).json() for _ in range(2)
    ]
    assert ids[0] == ids[1]
    form = owner.client.post("/api/v1/archives/", {"file": io.BytesIO(VERSION_1)}, "multipart")
    assert (form.status_code, Experiment.objects.count()) == (201, 8)
