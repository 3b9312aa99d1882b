"""The managed Redis server. It only notifies workers, so persistence is off."""

from collections.abc import Mapping

import redis

from experiments.config import server_urls
from experiments.config.data_directory import DataDirectory
from experiments.config.errors import DeploymentError
from experiments.deployment import binaries
from experiments.deployment.processes import ManagedProcess, get_marker_arguments

DEFAULT_SETTINGS = {
    "port": "0",
    "unixsocketperm": "600",
    "save": '""',
    "appendonly": "no",
    "set-proc-title": "no",  # Orphans are identified by their arguments.
}


class RedisProcess(ManagedProcess):
    def __init__(self, home: DataDirectory, settings: Mapping[str, str] = {}) -> None:
        lines = [f"{name} {value}" for name, value in {**DEFAULT_SETTINGS, **settings}.items()]
        if password := home.read_file("redis-password"):
            lines.append(f"requirepass {password}")
        home.write_file("run/redis.conf", "\n".join(lines))
        command = [
            str(binaries.find_redis_executable()),
            *get_marker_arguments(home)["redis"],
            "--include",
            "redis.conf",
        ]
        # Redis does not start under a locale that is not installed.
        super().__init__(
            home, "redis", command, cwd=home.ensure_subdirectory("run"), env={"LC_ALL": "C"}
        )

    def is_ready(self) -> bool:
        try:
            server_urls.ping_redis(server_urls.get_managed_redis_url(self.home))
        except redis.RedisError:
            return False
        return True


def check_external_redis() -> None:
    """Reject a wrong REDIS_URL at startup. Later its only symptom would be slow dispatch."""
    if server_urls.get_configured_url("REDIS_URL"):
        try:
            server_urls.ping_redis(server_urls.get_redis_url(DataDirectory.from_environment()))
        # redis-py raises ValueError for an option's value, and TypeError for an unknown option.
        except (redis.RedisError, ValueError, TypeError) as error:
            raise DeploymentError(f"Cannot use Redis at REDIS_URL: {error}") from None
