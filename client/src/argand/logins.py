"""Resolve the lab's URL and token. A stored token is sent only to the lab that issued it."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import platformdirs

from argand.errors import ArgandError, InputError, Unreachable
from argand.files import open_atomic

_DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Login:
    url: str
    token: str = field(repr=False)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[!-~]+", self.token):
            raise InputError("That is not a token: a token is one word of letters and digits.")


def resolve_login(url: str | None = None, token: str | None = None) -> Login:
    """The arguments, then the variables, then a saved login or the lab on this machine.

    ARGAND_HOME names the lab on this machine: if that is stopped, saved logins are not used.
    """
    url_variable = os.environ.get("ARGAND_URL", "").strip()
    requested_url = url or url_variable
    if not token and (not url or not url_variable or is_same_lab(url, url_variable)):
        token = os.environ.get("ARGAND_TOKEN", "").strip()
    if requested_url and token:
        return Login(normalize_url(requested_url), token.strip())
    is_local_only = not requested_url and os.environ.get("ARGAND_HOME")
    for candidate in _read_local_login() if is_local_only else _list_logins():
        if not requested_url or is_same_lab(requested_url, candidate.url):
            return Login(candidate.url, token.strip()) if token else candidate
    if requested_url:
        url = normalize_url(requested_url)
        raise InputError(
            f"There is no token for {url}. "
            f"Run `argand login {url}`, or set ARGAND_URL and ARGAND_TOKEN."
        )
    raise Unreachable(
        f"No lab is running on {_get_data_directory()}. "
        "Start it, or name another with ARGAND_URL and ARGAND_TOKEN, "
        "or, where ARGAND_HOME is not set, with `argand login URL`."
    )


def normalize_url(text: str) -> str:
    """Return the canonical form of a lab's URL. `text` may also be the URL of its API."""
    try:
        parts = urlsplit(text.strip())
        port, host = parts.port, parts.hostname
    except ValueError:
        host = None
    if not host or parts.scheme not in _DEFAULT_PORTS or re.search(r"[\x00-\x20@]", parts.netloc):
        raise InputError("A lab's URL looks like https://lab.example.org or http://host:8000.")
    host = f"[{host}]" if ":" in host else host
    if port not in (None, _DEFAULT_PORTS[parts.scheme]):
        host += f":{port}"
    return f"{parts.scheme}://{host}{parts.path.rstrip('/').removesuffix('/api/v1')}"


def is_default(login: Login) -> bool:
    try:
        default_login = resolve_login()
    except ArgandError:
        return False
    return default_login.token == login.token and is_same_lab(default_login.url, login.url)


def is_same_lab(first_url: str, second_url: str) -> bool:
    canonical_urls = {
        re.sub(r"//localhost(?=[:/]|$)", "//127.0.0.1", normalize_url(url))
        for url in (first_url, second_url)
    }
    return len(canonical_urls) == 1


def is_loopback(url: str) -> bool:
    return bool(re.fullmatch(r"localhost|::1|127(\.\d+){3}", urlsplit(url).hostname or ""))


def save_login(login: Login) -> Path:
    """Save `login` as the default, preserving logins to other labs."""
    other_tokens = {url: token for url, token in _read_saved_tokens().items() if url != login.url}
    return _write_saved_tokens({login.url: login.token, **other_tokens})


def remove_login(url: str | None) -> str:
    """Remove the saved login for `url`, by default the latest, and return its URL."""
    tokens = _read_saved_tokens()
    removed_url = normalize_url(url) if url else next(iter(tokens), "")
    if tokens.pop(removed_url, None) is None:
        raise InputError(f"No login is saved for {removed_url or 'any lab'}.")
    _write_saved_tokens(tokens)
    return removed_url


def _list_logins() -> list[Login]:
    return [
        *(Login(url, token) for url, token in _read_saved_tokens().items()),
        *_read_local_login(),
    ]


def _read_local_login() -> list[Login]:
    """A local lab writes its URL to its data directory for as long as it runs."""
    try:
        url, token = (
            (_get_data_directory() / name).read_text().strip() for name in ("run/url", "token")
        )
    except OSError:
        return []
    return [Login(normalize_url(url), token)]


def _get_data_directory() -> Path:
    return Path(os.environ.get("ARGAND_HOME") or platformdirs.user_data_dir("argand")).expanduser()


def _get_logins_path() -> Path:
    return platformdirs.user_config_path("argand") / "logins.json"


def _read_saved_tokens() -> dict[str, str]:
    try:
        return {
            str(url): str(token)
            for url, token in json.loads(_get_logins_path().read_bytes()).items()
        }
    except FileNotFoundError:
        return {}
    except ValueError, AttributeError:
        raise InputError(f"{_get_logins_path()} is damaged. Delete it and log in again.") from None


def _write_saved_tokens(tokens: dict[str, str]) -> Path:
    _get_logins_path().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open_atomic(_get_logins_path(), mode=0o600) as file:
        file.write(json.dumps(tokens, indent=2).encode())
    return _get_logins_path()
