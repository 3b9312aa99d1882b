import pytest
from django.db.models import F

from experiments.execution import jobs, leases
from experiments.models import Batch, Experiment, Job
from tests.support.api import run_queued_work
from tests.support.queue import claim_batch


@pytest.fixture
def finished_experiment(owner):
    return Experiment.objects.get(pk=owner.run_experiment()["id"])


def request_verification(experiment, sample=3):
    return jobs.request_verification(
        experiment.owner, experiment, jobs.VerifyRequest(sample=sample)
    )


def test_active_verification_is_not_queued_twice(finished_experiment):
    first = request_verification(finished_experiment)
    assert request_verification(finished_experiment) == first
    assert Batch.objects.count() == 1
    run_queued_work()
    assert request_verification(finished_experiment) != first
    assert len(request_verification(finished_experiment, sample=4).request["trials"]) == 4


def test_claimed_job_is_running(finished_experiment):
    job = request_verification(finished_experiment)
    claim_batch()
    job.refresh_from_db()
    assert job.status == "running"


@pytest.mark.parametrize("action", ["cancel", "delete"])
def test_stopping_experiment_cancels_its_jobs(owner, finished_experiment, action):
    requested_jobs = [
        request_verification(finished_experiment),
        jobs.request_replay(owner.user, finished_experiment, 0, 0),
    ]
    held_leases = [claim_batch(), claim_batch()]
    url = f"experiments/{finished_experiment.pk}/"
    if action == "cancel":
        assert owner.post(url + "cancel/").json()["status"] == "succeeded"
    else:
        assert owner.delete(url).status_code == 204
    assert leases.renew_leases(held_leases) == set()
    assert [Job.objects.get(pk=job.pk).status for job in requested_jobs] == ["cancelled"] * 2
    assert jobs.request_replay(owner.user, finished_experiment, 0, 0).status == "queued"


def request_replay(client, experiment, episode=0):
    return client.get(f"experiments/{experiment.pk}/trials/0/episodes/{episode}/replay/")


def test_active_jobs_are_limited_per_user_and_cancelled_by_their_requester(
    finished_experiment, create_user
):
    requester, other = create_user("requester"), create_user("other")
    limit = jobs.MAX_ACTIVE_JOBS_PER_USER
    job_ids = [
        request_replay(requester, finished_experiment, index).json()["id"] for index in range(limit)
    ]
    rejected = request_replay(requester, finished_experiment, limit)
    assert (rejected.status_code, rejected["Retry-After"]) == (503, "2")
    assert request_replay(requester, finished_experiment, 0).status_code == 202
    assert request_replay(other, finished_experiment, limit + 1).status_code == 202
    assert other.post(f"jobs/{job_ids[0]}/cancel/").status_code == 403
    assert requester.post(f"jobs/{job_ids[0]}/cancel/").json()["status"] == "cancelled"
    assert request_replay(requester, finished_experiment, limit).status_code == 202
    run_queued_work()
    assert requester.post(f"jobs/{job_ids[1]}/cancel/").status_code == 409


def test_replay_expires_unless_it_is_requested_again(owner, finished_experiment):
    abandoned, polled = (
        request_replay(owner, finished_experiment, index).json()["id"] for index in (0, 1)
    )
    verification = request_verification(finished_experiment)
    Job.objects.update(expires_at=F("expires_at") - jobs.REPLAY_TIMEOUT)
    request_replay(owner, finished_experiment, 1)
    assert len(leases.renew_leases([claim_batch() for _ in range(3)])) == 2
    statuses = dict(Job.objects.values_list("pk", "status"))
    assert statuses == {abandoned: "cancelled", polled: "running", verification.pk: "running"}
    assert request_replay(owner, finished_experiment, 0).json()["status"] == "queued"
