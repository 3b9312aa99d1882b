import io

import pytest
from django.contrib.auth import authenticate
from django.contrib.auth.models import User
from django.core.management import CommandError, call_command

from experiments.accounts import users
from experiments.core.errors import NotFoundError
from experiments.models import Experiment, TrialSet

pytestmark = pytest.mark.django_db


def run_command(*arguments):
    call_command(*arguments, stdout=(output := io.StringIO()))
    return output.getvalue().strip()


def test_new_user_authenticates_with_printed_password():
    first = run_command("users", "add", "所有者").split()[-1]
    assert authenticate(username="所有者", password=first).is_superuser is False
    second = run_command("users", "password", "所有者").split()[-1]
    assert authenticate(username="所有者", password=first) is None
    assert authenticate(username="所有者", password=second)


def test_piped_password_is_validated_and_not_printed(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("12345\nphase turns slowly\r\n"))
    with pytest.raises(CommandError, match="too short"):
        run_command("users", "add", "owner", "--ask")
    assert run_command("users", "add", "owner", "--ask", "--admin") == "Added owner."
    assert authenticate(username="owner", password="phase turns slowly").is_superuser


@pytest.mark.parametrize(
    ("command", "undo_command", "expected_state"),
    [("disable", "enable", "member disabled"), ("promote", "demote", "administrator enabled")],
)
def test_each_change_is_listed_and_can_be_undone(owner, command, undo_command, expected_state):
    run_command("users", command, "owner")
    assert run_command("users", "list").split()[4:] == f"owner {expected_state} 1".split()
    run_command("users", undo_command, "owner")
    assert run_command("users", "list").split()[4:] == ["owner", "member", "enabled", "1"]


def test_token_is_issued_listed_and_revoked(owner, create_user):
    create_user("other")
    text = run_command("tokens", "issue", "owner", "--name", "wall screen", "--read-only")
    assert users.find_token(text).read_only
    listing = run_command("tokens", "list", "owner")
    assert text not in listing
    assert "other" not in listing
    pk, _, prefix, access, *_ = listing.splitlines()[-1].split()
    assert (text.startswith(prefix), access) == (True, "read-only")
    run_command("tokens", "revoke", pk)
    assert users.find_token(text) is None


def test_user_revokes_only_own_tokens(owner, create_user):
    with pytest.raises(NotFoundError):
        users.revoke_token(users.list_user_tokens(owner.user).get().pk, create_user("other").user)
    assert owner.get("me/").status_code == 200


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (("users", "add", "Owner"), "already a user 'owner'"),
        (("users", "add", "two words"), "valid username"),
        (("users", "add", "x" * 200), "at most 150"),
        (("users", "disable", "nobody"), "no user 'nobody'"),
        (("users", "disable", "\udcff"), "lone surrogate"),
        (("users",), "required"),
        (("tokens", "issue", "owner", "--name", "\x1b[2J"), "control character"),
        (("tokens", "revoke", "9" * 30), "no token"),
        (("purge", "--days", "-1"), "from 0"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_invalid_arguments_report_cause(owner, arguments, expected_message):
    with pytest.raises(CommandError, match=expected_message):
        run_command(*arguments)
    assert User.objects.count() == users.list_tokens().count() == 1


@pytest.mark.django_db(transaction=True)
def test_purge_respects_retention_period(owner):
    retained, deleted = owner.submit_experiment(), owner.submit_experiment(seed=1)
    owner.delete(f"experiments/{deleted['id']}/")
    assert run_command("purge").splitlines() == [
        "Experiments purged: 0.",
        "Deleted more recently: 1. --days 0 purges those too.",
    ]
    assert run_command("purge", "--days", "0") == "Experiments purged: 1."
    assert (Experiment.objects.get().pk, TrialSet.objects.count()) == (retained["id"], 1)
