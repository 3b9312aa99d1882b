import jsonschema
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from agents.environments import BUILTIN_ENVIRONMENTS
from agents.learners import get_algorithms
from experiments.models import SavedEnvironment, StoredEnvironment

SHORT_MAZE = {"kind": "maze", "layout": "S.G"}
LONG_MAZE = {"kind": "maze", "layout": "S...G"}


def save_environment(user, name="corridor", environment=SHORT_MAZE, **fields):
    return user.post("environments/", {"name": name, "environment": environment, **fields})


def test_algorithm_schema_validates_its_parameters(owner):
    algorithms = {
        algorithm["name"]: algorithm for algorithm in owner.get("algorithms/").json()["results"]
    }
    assert list(algorithms) == list(get_algorithms())
    for name, algorithm in algorithms.items():
        assert algorithm["description"]
        assert algorithm["revision"] == get_algorithms()[name].revision
        assert owner.get(f"algorithms/{name}/").json() == algorithm
        agent = owner.submit_experiment(agent={"algorithm": name})["spec"]["agent"]
        jsonschema.validate(agent, algorithm["parameters"])
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(agent | {"alhpa": 1}, algorithm["parameters"])
    assert "subagents" in algorithms["hierarchical_complex_q"]["columns"]
    assert owner.get("algorithms/nothing/").status_code == 404


def test_list_has_built_ins_then_latest_saved_versions(owner, create_user):
    save_environment(owner, description="first")
    owner.patch("environments/corridor/", {"environment": LONG_MAZE})
    *built_in, saved = create_user("other").get("environments/").json()["results"]
    assert [entry["name"] for entry in built_in if entry["built_in"]] == list(BUILTIN_ENVIRONMENTS)
    expected = {"name": "corridor", "version": 2, "owner": "owner", "description": "first"}
    assert (expected | {"kind": "maze", "built_in": False}).items() <= saved.items()


@pytest.mark.parametrize("name", BUILTIN_ENVIRONMENTS)
def test_built_in_definition_matches_its_experiments(owner, name):
    details = owner.get(f"environments/{name}/").json()
    experiment = owner.submit_experiment(
        environment=details["definition"], agent={"algorithm": "random"}
    )
    assert experiment["produced_by"]["environment_digest"] == details["digest"]
    assert experiment["optimal_steps"] == details["analysis"]["optimal_steps"]
    assert (details["version"], details["versions"]) == (None, [])


def test_analysis_stores_nothing(owner):
    body = owner.post("environments/analyse/", {"environment": SHORT_MAZE}).json()
    assert (body["analysis"]["optimal_steps"], body["analysis"]["states"]) == (2, 3)
    assert body["analysis"]["random_walk_steps"] == pytest.approx(4)
    assert [cell["goal"] for cell in body["picture"]["cells"]] == [False, False, True]
    assert not StoredEnvironment.objects.exists()


def test_fully_observed_return_uses_requested_horizon(owner):
    # An agent that sees the tiger opens the other door at every step.
    responses = [
        owner.get("environments/tiger/"),
        owner.get("environments/tiger/", horizon=20),
        owner.post("environments/analyse/?horizon=3", {"environment": {"name": "tiger"}}),
    ]
    assert [response.json()["analysis"]["fully_observed_return"] for response in responses] == [
        1800,
        200,
        30,
    ]


def test_existing_experiments_keep_their_version(owner):
    assert save_environment(owner).status_code == 201
    old = owner.submit_experiment(environment={"name": "corridor"})
    edited = owner.patch("environments/corridor/", {"environment": LONG_MAZE}).json()
    assert [version["version"] for version in edited["versions"]] == [1, 2]
    assert owner.submit_experiment(environment={"name": "corridor"})["optimal_steps"] == 4
    assert owner.get_experiment(old)["spec"]["environment"]["version"] == 1
    assert owner.submit_experiment(**owner.get_experiment(old)["spec"])["optimal_steps"] == 2
    assert owner.get("environments/corridor/", version=1).json()["definition"]["layout"] == "S.G"
    assert owner.get("environments/corridor/", version=3).status_code == 404


def test_patch_keeps_omitted_fields_and_repeat_adds_no_version(owner):
    save_environment(owner, description="original")
    change = {"environment": {"name": "corridor", "slip": 0.1}}
    for _ in range(2):
        edited = owner.patch("environments/corridor/", change).json()
        assert (edited["version"], edited["description"]) == (2, "original")
    edited = owner.patch("environments/corridor/", {"description": ""}).json()
    assert (edited["version"], edited["description"], edited["definition"]["slip"]) == (3, "", 0.1)


def test_only_owner_or_admin_can_edit(owner, create_user):
    save_environment(owner)
    other = create_user("other")
    assert other.patch("environments/corridor/", {"environment": LONG_MAZE}).status_code == 403
    assert save_environment(other, environment=LONG_MAZE).status_code == 409
    admin = create_user("admin", admin=True)
    edited = admin.patch("environments/corridor/", {"environment": LONG_MAZE}).json()
    assert edited["owner"] == "owner"
    assert [version["author"] for version in edited["versions"]] == ["owner", "admin"]
    assert owner.patch("environments/corridor/", {"environment": SHORT_MAZE}).json()["version"] == 3
    assert admin.patch("environments/ring-8/", {"environment": LONG_MAZE}).status_code == 403


@pytest.mark.parametrize("name", ["ring-8", "Sutton", "analyse", "", "a/b", "..", "a b", "x" * 101])
def test_reserved_and_invalid_names_are_rejected(owner, name):
    response = save_environment(owner, name)
    assert (response.status_code, response.json()["errors"][0]["field"]) == (400, "name")
    assert not SavedEnvironment.objects.exists()


def test_name_may_use_any_script(owner):
    location = save_environment(owner, "迷路-1.b")["Location"]
    assert owner.client.get(location).json()["name"] == "迷路-1.b"
    assert owner.submit_experiment(environment={"name": "迷路-1.b"})["optimal_steps"] == 2


def test_invalid_definition_names_field_and_stores_nothing(owner):
    response = save_environment(owner, environment={"kind": "maze", "layout": "S#G"})
    assert response.json()["errors"][0]["field"] == "environment.layout"
    assert not StoredEnvironment.objects.exists()


def test_environment_can_be_deleted_until_an_experiment_uses_it(owner):
    save_environment(owner)
    assert owner.delete("environments/corridor/").status_code == 204
    assert owner.get("environments/corridor/").status_code == 404
    save_environment(owner)
    owner.submit_experiment(environment={"name": "corridor"})
    assert owner.delete("environments/corridor/").status_code == 409


@pytest.mark.parametrize("query", ["version=0", "version=x", "verison=1", "version=1&version=2"])
def test_invalid_query_names_parameter(owner, query):
    response = owner.get(f"environments/ring-8/?{query}")
    assert response.status_code == 400
    assert response.json()["errors"][0]["field"] == query.partition("=")[0]


def upload_file(user, path, filename, content, method="post", **fields):
    form = {"file": SimpleUploadedFile(filename, content), **fields}
    return getattr(user.client, method)(f"/api/v1/{path}", form, format="multipart")


def test_uploaded_maze_equals_json_definition(owner):
    saved = upload_file(
        owner, "environments/", "corridor.txt", b"\xef\xbb\xbf\r\n  s.g \r\n"
    ).json()
    from_json = owner.post("environments/analyse/", {"environment": SHORT_MAZE}).json()
    assert (saved["name"], saved["digest"]) == ("corridor", from_json["digest"])
    edited = upload_file(owner, "environments/corridor/", "new.txt", b"S...G", "patch").json()
    assert (edited["version"], edited["analysis"]["optimal_steps"]) == (2, 4)


def test_options_apply_before_file_validation(owner):
    diagonal = upload_file(
        owner, "environments/analyse/", "a.txt", b"S#\n#G", options='{"moves": 8}'
    )
    assert diagonal.json()["analysis"]["optimal_steps"] == 1


def test_pomdp_file_is_saved_with_options(owner):
    text = b"""states: here there\nactions: go\nobservations: 1\nstart: here
        T: go : * : there 1\nO: * : * : * 1\nR: go : here : * : * 5"""
    fields = {"name": "hop", "description": "迷路", "options": '{"terminal_states": ["there"]}'}
    saved = upload_file(owner, "environments/", "a.POMDP", text, **fields).json()
    assert (saved["name"], saved["kind"], saved["description"]) == ("hop", "pomdp", "迷路")
    assert owner.submit_experiment(environment={"name": "hop"})["optimal_steps"] == 1


@pytest.mark.parametrize(
    ("content", "fields", "field"),
    [
        (b"S?G", {}, "file.layout"),
        ("S.G".encode("utf-16"), {}, "file"),
        (b"S.G", {"file": "S.G"}, "file"),
        (b"S.G", {"options": "{"}, "options"),
        (b"S.G", {"options": "[]"}, "options"),
        (b"S.G", {"description": "a\0"}, "description"),
        (b"S.G", {"nmae": "a"}, "nmae"),
    ],
    ids=ascii,
)
def test_invalid_upload_names_field(owner, content, fields, field):
    response = upload_file(owner, "environments/", "maze.txt", content, **fields)
    assert (response.status_code, response.json()["errors"][0]["field"]) == (400, field)
    assert not StoredEnvironment.objects.exists()
