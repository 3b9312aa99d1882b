"""The URLs of a lab's servers: from the environment, or else those of the managed servers."""

import os
from urllib.parse import urlsplit

from experiments.config.data_directory import DataDirectory
from experiments.config.encryption import secure_redis_url
from experiments.config.errors import DeploymentError

ALLOWED_SCHEMES = {
    "DATABASE_URL": ("postgresql", "postgres"),
    "REDIS_URL": ("redis", "rediss", "unix"),
    "ARGAND_PUBLIC_URL": ("https", "http"),
}


def get_configured_url(variable: str) -> str:
    """Return the URL in `variable`, or "". Errors omit it, because it may hold a password."""
    url = os.environ.get(variable, "").strip()
    if url and not url.startswith(tuple(f"{scheme}://" for scheme in ALLOWED_SCHEMES[variable])):
        raise DeploymentError(
            f"{variable} must begin with {ALLOWED_SCHEMES[variable][0]}://, or be unset."
        )
    try:
        _ = urlsplit(url).port
    except ValueError:
        raise DeploymentError(
            f"{variable} is not a URL. In a password, write / ? # as %2F %3F %23."
        ) from None
    return url


def get_database_url(home: DataDirectory) -> str:
    return get_configured_url("DATABASE_URL") or get_managed_database_url(home)


def get_managed_database_url(home: DataDirectory, database: str = "argand") -> str:
    home.check_socket_directory()
    return f"postgresql:///{database}?host={home.socket_directory}/postgres&port=5432&user=argand"


def get_redis_url(home: DataDirectory) -> str:
    return secure_redis_url(get_configured_url("REDIS_URL") or get_managed_redis_url(home))


def get_managed_redis_url(home: DataDirectory) -> str:
    home.check_socket_directory()
    password = home.read_file("redis-password")  # Set only if the lab was ever shared.
    return f"unix://{f':{password}@' if password else ''}{home.socket_directory}/redis.sock"


def get_public_url() -> str:
    """Return the origin at which users reach the lab through a proxy, or "" if unset."""
    url = get_configured_url("ARGAND_PUBLIC_URL").rstrip("/")
    if urlsplit(url).path:
        raise DeploymentError(
            "ARGAND_PUBLIC_URL cannot have a path: give the lab its own host name."
        )
    return url


def ping_redis(url: str) -> None:
    import redis  # Slow to import, and every command loads this module through the settings.

    with redis.Redis.from_url(url, socket_timeout=5, socket_connect_timeout=5) as client:
        client.ping()
