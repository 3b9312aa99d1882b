from datetime import timedelta
from uuid import uuid4

import pytest
from django.utils import timezone

from experiments.execution import heartbeat
from experiments.execution.purging import purge_deleted
from experiments.execution.trial_sets import list_learner_ids
from experiments.models import Batch, Experiment, Trial, TrialSet
from tests.support.api import run_queued_work
from tests.support.queue import claim_batch, expire_leases, read_stored_arrays, run_lease


def post_action(user, experiment, action, body=None):
    return user.post(f"experiments/{experiment['id']}/{action}/", body)


def test_experiment_succeeds_with_summary(owner):
    experiment = owner.run_experiment()
    assert experiment["status"] == "succeeded"
    assert experiment["progress"]["completed"] == 5
    steps = Trial.objects.values_list("total_steps", flat=True)
    assert experiment["summary"]["total_steps"] == sum(steps)
    assert not Batch.objects.exists()


def test_cancel_keeps_completed_trials_and_resume_continues(owner):
    experiment = owner.submit_experiment()
    run_lease(claim_batch(), trial_indices=[0, 1, 3])
    cancelled = post_action(owner, experiment, "cancel").json()
    assert (cancelled["status"], cancelled["progress"]["completed"]) == ("cancelled", 2)
    assert post_action(owner, experiment, "cancel").status_code == 200
    expire_leases()
    run_queued_work()
    assert Trial.objects.count() == 3

    assert post_action(owner, experiment, "resume").json()["status"] == "queued"
    run_queued_work()
    assert read_stored_arrays(experiment) == read_stored_arrays(owner.run_experiment(reuse=False))
    assert post_action(owner, experiment, "resume").status_code == 409
    assert post_action(owner, experiment, "cancel").status_code == 409


@pytest.mark.parametrize("extension", [{"trials": 12}, {"add": 7}])
def test_extended_experiment_equals_larger_experiment(owner, extension):
    experiment = owner.run_experiment()
    assert post_action(owner, experiment, "extend", extension).json()["spec"]["trials"] == 12
    run_queued_work()
    larger = owner.run_experiment(trials=12, reuse=False)
    assert read_stored_arrays(experiment) == read_stored_arrays(larger)
    assert owner.get_experiment(experiment)["summary"] == larger["summary"]


@pytest.mark.parametrize("extension", [{}, {"trials": 5}, {"trials": 9, "add": 4}, {"add": 0}])
def test_invalid_extension_changes_nothing(owner, extension):
    experiment = owner.run_experiment()
    assert post_action(owner, experiment, "extend", extension).status_code == 400
    assert owner.get_experiment(experiment) == experiment


def test_resume_rejects_body(owner):
    experiment = owner.submit_experiment()
    assert post_action(owner, experiment, "cancel", {}).status_code == 200
    assert post_action(owner, experiment, "resume", {"trials": 50}).status_code == 400
    assert owner.get_experiment(experiment)["status"] == "cancelled"


def test_trials_are_reused_across_users(owner, create_user):
    owner.run_experiment()
    other = create_user("other")
    fewer, more = other.submit_experiment(trials=3), other.submit_experiment(trials=8)
    assert (fewer["status"], fewer["progress"]["reused"]) == ("succeeded", 3)
    assert (more["status"], more["progress"]["reused"]) == ("queued", 5)
    run_queued_work()
    assert Trial.objects.count() == 8


@pytest.mark.parametrize(
    "change",
    [
        {"episodes": 21},
        {"max_steps": 49_999},
        {"seed": 1},
        {"evaluation": {"every": 10}},
        {"environment": {"name": "ring-8", "goal_reward": 99}},
        {"agent": {"algorithm": "complex_q", "alpha": 0.2}},
        {"reuse": False},
    ],
    ids=str,
)
def test_different_inputs_reuse_nothing(owner, change):
    owner.run_experiment()
    assert owner.submit_experiment(**change)["progress"]["reused"] == 0


def test_experiment_that_shares_leased_trials_is_running(owner):
    owner.submit_experiment()
    lease = claim_batch()
    run_lease(lease, trial_indices=[0])
    joined = owner.submit_experiment()
    assert (joined["status"], joined["progress"]["reused"]) == ("running", 1)
    assert joined["started_at"]
    assert owner.submit_experiment(seed=1)["status"] == "queued"
    expire_leases()
    assert owner.submit_experiment()["status"] == "queued"


def test_eta_excludes_time_without_workers(owner):
    experiment = owner.submit_experiment()
    lease = claim_batch()
    run_lease(lease, trial_indices=[0])
    Experiment.objects.update(started_at=timezone.now() - timedelta(hours=12))
    heartbeat.record_heartbeat(uuid4(), list_learner_ids())
    run_lease(lease, trial_indices=[1])
    assert owner.get_experiment(experiment)["progress"]["eta_seconds"] < 600

    Experiment.objects.update(started_at=timezone.now() - timedelta(hours=1))
    heartbeat.record_heartbeat(uuid4(), list_learner_ids())
    assert owner.get_experiment(experiment)["progress"]["eta_seconds"] == pytest.approx(
        3 * 3600, abs=600
    )


def test_cancel_does_not_stop_identical_experiment(owner):
    first, second = owner.submit_experiment(), owner.submit_experiment()
    post_action(owner, first, "cancel")
    run_queued_work()
    assert owner.get_experiment(first)["progress"]["completed"] == 0
    assert owner.get_experiment(second)["status"] == "succeeded"
    assert post_action(owner, first, "resume").json()["status"] == "succeeded"


def test_delete_and_purge_do_not_affect_other_experiments(owner):
    deleted, identical, unrelated = (
        owner.run_experiment(),
        owner.run_experiment(),
        owner.run_experiment(seed=1),
    )
    before = read_stored_arrays(identical)
    for experiment in (deleted, unrelated):
        assert owner.delete(f"experiments/{experiment['id']}/").status_code == 204
    assert owner.get(f"experiments/{deleted['id']}/").status_code == 404
    assert purge_deleted() == 0
    assert post_action(owner, deleted, "restore").json() == deleted

    owner.delete(f"experiments/{deleted['id']}/")
    assert purge_deleted(older_than=timedelta(0)) == 2
    assert post_action(owner, deleted, "restore").status_code == 404
    assert read_stored_arrays(identical) == before
    assert Trial.objects.count() == 5


def test_delete_stops_queued_work(owner):
    owner.delete(f"experiments/{owner.submit_experiment()['id']}/")
    run_queued_work()
    assert not Trial.objects.exists()


def test_only_owner_or_admin_can_change_experiment(owner, create_user):
    experiment, other = owner.submit_experiment(tags=["original"]), create_user("other")
    path = f"experiments/{experiment['id']}/"
    responses = [
        other.patch(path, {"name": "x"}),
        other.delete(path),
        *(
            post_action(other, experiment, action)
            for action in ("cancel", "resume", "extend", "restore")
        ),
    ]
    assert {response.status_code for response in responses} == {403}
    assert other.get_experiment(experiment) == experiment
    changed = create_user("admin", admin=True).patch(path, {"name": "x"}).json()
    assert (changed["name"], changed["tags"]) == ("x", ["original"])
    assert owner.patch(path, {"seed": 1}).status_code == 400


def test_retired_revision_is_readable_but_never_recomputed(owner):
    done, stopped, queued = (
        owner.run_experiment(),
        owner.submit_experiment(seed=1),
        owner.submit_experiment(seed=2),
    )
    post_action(owner, stopped, "cancel")
    TrialSet.objects.update(learner="complex_q@0", source="argand-lab 0.0.1")
    for response in (
        post_action(owner, done, "verify"),
        post_action(owner, done, "extend", {"add": 1}),
        owner.get(f"experiments/{done['id']}/trials/0/episodes/0/replay/"),
        post_action(owner, stopped, "resume"),
    ):
        assert response.status_code == 409
        assert "argand-lab 0.0.1" in response.json()["message"]
    assert owner.get_experiment(done)["summary"] == done["summary"]
    run_queued_work()
    assert "revision 0 of complex_q" in owner.get_experiment(queued)["progress"]["waiting_for"]
    assert Experiment.objects.get(pk=queued["id"]).status == "queued"
