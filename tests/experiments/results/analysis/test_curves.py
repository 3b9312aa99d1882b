import dataclasses

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from experiments.models import Experiment, Trial
from experiments.results.analysis import caching, curves
from experiments.results.storage import trial_reader
from tests.support.results import (
    make_trial_results,
    store_constant_trials,
    store_experiment,
    store_trials,
)


def assert_mean_and_median(curve, matrix, confidence=0.95):
    half_width = stats.t.ppf((1 + confidence) / 2, len(matrix) - 1) * stats.sem(matrix)
    assert_allclose(curve["mean"], matrix.mean(0), rtol=1e-12)
    assert_allclose(curve["low"], matrix.mean(0) - half_width, rtol=1e-10)
    assert_allclose(curve["high"], matrix.mean(0) + half_width, rtol=1e-10)
    assert_allclose(curve["median"], np.median(matrix, axis=0), rtol=1e-12)


@pytest.mark.usefixtures("_chunk_sizes")
def test_every_metric_equals_numpy_on_the_export(stored):
    matrices = {name: stored.get_matrix(name) for name in ("steps", "return", "subagents")}
    matrices["reward_per_step"] = matrices["return"] / matrices["steps"]
    for name in ("evaluation_steps", "evaluation_return"):
        matrices[name] = stored.get_matrix(name, table="evaluations")
    for metric, matrix in matrices.items():
        curve = stored.get_json(
            "curve/", metric=metric, interval="t", iqm="true", quantiles="0,0.1,0.75,1"
        )
        assert_mean_and_median(curve, matrix)
        assert_allclose(curve["iqm"], stats.trim_mean(matrix, 0.25), rtol=1e-12)
        for level, values in curve["quantiles"].items():
            assert_allclose(values, np.quantile(matrix, float(level), axis=0), rtol=1e-12)
        assert (curve["trials"], len(curve["quantiles"])) == (23, 4)
        assert curve["episode"] == ([9, 19, 29, 39] if "eval" in metric else list(range(45)))
    assert_array_equal(stored.get_json("curve/")["mean"], matrices["steps"].mean(0))


@pytest.mark.parametrize("max_steps", [4, 1000])
def test_success_is_reaching_the_goal_in_training_as_in_evaluation(owner, create_client, max_steps):
    document = owner.run_experiment(
        environment={"name": "t-maze", "length": 2, "blocked_reward": 0},
        agent={"algorithm": "random"},
        episodes=400,
        max_steps=max_steps,
        evaluation={"every": 1, "episodes": 1},
    )
    maze = create_client(Experiment.objects.get(pk=document["id"]))
    is_success = maze.get_matrix("return") == 4
    assert 0 < is_success.mean() < 0.6 * (1 - maze.get_matrix("truncated").mean())
    assert_array_equal(maze.get_matrix("success", columns="trial,episode,success"), is_success)
    assert_allclose(maze.get_json("curve/", metric="success_rate")["mean"], is_success.mean(0))
    assert document["summary"]["final_success_rate"]["mean"] == pytest.approx(
        is_success[:, -40:].mean()
    )
    evaluated = maze.get_json("curve/", metric="evaluation_success_rate")["mean"]
    assert np.mean(evaluated) == pytest.approx(is_success.mean(), abs=0.05)


def test_wilsons_interval_replaces_students_for_the_success_rate(stored):
    successes = (1 - stored.get_matrix("truncated")).sum(0).astype(int)
    curve = stored.get_json("curve/", metric="success_rate", interval="t")
    expected = [stats.binomtest(count, 23).proportion_ci(method="wilson") for count in successes]
    assert 0 < successes[0] < 23
    assert curve["interval"] == "wilson"
    assert_allclose(curve["mean"], successes / 23)
    assert_allclose(np.transpose([curve["low"], curve["high"]]), expected)
    assert (
        max(stored.get_json("curve/", metric="success_rate", smooth=3, interval="t")["high"]) == 1
    )


@pytest.mark.usefixtures("_chunk_sizes")
def test_each_trial_is_smoothed_then_sliced_then_binned(stored):
    smooth = (
        pd.DataFrame(stored.get_matrix("steps").T).rolling(7, min_periods=1).mean().to_numpy().T
    )
    curve = stored.get_json("curve/", smooth=7, confidence=0.9, interval="t")
    assert_mean_and_median(curve, smooth, 0.9)
    curve = stored.get_json(
        "curve/", smooth=7, episodes="10-32", bins=5, singles="2,20-", interval="t"
    )
    binned = np.transpose(
        [smooth[:, start : min(start + 5, 33)].mean(1) for start in range(10, 33, 5)]
    )
    assert (curve["episode"], curve["bin_width"]) == ([10, 15, 20, 25, 30], 5)
    assert_mean_and_median(curve, binned)
    assert list(curve["singles"]) == ["2", "20", "21", "22"]
    assert_allclose(list(curve["singles"].values()), binned[[2, 20, 21, 22]])


def test_one_trial_has_no_interval_and_none_has_no_points(owner, create_client):
    curve = create_client(store_constant_trials(owner, [7], episodes=2)).get_json("curve/", iqm=1)
    assert (curve["mean"], curve["median"], curve["iqm"]) == ([7, 7],) * 3
    assert curve["low"] == curve["high"] == curve["iqm_low"] == [None, None]
    empty = owner.get(f"experiments/{owner.submit_experiment()['id']}/curve/", singles="0-3").json()
    assert (empty["trials"], empty["episode"], empty["mean"], empty["low"]) == (0, [], [], [])


def test_a_curve_follows_the_completed_trials_and_is_computed_once(
    owner, create_client, monkeypatch
):
    results = make_trial_results(6, 10)
    running = create_client(store_experiment(owner, results[:2], trials=5))
    assert running.get_json("curve/")["trials"] == 2
    store_trials(running.experiment, results[2:])
    curve = running.get_json("curve/", interval="t")
    assert_mean_and_median(curve, np.array([result.steps for result in results[:5]]))
    monkeypatch.delattr(trial_reader, "read_series")
    assert running.get_json("curve/", interval="t") == curve


def test_precomputed_curve_is_identical_and_reads_no_trials(
    stored, monkeypatch, django_capture_on_commit_callbacks
):
    expected = stored.get_json("curve/", metric="steps")
    monkeypatch.setattr(curves, "_PRECOMPUTED_SIZES", range(10**6))
    monkeypatch.setattr(curves, "_MIN_PRECOMPUTED_TRIALS", 1)
    with django_capture_on_commit_callbacks(execute=True):
        curves.precompute_curve_on_commit(stored.experiment)
        curves.precompute_curve_on_commit(stored.experiment)
    caching.response_cache.clear()
    assert stored.get_json("curve/", interval="t")["high"] != expected["high"]
    for other in ({"metric": "return"}, {"smooth": 2}, {"confidence": 0.9}, {"episodes": "1-"}):
        assert stored.get_json("curve/", **other)["low"] != expected["low"]
    points = len(expected["episode"])
    assert stored.get_json("curve/", bins=points - 1)["bin_width"] == 2
    Trial.objects.all().delete()
    assert (
        stored.get_json("curve/")
        == stored.get_json("curve/", metric="steps", bins=points)
        == expected
    )


def test_cached_curves_count_toward_cache_size(stored):
    caching.response_cache.clear()
    stored.get_json("curve/", singles="0-")
    assert caching.response_cache.currsize > 23 * 45 * 8


def test_default_metric_is_return_without_goal(owner, create_client):
    tiger = create_client(
        store_constant_trials(owner, [3, 5], environment={"name": "tiger", "discount": 1})
    )
    curve = tiger.get_json("curve/")
    assert (curve["metric"], curve["mean"]) == ("return", [-4])


def test_non_finite_custom_metric_is_null_only_at_its_points(owner, create_client):
    results = make_trial_results(3, 5)
    results[1] = dataclasses.replace(
        results[1], custom_metrics=np.array([[1, np.nan, 1, 1, np.inf]])
    )
    client = create_client(store_experiment(owner, results))
    curve = client.get_json("curve/", metric="subagents", smooth=2)
    assert [value is None for value in curve["mean"]] == [False, True, True, False, True]
    assert [value is None for value in curve["median"]] == [False, True, True, False, True]
    assert client.get_json()["summary"]["final_own"]["subagents"]["mean"] is None
    assert client.get_json("summary/", metric="subagents")["distribution"]["values"][1] is None


def test_invalid_params_name_their_field(stored, monkeypatch):
    for field, values in {
        "metric": ["step", ""],
        "episodes": ["5-2", "45", "-3", "a", "", "1,,2"],
        "smooth": [0, "nan"],
        "bins": [0, 1.5],
        "confidence": [1, 95],
        "singles": ["23"],
        "colour": ["red"],
    }.items():
        assert {stored.get_error_field("curve/", **{field: value}) for value in values} == {field}
    assert stored.get_error_field("curve/", quantiles="0.5,2") == "quantiles.1"
    monkeypatch.setattr(curves, "MAX_CURVE_VALUES", 45 * 5)
    assert stored.get_error_field("curve/", iqm=True) == "bins"
