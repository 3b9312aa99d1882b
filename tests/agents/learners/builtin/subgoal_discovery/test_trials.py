"""Whole trials, compiled."""

import json
from dataclasses import replace

import numpy as np
import pytest

from agents.environments import BUILTIN_ENVIRONMENTS, compute_optimal_steps, resolve
from agents.learners import parse_agent
from agents.learners.builtin.subgoal_discovery import SubgoalDiscovery
from agents.run import Replay, run_trials
from agents.task import Evaluation, Task


def make_task(environment, episodes=4000, max_steps=5000, **parameters):
    agent = parse_agent({"algorithm": "subgoal_discovery", **parameters})
    return Task(resolve(environment), agent, episodes, max_steps, seed=0)


def make_maze(loops=2, **options):
    sizes = {"width": 13, "height": 11, "path_length": 38}
    return {"kind": "generated_maze", "seed": 7000 + loops, "loops": loops, **sizes, **options}


def compute_optimality_ratios(task, trial_count=8):
    finals = [result.steps[-400:].mean() for result in run_trials(task, range(trial_count))]
    return np.array(finals) / compute_optimal_steps(task.environment.model)


@pytest.mark.parametrize("loops", range(5))
def test_final_steps_are_near_optimal(loops):
    assert (
        compute_optimality_ratios(make_task(make_maze(loops)), trial_count=10) <= 1.1
    ).sum() >= 9


@pytest.mark.parametrize(
    "options",
    [
        {"slip": 0.05},
        {"starts": 4, "min_path_length": 10},
        {"blocked_moves": "stay"},
        {"step_reward": -1, "goal_reward": 0},
    ],
)
def test_near_optimal_on_maze_variants(options):
    assert compute_optimality_ratios(make_task(make_maze(**options))).mean() < 1.25


def test_learns_round_trip_that_resembles_detour():
    results = run_trials(make_task({"name": "load-unload"}, episodes=2000, max_steps=200), range(4))
    assert [result.returns[-1] for result in results] == [25] * 4  # A delivery every 8 steps.


def test_chooses_among_many_actions():
    """A lock opens after one right action of 11 in each of three look-alike states."""
    transitions = [
        {"state": state, "action": action, "next": state + 1 if action == correct_action else 0}
        for state, correct_action in enumerate([10, 3, 6])
        for action in range(11)
    ]
    lock = {
        "kind": "table",
        **{"states": 4, "actions": 11, "observations": 1, "start": [0], "terminal_states": [3]},
        "transitions": transitions,
        "emissions": [{"state": state, "observation": 0} for state in range(4)],
    }
    assert np.median(compute_optimality_ratios(make_task(lock))) == 1


@pytest.mark.parametrize("name", BUILTIN_ENVIRONMENTS)
@pytest.mark.parametrize("limits", [{}, {"max_subagents": 2, "walk_memory": 5}])
def test_compiled_trials_equal_plain_python_where_every_index_is_checked(name, limits, monkeypatch):
    short = make_task({"name": name}, episodes=8, max_steps=60, **limits)
    assert_same_uncompiled(replace(short, evaluation=Evaluation(every=4, episodes=1)), monkeypatch)


def test_compiled_trials_equal_plain_python_with_slip_and_full_pool(monkeypatch):
    slippery = make_task({"name": "ring-8", "slip": 0.2}, 80, 100, max_subagents=5, trust=1)
    assert_same_uncompiled(slippery, monkeypatch)


def assert_same_uncompiled(task, monkeypatch):
    compiled = run_trials(task, range(3))[2]
    monkeypatch.setattr(SubgoalDiscovery, "compiled", False)
    np.testing.assert_equal(vars(run_trials(task, [2])[0]), vars(compiled))
    assert compiled.custom_metrics.max() <= task.agent.max_subagents


def test_evaluation_does_not_explore_and_changes_no_training():
    training = make_task(make_maze(0), episodes=200)
    (plain,) = run_trials(training, [0])
    (evaluated,) = run_trials(replace(training, evaluation=Evaluation(every=10, episodes=3)), [0])
    assert (plain.steps == evaluated.steps).all()
    assert evaluated.evaluation[0, -1] == 38 < plain.steps[-20:].mean()


def run_replay(task, episode):
    replay = Replay(task, 0, episode)
    while (replay_result := replay.run_time_slice()) is None:
        pass
    return json.loads(json.dumps(replay_result, allow_nan=False))


def test_replay_reports_exploration_and_later_hand_overs():
    learned = make_task({"name": "aliased-38"})
    assert {step["subagent"] for step in run_replay(learned, 0)["trajectory"]} == {None}

    last = run_replay(learned, 3999)
    assert last["steps"] == 38
    hand_overs = [[step["next_observation"]] for step in last["trajectory"] if step["hand_over"]]
    assert hand_overs == last["subgoals"] != []
    for step in last["trajectory"]:
        values = np.array(step["q"])
        fits = np.where(values.any(axis=1), values @ step["reference"], -np.inf)
        assert step["action"] == fits.argmax()
