import pytest

from experiments.config import database, server_urls
from experiments.config.data_directory import DataDirectory
from experiments.config.errors import DeploymentError


@pytest.mark.parametrize(
    ("url", "expected_message"),
    [
        ("sqlite:///hidden.db", "must begin with postgresql://"),
        ("postgresql://me:hidden/x@host/lab", "%2F"),
        ("postgresql://me:hidden%zz@host/lab", "is not like"),
        ("postgresql://me:hidden@host", "names no database"),
    ],
)
def test_invalid_database_url_error_omits_password(monkeypatch, url, expected_message):
    monkeypatch.setenv("DATABASE_URL", url)
    with pytest.raises(DeploymentError, match=expected_message) as error:
        database.build_database_settings(
            server_urls.get_database_url(DataDirectory.from_environment())
        )
    assert "hidden" not in str(error.value)


def test_database_url_is_parsed_like_psql():
    settings = database.build_database_settings(
        "postgres://me:p%40ss@db:6543/lab?sslmode=require&connect_timeout=9"
    )
    assert [settings[key] for key in ("USER", "PASSWORD", "HOST", "PORT", "NAME")] == [
        *("me", "p@ss", "db", "6543", "lab")
    ]
    assert (settings["OPTIONS"]["sslmode"], settings["OPTIONS"]["connect_timeout"]) == (
        "require",
        "9",
    )


def test_symlinked_socket_directory_is_rejected(tmp_path):
    home = DataDirectory(tmp_path / "home")
    home.socket_directory.symlink_to(tmp_path)
    try:
        with pytest.raises(DeploymentError, match="not this lab's own"):
            server_urls.get_managed_database_url(home)
    finally:
        home.socket_directory.unlink()
