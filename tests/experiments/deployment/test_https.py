"""The lab listens on 0.0.0.0 as for other machines. Every request goes to 127.0.0.1."""

import socket
import ssl
import subprocess
import sys

import httpx
import psutil
import pytest

from experiments.config.data_directory import DataDirectory
from experiments.deployment import certificates
from tests.support.lab import Lab


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    home = tmp_path_factory.mktemp("https") / "home"
    variables = {"ARGAND_ALLOWED_HOSTS": "lab.example"}
    with Lab(home, "--host", "0.0.0.0", workers=0, env=variables) as lab:
        lab.https_url = f"https://127.0.0.1:{lab.port}"
        yield lab


def test_https_is_verified_by_the_labs_authority(lab):
    context = ssl.create_default_context(cafile=lab.home / "tls/ca.crt")
    with httpx.Client(base_url=lab.https_url, verify=context, trust_env=False) as client:
        page = client.get("/login/", extensions={"sni_hostname": "lab.example"})
        assert "Secure" in page.headers["Set-Cookie"]
        form = {
            "username": "admin",
            "password": DataDirectory(lab.home).read_file("admin-password"),
        }
        headers = {"Origin": lab.https_url, "X-CSRFToken": client.cookies["csrftoken"]}
        assert client.post("/login/", data=form, headers=headers).status_code == 302
        assert client.get("/").status_code == 200
    assert f"at https://{socket.gethostname()}:{lab.port}/" in lab.output
    assert certificates.get_fingerprint(lab.home / "tls/web.pem") in lab.output


@pytest.mark.skipif(not psutil.LINUX, reason="uses 127.0.0.2 as another machine's address")
def test_plain_http_is_for_the_labs_machine_only(lab):
    url, host = f"{lab.url}/api/v1/experiments/?limit=1", {"Host": f"lab.example:{lab.port}"}
    assert lab.http.get(url, headers=host).status_code == 200
    transport = httpx.HTTPTransport(local_address="127.0.0.2")
    with httpx.Client(transport=transport, headers=lab.http.headers) as client:
        for forwarded in ({}, {"X-Forwarded-Proto": "https"}):
            response = client.get(url, headers=host | forwarded)
            assert response.status_code == 307
            assert response.headers["Location"] == url.replace(
                "http://127.0.0.1", "https://lab.example"
            )
        assert client.get(url, headers={"Host": "elsewhere.example"}).status_code == 400
        assert client.get(url, headers={"Host": "localhost"}).status_code == 200  # As by a tunnel.


def test_client_trusts_saved_certificate(lab, tmp_path):
    def run_login(*arguments):
        return subprocess.run(
            [sys.executable, "-m", "argand", "login", *arguments],
            input=lab.token,
            env={"HOME": str(tmp_path)},
            capture_output=True,
            text=True,
        )

    assert "--certificate" in run_login(lab.https_url).stderr
    assert run_login(lab.https_url, "--certificate", lab.home / "tls/ca.crt").returncode == 0
    certificates.encode_ca_certificate(other := DataDirectory(tmp_path / "other"))
    assert run_login(lab.https_url, "--certificate", other.path / "tls/ca.crt").returncode != 0
    assert "as admin" in run_login().stdout
