"""Studies whose environments differ in units, defaults, validity or version."""

import numpy as np
import pytest

from agents.task import TrialResult
from tests.support.api import TINY_SPEC
from tests.support.results import store_trials
from tests.support.studies import (
    create_finished_study,
    get_field_errors,
    list_study_experiments,
    submit_study,
)

SHORT = {"trials": 40, "episodes": 4}
ALPHAS = [0.1, 0.2, 0.3]


def make_bandit(scale):
    transitions = [{"state": 0, "action": a, "next": 0, "reward": a * scale} for a in (0, 1)]
    return {"kind": "table", "states": 1, "actions": 2, "start": [0], "transitions": transitions}


def store_returns(experiment, mean, spread=0.0):
    """Every episode of trial i returns `mean` + `spread` or `mean` − `spread`, in turn."""
    results = [
        TrialResult(
            index,
            np.full(4, 10, np.int32),
            np.full(4, mean + spread * (-1) ** index),
            np.full(4, 2, np.uint8),
            np.ones((0, 4)),
            None,
        )
        for index in range(experiment.trials)
    ]
    store_trials(experiment, results)


def get_results(user, study):
    return user.get(f"studies/{study['id']}/results/").json()


def run_bandit_study(user, get_return, spread=0.0, **grid):
    """`get_return(task, variant)` is in units of the task's scale: 1, 2 or 10,000."""
    scales = [1, 2, 10_000]
    study = submit_study(
        user,
        base=SHORT | {"agent": {"algorithm": "complex_q"}, "max_steps": 10},
        grid={"environment": list(map(make_bandit, scales)), "agent.alpha": ALPHAS, **grid},
    )
    for experiment in list_study_experiments(study):
        scale = experiment.trial_set.max_reward
        mean = get_return(scales.index(scale), experiment.variant)
        store_returns(experiment, scale * mean, scale * spread)
    return get_results(user, study)


def test_no_task_dominates_the_ranking_by_its_units(owner):
    returns = {0.1: [9, 9, 5], 0.2: [5, 5, 1], 0.3: [1, 1, 9]}
    results = run_bandit_study(owner, lambda task, variant: returns[variant["agent.alpha"]][task])
    (ranking,) = results["families"]  # Although `reward_scale` resolves to three values.
    keys = ("name", "mean_rank", "relative_result", "mean")
    assert [[row[key] for key in keys] for row in ranking["rows"]] == [
        ["alpha=0.1", pytest.approx(4 / 3), pytest.approx(2.5 / 3), None],
        ["alpha=0.2", pytest.approx(7 / 3), pytest.approx(1 / 3), None],
        ["alpha=0.3", pytest.approx(7 / 3), pytest.approx(1 / 3), None],
    ]
    assert results["figure"] == "relative_result"
    levels = results["sensitivity"][0]["levels"]
    assert [level["mean"] for level in levels] == pytest.approx([2.5 / 3, 1 / 3, 1 / 3])


def test_a_lead_within_the_noise_is_no_win(owner):
    returns = {0.1: [8, 5.1, 5.1], 0.2: [5, 5, 5], 0.3: [2, 2, 2]}
    results = run_bandit_study(owner, lambda t, v: returns[v["agent.alpha"]][t], spread=1)
    assert [row["wins"] for row in results["families"][0]["rows"]] == [1, 0, 0]


def test_importance_is_measured_within_tasks(owner):
    def get_return(task, variant):  # The best alpha differs among the tasks.
        return 5 + 10 * variant["agent.alpha"] * (-1) ** task

    results = run_bandit_study(owner, get_return, **{"agent.traces": [1, 2]})
    importances = [(row["parameter"], row["importance"]) for row in results["sensitivity"]]
    assert importances == [
        ("agent.alpha", pytest.approx(1)),
        ("agent.traces", 0),
        ("environment", None),
    ]


def test_settings_match_across_tasks_whose_defaults_differ(owner):
    study = submit_study(
        owner,
        base=SHORT | {"agent": {"algorithm": "complex_q"}},
        variants={"default": {}, "fixed": {"agent.gamma": 0.95}},
        grid={"environment": [{"name": "tiger"}, {"name": "load-unload", "discount": 0.5}]},
    )
    resolved = [
        (experiment.spec["agent"]["gamma"], experiment.spec["max_steps"])
        for experiment in list_study_experiments(study)
    ]
    assert resolved == [(0.95, 180), (0.5, 14), (0.95, 180), (0.95, 14)]
    results = get_results(owner, study)
    assert not any("budgets" in warning for warning in results["warnings"])
    (ranking,) = results["families"]
    assert [(row["name"], len(row["experiments"])) for row in ranking["rows"]] == [
        ("default", 2),
        ("fixed", 2),
    ]


def test_a_study_can_skip_and_list_its_invalid_experiments(owner):
    spec = {
        "base": SHORT,
        "grid": {
            "agent.algorithm": ["episode_profit_sharing", "q_learning"],
            "environment.name": ["tiger", "t-maze"],
        },
    }
    assert (
        "skip_invalid" in get_field_errors(owner.post("studies/", spec))["base.agent.reward_offset"]
    )
    spec["skip_invalid"] = True
    study = submit_study(owner, **spec)
    assert [
        experiment.spec["agent"]["reward_offset"] for experiment in list_study_experiments(study)
    ] == [100, 0, 0]
    (skipped,) = study["skipped"]
    assert list(skipped["variant"].values()) == ["episode_profit_sharing", "t-maze"]
    assert skipped["reason"].startswith("agent.reward_offset: is required")
    assert owner.post("studies/preview/", spec).json()["skipped"] == [skipped]
    spec["base"] = SHORT | {"trials": 0}
    assert "base.trials" in get_field_errors(owner.post("studies/", spec))


@pytest.mark.parametrize(
    "spec",
    [
        {"base": TINY_SPEC | {"environment": {"name": "ours"}}, "grid": {"seed": [1, 2]}},
        {"grid": {"environment.name": ["ours", "ring-8"]}},
        {"variants": {"a": {"environment": {"name": "ours"}}, "b": {}}},
    ],
)
def test_a_stored_study_keeps_the_version_of_a_saved_environment(owner, spec):
    def list_trial_sets(study):
        return [experiment.trial_set_id for experiment in list_study_experiments(study)]

    maze = {"kind": "maze", "layout": "S.G"}
    owner.post("environments/", {"name": "ours", "environment": maze})
    first = submit_study(owner, **spec)
    edited = owner.patch("environments/ours/", {"environment": maze | {"layout": "S..G"}})
    assert edited.json()["version"] == 2
    assert list_trial_sets(submit_study(owner, **first["spec"])) == list_trial_sets(first)
    assert list_trial_sets(submit_study(owner, **spec)) != list_trial_sets(first)


def test_a_setting_that_is_drawn_twice_runs_once(owner):
    parameters = {"agent.alpha": {"choice": [0.1, 0.2]}, "agent.traces": {"integer": [1, 2]}}
    study = submit_study(owner, random={"draws": 50, "parameters": parameters})
    assert (
        len({experiment.trial_set_id for experiment in list_study_experiments(study)})
        == len(list_study_experiments(study))
        == 4
    )


@pytest.mark.parametrize(("succeeded_count", "expected_status"), [(1, 409), (2, 201)])
def test_a_winner_needs_a_rival_that_succeeded(owner, succeeded_count, expected_status):
    study = create_finished_study(
        owner,
        lambda variant: variant["agent.traces"] <= succeeded_count and 10,
        grid={"agent.traces": [1, 2, 3, 4]},
    )
    owner.post(f"studies/{study['id']}/cancel/")
    assert owner.post(f"studies/{study['id']}/rerun/").status_code == expected_status
