from argparse import ArgumentParser
from typing import Any

from experiments.accounts import users
from experiments.management.subcommands import SubcommandDispatcher, format_columns


class Command(SubcommandDispatcher):
    help = "Issue, list and revoke API tokens."

    def add_arguments(self, parser: ArgumentParser) -> None:
        subparsers = parser.add_subparsers(required=True)

        issue_parser = subparsers.add_parser(
            "issue", help="Print a new token. Only its hash is kept."
        )
        issue_parser.set_defaults(handler=issue_token)
        issue_parser.add_argument("user")
        issue_parser.add_argument(
            "--name", default="unnamed", help="what it is for, such as 'laptop'"
        )
        issue_parser.add_argument("--read-only", action="store_true", help="it can change nothing")

        list_parser = subparsers.add_parser("list", help="List one user's tokens, or all.")
        list_parser.set_defaults(handler=list_tokens)
        list_parser.add_argument("user", nargs="?")

        revoke_parser = subparsers.add_parser("revoke", help="Revoke a token permanently.")
        revoke_parser.set_defaults(handler=revoke_token)
        revoke_parser.add_argument("id", type=int, help="as `tokens list` shows it")


def issue_token(user: str, name: str, read_only: bool, **_: Any) -> str:
    return users.issue_token(users.get_user(user), name, read_only)


def list_tokens(user: str | None, **_: Any) -> str:
    tokens = users.list_user_tokens(users.get_user(user)) if user else users.list_tokens()
    rows = [
        (
            token.pk,
            token.user.username,
            token.prefix,
            "read-only" if token.read_only else "full",
            token.created_at.date(),
            token.name,
        )
        for token in tokens
    ]
    return format_columns(("ID", "USER", "BEGINS", "ACCESS", "ISSUED", "NAME"), *rows)


def revoke_token(id: int, **_: Any) -> str:
    token = users.revoke_token(id)
    return f"Revoked {token.user.username}'s token {token.name!r}."
