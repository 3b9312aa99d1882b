"""The `login` and `logout` commands."""

import sys
from getpass import getpass
from pathlib import Path
from typing import Annotated

import typer

from argand import logins
from argand.certificates import remove_certificate, trust_certificate
from argand.cli.output import JsonOption, print_json, print_notice, print_report
from argand.client import Client

app = typer.Typer()


@app.command("login")
def log_in(
    url: Annotated[
        str | None, typer.Argument(help="The lab's URL. Without it, show the current login.")
    ] = None,
    certificate: Annotated[
        Path | None,
        typer.Option(help="The lab's tls/ca.crt, to trust for this URL from now on."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Save a token for a lab, and make that lab the default.

    The token is read from a prompt or standard input, so it stays out of the shell history.
    """
    if url is None:
        login = logins.resolve_login()
    else:
        url = logins.normalize_url(url)
        token = (
            getpass(f"Token (make one at {url}/tokens/): ")
            if sys.stdin.isatty()
            else sys.stdin.readline()
        )
        login = logins.Login(url, token.strip())
    with trust_certificate(login.url, certificate), Client(login.url, login.token) as client:
        user = client.get("me/")
    if url:
        print_notice(f"Saved in {logins.save_login(login)}")
        if not logins.is_default(login):
            print_notice(
                "ARGAND_URL, ARGAND_TOKEN or ARGAND_HOME is set, and comes before this login."
            )
        if url.startswith("http:") and not logins.is_loopback(url):
            print_notice("Over http, the token crosses the network unencrypted.")
    if as_json:
        print_json({"url": login.url, **user})
    else:
        access = ", read-only" if user["token"]["read_only"] else ""
        print_report([f"Logged in to {login.url} as {user['username']}{access}."])


@app.command("logout")
def log_out(
    url: Annotated[str | None, typer.Argument(help="By default, that of the last login.")] = None,
) -> None:
    """Forget a saved token. It stays valid until it is revoked in the lab."""
    removed_url = logins.remove_login(url)
    remove_certificate(removed_url)
    print_report([f"Forgot the token for {removed_url}."])
