"""The default intervals, as the API returns them, against each metric's range."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from experiments.models import Experiment
from experiments.results.analysis import scales
from experiments.statistics import robust
from tests.support.results import make_trial_results, store_constant_trials, store_experiment

REWARDS = st.tuples(st.integers(-9, 9), st.integers(-9, 9)).map(sorted).map(tuple)


def test_few_trials_stay_within_the_range(owner, create_client):
    changes = {"environment": {"name": "aliased-25"}, "max_steps": 900}
    stored = create_client(store_constant_trials(owner, [25, 29, 840], **changes))
    assert stored.get_json("summary/", interval="t")["final_steps"]["low"] < 0
    final = stored.get_json()["summary"]["final_steps"]
    assert (final["low"], final["high"]) == (25, 900)
    curve = stored.get_json("curve/", iqm=True)
    assert (curve["interval"], curve["low"], curve["high"]) == ("robust", [25], [900])
    assert 25 <= curve["iqm_low"][0] < curve["iqm"][0] < curve["iqm_high"][0] <= 900
    other = store_constant_trials(owner, [30, 890], seed=1, **changes)
    (pair,) = owner.get("compare/", ids=f"{stored.experiment.pk},{other.pk}").json()["pairs"]
    assert (pair["low"], pair["high"]) == (25 - 900, 900 - 25)


def test_equal_trials_allow_for_a_failure_at_the_untrained_value(owner, create_client):
    results = make_trial_results(30, 20)
    for trial in results:
        trial.steps[:] = [300 + trial.index, *[12] * 19]
        trial.returns[:], trial.termination_reasons[:] = 100, 0
    stored = create_client(store_experiment(owner, results))
    summary, rate = stored.get_json()["summary"], 1 - 0.025 ** (1 / 30)
    for statistic, expected in {
        "final_steps": (12 - rate * (12 - 8), 12 + rate * (314.5 - 12)),
        "final_return": (100 * (1 - rate), 100),
        "final_success_rate": (1 - rate, 1),
    }.items():
        assert (summary[statistic]["low"], summary[statistic]["high"]) == pytest.approx(expected)
        curve = stored.get_json("curve/", metric=statistic.removeprefix("final_"), smooth=3)
        assert (curve["low"][-1], curve["high"][-1]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        (
            {"name": "ring-8", "discount": 0.5},
            {
                "steps": (8, 40),
                "return": (0, 100),
                "discounted_return": (0, 100 / 2**7),
                "reward_per_step": (0, 12.5),
                "success_rate": (0, 1),
            },
        ),
        (
            {"name": "tiger", "discount": 0.5},
            {
                "steps": (40, 40),
                "return": (-4000, 400),
                "discounted_return": (-200, 20),
                "reward_per_step": (-100, 10),
                "success_rate": (0, 0),
            },
        ),
        ({"name": "t-maze", "length": 2}, {"return": (-4, 4), "success_rate": (0, 1)}),
    ],
)
def test_every_interval_of_a_run_is_within_its_range(owner, create_client, environment, expected):
    evaluation = {"every": 5, "episodes": 2}
    budget = {"trials": 2, "episodes": 10, "max_steps": 40, "evaluation": evaluation}
    document = owner.run_experiment(
        environment=environment, agent={"algorithm": "random"}, **budget
    )
    stored = create_client(Experiment.objects.get(pk=document["id"]))
    for metric, (minimum, maximum) in expected.items():
        assert scales.read_scale(stored.experiment, f"final_{metric}")[:2] == pytest.approx(
            (minimum, maximum)
        )
        for name in [metric, *([f"evaluation_{metric}"] * (metric != "reward_per_step"))]:
            final = document["summary"][f"final_{name}"]
            curve = stored.get_json("curve/", metric=name, iqm=True)
            bounds = [[final["low"]], [final["high"]]]
            bounds = np.concatenate(
                bounds + [curve[key] for key in curve if key.endswith(("low", "high"))]
            )
            assert minimum - 1e-6 <= bounds.min() <= bounds.max() <= maximum + 1e-6, name


def test_counts_can_be_compared(owner):
    ids = ",".join(
        str(store_experiment(owner, make_trial_results(5, 9, seed), seed=seed).pk)
        for seed in (0, 1)
    )
    for metric, minimum, maximum in [("truncated_episodes", 0, 9), ("total_steps", 72, 450_000)]:
        for row in owner.get("compare/", ids=ids, metric=metric).json()["experiments"]:
            assert minimum <= row["low"] < row["mean"] < row["high"] <= maximum


@settings(derandomize=True, deadline=None, max_examples=100)
@given(REWARDS, REWARDS, st.sampled_from([0.0, 0.3, 0.9, 1.0]), st.integers(1, 12))
def test_range_of_a_return_equals_that_over_all_lengths(nonterminal, terminal, discount, max_steps):
    weights = discount ** np.arange(max_steps)
    returns = [reward * weights.sum() for reward in nonterminal] + [
        reward * weights[:index].sum() + last_reward * weights[index]
        for reward in nonterminal
        for last_reward in terminal
        for index in range(max_steps)
    ]
    limits = scales.EpisodeLimits(1, max_steps, discount, False, nonterminal, terminal)
    scale = scales.get_static_scale(limits, "discounted_return")
    assert scale[:2] == pytest.approx((min(returns), max(returns)), abs=1e-9)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.integers(0, 100), min_size=2, max_size=40), st.integers(0, 100))
def test_negating_a_statistic_mirrors_its_intervals(values, failure):
    sorted_values = np.sort(np.array(values, float))
    for estimate in (robust.estimate_mean, robust.estimate_interquartile_mean):
        center, low, high = estimate(sorted_values, robust.Scale(0, 100, 0, failure))
        mirrored = estimate(-sorted_values[::-1], robust.Scale(-100, 0, 0, -failure))
        assert 0 <= low <= center <= high <= 100
        assert mirrored == pytest.approx((-center, -high, -low), abs=1e-9)
