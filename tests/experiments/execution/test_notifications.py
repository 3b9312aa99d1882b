import os
import subprocess
import sys
from contextlib import contextmanager

import pytest
import redis
from kombu.exceptions import OperationalError

from experiments.config import server_urls
from experiments.config.data_directory import DataDirectory
from experiments.deployment import certificates
from experiments.deployment.redis_server import RedisProcess
from experiments.deployment.remote_access import RemoteAccess
from experiments.deployment.supervisor import Supervisor
from experiments.execution.notifications import QUEUE_NAME, TASK_NAME, create_app
from tests.support.lab import CHECKOUT, find_free_port, wait_until

PASSWORD = "p@ss/word;"
ENCODED_PASSWORD = "p%40ss%2Fword%3B"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A Redis on a socket, a TCP port, and a TLS port whose certificate names only `localhost`."""
    home = DataDirectory(tmp_path_factory.mktemp("redis") / "home")
    port, tls_port = find_free_port(), find_free_port()
    certificates.ensure_server_certificate(home, "servers", ["localhost"])
    settings = RemoteAccess("127.0.0.1", 0, tls_port).get_redis_settings() | {"port": str(port)}
    with home.acquire_lock(), Supervisor() as supervisor:
        supervisor.start_processes(RedisProcess(home, settings))
        with redis.Redis.from_url(server_urls.get_managed_redis_url(home)) as client:
            client.config_set("requirepass", PASSWORD)
        yield {
            "password": ENCODED_PASSWORD,
            "socket": home.socket_directory / "redis.sock",
            "tcp": f"127.0.0.1:{port}",
            "tls_port": tls_port,
            "ca": home.path / "tls/ca.crt",
        }


@contextmanager
def open_empty_database(url):
    with redis.Redis.from_url(url) as client:
        client.flushall()
        yield client


@pytest.mark.parametrize(
    "template",
    [
        "redis://:{password}@{tcp}/1?socket_timeout=5&health_check_interval=9",
        "redis://default:{password}@{tcp}?db=2",
        "redis://{tcp}/1?password={password}&db=3",
        "unix://{socket}?password={password}&db=4",
        "unix://:{password}@{socket}",
        "rediss://:{password}@localhost:{tls_port}/5?ssl_ca_certs={ca}",
    ],
)
def test_celery_reaches_same_database_as_redis_client(server, template):
    url = template.format(**server)
    with open_empty_database(url) as client, create_app(url) as app:
        app.send_task(TASK_NAME)
        assert client.llen(QUEUE_NAME) == 1


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("rediss://:{password}@localhost:{tls_port}", "unable to get local issuer"),
        ("rediss://:{password}@127.0.0.1:{tls_port}?ssl_ca_certs={ca}", "IP address mismatch"),
    ],
)
def test_celery_verifies_certificate(server, template, cause):
    with create_app(template.format(**server)) as app, pytest.raises(OperationalError, match=cause):
        app.send_task(TASK_NAME)


def test_inherited_celery_variables_are_ignored(server):
    url = "redis://:{password}@{tcp}/".format(**server)
    variables = dict.fromkeys(("CELERY_BROKER_URL", "CELERY_BROKER_WRITE_URL"), "memory://")
    variables |= {"REDIS_URL": f"{url}6", "DJANGO_SETTINGS_MODULE": "experiments.settings"}
    variables |= {"CELERY_CONFIG_MODULE": "missing", "CELERY_LOADER": "missing:Loader"}
    with open_empty_database(f"{url}6") as client:
        command = [
            sys.executable,
            "-c",
            "from experiments.execution.notifications import notify_worker; notify_worker()",
        ]
        subprocess.run(command, env=os.environ | variables, cwd=CHECKOUT, check=True)
        assert client.llen(QUEUE_NAME) == 1


def test_worker_leaves_default_queue_to_other_applications(lab):
    with redis.Redis.from_url(lab.redis_url) as client, create_app(lab.redis_url) as app:
        app.send_task("another.task", queue="celery")
        app.send_task(TASK_NAME)
        wait_until(lambda: client.llen(QUEUE_NAME) == 0)
        assert client.llen("celery") == 1
