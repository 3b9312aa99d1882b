import subprocess
import zipfile
from contextlib import contextmanager

import psycopg
import pytest
from django.db import connection

from experiments.config import server_urls
from experiments.config.data_directory import DataDirectory
from experiments.deployment import binaries, installation
from experiments.results.analysis import caching
from tests.support.lab import Lab
from tests.support.releases import FIXTURES, RELEASE, read_responses

DATABASE_NAME = "upgraded"


def restore_backup(backup_path, database_url, home_directory):
    Lab(home_directory, env={"DATABASE_URL": database_url}).run_command("restore", backup_path)


def upgrade_database(backup_path, database_url, home_directory):
    """Load the old database as it was, and then do what `up` does on finding it."""
    program = (
        binaries.find_postgres_bin_directory(installation.get_server_major_version()) / "pg_restore"
    )
    with zipfile.ZipFile(backup_path) as backup:
        command = [program, "--no-owner", "--exit-on-error", f"--dbname={database_url}"]
        subprocess.run(command, input=backup.read("database.dump"), check=True)
    assert not installation.is_migrated()
    home_directory.mkdir()
    installation.initialize_lab(DataDirectory(home_directory))


@contextmanager
def use_empty_database(server_url):
    """Point Django's connection at a new database on the test server, and yield its URL."""
    original_name = connection.settings_dict["NAME"]

    def switch_database(name):
        connection.close()
        connection.settings_dict["NAME"] = name
        caching.response_cache.clear()  # Its keys hold ids, which the two databases share.

    with psycopg.connect(server_url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {DATABASE_NAME}")
        switch_database(DATABASE_NAME)
        try:
            yield f"{server_url}&dbname={DATABASE_NAME}"
        finally:
            switch_database(original_name)
            server.execute(f"DROP DATABASE {DATABASE_NAME} WITH (FORCE)")


@pytest.fixture(
    scope="module",
    params=[
        (RELEASE, restore_backup),
        ("aa60844", upgrade_database),
        pytest.param((RELEASE, upgrade_database), marks=pytest.mark.slow),
        pytest.param(("aa60844", restore_backup), marks=pytest.mark.slow),
    ],
    ids=lambda param: f"{param[0]}-{param[1].__name__}",
)
def released(request, servers, django_db_setup, django_db_blocker, tmp_path_factory):
    """Switch to a lab that an earlier commit wrote, upgraded. Yield that commit's responses."""
    commit, load_lab = request.param
    home_directory = tmp_path_factory.mktemp("upgraded") / "home"
    server_url = server_urls.get_managed_database_url(servers)
    with django_db_blocker.unblock(), use_empty_database(server_url) as database_url:
        load_lab(FIXTURES / commit / "backup.zip", database_url, home_directory)
        assert installation.is_migrated()
        yield read_responses(commit)


@pytest.fixture
def admin(create_user):
    return create_user("tester", admin=True)
