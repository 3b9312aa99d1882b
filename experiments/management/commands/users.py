import secrets
import sys
from argparse import ArgumentParser
from getpass import getpass
from typing import Any

from django.contrib.auth.models import User
from django.core.management.base import CommandError
from django.db.models import Count

from experiments.accounts import users
from experiments.management.subcommands import SubcommandDispatcher, format_columns


class Command(SubcommandDispatcher):
    help = "Add, list, disable and enable the lab's users, and set their passwords."

    def add_arguments(self, parser: ArgumentParser) -> None:
        subparsers = parser.add_subparsers(required=True)
        subparsers.add_parser("list", help="List every user.").set_defaults(handler=list_users)
        for name, handler in {
            "add": add_user,
            "password": reset_password,
            "disable": disable_user,
            "enable": enable_user,
            "promote": promote_user,
            "demote": demote_user,
        }.items():
            subparser = subparsers.add_parser(
                name, help=handler.__doc__, description=handler.__doc__
            )
            subparser.set_defaults(handler=handler)
            subparser.add_argument("name")
            if handler in (add_user, reset_password):
                subparser.add_argument(
                    "--ask", action="store_true", help="type the password, or pipe it in"
                )
            if handler is add_user:
                subparser.add_argument("--admin", action="store_true", help="as an administrator")


def list_users(**_: Any) -> str:
    accounts = User.objects.annotate(tokens=Count("auth_token_set")).order_by("username")
    rows = [
        (
            user.username,
            "administrator" if user.is_superuser else "member",
            "enabled" if user.is_active else "disabled",
            user.tokens,
        )
        for user in accounts
    ]
    return format_columns(("NAME", "ROLE", "STATE", "TOKENS"), *rows)


def add_user(name: str, admin: bool, ask: bool, **_: Any) -> str:
    """Add a user, and print a random password."""
    password, message_suffix = _get_new_password(ask)
    return f"Added {users.create_user(name, password, admin).username}.{message_suffix}"


def reset_password(name: str, ask: bool, **_: Any) -> str:
    """Set a new random password, which ends the user's sessions."""
    user = users.get_user(name)
    password, message_suffix = _get_new_password(ask)
    users.set_password(user, password)
    return f"Changed the password of {name}.{message_suffix}"


def disable_user(name: str, **_: Any) -> str:
    """Stop a user's tokens and sessions. Their experiments stay."""
    users.set_enabled(users.get_user(name), False)
    return f"Disabled {name}."


def enable_user(name: str, **_: Any) -> str:
    """Enable a disabled user, with the same password and tokens."""
    users.set_enabled(users.get_user(name), True)
    return f"Enabled {name}."


def promote_user(name: str, **_: Any) -> str:
    """Make a user an administrator."""
    users.set_admin(users.get_user(name), True)
    return f"{name} is an administrator."


def demote_user(name: str, **_: Any) -> str:
    """Make an administrator an ordinary user."""
    users.set_admin(users.get_user(name), False)
    return f"{name} is an ordinary member."


def _get_new_password(ask: bool) -> tuple[str, str]:
    """Return the password and the text to print. It is never an argument, which `ps` shows."""
    if not ask:
        password = secrets.token_urlsafe(18)
        return password, f" Password: {password}"
    if not sys.stdin.isatty():
        return sys.stdin.readline().rstrip("\r\n"), ""
    if (password := getpass("Password: ")) != getpass("Again: "):
        raise CommandError("The two passwords differ.")
    return password, ""
