import stat
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from experiments.config.data_directory import DataDirectory
from experiments.config.errors import DeploymentError
from experiments.deployment.backups import DUMP_FILE, MANIFEST_FILE, BackupManifest, read_manifest
from experiments.deployment.postgres import run_standalone_postgres
from tests.support.lab import Lab

SPEC = {
    "name": "保存 💾",
    "environment": {"name": "ring-8"},
    "agent": {"algorithm": "complex_q"},
    "trials": 5,
    "episodes": 50,
}


@pytest.fixture(scope="module")
def experiment_path(lab):
    return f"experiments/{lab.run_experiment(SPEC)['id']}/"


@pytest.fixture(scope="module")
def backup(lab, experiment_path, tmp_path_factory):
    directory = tmp_path_factory.mktemp("backups")
    lab.run_command("backup", directory)
    (file,) = directory.iterdir()
    return file


def read_entries(file):
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in (MANIFEST_FILE, DUMP_FILE)}


def write_zip(target, contents):
    with zipfile.ZipFile(target, "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return target


def test_backup_restores_elsewhere_and_failed_restore_changes_nothing(
    lab, experiment_path, backup, tmp_path
):
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    restored_lab = Lab(tmp_path / "home", workers=0)
    restored_lab.run_command("restore", backup)
    assert "--replace" in restored_lab.run_command("restore", backup, check=False).stderr

    # Its checksums are right, so this one fails only after the tables have been dropped.
    entries = read_entries(backup)
    truncated_backup = write_zip(
        tmp_path / "cut.zip", entries | {DUMP_FILE: entries[DUMP_FILE][:-200]}
    )
    assert (
        "nothing was changed"
        in restored_lab.run_command("restore", truncated_backup, "--replace", check=False).stderr
    )

    with restored_lab:
        for path in (experiment_path, f"{experiment_path}trials/"):
            assert (
                restored_lab.http.get(path).raise_for_status().json() == lab.http.get(path).json()
            )
        assert restored_lab.http.get(experiment_path, headers=lab.http.headers).status_code == 200
        assert restored_lab.submit_experiment(SPEC)["progress"]["reused"] == SPEC["trials"]


def test_older_schema_backup_replaces_upgraded_lab(backup, tmp_path):
    lab = Lab(tmp_path / "home")
    with run_standalone_postgres(DataDirectory(lab.home)):
        lab.env["DATABASE_URL"] = lab.database_url
        lab.run_command("migrate", "experiments", "0003")
        lab.run_command("backup", "older.zip")
        lab.run_command("restore", backup, "--replace")
        assert (f"{SPEC['name']} ",) in lab.execute_sql(
            "SELECT content FROM experiments_searchtext"
        )
        lab.run_command("restore", "older.zip", "--replace")
        assert lab.execute_sql("SELECT content FROM experiments_searchtext") == []


@pytest.mark.slow
def test_stopped_lab_is_backed_up_and_replaced(backup, tmp_path):
    with Lab(tmp_path / "home", workers=0) as lab:
        lab.submit_experiment(SPEC | {"name": "only here"})
        result = lab.run_command("restore", backup, "--replace", check=False)
        assert "already running" in result.stderr

    def list_experiment_names():
        with lab:
            return [row["name"] for row in lab.http.get("experiments/").json()["results"]]

    lab.run_command("backup", "stopped.zip")
    lab.run_command("restore", backup, "--replace")
    assert "only here" not in list_experiment_names()
    assert not (lab.home / "admin-password").exists()
    lab.run_command("restore", "stopped.zip", "--replace")
    assert list_experiment_names() == ["only here"]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(fraction=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7), truncate=st.booleans())
def test_corruption_is_rejected_unless_entries_are_intact(backup, fraction, bit, truncate):
    content = bytearray(backup.read_bytes())
    position = int(fraction * len(content))
    content[position] ^= 1 << bit
    damaged = backup.with_name("damaged")
    damaged.write_bytes(content[:position] if truncate else content)
    try:
        read_manifest(damaged)
    except DeploymentError:
        return
    assert read_entries(damaged) == read_entries(backup)


def test_backup_from_newer_version_is_rejected(tmp_path):
    manifest = BackupManifest(postgres=17, migrations=[("experiments", "9999_future")])
    newer = write_zip(
        tmp_path / "newer.zip", {MANIFEST_FILE: manifest.model_dump_json(), DUMP_FILE: ""}
    )
    with pytest.raises(DeploymentError, match=r"newer Argand \(migration 9999_future\)"):
        read_manifest(newer)


ACCOUNT_CHANGES = """
from django.contrib.sessions.backends.db import SessionStore
from django.contrib.sessions.models import Session
from django.core.management import call_command
from experiments.accounts import users

def create_session():
    session = SessionStore()
    session.create()

ada, bob = users.create_user("ada", admin=True), users.create_user("bob")
users.issue_token(ada, "retained", read_only=True)
users.issue_token(ada, "revoked")
create_session()
call_command("backup", "first.zip")
eve = users.create_user("eve")
users.issue_token(eve, "revoked")
call_command("backup", "second.zip")

for token in users.list_tokens().filter(name="revoked"):
    users.revoke_token(token.pk)
users.issue_token(bob, "new")
users.set_password(ada, None)
users.set_admin(ada, False)
users.set_enabled(bob, False)
users.set_enabled(eve, False)
Session.objects.all().delete()
create_session()
"""


def test_replacing_restore_revives_no_credentials(tmp_path):
    lab = Lab(tmp_path / "home")

    def get_credentials():
        return [
            lab.execute_sql(
                "SELECT id, username, password, is_active, is_superuser FROM auth_user ORDER BY 1"
            ),
            lab.execute_sql(
                "SELECT id, name, read_only, digest, user_id FROM knox_authtoken"
                " FULL JOIN experiments_token ON hashed_id = digest ORDER BY 1"
            ),
            lab.execute_sql("SELECT session_key FROM django_session"),
        ]

    with run_standalone_postgres(DataDirectory(lab.home)):
        lab.env["DATABASE_URL"] = lab.database_url
        lab.run_command("migrate")
        lab.run_command("shell", "--no-imports", "-c", ACCOUNT_CHANGES)
        expected = get_credentials()
        for name in ("first.zip", "second.zip"):
            lab.run_command("restore", name, "--replace")
            assert get_credentials() == expected
        lab.run_command("restore", "first.zip", "--replace", "--backup-credentials")
        users, tokens, _ = get_credentials()
    assert [user[3:] for user in users] == [(True, True), (True, False)]
    assert [token[1] for token in tokens] == ["retained", "revoked"]
