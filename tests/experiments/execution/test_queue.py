import random
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
from django.db import connection, transaction

from agents.run import TRIAL_BATCH_SIZE
from experiments.execution import (
    batch_sizing,
    claims,
    heartbeat,
    jobs,
    leases,
    lifecycle,
    queue_sql,
)
from experiments.execution.queue_reasons import OTHER_USERS_REASON, SAME_USER_REASON
from experiments.execution.trial_sets import list_learner_ids
from experiments.models import Batch, Experiment, Trial, TrialSet
from experiments.results.storage import trial_reader, trial_writer
from tests.support.api import TINY_SPEC, run_queued_work
from tests.support.queue import (
    claim_batch,
    claim_batch_group,
    expire_leases,
    read_stored_arrays,
    run_lease,
)
from workers.executors import BatchGroupExecutor
from workers.runner import Runner


def set_long_trial_estimate():
    """Make every trial appear long, so that a batch holds `TRIAL_BATCH_SIZE` trials."""
    TrialSet.objects.update(trial_seconds=10)


def test_expired_lease_stores_nothing_after_reclaim(owner):
    experiment = owner.submit_experiment()
    expired_lease = claim_batch()
    assert claim_batch() is None
    expire_leases()
    new_lease = claim_batch()
    assert new_lease.trials == expired_lease.trials
    assert leases.renew_leases([expired_lease, new_lease]) == {new_lease.token}
    assert not run_lease(expired_lease)
    assert not Trial.objects.exists()
    assert run_lease(new_lease)
    assert owner.get_experiment(experiment)["status"] == "succeeded"


def test_store_results_is_idempotent(owner):
    owner.submit_experiment()
    lease = claim_batch()
    original_trials = lease.trials
    assert run_lease(lease, trial_indices=[0])
    lease.trials = original_trials  # As if the commit's acknowledgement had been lost.
    assert not run_lease(lease, trial_indices=[0])
    assert Trial.objects.count() == 1


def test_completed_counts_only_contiguous_trials(owner):
    experiment = owner.submit_experiment(trials=3 * TRIAL_BATCH_SIZE)
    set_long_trial_estimate()
    first, second = claim_batch(), claim_batch()
    run_lease(second)
    assert owner.get_experiment(experiment)["progress"]["completed"] == 0
    run_lease(first)
    response = owner.get_experiment(experiment)
    assert (response["status"], response["progress"]["completed"]) == (
        "running",
        2 * TRIAL_BATCH_SIZE,
    )


def test_cancelled_batch_is_not_renewed(owner):
    experiment = owner.submit_experiment()
    lease = claim_batch()
    owner.post(f"experiments/{experiment['id']}/cancel/")
    assert leases.renew_leases([lease]) == set()


def test_claims_alternate_between_users(owner, create_user):
    other = create_user("other")
    for user, seed in ((owner, 0), (owner, 1), (other, 2)):
        user.submit_experiment(trials=1000, seed=seed)
    set_long_trial_estimate()
    assert [claim_batch().owner_id for _ in range(4)] == [owner.user.pk, other.user.pk] * 2
    assert claim_batch(recent_user_ids=[other.user.pk, owner.user.pk]).owner_id == other.user.pk


def test_busy_worker_claims_only_for_users_without_running_batch(owner, create_user):
    owner.submit_experiment(trials=1000)
    set_long_trial_estimate()
    claim_batch()
    assert claim_batch(only_starved=True) is None
    for user, seed in ((create_user("other"), 1), (owner, 2)):
        user.submit_experiment(seed=seed)
        assert claim_batch(only_starved=True).trial_set.seed == seed


@pytest.mark.parametrize(
    "long_spec",
    [
        {"environment": {"name": "tiger"}, "max_steps": 10**9},
        {"environment": {"name": "tiger"}, "max_steps": 10**9, "trials": 10**5, "episodes": 5000},
        {"evaluation": {"every": 1, "episodes": 100}},
    ],
)
@pytest.mark.parametrize("only_reserved_capacity", [False, True])
def test_short_submission_precedes_long_submission_of_same_owner(
    owner, long_spec, only_reserved_capacity
):
    owner.submit_experiment(
        **{"agent": {"algorithm": "q_learning"}, "trials": 2, "episodes": 50} | long_spec
    )
    claim_batch()
    owner.submit_experiment(trials=5, episodes=100, seed=7)  # More episodes, but far fewer steps.
    assert (
        claim_batch(only_starved=True, only_reserved_capacity=only_reserved_capacity).trial_set.seed
        == 7
    )


def test_underestimated_study_is_resized_by_its_measured_speed(owner):
    owner.post("studies/", {"base": TINY_SPEC, "grid": {"seed": [1, 2]}})
    lease = claim_batch()
    owner.submit_experiment(episodes=1000, seed=7)
    assert claim_batch(only_starved=True) is None
    lease.trial_set.trial_seconds = 60
    leases.renew_leases([lease])
    assert claim_batch(only_starved=True).trial_set.seed == 7
    assert claim_batch(only_starved=True) is None


def test_unfinished_trial_raises_the_estimate(owner):
    owner.submit_experiment(environment={"name": "aliased-38"}, trials=1, episodes=1_000_000)
    TrialSet.objects.update(trial_seconds=1e-9)
    executor = BatchGroupExecutor(lease := claim_batch())
    executor.run_slice()
    assert lease.trials == [0]
    assert lease.trial_set.trial_seconds == executor.set_executors[0].cpu_seconds


def test_waiting_for_distinguishes_same_user_from_other_users(owner, create_user):
    worker_id, other = uuid4(), create_user("other")
    heartbeat.record_heartbeat(worker_id, list_learner_ids())
    first, second, other_users_experiment = (
        owner.submit_experiment(),
        owner.submit_experiment(seed=1),
        other.submit_experiment(seed=2),
    )
    study = other.post("studies/", {"base": TINY_SPEC, "grid": {"seed": [3, 4]}}).json()

    def get_reasons():
        responses = [*map(owner.get_experiment, (first, second, other_users_experiment))]
        responses.append(owner.get(f"studies/{study['id']}/").json())
        return [response["progress"]["waiting_for"] for response in responses]

    assert get_reasons() == [None] * 4
    claims.claim_batches(worker_id, list_learner_ids())
    assert get_reasons() == [None, SAME_USER_REASON, OTHER_USERS_REASON, OTHER_USERS_REASON]


def test_busy_worker_retries_crashed_batch_but_skips_quarantined_batch(owner):
    owner.submit_experiment()
    leases.record_crash(claim_batch(), "a bug")
    for _ in range(queue_sql.QUARANTINE_EXPIRY_COUNT):
        assert claim_batch(only_starved=True)
        expire_leases()
    assert claim_batch(only_starved=True) is None
    assert claim_batch().lease_expiry_count == queue_sql.QUARANTINE_EXPIRY_COUNT


@pytest.mark.parametrize("workers", [1, 2, 7, 32])
def test_long_trials_are_distributed_over_all_workers(workers):
    trial_set = TrialSet(episodes=1000, trial_seconds=60)
    assert batch_sizing.compute_batch_size(trial_set, workers, 1, workers) == 1


def test_experiments_are_unsplit_only_in_large_study():
    trial_set = TrialSet(episodes=1000, trial_seconds=0.005)
    sizes = [batch_sizing.compute_batch_size(trial_set, 100, count, 2) for count in (1, 500)]
    assert sizes == [50, 100]


def test_repeated_lease_expiry_fails_experiment(owner):
    experiment = owner.submit_experiment()
    for _ in range(leases.MAX_LEASE_EXPIRY_COUNT):
        assert claim_batch()
        expire_leases()
    assert claim_batch() is None
    failed = owner.get_experiment(experiment)
    assert failed["status"] == "failed"
    assert failed["error"].startswith("Trials 0–4: the worker's process died")
    owner.post(f"experiments/{experiment['id']}/resume/")
    run_queued_work()
    assert owner.get_experiment(experiment)["status"] == "succeeded"


def test_crash_fails_only_its_experiment(owner):
    broken, healthy = owner.submit_experiment(seed=1), owner.submit_experiment()
    TrialSet.objects.filter(seed=1).update(agent={"algorithm": "complex_q", "alpha": 7})
    run_queued_work()
    assert owner.get_experiment(broken)["status"] == "failed"
    assert "alpha" in owner.get_experiment(broken)["error"]
    assert owner.get_experiment(healthy)["status"] == "succeeded"


def test_shutdown_releases_batch_without_counting_expiry(owner):
    owner.submit_experiment(environment={"name": "aliased-38"}, trials=1, episodes=1_000_000)
    stop_flags = iter([False, False, True])
    runner = Runner(is_stopping=lambda: next(stop_flags))
    runner.drain_queue()
    (worker,) = owner.get("workers/").json()["results"]
    assert [activity["owner"] for activity in worker["doing"]] == ["owner"]
    runner.shut_down()
    assert owner.get("workers/").json()["results"] == []
    assert claim_batch().lease_expiry_count == 0


@pytest.mark.parametrize("seed", range(8))
def test_any_interleaving_stores_every_trial_exactly_once(owner, seed):
    rng = random.Random(seed)
    experiments = [owner.submit_experiment(trials=rng.randint(1, 40), episodes=3) for _ in range(3)]
    set_long_trial_estimate()
    held_leases = []
    for _ in range(40):
        url = f"experiments/{rng.choice(experiments)['id']}/"
        match rng.choice("ccssserxu"), rng.choice(held_leases or [None]):
            case "c", _:
                held_leases += filter(None, [claim_batch()])
            case "s", lease if lease and lease.trials:
                run_lease(lease, rng.sample(lease.trials, rng.randint(1, len(lease.trials))))
            case "e", _:
                expire_leases()
            case "r", lease if lease:
                leases.release_leases(lease)
            case "x", _:
                owner.post(url + rng.choice(["cancel/", "resume/"]))
            case "u", _:
                owner.post(url + "extend/", {"add": 3})
        for row in Experiment.objects.all():
            assert Trial.objects.filter(index__lt=row.completed).count() == row.completed
    expire_leases()
    for experiment in experiments:
        owner.post(f"experiments/{experiment['id']}/resume/")
    run_queued_work()
    max_trials = max(Experiment.objects.values_list("trials", flat=True))
    expected = read_stored_arrays(owner.run_experiment(trials=max_trials, episodes=3, reuse=False))
    for experiment in experiments:
        assert (
            read_stored_arrays(experiment)
            == expected[: owner.get_experiment(experiment)["spec"]["trials"]]
        )


def test_verification_detects_single_changed_value(owner):
    experiment = Experiment.objects.get(pk=owner.run_experiment()["id"])

    def run_verification():
        jobs.request_verification(owner.user, experiment, jobs.VerifyRequest())
        run_queued_work()
        return owner.get(f"experiments/{experiment.pk}/verify/").json()

    assert {"matches": True, "trials": [0, 1, 2, 3, 4]}.items() <= run_verification().items()
    (trial,) = trial_reader.read_trials(experiment.trial_set, [3])
    trial.steps[7] += 1
    Trial.objects.filter(index=3).delete()
    trial_writer.write_trials([(experiment.trial_set_id, trial)])
    assert {"matches": False, "mismatched": [3]}.items() <= run_verification().items()
    assert not Batch.objects.exists()


def submit_study(owner, grid):
    assert owner.post("studies/", {"base": TINY_SPEC, "grid": grid}).status_code == 201
    return list(Experiment.objects.order_by("pk").values("id", "spec"))


def test_grouped_experiments_equal_individual_runs(owner):
    agents = [{"algorithm": name} for name in ("complex_q", "hierarchical_complex_q")]
    grid = {"seed": [0, 1, 2], "agent": agents, "episodes": [20, 7], "trials": [5, 3]}
    experiments = submit_study(owner, grid)
    run_queued_work()
    for experiment in experiments:
        individual = owner.run_experiment(**experiment["spec"], reuse=False)
        assert read_stored_arrays(experiment) == read_stored_arrays(individual)
        assert owner.get_experiment(experiment)["summary"] == individual["summary"]


def test_group_excludes_larger_experiments_and_releases_unstarted_batches(owner, monkeypatch):
    submit_study(owner, {"seed": [0, 1, 2], "episodes": [20, 21]})
    first, *other_leases = claim_batch_group(10)
    assert [(lease.trial_set.seed, lease.trial_set.episodes) for lease in other_leases] == [
        (1, 20),
        (2, 20),
    ]
    monkeypatch.setattr("workers.executors._STORE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr("workers.executors._SLICE_SECONDS", 0)
    BatchGroupExecutor(first, *other_leases).run_slice()
    assert Batch.objects.filter(lease=None).count() == 2
    run_queued_work()
    assert set(Experiment.objects.values_list("status", flat=True)) == {"succeeded"}


def test_released_group_is_reclaimed_together_and_expired_group_individually(owner):
    submit_study(owner, {"seed": [0, 1, 2]})
    leases.release_leases(*claim_batch_group(10))
    assert len(claim_batch_group(10)) == 3
    expire_leases()
    assert [[lease.lease_expiry_count for lease in claim_batch_group(10)] for _ in range(4)] == [
        [1],
        [1],
        [1],
        [],
    ]


def test_group_counts_as_one_claim_and_is_limited_to_worker_share(owner, create_user):
    for _ in range(2):
        heartbeat.record_heartbeat(uuid4(), list_learner_ids())
    submit_study(owner, {"seed": list(range(8))})
    other = create_user("other")
    other.submit_experiment(trials=1000, seed=100)
    TrialSet.objects.filter(seed=100).update(trial_seconds=10)
    assert len(claim_batch_group(10)) == 4
    assert claim_batch().owner_id == other.user.pk
    assert claim_batch(recent_user_ids=[owner.user.pk, other.user.pk]).owner_id == owner.user.pk


def test_claim_skips_trial_set_locked_by_concurrent_claim(transactional_db, owner):
    def claim_on_new_connection():
        connection.ensure_connection()
        heartbeat.configure_session(connection)
        try:
            return claim_batch()
        finally:
            connection.close()

    submit_study(owner, {"seed": [0, 1]})
    with ThreadPoolExecutor() as thread, transaction.atomic():
        seeds = [
            claim_batch().trial_set.seed,
            thread.submit(claim_on_new_connection).result().trial_set.seed,
        ]
    assert seeds == [0, 1]


@pytest.mark.parametrize("analyzed_state", ["idle", "busy"])
def test_worker_reads_few_rows_of_long_queue_and_history(owner, analyzed_state):
    def count_rows_read():
        cursor.execute("SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables")
        return cursor.fetchone()[0]

    with connection.cursor() as cursor:
        for state in ("idle", "busy"):
            submit_study(owner, {"seed": list(range(400))})
            if state == "idle":
                lifecycle.cancel_experiments(Experiment.objects.all())
            if state == analyzed_state:
                cursor.execute("ANALYZE")
        heartbeat.configure_session(connection)
        initial_count = count_rows_read()
        group = claim_batch_group(3)
        leases.renew_leases(group)
        assert all(map(run_lease, group))
        assert count_rows_read() - initial_count < 200


def test_group_commits_once(owner, monkeypatch):
    monkeypatch.setattr("agents.run.SLICE_SECONDS", 0)
    monkeypatch.setattr("workers.executors._STORE_INTERVAL_SECONDS", 3600)
    submit_study(owner, {"seed": [0, 1], "trials": [3 * TRIAL_BATCH_SIZE]})
    group = BatchGroupExecutor(*claim_batch_group(2))
    while group.leases:
        group.run_slice()
    (finished_at,) = set(Experiment.objects.values_list("finished_at", flat=True))
    assert finished_at
