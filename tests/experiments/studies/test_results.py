import numpy as np
import pytest
from scipy import stats

from tests.support.api import TINY_SPEC
from tests.support.studies import (
    create_finished_study,
    get_field_errors,
    list_study_experiments,
    submit_study,
)

MAZES = [{"name": "ring-8"}, {"name": "sutton"}, {"name": "aliased-25"}]
# The first setting wins twice, but loses so heavily on the last maze that its mean is the worse.
STEPS = {
    0.1: {"ring-8": 10, "sutton": 20, "aliased-25": 900},
    0.2: {"ring-8": 20, "sutton": 30, "aliased-25": 100},
}


def get_study_json(user, study, path="results/", **query):
    response = user.get(f"studies/{study['id']}/{path}", **query)
    assert response.status_code == 200, response.content
    return response.json()


@pytest.fixture
def maze_study(owner):
    return create_finished_study(
        owner,
        lambda variant: STEPS[variant["agent.alpha"]][variant["environment"]],
        grid={"agent.alpha": list(STEPS), "environment": MAZES},
    )


def test_ties_share_a_rank_and_unfinished_experiments_have_none(owner):
    steps = {0.1: 30, 0.2: None, 0.3: 10, 0.4: 10}
    study = create_finished_study(
        owner, lambda v: steps[v["agent.alpha"]], grid={"agent.alpha": [*steps]}
    )
    results = get_study_json(owner, study)
    (board,) = results["boards"]
    rows = [(row["rank"], row["variant"]["agent.alpha"], row["mean"]) for row in board["rows"]]
    assert rows == [(1, 0.3, 12), (1, 0.4, 12), (3, 0.1, 32), (None, 0.2, None)]
    assert results["families"] == []
    assert "1 of 4 experiments" in results["warnings"][0]


def test_without_a_goal_more_return_is_better(owner):
    study = create_finished_study(
        owner,
        lambda variant: 10 + 90 * variant["seed"] + round(10 * variant["agent.alpha"]),
        base=TINY_SPEC | {"environment": {"name": "tiger", "discount": 1}},
        grid={"agent.alpha": [0.1, 0.9], "seed": [0, 1]},
    )
    results = get_study_json(owner, study)
    assert (results["figure"], results["more_is_better"]) == ("final_return", True)
    assert results["boards"][0]["rows"][0]["variant"] == {"agent.alpha": 0.9, "seed": 1}
    best = results["families"][0]["rows"][0]
    assert (best["variant"], best["mean"]) == ({"agent.alpha": 0.9}, pytest.approx(6.6))


def test_different_budgets_are_ranked_separately_with_a_warning(owner):
    grid = {"agent.alpha": [0.1, 0.2], "episodes": [10, 20], "max_steps": [100, 200]}
    results = get_study_json(owner, create_finished_study(owner, lambda variant: 10, grid=grid))
    assert [len(board["rows"]) for board in results["boards"]] == [2] * 4
    assert "4 budgets" in results["warnings"][0]


def test_settings_are_ranked_across_environments_by_mean_rank(owner, maze_study):
    results = get_study_json(owner, maze_study)
    assert [board["environment"]["name"] for board in results["boards"]] == list(STEPS[0.1])
    ((best, second),) = [ranking["rows"] for ranking in results["families"]]
    assert (best["name"], best["rank"], best["wins"], second["wins"]) == ("alpha=0.1", 1, 2, 1)
    assert results["families"][0]["environments"] == 3
    means = np.array([12, 22, 902])
    students = stats.ttest_1samp(means, 0).confidence_interval()
    assert students.low < 0
    assert students.high < best["high"] <= 50_000
    expected = [4 / 3, means.mean(), 8, np.mean(means / [8, 14, 25])]
    keys = ("mean_rank", "mean", "low", "times_optimal")
    assert [best[key] for key in keys] == pytest.approx(expected)
    assert "3 environments" in results["warnings"][0]


def test_unsolved_setting_ranks_last_and_has_no_ratio_to_the_optimum(owner, maze_study):
    for experiment in list_study_experiments(maze_study):
        if experiment.variant["agent.alpha"] == 0.1:
            experiment.summary["final_success_rate"]["mean"] = 0.5
            experiment.save(update_fields=["summary"])
    solved, unsolved = get_study_json(owner, maze_study)["families"][0]["rows"]
    assert (solved["name"], solved["mean_rank"]) == ("alpha=0.2", 1)
    assert (unsolved["mean_rank"], unsolved["wins"], unsolved["times_optimal"]) == (2, 0, None)


@pytest.mark.parametrize(
    ("statistic", "expected_mean"), [("steps", 22 + 490), ("auc_steps", 22 + 980)]
)
def test_smaller_max_steps_is_no_advantage_in_sensitivities(owner, statistic, expected_mean):
    grid = {"max_steps": [20, 1000], "agent.alpha": [0.1, 0.2]}
    study = create_finished_study(owner, lambda variant: min(variant["max_steps"], 40), grid=grid)
    for experiment in list_study_experiments(study):
        if experiment.trial_set.max_steps == 20:
            episode_count = experiment.trials * experiment.trial_set.episodes
            experiment.summary["truncated_episodes"] = episode_count
            experiment.summary["final_success_rate"]["mean"] = 0.5
            experiment.save(update_fields=["summary"])
    levels = get_study_json(owner, study, figure=statistic)["sensitivity"][0]["levels"]
    assert [level["mean"] for level in levels] == [expected_mean, 42]
    query = {"x": "max_steps", "figure": statistic}
    heat_map = owner.get(f"studies/{study['id']}/heatmap/", **query).json()
    assert heat_map["mean"] == [[expected_mean, 42]] * 2


def test_aggregate_row_has_near_optimal_share_and_only_varied_paths_in_its_name(owner):
    # Of five trials, those of 8 and of 14 and 15 steps are within a tenth of the shortest paths.
    steps = {"ring-8": 8, "sutton": 14}
    study = create_finished_study(
        owner,
        lambda variant: steps[variant["environment"]] * round(10 * variant["agent.alpha"]),
        grid={"agent.alpha": [0.1, 0.2], "environment": MAZES[:2], "agent.gamma": [0.9]},
    )
    rows = get_study_json(owner, study)["families"][0]["rows"]
    assert [(row["name"], row["variant"], row["near_optimal"]) for row in rows] == [
        ("alpha=0.1", {"agent.alpha": 0.1}, pytest.approx(0.3)),
        ("alpha=0.2", {"agent.alpha": 0.2}, 0),
    ]
    assert list_study_experiments(study)[0].name == "alpha=0.1, environment=ring-8"


def test_exported_trials_name_their_environment_and_its_shortest_path(owner):
    sizes = {"kind": "generated_maze", "width": 7, "height": 5, "blocked_moves": "stay"}
    grid = {"environment": [sizes | {"path_length": 6}, sizes | {"path_length": 8, "slip": 0.1}]}
    study = create_finished_study(owner, lambda variant: 10, grid=grid)
    query = {"table": "trials", "trials": 0, "columns": "environment,optimal_steps"}
    assert owner.get(f"studies/{study['id']}/export.csv", **query).getvalue().splitlines()[1:] == [
        b'"generated_maze(path_length=6)",6.0',
        b'"generated_maze(path_length=8, slip=0.1)",8.0',
    ]


def test_requested_statistic_ranks_tables_and_selects_the_winner(owner, maze_study):
    assert get_study_json(owner, maze_study, figure="steps") == get_study_json(owner, maze_study)
    results = get_study_json(owner, maze_study, figure="auc_return")  # Here a tenth of the steps.
    assert [board["rows"][0]["mean"] for board in results["boards"]] == pytest.approx(
        [2.2, 3.2, 90.2]
    )
    best = results["families"][0]["rows"][0]
    assert (best["name"], best["wins"], best["times_optimal"]) == ("alpha=0.2", 2, None)
    rerun = owner.post(f"studies/{maze_study['id']}/rerun/", {"figure": "auc_return"}).json()
    assert {experiment.spec["agent"]["alpha"] for experiment in list_study_experiments(rerun)} == {
        0.2
    }


def test_sensitivity_is_the_variance_that_a_parameter_explains(owner):
    grid = {"agent.gamma": [0.9, 0.5, 0.7], "agent.alpha": [0.1, 0.2], "agent.traces": [1, 2]}

    def get_steps(variant):
        return round(100 * variant["agent.gamma"] + 100 * variant["agent.alpha"])

    study = create_finished_study(owner, get_steps, grid=grid)
    gamma, alpha, traces = get_study_json(owner, study)["sensitivity"]
    assert [sensitivity["parameter"] for sensitivity in (gamma, alpha, traces)] == list(grid)
    levels = [
        (level["value"], level["least"], level["mean"], level["greatest"])
        for level in gamma["levels"]
    ]
    assert levels == [(0.5, 62, 67, 72), (0.7, 82, 87, 92), (0.9, 102, 107, 112)]
    f = stats.f_oneway(*([low, low, low + 10, low + 10] for low in (62, 82, 102))).statistic
    assert gamma["importance"] == pytest.approx((f - 1) / (f + 9 / 2))
    assert (alpha["spread"], traces["spread"], traces["importance"]) == (10, 0, 0)

    heat_map = get_study_json(owner, study, "heatmap/")
    assert (heat_map["x"]["parameter"], heat_map["y"]["parameter"]) == (
        "agent.gamma",
        "agent.alpha",
    )
    assert heat_map["mean"] == [[62, 82, 102], [72, 92, 112]]
    transposed = get_study_json(owner, study, "heatmap/", y="agent.gamma", figure="final_return")
    assert np.allclose(np.transpose(transposed["mean"]) * 10, heat_map["mean"])
    for name, value in {"x": "agent.alhpa", "figure": "final_stpes"}.items():
        response = owner.get(f"studies/{study['id']}/heatmap/", **{name: value})
        assert "did you mean" in get_field_errors(response)[name]


def test_draws_are_binned_so_that_noise_explains_little(owner):
    uniform = {"uniform": [0.01, 1]}
    draws = {"draws": 25, "parameters": {"agent.alpha": uniform, "agent.gamma": uniform}}
    study = create_finished_study(owner, lambda v: round(1000 * v["agent.gamma"]), random=draws)
    gamma, alpha = get_study_json(owner, study)["sensitivity"]
    assert [level["experiments"] for level in gamma["levels"]] == [5] * 5
    assert gamma["parameter"] == "agent.gamma"
    assert gamma["importance"] > 0.9 > 0.3 > alpha["importance"]
    assert np.sum(get_study_json(owner, study, "heatmap/")["experiments"]) == 25


def test_study_without_results_returns_empty_rankings(owner):
    study = submit_study(owner, grid={"agent.alpha": [0.1, 0.2], "environment": MAZES})
    assert {row["rank"] for row in get_study_json(owner, study)["families"][0]["rows"]} == {None}
    assert get_study_json(owner, study, "heatmap/")["mean"] == [[None] * 2] * 3
    for experiment in list_study_experiments(study):
        owner.delete(f"experiments/{experiment.pk}/")
    assert get_study_json(owner, study)["boards"] == []


def test_any_user_reruns_the_winner_on_a_new_seed_in_every_environment(create_user, maze_study):
    other = create_user("other")
    rerun = other.post(f"studies/{maze_study['id']}/rerun/", {"trials": 9}).json()
    assert (rerun["rerun_of"], rerun["owner"]) == (maze_study["id"], "other")
    seed = list_study_experiments(rerun)[0].spec["seed"]
    assert seed != 0
    assert [
        (experiment.spec, experiment.variant) for experiment in list_study_experiments(rerun)
    ] == [
        (experiment.spec | {"seed": seed, "trials": 9}, experiment.variant)
        for experiment in list_study_experiments(maze_study)[:3]
    ]
    assert (
        "not fresh"
        in get_field_errors(other.post(f"studies/{maze_study['id']}/rerun/", {"seed": 0}))["seed"]
    )
    assert other.post(f"studies/{rerun['id']}/rerun/").status_code == 409


def test_rerun_is_rejected_without_comparable_settings(owner):
    study = create_finished_study(owner, lambda variant: 10, grid={"episodes": [10, 20]})
    assert "none has won" in owner.post(f"studies/{study['id']}/rerun/").json()["message"]
