"""However a study's spec selects its environments, each experiment gets the released defaults."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from agents.errors import SpecError
from agents.validation import parse_model
from experiments.studies.expansion import expand_study
from experiments.studies.spec import StudySpec
from experiments.upgrades.released_defaults import upgrade_experiment_spec, upgrade_study_spec

NAMES = ["tiger", "cheese"]
ENVIRONMENTS = [
    *({"name": name} for name in NAMES),
    {"kind": "pomdp", "text": "a file"},
    {"kind": "table", "states": 2},
    {"kind": "maze", "layout": "SG"},
]
LAYERS = st.sampled_from(
    [
        {},
        {"max_steps": 7, "agent.alpha": 0.5},
        {"agent": {"algorithm": "random"}},
        *({"environment": environment} for environment in ENVIRONMENTS),
        *({f"environment.{key}": options[key] for key in options} for options in ENVIRONMENTS),
    ]
)
AXES = [("environment.name", NAMES), ("environment", ENVIRONMENTS), ("environment.kind", ["pomdp"])]
SEARCHES = st.sampled_from(
    [
        {},
        *({"grid": {path: values}} for path, values in AXES),
        *(
            {"random": {"draws": 5, "parameters": {path: {"choice": values}}}}
            for path, values in AXES
        ),
    ]
)


def expand_specs(study):
    return [point.build_spec() for point in expand_study(parse_model(StudySpec, study))]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(LAYERS, st.dictionaries(st.sampled_from("ab"), LAYERS), SEARCHES)
def test_upgrading_a_study_upgrades_each_of_its_experiments(base, variants, search):
    study = {"base": base, "variants": variants, **search}
    try:
        specs = expand_specs(study)
    except SpecError:  # Two axes set the same path.
        specs = []
    assume(specs)
    assume(all(len(spec.get("environment", {}).keys() & {"name", "kind"}) == 1 for spec in specs))
    assert expand_specs(upgrade_study_spec(study, [], [])) == [
        upgrade_experiment_spec(
            {"max_steps": 50_000, "agent": {}} | spec, spec["environment"].get("kind")
        )
        for spec in specs
    ]


@pytest.mark.parametrize("versions", [[("ours", 1), ("ours", 3)], [("ours", 3), ("ours", 1)]])
def test_a_saved_environment_is_pinned_to_the_latest_version_that_the_study_ran(versions):
    assert upgrade_study_spec({}, versions, [])["environment_versions"] == {"ours": 3}


@pytest.mark.parametrize(
    "axes",
    [
        {"variants": {"own": {}, "flat": {"agent.algorithm": "complex_q"}}},
        {"grid": {"agent": [{"algorithm": "plugin"}, {"algorithm": "complex_q"}]}},
    ],
)
def test_plugin_keeps_its_own_default_reward_scale(axes):
    study = {"base": {"agent": {"algorithm": "plugin"}}, **axes}
    agents = [{"algorithm": "plugin", "reward_scale": 0.5}, {"algorithm": "complex_q"}]
    assert [spec["agent"] for spec in expand_specs(upgrade_study_spec(study, [], agents))] == [
        {"algorithm": "plugin", "reward_offset": 0},
        {"algorithm": "complex_q", "reward_offset": 0, "reward_scale": 1},
    ]
