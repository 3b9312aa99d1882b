import io

import pandas as pd
import pytest

from experiments.models import Experiment
from tests.support.api import TINY_SPEC
from tests.support.queue import claim_batch, run_lease
from tests.support.studies import (
    create_finished_study,
    finish_experiment,
    get_field_errors,
    list_study_experiments,
    submit_study,
)

GRID = {"agent.alpha": [0.1, 0.2, 0.3]}


@pytest.fixture
def study(owner):
    return submit_study(owner, name="sweep", grid=GRID)


def get_study_path(study, rest=""):
    return f"studies/{study['id']}/{rest}"


def test_progress_reports_missing_workers_midway(owner, study):
    run_lease(claim_batch(), trial_indices=[0])
    progress = owner.get(get_study_path(study, "progress/")).json()
    assert (progress["status"], progress["eta_seconds"]) == ("running", None)
    assert "No worker" in progress["waiting_for"]


def test_cancel_and_resume_apply_to_all_experiments(owner, study):
    assert study["status"] == "queued"
    assert "No worker" in study["progress"]["waiting_for"]
    first, *rest = list_study_experiments(study)
    finish_experiment(first, 10)

    progress = owner.post(get_study_path(study, "cancel/")).json()["progress"]
    assert (progress["status"], progress["completed"], progress["total"]) == ("cancelled", 5, 15)
    assert {key: count for key, count in progress["by_status"].items() if count} == {
        "succeeded": 1,
        "cancelled": 2,
    }
    assert (
        owner.post(get_study_path(study, "resume/")).json()["progress"]["by_status"]["queued"] == 2
    )
    for experiment in rest:
        finish_experiment(experiment, 10)
    progress = owner.get(get_study_path(study, "progress/")).json()
    assert (progress["status"], progress["fraction"]) == ("succeeded", 1)
    assert progress["finished_at"]
    assert {
        owner.post(get_study_path(study, action)).status_code for action in ("cancel/", "resume/")
    } == {409}


def test_one_failed_experiment_fails_the_study(owner, study):
    first, *rest = list_study_experiments(study)
    Experiment.objects.filter(pk=first.pk).update(status="failed")
    assert owner.get(get_study_path(study)).json()["status"] == "queued"
    for experiment in rest:
        finish_experiment(experiment, 10)
    assert owner.get(get_study_path(study)).json()["status"] == "failed"


def test_restore_skips_experiments_deleted_separately(owner, create_user, study):
    first, *rest = list_study_experiments(study)
    owner.delete(f"experiments/{first.pk}/")
    assert owner.delete(get_study_path(study)).status_code == 204
    assert owner.get(get_study_path(study)).status_code == 404
    assert owner.get("experiments/").json()["results"] == owner.get("studies/").json()["results"]
    (deleted,) = owner.get("studies/", deleted="true").json()["results"]
    assert deleted["progress"]["experiments"] == 2
    assert create_user("other").get("studies/", deleted="true").json()["results"] == []

    assert owner.post(get_study_path(study, "restore/")).json()["status"] == "cancelled"
    rows = owner.get("experiments/", study=study["id"], ordering="id").json()["results"]
    assert [row["id"] for row in rows] == [experiment.pk for experiment in rest]


def test_everyone_reads_but_only_the_owner_or_an_administrator_changes(create_user, study):
    other = create_user("other")
    assert other.get(get_study_path(study, "results/")).status_code == 200
    responses = [
        other.post(get_study_path(study, action)) for action in ("cancel/", "resume/", "restore/")
    ]
    responses += [
        other.patch(get_study_path(study), {"name": "x"}),
        other.delete(get_study_path(study)),
    ]
    assert {response.status_code for response in responses} == {403}
    changed = (
        create_user("admin", admin=True).patch(get_study_path(study), {"notes": "見直す"}).json()
    )
    assert (changed["name"], changed["notes"]) == ("sweep", "見直す")


def test_the_list_is_filtered_and_paged(owner, study):
    tagged = submit_study(owner, name="迷路の研究", tags=["paper"])
    for query in ({"tag": "paper"}, {"search": "迷路"}, {"limit": 1}):
        page = owner.get("studies/", **query).json()
        assert [row["id"] for row in page["results"]] == [tagged["id"]]
    next_page = owner.client.get(page["next"]).json()
    assert ([row["id"] for row in next_page["results"]], next_page["next"]) == ([study["id"]], None)
    assert "cursor" in get_field_errors(owner.get("studies/", cursor=tagged["id"]))
    assert "tga" in get_field_errors(owner.get("studies/", tga="paper"))


def test_export_labels_rows_with_varied_values(owner):
    study = create_finished_study(
        owner,
        lambda variant: 10 if variant["variant"] == "=flat" else 20,
        base=TINY_SPEC | {"agent": {"algorithm": "hierarchical_complex_q"}},
        variants={"=flat": {"agent.subagents": 1}, "deep": {}},
        grid={"agent.grow_every": [None, 5], "agent.alpha": [1, 0.5]},
    )
    table = pd.read_parquet(
        io.BytesIO(owner.get(get_study_path(study, "export.parquet")).getvalue())
    )
    assert len(table) == 8 * 5 * 20
    assert table.groupby("variant").steps.mean().to_dict() == {"=flat": 12, "deep": 22}
    assert set(table["agent.alpha"]) == {1, 0.5}
    assert table["agent.grow_every"].isna().mean() == 0.5
    assert b"'=flat" in owner.get(get_study_path(study, "export.csv"), trials="0").getvalue()
