import os
import signal
import subprocess

import psycopg
import pytest

from experiments.config import server_urls
from experiments.config.data_directory import DataDirectory
from experiments.config.errors import DeploymentError
from experiments.deployment import binaries
from experiments.deployment.postgres import PostgresProcess, run_standalone_postgres
from experiments.deployment.supervisor import Supervisor
from tests.support.lab import CHECKOUT, Lab

SPEC = {"environment": {"name": "ring-8"}, "agent": {"algorithm": "complex_q"}, "trials": 3}


def create_cluster(home, major):
    """Return a server of version `major` on `home`, as a release that supported it would."""
    bin_directory = binaries.find_postgres_bin_directory(major)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(binaries, "find_postgres_bin_directory", lambda *_: bin_directory)
        return PostgresProcess(home, {"fsync": "off"})


def run_sql(home, query):
    with psycopg.connect(server_urls.get_managed_database_url(home), autocommit=True) as connection:
        cursor = connection.execute(query)
        return cursor.fetchall() if cursor.description else None


def test_new_lab_gets_current_postgres(servers):
    assert int(servers.read_file("postgres/PG_VERSION")) >= 18


def test_new_lab_falls_back_to_installed_postgres_when_offline(tmp_path, monkeypatch):
    bin_directory = binaries.find_postgres_bin_directory()
    monkeypatch.setattr(
        binaries, "_find_installed_executables", lambda *_: [(16, bin_directory / "postgres")]
    )
    monkeypatch.setenv("ARGAND_SERVERS_CACHE", str(tmp_path))
    monkeypatch.setenv("ARGAND_CONDA_CHANNEL", (tmp_path / "missing").as_uri())
    assert binaries.find_postgres_bin_directory() == bin_directory
    with pytest.raises(DeploymentError, match="Cannot fetch postgresql 18"):
        binaries.find_postgres_bin_directory(min_version=17)


def test_crashed_postgres_14_directory_is_upgraded(tmp_path):
    home = DataDirectory(tmp_path / "a lab's home")
    with home.acquire_lock(), Supervisor() as supervisor:
        supervisor.start_processes(server := create_cluster(home, 14))
        run_sql(home, "CREATE TABLE notes AS SELECT '保存' AS note; CREATE ROLE dashboard")
        run_sql(home, "ALTER SYSTEM SET random_page_cost = 2")
        server.process.send_signal(signal.SIGQUIT)
        server.process.wait()

    def assert_upgraded():
        with run_standalone_postgres(home):
            assert run_sql(home, "SELECT note, 'dashboard'::regrole FROM notes") == [
                ("保存", "dashboard")
            ]
            assert run_sql(home, "SHOW random_page_cost") == [("2",)]
        assert int(home.read_file("postgres/PG_VERSION")) >= 18
        assert home.read_file("postgres-14/PG_VERSION") == "14"

    assert_upgraded()
    # The state after an interruption between the two renames.
    (home.path / "postgres").rename(home.path / "postgres.upgraded")
    assert_upgraded()


@pytest.mark.slow
def test_failed_upgrade_leaves_old_directory(tmp_path):
    home = DataDirectory(tmp_path / "home")
    with home.acquire_lock(), Supervisor() as supervisor:
        supervisor.start_processes(server := create_cluster(home, 14))
        run_sql(home, "CREATE TABLE unsupported AS SELECT 'now'::regproc AS function")
    with pytest.raises(DeploymentError, match="data is unchanged"), run_standalone_postgres(home):
        pass
    assert [path.name for path in home.path.glob("postgres*")] == ["postgres"]
    with home.acquire_lock(), Supervisor() as supervisor:
        supervisor.start_processes(server)
        assert run_sql(home, "TABLE unsupported") == [("now",)]


@pytest.mark.slow
def test_lab_on_postgres_14_keeps_its_results(lab, tmp_path):
    export = f"experiments/{lab.run_experiment(SPEC)['id']}/export.csv"
    expected = lab.http.get(export).raise_for_status().content
    bin_directory = binaries.find_postgres_bin_directory()
    dump = subprocess.check_output([bin_directory / "pg_dump", lab.database_url], text=True)
    managed = Lab(tmp_path / "own", workers=0)
    external = Lab(tmp_path / "external", workers=0, env={"DATABASE_URL": managed.database_url})
    with DataDirectory(managed.home).acquire_lock(), Supervisor() as supervisor:
        supervisor.start_processes(create_cluster(DataDirectory(managed.home), 14))
        script = dump.replace("SET transaction_timeout = 0;", "")  # New in PostgreSQL 17.
        command = [bin_directory / "psql", "-Xq", "-vON_ERROR_STOP=1", managed.database_url]
        subprocess.run(command, input=script, text=True, check=True)
        error = external.run_command("up", "--port", external.port, check=False).stderr
        assert "PostgreSQL 15 or later is required" in error
        assert "backup`" in error
        external.run_command("backup", "saved.zip")
    del external.env["DATABASE_URL"]
    external.run_command("restore", "saved.zip")
    for upgraded in (managed, external):
        with upgraded:
            assert upgraded.http.get(export, headers=lab.http.headers).content == expected


@pytest.mark.parametrize(
    ("version_file", "stored_major", "image_major", "expected_directory"),
    [
        (None, None, 18, "18/docker"),
        ("18/docker/PG_VERSION", 18, 18, "18/docker"),
        ("PG_VERSION", 17, 17, ""),
        ("PG_VERSION", 17, 18, None),
        ("18/docker/PG_VERSION", 18, 17, None),
    ],
)
def test_docker_never_starts_empty_beside_existing_data(
    tmp_path, version_file, stored_major, image_major, expected_directory
):
    if version_file:
        (tmp_path / version_file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / version_file).write_text(f"{stored_major}\n")
    result = subprocess.run(
        ["sh", CHECKOUT / "docker/select-pgdata.sh", tmp_path, "printenv", "PGDATA"],
        env={"PATH": os.environ["PATH"], "PG_MAJOR": str(image_major)},
        capture_output=True,
        text=True,
    )
    if expected_directory is None:
        assert (result.returncode, result.stdout) == (1, "")
        assert f"POSTGRES_VERSION={stored_major}" in result.stderr
    else:
        assert result.stdout == f"{tmp_path / expected_directory}\n"
