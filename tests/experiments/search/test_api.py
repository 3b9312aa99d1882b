import io
import json

import pandas as pd
import pytest
from django.db import connection

from experiments.models import Experiment, Facet, SearchText
from experiments.search import exports
from experiments.search.fields import get_search_fields
from tests.support.results import (
    GROWING_AGENT,
    make_trial_results,
    store_constant_trials,
    store_experiment,
)
from tests.support.studies import get_field_errors


def search_ids(user, **query):
    response = user.get("experiments/", **query)
    assert response.status_code == 200, response.content
    return [row["id"] for row in response.json()["results"]]


def test_bare_statistic_name_means_its_mean(owner):
    even, spread = (
        store_constant_trials(owner, finals).pk for finals in ([20, 20, 20], [8, 8, 80])
    )
    for name in ("final_steps", "summary.final_steps", "summary__final_steps"):
        assert search_ids(owner, **{f"{name}__lt": 30}) == [even]
    assert search_ids(owner, ordering="final_steps") == [even, spread]
    assert search_ids(owner, ordering="final_steps.median") == [spread, even]
    assert search_ids(owner, near_optimal__gt=0.5) == [spread]
    assert search_ids(owner, agent__alpha__gt=0, environment__in="ring-8") == [spread, even]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("onwer", "x", "did you mean 'owner'"),
        ("agent.alhpa__gte", "0.1", "did you mean 'agent.alpha'"),
        ("agent.alhpa", "", "unknown field"),
        ("summary.final_steps.mena", "1", "did you mean 'summary.final_steps.mean'"),
        ("name__icontains", "a", "with `search`"),
        ("agent.alpha__ge", "0.1", "did you mean 'gte'"),
        ("agent.alpha", "high", "cannot be read"),
        ("agent.alpha__gt", "nan", "cannot be read"),
        ("agent.alpha__gt", ["1", "2"], "twice"),
        ("name__gt", "a", "not a number"),
        ("status", "done", "unknown value"),
        ("algorithm", "complexq", "did you mean 'complex_q'"),
        ("environment", "suton", "did you mean 'sutton'"),
        ("created_at__gte", "01/02/2026", "not a date"),
        ("ordering", "-agent.alhpa", "did you mean"),
        ("ordering", "tag", "no order"),
        ("ordering", "name,id", "one field"),
        ("cursor", "abc", "does not come from"),
        ("limit", "0", "greater"),
        ("a'); --", "1", "unknown field"),
    ],
)
def test_invalid_param_is_named(owner, name, value, message):
    assert message in get_field_errors(owner.get("experiments/", **{name: value}))[name]


def test_unknown_field_lists_only_its_siblings(owner):
    def get_allowed(name):
        return owner.get("experiments/", **{name: 1}).json()["errors"][0]["allowed"]

    assert get_allowed("final.steps").endswith(
        "seed, environment.*, agent.*, evaluation.*, summary.*"
    )
    assert get_allowed("evaluation.often.x") == "evaluation. followed by every, episodes"


def test_every_field_filters_and_orders(owner):
    results = make_trial_results(3, 20, evaluations=2, discounted=True)
    environment = {"name": "ring-8", "discount": 0.9}
    pk = store_experiment(owner, results, evaluation={"every": 10}, environment=environment).pk
    for name, field in get_search_fields().items():
        present_ids, absent_ids = (
            search_ids(owner, **{f"{name}__isnull": is_null}) for is_null in ("false", "true")
        )
        assert present_ids + absent_ids == [pk], name
        assert present_ids or not name.startswith("summary."), name
        if name != "tag" and "array" not in field.types:
            assert search_ids(owner, ordering=name) == [pk], name
    assert search_ids(owner, **{"summary.final_own.subagents.mean__gte": 1}) == [pk]


def test_extreme_values_find_nothing(owner):
    owner.submit_experiment()
    for name in ("id", "study", "seed", "agent.alpha__gt", "id__gt"):
        assert search_ids(owner, **{name: "1e300"}) == []
    assert search_ids(owner, created_at__gt="9999-12-31") == search_ids(owner, search="'%\\") == []


def test_next_url_keeps_filters_and_cursor_requires_same_ordering(owner):
    ids = [owner.submit_experiment(seed=seed)["id"] for seed in (100, 9, 20, 3)]
    first = owner.get("experiments/", seed__gt=5, ordering="seed", limit=2).json()
    second = owner.client.get(first["next"]).json()
    assert [row["id"] for row in first["results"] + second["results"]] == [*ids[1:3], ids[0]]
    assert second["next"] is None
    assert "cursor" in get_field_errors(owner.client.get(first["next"].replace("=seed", "=-seed")))


def test_time_zone_accepts_unescaped_plus(owner):
    pk = owner.submit_experiment()["id"]
    Experiment.objects.update(created_at="2026-03-01T00:30:00Z")
    for time, expected in (("09:00", [pk]), ("10:00", [])):
        page = owner.get(f"experiments/?created_at__gte=2026-03-01T{time}+09:00").json()
        assert [row["id"] for row in page["results"]] == expected


def test_deleted_experiments_are_listed_only_for_owner_and_admin(owner, create_user):
    pk = owner.submit_experiment()["id"]
    owner.delete(f"experiments/{pk}/")
    assert search_ids(owner) == search_ids(create_user("other"), deleted="true") == []
    assert (
        search_ids(owner, deleted="true")
        == search_ids(create_user("admin", admin=True), deleted=1)
        == [pk]
    )


def test_parameter_of_removed_plugin_still_filters(owner):
    experiment = Experiment.objects.get(pk=owner.submit_experiment()["id"])
    experiment.spec["agent"] = {"algorithm": "hunch", "strength": 3}
    experiment.save()
    assert search_ids(owner, algorithm="hunch", **{"agent.strength__gt": 2}) == [experiment.pk]


def test_the_index_follows_every_change(owner):
    pk = store_constant_trials(owner, [10, 20], tags=["old", "kept"]).pk
    owner.patch(f"experiments/{pk}/", {"tags": ["kept", "new"], "notes": "長い" * 9000})
    assert search_ids(owner, tag="new", search="い長", **{"summary.final_steps.mean": 15}) == [pk]
    owner.post(f"experiments/{pk}/extend/", {"add": 1})
    assert search_ids(owner, trials=3) == [pk]
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT count(*) FROM experiments_experiment,"
            " experiments_facets(spec, summary, tags, trial_set_id)"
        )
        assert cursor.fetchone() == (Facet.objects.count(),)
    Experiment.objects.all().delete()
    assert not Facet.objects.exists()
    assert not SearchText.objects.exists()


def test_leaderboard_separates_budgets_and_options(owner):
    worse, better, third = (store_constant_trials(owner, [steps] * 2).pk for steps in (100, 9, 200))
    longer = store_constant_trials(owner, [8], episodes=2).pk
    slippery = store_constant_trials(owner, [8], environment={"name": "ring-8", "slip": 0.5}).pk
    store_constant_trials(owner, [8], environment={"name": "sutton"})
    owner.submit_experiment(episodes=1)
    boards = owner.get("leaderboard/", environment="ring-8", limit=2).json()["boards"]
    rows = [[row["experiment"] for row in board["rows"]] for board in boards]
    assert rows == [[better, worse], [slippery], [longer]]
    assert boards[0]["experiments"] == 3
    filtered = owner.get("leaderboard/", environment="ring-8", id__gte=third, episodes=1).json()
    assert [len(board["rows"]) for board in filtered["boards"]] == [1, 1]
    assert "environment" in get_field_errors(owner.get("leaderboard/"))


def test_the_leaderboard_ranks_by_return_without_a_goal_and_counts_shared_trials_once(owner):
    tiger = {"environment": {"name": "tiger", "discount": 1}, "reuse": True}
    store_constant_trials(owner, [50, 50], **tiger)
    better = store_constant_trials(owner, [3, 3], seed=1, **tiger).pk
    assert owner.submit_experiment(episodes=1, trials=1, seed=1, **tiger)["status"] == "succeeded"
    (board,) = owner.get("leaderboard/", environment="tiger", limit=1).json()["boards"]
    assert (board["figure"], board["experiments"]) == ("final_return", 2)
    assert [(row["experiment"], row["mean"]) for row in board["rows"]] == [(better, -3)]


def test_a_filtered_list_exports_as_one_table(owner):
    succeeded = store_constant_trials(owner, [10, 11, 13], name="=1+1", tags=["論文"])
    queued = owner.submit_experiment(agent=GROWING_AGENT | {"subgoals": [[5], [10]]}, tags=["論文"])
    owner.submit_experiment()
    response = owner.get("experiments/export.parquet", tag="論文", ordering="id")
    table = pd.read_parquet(io.BytesIO(response.getvalue()))
    assert list(table.id) == [succeeded.pk, queued["id"]]
    assert table["summary.final_steps.mean"][0] == succeeded.summary["final_steps"]["mean"]
    assert table["agent.subgoals"][1] == "[[5], [10]]"
    assert table["environment.wrap"].dtype == bool
    selected = owner.get("experiments/export.csv", id=succeeded.pk, columns="name,agent.alpha,seed")
    assert selected.getvalue().decode() == 'name,agent.alpha,seed\n"\'=1+1",0.25,0\n'
    empty = owner.get("experiments/export.csv", tag="none", columns="id,summary.final_steps.mean")
    assert empty.getvalue() == b"id,summary.final_steps.mean\n"
    assert "limit" in get_field_errors(owner.get("experiments/export.csv", limit=5))


@pytest.mark.parametrize("batch_size", [1, 1000])
def test_a_column_has_one_type_that_holds_all_of_its_values(owner, monkeypatch, batch_size):
    monkeypatch.setattr(exports, "_EXPERIMENTS_PER_QUERY", batch_size)
    agents = [
        {"whole": 1, "mixed": 1, "huge": 1, "any": 1, "null": None},
        {"whole": 2, "mixed": 0.5, "huge": 2**60 + 1, "any": "x", "late": {"flag": True}},
    ]
    for agent in agents:
        experiment = Experiment.objects.get(pk=owner.submit_experiment()["id"])
        Experiment.objects.filter(pk=experiment.pk).update(spec=experiment.spec | {"agent": agent})
    lines = owner.get("experiments/export.jsonl", ordering="id").getvalue().splitlines()
    rows = list(map(json.loads, lines))
    columns = {name: [row[name] for row in rows] for name in rows[0] if name.startswith("agent")}
    assert repr(columns) == repr(
        {
            "agent.any": ["1", "x"],
            "agent.huge": [1.0, 2.0**60],
            "agent.late.flag": [None, True],
            "agent.mixed": [1.0, 0.5],
            "agent.null": [None, None],
            "agent.whole": [1, 2],
        }
    )
