import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from django.core.management import call_command
from django.db import ProgrammingError, connection, transaction
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from experiments.deployment.reader_role import READABLE_VIEWS, get_role_name
from experiments.results.storage import codec
from tests.support.results import make_trial_results, store_constant_trials, store_experiment

MANUAL = Path(__file__).parents[3] / "docs" / "guides" / "data.md"


def run_sql(query, *parameters):
    with connection.cursor() as cursor:
        cursor.execute(query, parameters or None)
        names = [column.name for column in cursor.description or ()]
        return pd.DataFrame(cursor.fetchall() if names else [], columns=names)


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck), max_examples=60)
@given(
    st.lists(st.floats(), min_size=1, max_size=8)
    | st.lists(st.integers(0, 2**32).map(float), min_size=1, max_size=8)
)
@example([5e-324, -0.0, 2.2250738585072014e-308, -1.7976931348623157e308, np.inf, -np.inf, np.nan])
@example([2.0**32 - 1, 65536.0, 1.0, 1.0])
def test_sql_unpacks_every_bit(db, values):
    (packed,) = codec.pack_series(np.array([values]))
    unpacked = run_sql("SELECT unpack_series(%s, %s) series", packed, len(values))["series"][0]
    assert repr(unpacked) == repr(values)


def test_the_views_equal_the_exports(stored):
    for view in ("episodes", "trials", "evaluations"):
        actual = run_sql(
            f"SELECT * FROM {view} WHERE experiment = %s ORDER BY 2, 3", stored.experiment.pk
        )
        expected = stored.get_frame(table=view)
        if view == "episodes":
            expected["success"] = stored.get_frame(columns="success")
        discounted = actual.filter(like="discounted_return")
        assert discounted.isna().all(axis=None)
        actual = actual.drop(columns=["experiment", *discounted])
        assert actual.to_dict("list") == expected.to_dict("list")
    custom_values = run_sql(
        "SELECT value FROM learner_columns WHERE name = 'subagents' ORDER BY trial, episode"
    )
    assert custom_values["value"].tolist() == stored.get_frame()["subagents"].tolist()


def test_views_show_only_completed_trials_of_undeleted_experiments(owner):
    larger = store_constant_trials(owner, [4, 5, 6], reuse=True)
    smaller = owner.submit_experiment(trials=2, episodes=1)["id"]
    owner.delete(f"experiments/{larger.pk}/")
    assert run_sql(
        "SELECT experiment, steps, subagents FROM episodes ORDER BY trial"
    ).values.tolist() == [
        [smaller, 4, None],
        [smaller, 5, None],
    ]
    assert run_sql("SELECT experiment, final_steps FROM experiments").values.tolist() == [
        [smaller, 4.5]
    ]
    assert [len(run_sql(f"SELECT 1 AS value FROM {view}")) for view in READABLE_VIEWS] == [
        1,
        2,
        2,
        0,
        0,
    ]


def test_a_filter_applies_before_unpacking(owner):
    experiment, _ = (store_experiment(owner, make_trial_results(4, 10)) for _ in range(2))
    plan = run_sql(
        f"EXPLAIN ANALYZE SELECT * FROM episodes WHERE experiment = {experiment.pk} AND trial = 2"
    )
    (unpacking,) = (line for line in plan["QUERY PLAN"] if "ProjectSet" in line)
    assert re.search(r"actual .* rows=10(\.00)? loops=1\)", unpacking)


def test_reader_role_runs_documented_queries_and_cannot_read_tables(stored):
    steps, subagent_counts = stored.get_matrix("steps"), stored.get_matrix("subagents")
    experiment, finals = stored.get_json(), steps[:, -5:].mean(1)
    call_command("reader", stdout=io.StringIO())
    role = get_role_name(connection.connection)
    tables = connection.introspection.table_names()
    run_sql(f"SET LOCAL ROLE {role}")
    curve, worst, subagents, best = (
        run_sql(query.replace("experiment = 1", f"experiment = {stored.experiment.pk}")).to_numpy()
        for query in re.findall(r"```sql\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    )
    assert curve[:, 1] == pytest.approx(steps.mean(0))
    assert worst[:, 1] == pytest.approx(np.sort(finals)[:-4:-1])
    assert subagents[0] == pytest.approx([stored.experiment.pk, subagent_counts[:, 0].mean()])
    assert best[0] == pytest.approx([experiment["spec"]["agent"]["alpha"], finals.mean()])

    assert {"auth_user", "knox_authtoken", "django_session"} < set(tables)
    for query in [*(f"SELECT FROM {table}" for table in tables), "CREATE TABLE mine ()"]:
        with pytest.raises(ProgrammingError, match="permission denied"), transaction.atomic():
            run_sql(query)
    run_sql("RESET ROLE")
    call_command("reader", "--revoke", stdout=io.StringIO())
    run_sql(f"SET LOCAL ROLE {role}")
    with pytest.raises(ProgrammingError, match="permission denied"), transaction.atomic():
        run_sql("SELECT FROM episodes")
    run_sql("RESET ROLE")
