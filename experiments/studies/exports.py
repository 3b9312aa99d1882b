"""A study's episodes, evaluations or trials as one table."""

from experiments.models import Study
from experiments.results.query_params import ExportQueryParams
from experiments.results.tables import exports
from experiments.results.tables.formats import ExportTable
from experiments.search.exports import cast_row, infer_column_types
from experiments.studies.services import TIMESTAMP_FIELDS, list_study_experiments


def export_study(study: Study, params: ExportQueryParams) -> ExportTable:
    """Each row starts with its experiment's id and the study's varied values.

    A trial's row also has the shortest path, against which its steps are judged.
    """
    experiments = list_study_experiments(study, *TIMESTAMP_FIELDS, "summary", "trial_set__agent")
    types = dict(
        sorted(infer_column_types([experiment.variant or {} for experiment in experiments]).items())
    )
    labels = [cast_row(experiment.variant or {}, types) for experiment in experiments]
    if params.table == "trials":
        for label, experiment in zip(labels, experiments, strict=True):
            if experiment.trial_set.optimal_steps is not None:
                label["optimal_steps"] = experiment.trial_set.optimal_steps
    metadata = {"study": {"id": study.pk, "name": study.name, "spec": study.spec}}
    return exports.export_experiments(experiments, params, metadata, labels)
