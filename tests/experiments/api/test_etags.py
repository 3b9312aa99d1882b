from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from tests.support.api import TINY_SPEC, ApiUser
from tests.support.results import make_trial_results, store_experiment

RESOURCES = {
    "experiments/": (TINY_SPEC, "notes"),
    "studies/": ({"base": TINY_SPEC}, "notes"),
    "environments/": ({"name": "mine", "environment": {"name": "ring-8"}}, "description"),
}


def create_resource(user, collection):
    """Return the path of a new resource, its ETag and the name of a text field."""
    body, field = RESOURCES[collection]
    response = user.post(collection, body)
    return response["Location"].removeprefix("/api/v1/"), response["ETag"], field


@pytest.mark.parametrize("collection", RESOURCES)
def test_stale_etag_rejects_patch_and_delete(owner, collection):
    path, first_etag, field = create_resource(owner, collection)
    assert owner.get(path)["ETag"] == first_etag
    stale = {"If-Match": first_etag}
    second_etag = owner.patch(path, {field: "first"}, headers=stale)["ETag"]

    for response in (
        owner.patch(path, {field: "second"}, headers=stale),
        owner.delete(path, headers=stale),
    ):
        assert (response.status_code, response.json()["code"]) == (412, "precondition_failed")
    current = owner.get(path)
    assert (current.json()[field], current["ETag"]) == ("first", second_etag)
    assert owner.delete(path, headers={"If-Match": second_etag}).status_code == 204


@pytest.mark.parametrize(
    ("header", "expected_status"),
    [("*", 200), ('W/"{}"', 200), ("{}", 200), ('"other", "{}"', 200), ("", 412), ('"x{}"', 412)],
)
def test_if_match_syntax(owner, header, expected_status):
    path, etag, _ = create_resource(owner, "experiments/")
    headers = {"If-Match": header.format(etag.strip('"'))}
    assert owner.patch(path, {"name": "new"}, headers=headers).status_code == expected_status


def test_progress_does_not_change_etag(owner):
    path = f"experiments/{store_experiment(owner, make_trial_results(3, 5)).pk}/"
    before = owner.get(path)
    owner.post(f"{path}extend/", {"add": 2})
    assert owner.get(path).json()["progress"] != before.json()["progress"]
    assert owner.patch(path, {"name": "a"}, headers={"If-Match": before["ETag"]}).status_code == 200


def test_recreated_environment_has_new_etag(owner):
    path, etag, _ = create_resource(owner, "environments/")
    owner.delete(path)
    assert create_resource(owner, "environments/")[1] != etag


@pytest.mark.parametrize("collection", RESOURCES)
def test_one_of_concurrent_conditional_writes_succeeds(transactional_db, collection):
    owner = ApiUser("owner")
    path, etag, field = create_resource(owner, collection)

    def patch_text(text):
        try:
            return owner.patch(path, {field: text}, headers={"If-Match": etag}).status_code
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(patch_text, "abcd")) == [200, 412, 412, 412]


def test_openapi_describes_conditional_writes(owner):
    paths = owner.get("schema/", format="json").json()["paths"]
    for path in ("experiments/{id}/", "studies/{id}/", "environments/{name}/"):
        get, patch = (paths[f"/api/v1/{path}"][method] for method in ("get", "patch"))
        assert "ETag" in get["responses"]["200"]["headers"]
        assert "If-Match" in [parameter["name"] for parameter in patch["parameters"]]
        assert ("412" in patch["responses"], "412" in get["responses"]) == (True, False)
