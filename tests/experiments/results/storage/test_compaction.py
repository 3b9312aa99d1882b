"""A purge returns space to the filesystem wherever the deleted rows lie, and changes no other."""

import random
from datetime import timedelta

import psycopg
import pytest
from django.db import connection

from experiments.config.disk import MIB
from experiments.execution.purging import purge_and_compact
from experiments.models import Experiment, Trial

NUMERIC_TYPES = ("FloatField", "IntegerField", "BigIntegerField")


def insert_trials(experiment, indexes, row_bytes, rng):
    """Trials of incompressible bytes. Those above 2 kB go to the TOAST table."""
    trial_set_id = Experiment.objects.get(pk=experiment["id"]).trial_set_id
    defaults = {
        field.name: [] if field.get_internal_type() == "ArrayField" else 0
        for field in Trial._meta.concrete_fields
        if field.get_internal_type() in ("ArrayField", *NUMERIC_TYPES) and field.name != "index"
    }
    Trial.objects.bulk_create(
        Trial(trial_set_id=trial_set_id, index=index, steps=rng.randbytes(row_bytes), **defaults)
        for index in indexes
    )


def hash_trials(experiment):
    trial_set_id = Experiment.objects.get(pk=experiment["id"]).trial_set_id
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT array_agg(md5(t::text) ORDER BY index) FROM experiments_trial t"
            " WHERE trial_set_id = %s",
            [trial_set_id],
        )
        return cursor.fetchone()


def create_interleaved_trials(owner, layout, deleted_row_bytes, retained_row_bytes):
    """Each letter of `layout` is 2 MiB of trials: d of a deleted experiment, r of the result."""
    rng = random.Random(0)
    deleted, retained = owner.submit_experiment(seed=1), owner.submit_experiment(seed=2)
    for position, letter in enumerate(layout):
        row_bytes = deleted_row_bytes if letter == "d" else retained_row_bytes
        indexes = range(position * 10_000, position * 10_000 + 2 * MIB // row_bytes)
        insert_trials(deleted if letter == "d" else retained, indexes, row_bytes, rng)
    owner.delete(f"experiments/{deleted['id']}/")
    return retained


@pytest.mark.parametrize(
    ("layout", "deleted_row_bytes", "retained_row_bytes"),
    [
        ("ddddrrrr", 50_000, 50_000),
        ("rrddddr", 50_000, 200_000),
        ("drdrdrdr", 1500, 1500),
    ],
)
def test_purge_returns_space(
    transactional_db, owner, layout, deleted_row_bytes, retained_row_bytes
):
    retained = create_interleaved_trials(owner, layout, deleted_row_bytes, retained_row_bytes)
    expected_hashes = hash_trials(retained)
    purged_count, freed_bytes = purge_and_compact(timedelta(0))
    assert purged_count == 1
    assert freed_bytes > 6.5 * MIB
    assert hash_trials(retained) == expected_hashes


def test_space_held_by_an_open_transaction_is_returned_by_the_next_purge(transactional_db, owner):
    create_interleaved_trials(owner, "ddddrr", 50_000, 50_000)
    with psycopg.connect(**connection.get_connection_params()) as backup:
        backup.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        backup.execute("SELECT 1")
        assert purge_and_compact(timedelta(0)) == (1, 0)
    assert purge_and_compact(timedelta(0))[1] > 6 * MIB
