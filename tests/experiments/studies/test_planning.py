import json

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from hypothesis import given, settings
from hypothesis import strategies as st

from experiments.models import Experiment, StoredEnvironment, Study, TrialSet
from experiments.studies import planning
from experiments.studies.expansion import expand_study
from experiments.studies.spec import Sampler, StudySpec
from tests.support.api import TINY_SPEC
from tests.support.studies import (
    finish_experiment,
    get_field_errors,
    list_study_experiments,
    submit_study,
)

ALPHAS = {"agent.alpha": [0.1, 0.2]}


def expand_specs(**study):
    return [point.build_spec() for point in expand_study(StudySpec(**study))]


def build_random_search(draws=5, seed=0, **parameters):
    paths = {f"agent.{name}": sampler for name, sampler in parameters.items()}
    return {"draws": draws, "seed": seed, "parameters": paths}


def test_variants_are_crossed_with_generated_mazes_and_draws(owner):
    study = submit_study(
        owner,
        tags=["family"],
        base={"environment": {"kind": "generated_maze"}, "trials": 2, "episodes": 3},
        variants={
            "flat": {"agent": {"algorithm": "complex_q"}},
            "rival": {"agent.algorithm": "q_learning", "agent": {"epsilon": 0.3}},
        },
        grid={"environment.seed": {"first": 4, "last": 6}},
        random=build_random_search(2, alpha={"log_uniform": [0.01, 1]}),
    )
    experiments = list_study_experiments(study)
    assert len(experiments) == study["progress"]["experiments"] == 2 * 3 * 2
    assert len({experiment.trial_set_id for experiment in experiments}) == 12
    assert len({experiment.trial_set.environment_id for experiment in experiments}) == 3
    last = experiments[-1]
    alpha = last.spec["agent"]["alpha"]
    assert last.variant == {"variant": "rival", "environment.seed": 6, "agent.alpha": alpha}
    assert last.name == f"rival, alpha={alpha}, environment.seed=6"
    assert (last.spec["agent"]["epsilon"], last.tags) == (0.3, ["family"])
    assert len({experiment.spec["agent"]["alpha"] for experiment in experiments}) == 2


def test_study_experiment_equals_standalone_submission(owner):
    in_study = list_study_experiments(submit_study(owner, grid=ALPHAS))[1]
    standalone = Experiment.objects.get(
        pk=owner.submit_experiment(agent=TINY_SPEC["agent"] | {"alpha": 0.2})["id"]
    )
    assert (standalone.spec, standalone.trial_set_id) == (in_study.spec, in_study.trial_set_id)


def test_the_stored_spec_makes_the_same_study(owner):
    first = submit_study(
        owner, grid=ALPHAS, random=build_random_search(3, gamma={"uniform": [0, 1]})
    )
    second = submit_study(owner, **owner.get(f"studies/{first['id']}/").json()["spec"])
    sets = [
        {experiment.trial_set_id for experiment in list_study_experiments(study)}
        for study in (first, second)
    ]
    assert sets[0] == sets[1]


@pytest.mark.parametrize(
    ("base", "override", "expected"),
    [
        ({"name": "a", "version": 2, "slip": 0.1}, {"name": "b"}, {"name": "b", "slip": 0.1}),
        ({"name": "a", "version": 2}, {"slip": 0.1}, {"name": "a", "version": 2, "slip": 0.1}),
        ({"kind": "maze", "layout": "S.G"}, {"name": "b"}, {"name": "b"}),
        ({"kind": "maze", "layout": "S.G"}, {"kind": "t_maze"}, {"kind": "t_maze"}),
        ({"name": "a"}, {"kind": "t_maze"}, {"kind": "t_maze"}),
        ({"slip": 0.1}, {"name": "b"}, {"name": "b", "slip": 0.1}),
    ],
)
def test_options_carry_over_to_another_environment_but_a_layout_does_not(base, override, expected):
    assert expand_specs(base={"environment": base}, grid={"environment": [override]}) == [
        {"environment": expected}
    ]


def test_draws_are_fixed_by_their_seed_and_only_grow():
    alpha = {"uniform": [0, 1]}
    few = expand_specs(random=build_random_search(2, alpha=alpha))
    more = expand_specs(random=build_random_search(9, traces={"integer": [1, 8]}, alpha=alpha))
    assert [spec["agent"]["alpha"] for spec in more[:2]] == [spec["agent"]["alpha"] for spec in few]
    assert [spec["agent"]["alpha"] for spec in few] == [0.321994, 0.910247]
    assert few != expand_specs(random=build_random_search(2, seed=1, alpha=alpha))


def test_log_uniform_draws_favour_no_power_of_ten():
    drawn = expand_specs(random=build_random_search(900, alpha={"log_uniform": [0.001, 1]}))
    assert 250 < sum(spec["agent"]["alpha"] < 0.01 for spec in drawn) < 350


@settings(derandomize=True, deadline=None)
@given(
    st.sampled_from(["uniform", "log_uniform", "integer"]),
    st.lists(st.floats(1e-300, 1e15), min_size=2, max_size=2).map(sorted),
    st.floats(0, 1, exclude_max=True),
)
def test_draw_lies_within_bounds(kind, bounds, fraction):
    bounds = list(map(int, bounds)) if kind == "integer" else bounds
    assert bounds[0] <= Sampler(**{kind: bounds}).get_quantile(fraction) <= bounds[1]


@pytest.mark.parametrize(
    ("study", "expected_field", "message"),
    [
        ({"grid": {"agent.alpha": [0.1, 7]}}, "grid.agent.alpha.1", "alpha=7"),
        ({"grid": {"agent.alhpa": [0.1]}}, "grid.agent.alhpa.0", "did you mean 'alpha'"),
        ({"grid": {"alpha": [0.1]}}, "grid.alpha", "did you mean 'agent.alpha'"),
        ({"grid": {"speed": [0.1]}}, "grid.speed", "unknown key"),
        ({"grid": {"agent": {"alpha": [0.1]}}}, "grid.agent", "not nested"),
        ({"trials": 5, "grid": ALPHAS}, "trials", "under `base`"),
        (
            {"grid": {"evaluation": [None], "evaluation.every": [5]}},
            "grid.evaluation.every.0",
            "also",
        ),
        ({"grid": {"evaluation.every": [5], "evaluation": [None]}}, "grid.evaluation.0", "also"),
        ({"grid": {"agent.alpha": [0.1, 0.1]}}, "grid.agent.alpha.1", "twice"),
        ({"grid": {"agent.alpha": []}}, "grid.agent.alpha", "at least 1"),
        ({"grid": {"agent.alpha": 0.1}}, "grid.agent.alpha", "list"),
        ({"grid": {"seed": {"first": 3, "last": 1}}}, "grid.seed", "ascend"),
        ({"grid": {"agent.subgoals.0": [[1]]}}, "grid.agent.subgoals.0", "whole value"),
        ({"grid": {"environment": [{"name": "rng-8"}]}}, "grid.environment.0.name", "ring-8"),
        ({"variants": {"a": {}, "b": {"agent": {"gamma": 2}}}}, "variants.b.agent.gamma", "«b»"),
        ({"variants": {"a": {"name": "x"}}}, "variants.a.name", "top of the study"),
        ({"variants": {"a": {"agent": 3}}}, "variants.a.agent", "object"),
        ({"variants": {"a": {"agent.alpha": 1}}, "grid": ALPHAS}, "grid.agent.alpha.1", "also set"),
        ({"base": TINY_SPEC | {"agent.algorithm": "random"}}, "base.agent.algorithm", "also set"),
        ({"base": TINY_SPEC | {"trials": 0}, "grid": ALPHAS}, "base.trials", "greater"),
        ({"base": {"agent": TINY_SPEC["agent"]}}, "base.environment", "required"),
        (
            {"random": build_random_search(alpha={"uniform": [2, 3]})},
            "random.parameters.agent.alpha",
            "1",
        ),
        (
            {"random": build_random_search(alpha={"log_uniform": [0, 1]})},
            "random.parameters.agent.alpha",
            "0",
        ),
        ({"random": build_random_search(alpha={})}, "random.parameters.agent.alpha", "one of"),
        ({"grid": ALPHAS | {"seed": {"first": 0, "last": 4000}}}, "", "8,002 experiments"),
        (
            {"base": TINY_SPEC | {"seed": float("nan")}, "grid": {"seed": [1]}},
            "base.seed",
            "stored",
        ),
        ({"base": TINY_SPEC | {"seed": 10**30}, "grid": {"seed": [1]}}, "base.seed", "stored"),
        (
            {
                "base": TINY_SPEC | {"trials": 500, "episodes": 10**6},
                "grid": {"seed": [*range(11)]},
            },
            "",
            "too many episodes",
        ),
    ],
)
def test_invalid_study_names_its_field_and_creates_nothing(owner, study, expected_field, message):
    errors = get_field_errors(owner.post_text("studies/", json.dumps({"base": TINY_SPEC} | study)))
    assert list(errors) == [expected_field]
    assert message in errors[expected_field]
    assert not any(model.objects.exists() for model in (Study, Experiment, TrialSet))


def test_environments_are_limited_in_number(owner, monkeypatch):
    monkeypatch.setattr(planning, "MAX_ENVIRONMENTS", 2)
    study = {"base": TINY_SPEC, "grid": {"environment.slip": [0, 0.1, 0.2]}}
    assert "distinct environments" in get_field_errors(owner.post("studies/", study))[""]


def test_a_preview_counts_what_is_left_to_compute_and_stores_nothing(owner):
    study = {"base": TINY_SPEC, "grid": ALPHAS | {"trials": [5, 8]}}
    before = owner.post("studies/preview/", study).json()
    assert not any(model.objects.exists() for model in (Study, TrialSet, StoredEnvironment))
    counts = {"experiments": 4, "trials": 26, "episodes": 520, "reused_trials": 10}
    assert counts.items() <= before.items()
    assert before["first"][0]["variant"] == {"agent.alpha": 0.1, "trials": 5}

    finish_experiment(list_study_experiments(submit_study(owner, grid=ALPHAS))[0], 10)
    after = owner.post("studies/preview/", study).json()
    assert after["reused_trials"] == 15
    assert 0 < after["rough_core_seconds"] < before["rough_core_seconds"]


def test_preview_uses_measured_trial_seconds(owner):
    def preview_seconds(**changes):
        study = {"base": TINY_SPEC | changes, "grid": {"agent.alpha": [0.3, 0.4]}}
        return owner.post("studies/preview/", study).json()["rough_core_seconds"]

    pilot = list_study_experiments(submit_study(owner, grid=ALPHAS))[0]
    finish_experiment(pilot, 10)
    TrialSet.objects.filter(pk=pilot.trial_set_id).update(trial_seconds=7)
    assert preview_seconds() == 2 * 5 * 7
    assert max(preview_seconds(episodes=21), preview_seconds(environment={"name": "sutton"})) < 1


def test_retried_submission_creates_one_study(owner):
    study, headers = {"base": TINY_SPEC, "grid": ALPHAS}, {"Idempotency-Key": "once"}
    first, second = (owner.post("studies/", study, headers=headers) for _ in range(2))
    assert first.json()["id"] == second.json()["id"]
    assert Experiment.objects.count() == 2


def test_queries_do_not_grow_with_the_study(owner):
    owner.post("environments/", {"name": "mine", "environment": {"name": "ring-8"}})
    counts = []
    for last in (1, 60):
        grid = {"seed": {"first": 0, "last": last}}
        with CaptureQueriesContext(connection) as queries:
            study = submit_study(
                owner, base=TINY_SPEC | {"environment": {"name": "mine"}}, grid=grid
            )
            owner.get(f"studies/{study['id']}/progress/")
            owner.get(f"studies/{study['id']}/results/")
        counts.append(len(queries))
    assert counts[0] == counts[1]
