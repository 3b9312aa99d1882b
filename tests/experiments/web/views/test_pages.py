import gzip
import io
import re
import zipfile

import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from experiments.models import Experiment, Job, Token
from experiments.templatetags.formatting import (
    format_environment_overrides,
    format_number,
    format_parameter_value,
    format_percent,
)
from experiments.web import assets, urls
from tests.support.api import TINY_SPEC
from tests.support.history import make_history
from tests.support.results import make_trial_results, store_experiment

HTMX_HEADERS = {"HX-Request": "true"}
MARKUP = "<img src=x>\"'&`x`"
PUBLIC_ROUTES = ("login/", "logout/", "experiments/", "assets/")


def list_page_urls(**values):
    """Return the URL of every route that needs a login, with `values` as its arguments."""
    values = {"id": 1, "action": "cancel", "name": "ring-8", "api_path": "experiments/"} | values
    routes = [str(pattern.pattern) for pattern in urls.urlpatterns]
    routes = [
        route for route in routes if route not in PUBLIC_ROUTES and not route.startswith("assets/")
    ]
    return [
        "/" + re.sub(r"<\w+:(\w+)>", lambda match: str(values[match[1]]), route) for route in routes
    ]


def read_download(response):
    """Return the body of `response` or, of a ZIP file, its entries without their timestamps."""
    if response["Content-Type"] != "application/zip":
        return response.getvalue()
    with zipfile.ZipFile(io.BytesIO(response.getvalue())) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def submit_study(web_client, **changes):
    response = web_client.api.post("studies/", {"base": TINY_SPEC, **changes})
    assert response.status_code == 201, response.content
    return response.json()["id"]


@pytest.mark.parametrize("url", list_page_urls())
def test_anonymous_request_redirects_to_login(db, client, url):
    for response in (client.get(url), client.post(url)):
        assert response.status_code in (403, 405) or response.url.startswith("/login/")


def test_pages_reject_tokens_and_api_rejects_sessions(web_client):
    assert web_client.api.client.get("/").url == "/login/?next=/"
    assert web_client.get("/api/v1/experiments/").status_code == 401
    assert web_client.get("/data/experiments/").json() == {"results": [], "next": None}
    assert web_client.post("/data/experiments/", TINY_SPEC, "application/json").status_code == 405


def test_post_without_csrf_token_is_rejected(web_client):
    csrf_client = Client(enforce_csrf_checks=True)
    csrf_client.force_login(web_client.api.user)
    for url in [*list_page_urls(), "/login/", "/logout/"]:
        response = csrf_client.post(url)
        assert (response.status_code, "form has expired" in response.text) == (403, True), url


def test_failed_logins_are_throttled(db, client):
    responses = [client.post("/login/", {"username": "owner", "password": "no"}) for _ in range(11)]
    assert [response.status_code for response in responses] == [200] * 10 + [429]
    assert "Too many failed logins" in responses[-1].text


@pytest.mark.parametrize("url", ["/login/", "/nowhere/", "/api/v1/docs/"])
def test_csp_forbids_inline_and_cross_origin_scripts(db, client, url):
    assert "script-src 'self'" in client.get(url)["Content-Security-Policy"].split("; ")


def test_assets_are_compressed_and_immutable(client):
    url = assets.get_asset_url("plotly.js")
    uncompressed, compressed = client.get(url), client.get(url, headers={"Accept-Encoding": "gzip"})
    assert gzip.decompress(compressed.content) == uncompressed.content
    assert len(compressed.content) < len(uncompressed.content) / 3
    assert "immutable" in compressed["Cache-Control"]
    assert client.get("/assets/older/plotly.js")["Cache-Control"] == "no-store"


def test_user_text_is_escaped_on_every_page(web_client):
    metadata = {"name": MARKUP, "tags": [MARKUP], "notes": MARKUP}
    table = {
        "kind": "table",
        "states": [MARKUP, "end"],
        "actions": [MARKUP],
        "start": [0],
        "terminal_states": [1],
        "transitions": [{"state": 0, "action": 0, "next": 1}],
    }
    web_client.api.post(
        "environments/", {"name": "mine", "description": MARKUP, "environment": table}
    )
    first, second = (
        store_experiment(
            web_client.api, make_trial_results(3, 5), environment={"name": "mine"}, **metadata
        )
        for _ in "ab"
    )
    study = submit_study(web_client, variants={MARKUP: {}, "plain": {"seed": 1}}, **metadata)
    web_client.post("/tokens/", {"name": MARKUP})
    page_urls = [
        *(f"/?search={MARKUP}&tag={MARKUP}", "/", f"/?{MARKUP}=1", "/tokens/", "/studies/"),
        *(
            f"/experiments/{first.pk}/{suffix}"
            for suffix in ("", "environment/", "replay/?trial=9")
        ),
        *(
            f"/studies/{study}/",
            f"/studies/new/?study={study}",
            f"/experiments/new/?like={first.pk}",
        ),
        *(f"/environments/{suffix}" for suffix in ("", "mine/", "mine/edit/", f"{MARKUP}/")),
        f"/compare/?ids={first.pk},{second.pk}",
    ]
    for url in page_urls:
        text = web_client.get(url, follow=True).text
        assert "&lt;img src" in text, url
        assert "<img src=x" not in text, url
        assert "<code>x" not in text, url


def test_names_in_conclusions_are_bidi_isolated(web_client):
    names = ("\u202e<a> (", "")
    first, second = (
        store_experiment(web_client.api, make_trial_results(3, 5), name=name, seed=len(name))
        for name in names
    )
    text = web_client.get(f"/compare/?ids={first.pk},{second.pk}").text
    assert f"#{first.pk} (<bdi>\u202e&lt;a&gt; (</bdi>)" in text


def test_baselines_without_goal_use_experiment_max_steps(web_client):
    short_id, long_id = (
        web_client.api.submit_experiment(environment={"name": "tiger"}, max_steps=steps)["id"]
        for steps in (3, 7)
    )
    baselines = web_client.get(f"/experiments/{short_id}/baselines/").json()
    assert baselines["fully_observed_within_horizon"] == {"return": 30, "discounted_return": 28.525}
    assert baselines["random_within_horizon"]["return"] == -91
    assert (
        web_client.get(f"/compare/?ids={short_id},{long_id}").context["curves"]["baselines"] is None
    )


@pytest.mark.parametrize(
    ("url", "status", "expected_text"),
    [
        ("/experiments/99999999999999999999/", 404, "There is no experiment"),
        ("/studies/7/", 404, "There is no study 7"),
        ("/environments/nothing/", 404, "There is no environment"),
        ("/environments/a%00/", 400, "NUL"),
        ("/environments/ring-8/?version=x", 400, "version"),
        ("/environments/new/?like=ring8", 400, "did you mean"),
        ("/experiments/new/?like=x", 400, "like"),
        ("/studies/?cursor=x", 400, "cursor"),
        ("/compare/?ids=1,x", 400, "ids"),
        ("/compare/", 200, "Nothing to compare"),
        ("/?agent.alhpa=1", 200, "did you mean &#x27;agent.alpha"),
        ("/?lists=1&items=1", 200, "unknown field"),
        ("/?search=%00", 400, "NUL"),
        ("/data/studies/?search=%00", 400, "NUL"),
        ("/", 200, "No experiments yet"),
        ("/workers/", 200, "No worker is running"),
        ("/nowhere/", 404, "no page at this URL"),
    ],
)
def test_errors_and_empty_states_have_messages(web_client, url, status, expected_text):
    response = web_client.get(url)
    assert (response.status_code, expected_text in response.text) == (status, True)


def test_added_filter_updates_url_and_matches_api_results(web_client):
    make_history([web_client.api.user], 60)
    response = web_client.get("/?status=&field=agent.alpha&operator=lt&value=0.2&ordering=-seed")
    assert response.url == "/?ordering=-seed&agent.alpha__lt=0.2"
    page_ids = re.findall(r'data-selection-id="(\d+)"', web_client.get(response.url).text)
    api_results = web_client.api.get(f"experiments{response.url}").json()["results"]
    assert len(api_results) > 5
    assert list(map(int, page_ids)) == [result["id"] for result in api_results]


def test_added_bound_replaces_the_previous_one(web_client):
    response = web_client.get("/?agent.alpha__lt=0.2&tag=a&field=agent.alpha&operator=lt&value=0.1")
    assert response.url == "/?tag=a&agent.alpha__lt=0.1"
    assert web_client.get("/?tag=a&field=tag&value=b").url == "/?tag=a&tag=b"


def test_comparison_leaves_out_deleted_experiments(web_client):
    ids = [
        store_experiment(web_client.api, make_trial_results(3, 5), seed=seed).pk
        for seed in range(3)
    ]
    web_client.api.delete(f"experiments/{ids[0]}/")
    text = web_client.get(f"/compare/?ids={','.join(map(str, ids))}").text
    assert "Comparison of 2 experiments" in text
    assert f"deleted or missing: experiment {ids[0]}." in text
    assert "Nothing to compare" in web_client.get(f"/compare/?ids={ids[0]},{ids[1]}").text


def test_query_count_is_independent_of_experiment_count(web_client):
    def count_queries(study):
        counts = []
        for url in ("/", "/studies/", f"/studies/{study}/", "/environments/ring-8/"):
            with CaptureQueriesContext(connection) as captured:
                assert web_client.get(url).status_code == 200
            counts.append(len(captured))
        return counts

    store_experiment(web_client.api, make_trial_results(2, 5))
    expected_counts = count_queries(submit_study(web_client, grid={"seed": [1, 2]}))
    for seed in range(8):
        store_experiment(
            web_client.api, make_trial_results(2, 5 + seed % 2), seed=seed, trials=2 + seed % 3
        )
        submit_study(web_client)
    assert (
        count_queries(submit_study(web_client, grid={"seed": {"first": 1, "last": 35}}))
        == expected_counts
    )


def test_study_page_reports_omitted_ranking_tables(web_client):
    base = TINY_SPEC | {"environment": {"kind": "generated_maze"}}
    study = submit_study(web_client, base=base, grid={"environment.seed": {"first": 0, "last": 9}})
    text = web_client.get(f"/studies/{study}/").text
    assert "Settings across 10 environments" in text
    assert (text.count("Ranking:"), "These are 8 of 10 tables" in text) == (8, True)
    assert len(set(re.findall(r"<h2>Ranking:.*</a>(.*)</h2>", text))) == 8


def test_saved_environment_lists_only_options_that_are_not_defaults():
    saved = {"name": "ours", "version": 1, "discount": 1.0, "allow_unreachable_rewards": False}
    assert (
        format_environment_overrides(saved | {"states": 16, "actions": 4, "observations": None})
        == ""
    )
    file_options = {"end_in_absorbing_states": True, "first_observation": True}
    assert format_environment_overrides(saved | file_options) == "first_observation true"


def test_actions_require_ownership(web_client, create_user):
    other = create_user("other")
    pk, study = (
        other.submit_experiment()["id"],
        other.post("studies/", {"base": TINY_SPEC}).json()["id"],
    )
    for url in (f"/experiments/{pk}/", f"/studies/{study}/"):
        assert "do-cancel" not in web_client.get(url).text
        for action in ("", "cancel/", "resume/", "delete/", "restore/"):
            assert web_client.post(url + action, {"name": "mine"}).status_code == 403
    token = Token.objects.get(hashed__user=other.user)
    assert web_client.post(f"/tokens/{token.pk}/revoke/").status_code == 404
    assert set(Experiment.objects.values_list("status", "name")) == {("queued", "")}


def test_deleted_experiment_or_study_is_listed_and_restored(web_client):
    pk, study = web_client.api.submit_experiment()["id"], submit_study(web_client)
    for list_url, url in (("/", f"/experiments/{pk}/"), ("/studies/", f"/studies/{study}/")):
        assert "was deleted" in web_client.post(f"{url}delete/", follow=True).text
        assert url not in web_client.get(list_url).text
        assert url in web_client.get(f"{list_url}?deleted=true").text
        web_client.post(f"{url}restore/")
        assert url in web_client.get(list_url).text


def test_rejected_action_or_metadata_shows_error_and_keeps_input(web_client):
    url = f"/experiments/{web_client.api.submit_experiment(notes='old')['id']}/"
    assert "No trial of this" in web_client.post(f"{url}verify/", follow=True).text
    text = web_client.post(url, {"name": "x" * 201, "notes": "a long thought"}).text
    assert ("at most 200" in text, "a long thought" in text) == (True, True)
    web_client.post(url, {"name": "new", "tags": "a, b,", "notes": ""})
    assert Experiment.objects.values_list("name", "tags", "notes").get() == ("new", ["a", "b"], "")


def test_downloads_equal_api_responses(web_client):
    experiment = store_experiment(web_client.api, make_trial_results(3, 5), evaluation=None)
    url = f"/experiments/{experiment.pk}/"
    for page in (url, "/", f"/studies/{submit_study(web_client)}/"):
        links = re.findall(r'href="/data/([^"]+)"', web_client.get(page).text)
        assert len(links) >= 3
        for link in links:
            session_response, api_response = (
                web_client.get(f"/data/{link}"),
                web_client.api.get(link),
            )
            assert session_response.status_code == 200, link
            assert read_download(session_response) == read_download(api_response), link


def test_failed_replay_stops_polling_and_mismatch_is_reported(web_client):
    experiment = store_experiment(web_client.api, make_trial_results(3, 5))
    url = f"/experiments/{experiment.pk}/replay/"
    poll_url = re.search(
        r'id="poll".* hx-get="([^"]+)"', web_client.get(url, headers=HTMX_HEADERS).text
    )[1]
    poll_url = poll_url.replace("&amp;", "&")
    Job.objects.update(status="failed", error="It raised.")
    text = web_client.get(poll_url, headers=HTMX_HEADERS).text
    assert ("It raised." in text, "hx-get" in text, Job.objects.count()) == (True, False, 1)
    result = {"steps": 0, "stored_steps": 9, "matches": False, "trajectory": []}
    Job.objects.update(status="succeeded", error="", result=result)
    assert "This is not the stored episode" in web_client.get(poll_url, headers=HTMX_HEADERS).text


def test_password_change_keeps_session(web_client):
    user = web_client.api.user
    user.set_password("the old one")
    user.save()
    web_client.force_login(user)
    passwords = {"new_password1": "a newer phrase", "new_password2": "a newer phrase"}
    assert "incorrectly" in web_client.post("/password/", {"old_password": "no", **passwords}).text
    web_client.post("/password/", {"old_password": "the old one", **passwords})
    assert User.objects.get().check_password("a newer phrase")
    assert web_client.get("/").status_code == 200


def test_number_formatting():
    values = [37.654, 29.0, 99.96, 1234567.8, -0.012345, -0.0, 1e-7, None, float("nan")]
    expected = ["37.7", "29", "100", "1,234,568", "−0.0123", "0", "1.00e−07", "–", "–"]
    assert list(map(format_number, values)) == expected
    assert list(map(format_number, [83.25, 44.15, 9.996])) == [
        "83.2",
        "44.2",
        "10.0",
    ]  # As in dom.js.
    assert list(map(format_parameter_value, [0.9999999, 1234567.0])) == ["0.9999999", "1234567"]
    fractions = [0, 0.0004, 0.031, 0.5, 0.996, 0.9999, 1]
    assert list(map(format_percent, fractions)) == [
        "0%",
        "<0.1%",
        "3.1%",
        "50%",
        "99.6%",
        ">99.9%",
        "100%",
    ]
