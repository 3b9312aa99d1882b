"""The local machine's cores, host names and ports."""

import errno
import ipaddress
import math
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from experiments.config.errors import DeploymentError

SOURCE_DIRECTORY = Path(__file__).parents[2]
IS_CHECKOUT = (SOURCE_DIRECTORY / "lab").is_file()
WILDCARD_ADDRESSES = ("0.0.0.0", "::")


def get_command_name() -> str:
    """Return the command as the user typed it, for use in hints."""
    command = os.environ.get("ARGAND_COMMAND") or sys.argv[0]
    return Path(command).name if command.endswith("/argand-lab") else command


def get_core_count() -> int:
    """Return the number of usable cores, within the CPU affinity and the cgroup quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(count or 1, math.ceil(quota / period))
    return count or 1


def format_url_host(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def get_public_hostname(host: str) -> str:
    """Return the URL host by which other machines reach a server that listens on `host`."""
    return socket.gethostname() if host in WILDCARD_ADDRESSES else format_url_host(host)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def list_hostnames(host: str) -> list[str]:
    """Return every valid host name and address of a server that listens on `host`."""
    if is_loopback(host):
        return [format_url_host(host)]
    local_names = [socket.gethostname(), f"{socket.gethostname()}.local", socket.getfqdn()]
    local_names += [
        address.address
        for interface in psutil.net_if_addrs().values()
        for address in interface
        if address.family in (socket.AF_INET, socket.AF_INET6)
    ]
    return [format_url_host(name) for name in (host, *local_names)]


def list_configured_hosts() -> list[str]:
    """Return the names in ARGAND_ALLOWED_HOSTS, and the loopback names."""
    configured = os.environ.get("ARGAND_ALLOWED_HOSTS", "").replace(",", " ").split()
    return [*configured, "localhost", "127.0.0.1", "[::1]"]


def list_allowed_hosts(host: str) -> list[str]:
    return [*list_hostnames(host), *list_configured_hosts()]


def require_free_port(host: str, port: int, option: str) -> None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((host, port))
    except OSError as error:
        is_unavailable = error.errno in (errno.EADDRINUSE, errno.EACCES)
        hint = (
            f"choose another with {option}" if is_unavailable else "name an address of this machine"
        )
        raise DeploymentError(
            f"Cannot listen on {format_url_host(host)}:{port} ({error.strerror}): {hint}."
        ) from None
