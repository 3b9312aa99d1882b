"""The message that a lab prints once it is ready. It names secret files, never their contents."""

import shlex

from experiments.config import machine, server_urls
from experiments.config.data_directory import DataDirectory
from experiments.deployment import certificates, https
from experiments.deployment.installation import ADMIN_USERNAME

EXAMPLE_SPEC_JSON = '{"environment": {"name": "ring-8"}, "agent": {"algorithm": "complex_q"}}'


def format_startup_message(home: DataDirectory, host: str, port: int) -> str:
    scheme = "https" if https.is_enabled(host) else "http"
    url = server_urls.get_public_url() or f"{scheme}://{machine.get_public_hostname(host)}:{port}"
    ca_file = shlex.quote(str(home.path / certificates.CA_CERTIFICATE_FILE))
    curl = f"curl --cacert {ca_file}" if https.is_enabled(host) else "curl"
    if home.read_file("admin-password"):
        password_hint = f"the first password in {home.path / 'admin-password'}"
    else:
        password_hint = (
            f"a password set by `{machine.get_command_name()} changepassword {ADMIN_USERNAME}`"
        )
    token_file = shlex.quote(str(home.path / "token"))
    external_database = (
        " and DATABASE_URL" if server_urls.get_configured_url("DATABASE_URL") else ""
    )
    lines = [
        f"Log in    {url}/login/ as {ADMIN_USERNAME}, with {password_hint}",
        f"API docs  {url}/api/v1/docs/",
        f"Data      {home.path}{external_database}",
        "",
        f'{curl} {url}/api/v1/experiments/ -H "Authorization: Bearer $(cat {token_file})" '
        f"-H 'Content-Type: application/json' -d '{EXAMPLE_SPEC_JSON}'",
    ]
    if https.is_enabled(host):
        fingerprint = certificates.get_fingerprint(https.ensure_certificate(home, host))
        lines += ["", f"Other machines need a copy of {ca_file}. Without it, a browser asks"]
        lines += [f"whether to trust the certificate with SHA-256 fingerprint\n{fingerprint}"]
    elif not machine.is_loopback(host) and url.startswith("http:"):
        lines += ["", "Passwords and tokens cross the network unencrypted."]
    return "\n".join([f"at {url}/", "", *lines, ""])
