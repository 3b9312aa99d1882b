"""The initial values of the forms of "Run again with changes"."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from django.db.models import prefetch_related_objects
from django.http import HttpRequest

from agents.errors import SpecError
from experiments.core.metadata import Metadata
from experiments.models import Experiment, Study
from experiments.schemas import get_full_spec
from experiments.studies import planning
from experiments.studies.expansion import expand_study, format_label, get_common_items
from experiments.studies.spec import StudySpec
from experiments.web.forms.defaults import (
    ENVIRONMENT_SELECTORS,
    FlatSpec,
    flatten_spec,
    omit_defaults,
    unflatten_spec,
)
from experiments.web.forms.study import StudyForm

_TRIAL_INPUTS = ("agent", "episodes", "max_steps", "seed", "evaluation")
_MAX_VARIANT_NAME_LENGTH = 100


def get_experiment_values(experiment: Experiment) -> dict[str, Any]:
    return _get_metadata(experiment) | omit_defaults(_get_spec(experiment))


def build_study_form(request: HttpRequest, study: Study) -> tuple[StudyForm, bool]:
    """Return a form for `study`, and whether submitting it reproduces the stored experiments.

    A study's spec is stored as it was posted, and may resolve differently today: a default has
    changed, a saved environment has a new version, or its name is that of another lab.
    """
    experiments = list(study.experiments.select_related("trial_set").order_by("pk"))
    expected = {
        _compute_trial_key(experiment.trial_set.environment_id, experiment.spec)
        for experiment in experiments
    }
    forms = []
    for spec in _generate_candidates(study.spec, experiments):
        form = StudyForm(request, spec | _get_metadata(study))
        # Experiments that were purged, or deleted before an export, are in the spec alone.
        if expected <= _compute_planned_trial_keys(form):
            return form, True
        forms.append(form)
    return forms[0], False


def _generate_candidates(
    spec: dict[str, Any], experiments: Sequence[Experiment]
) -> Iterator[dict[str, Any]]:
    """Yield the values of study forms, from the closest to `spec` to the most explicit."""
    base = flatten_spec(next(expand_study(StudySpec(base=spec.get("base", {})))).build_spec())
    if not experiments:
        yield spec | unflatten_spec(base)
        return
    first = flatten_spec(experiments[0].spec)
    # A winner's rerun has nothing but whole specs as variants, which no field could override.
    has_structure = bool(base or spec.get("grid") or spec.get("random"))
    if has_structure:
        yield spec | _add_selectors(base, first, spec)

    prefetch_related_objects(experiments, "trial_set__environment")
    stored = [flatten_spec(_get_spec(experiment)) for experiment in experiments]
    if has_structure:
        shared = get_common_items(stored)
        if shared.keys() & ENVIRONMENT_SELECTORS:
            base = {path: base[path] for path in base if path not in ENVIRONMENT_SELECTORS}
        required = _omit_setting_defaults(stored[0])
        for pinned in ({path: shared[path] for path in shared if path in required}, shared):
            pinned = {path: pinned[path] for path in pinned if path not in ("trials", "evaluation")}
            yield spec | _add_selectors(base | pinned, first, spec)
    yield _list_as_variants(experiments, stored)


def _list_as_variants(
    experiments: Sequence[Experiment], stored: Sequence[FlatSpec]
) -> dict[str, Any]:
    """Return a study with a variant for each experiment, and what they share as its base."""
    paths = {path for settings in stored for path in _omit_setting_defaults(settings)}
    explicit_specs = [
        {path: settings[path] for path in settings if path in paths} for settings in stored
    ]
    base = get_common_items(explicit_specs)
    if len({tuple(map(settings.get, ENVIRONMENT_SELECTORS)) for settings in explicit_specs}) > 1:
        base = {path: base[path] for path in base if not path.startswith("environment.")}
    variants: dict[str, FlatSpec] = {}
    for experiment, settings in zip(experiments, explicit_specs, strict=True):
        name = format_label(experiment.variant or {})
        if not 0 < len(name) <= _MAX_VARIANT_NAME_LENGTH or name in variants:
            name = f"experiment {experiment.pk}"
        variants[name] = {path: settings[path] for path in settings if path not in base}
    return _add_selectors(base, explicit_specs[0], {}) | {
        "variants": variants if len(explicit_specs) > 1 else {}
    }


def _add_selectors(base: FlatSpec, first: FlatSpec, spec: dict[str, Any]) -> dict[str, Any]:
    """Nest `base`, with the learner and environment of `first` where it leaves them to variants."""
    selectors = {"agent.algorithm": first["agent.algorithm"]}
    if not base.keys() & {"environment.name", "environment.kind"}:
        selectors |= {path: first[path] for path in ENVIRONMENT_SELECTORS if path in first}
    elif version := spec.get("environment_versions", {}).get(base.get("environment.name")):
        selectors["environment.version"] = version
    return unflatten_spec(selectors | {path: base[path] for path in base if base[path] != {}})


def _omit_setting_defaults(settings: FlatSpec) -> FlatSpec:
    return flatten_spec(omit_defaults(unflatten_spec(settings)))


def _get_spec(experiment: Experiment) -> dict[str, Any]:
    # An imported trial set has no key either, and an archive does not record `reuse`.
    reuse = experiment.imported or experiment.trial_set.key is not None
    return get_full_spec(experiment) | {"reuse": reuse}


def _get_metadata(resource: Experiment | Study) -> dict[str, Any]:
    return {key: getattr(resource, key) for key in Metadata.model_fields}


def _compute_planned_trial_keys(form: StudyForm) -> set[str]:
    try:
        submissions = planning.plan_study(form.body).submissions
    except SpecError:
        return set()
    return {
        _compute_trial_key(submission.task.environment.digest, submission.build_resolved_spec())
        for submission in submissions
    }


def _compute_trial_key(environment_digest: str, spec: dict[str, Any]) -> str:
    """Return a text that is equal for specs of the same trials, however jsonb writes numbers."""
    inputs = json.dumps([environment_digest, *map(spec.get, _TRIAL_INPUTS)])
    return json.dumps(json.loads(inputs, parse_int=float), sort_keys=True)
