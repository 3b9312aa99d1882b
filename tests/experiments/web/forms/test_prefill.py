"""Running again reproduces what is stored, and applies exactly what was edited."""

import pytest
from django.db import transaction
from hypothesis import HealthCheck, Phase, assume, given, settings
from hypothesis import strategies as st

from agents.environments import BUILTIN_ENVIRONMENTS
from agents.learners import get_algorithms
from experiments.models import Experiment, SavedEnvironment, Study
from tests.support.api import TINY_SPEC
from tests.support.forms import FormParser, submit_form
from tests.support.results import make_trial_results, store_experiment

SEEDED_SETTINGS = settings(
    derandomize=True,
    database=None,
    phases=[Phase.generate],  # Shrinking takes minutes.
    max_examples=25,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
TEXT = st.text(["a", " ", "\n", "\r", "\t", ",", '"', "<", "&", "論"], max_size=6)
METADATA = st.fixed_dictionaries(
    {"name": TEXT, "notes": TEXT, "tags": st.lists(TEXT.filter(str.strip), max_size=2)}
)
MAZE_OPTIONS = {"slip": st.sampled_from([0, 0.1, 1e-7]), "discount": st.sampled_from([0.5, 1])}
MAZES = st.one_of(
    st.fixed_dictionaries(
        {key: st.just(value) for key, value in selection.items()}, optional=MAZE_OPTIONS
    )
    for selection in (
        {"name": "ring-8"},
        {"name": "saved"},
        {"name": "saved", "version": 1},
        {"name": "ring-8", "layout": "S.\n.G"},
        {"kind": "maze", "layout": "S#G", "wrap": True},
    )
)
CRLF_TIGER = {
    "kind": "pomdp",
    "text": BUILTIN_ENVIRONMENTS["tiger"].definition["text"].replace("\n", "\r\n"),
}
ENVIRONMENTS = MAZES | st.sampled_from([{"name": "tiger"}, {"name": "cheese"}, CRLF_TIGER])
LEARNERS = st.sampled_from(["complex_q", "hierarchical_complex_q", "q_learning"])
AGENTS = st.fixed_dictionaries(
    {"algorithm": LEARNERS},
    optional={
        "alpha": st.sampled_from([0.1, 0.25, 1 / 3]),
        "gamma": st.sampled_from([0.9, 0.95]),
        "reward_scale": st.sampled_from([1, 2.5, "auto"]),
    },
) | st.fixed_dictionaries({"algorithm": st.sampled_from(list(get_algorithms()))})
SPECS = st.fixed_dictionaries(
    {"environment": ENVIRONMENTS, "agent": AGENTS, "trials": st.just(2), "episodes": st.just(5)},
    optional={
        "max_steps": st.sampled_from([7, 50_000]),
        "seed": st.sampled_from([0, 2**53 - 1]),
        "evaluation": st.sampled_from([None, {"every": 5}, {"every": 1, "episodes": 2}]),
        "reuse": st.booleans(),
    },
)
AXES = st.sampled_from(
    [
        {"grid": {"agent.history": [1, 2], "seed": {"first": 0, "last": 1}}},
        {"grid": {"environment.name": ["saved", "sutton"]}},
        {"grid": {"agent.algorithm": ["complex_q", "q_learning"]}},
        {
            "grid": {"agent.algorithm": ["random", "complex_q"], "agent.traces": [2]},
            "skip_invalid": True,
        },
        {"variants": {"a": {"max_steps": 9}, "b": {"agent": {"algorithm": "sarsa_lambda"}}}},
        {"random": {"draws": 2, "seed": 4, "parameters": {"max_steps": {"integer": [5, 500]}}}},
    ]
)
STUDIES = st.builds(lambda base, axes: {"base": base, **axes}, SPECS, AXES) | st.builds(
    lambda first, second: {"variants": {"first": first, "second": second}}, SPECS, SPECS
)


@pytest.fixture
def client_with_maze(web_client):
    """A session whose lab has two versions of the environment `saved`."""
    maze = {"kind": "maze", "layout": "S.G"}
    web_client.api.post("environments/", {"name": "saved", "environment": maze})
    save_version(web_client, "S..G")
    return web_client


def save_version(client, layout):
    body = {"environment": {"kind": "maze", "layout": layout, "step_reward": 1}}
    assert client.api.patch("environments/saved/", body).status_code == 200


def create_from_form(client, url, changes=None):
    """Return the id of what the form at `url` creates."""
    response = submit_form(client, url, changes)
    assert response.status_code == 302, FormParser(response).errors
    return int(response.url.split("/")[-2])


def get_inputs(experiment, **changes):
    """Return all that determines the results of `experiment`."""
    return experiment.spec | {"environment": experiment.trial_set.environment_id} | changes


def assert_same_inputs(study_id, original_id, **changes):
    actual = [get_inputs(experiment) for experiment in Experiment.objects.filter(study=study_id)]
    expected = [
        get_inputs(experiment, **changes)
        for experiment in Experiment.objects.filter(study=original_id)
    ]
    assert len(actual) == len(expected)
    assert all(inputs in actual for inputs in expected)


def import_copy(client, path):
    """Import the archive of `path` as another lab would, where `saved` is a different maze."""
    archive = client.api.get(f"{path}archive.zip").getvalue()
    SavedEnvironment.objects.all().delete()
    client.api.post("environments/", {"name": "saved", "environment": {"name": "sutton"}})
    response = client.api.client.post("/api/v1/archives/", archive, content_type="application/zip")
    assert response.status_code == 201, response.content
    return response.json()


@SEEDED_SETTINGS
@given(spec=SPECS, metadata=METADATA, is_imported=st.booleans())
def test_experiment_is_reproduced_and_edits_apply(client_with_maze, spec, metadata, is_imported):
    with transaction.atomic():
        response = client_with_maze.api.post("experiments/", spec | metadata)
        assume(response.status_code == 201)
        pk = response.json()["id"]
        save_version(client_with_maze, "S...G")
        if is_imported:
            (pk,) = import_copy(client_with_maze, f"experiments/{pk}/")["experiments"]
        original, url = Experiment.objects.get(pk=pk), f"/experiments/new/?like={pk}"

        copy = Experiment.objects.get(pk=create_from_form(client_with_maze, url))
        assert (copy.spec, get_inputs(copy)) == (original.spec, get_inputs(original))
        assert [getattr(copy, key) for key in metadata] == [
            getattr(original, key) for key in metadata
        ]
        assert (copy.trial_set.key is not None) == (is_imported or spec.get("reuse", True))

        edited = Experiment.objects.get(
            pk=create_from_form(client_with_maze, url, {"episodes": "6", "notes": "b"})
        )
        assert (get_inputs(edited), edited.notes) == (get_inputs(original, episodes=6), "b")
        transaction.set_rollback(True)


@SEEDED_SETTINGS
@given(spec=STUDIES, metadata=METADATA, is_imported=st.booleans())
def test_study_is_reproduced_and_edits_apply(client_with_maze, spec, metadata, is_imported):
    with transaction.atomic():
        response = client_with_maze.api.post("studies/", spec | metadata)
        assume(response.status_code == 201)
        pk = response.json()["id"]
        save_version(client_with_maze, "S...G")
        if is_imported:
            pk = import_copy(client_with_maze, f"studies/{pk}/")["study"]
        url = f"/studies/new/?study={pk}"

        copy_id = create_from_form(client_with_maze, url)
        assert_same_inputs(copy_id, pk)
        original, copy = Study.objects.filter(pk__in=[pk, copy_id]).values(*metadata)
        assert copy == original

        assert_same_inputs(
            create_from_form(client_with_maze, url, {"episodes": "6"}), pk, episodes=6
        )
        transaction.set_rollback(True)


def test_study_whose_default_has_changed_keeps_its_stored_value(web_client):
    base = TINY_SPEC | {"environment": {"name": "tiger"}}
    body = {"base": base | {"max_steps": 50_000}, "grid": {"agent.alpha": [0.1, 0.2]}}
    pk = web_client.api.post("studies/", body).json()["id"]
    Study.objects.update(spec=body | {"base": base})
    copy_id = create_from_form(web_client, f"/studies/new/?study={pk}")
    assert_same_inputs(copy_id, pk)
    assert Study.objects.get(pk=copy_id).spec["grid"] == body["grid"]


@pytest.mark.parametrize("top", [1, 2])
def test_rerun_of_winner_shows_its_values_and_applies_edits(web_client, top):
    study = Study.objects.create(owner=web_client.api.user, spec={})
    for alpha in (0.3, 0.4):
        agent = {"algorithm": "q_learning", "alpha": alpha, "gamma": 0.5}
        experiment = store_experiment(web_client.api, make_trial_results(3, 5), agent=agent)
        Experiment.objects.filter(pk=experiment.pk).update(
            study=study, variant={"agent.alpha": alpha}
        )
    pk = web_client.api.post(f"studies/{study.pk}/rerun/", {"top": top, "seed": 7}).json()["id"]
    url = f"/studies/new/?study={pk}"

    page = web_client.get(url)
    expected = {"agent.algorithm": "q_learning", "agent.gamma": "0.5", "seed": "7", "trials": "3"}
    assert expected.items() <= FormParser(page).values.items()
    overridden = [field.name for field in page.context["form"].fields if field.is_overridden]
    assert overridden == (["agent.alpha"] if top == 2 else [])
    assert_same_inputs(create_from_form(web_client, url), pk)
    assert_same_inputs(
        create_from_form(web_client, url, {"seed": "8", "trials": "4"}), pk, seed=8, trials=4
    )
