"""The directory that holds a lab's data, secrets and logs."""

import fcntl
import hashlib
import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from experiments.config.errors import DeploymentError


@dataclass(frozen=True)
class DataDirectory:
    path: Path

    @classmethod
    def from_environment(cls) -> DataDirectory:
        configured_path = os.environ.get("ARGAND_HOME") or platformdirs.user_data_dir("argand")
        return cls(Path(configured_path).expanduser().resolve())

    @property
    def socket_directory(self) -> Path:
        """Outside `path`, because a socket's path is limited to about 100 bytes.

        It is not under TMPDIR, which can differ between shells that must find the same lab.
        """
        return Path("/tmp") / f"argand-{hashlib.sha256(bytes(self.path)).hexdigest()[:16]}"

    def check_socket_directory(self) -> None:
        """Reject a `socket_directory` that is not a directory, or that another user owns."""
        if not os.path.lexists(self.socket_directory):
            return
        metadata = self.socket_directory.lstat()
        allowed_uids = {os.geteuid(), self.path.stat().st_uid if self.path.exists() else None}
        if not stat.S_ISDIR(metadata.st_mode) or metadata.st_uid not in allowed_uids:
            raise DeploymentError(
                f"{self.socket_directory} is not this lab's own directory: have it removed."
            )

    def ensure_subdirectory(self, name: str) -> Path:
        """Return the subdirectory `name`. If it is missing, create it with mode 0700."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self.path / name).mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise DeploymentError(
                f"Cannot keep data in {self.path} ({error.strerror}): choose another ARGAND_HOME."
            ) from None
        return self.path / name

    def read_file(self, name: str) -> str:
        """Return the stripped text of the file `name`, or "" if it does not exist."""
        try:
            return (self.path / name).read_text().strip()
        except FileNotFoundError, NotADirectoryError:
            return ""
        except PermissionError:
            raise DeploymentError(
                f"Cannot read {self.path}: run this as the user who runs the lab."
            ) from None

    def write_file(self, name: str, text: str) -> Path:
        """Atomically replace the file `name` with `text`, readable only by its owner."""
        with tempfile.NamedTemporaryFile(
            "w", dir=self.ensure_subdirectory("run"), delete=False
        ) as temporary_file:
            temporary_file.write(text + "\n")
            temporary_file.flush()
            os.fsync(temporary_file.fileno())
        return Path(temporary_file.name).replace(self.path / name)

    def ensure_secret(self, name: str) -> str:
        """Return the random secret in the file `name`, which is generated on first use."""
        if not self.read_file(name):
            self.write_file(name, secrets.token_hex(32))
        return self.read_file(name)

    def is_running(self) -> bool:
        """Whether a process holds the lock of `acquire_lock`."""
        try:
            with (self.path / "run/lock").open("rb") as lock_file:
                fcntl.flock(lock_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError, NotADirectoryError:
            pass
        return False

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold the exclusive lock that a process needs to start servers on this directory."""
        # The timeout outlasts the shared lock that `is_running` takes.
        lock = FileLock(self.ensure_subdirectory("run") / "lock", timeout=0.2)
        try:
            lock.acquire()
        except Timeout:
            pid = self.read_file("run/up.pid")
            raise DeploymentError(
                f"A lab is already running on {self.path} (process {pid}): "
                "stop it first, or choose another ARGAND_HOME."
            ) from None
        try:
            self.write_file("run/up.pid", str(os.getpid()))
            self.socket_directory.mkdir(mode=0o700, exist_ok=True)
            self.check_socket_directory()
            # PostgreSQL may run as another user. Each socket has its own permissions.
            self.socket_directory.chmod(0o711)
            try:
                yield
            finally:
                shutil.rmtree(self.socket_directory, ignore_errors=True)
        finally:
            for name in ("run/up.pid", "run/url"):
                (self.path / name).unlink(missing_ok=True)
            lock.release()
