from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import pytest
from django.apps import apps
from django.contrib.auth import BACKEND_SESSION_KEY, get_user
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.sessions.models import Session
from django.db import connection
from django.test import RequestFactory
from django.utils import timezone

from experiments.accounts import login_throttle, users
from experiments.models import LoginAttempts

PASSWORD = "phase turns slowly"
MAX_FAILURES = login_throttle.PASSWORDS_BY_NAME_AND_ADDRESS.max_failures


def attempt_login(name="owner", password=PASSWORD, address="192.0.2.1"):
    request = RequestFactory().post("/", REMOTE_ADDR=address)
    form = AuthenticationForm(request, {"username": name, "password": password})
    return "ok" if form.is_valid() else form.non_field_errors().as_data()[0].code


@pytest.fixture
def saved_users(db):
    return [users.create_user(name, PASSWORD) for name in ("owner", "other")]


def test_failures_throttle_name_and_address_until_expiry(saved_users):
    assert {attempt_login(password="wrong") for _ in range(MAX_FAILURES)} == {"invalid_login"}
    assert {attempt_login() for _ in range(login_throttle.PASSWORDS_BY_ADDRESS.max_failures)} == {
        "throttled"
    }
    assert attempt_login("other") == attempt_login(address="192.0.2.2") == "ok"
    LoginAttempts.objects.update(expires_at=timezone.now())
    assert attempt_login() == "ok"


def test_successful_login_is_not_counted_and_resets_failures(saved_users):
    assert {
        attempt_login() for _ in range(login_throttle.PASSWORDS_BY_ADDRESS.max_failures + 1)
    } == {"ok"}
    for _ in range(2):
        assert {attempt_login(password="typo") for _ in range(MAX_FAILURES - 1)} == {
            "invalid_login"
        }
        assert attempt_login() == "ok"


def test_many_names_from_one_address_are_throttled(saved_users):
    for index in range(login_throttle.PASSWORDS_BY_ADDRESS.max_failures):
        assert attempt_login(f"name{index}") == "invalid_login"
    assert (attempt_login(), attempt_login(address="192.0.2.2")) == ("throttled", "ok")


def test_one_name_from_many_addresses_is_throttled(saved_users):
    for index in range(login_throttle.PASSWORDS_BY_NAME.max_failures):
        assert attempt_login(password="wrong", address=f"198.51.100.{index}") == "invalid_login"
    assert (attempt_login(), attempt_login("other")) == ("throttled", "ok")


def test_concurrent_attempts_respect_limit(transactional_db):
    def attempt_wrong_password(_):
        try:
            return attempt_login(password="wrong")
        finally:
            connection.close()

    with ThreadPoolExecutor(8) as threads:
        assert (
            list(threads.map(attempt_wrong_password, range(3 * MAX_FAILURES))).count(
                "invalid_login"
            )
            == MAX_FAILURES
        )


def test_disabling_user_or_changing_password_invalidates_session(saved_users, client):
    def is_logged_in():
        request = RequestFactory().get("/")
        request.session = client.session
        return get_user(request).is_authenticated

    client.force_login(saved_users[0])
    assert is_logged_in()
    users.set_enabled(saved_users[0], False)
    assert not is_logged_in()
    assert attempt_login() == "invalid_login"
    client.force_login(saved_users[1])
    users.set_password(saved_users[1], "another long phrase")
    assert not is_logged_in()


@pytest.mark.parametrize(
    ("proxy", "forwarded", "address"),
    [
        (False, "198.51.100.7", "192.0.2.1"),
        (True, "203.0.113.9, 198.51.100.7", "198.51.100.7"),
        (True, "", "192.0.2.1"),
        (True, "\xff", "192.0.2.1"),
        (True, "::ffff:198.51.100.7", "198.51.100.7"),
        (True, "2001:db8::1:2", "2001:db8::/64"),
    ],
)
def test_forwarded_address_is_trusted_only_behind_proxy(settings, proxy, forwarded, address):
    settings.BEHIND_PROXY = proxy
    request = RequestFactory().get("/", REMOTE_ADDR="192.0.2.1", HTTP_X_FORWARDED_FOR=forwarded)
    assert login_throttle.get_client_address(request) == address


def test_session_of_released_backend_survives_migration(saved_users, client):
    client.force_login(saved_users[0])
    session = client.session
    session[BACKEND_SESSION_KEY] = "experiments.sign_ins.ThrottledBackend"
    session.save()
    Session.objects.create(session_key="foreign", session_data="a:b:c", expire_date=timezone.now())
    assert client.get("/").status_code == 302
    import_module("experiments.migrations.0010_standard_names").rename_session_backend(apps, None)
    assert client.get("/").status_code == 200
