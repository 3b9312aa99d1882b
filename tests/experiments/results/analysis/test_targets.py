"""Truncated episodes meet no target, and a truncated run never outranks a solved one."""

import numpy as np
import pytest

from agents.task import REACHED_GOAL, TRUNCATED, TrialResult
from experiments.search import pagination
from tests.support.results import store_constant_trials, store_experiment

MAZE = {"environment": {"name": "aliased-25"}, "agent": {"algorithm": "random"}}


def store_truncated(owner, steps, truncated_episodes, trial_count=30, **changes):
    """Store trials of 20 episodes of `steps` steps, of which `truncated_episodes` are truncated."""
    reasons = np.full(20, REACHED_GOAL, np.uint8)
    reasons[truncated_episodes] = TRUNCATED
    series = np.full(20, steps, np.int32), np.full(20, -float(steps)), reasons, np.empty((0, 20))
    evaluation = np.array([[steps], [-steps], [reasons[-1] == REACHED_GOAL]], float)
    results = [TrialResult(index, *series, evaluation) for index in range(trial_count)]
    spec = MAZE | {"max_steps": steps, "evaluation": {"every": 20}}
    return store_experiment(owner, results, **spec | changes)


def test_truncated_random_walk_is_not_near_optimal(owner):
    experiment = owner.run_experiment(**MAZE, max_steps=27)
    summary = owner.get(f"experiments/{experiment['id']}/summary/").json()
    assert (summary["final_steps"]["mean"], summary["near_optimal"]["limit"]) == (27, 27.5)
    assert summary["near_optimal"]["share"] == summary["until_threshold"]["reached"] == 0


@pytest.mark.parametrize(
    ("changes", "query"),
    [({}, {}), ({"environment": {"name": "t-maze"}}, {"optimum": -26})],
    ids=["steps", "return"],
)
@pytest.mark.parametrize(
    ("truncated_episodes", "near_optimal_count", "episode_count"),
    [([], 30, 10), ([3], 30, 14), ([19], 0, 10), ([9, 18], 0, None)],
)
def test_truncated_episode_meets_no_target(
    owner, create_client, changes, query, truncated_episodes, near_optimal_count, episode_count
):
    stored = create_client(store_truncated(owner, 27, truncated_episodes, **changes))
    summary = stored.get_json("summary/", **query)
    assert summary["near_optimal"]["trials"] == near_optimal_count
    assert summary["until_threshold"]["median"] == episode_count
    evaluated = stored.get_json("summary/", metric="evaluation_steps", threshold=30)[
        "until_threshold"
    ]
    assert evaluated["reached"] == (0 if 19 in truncated_episodes else 30)


def test_near_optimal_limit_allows_for_slip(owner, create_client):
    environment = {"kind": "maze", "layout": "SG", "slip": 0.4, "blocked_moves": "stay"}
    document = create_client(
        store_constant_trials(owner, [1, 2], environment=environment)
    ).get_json()
    assert (document["optimal_steps"], document["target_steps"]) == pytest.approx((1, 1 / 0.7))
    assert document["summary"]["near_optimal"]["limit"] == pytest.approx(1.1 / 0.7)


def test_truncated_run_ranks_after_solved_run(owner):
    truncated = store_truncated(owner, 27, slice(None)).pk
    solved = store_truncated(owner, 40, []).pk
    for ordering in ("final_steps", "summary.auc_steps.median", "final_evaluation_steps"):
        rows = owner.get("experiments/", ordering=ordering).json()["results"]
        assert [row["id"] for row in rows] == [solved, truncated]
    for ids in (f"{truncated},{solved}", f"{solved},{truncated}"):
        (pair,) = owner.get("compare/", ids=ids).json()["pairs"]
        assert pair["better"] == solved
        assert f"#{solved} is better: they reach the goal in" in pair["sentence"]


def test_leaderboard_ranks_unsolved_run_last(owner):
    unsolved = store_truncated(owner, 30, [19], max_steps=40).pk
    solved = store_truncated(owner, 40, []).pk
    for limit in (1, 2):
        (board,) = owner.get("leaderboard/", environment="aliased-25", limit=limit).json()["boards"]
        rows = [(row["experiment"], row["rank"], row["unsolved"]) for row in board["rows"]]
        assert rows == [(solved, 1, False), (unsolved, 2, True)][:limit]


def test_smaller_max_steps_does_not_win_by_return(owner):
    truncated = store_truncated(owner, 5, slice(None), environment={"name": "t-maze"}).pk
    solved = store_truncated(owner, 11, [], environment={"name": "t-maze"}).pk
    (pair,) = owner.get("compare/", ids=f"{truncated},{solved}").json()["pairs"]
    assert (pair["mean_a"], pair["mean_b"], pair["better"]) == (-5, -11, solved)


@pytest.mark.parametrize("max_sorted_count", [0, 300], ids=["index scan", "sort"])
@pytest.mark.parametrize(
    ("environment", "is_ranked_last"),
    [
        ({"name": "t-maze"}, True),
        ({"kind": "maze", "layout": "S.G", "step_reward": -1}, True),
        ({"name": "tiger"}, False),
    ],
)
def test_truncated_run_is_listed_last_by_return_where_steps_cost(
    owner, monkeypatch, max_sorted_count, environment, is_ranked_last
):
    monkeypatch.setattr(pagination, "MAX_SORTED_CANDIDATES", max_sorted_count)
    spec = {"environment": environment | {"discount": 1}, "trial_count": 2}
    truncated = [store_truncated(owner, steps, slice(None), **spec).pk for steps in (5, 6)]
    solved = [store_truncated(owner, steps, [], **spec).pk for steps in (11, 12)]
    for ordering in ("-final_return", "-auc_return", "-final_evaluation_return"):
        page = owner.get("experiments/", ordering=ordering, limit=1).json()
        ids = [page["results"][0]["id"]]
        while page["next"]:
            page = owner.client.get(page["next"]).json()
            ids += [row["id"] for row in page["results"]]
        assert ids == (solved + truncated if is_ranked_last else truncated + solved)


def test_continuing_task_can_be_near_optimal(owner, create_client):
    environment = {"name": "tiger", "discount": 1}
    stored = create_client(store_truncated(owner, 27, slice(None), environment=environment))
    for optimum, expected_count in ((-26, 30), (-20, 0)):
        summary = stored.get_json("summary/", optimum=optimum)
        assert summary["near_optimal"]["trials"] == expected_count
        assert summary["until_threshold"]["reached"] == expected_count
