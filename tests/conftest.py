import pytest

from experiments.config.data_directory import DataDirectory
from experiments.deployment.postgres import PostgresProcess
from experiments.deployment.redis_server import RedisProcess
from experiments.deployment.supervisor import Supervisor
from tests.support.lab import Lab


@pytest.fixture(scope="session")
def servers():
    """This process's private PostgreSQL and Redis, at the URLs in Django's settings."""
    home = DataDirectory.from_environment()
    with home.acquire_lock(), Supervisor() as supervisor:
        supervisor.start_processes(PostgresProcess(home, {"fsync": "off"}), RedisProcess(home))
        yield home


@pytest.fixture(scope="session")
def django_db_modify_db_settings(servers):
    """Start the servers before pytest-django creates the test database."""


@pytest.fixture(autouse=True)
def _use_fast_password_hasher(settings):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    """A running lab that tests share. A destructive test starts its own `Lab`."""
    with Lab(tmp_path_factory.mktemp("lab") / "home") as running_lab:
        yield running_lab


@pytest.fixture
def create_user(db):
    """A factory of authenticated, in-process API clients."""
    from tests.support.api import ApiUser

    return ApiUser


@pytest.fixture
def owner(create_user):
    return create_user("owner")
