"""Exports the rows of one or more experiments as a table."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
from numpy.typing import NDArray

from agents.errors import FieldError, SpecError
from agents.validation import build_unknown_choice_error
from experiments.models import Experiment
from experiments.results.query_params import ExportQueryParams, parse_index_mask
from experiments.results.storage import trial_reader
from experiments.results.tables import rows
from experiments.results.tables.formats import ROWS_PER_BATCH, ExportTable


class _ExperimentSelection(NamedTuple):
    experiment: Experiment
    label_columns: Mapping[str, Any]
    trial_mask: NDArray  # Shared by all the selections of an export, as is `episode_mask`.
    episode_mask: NDArray

    def get_selected_indices(self, kind: rows.TableKind) -> tuple[NDArray, NDArray]:
        points = self.episode_mask[rows.get_row_episodes(self.experiment.trial_set, kind)]
        return self.get_selected_trials(), np.flatnonzero(points)

    def get_selected_trials(self) -> NDArray:
        return self.trial_mask[: self.experiment.completed].nonzero()[0]


def export_experiment(
    experiment: Experiment, params: ExportQueryParams, spec: dict[str, Any]
) -> ExportTable:
    return _build_table([experiment], [{}], params, _build_metadata(experiment, spec))


def export_experiments(
    experiments: Sequence[Experiment],
    params: ExportQueryParams,
    metadata: Mapping[str, Any] = {},
    labels: Sequence[Mapping[str, Any]] | None = None,
) -> ExportTable:
    """Export rows that start with `experiment` and its `labels`. A missing column is null.

    The values of one label must have one type. Parquet's metadata also holds `metadata`.
    """
    labels = [
        {"experiment": experiment.pk, **extra_labels}
        for experiment, extra_labels in zip(
            experiments, labels or [{}] * len(experiments), strict=True
        )
    ]
    descriptions = [_build_metadata(experiment, experiment.spec) for experiment in experiments]
    return _build_table(experiments, labels, params, {**metadata, "experiments": descriptions})


def _build_table(
    experiments: Sequence[Experiment],
    labels: Sequence[Mapping[str, Any]],
    params: ExportQueryParams,
    metadata: Mapping[str, Any],
) -> ExportTable:
    kind = params.table
    if not experiments:
        raise SpecError(FieldError("", "there is no experiment to export"))
    if kind == "evaluations" and not any(
        experiment.trial_set.evaluation for experiment in experiments
    ):
        raise SpecError(FieldError("table", "nothing was evaluated", kind, "episodes, trials"))
    if kind == "trials" and params.episodes is not None:
        raise SpecError(FieldError("episodes", "does not apply to trials", params.episodes))
    trials = parse_index_mask(
        params.trials, max(experiment.trials for experiment in experiments), "trials"
    )
    longest = max(experiment.trial_set.episodes for experiment in experiments)
    episodes = parse_index_mask(params.episodes, longest, "episodes")
    selections = [
        _ExperimentSelection(*pair, trials, episodes)
        for pair in zip(experiments, labels, strict=True)
    ]
    schema = _build_schema(selections, params).with_metadata({"argand": orjson.dumps(metadata)})
    groups = list(
        trial_reader.group_into_chunks(
            selections,
            lambda selection: (selection.experiment.trial_set, selection.experiment.completed),
        )
    )
    row_count = sum(
        len(group[0].get_selected_indices(kind)[1])
        * sum(len(selection.get_selected_trials()) for selection in group)
        for group in groups
    )
    batches = (batch for group in groups for batch in _generate_batches(group, kind, schema))
    return ExportTable(schema, batches, row_count)


def _build_schema(
    selections: Sequence[_ExperimentSelection], params: ExportQueryParams
) -> pa.Schema:
    label_names = dict.fromkeys(
        name for selection in selections for name in selection.label_columns
    )
    types = {
        name: pa.array([selection.label_columns.get(name) for selection in selections]).type
        for name in label_names
    }
    get_columns = rows.get_available_columns if params.columns else rows.get_default_columns
    for _, (selection, *_) in groupby(
        selections,
        key=lambda selection: trial_reader.get_trial_shape(selection.experiment.trial_set),
    ):
        for name, column in get_columns(selection.experiment.trial_set, params.table).items():
            types[name] = pa.from_numpy_dtype(column.dtype)
    for name in params.columns:
        if name not in types:
            raise SpecError(build_unknown_choice_error("columns", name, list(types), "column"))
    return pa.schema({name: types[name] for name in params.columns or types})


def _read_chunks(
    group: list[_ExperimentSelection], kind: rows.TableKind, names: list[str]
) -> Iterator[tuple[rows.ColumnArrays, NDArray]]:
    """Yield each chunk with the index in `group` of every trial's selection."""
    first, (trials, points) = group[0].experiment, group[0].get_selected_indices(kind)
    if len(group) == 1:
        for chunk in rows.read_rows(first, kind, names, trials, points):
            yield chunk, np.zeros(len(chunk[names[0]]), np.int32)
        return
    trial_arrays = [selection.get_selected_trials() for selection in group]
    selection_indices = np.arange(len(group), dtype=np.int32).repeat(
        [len(array) for array in trial_arrays]
    )
    if len(selection_indices) and len(points):
        set_ids = np.array([selection.experiment.trial_set_id for selection in group])[
            selection_indices
        ]
        trials = np.concatenate(trial_arrays)
        yield (
            rows.read_rows_across_sets(first.trial_set, kind, names, set_ids, trials, points),
            selection_indices,
        )


def _generate_batches(
    group: list[_ExperimentSelection], kind: rows.TableKind, schema: pa.Schema
) -> Iterator[pa.RecordBatch]:
    available = rows.get_available_columns(group[0].experiment.trial_set, kind)
    names = [name for name in available if name in schema.names] or ["trial"]
    labels = {
        field.name: pa.array(
            [selection.label_columns.get(field.name) for selection in group], field.type
        )
        for field in schema
        if field.name not in available
    }
    for chunk, selection_indices in _read_chunks(group, kind, names):
        flat: rows.ColumnArrays = {
            name: matrix.astype(available[name].dtype, "C").ravel()
            for name, matrix in chunk.items()
        }
        if labels:
            selection_indices = selection_indices.repeat(chunk[names[0]].shape[1])
        for start in range(0, len(flat[names[0]]), ROWS_PER_BATCH):
            row_slice = slice(start, start + ROWS_PER_BATCH)
            columns = [
                labels[name].take(selection_indices[row_slice])
                if name in labels
                else flat[name][row_slice]
                for name in schema.names
            ]
            yield pa.record_batch(columns, schema)


def _build_metadata(experiment: Experiment, spec: dict[str, Any]) -> dict[str, Any]:
    return {
        "id": experiment.pk,
        "name": experiment.name,
        "spec": spec,
        "completed": experiment.completed,
        "revision": experiment.trial_set.revision,
        "environment_digest": experiment.trial_set.environment_id,
    }
