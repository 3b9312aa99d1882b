import fcntl
import os

import pytest

from experiments.config.data_directory import DataDirectory
from experiments.config.disk import MIB, get_reserve_size, resize_reserve


def emulate_fallocate(descriptor, offset, length):
    """As glibc does on NFSv3 and older ZFS: it reads and writes each block in place."""
    assert fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND) == os.O_RDWR
    os.pwrite(descriptor, bytes(length), offset)


@pytest.mark.parametrize("fallocate", ["native", "emulated", "missing"])
def test_reserve_grows_and_shrinks(tmp_path, monkeypatch, fallocate):
    if fallocate == "emulated":
        monkeypatch.setattr(os, "posix_fallocate", emulate_fallocate, raising=False)
    elif fallocate == "missing":
        monkeypatch.delattr(os, "posix_fallocate", raising=False)
    home = DataDirectory(tmp_path)
    for byte_count in (MIB, 3 * MIB, 2 * MIB, 0):
        resize_reserve(home, byte_count)
        assert get_reserve_size(home) == byte_count
