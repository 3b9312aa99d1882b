import pytest
from django.core import serializers
from knox.models import AuthToken
from rest_framework.test import APIClient

from experiments.accounts import users
from experiments.accounts.login_throttle import TOKENS_BY_ADDRESS
from experiments.models import Token


def get_current_user(authorization, **meta):
    return APIClient().get("/api/v1/me/", HTTP_AUTHORIZATION=authorization, **meta)


@pytest.fixture
def token(owner):
    return users.issue_token(owner.user, "laptop", read_only=True)


def test_token_is_authenticated_in_one_query(token, django_assert_num_queries):
    with django_assert_num_queries(1):
        body = get_current_user(f"Bearer {token}").json()
    assert (body["username"], body["admin"]) == ("owner", False)
    assert (body["token"]["name"], body["token"]["read_only"]) == ("laptop", True)


def test_only_token_hash_is_stored(token):
    assert token not in serializers.serialize(
        "json", [*AuthToken.objects.all(), *Token.objects.all()]
    )


@pytest.mark.parametrize("template", ["bearer {}", "BEARER  {} ", "Bearer\t{}\r"])
def test_scheme_case_and_whitespace_are_ignored(token, template):
    assert get_current_user(template.format(token)).status_code == 200


@pytest.mark.parametrize(
    ("template", "code"),
    [
        *(
            (template, "not_authenticated")
            for template in ("", "Bearer", "{}", "Token {}", "\xff\xfe")
        ),
        *(
            (f"Bearer {text}", "authentication_failed")
            for text in ("{}0", "{:.15}", "{} x", "\xff\xfe", "a\0b", "' OR ''='", "f" * 8000)
        ),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_invalid_authorization_returns_401(token, template, code, caplog):
    response = get_current_user(template.format(token))
    assert (response.status_code, response.json()["code"]) == (401, code)
    assert response["WWW-Authenticate"] == "Bearer"
    assert token not in response.text + caplog.text


def test_session_does_not_authenticate_api_requests(owner, client):
    client.force_login(owner.user)
    assert client.get("/api/v1/me/").status_code == 401


def test_disabling_and_revoking_take_effect_immediately(owner, token):
    users.set_enabled(owner.user, False)
    assert get_current_user(f"Bearer {token}").status_code == 401
    users.set_enabled(owner.user, True)
    users.revoke_token(get_current_user(f"Bearer {token}").json()["token"]["id"])
    assert get_current_user(f"Bearer {token}").status_code == 401
    assert owner.get("me/").status_code == 200


def test_only_invalid_tokens_are_throttled(token):
    for guess in range(TOKENS_BY_ADDRESS.max_failures):
        assert (
            get_current_user(f"Bearer {guess}", HTTP_X_FORWARDED_FOR=f"192.0.2.{guess}").status_code
            == 401
        )
    throttled = get_current_user("Bearer guess")
    assert (throttled.status_code, throttled.json()["code"]) == (429, "throttled")
    assert 0 < int(throttled["Retry-After"]) <= 60
    assert get_current_user(f"Bearer {token}").status_code == 200
    assert get_current_user("Bearer guess", REMOTE_ADDR="192.0.2.1").status_code == 401
