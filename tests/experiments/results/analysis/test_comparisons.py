import numpy as np
import pytest
from scipy import stats

from tests.support.results import make_trial_results, store_constant_trials, store_experiment

RNG = np.random.default_rng(1)
SHORT, LONG, MEDIUM = (RNG.integers(low, low + 20, 30) for low in (20, 32, 21))


def get_comparison(user, *experiments, **query):
    response = user.get(
        "compare/", ids=",".join(str(experiment.pk) for experiment in experiments), **query
    )
    assert response.status_code == 200, response.content
    return response.json()


def get_single_pair(user, *experiments, **query):
    (pair,) = get_comparison(user, *experiments, **query)["pairs"]
    return pair


def assert_matches(pair, expected):
    assert pair["p_value"] == pytest.approx(expected.pvalue, rel=1e-9)
    assert (pair["low"], pair["high"]) == pytest.approx(expected.confidence_interval())


def test_shared_seed_uses_paired_test(owner):
    a, b = (
        store_constant_trials(owner, LONG[:25], name="slow"),
        store_constant_trials(owner, SHORT[:25], name="quick"),
    )
    pair = get_single_pair(owner, a, b, interval="t")
    assert_matches(pair, stats.ttest_rel(LONG[:25], SHORT[:25]))
    assert (pair["test"], pair["trials_a"], pair["better"]) == ("paired t", 25, b.pk)
    assert pair["sentence"].startswith(
        f"#{b.pk} (quick) is better than #{a.pk} (slow) in final steps: {SHORT[:25].mean():.4g} "
        f"against {LONG[:25].mean():.4g}, a difference of {-pair['difference']:.4g} "
        f"(95% interval {-pair['high']:.4g} to {-pair['low']:.4g}; paired t test, p < 0.0001)."
    )
    robust = get_single_pair(owner, a, b)
    assert robust["low"] < pair["low"] < pair["high"] < robust["high"]
    assert pair["p_value"] < robust["p_value"] < 0.05
    assert "robust paired t test" in robust["sentence"]


def test_unequal_sizes_on_one_seed_use_every_trial(owner):
    large_sample = np.random.default_rng(2).integers(100, 140, 200)
    comparison = get_comparison(
        owner, store_constant_trials(owner, SHORT[:5]), store_constant_trials(owner, large_sample)
    )
    (pair,) = comparison["pairs"]
    assert (pair["paired"], pair["trials_a"], pair["trials_b"]) == (True, 5, 200)
    assert [pair["mean_a"], pair["mean_b"]] == [row["mean"] for row in comparison["experiments"]]
    assert pair["difference"] == pytest.approx(SHORT[:5].mean() - large_sample.mean())
    assert f"{SHORT[:5].mean():.4g} against {large_sample.mean():.4g}" in pair["sentence"]


def test_conclusion_warns_of_unobserved_failures(owner):
    results = [make_trial_results(30, 50, seed, final_steps=12) for seed in (0, 1)]
    for steps, trials in zip((10, 12), results, strict=True):
        for trial in trials:
            trial.steps[1:] = steps
    pair = get_single_pair(owner, *(store_experiment(owner, trials) for trials in results))
    assert (pair["difference"], pair["significant"]) == (-2, True)
    assert pair["low"] < -2 < 0 < pair["high"]
    assert "failures that neither sample contains" in pair["sentence"]


def test_different_seeds_use_welch_test_and_holm_correction(owner):
    samples = [SHORT, LONG[:12], MEDIUM]
    experiments = [
        store_constant_trials(owner, sample, seed=seed) for seed, sample in enumerate(samples)
    ]
    comparison = get_comparison(owner, *experiments, interval="t")
    for pair, (i, j) in zip(comparison["pairs"], [(0, 1), (0, 2), (1, 2)], strict=True):
        assert (pair["a"], pair["b"], pair["test"]) == (
            experiments[i].pk,
            experiments[j].pk,
            "Welch's t",
        )
        assert_matches(pair, stats.ttest_ind(samples[i], samples[j], equal_var=False))
        wins = stats.mannwhitneyu(samples[j], samples[i]).statistic
        probability = wins / len(samples[i]) / len(samples[j])
        assert pair["probability_of_improvement"] == pytest.approx(probability)
    by_p = sorted(comparison["pairs"], key=lambda pair: pair["p_value"])
    assert [pair["p_adjusted"] / pair["p_value"] for pair in by_p] == pytest.approx([3, 2, 1])
    inconclusive = comparison["pairs"][1]
    assert (inconclusive["significant"], inconclusive["better"]) == (False, None)
    assert inconclusive["trials_needed"] > 30
    assert f"about {inconclusive['trials_needed']:,} trials" in inconclusive["sentence"]
    assert comparison["differing_parameters"] == {"seed": [0, 1, 2], "trials": [30, 12, 30]}


def test_skewed_samples_are_flagged(owner):
    plain, other = store_constant_trials(owner, LONG), store_constant_trials(owner, SHORT)
    assert not get_single_pair(owner, plain, other)["skewed"]
    pair = get_single_pair(owner, store_constant_trials(owner, [*SHORT[:-1], 900]), plain)
    assert (pair["skewed"], pair["significant"]) == (True, False)
    assert pair["probability_low"] > 0.5
    assert "outlying trials" in pair["sentence"]
    assert "typical trials differ" in pair["sentence"]


def test_higher_return_is_better_without_goal(owner):
    a, b = (
        store_constant_trials(owner, finals, environment={"name": "tiger", "discount": 1})
        for finals in (SHORT, LONG)
    )
    comparison = get_comparison(owner, a, b)
    assert (comparison["figure"], comparison["more_is_better"]) == ("final_return", True)
    assert comparison["figure"] == "final_return"
    assert comparison["pairs"][0]["better"] == a.pk
    assert comparison["pairs"][0]["probability_of_improvement"] > 0.8


def test_mismatched_environments_and_episodes_are_reported(owner):
    a = store_constant_trials(owner, SHORT)
    b = store_constant_trials(owner, LONG, episodes=2, environment={"name": "sutton"})
    pair = get_single_pair(owner, a, b)
    assert pair["unlike"] == ["environment", "episodes"]
    assert "environment (ring-8 and sutton) and in episodes (1 and 2)" in pair["sentence"]


@pytest.mark.parametrize(
    ("first", "second", "seed", "test", "p_value", "message"),
    [
        ([5], [6, 7, 8], 1, None, None, "one trial cannot tell"),
        ([5], [6, 7, 8], 0, None, None, "one trial cannot tell"),
        ([5, 5], [5, 5, 5], 1, "permutation", 1, "the same final steps in every trial"),
        ([5, 9], [5, 9], 0, "sign", 1, "the same final steps in every trial"),
        ([5, 5], [7, 7], 1, "permutation", 1 / 3, "about 4 trials of each"),
        ([5, 6], [7, 8], 0, "sign", 1 / 2, "about 6 trials of each"),
        ([5] * 8, [7] * 8, 0, "sign", 1 / 128, "is better than"),
    ],
)
def test_single_trials_and_zero_variance(owner, first, second, seed, test, p_value, message):
    a, b = store_constant_trials(owner, first), store_constant_trials(owner, second, seed=seed)
    pair = get_single_pair(owner, a, b, interval="t")
    assert (pair["test"], pair["p_value"]) == (test, pytest.approx(p_value))
    assert (pair["low"] is None) == (test is None)
    assert message in pair["sentence"]
    robust = get_single_pair(owner, a, b)
    assert robust["test"] == test
    assert robust["p_value"] is None if p_value is None else robust["p_value"] >= pair["p_value"]


def test_identical_trials_and_unfinished_experiments(owner):
    succeeded = store_constant_trials(owner, SHORT, reuse=True)
    duplicate, queued = (
        owner.submit_experiment(trials=30, episodes=1, seed=seed)["id"] for seed in (0, 1)
    )
    running = store_constant_trials(owner, LONG[:4], trials=9, seed=2)
    pairs = owner.get("compare/", ids=f"{succeeded.pk},{duplicate},{queued},{running.pk}").json()[
        "pairs"
    ]
    assert (pairs[0]["difference"], pairs[0]["significant"]) == (0, False)
    assert "the very same" in pairs[0]["sentence"]
    assert pairs[1]["difference"] is None
    assert f"#{queued} has no completed trial" in pairs[1]["sentence"]
    assert f"#{running.pk} is unfinished, with 4 of 9 trials." in pairs[2]["caveats"]


def test_other_statistics_and_invalid_params(owner):
    a, b, flat = (
        store_experiment(owner, make_trial_results(5, 9)),
        store_experiment(owner, make_trial_results(5, 9, 1)),
        store_constant_trials(owner, [1]),
    )
    comparison = get_comparison(owner, a, b, metric="subagents")
    assert (comparison["figure"], comparison["more_is_better"]) == ("final_subagents", None)
    assert get_comparison(owner, a, flat, metric="auc_steps")["more_is_better"] is False
    for query in [{}, {"ids": a.pk}, {"ids": f"{a.pk},{a.pk}"}, {"ids": "1,b"}, {"ids": "9" * 30}]:
        assert owner.get("compare/", **query).json()["errors"][0]["field"].startswith("ids")
    assert owner.get("compare/", ids=f"{a.pk},{flat.pk}", metric="subagents").status_code == 400
    assert owner.get("compare/", ids=f"{a.pk},0").status_code == 404


def test_sarsa_beats_q_learning_on_the_cliff(owner):
    """Example 6.6 of Sutton and Barto: the shorter path along the edge has the lower return."""
    gym = pytest.importorskip("agents.environments.gym")
    spec = {"environment": gym.from_gymnasium("CliffWalking-v1").definition(), "trials": 50}
    parameters = {"alpha": 0.5, "gamma": 1, "epsilon": 0.1}
    q_learning, sarsa = (
        owner.run_experiment(**spec, episodes=500, agent=agent | parameters)["id"]
        for agent in ({"algorithm": "q_learning"}, {"algorithm": "sarsa_lambda", "trace_decay": 0})
    )
    comparison = owner.get("compare/", ids=f"{q_learning},{sarsa}").json()
    (pair,) = comparison["pairs"]
    assert (comparison["figure"], pair["better"]) == ("final_return", sarsa)
    assert (pair["mean_a"], pair["mean_b"]) == pytest.approx((-52, -29), abs=5)
