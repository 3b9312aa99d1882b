"""Scheduling, cancellation and jobs on the Celery workers of a running lab."""

from tests.support.api import TINY_SPEC
from tests.support.lab import wait_until

# Each trial would take minutes.
LONG_SPEC = {
    "environment": {"kind": "generated_maze", "width": 41, "height": 41, "path_length": 150},
    "agent": {"algorithm": "complex_q"},
    "trials": 2,
    "episodes": 1_000_000,
    "reuse": False,
}


def list_activities(lab):
    return [worker["doing"] for worker in lab.http.get("workers/").json()["results"]]


def test_long_trials_are_distributed_interleaved_and_cancellable(lab):
    long_experiment = lab.submit_experiment(LONG_SPEC)
    try:
        wait_until(lambda: all(list_activities(lab)), description="both workers to be busy")
        assert sorted(activity["first_trial"] for (activity,) in list_activities(lab)) == [0, 1]
        lab.run_experiment(TINY_SPEC | {"reuse": False})
    finally:
        cancelled = lab.http.post(f"experiments/{long_experiment['id']}/cancel/").json()
    assert (cancelled["status"], cancelled["progress"]["completed"]) == ("cancelled", 0)
    wait_until(lambda: not any(list_activities(lab)), description="the workers to be free")


def test_workers_verify_and_replay(lab):
    experiment = lab.run_experiment(TINY_SPEC | {"agent": {"algorithm": "hierarchical_complex_q"}})
    url = f"experiments/{experiment['id']}/"
    lab.http.post(url + "verify/", json={"sample": 3}).raise_for_status()
    wait_until(lambda: lab.http.get(url + "verify/").json()["status"] == "succeeded")
    verification = lab.http.get(url + "verify/").json()
    assert (verification["matches"], len(verification["trials"])) == (True, 3)

    replay = wait_until(lambda: lab.http.get(url + "trials/4/episodes/19/replay/").json()["replay"])
    last_episode = lab.http.get(url + "export.csv").text.splitlines()[-1].split(",")
    assert (replay["matches"], replay["steps"]) == (True, int(last_episode[2]))
    assert lab.http.get(url + "trials/5/episodes/0/replay/").status_code == 400
