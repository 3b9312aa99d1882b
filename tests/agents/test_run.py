"""A trial is a pure function of its task and index, whatever runs beside it."""

from dataclasses import replace

import numpy as np
import pytest

from agents.engine import trial_batch
from agents.environments import BUILTIN_ENVIRONMENTS, compute_optimal_steps
from agents.learners import get_algorithms
from agents.learners.builtin.complex_q import ComplexQ
from agents.run import TRIAL_BATCH_SIZE, TrialRunner, run_trials
from agents.task import REACHED_GOAL, Evaluation
from tests.support.learners import PAPER_ALGORITHMS, TrialStepper, hash_result, make_task

NOISY = {"name": "ring-8", "slip": 0.1, "sensor_noise": 0.05, "moves": 8}
CORRIDOR = {"kind": "maze", "layout": "S..G"}


def hash_trials(task, indices, **options):
    return [hash_result(result, **options) for result in run_trials(task, indices)]


@pytest.mark.parametrize("algorithm", PAPER_ALGORITHMS)
@pytest.mark.parametrize("environment", ["ring-8", NOISY])
def test_batching_and_time_slices_do_not_change_results(algorithm, environment, monkeypatch):
    task = make_task(environment, algorithm, evaluation=Evaluation(every=7, episodes=2))
    batch_digests = hash_trials(task, range(20))
    assert len(set(batch_digests)) == 20
    assert [hash_trials(task, [index])[0] for index in range(20)] == batch_digests
    assert hash_trials(task, range(19, -1, -1)) == batch_digests[::-1]

    monkeypatch.setattr("agents.run.SLICE_SECONDS", 0)
    monkeypatch.setattr(trial_batch, "CALL_SECONDS", 0)  # Calls shrink to one step.
    monkeypatch.setattr(trial_batch, "MAX_REUSED_BLOCK_BYTES", 0)
    runner, results = TrialRunner(task), []
    for index in range(3):  # Each joins while the others are in flight.
        runner.add_trials([index])
        results += runner.run_time_slice()
    while runner.unfinished_count:
        results += runner.run_time_slice()
    assert {result.index: hash_result(result) for result in results} == dict(
        enumerate(batch_digests[:3])
    )


@pytest.mark.parametrize("algorithm", PAPER_ALGORITHMS)
@pytest.mark.parametrize("environment", ["ring-8", NOISY])
def test_plain_python_gives_the_same_bits_as_the_kernel(algorithm, environment, monkeypatch):
    growth = {"grow_every": 2, "grow_threshold": 5, "subgoal_epsilon": 0.2}
    agent = growth if algorithm == "hierarchical_complex_q" else {}
    task = make_task(
        environment, algorithm, 12, 60, evaluation=Evaluation(every=5, episodes=1), **agent
    )
    compiled = TrialStepper(task)
    monkeypatch.setattr(task.algorithm.learner, "compiled", False)
    plain = TrialStepper(task)
    for stepper in (compiled, plain):
        stepper.batch.run_steps(10**6)
    assert type(plain.learner) is task.algorithm.learner is not type(compiled.learner)
    assert hash_result(plain.trial.build_result(0)) == hash_result(compiled.trial.build_result(0))
    for name, learned in plain.learner.tables().items():
        assert learned.values.tobytes() == compiled.learner.tables()[name].values.tobytes()


def test_neighbouring_seeds_share_no_trial():
    tasks = [
        make_task("ring-8", "complex_q", episodes=10, seed=seed) for seed in (0, 1, 2, 2**53 - 1)
    ]
    assert len({digest for task in tasks for digest in hash_trials(task, range(100))}) == 400


@pytest.mark.parametrize("parameters", [{"subagents": 1, "grow_every": None}, {"subgoals": []}])
@pytest.mark.parametrize("environment", ["aliased-25", NOISY])
def test_one_subagent_is_complex_q(environment, parameters):
    flat = TrialStepper(make_task(environment, "complex_q", 100, 2000))
    chain = TrialStepper(make_task(environment, "hierarchical_complex_q", 100, 2000, **parameters))
    for stepper in (flat, chain):
        stepper.batch.run_steps(10**6)
    assert flat.trial.steps.tolist() == chain.trial.steps.tolist()
    assert flat.learner.q.tobytes() == chain.learner.q.tobytes()


@pytest.mark.parametrize("algorithm", PAPER_ALGORITHMS)
def test_longer_trial_starts_with_shorter_trial(algorithm):
    short = make_task("aliased-25", algorithm, 120)
    (first,), (second,) = run_trials(short, [4]), run_trials(replace(short, episodes=300), [4])
    assert first.steps.tolist() == second.steps[:120].tolist()


def test_time_slice_returns_during_endless_episode():
    runner = TrialRunner(make_task("tiger", "complex_q", episodes=1000, max_steps=10**9))
    runner.add_trials(range(TRIAL_BATCH_SIZE + 3))
    assert (runner.pending_count, runner.unfinished_count) == (
        TRIAL_BATCH_SIZE + 3,
        TRIAL_BATCH_SIZE + 3,
    )
    assert runner.run_time_slice() == []
    assert (runner.pending_count, runner.unfinished_count) == (3, TRIAL_BATCH_SIZE + 3)


def test_idle_runner_returns_no_results():
    assert TrialRunner(make_task("ring-8", "complex_q")).run_time_slice() == []


def test_episodes_record_returns_and_truncation():
    task = make_task(
        {**CORRIDOR, "step_reward": -1}, "complex_q", 200, 5, temperature=1e12, reward_offset=1
    )
    (result,) = run_trials(task, [0])
    outcomes = set(
        zip(result.steps.tolist(), result.returns.tolist(), result.truncated.tolist(), strict=True)
    )
    assert outcomes == {(3, 98, False), (5, 96, False), (5, -5, True)}
    assert (result.custom_metrics.shape, result.evaluation) == ((0, 200), None)


def test_without_terminal_states_no_episode_is_truncated():
    (result,) = run_trials(make_task("tiger", "complex_q", max_steps=20), [0])
    assert set(result.steps.tolist()) == {20}
    assert not result.truncated.any()


@pytest.mark.parametrize("algorithm", ["complex_q", "hierarchical_complex_q"])
@pytest.mark.parametrize("name", BUILTIN_ENVIRONMENTS)
def test_every_built_in_runs_with_a_history(name, algorithm):
    (result,) = run_trials(make_task(name, algorithm, history=2, reward_offset="auto"), [0])
    assert 1 <= result.steps.min() <= result.steps.max() <= 300


def test_history_resolves_aliasing_for_memoryless_learner():
    def compute_final_steps(history):
        task = make_task("aliased-chain", "profit_sharing", 300, 2000, history=history)
        return np.median([result.steps[-30:].mean() for result in run_trials(task, range(30))])

    assert compute_final_steps(3) < 20 < 200 < compute_final_steps(1)


@pytest.mark.parametrize("algorithm", PAPER_ALGORITHMS)
@pytest.mark.parametrize("environment", ["ring-8", NOISY])
def test_evaluation_changes_no_bit_of_training(algorithm, environment):
    growth = {"grow_every": 3, "grow_threshold": 4, "subgoal_epsilon": 0.2}
    task = make_task(environment, algorithm, **growth if algorithm in PAPER_ALGORITHMS[1:2] else {})
    evaluated = replace(task, evaluation=Evaluation(every=4, episodes=3))
    assert hash_trials(evaluated, range(9), with_evaluation=False) == hash_trials(task, range(9))


def test_evaluation_is_greedy_and_averages_its_episodes():
    evaluation = Evaluation(every=50, episodes=3)
    observed = {**CORRIDOR, "sensor": "position"}
    task = make_task(
        observed, "complex_q", 120, 300, 0, evaluation, temperature=1e12, phase_degrees=0
    )
    (result,) = run_trials(task, [0])
    assert result.steps[-20:].mean() > 5
    assert result.evaluation.tolist() == [[3, 3], [100, 100], [1, 1]]


def test_failed_or_truncated_evaluation_is_not_success():
    def run_evaluation(first_action_target):
        rows = [(0, first_action_target, 0), (1, "goal", 1), (2, "pit", 0)]
        table = {
            "kind": "table",
            "states": ["start", "goal", "pit"],
            "actions": 3,
            "start": ["start"],
            "terminal_states": ["goal", "pit"],
            "transitions": [
                {"state": "start", "action": a, "next": n, "reward": r} for a, n, r in rows
            ],
        }
        evaluation = Evaluation(every=1, episodes=2)
        # The starting weight swamps all credit, so the greedy action stays the first.
        task = make_task(
            table, "profit_sharing", 1, 9, 0, evaluation, initial_weight=1e12, decay=1e-30
        )
        return run_trials(task, [0])[0].evaluation.ravel().tolist()

    assert run_evaluation("pit") == [1, 0, 0]
    assert run_evaluation("start") == [9, 0, 0]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e308, 5e-324])
@pytest.mark.parametrize("environment", ["aliased-25", {"name": "aliased-25", "moves": 8}])
def test_out_of_range_values_never_select_masked_action(environment, value):
    stepper = TrialStepper(make_task(environment, "hierarchical_complex_q", 20, 2000, grow_every=1))
    stepper.learner.q[::6] = stepper.learner.hq[:, ::2] = value
    assert stepper.batch.run_steps(10**6)  # The trial loop would raise at a masked move.
    assert stepper.trial.steps.min() > 0


def test_decaying_values_never_give_subnormal_products():
    stepper = TrialStepper(
        make_task({"name": "ring-8", "goal_reward": 0}, "complex_q", 3000, gamma=0.5)
    )
    stepper.learner.q[:] = 1
    while not stepper.batch.run_steps(50):
        parts = np.abs(stepper.learner.q)
        assert parts[parts > 0].min() ** 2 > np.finfo(float).tiny
    assert parts.min() < 1e-130


@pytest.mark.parametrize("action", [-1, 0, 4])
@pytest.mark.parametrize("noise", [{}, {"slip": 0.2}, {"sensor_noise": 0.2}])
def test_invalid_action_raises(action, noise, monkeypatch):
    monkeypatch.setattr(ComplexQ, "compiled", False)
    monkeypatch.setattr(ComplexQ, "act", lambda *_: action)
    with pytest.raises(ValueError, match="not allowed"):
        run_trials(make_task({**CORRIDOR, **noise}, "complex_q"), [0])


def test_subagents_column_grows_up_to_max_subagents():
    (result,) = run_trials(
        make_task(
            "aliased-25", PAPER_ALGORITHMS[1], 9, grow_every=3, grow_threshold=1, max_subagents=13
        ),
        [0],
    )
    assert get_algorithms()[PAPER_ALGORITHMS[1]].columns == ("subagents",)
    assert result.custom_metrics.tolist() == [[12] * 3 + [13] * 6]


def test_one_terminal_state_can_be_entered_by_winning_and_by_losing():
    rows = [(0, 0, 1, 0), (0, 1, 2, -1), (1, 0, 2, 1), (1, 1, 2, -1)]
    table = {"kind": "table", "states": 3, "actions": 2, "start": [0], "terminal_states": [2]}
    table["transitions"] = [
        dict(zip(("state", "action", "next", "reward"), row, strict=True)) for row in rows
    ]
    task = make_task(table, "random", 100, evaluation=Evaluation(every=1, episodes=1))
    (result,) = run_trials(task, [0])
    assert compute_optimal_steps(task.environment.model) == 2
    assert set(result.returns) == {-1, 1}
    assert np.array_equal(result.termination_reasons == REACHED_GOAL, result.returns == 1)
    assert np.array_equal(result.evaluation[2], result.evaluation[1] == 1)
