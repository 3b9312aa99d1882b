"""Opening a lab's own PostgreSQL and Redis to workers on other machines."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import psycopg
from psycopg import sql

from experiments.config import machine, server_urls
from experiments.config.data_directory import DataDirectory
from experiments.config.encryption import allows_plaintext
from experiments.deployment import certificates
from experiments.deployment.postgres import WORKER_ROLE

_CERTIFICATE_NAME = "servers"
_CERTIFICATE_FILE = f"{_CERTIFICATE_NAME}.pem"


@dataclass(frozen=True)
class RemoteAccess:
    host: str
    database_port: int
    redis_port: int

    @property
    def uses_tls(self) -> bool:
        return not allows_plaintext("servers")

    def get_postgres_settings(self) -> dict[str, str]:
        settings = {"listen_addresses": self.host, "port": str(self.database_port)}
        if self.uses_tls:
            settings |= {
                "ssl": "on",
                "ssl_cert_file": _CERTIFICATE_FILE,
                "ssl_key_file": _CERTIFICATE_FILE,
            }
        return settings

    def get_redis_settings(self) -> dict[str, str]:
        if not self.uses_tls:
            return {"bind": self.host, "port": str(self.redis_port)}
        certificate = f"../tls/{_CERTIFICATE_FILE}"  # Redis runs in run/.
        return {
            "bind": self.host,
            "tls-port": str(self.redis_port),
            "tls-cert-file": certificate,
            "tls-key-file": certificate,
            "tls-auth-clients": "no",  # Clients authenticate by password.
        }

    def prepare_servers(self, home: DataDirectory) -> None:
        machine.require_free_port(self.host, self.database_port, "--database-port")
        machine.require_free_port(self.host, self.redis_port, "--redis-port")
        home.ensure_secret("redis-password")

    def configure_tls(self, home: DataDirectory, data_directory: Path) -> None:
        """Issue the servers' certificate, and make PostgreSQL reject connections without TLS."""
        rules_file = data_directory / "pg_hba.conf"
        connection_type = "hostssl" if self.uses_tls else "host"
        worker_rule = rf"^host(ssl)?(?= argand {WORKER_ROLE}\b)"
        rules = rules_file.read_text()
        if (new_rules := re.sub(worker_rule, connection_type, rules, flags=re.MULTILINE)) != rules:
            rules_file.write_text(new_rules)
        if self.uses_tls:
            hosts = machine.list_allowed_hosts(self.host)
            certificate = certificates.ensure_server_certificate(home, _CERTIFICATE_NAME, hosts)
            # PostgreSQL may run as another user, who can read only its data directory.
            copied_file = shutil.copy(certificate, data_directory / _CERTIFICATE_FILE)
            os.chown(copied_file, data_directory.stat().st_uid, -1)

    def grant_worker_access(self, home: DataDirectory) -> Path:
        """Create a role that may only read and write tables. Return the path of worker.env."""
        password = home.ensure_secret("worker-password")
        with psycopg.connect(server_urls.get_managed_database_url(home)) as connection:
            if not connection.execute(
                "SELECT FROM pg_roles WHERE rolname = %s", [WORKER_ROLE]
            ).rowcount:
                connection.execute(
                    f"CREATE ROLE {WORKER_ROLE} LOGIN IN ROLE pg_read_all_data, pg_write_all_data"
                )
            connection.execute(sql.SQL(f"ALTER ROLE {WORKER_ROLE} PASSWORD {{}}").format(password))
        host = machine.get_public_hostname(self.host)
        database_url = f"postgresql://{WORKER_ROLE}:{password}@{host}:{self.database_port}/argand"
        redis_location = f":{home.read_file('redis-password')}@{host}:{self.redis_port}/0"
        if self.uses_tls:
            variables = {
                "DATABASE_URL": f"{database_url}?sslmode=verify-full",
                "REDIS_URL": f"rediss://{redis_location}",
                "ARGAND_CA_CERTIFICATE": certificates.encode_ca_certificate(home),
            }
        else:
            variables = {
                "DATABASE_URL": database_url,
                "REDIS_URL": f"redis://{redis_location}",
                "ARGAND_PLAINTEXT": "servers",
            }
        lines = [f"export {name}='{value}'" for name, value in variables.items()]
        return home.write_file("worker.env", "\n".join(lines))
