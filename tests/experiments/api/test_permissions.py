"""Tests every route of the API, so a new route is covered automatically."""

import re
from contextlib import contextmanager

import pytest
from django.apps import apps
from django.db import connection
from django.test.utils import CaptureQueriesContext
from rest_framework.test import APIClient

from experiments.accounts import users
from experiments.api import urls
from tests.support.api import TINY_SPEC

PUBLIC_ROUTES = {"schema/", "docs/", ""}  # The last matches every unknown URL.
# These create the caller's own resources, or none, and change no other user's.
ROUTES_OPEN_TO_ALL_USERS = {
    "experiments/",
    "experiments/<int:id>/verify/",
    "environments/",
    "environments/analyse/",
    "studies/",
    "studies/preview/",
    "studies/<int:id>/rerun/",
    "archives/",
}
WRITE_METHODS = ("POST", "PUT", "PATCH", "DELETE")
OPERATIONS = [
    (method.upper(), route)
    for url in urls.urlpatterns
    if (route := str(url.pattern)) not in PUBLIC_ROUTES
    for method in (*url.callback.actions, "options")
]


@pytest.fixture
def call_operation(owner):
    """Send an operation to an existing resource of `owner`."""
    owner.post("environments/", {"name": "mine", "environment": {"name": "ring-8"}})
    ids = {"experiments": owner.run_experiment()["id"]}
    ids["jobs"] = owner.post(f"experiments/{ids['experiments']}/verify/").json()["id"]
    study_spec = {"base": TINY_SPEC, "grid": {"seed": [1, 2]}}
    ids["studies"] = owner.post("studies/", study_spec).json()["id"]

    def send_request(client, method, route):
        arguments = {"id": ids.get(route.partition("/")[0]), "name": "mine"}
        path = re.sub(r"<(?:\w+:)?(\w+)>", lambda match: str(arguments.get(match[1], 0)), route)
        body = "" if re.search("cancel|resume|restore", route) else '{"name": "taken"}'
        if "analyse" in route:
            body = '{"environment": {"name": "ring-8"}}'
        return client.generic(method, f"/api/v1/{path}", body, "application/json")

    return send_request


@contextmanager
def assert_database_unchanged():
    def dump_database():
        return {model: list(model.objects.order_by("pk").values()) for model in apps.get_models()}

    before = dump_database()
    yield
    assert str(dump_database()) == str(before)


def test_request_without_token_returns_401_without_queries(call_operation):
    assert len(OPERATIONS) > 50
    with CaptureQueriesContext(connection) as queries:
        statuses = {
            operation: call_operation(APIClient(), *operation).status_code
            for operation in OPERATIONS
        }
    assert statuses == dict.fromkeys(OPERATIONS, 401)
    assert len(queries) == 0


def test_read_only_admin_token_changes_nothing(call_operation, create_user):
    admin = create_user("admin", admin=True)
    token = users.issue_token(admin.user, "screen", read_only=True)
    admin.client.credentials(HTTP_AUTHORIZATION=f"Bearer {token}")
    writes = [(method, route) for method, route in OPERATIONS if method in WRITE_METHODS]
    with assert_database_unchanged():
        statuses = {
            operation: call_operation(admin.client, *operation).status_code for operation in writes
        }
    assert statuses == dict.fromkeys(writes, 403)
    assert admin.get("experiments/").json()["results"]


def test_non_owner_changes_nothing(call_operation, create_user):
    other = create_user("other")
    writes = [
        (method, route)
        for method, route in OPERATIONS
        if method in WRITE_METHODS and route not in ROUTES_OPEN_TO_ALL_USERS
    ]
    with assert_database_unchanged():
        statuses = {
            operation: call_operation(other.client, *operation).status_code for operation in writes
        }
    assert statuses == dict.fromkeys(writes, 403)


def test_every_operation_rejects_unknown_query_parameter(owner, call_operation):
    for method, route in (
        operation for operation in OPERATIONS if operation[0] in ("GET", *WRITE_METHODS)
    ):
        response = call_operation(owner.client, method, f"{route}?colour=red")
        assert response.status_code == 400, (method, route)
        assert "colour" in [error["field"] for error in response.json()["errors"]], (method, route)
