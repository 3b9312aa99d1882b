import json

import numpy as np
import pytest

from agents.environments import analyse, describe_grid, resolve
from agents.environments.analysis import planning, random_walk
from tests.support.environments import get_outcome_distribution, resolve_maze


def analyze_builtin(name, horizon=1000, **options):
    return analyse(resolve({"name": name, **options}), horizon)


def build_table(transitions, n_states, **options):
    keys = ["state", "action", "next", "probability", "reward"]
    rows = [dict(zip(keys, row, strict=False)) for row in transitions]
    base = {"kind": "table", "states": n_states, "actions": 2, "start": [0], "transitions": rows}
    return resolve(base | options)


@pytest.mark.parametrize(
    ("name", "shortest", "masked", "unmasked"),
    [
        ("ring-8", 8, 78, 154),
        ("aliased-25", 25, 865, 1780),
        ("aliased-38", 38, 2156, 4388),
        ("sutton", 14, 660.5, 868.7),
    ],
)
def test_builtin_mazes_have_known_shortest_paths_and_random_walk_steps(
    name, shortest, masked, unmasked
):
    report = analyze_builtin(name)
    assert report["has_goal"]
    assert report["optimal_steps"] == report["fully_observed_steps"] == shortest
    assert report["random_walk_steps"] == pytest.approx(masked, abs=0.05)
    unmasked_steps = analyze_builtin(name, blocked_moves="stay")["random_walk_steps"]
    assert unmasked_steps == pytest.approx(unmasked, abs=0.05)
    assert report["inexact"] == []


def test_aliased_chain_has_conflict_among_three_actions():
    report = analyze_builtin("aliased-chain")
    assert (report["optimal_steps"], report["random_walk_steps"]) == (6, 24)
    (conflict,) = report["aliasing"]["conflicts"]
    assert conflict["observation"] == "alike"
    assert [(need["actions"], need["states"]) for need in conflict["needs"]] == [
        (["right"], ["0"]),
        (["down"], ["2"]),
        (["up"], ["4"]),
    ]


def test_aliased_states_with_common_optimal_action_do_not_conflict():
    assert analyse(resolve_maze("S....G"))["aliasing"]["observations"] == 0
    assert analyse(resolve_maze("S.G.S"))["aliasing"]["observations"] == 1
    assert analyze_builtin("aliased-25", sensor="position")["aliasing"]["conflicts"] == []


def test_slip_increases_optimal_mean_steps_but_not_shortest_path():
    # Right succeeds with probability 1 − 0.4 × 3/4, and every other move stays.
    report = analyse(resolve_maze("SG", slip=0.4, blocked_moves="stay"))
    assert report["optimal_steps"] == 1
    assert report["fully_observed_steps"] == pytest.approx(1 / 0.7)


def test_cheese_maze_sizes_and_conflicts():
    report = analyze_builtin("cheese")
    assert (report["states"], report["start_states"], report["optimal_steps"]) == (11, 10, 3.9)
    assert {conflict["observation"] for conflict in report["aliasing"]["conflicts"]} == {5, 10}


@pytest.mark.parametrize("length", [1, 10, 70])
def test_t_maze_uses_return_and_is_aliased_at_junction(length):
    report = analyze_builtin("t-maze", length=length)
    assert not report["has_goal"]
    assert (report["optimal_steps"], report["fully_observed_return"]) == (length + 1, 4)
    assert [conflict["observation"] for conflict in report["aliasing"]["conflicts"]] == ["junction"]
    assert analyze_builtin("t-maze", length, length=length)["fully_observed_return"] == 0


def test_load_unload_delivers_once_a_round_trip():
    report = analyze_builtin("load-unload", 100, length=6)
    assert report["fully_observed_return"] == 10
    assert report["optimal_steps"] is report["random_walk_steps"] is None
    assert [conflict["observation"] for conflict in report["aliasing"]["conflicts"]] == ["road"]


@pytest.mark.parametrize(
    ("cell", "utility"), [("(1, 1)", 0.705), ("(4, 1)", 0.388), ("(3, 3)", 0.918)]
)
def test_4x3_has_the_books_utilities(cell, utility):
    # The book also charges 0.04 for the cell that the agent starts in.
    best = analyze_builtin("4x3", start=[cell])["fully_observed_return"]
    assert best - 0.04 == pytest.approx(utility, abs=5e-4)


def test_tiger_outcomes_and_optimal_return():
    model = resolve({"name": "tiger"}).model
    assert get_outcome_distribution(model, 0, 0) == {
        (0, "hear-left", -1): 0.85,
        (0, "hear-right", -1): 0.15,
    }
    assert analyze_builtin("tiger", 50_000)["fully_observed_return"] == 500_000
    episodic = analyze_builtin("tiger", terminal_rewards=[10, -100])
    assert (episodic["has_goal"], episodic["fully_observed_return"]) == (False, 10)
    assert episodic["random_walk_steps"] == 1.5


def test_avoidable_dead_end_makes_only_random_walk_infinite():
    report = analyse(build_table([(0, 0, 1, 1, 1), (0, 1, 2), (2, 0, 2)], 3, terminal_states=[1]))
    assert (report["random_walk_steps"], report["fully_observed_steps"]) == (None, 1)
    assert report["inexact"] == []


def test_unavoidable_dead_end_has_no_finite_optimum():
    report = analyse(
        build_table([(0, 0, 1, 0.5, 1), (0, 0, 2, 0.5), (2, 0, 2)], 3, terminal_states=[1])
    )
    assert (report["optimal_steps"], report["fully_observed_steps"]) == (1, None)
    json.dumps(report, allow_nan=False)


def test_terminal_failure_is_not_a_goal():
    assert not analyse(build_table([(0, 0, 0, 1, 1), (0, 1, 1)], 2, terminal_states=[1]))[
        "has_goal"
    ]


@pytest.mark.parametrize(("length", "steps"), [(10, 2**11 - 2), (200, None)])
def test_random_walk_beyond_float_precision_is_null(length, steps):
    transitions = [row for state in range(length) for row in [(state, 0, state + 1), (state, 1, 0)]]
    report = analyse(build_table(transitions, length + 1, terminal_states=[length]))
    assert report["random_walk_steps"] == steps
    assert ("random_walk_steps" in report["inexact"]) == (steps is None)


def test_iterative_and_direct_solvers_agree(monkeypatch):
    targets = np.random.default_rng(0).integers(200, size=(200, 2)).tolist()
    rows = [(s, a, (s + 1) % 200 if a else targets[s][0]) for s in range(200) for a in range(2)]
    model = build_table(rows, 200, terminal_states=[199]).model
    factored = random_walk.compute_random_walk_steps(model)
    monkeypatch.setattr(random_walk, "MAX_FACTORIZATION_WORK", 0)
    assert factored > 10
    assert random_walk.compute_random_walk_steps(model) == pytest.approx(factored)


def test_bounds_remain_valid_when_budget_is_exhausted(monkeypatch):
    exact = analyze_builtin("aliased-25", slip=0.8)["fully_observed_steps"]
    monkeypatch.setattr(planning, "MAX_PLANNING_WORK", 100 * planning.SWEEP_OVERHEAD)
    loose = analyze_builtin("aliased-25", slip=0.8)
    assert 25 < loose["fully_observed_steps"] < exact
    assert "fully_observed_steps" in loose["inexact"]
    loose = analyze_builtin("load-unload", 8000)
    assert 1000 <= loose["fully_observed_return"] <= 1300
    assert "fully_observed_return" in loose["inexact"]


def test_analysis_size_is_bounded_for_large_maze():
    spec = {"kind": "generated_maze", "width": 151, "height": 151, "loops": 50, "sensor": "walls8"}
    report = analyse(resolve(spec))
    assert report["aliasing"]["states"] > 10_000
    assert len(json.dumps(report)) < 50_000


def test_describe_grid_lists_every_state():
    assert describe_grid(resolve_maze("#S\n#G")) == {
        "rows": 2,
        "columns": 2,
        "cells": [
            {"state": 0, "row": 0, "column": 1, "observation": 11, "start": True, "goal": False},
            {"state": 1, "row": 1, "column": 1, "observation": 14, "start": False, "goal": True},
        ],
    }
    assert describe_grid(resolve({"name": "tiger"})) is None
