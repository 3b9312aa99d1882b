"""`discounted_return`, from a worker to every way of reading it."""

import io

import pandas as pd
import pytest
from django.db import connection

from agents.learners.builtin.hierarchical_complex_q import HierarchicalComplexQ
from experiments.models import Experiment, Trial
from tests.support.api import run_queued_work
from tests.support.releases import assert_trials_verify
from tests.support.results import GROWING_AGENT, make_trial_results, store_experiment
from tests.support.studies import import_archive

DISCOUNT = 0.9
EVALUATED = {"evaluation": {"every": 5, "episodes": 1}}
MAZE = {"name": "ring-8", "discount": DISCOUNT}
TIGER = {"environment": {"name": "tiger"}, "agent": {"algorithm": "q_learning"}}


@pytest.fixture(params=[{"algorithm": "complex_q"}, GROWING_AGENT], ids=["flat", "custom metric"])
def maze(request, owner, create_client):
    document = owner.run_experiment(
        environment=MAZE, agent=request.param, max_steps=80, **EVALUATED
    )
    return create_client(Experiment.objects.get(pk=document["id"]))


def compute_discounted_return(steps, returns):
    """A maze pays only on an episode's last step."""
    return returns * DISCOUNT ** (steps - 1.0)


def test_every_reader_gives_the_discounted_sum(maze):
    expected = compute_discounted_return(maze.get_matrix("steps"), maze.get_matrix("return"))
    assert expected.any()
    assert maze.get_matrix("discounted_return") == pytest.approx(expected)
    curve = maze.get_json("curve/", metric="discounted_return")
    assert curve["mean"] == pytest.approx(expected.mean(axis=0))
    (best,) = maze.get_json("episodes/", ordering="-discounted_return", limit=1)["results"]
    assert best["discounted_return"] == pytest.approx(expected.max())

    evaluated = compute_discounted_return(
        *(
            maze.get_matrix(f"evaluation_{name}", table="evaluations")
            for name in ("steps", "return")
        )
    )
    stored = maze.get_matrix("evaluation_discounted_return", table="evaluations")
    assert stored == pytest.approx(evaluated)
    trials, summary = maze.get_frame(table="trials"), maze.get_json()["summary"]
    assert summary["headline"] == "final_steps"
    assert "discounted_return" not in summary["final_own"]
    for statistic, values in {
        "final_discounted_return": expected[:, -2:].mean(axis=1),
        "auc_discounted_return": expected.mean(axis=1),
        "final_evaluation_discounted_return": evaluated[:, -1],
    }.items():
        assert trials[statistic].to_numpy() == pytest.approx(values)
        assert summary[statistic]["mean"] == pytest.approx(values.mean())


@pytest.mark.parametrize("view", ["episodes", "evaluations", "trials"])
def test_the_views_equal_the_exports(maze, view):
    expected = maze.get_frame(table=view).filter(regex="trial|episode$|discounted")
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {', '.join(expected)} FROM {view} ORDER BY 1, 2")
        assert cursor.fetchall() == list(expected.itertuples(index=False, name=None))


def test_archive_keeps_discounted_returns_and_verification_checks_them(maze, owner, create_client):
    (pk,) = import_archive(owner, maze.get("archive.zip").getvalue())["experiments"]
    imported = create_client(Experiment.objects.get(pk=pk))
    for table in ("episodes", "evaluations", "trials"):
        assert imported.get_export("csv", table=table) == maze.get_export("csv", table=table)
    assert_trials_verify(owner, [pk])
    trial = Trial.objects.get(trial_set=imported.experiment.trial_set, index=0)
    trial.own[-1] = trial.returns
    trial.save()
    with pytest.raises(AssertionError):
        assert_trials_verify(owner, [pk], sample=5)


def test_discounted_return_ranks_a_task_not_judged_by_steps(owner):
    runs = [owner.run_experiment(**TIGER, seed=seed) for seed in range(3)]
    assert {run["summary"]["headline"] for run in runs} == {"final_discounted_return"}
    means = {run["id"]: run["summary"]["final_discounted_return"]["mean"] for run in runs}
    best_first = sorted(means, key=means.get, reverse=True)
    (board,) = owner.get("leaderboard/", environment="tiger", limit=2).json()["boards"]
    assert [row["experiment"] for row in board["rows"]] == best_first[:2]
    rows = owner.get("experiments/", ordering="-final_discounted_return").json()["results"]
    assert [row["id"] for row in rows] == best_first
    assert owner.get(f"experiments/{best_first[0]}/curve/").json()["metric"] == "discounted_return"


@pytest.mark.parametrize(
    ("environment", "expected_statistic"),
    [(MAZE, "final_discounted_return"), ({"name": "ring-8"}, "final_return")],
)
def test_different_objectives_are_compared_by_a_return_that_all_have(
    owner, environment, expected_statistic
):
    ids = [owner.run_experiment(**TIGER)["id"], owner.run_experiment(environment=environment)["id"]]
    assert owner.get("compare/", ids=ids).json()["figure"] == expected_statistic


def test_a_study_export_has_nulls_where_there_is_no_discount(owner):
    base = {"environment.name": "ring-8", "agent.algorithm": "random", "trials": 2, "episodes": 3}
    study = owner.post("studies/", {"base": base, "grid": {"environment.discount": [1, 0.5]}})
    run_queued_work()
    export = pd.read_csv(
        io.BytesIO(owner.get(f"studies/{study.json()['id']}/export.csv").getvalue())
    )
    assert export["discounted_return"].isna().tolist() == [True] * 6 + [False] * 6


def test_undiscounted_trial_has_no_discounted_return(owner, create_client):
    plain = create_client(Experiment.objects.get(pk=owner.run_experiment(**EVALUATED)["id"]))
    trial = Trial.objects.first()
    assert (trial.own, trial.final_own, len(trial.evaluation)) == ([], [], 3)
    assert plain.get_error_field("curve/", metric="discounted_return") == "metric"
    assert "discounted_return" not in plain.get_frame()


def test_custom_metric_named_discounted_return_conflicts_only_with_a_discount(owner, monkeypatch):
    monkeypatch.setattr(HierarchicalComplexQ, "columns", ("discounted_return",))
    experiment = store_experiment(owner, make_trial_results(3, 20), max_steps=1000)
    archive = owner.get(f"experiments/{experiment.pk}/archive.zip").getvalue()
    (pk,) = import_archive(owner, archive)["experiments"]
    summary = owner.get_experiment({"id": pk})["summary"]
    assert list(summary["final_own"]) == ["discounted_return"]
    assert summary["final_discounted_return"] is None
    response = owner.post("experiments/", {"environment": MAZE, "agent": GROWING_AGENT})
    assert response.json()["errors"][0]["field"] == "environment.discount"


def test_the_history_has_a_discounted_column_only_when_a_row_needs_it(owner, client):
    client.force_login(owner.user)
    owner.submit_experiment()
    assert ">Discounted" not in client.get("/").text
    store_experiment(owner, make_trial_results(2, 20, discounted=True), environment=MAZE)
    assert ">Discounted" in client.get("/").text
