import json
import re
import subprocess
from html import unescape

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.environments import BUILTIN_ENVIRONMENTS
from agents.learners import get_algorithms
from experiments.models import Experiment, SavedEnvironment, Study, Token
from experiments.web.forms import curl, edit
from experiments.web.forms.fields import format_comma_list, parse_comma_list
from tests.support.forms import FormParser, submit_form
from tests.support.results import make_trial_results, store_experiment

NEW_EXPERIMENT_URL = "/experiments/new/"
HTMX_HEADERS = {"HX-Request": "true"}


def parse_curl_body(response):
    return json.loads(unescape(re.search(r"JSON&#x27;\n(.*)\nJSON\n", response.text, re.S)[1]))


@pytest.mark.parametrize("algorithm", get_algorithms())
def test_every_parameter_of_every_learner_has_a_field(web_client, algorithm):
    form = FormParser(
        submit_form(
            web_client, NEW_EXPERIMENT_URL, {"agent.algorithm": algorithm}, headers=HTMX_HEADERS
        )
    )
    fields = {name.removeprefix("agent.") for name in form.values if name.startswith("agent.")}
    assert fields == set(get_algorithms()[algorithm].parameters.model_fields)
    assert not form.errors
    assert not Experiment.objects.exists()


@pytest.mark.parametrize(
    "changes",
    [
        *({"environment": {"name": name}} for name in BUILTIN_ENVIRONMENTS),
        {"environment": {"name": "ring-8", "layout": "S.\n.G", "slip": 0.1, "wrap": True}},
        {"environment": {"kind": "generated_maze", "seed": 2**53 - 1, "path_length": 20}},
        *(
            {"environment": BUILTIN_ENVIRONMENTS[name].definition}
            for name in ("ring-8", "tiger", "4x3")
        ),
        {"agent": {"algorithm": "hierarchical_complex_q", "grow_every": None, "alpha": 1 / 3}},
        {"agent": {"algorithm": "hierarchical_complex_q", "subgoals": [[5, 5], [6]]}},
        {"evaluation": {"every": 10}, "seed": 7, "tags": ["a, b", 'the "best"', "論文"]},
    ],
    ids=lambda changes: str(changes)[:50],
)
def test_running_again_without_changes_runs_the_same_trials(web_client, changes):
    changes = {"agent": {"algorithm": "complex_q", "reward_offset": "auto"}} | changes
    first = Experiment.objects.get(
        pk=web_client.api.submit_experiment(name="迷路 <b>", **changes)["id"]
    )
    response = submit_form(web_client, f"{NEW_EXPERIMENT_URL}?like={first.pk}")
    second = Experiment.objects.exclude(pk=first.pk).get()
    assert response.url == f"/experiments/{second.pk}/"
    for field in ("trial_set_id", "trials", "name", "tags"):
        assert getattr(second, field) == getattr(first, field)


def test_errors_are_assigned_to_fields_and_input_is_preserved(web_client):
    typed = {"agent.alpha": "0,5", "environment.slip": "2", "notes": "\r\nkept </textarea>"}
    form = FormParser(submit_form(web_client, NEW_EXPERIMENT_URL, typed))
    assert form.errors == {
        "agent.alpha": "alpha: should be a valid number (allowed: a number > 0 and ≤ 1)",
        "environment.slip": (
            "slip: should be less than or equal to 1 (allowed: a number ≥ 0 and ≤ 1)"
        ),
    }
    assert typed.items() <= form.values.items()
    assert not Experiment.objects.exists()


@pytest.mark.parametrize(
    ("field", "text"),
    [
        ("agent.subgoals", "[[5"),
        ("agent.subgoals", "[[99]]"),
        ("agent.alpha", "nan"),
        ("agent.algorithm", "nothing"),
        ("environment", "name:nothing"),
        ("trials", "9" * 5000),
        ("evaluation.every", "0"),
        ("name", "a\0b"),
        ("tags", "x" * 200_000),
    ],
    ids=lambda value: value[:16],
)
def test_invalid_text_is_an_error_of_its_field(web_client, field, text):
    assert list(FormParser(submit_form(web_client, NEW_EXPERIMENT_URL, {field: text})).errors) == [
        field
    ]


def test_numbers_are_parsed_in_common_notations(web_client):
    typed = {"agent.alpha": " .5 ", "trials": "1e3", "agent.phase_degrees": "−３０", "seed": ""}
    body = parse_curl_body(
        submit_form(
            web_client,
            NEW_EXPERIMENT_URL,
            typed | {"agent.grow_every": "null"},
            headers=HTMX_HEADERS,
        )
    )
    assert body == {
        "environment": {"name": "aliased-25"},
        "agent": {
            "algorithm": "hierarchical_complex_q",
            "alpha": 0.5,
            "phase_degrees": -30,
            "grow_every": None,
        },
        "trials": 1000,
    }


def test_switching_learner_keeps_typed_values_but_not_defaults(web_client):
    changes = {"agent.algorithm": "q_learning", "agent.gamma": "0.5", "agent.traces": "2"}
    values = FormParser(
        submit_form(web_client, NEW_EXPERIMENT_URL, changes, headers=HTMX_HEADERS)
    ).values
    assert (values["agent.gamma"], values["agent.alpha"]) == ("0.5", "")
    assert "agent.traces" not in values


def test_double_click_submits_once(web_client):
    values = FormParser(web_client.get(NEW_EXPERIMENT_URL)).values
    assert (
        web_client.post(NEW_EXPERIMENT_URL, values).url
        == web_client.post(NEW_EXPERIMENT_URL, values).url
    )
    web_client.post(NEW_EXPERIMENT_URL, values | {"seed": "1"})
    assert Experiment.objects.count() == 2


def test_edited_environment_keeps_version_of_old_experiments(web_client):
    file = SimpleUploadedFile("maze.txt", b"\xef\xbb\xbfS..\r\n##G\r\n")
    saved = submit_form(web_client, "/environments/new/", {"name": "迷路", "file": file})
    first = web_client.api.submit_experiment(environment={"name": "迷路"})
    submit_form(web_client, f"{saved.url}edit/", {"environment.layout": "S.G"})
    layouts = [
        version.stored.definition["layout"] for version in SavedEnvironment.objects.order_by("pk")
    ]
    assert layouts == ["S..\n##G", "S.G"]
    body = parse_curl_body(web_client.get(f"{NEW_EXPERIMENT_URL}?like={first['id']}"))
    assert body["environment"] == {"name": "迷路", "version": 1}
    assert (
        "already saved"
        in FormParser(submit_form(web_client, "/environments/new/", {"name": "迷路"})).errors[
            "name"
        ]
    )


def test_upload_is_rejected_until_required_option_is_set(web_client):
    def upload(**options):
        file = SimpleUploadedFile("torus.txt", b"S#G")
        return submit_form(
            web_client, "/environments/new/", {"name": "torus", "file": file, **options}
        )

    assert "unreachable" in FormParser(upload()).errors["file"]
    assert upload(**{"environment.wrap": "true"}).url == "/environments/torus/"


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.sampled_from(["'", '"', "$HOME", "`x`", "\\", "\n", "JSON", "!", "迷路", "\t"])))
def test_curl_command_passes_body_through_shell_unchanged(fragments):
    body = {"name": "".join(fragments), "agent": {"".join(fragments): fragments}}
    command = curl.format_curl_command("POST", "http://lab/it's/", body)
    shell = subprocess.run(
        ["sh", "-c", f'curl() {{ echo "$1"; cat; }}\n{command}'], capture_output=True, check=True
    )
    url, _, sent_body = shell.stdout.partition(b"\n")
    assert (url, json.loads(sent_body)) == (b"http://lab/it's/", body)


@settings(derandomize=True)
@given(st.lists(st.text("a,\"' 論", min_size=1).map(str.strip).filter(bool)))
def test_comma_list_round_trip(tags):
    assert parse_comma_list(format_comma_list(tags)) == tags


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (("agent.alpha", "grid", "0.1, .5"), {"grid": {"agent.alpha": [0.1, 0.5]}}),
        (("agent.grow_every", "grid", "[50, null]"), {"grid": {"agent.grow_every": [50, None]}}),
        (
            ("environment.name", "grid", "ring-8,tiger"),
            {"grid": {"environment.name": ["ring-8", "tiger"]}},
        ),
        (("seed", "span", "3, 5"), {"grid": {"seed": {"first": 3, "last": 5}}}),
        (
            ("agent.alpha", "log_uniform", "1e-2, 1"),
            {"random": {"draws": 20, "parameters": {"agent.alpha": {"log_uniform": [0.01, 1]}}}},
        ),
    ],
)
def test_row_of_the_study_form_varies_a_parameter(web_client, row, expected):
    submit_form(
        web_client, "/studies/new/", dict(zip(("path-1", "mode-1", "values-1"), row, strict=True))
    )
    assert {
        key: value for key, value in Study.objects.get().spec.items() if key != "base"
    } == expected


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"values-0": "0.1, 2"}, "values-0"),
        ({"values-0": ""}, "values-0"),
        ({"path-0": ""}, "values-0"),
        ({"path-0": "agent.alhpa"}, "values-0"),
        ({"mode-0": "span", "values-0": "1"}, "values-0"),
        ({"mode-0": "uniform", "values-0": "0.5, 0.1"}, "values-0"),
        ({"path-1": "agent.alpha", "values-1": "0.3"}, "values-1"),
        ({"agent.gamma": "7"}, "agent.gamma"),
        ({"variants": '{"a": {"agent.traces": 0}}'}, "variants"),
    ],
)
def test_study_error_is_assigned_to_its_input(web_client, changes, field):
    row = {"path-0": "agent.alpha", "values-0": "0.1, 0.2"}
    assert list(FormParser(submit_form(web_client, "/studies/new/", row | changes)).errors) == [
        field
    ]


def get_request_after(web_client, url, *steps):
    """Apply each step's changes and have the form rendered again. Return its inputs and request."""
    response = web_client.get(url)
    for changes in steps:
        response = web_client.post(url, FormParser(response).values | changes, headers=HTMX_HEADERS)
    return FormParser(response).values, parse_curl_body(response)


@pytest.mark.parametrize("algorithm", ["complex_q", "q_learning"])
def test_untouched_form_gives_the_same_spec_as_the_api(web_client, algorithm):
    submit_form(
        web_client, NEW_EXPERIMENT_URL, {"environment": "name:tiger", "agent.algorithm": algorithm}
    )
    body = {"environment": {"name": "tiger"}, "agent": {"algorithm": algorithm}}
    from_form = Experiment.objects.get().spec
    assert from_form == web_client.api.post("experiments/", body).json()["spec"]
    assert from_form["agent"]["gamma"] == 0.95


def test_typed_value_is_sent_even_if_it_equals_a_default(web_client):
    typed = {"agent.algorithm": "complex_q", "agent.alpha": "0.25", "agent.gamma": "0.9"}
    row = {"path-0": "agent.algorithm", "values-0": "complex_q, q_learning"}
    submit_form(web_client, "/studies/new/", typed | row | {"environment": "name:tiger"})
    agents = [experiment.spec["agent"] for experiment in Experiment.objects.all()]
    assert [(agent["alpha"], agent["gamma"]) for agent in agents] == [(0.25, 0.9)] * 2


def test_study_preview_lists_skipped_experiments(web_client):
    changes = {"path-0": "agent.algorithm", "values-0": "complex_q, random", "agent.traces": "2"}
    text = submit_form(
        web_client, "/studies/new/", changes | {"skip_invalid": "true"}, headers=HTMX_HEADERS
    ).text
    assert "1 invalid experiment will be skipped" in text
    assert "algorithm=random</bdi>: agent.traces" in text


def test_layout_and_options_survive_other_environments(web_client):
    values, body = get_request_after(
        web_client,
        NEW_EXPERIMENT_URL,
        {"environment": "kind:maze"},
        {"environment.layout": "S.G", "environment.slip": "0.1", "environment": "name:tiger"},
        {"environment": "name:ring-8"},
    )
    assert body["environment"] == {"name": "ring-8", "slip": 0.1}
    body = parse_curl_body(
        web_client.post(
            NEW_EXPERIMENT_URL, values | {"environment": "kind:maze"}, headers=HTMX_HEADERS
        )
    )
    assert body["environment"] == {"kind": "maze", "layout": "S.G", "slip": 0.1}


def test_upload_keeps_typed_options_and_replaces_those_of_the_previous_file(web_client):
    torus = b'{"kind": "maze", "layout": "S#G", "wrap": true, "slip": 0.5}'
    _, body = get_request_after(
        web_client,
        "/environments/new/",
        {"environment.slip": "0.1", "file": SimpleUploadedFile("torus.json", torus)},
        {"file": SimpleUploadedFile("line.txt", b"S.G")},
    )
    assert body["environment"] == {"kind": "maze", "layout": "S.G", "slip": 0.1}
    assert body["name"] == "torus"


def test_large_file_is_saved_without_being_displayed(web_client):
    text = BUILTIN_ENVIRONMENTS["tiger"].definition["text"] + "\n# padding" * 30_000
    changes = {"name": "large", "file": SimpleUploadedFile("large.POMDP", text.encode())}
    response = submit_form(web_client, "/environments/new/", changes, headers=HTMX_HEADERS)
    assert (response.text.count("# padding"), "too long to edit" in response.text) == (30_000, True)
    web_client.post("/environments/new/", FormParser(response).values)
    assert SavedEnvironment.objects.get().stored.definition["text"] == text


def test_stale_environment_edit_conflicts_and_then_keeps_both_changes(web_client):
    maze = {"kind": "maze", "layout": "S.G"}
    web_client.api.post("environments/", {"name": "mine", "environment": maze})
    url = "/environments/mine/edit/"
    stale = FormParser(web_client.get(url)).values | {
        "environment.slip": "0.2",
        "description": "typed",
    }
    submit_form(web_client, url, {"environment.layout": "S..G"})

    conflict = web_client.post(url, stale)
    assert ("Nothing was saved" in conflict.text, SavedEnvironment.objects.count()) == (True, 2)
    web_client.post(url, FormParser(conflict).values)
    latest = SavedEnvironment.objects.find_version("mine")
    definition = latest.stored.definition
    assert (definition["layout"], definition["slip"], latest.description) == ("S..G", 0.2, "typed")


def test_environment_edit_conflicts_with_version_saved_during_rendering(web_client, monkeypatch):
    web_client.api.post("environments/", {"name": "mine", "environment": {"name": "ring-8"}})
    build_fields = edit.build_fields

    def save_concurrently(*args, **kwargs):
        web_client.api.patch("environments/mine/", {"description": "newer"})
        return build_fields(*args, **kwargs)

    url = "/environments/mine/edit/"
    with monkeypatch.context() as patch:
        patch.setattr(edit, edit.build_fields.__name__, save_concurrently)
        values = FormParser(web_client.get(url)).values
    web_client.post(url, values | {"environment.slip": "0.2"})
    assert SavedEnvironment.objects.find_version("mine").description == "newer"


def test_draft_transferred_to_study_form_has_default_draw_count(web_client):
    draft = FormParser(web_client.get(NEW_EXPERIMENT_URL)).values
    values = FormParser(web_client.post("/studies/new/", draft, headers=HTMX_HEADERS)).values
    assert values["random.draws"] == "20"


def test_repeated_post_of_any_form_has_no_further_effect(web_client):
    experiment = store_experiment(web_client.api, make_trial_results(3, 5))
    posts = {
        f"/experiments/{experiment.pk}/extend/": {"nonce": "a", "add": "20"},
        "/tokens/": {"nonce": "a", "name": "laptop"},
        "/environments/new/": FormParser(web_client.get("/environments/new/")).values
        | {"name": "mine"},
    }
    for url, values in posts.items():
        assert web_client.post(url, values).status_code == web_client.post(url, values).status_code
    assert Experiment.objects.get().trials == 3 + 20
    assert Token.objects.filter(name="laptop").count() == SavedEnvironment.objects.count() == 1
