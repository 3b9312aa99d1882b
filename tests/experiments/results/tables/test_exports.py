import csv
import dataclasses
import io
import json

import duckdb
import httpx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from experiments.core.errors import ConflictError
from experiments.models import Trial
from experiments.results.query_params import ExportQueryParams
from experiments.results.storage import trial_reader
from experiments.results.tables import exports, formats
from tests.support.api import TINY_SPEC
from tests.support.results import make_trial_results, store_constant_trials, store_experiment

READERS = {
    "csv": [
        pd.read_csv,
        pl.read_csv,
        lambda path: duckdb.read_csv(path).df(),
    ],
    "jsonl": [
        lambda path: pd.read_json(path, lines=True, precise_float=True),
        pl.read_ndjson,
        lambda path: duckdb.read_json(path).df(),
    ],
    "parquet": [pd.read_parquet, pl.read_parquet, lambda path: duckdb.read_parquet(path).df()],
}


def encode_to_bytes(table, extension):
    return b"".join(formats.encode_table(table, extension))


@pytest.mark.parametrize("extension", READERS)
def test_pandas_polars_and_duckdb_read_every_bit(owner, create_client, tmp_path, extension):
    """Readers guess types from the first rows, where these returns are integers."""
    results = make_trial_results(2, 21_000)
    results[0] = dataclasses.replace(results[0], returns=np.full(21_000, 100.0))
    path = tmp_path / f"export.{extension}"
    path.write_bytes(create_client(store_experiment(owner, results)).get_export(extension))
    expected = {
        "trial": np.repeat([0, 1], 21_000),
        "episode": np.tile(np.arange(21_000), 2),
        "steps": np.concatenate([result.steps for result in results]),
        "return": np.concatenate([result.returns for result in results]),
        "truncated": np.concatenate([result.truncated for result in results]),
        "subagents": np.concatenate([result.custom_metrics[0] for result in results]),
    }
    for read in READERS[extension]:
        frame = read(str(path))
        assert list(frame.columns) == list(expected)
        assert frame["truncated"].to_numpy().dtype == bool
        for name, values in expected.items():
            np.testing.assert_array_equal(frame[name].to_numpy(), values)


def test_text_formats_have_exact_bytes(owner, create_client):
    stored = create_client(store_constant_trials(owner, [7, 9]))
    assert stored.get_export("csv") == (
        b"trial,episode,steps,return,truncated\n0,0,7,-7.0,false\n1,0,9,-9.0,false\n"
    )
    assert stored.get_export("jsonl", trials=1) == (
        b'{"trial":1,"episode":0,"steps":9,"return":-9.0,"truncated":false}\n'
    )


def test_the_bytes_depend_only_on_the_trials(owner, create_client, monkeypatch):
    first, second = (
        create_client(store_experiment(owner, make_trial_results(9, 40), name=name))
        for name in "ab"
    )
    expected = [first.get_export("csv"), first.get_export("jsonl")]
    monkeypatch.setattr(trial_reader, "VALUES_PER_CHUNK", 100)
    monkeypatch.setattr(formats, "ROWS_PER_BATCH", 7)
    assert [second.get_export("csv"), second.get_export("jsonl")] == expected


def test_export_selects_columns_trials_and_episodes(stored):
    query = {"columns": "steps, trial", "trials": "0-1,7", "episodes": "3,43-99"}
    expected = stored.get_frame().query("trial in (0, 1, 7) and episode in (3, 43, 44)")
    assert stored.get_frame(**query).equals(expected[["steps", "trial"]].reset_index(drop=True))
    assert stored.get("export.csv", **query)["Argand-Rows"] == "9"
    assert stored.get_export("csv", columns="episode", table="evaluations", trials=0) == (
        b"episode\n9\n19\n29\n39\n"
    )
    assert stored.get_error_field("export.csv", columns="step") == "columns"
    assert stored.get_error_field("export.csv", table="trials", episodes="1") == "episodes"


def test_parquet_carries_the_spec_in_many_row_groups(stored, monkeypatch):
    expected = stored.get_frame()
    monkeypatch.setattr(trial_reader, "VALUES_PER_CHUNK", 200)
    monkeypatch.setattr(formats, "_BYTES_PER_ROW_GROUP", 5000)
    file = pq.ParquetFile(io.BytesIO(stored.get_export("parquet")))
    assert json.loads(file.metadata.metadata[b"argand"])["spec"] == stored.get_json()["spec"]
    assert file.num_row_groups > 2
    assert file.read().to_pandas().equals(expected)


def test_an_experiment_with_no_trial_yet_has_a_header(owner):
    path = f"experiments/{owner.submit_experiment()['id']}/export"
    assert owner.get(f"{path}.csv").getvalue() == b"trial,episode,steps,return,truncated\n"
    assert pq.read_table(io.BytesIO(owner.get(f"{path}.parquet").getvalue())).shape == (0, 5)


def test_several_experiments_share_one_table(owner):
    flat, growing = (
        store_constant_trials(owner, [7]),
        store_experiment(owner, make_trial_results(2, 3)),
    )
    labels = [{"name": "=1+1", "alpha": 1}, {"alpha": 0.5}]
    params = ExportQueryParams(columns="experiment,name,alpha,trial,subagents", episodes="0")
    table = exports.export_experiments([flat, growing], params, labels=labels)
    assert encode_to_bytes(table, "csv").decode().splitlines()[1:] == [
        f'{flat.pk},"\'=1+1",1.0,0,',
        *(
            f"{growing.pk},,0.5,{result.index},{result.custom_metrics[0, 0]}"
            for result in make_trial_results(2, 3)
        ),
    ]
    assert table.row_count == 3


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.none() | st.floats(), st.none() | st.text(" =+-@\t\r\n\",;aé'"))))
def test_any_float_and_text_survive_and_no_cell_is_a_formula(rows):
    schema = pa.schema({"=x": pa.float64(), "text": pa.string()})
    batch = pa.RecordBatch.from_pylist([{"=x": x, "text": text} for x, text in rows], schema)
    as_csv, as_jsonl = (
        encode_to_bytes(formats.ExportTable(schema, [batch]), extension)
        for extension in ("csv", "jsonl")
    )
    header, *cells = csv.reader(io.StringIO(as_csv.decode(), newline=""))
    assert header == ["'=x", "text"]
    objects = map(json.loads, as_jsonl.splitlines())
    for (x, text), (x_cell, text_cell), record in zip(rows, cells, objects, strict=True):
        assert repr(float(x_cell) if x_cell else None) == repr(x)
        assert text_cell in (text or "", f"'{text}")
        assert not text_cell.lstrip().startswith(("=", "+", "-", "@"))
        assert repr(record["=x"]) == repr(x if x is not None and np.isfinite(x) else None)
        assert record["text"] == text


@pytest.mark.parametrize("extension", READERS)
def test_every_reader_rejects_a_failed_export(stored, monkeypatch, tmp_path, extension):
    monkeypatch.setattr(trial_reader, "VALUES_PER_CHUNK", 200)
    monkeypatch.setattr(formats, "_BYTES_PER_ROW_GROUP", 5000)
    response = stored.get(f"export.{extension}")
    Trial.objects.filter(index=20).delete()
    path = tmp_path / f"export.{extension}"
    with path.open("wb") as file, pytest.raises(ConflictError):
        file.writelines(response.streaming_content)
    assert path.stat().st_size > 5000
    for read in READERS[extension]:
        with pytest.raises((ValueError, pl.exceptions.PolarsError, duckdb.Error)):
            read(str(path))


def test_gunicorn_aborts_a_failed_export(lab):
    """Each trial is one chunk, and the last is deleted."""
    budget = {"trials": 2, "episodes": trial_reader.VALUES_PER_CHUNK // 2 + 1, "max_steps": 1}
    pk = lab.run_experiment(TINY_SPEC | budget | {"reuse": False})["id"]
    lab.execute_sql(
        "DELETE FROM experiments_trial WHERE index = 1"
        " AND trial_set_id = (SELECT trial_set_id FROM experiments_experiment WHERE id = %s)",
        [pk],
    )
    for extension in READERS:
        received = []
        with lab.http.stream("GET", f"experiments/{pk}/export.{extension}") as response:
            assert response.status_code == 200
            with pytest.raises(httpx.RemoteProtocolError):
                received.extend(response.iter_bytes())
        assert b"EXPORT FAILED" in b"".join(received)[-50:]
    lab.http.delete(f"experiments/{pk}/")


def test_trailing_comma_is_ignored_and_wrong_path_lists_formats(stored):
    assert stored.get_export("csv", columns="steps,") == stored.get_export("csv", columns="steps")
    for path in ("export.json", "export.csv/", "export/"):
        assert "export.jsonl" in stored.get(path).json()["message"]


@pytest.mark.usefixtures("_chunk_sizes")
@pytest.mark.parametrize("table", ["episodes", "evaluations", "trials"])
def test_batched_read_keeps_each_experiments_rows(owner, table):
    shapes = [(2, 20), (4, 20), (1, 20), (9, 20), (3, 20), (3, 30), (2, 30)]
    experiments = [
        store_experiment(
            owner,
            make_trial_results(*shape, seed, evaluations=shape[1] // 10),
            evaluation={"every": 10},
        )
        for seed, shape in enumerate(shapes)
    ]

    def read_rows(selected, **query):
        export = exports.export_experiments(selected, ExportQueryParams(table=table, **query))
        return pa.Table.from_batches(export.batches, export.schema).to_pylist()

    expected_rows = [row for experiment in experiments for row in read_rows([experiment])]
    assert read_rows(experiments) == expected_rows
    assert read_rows(experiments, trials="1,3") == [
        row for row in expected_rows if row["trial"] in (1, 3)
    ]
    Trial.objects.filter(trial_set=experiments[1].trial_set, index=2).delete()
    with pytest.raises(ConflictError):
        read_rows(experiments)
