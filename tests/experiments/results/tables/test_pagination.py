import httpx
import pytest

from tests.support.results import make_trial_results, store_experiment, store_trials


def read_all_rows(stored, path, **query):
    page = stored.get_json(path, **query)
    rows = page["results"]
    while page["next"]:
        assert len(page["results"]) == query["limit"]
        page = stored.user.client.get(page["next"]).json()
        assert page["results"]
        rows += page["results"]
    return rows


def sort_records(frame, ordering):
    column, descending = ordering.removeprefix("-"), ordering.startswith("-")
    return frame.sort_values(column, ascending=not descending, kind="stable").to_dict("records")


@pytest.mark.usefixtures("_chunk_sizes")
def test_pages_of_episodes_equal_the_sorted_export(stored):
    frame = stored.get_frame()
    for ordering in ("trial", "-trial", "-steps", "return", "-subagents", "episode", "truncated"):
        rows = read_all_rows(stored, "episodes/", ordering=ordering, limit=345)
        assert rows == sort_records(frame, ordering), ordering


def test_episodes_are_filtered_by_any_column(stored):
    frame = stored.get_frame().rename(columns={"return": "gain"})
    for query, condition in [
        ({"trial": 3, "episode__gte": 40}, "trial == 3 and episode >= 40"),
        ({"truncated": "true"}, "truncated"),
        ({"trials": "1,20-", "episodes": "0-1"}, "(trial == 1 or trial >= 20) and episode < 2"),
        ({"return__lt": 30.5, "subagents__gt": 1}, "gain < 30.5 and subagents > 1"),
        ({"steps__lte": 12, "trial__lt": 2**40}, "steps <= 12"),
    ]:
        expected = frame.query(condition).rename(columns={"gain": "return"}).to_dict("records")
        assert expected
        assert read_all_rows(stored, "episodes/", limit=30, **query) == expected
    assert stored.get_json("episodes/", steps=0) == {"results": [], "next": None}


def test_trial_rows_hold_their_statistics(stored):
    steps, returns, subagents = map(stored.get_matrix, ("steps", "return", "subagents"))
    evaluated = stored.get_matrix("evaluation_return", table="evaluations")
    row = stored.get_json("trials/", trial=4)["results"][0]
    expected = {
        "final_steps": steps[4, -5:].mean(),
        "final_return": returns[4, -5:].mean(),
        "final_reward_per_step": (returns / steps)[4, -5:].mean(),
        "final_success_rate": 1,
        "auc_steps": steps[4].mean(),
        "auc_return": returns[4].mean(),
        "total_steps": steps[4].sum(),
        "truncated_episodes": (steps[4] == 1000).sum(),
        "final_subagents": subagents[4, -5:].mean(),
        "final_evaluation_return": evaluated[4, -1],
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-14)
    frame = stored.get_frame(table="trials").query("final_steps > 14")
    for ordering in ("trial", "-trial", "-final_steps", "final_subagents"):
        rows = read_all_rows(stored, "trials/", ordering=ordering, limit=5, final_steps__gt=14)
        assert rows == sort_records(frame, ordering)


def test_only_completed_trials_are_listed(owner, create_client):
    results = make_trial_results(5, 3)
    running = create_client(store_experiment(owner, results[:2], trials=4))
    assert len(running.get_json("episodes/", trials="1-3")["results"]) == 3
    store_trials(running.experiment, results[2:])
    assert [row["trial"] for row in running.get_json("trials/")["results"]] == [0, 1, 2, 3]


def test_invalid_params_name_their_field(stored):
    cursor = httpx.URL(stored.get_json("trials/", limit=1)["next"]).params["cursor"]
    assert stored.get_json("trials/", cursor=cursor)["results"][0]["trial"] == 1
    assert stored.get_error_field("trials/", cursor=cursor, ordering="-trial") == "cursor"
    for field, value in [
        ("cursor", "é"),
        ("cursor", "AAAA"),
        ("limit", 0),
        ("ordering", "length"),
        ("steps__gt", "many"),
        ("return__lt", "nan"),
        ("final_steps", 1),
        ("trials", "23"),
    ]:
        assert stored.get_error_field("episodes/", **{field: value}) == field
