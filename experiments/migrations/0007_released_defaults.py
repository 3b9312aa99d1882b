"""Writes the first release's defaults into stored specs, so that they name the same trials."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from itertools import batched
from typing import Any

from django.db import migrations

from experiments.upgrades import released_defaults
from experiments.upgrades.released_defaults import Json

BATCH_SIZE = 500
KEY_FIELDS = ("environment_id", "agent", "episodes", "max_steps", "seed", "evaluation", "learner")


def update_rows(connection: Any, model: Any, columns: list[str], rows: Iterable[Json]) -> None:
    """Write `rows`, dicts of an id and `columns`."""
    table = model._meta.db_table
    assignments = ", ".join(f"{column} = new.{column}" for column in columns)
    for batch in batched(rows, BATCH_SIZE, strict=False):
        with connection.cursor() as cursor:
            cursor.execute(
                f"UPDATE {table} old SET {assignments}"
                f" FROM jsonb_populate_recordset(NULL::{table}, %s) new"
                " WHERE old.id = new.id AND old.id = ANY(%s)",
                [json.dumps(batch), [row["id"] for row in batch]],
            )


def upgrade_environments(model: Any) -> dict[str, str]:
    """Return each environment's kind by its digest, which ignores options at these values."""
    kinds = {}
    for environment in model.objects.iterator(chunk_size=1):
        definition = json.loads(environment.text)
        kinds[environment.pk] = kind = definition["kind"]
        environment.text = json.dumps(released_defaults.upgrade_environment(definition, kind))
        environment.save(update_fields=["text"])
    return kinds


def upgrade_trial_sets(model: Any) -> Iterator[Json]:
    for inputs in model.objects.values("id", "key", *KEY_FIELDS).iterator(BATCH_SIZE):
        pk, is_shared = inputs.pop("id"), inputs.pop("key") is not None
        inputs["agent"] = released_defaults.upgrade_agent(inputs["agent"])
        key = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()
        yield {"id": pk, "agent": inputs["agent"], "key": key if is_shared else None}


def upgrade_experiments(model: Any, kinds: dict[str, str]) -> Iterator[Json]:
    rows = model.objects.values_list("id", "spec", "trial_set__environment")
    for pk, spec, digest in rows.iterator(BATCH_SIZE):
        yield {"id": pk, "spec": released_defaults.upgrade_experiment_spec(spec, kinds[digest])}


def upgrade_studies(model: Any) -> None:
    for study in model.objects.iterator(chunk_size=1):
        saved = study.experiments.filter(spec__environment__has_key="version")
        environments = saved.values_list("spec__environment", flat=True).distinct()
        versions = [(environment["name"], environment["version"]) for environment in environments]
        agents = study.experiments.values_list("spec__agent", flat=True)
        study.spec = released_defaults.upgrade_study_spec(study.spec, versions, list(agents))
        study.save(update_fields=["spec"])


def write_released_defaults(apps: Any, schema_editor: Any) -> None:
    schema_editor.execute("SET LOCAL statement_timeout = 0")
    connection = schema_editor.connection
    trial_sets = apps.get_model("experiments", "TrialSet")
    experiments = apps.get_model("experiments", "Experiment")
    kinds = upgrade_environments(apps.get_model("experiments", "StoredEnvironment"))
    upgrade_studies(apps.get_model("experiments", "Study"))  # Reads the specs as released.
    update_rows(connection, trial_sets, ["agent", "key"], upgrade_trial_sets(trial_sets))
    update_rows(connection, experiments, ["spec"], upgrade_experiments(experiments, kinds))


class Migration(migrations.Migration):
    dependencies = [("experiments", "0006_objectives")]

    operations = [migrations.RunPython(write_released_defaults)]
