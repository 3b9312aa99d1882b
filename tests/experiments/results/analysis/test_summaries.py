import numpy as np
import pandas as pd
import pytest
from scipy import stats

from experiments.models import Experiment, TrialSet
from experiments.results.analysis import trial_statistics
from experiments.results.analysis.summaries import compute_summary_fields
from experiments.statistics.robust import Scale
from tests.support.results import store_constant_trials


def approx_estimate(values):
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    return pytest.approx(
        {
            "mean": values.mean(),
            "median": np.median(values),
            "low": low,
            "high": high,
            "iqm": stats.trim_mean(values, 0.25),
            "std": values.std(ddof=1),
        },
        rel=1e-11,
    )


def test_the_summary_equals_numpy_on_the_export(stored):
    summary = stored.get_json("summary/", interval="t")
    steps, returns = stored.get_matrix("steps"), stored.get_matrix("return")
    evaluated = stored.get_matrix("evaluation_steps", table="evaluations")
    assert summary["final_steps"] == approx_estimate(steps[:, -5:].mean(1))
    assert summary["final_return"] == approx_estimate(returns[:, -5:].mean(1))
    assert summary["auc_steps"] == approx_estimate(steps.mean(1))
    assert summary["auc_return"] == approx_estimate(returns.mean(1))
    assert summary["final_evaluation_steps"] == approx_estimate(evaluated[:, -1])
    assert summary["final_own"]["subagents"] == approx_estimate(
        stored.get_matrix("subagents")[:, -5:].mean(1)
    )
    assert (summary["total_steps"], summary["headline"]) == (steps.sum(), "final_steps")
    assert summary["truncated_episodes"] == stored.get_matrix("truncated").sum() > 0
    assert stored.get_json("summary/").items() >= stored.get_json()["summary"].items()


def test_near_optimal_share(owner, create_client):
    stored = create_client(
        store_constant_trials(owner, [25, 27, 28, 50], environment={"name": "aliased-25"})
    )
    near = stored.get_json()["summary"]["near_optimal"]
    assert (near["limit"], near["trials"], near["share"]) == (27.5, 2, 0.5)
    assert (near["low"], near["high"]) == pytest.approx(stats.binomtest(2, 4).proportion_ci())
    near = stored.get_json("summary/", interval="t")["near_optimal"]
    wilson = stats.binomtest(2, 4).proportion_ci(method="wilson")
    assert (near["low"], near["high"]) == pytest.approx(wilson)
    for margin, trials in [(0, 1), (0.12, 3), (1, 4)]:
        assert stored.get_json("summary/", margin=margin)["near_optimal"]["trials"] == trials


def test_explicit_optimum_without_goal(owner, create_client):
    stored = create_client(
        store_constant_trials(owner, [10, 11, 12], environment={"name": "tiger", "discount": 1})
    )
    default_summary = stored.get_json("summary/")
    assert (
        default_summary["headline"] == default_summary["distribution"]["figure"] == "final_return"
    )
    assert default_summary["near_optimal"] is default_summary["until_threshold"] is None
    summary = stored.get_json("summary/", optimum=-10)
    assert summary["near_optimal"]["trials"] == summary["until_threshold"]["reached"] == 2


@pytest.mark.usefixtures("_chunk_sizes")
def test_trials_that_never_reach_the_threshold_are_counted(stored):
    is_reached = pd.DataFrame(stored.get_matrix("steps").T).rolling(4).mean() <= 40
    expected = np.where(is_reached.any(), is_reached.idxmax() + 1, np.inf)
    time_to_threshold = stored.get_json("summary/", threshold=40, window=4, interval="t")[
        "until_threshold"
    ]
    assert time_to_threshold["episodes"] == [
        None if np.isinf(count) else count for count in expected
    ]
    assert time_to_threshold["never"] == np.isinf(expected).sum() > 0
    assert time_to_threshold["median"] == np.median(expected)
    assert time_to_threshold["capped"] == approx_estimate(np.minimum(expected, 45))
    unreached = stored.get_json("summary/", threshold=1)["until_threshold"]
    assert (unreached["reached"], unreached["median"], unreached["capped"]["mean"]) == (0, None, 45)
    first = stored.get_json("summary/", metric="evaluation_success_rate", threshold=0)[
        "until_threshold"
    ]
    assert first["median"] == 10


def test_the_distribution_of_finals(stored):
    finals = stored.get_matrix("steps")[:, -5:].mean(1)
    distribution = stored.get_json("summary/", bins=6)["distribution"]
    counts, edges = np.histogram(finals, 6)
    assert (distribution["counts"], distribution["edges"]) == (counts.tolist(), edges.tolist())
    median = stats.quantile_test(finals).confidence_interval()
    assert (distribution["median_low"], distribution["median_high"]) == median
    assert distribution["values"] == finals.tolist()
    assert distribution["quantiles"]["0.95"] == pytest.approx(np.quantile(finals, 0.95))


def test_bootstrap_interval_follows_skew(owner, create_client):
    stored = create_client(store_constant_trials(owner, [*range(25, 50), 300, 400, 900]))
    estimate = stored.get_json("summary/", interval="bootstrap")["final_steps"]
    assert estimate["high"] - estimate["mean"] > 1.5 * (estimate["mean"] - estimate["low"]) > 0


def test_single_trial_no_trials_and_invalid_params(owner, create_client):
    client = create_client(store_constant_trials(owner, [9]))
    for interval in ("robust", "t", "bootstrap"):
        summary = client.get_json("summary/", interval=interval)
        assert summary["final_steps"]["mean"] == 9
        assert summary["final_steps"]["low"] is summary["near_optimal"]["high"] is None
    assert client.get_error_field("summary/", window=2) == "window"
    assert client.get_error_field("summary/", margin=-1) == "margin"
    assert owner.get(f"experiments/{owner.submit_experiment()['id']}/summary/").status_code == 409


@pytest.mark.parametrize("trials", [1, 2, 7, 33, 129, 4999])
def test_batched_summaries_are_bitwise_equal(trials):
    sets = [
        TrialSet(
            episodes=1,
            own_columns=["hunch"],
            primary_metric="steps",
            has_goal=True,
            target_steps=optimum,
        )
        for optimum in (1.0, None, 3.0)
    ]
    experiments = [Experiment(trial_set=trial_set, completed=trials) for trial_set in sets]
    rng = np.random.default_rng(trials)
    samples = {
        name: rng.lognormal(size=(3, trials)) for name in trial_statistics.list_statistics(sets[0])
    }
    samples["final_hunch"][1, 0] = np.nan
    failures = rng.lognormal(size=(len(samples), 3))
    scale = Scale(0 * failures, 50 + failures, 0 * failures, failures)
    per_trial = {name: values.ravel() for name, values in samples.items()}
    batched = compute_summary_fields(experiments, per_trial, scale)
    for index, experiment in enumerate(experiments):
        single = {name: values[index] for name, values in samples.items()}
        single_scale = Scale(*(field[:, [index]] for field in scale))
        assert compute_summary_fields([experiment], single, single_scale) == [batched[index]]
    assert batched[1]["near_optimal"] is batched[1]["final_own"]["hunch"]["mean"] is None
