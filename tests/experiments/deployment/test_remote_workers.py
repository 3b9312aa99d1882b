import shlex
import stat
import subprocess

import httpx
import psycopg
import pytest
import redis

from experiments.config import database, server_urls
from experiments.config.data_directory import DataDirectory
from experiments.config.errors import DeploymentError
from experiments.deployment import certificates, redis_server
from tests.support.lab import Lab, find_free_port, wait_until

SPEC = {"environment": {"name": "ring-8"}, "agent": {"algorithm": "complex_q"}, "trials": 20}


@pytest.fixture(scope="module")
def shared_lab(tmp_path_factory):
    """A lab without workers, whose servers are open on loopback."""
    ports = ["--database-port", find_free_port(), "--redis-port", find_free_port()]
    home = tmp_path_factory.mktemp("shared") / "home"
    with Lab(home, "--share", "127.0.0.1", *ports, workers=0) as lab:
        words = shlex.split((home / "worker.env").read_text())
        lab.worker_env = dict(word.split("=", 1) for word in words if word != "export")
        yield lab


def test_remote_worker_connects_over_tcp_and_exits_cleanly(shared_lab, tmp_path):
    experiment = shared_lab.submit_experiment(SPEC)
    remote_lab = Lab(tmp_path / "elsewhere", env=shared_lab.worker_env)
    with remote_lab.start_command("worker", "--workers", 1) as worker:
        try:
            assert shared_lab.wait_for_experiment(experiment["id"])["status"] == "succeeded"
            remote_lab.run_command("worker", "--check")
        finally:
            worker.terminate()
    assert worker.returncode == 0
    assert shared_lab.http.get(f"{shared_lab.url}/healthz").status_code == 503
    assert not remote_lab.home.exists()


def test_shared_servers_require_passwords_and_grant_no_superuser(shared_lab):
    assert stat.S_IMODE((shared_lab.home / "worker.env").stat().st_mode) == 0o600
    url = f"{shared_lab.worker_env['DATABASE_URL']}&sslrootcert={shared_lab.home}/tls/ca.crt"
    with psycopg.connect(url) as connection:
        assert connection.execute("SHOW is_superuser").fetchone() == ("off",)
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(url, password="wrong")
    with pytest.raises(psycopg.OperationalError, match=r"no pg_hba\.conf entry"):
        psycopg.connect(url, user="argand")
    redis_url = "rediss://" + shared_lab.worker_env["REDIS_URL"].partition("@")[2]
    with pytest.raises(redis.AuthenticationError):
        redis.Redis.from_url(redis_url, ssl_ca_certs=shared_lab.home / "tls/ca.crt").ping()


def test_shared_servers_reject_plaintext(shared_lab):
    with pytest.raises(psycopg.OperationalError, match=r"no pg_hba\.conf entry.*no encryption"):
        psycopg.connect(shared_lab.worker_env["DATABASE_URL"], sslmode="disable")
    with pytest.raises(redis.ConnectionError):
        server_urls.ping_redis(shared_lab.worker_env["REDIS_URL"].replace("rediss:", "redis:"))


def test_worker_rejects_servers_of_another_authority(shared_lab, tmp_path, monkeypatch):
    other_ca = certificates.encode_ca_certificate(DataDirectory(tmp_path / "other"))
    for name, value in (shared_lab.worker_env | {"ARGAND_CA_CERTIFICATE": other_ca}).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(psycopg.OperationalError, match="certificate verify failed"):
        database.connect_to_database()
    with pytest.raises(DeploymentError, match="certificate verify failed"):
        redis_server.check_external_redis()


def test_proxied_deployment_passes_django_checks_and_requires_https(shared_lab, tmp_path):
    public_env = {"ARGAND_PUBLIC_URL": "https://argand.example.org/"}
    proxied_lab = Lab(tmp_path / "front", env=shared_lab.worker_env | public_env)
    headers = {"Host": "argand.example.org", "Authorization": f"Bearer {shared_lab.token}"}
    url = f"{proxied_lab.url}/api/v1/experiments/"

    def get_response():
        try:
            return httpx.get(url, headers=headers, trust_env=False)
        except httpx.TransportError:
            return None

    with proxied_lab.start_command(
        "web", "--port", proxied_lab.port, stdout=subprocess.DEVNULL
    ) as web:
        try:
            redirect = wait_until(get_response)
            proxied = httpx.get(
                url, headers=headers | {"X-Forwarded-Proto": "https"}, trust_env=False
            )
        finally:
            web.terminate()
    assert redirect.headers["Location"] == "https://argand.example.org/api/v1/experiments/"
    assert proxied.status_code == 200
    assert (proxied_lab.home / "run/url").read_text() == "https://argand.example.org\n"
    assert proxied.headers["Strict-Transport-Security"] == "max-age=3600"
    assert (proxied_lab.home / "secret-key").read_text() != (
        shared_lab.home / "secret-key"
    ).read_text()
    proxied_lab.run_command("check", "--deploy", "--fail-level", "WARNING")


@pytest.mark.slow
def test_up_and_backups_work_on_external_servers_without_superuser(tmp_path, shared_lab):
    shared_lab.execute_sql("CREATE ROLE tenant LOGIN PASSWORD 'p@ss/word'")
    shared_lab.execute_sql("CREATE DATABASE tenancy OWNER tenant")
    with (shared_lab.home / "postgres/pg_hba.conf").open("a") as rules_file:
        rules_file.write("host tenancy tenant all scram-sha-256\n")
    shared_lab.execute_sql("SELECT pg_reload_conf()")
    port = shared_lab.execute_sql("SHOW port")[0][0]
    servers = shared_lab.worker_env | {
        "DATABASE_URL": f"postgres://tenant:p%40ss%2Fword@127.0.0.1:{port}/tenancy"
    }
    with Lab(tmp_path / "home", workers=1, env=servers) as lab:
        path = f"experiments/{lab.run_experiment(SPEC)['id']}/"
        before = lab.http.get(f"{path}export.csv").raise_for_status().content
        assert (lab.get_pid("postgres"), lab.get_pid("redis")) == (None, None)
        lab.run_command("backup", "saved.zip")
        lab.http.delete(path).raise_for_status()
        result = lab.run_command("restore", "saved.zip", "--replace", check=False)
        assert "stop the web server and workers" in result.stderr
        lab.stop()
        lab.run_command("restore", "saved.zip", "--replace")
        assert lab.start().http.get(f"{path}export.csv").content == before
