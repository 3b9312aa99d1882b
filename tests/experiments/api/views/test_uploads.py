import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.environments import BUILTIN_ENVIRONMENTS
from agents.validation import parse_model
from experiments.catalog.saved_environments import CreateEnvironmentRequest, derive_name
from tests.support.api import TINY_SPEC


def upload_file(user, filename, content, **fields):
    form = {"file": SimpleUploadedFile(filename, content), **fields}
    return user.client.post("/api/v1/environments/", form, format="multipart")


@pytest.mark.parametrize(
    ("filename", "expected"),
    [
        ("my maze.txt", "my-maze"),
        ("maze (1).txt", "maze-1"),
        ("maze - Copy.txt", "maze-Copy"),
        ("Tiger.POMDP.txt", "Tiger.POMDP"),
        ("cheese.txt", "cheese-upload"),
        ("cafe\u0301.txt", "café"),
        ("भूलभुलैया.txt", "भूलभुलैया"),
        ("().txt", "upload"),
    ],
)
def test_name_is_derived_from_filename(owner, filename, expected):
    assert upload_file(owner, filename, b"S.G").json()["name"] == expected


@settings(derandomize=True, deadline=None)
@given(st.text(max_size=200))
def test_derived_name_is_valid(filename):
    name = derive_name(filename)
    assert parse_model(CreateEnvironmentRequest, {"name": name, "environment": {}}).name == name


@pytest.mark.parametrize("name", BUILTIN_ENVIRONMENTS)
def test_downloaded_environment_can_be_uploaded(owner, name):
    download = owner.get(f"environments/{name}/")
    digest = download.json()["digest"]
    saved = upload_file(owner, f"{name}.json", download.content).json()
    assert (saved["name"], saved["digest"]) == (f"{name}-upload", digest)
    owner.delete(f"environments/{name}-upload/")
    for body in (download.json(), {"name": "copy", "environment": download.json()}):
        assert owner.post("environments/", body).json()["digest"] == digest


def test_windows_1252_is_rejected(owner):
    body = json.dumps(TINY_SPEC | {"name": "café"}, ensure_ascii=False).encode("cp1252")
    field = b'--b\r\nContent-Disposition: form-data; name="%s"%s\r\n\r\n%s\r\n'
    form = field % (b"file", b'; filename="a"', b"S.G") + field % (b"description", b"", b"caf\xe9")
    for response in (
        owner.post_text("experiments/", body),
        upload_file(owner, "a.json", body),
        owner.client.post(
            "/api/v1/environments/", form + b"--b--", content_type="multipart/form-data; boundary=b"
        ),
    ):
        assert (response.status_code, "is not UTF-8" in response.json()["message"]) == (400, True)


@pytest.mark.parametrize(
    ("overrides", "field"),
    [({"name": None}, "name"), ({"environment": {"name": None}}, "environment.name")],
)
def test_null_value_error_names_field(owner, overrides, field):
    (error,) = owner.post("experiments/", TINY_SPEC | overrides).json()["errors"]
    assert (error["field"], error["message"][:12]) == (field, "has no value")
