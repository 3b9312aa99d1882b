from contextlib import contextmanager
from datetime import timedelta

import psycopg
import pytest
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from experiments.config import server_urls
from experiments.config.data_directory import DataDirectory
from experiments.deployment import reader_role
from experiments.deployment.postgres import PostgresProcess
from experiments.deployment.supervisor import Supervisor
from tests.support.lab import Lab, find_free_port, wait_until


@pytest.fixture(scope="module")
def port():
    return find_free_port()


@pytest.fixture(scope="module")
def server(tmp_path_factory, port):
    """A server of its own, because roles are shared by databases. TCP asks for passwords."""
    home = DataDirectory(tmp_path_factory.mktemp("reader") / "home")
    settings = {"fsync": "off", "listen_addresses": "127.0.0.1", "port": str(port)}
    with home.acquire_lock(), Supervisor() as supervisor:
        postgres = PostgresProcess(home, settings)
        rules = "local all all trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        (postgres.cluster_directory / "pg_hba.conf").write_text(rules)
        supervisor.start_processes(postgres)
        yield home


def connect(server, database, **options):
    url = server_urls.get_managed_database_url(server, "postgres")
    return psycopg.connect(url, dbname=database, autocommit=True, **options)


@contextmanager
def create_lab_database(server, name, owner="argand"):
    with connect(server, "postgres") as connection:
        if name != "argand":
            connection.execute(f'CREATE DATABASE "{name}" OWNER {owner}')
    with connect(server, name, user=owner) as connection:
        for view in reader_role.READABLE_VIEWS:
            connection.execute(f"CREATE VIEW {view} AS SELECT 1 AS experiment")
        yield connection


@pytest.fixture(scope="module")
def owner(server):
    with create_lab_database(server, "Lab One") as connection:
        reader_role.enable_reader(connection)
        yield connection


@pytest.fixture
def connect_reader(server, port):
    def connect_over_tcp(owner, **options):
        defaults = {"host": "127.0.0.1", "port": port, "user": reader_role.get_role_name(owner)}
        if "password" not in options:
            options["password"] = reader_role.ensure_password(owner)
        return connect(server, options.pop("database", owner.info.dbname), **defaults | options)

    return connect_over_tcp


def wait_until_terminated(owner, reader):
    query = "SELECT FROM pg_stat_activity WHERE pid = %s"
    wait_until(lambda: not owner.execute(query, [reader.info.backend_pid]).rowcount, timeout=20)
    reader.close()


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT lo_from_bytea(0, 'abc')",
        "SELECT lo_create(0)",
        "SELECT lo_creat(-1)",
        "CREATE TEMP TABLE mine ()",
        "SELECT 1 INTO pg_temp.mine",
        "CREATE TABLE public.mine ()",
        "CREATE SCHEMA mine",
        "SELECT pg_advisory_lock(hashtext('argand installation'))",
        "SELECT pg_try_advisory_xact_lock_shared(1, 2)",
        "SELECT pg_logical_emit_message(false, 'prefix', 'text')",
        "SET temp_file_limit = -1",
        "ALTER ROLE CURRENT_USER RESET session_preload_libraries",
        "TABLE argand_private.reader",
    ],
)
def test_reader_cannot_write(owner, connect_reader, statement):
    with connect_reader(owner) as reader:
        reader.execute("SET default_transaction_read_only = off")
        with pytest.raises(errors.InsufficientPrivilege):
            reader.execute(statement)


def test_reader_cannot_fill_the_disk_with_notifications(owner, connect_reader):
    if owner.info.server_version < 170000:
        pytest.skip("max_notify_queue_pages needs PostgreSQL 17.")
    with connect_reader(owner) as listener, connect_reader(owner) as sender:
        listener.execute("LISTEN channel")
        listener.execute("BEGIN")  # Notifications stay queued until this transaction ends.
        with pytest.raises(errors.ProgramLimitExceeded):
            sender.execute("".join(f"NOTIFY channel, '{index:07000}';" for index in range(200)))


def test_each_lab_has_its_own_reader(server, owner, connect_reader):
    with create_lab_database(server, "second") as second:
        reader_role.enable_reader(second)
        assert reader_role.get_role_name(second) != reader_role.get_role_name(owner)
        for database in ("second", "postgres"):
            with pytest.raises(psycopg.OperationalError, match="only its own database"):
                connect_reader(owner, database=database)
        session = connect_reader(second)
        reader_role.revoke_reader(second)
        wait_until_terminated(owner, session)
    with connect_reader(owner) as reader:
        assert reader.execute("TABLE episodes").fetchall() == [(1,)]


def test_password_changes_only_on_rotation(owner, connect_reader):
    password = reader_role.ensure_password(owner)
    dashboard = connect_reader(owner)
    reader_role.enable_reader(owner)
    reader_role.enforce_limits(owner)
    assert reader_role.ensure_password(owner) == password
    dashboard.execute("TABLE episodes")
    assert reader_role.ensure_password(owner, rotate=True) != password
    wait_until_terminated(owner, dashboard)
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        connect_reader(owner, password=password)


@pytest.mark.parametrize(
    "clause",
    ["PASSWORD 'mine'", "RESET ALL", 'IN DATABASE "Lab One" SET statement_timeout = 0'],
)
def test_changes_to_own_role_are_undone(owner, connect_reader, clause):
    with connect_reader(owner) as reader:
        reader.execute("SET default_transaction_read_only = off")
        reader.execute(f"ALTER ROLE CURRENT_USER {clause}")
    reader_role.enforce_limits(owner)
    with connect_reader(owner) as reader:
        assert reader.execute("SHOW statement_timeout").fetchone() == ("5min",)


@pytest.mark.parametrize("statement", ["SELECT pg_sleep(100)", "BEGIN; TABLE episodes"])
def test_lifted_timeout_is_enforced(owner, connect_reader, statement):
    with connect_reader(owner) as idle_reader:
        reader = connect_reader(owner, options="-c statement_timeout=0")
        reader.pgconn.send_query(statement.encode())
        query = "SELECT FROM pg_stat_activity WHERE query = %s"
        wait_until(lambda: owner.execute(query, [statement]).rowcount)
        reader_role.enforce_limits(owner, timeout=timedelta(0))
        wait_until_terminated(owner, reader)
        idle_reader.execute("TABLE episodes")


def test_ordinary_owner_is_told_what_a_superuser_must_revoke(server, owner, connect_reader):
    owner.execute("CREATE ROLE tenant LOGIN CREATEROLE")
    with create_lab_database(server, "tenancy", owner="tenant") as tenant:
        with pytest.raises(reader_role.ReaderPrivilegeError) as error:
            reader_role.enable_reader(tenant)
        with connect(server, "tenancy") as superuser:
            superuser.execute(str(error.value))
        reader_role.enable_reader(tenant)
        reader = connect_reader(tenant)
        reader.execute("BEGIN; TABLE episodes")
        reader_role.enforce_limits(tenant, timeout=timedelta(0))
        wait_until_terminated(owner, reader)


def test_released_reader_keeps_its_password_and_loses_writes(server, connect_reader):
    with create_lab_database(server, "argand") as owner:
        owner.execute("CREATE ROLE argand_reader LOGIN PASSWORD 'released'")
        owner.execute("GRANT SELECT ON experiments TO argand_reader")
        reader_role.adopt_released_reader(owner)
        reader_role.refresh_reader(owner)
        with connect_reader(owner, password="released") as reader:
            assert reader.execute("TABLE episodes").fetchall() == [(1,)]
            with pytest.raises(errors.InsufficientPrivilege):
                reader.execute("SELECT pg_advisory_lock(1)")


def test_printed_url_has_no_password(server, owner, port, tmp_path):
    owner.execute("CREATE ROLE operator LOGIN SUPERUSER PASSWORD 'secret'")
    with create_lab_database(server, "external"):
        url = f"postgresql://operator:secret@127.0.0.1:{port}/external"
        lab = Lab(tmp_path / "a home", env={"DATABASE_URL": url})
        urls = [
            lab.run_command("reader", *options).stdout.strip()
            for options in ([], ["--with-password"])
        ]
    assert conninfo_to_dict(urls[1])["password"] not in urls[0]
    assert (lab.home / "reader.pgpass").stat().st_mode & 0o077 == 0
    for url in urls:
        with psycopg.connect(url) as reader:
            assert reader.execute("TABLE episodes").fetchall() == [(1,)]


def test_running_lab_ends_a_readers_write_transaction(lab):
    reader = psycopg.connect(lab.run_command("reader").stdout.strip(), autocommit=True)
    reader.execute("BEGIN READ WRITE; ALTER ROLE CURRENT_USER SET statement_timeout = 0")
    with psycopg.connect(lab.database_url, autocommit=True) as owner:
        wait_until_terminated(owner, reader)
