import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from experiments.models import Trial
from experiments.results.storage import codec, trial_reader, trial_writer
from tests.support.results import make_trial_results, store_experiment

SHAPES = array_shapes(min_dims=2, max_dims=2, max_side=6)
EDGES = st.sampled_from([0.0, -0.0, 255.0, 256.0, 65535.0, 65536.0, 2.0**32 - 1, 2.0**32, -1.0])


@settings(derandomize=True, deadline=None)
@given(arrays(float, SHAPES, elements=EDGES | st.floats()) | arrays(np.int32, SHAPES))
def test_packing_keeps_every_bit(series):
    packed = codec.pack_series(series)
    assert (
        codec.unpack_series(packed, series.shape[1]).astype(series.dtype).tobytes()
        == series.tobytes()
    )
    assert packed == [codec.pack_series(row[None])[0] for row in series]


@pytest.mark.parametrize(
    ("series", "packed"),
    [
        ([100.0, 100.0, 100.0], b"\1d"),
        ([1, 256, 2, 2], b"\2\1\0\0\1\2\0"),
        ([65536], b"\4\0\0\1\0"),
        ([-2.0, -2.0], b"\x08" + bytes(7) + b"\xc0"),
    ],
)
def test_packing_uses_narrowest_width_and_trims_constant_tail(series, packed):
    assert codec.pack_series(np.array([series])) == [packed]


def test_trials_round_trip(owner, monkeypatch):
    monkeypatch.setattr(trial_reader, "VALUES_PER_CHUNK", 100)
    results = make_trial_results(7, 30, evaluations=3)
    trial_set = store_experiment(owner, results, evaluation={"every": 10}).trial_set
    trials = list(trial_reader.read_trials(trial_set, [0, 1, 2, 4, 6, 9]))
    assert [trial.index for trial in trials] == [0, 1, 2, 4, 6]
    for trial in trials:
        for name in ("steps", "returns", "termination_reasons", "custom_metrics", "evaluation"):
            expected = getattr(results[trial.index], name)
            np.testing.assert_array_equal(getattr(trial, name), expected, strict=True)
        assert trial_writer.are_bitwise_equal(trial, results[trial.index])
    perturbed = dataclasses.replace(trials[0], returns=np.nextafter(trials[0].returns, 1e9))
    assert not trial_writer.are_bitwise_equal(perturbed, results[0])


def test_a_stored_row_does_not_depend_on_its_batch(owner, monkeypatch):
    results = make_trial_results(4, 20_000)
    batched = store_experiment(owner, results)
    monkeypatch.setattr(trial_reader, "VALUES_PER_CHUNK", 1)
    single = store_experiment(owner, results)
    columns = [field.name for field in Trial._meta.concrete_fields if field.name != "trial_set"]
    batched_rows, single_rows = (
        list(
            Trial.objects.filter(trial_set=experiment.trial_set).order_by("index").values(*columns)
        )
        for experiment in (batched, single)
    )
    assert batched_rows == single_rows
