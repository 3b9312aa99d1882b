"""Atomic file writes."""

import os
import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from argand.errors import InputError

FilePath = str | os.PathLike[str]


def get_file_format(path: FilePath, formats: Collection[str]) -> str:
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in formats:
        raise InputError(f"{path}: the name should end in one of .{', .'.join(formats)}")
    return suffix


@contextmanager
def open_atomic(path: Path, *, overwrite: bool = True, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Yield a hidden temporary file, which replaces `path` only if the block succeeds."""

    def check_target() -> None:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file.")
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists. Replace it with --force, or overwrite=True.")

    check_target()
    target = path.resolve()  # Replace a symlink's target, not the symlink.
    temporary_file = target.with_name(f".argand-{secrets.token_hex(6)}.part")
    try:
        with open(
            temporary_file, "xb", opener=lambda name, flags: os.open(name, flags, mode)
        ) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        check_target()
        temporary_file.replace(target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        temporary_file.unlink(missing_ok=True)
