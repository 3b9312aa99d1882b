import io

import pytest
from argand import InputError, Unreachable, logins
from argand.logins import Login

from experiments.config.data_directory import DataDirectory

LOCAL = Login("http://127.0.0.1:8123", "local")
SAVED = Login("https://lab.example.org", "saved")


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The default data directory of a running lab, and a saved login. No connection is opened."""
    monkeypatch.delenv("ARGAND_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    home = DataDirectory.from_environment()
    home.write_file("token", LOCAL.token)
    home.write_file("run/url", LOCAL.url)
    logins.save_login(SAVED)
    return home


def test_login_resolution_order(home, monkeypatch):
    assert logins.resolve_login() == SAVED
    logins.remove_login(None)
    assert logins.resolve_login() == LOCAL
    logins.save_login(SAVED)
    monkeypatch.setenv("ARGAND_HOME", str(home.path))
    assert logins.resolve_login() == LOCAL
    monkeypatch.setenv("ARGAND_URL", "HTTPS://Lab.example.org:443/api/v1/")
    assert logins.resolve_login() == SAVED
    monkeypatch.setenv("ARGAND_TOKEN", "given\n")
    assert logins.resolve_login() == Login(SAVED.url, "given")
    assert logins.resolve_login("http://localhost:8123") == LOCAL


@pytest.mark.parametrize(
    "url",
    [
        "http://127.0.0.1:8124",
        "http://lab.example.org",
        "https://lab.example.org:8443",
        "https://lab.example.org/other",
        "https://other.example.org",
    ],
)
def test_stored_token_is_used_only_for_its_url(home, monkeypatch, url):
    monkeypatch.setenv("ARGAND_URL", url)
    with pytest.raises(InputError, match="no token for"):
        logins.resolve_login()


def test_stopped_local_lab_does_not_fall_back_to_saved_login(home, monkeypatch):
    monkeypatch.setenv("ARGAND_HOME", str(home.path))
    (home.path / "run/url").unlink()
    with pytest.raises(Unreachable, match="No lab is running"):
        logins.resolve_login()


@pytest.mark.parametrize("url", ["lab:8000", "ftp://lab", "http://a:b@lab", "http://lab:x", ""])
def test_invalid_url_is_rejected(url):
    with pytest.raises(InputError, match="looks like"):
        logins.normalize_url(url)


def test_only_valid_token_is_saved_with_mode_600(command, lab, monkeypatch, tmp_path):
    saved = tmp_path / "config/argand/logins.json"
    monkeypatch.delenv("ARGAND_HOME")
    monkeypatch.setattr("sys.stdin", io.StringIO(f"wrong\n{lab.token}\n"))
    assert command("login", lab.url).code == 6
    assert not saved.exists()
    outcome = command("login", lab.url)
    assert (outcome.code, outcome.out) == (0, f"Logged in to {lab.url} as admin.\n")
    assert saved.stat().st_mode & 0o777 == 0o600
    assert logins.resolve_login() == Login(lab.url, lab.token)
    assert command("logout").code == 0
    assert lab.token not in saved.read_text() + outcome.err
