"""No test here connects to the hosts that it names: they check the options alone."""

import ssl

import pytest
from cryptography import x509

from experiments.config import database, server_urls
from experiments.config.data_directory import DataDirectory
from experiments.config.errors import DeploymentError
from experiments.deployment import certificates


@pytest.fixture(autouse=True)
def _isolate_home_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)


@pytest.mark.parametrize(
    ("url", "variables", "expected_mode"),
    [
        ("postgresql://db.example/lab", {}, "verify-full"),
        ("postgresql://127.example/lab", {}, "verify-full"),
        ("postgresql://[2001:db8::1]/lab", {}, "verify-full"),
        ("postgresql:///lab?host=localhost,db.example", {}, "verify-full"),
        ("postgresql://localhost/lab?hostaddr=192.0.2.1", {}, "verify-full"),
        ("postgresql:///lab", {"PGHOST": "db.example"}, "verify-full"),
        ("postgresql://db.example/lab", {"ARGAND_PLAINTEXT": "web"}, "verify-full"),
        ("postgresql://db.example/lab?sslmode=require", {}, "require"),
        ("postgresql://db.example/lab", {"PGSSLMODE": "require"}, None),
        ("postgresql://db.example/lab", {"ARGAND_PLAINTEXT": "web, servers"}, None),
        ("postgresql://localhost/lab", {}, None),
        ("postgresql://[::1]/lab", {}, None),
        ("postgresql:///lab?host=/run/postgresql", {}, None),
    ],
)
def test_remote_database_is_verified_by_default(monkeypatch, url, variables, expected_mode):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    options = database.parse_database_url(url)
    assert options.get("sslmode") == expected_mode
    if expected_mode == "verify-full":
        assert ssl.create_default_context(cafile=options["sslrootcert"]).get_ca_certs()
    else:
        assert "sslrootcert" not in options


@pytest.mark.parametrize("url", ["redis://:hidden@cache.example/0", "redis://?host=cache.example"])
def test_plaintext_to_remote_redis_needs_opt_in(monkeypatch, url):
    monkeypatch.setenv("REDIS_URL", url)
    with pytest.raises(DeploymentError, match=r"reach cache\.example unencrypted") as error:
        server_urls.get_redis_url(DataDirectory.from_environment())
    assert "hidden" not in str(error.value)
    monkeypatch.setenv("ARGAND_PLAINTEXT", "servers")
    assert server_urls.get_redis_url(DataDirectory.from_environment()) == url


@pytest.mark.parametrize("name", ["ARGAND_PLAINTEXT", "ARGAND_CA_CERTIFICATE"])
def test_invalid_variable_is_named(monkeypatch, name):
    monkeypatch.setenv(name, "true")
    with pytest.raises(DeploymentError, match=name):
        database.parse_database_url("postgresql://db.example/lab")


def test_certificate_is_reissued_only_for_new_hosts(tmp_path):
    home = DataDirectory(tmp_path / "home")

    def ensure_certificate(*hosts):
        path = certificates.ensure_server_certificate(home, "web", hosts)
        assert path.stat().st_mode & 0o077 == 0
        return x509.load_pem_x509_certificate(path.read_bytes())

    hosts = ["lab.example", "[fe80::1%eth0]", "192.0.2.1", ".example.org", "bücher.example"]
    first = ensure_certificate(*hosts)
    authority = x509.load_pem_x509_certificate((home.path / "tls/ca.crt").read_bytes())
    assert ensure_certificate(*hosts[1:]) == first
    second = ensure_certificate("192.0.2.2")
    assert second != first
    second.verify_directly_issued_by(authority)
