"""Labs that earlier commits wrote, after an upgrade or a restore."""

import numpy as np
import pytest
from django.db import connection

from experiments.deployment import installation
from experiments.execution import jobs
from experiments.models import Experiment, PrecomputedCurve, TrialSet
from experiments.results.analysis import caching
from experiments.results.analysis.summaries import summarize_experiments
from experiments.upgrades import derived_data
from tests.support.api import run_queued_work
from tests.support.releases import assert_contains, assert_exports_equal, assert_trials_verify

pytestmark = pytest.mark.usefixtures("released", "db")

# Their terminations were counted as successes, though none of them is a goal.
WITHOUT_GOAL = ("no reward",)


def list_documents(released):
    return [experiment["document"] for experiment in released["experiments"]]


def find_document(released, name):
    return next(document for document in list_documents(released) if document["name"] == name)


def search_ids(user, **query):
    return {row["id"] for row in user.get("experiments/", limit=200, **query).json()["results"]}


def get_trial_set_ids(**filters):
    return set(Experiment.objects.filter(**filters).values_list("trial_set", flat=True))


def test_experiments_keep_their_specs_and_trials(released, admin):
    unchanged_keys = ("name", "owner", "tags", "notes", "study", "variant", "spec", "status")
    for experiment in released["experiments"]:
        old = experiment["document"]
        new = admin.get_experiment(old)
        assert_contains(new, {key: old[key] for key in (*unchanged_keys, "produced_by")})
        assert new["spec"]["environment"]["discount"] == 1
        assert_contains(new["spec"]["agent"], {"reward_scale": 1, "reward_offset": 0})
        assert_exports_equal(admin, old["id"], experiment["exports"])
        if old["name"] not in WITHOUT_GOAL:
            assert_exports_equal(admin, old["id"], experiment["success_export"])
        for statistic in ("final_steps", "final_return") if old["summary"] else ():
            assert new["summary"][statistic]["mean"] == pytest.approx(
                old["summary"][statistic]["mean"]
            )


def test_saved_environments_keep_their_digests(released, admin):
    for old in released["environments"]:
        new = admin.get(f"environments/{old['name']}/", version=old["version"]).json()
        assert_contains(new, {key: old[key] for key in ("digest", "definition", "versions")})


def test_every_trial_set_verifies(admin):
    experiments = Experiment.objects.filter(completed__gt=0)
    assert_trials_verify(admin, experiments.values("pk"))


def test_replays_equal_the_released_ones(released, admin):
    replayed = [experiment for experiment in released["experiments"] if experiment["replay"]]
    assert len(replayed) > 50
    for old in replayed:
        experiment = Experiment.objects.get(pk=old["document"]["id"])
        job = jobs.request_replay(admin.user, experiment, 1, 1)
        run_queued_work()
        job.refresh_from_db()
        assert_contains(job.result, old["replay"], (job.experiment.name,))


def test_experiment_specs_reuse_their_trial_sets(released, admin):
    for old in list_documents(released):
        if old["imported"] or old["name"] == "private":
            continue
        response = admin.post("experiments/", admin.get_experiment(old)["spec"])
        assert response.status_code == 201, (old["name"], response.content)
        new = response.json()
        assert get_trial_set_ids(pk=new["id"]) == get_trial_set_ids(pk=old["id"]), old["name"]
        assert new["progress"]["reused"] == old["progress"]["completed"]
        assert new["spec"] == admin.get_experiment(old)["spec"]


def test_study_specs_reuse_their_trial_sets(released, admin):
    for old in released["studies"]:
        spec = admin.get(f"studies/{old['id']}/").json()["spec"]
        response = admin.post("studies/", spec)
        assert response.status_code == 201, (old["name"], response.content)
        new = response.json()
        assert new["status"] == "succeeded"
        assert get_trial_set_ids(study=new["id"]) == get_trial_set_ids(study=old["id"]), old["name"]
        assert admin.get(f"studies/{old['id']}/results/").status_code == 200


def test_unfinished_and_extended_experiments_continue_with_the_same_bits(released, admin):
    names = ("queued", "running", "cancelled", "tiger", "cheese", "absorbing", "negative rewards")
    ids = [find_document(released, name)["id"] for name in names]
    deleted_id = Experiment.objects.get(name="deleted").pk
    assert admin.post(f"experiments/{deleted_id}/restore/").status_code == 200
    for pk in (*ids, deleted_id):
        assert admin.post(f"experiments/{pk}/extend/", {"trials": 8}).status_code == 200
    run_queued_work()
    assert set(Experiment.objects.filter(pk__in=ids).values_list("completed", flat=True)) == {8}
    assert_trials_verify(admin, [*ids, deleted_id], sample=8)


@pytest.mark.parametrize(
    ("name", "old_statistic", "new_statistic"),
    [
        ("cliff", "final_steps", "final_return"),
        ("no reward", "final_steps", "final_return"),
        ("cheese", "final_steps", "final_steps"),
        ("tiger", "final_return", "final_return"),
    ],
)
def test_objectives_are_recomputed(released, admin, name, old_statistic, new_statistic):
    old = find_document(released, name)
    assert old["summary"]["headline"] == old_statistic
    assert admin.get_experiment(old)["summary"]["headline"] == new_statistic


def test_termination_without_reward_is_no_longer_a_success(released, admin):
    old = find_document(released, "no reward")
    summary = admin.get_experiment(old)["summary"]
    for statistic in ("final_success_rate", "final_evaluation_success_rate"):
        assert (old["summary"][statistic]["mean"], summary[statistic]["mean"]) == (1, 0)
    assert summary["near_optimal"] is None
    assert old["id"] in search_ids(admin, **{"final_success_rate": 0, "name": "no reward"})
    assert not search_ids(admin, **{"final_success_rate": 1, "name": "no reward"})


def test_truncated_episodes_are_no_longer_near_optimal(released, admin):
    old = find_document(released, "truncated")
    assert old["summary"]["near_optimal"]["share"] == 1
    assert admin.get_experiment(old)["summary"]["near_optimal"]["share"] == 0


def test_intervals_are_recomputed_within_the_range_of_their_metric(released, admin):
    old = next(
        document
        for document in list_documents(released)
        if document["summary"]["final_steps"]["low"] < 0
    )
    interval = admin.get_experiment(old)["summary"]["final_steps"]
    assert 1 <= interval["low"] < interval["high"] <= old["spec"]["max_steps"]


def test_summaries_and_search_rows_are_current(released, admin):
    ended = Experiment.objects.exclude(status__in=("queued", "running"))
    experiments = list(ended.select_related("trial_set"))
    assert [experiment.summary for experiment in experiments] == summarize_experiments(experiments)
    with connection.cursor() as cursor:
        cursor.execute("SELECT path, value, experiment_id FROM experiments_facet")
        stored_rows = set(cursor.fetchall())
        cursor.execute(
            "SELECT path, value, id"
            " FROM experiments_experiment, experiments_facets(spec, summary, tags, trial_set_id)"
        )
        assert stored_rows == set(cursor.fetchall())
    query = {"agent.reward_scale": 1, "environment.discount": 1, "search": "old 迷", "tag": "kept"}
    assert search_ids(admin, **query) == {find_document(released, "older")["id"]}


def test_precomputed_curve_follows_the_new_objective(released, admin):
    path = f"experiments/{find_document(released, 'prepared curve')['id']}/curve/"
    precomputed = admin.get(path).json()
    assert PrecomputedCurve.objects.all().delete()[0] == 1
    caching.response_cache.clear()
    assert precomputed == admin.get(path).json()
    assert precomputed["metric"] == "return"
    assert np.max(precomputed["mean"]) < 0


def test_an_interrupted_update_resumes(monkeypatch):
    expected_summaries = dict(Experiment.objects.values_list("pk", "summary"))
    Experiment.objects.update(summary=None)
    trial_set_count = TrialSet.objects.update(derivation_revision=0)
    calls = []

    def fail_on_second_call(experiments):
        calls.append(experiments)
        if len(calls) == 2:
            raise InterruptedError
        return summarize_experiments(experiments)

    monkeypatch.setattr(derived_data, "TRIAL_SETS_PER_TRANSACTION", 50)
    monkeypatch.setattr(derived_data, "summarize_experiments", fail_on_second_call)
    with pytest.raises(InterruptedError):
        derived_data.update_outdated_trial_sets()
    assert derived_data.find_outdated_trial_sets().count() == trial_set_count - 50
    assert not installation.is_migrated()
    derived_data.update_outdated_trial_sets()
    assert installation.is_migrated()
    assert dict(Experiment.objects.values_list("pk", "summary")) == expected_summaries
