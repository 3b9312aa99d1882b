"""Writes many rows as one JSON value.

`bulk_create` and `bulk_update` build and quote an expression per cell, which would dominate the
time of a study of small experiments.
"""

from collections.abc import Sequence
from typing import Any

import orjson
from django.db import connection
from django.db.models import Field, Model


def insert_rows(instances: Sequence[Model], on_conflict: str = "") -> None:
    """Insert `instances` of one model with JSON-serializable values, and set their ids."""
    options = instances[0]._meta
    fields: list[Field[Any, Any]] = [
        field for field in options.concrete_fields if not field.primary_key
    ]
    rows = [
        {field.column: _get_field_value(instance, field) for field in fields}
        for instance in instances
    ]
    columns = ", ".join(connection.ops.quote_name(str(field.column)) for field in fields)
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {options.db_table} ({columns}) SELECT {columns}"
            f" FROM jsonb_populate_recordset(NULL::{options.db_table}, %s)"
            f" {on_conflict} RETURNING id",
            [encode_json(rows)],
        )
        for instance, (pk,) in zip(instances, cursor.fetchall(), strict=True):
            instance.pk, instance._state.adding, instance._state.db = pk, False, connection.alias


def update_rows(instances: Sequence[Model], columns: Sequence[str]) -> None:
    """Save `columns` of `instances` of one model. The caller must hold their row locks."""
    if not instances:
        return
    table = instances[0]._meta.db_table
    rows = [
        {column: getattr(instance, column) for column in ("id", *columns)} for instance in instances
    ]
    assignments = ", ".join(f"{column} = new.{column}" for column in columns)
    with connection.cursor() as cursor:
        cursor.execute(
            f"UPDATE {table} old SET {assignments}"
            f" FROM jsonb_populate_recordset(NULL::{table}, %s) new WHERE old.id = new.id",
            [encode_json(rows)],
        )


def encode_json(data: Any) -> str:
    return orjson.dumps(data, option=orjson.OPT_SERIALIZE_NUMPY).decode()


def _get_field_value(instance: Model, field: Field[Any, Any]) -> Any:
    """Return the value of `field`. `auto_now_add` applies only where it is None."""
    value = getattr(instance, field.attname)
    return field.pre_save(instance, add=True) if value is None else value
