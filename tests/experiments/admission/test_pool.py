import subprocess
import sys
from contextlib import ExitStack
from multiprocessing import Pipe

import psutil
import pytest

from experiments.admission import pool as pooling
from experiments.admission.pool import HandlerPool
from tests.support.lab import is_alive, wait_until

MIB = 2**20


class ProcessFactory:
    """A fork server whose processes only hold `byte_count` bytes."""

    def __init__(self, stack):
        self.stack, self.byte_count = stack, 0
        self.process, _ = self.fork_handler()

    def fork_handler(self):
        script = f"import sys; data = b'x' * {self.byte_count}; print(flush=True); sys.stdin.read()"
        child = self.stack.enter_context(
            subprocess.Popen(
                [sys.executable, "-S", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        )
        child.stdout.readline()
        channel, _ = map(self.stack.enter_context, Pipe())
        return psutil.Process(child.pid), channel


@pytest.fixture
def factory():
    with ExitStack() as stack:
        yield ProcessFactory(stack)


def test_newest_heavy_request_is_aborted_past_the_memory_limit(factory, monkeypatch):
    monkeypatch.setattr(pooling, "MAX_BUSY_BYTES", 10 * MIB)
    pool, factory.byte_count = HandlerPool(factory, max_process_count=3), 48 * MIB
    oldest, newest, light = (pool.acquire_handler(user, may_take_spare=True) for user in "abc")
    oldest.lower_priority()
    newest.lower_priority()
    pool.run_maintenance()
    wait_until(lambda: not is_alive(newest.process))
    pool.run_maintenance()
    assert is_alive(oldest.process)
    assert is_alive(light.process)


def test_least_recently_used_process_exits_past_the_idle_memory_limit(factory, monkeypatch):
    monkeypatch.setattr(pooling, "MAX_IDLE_BYTES", 64 * MIB)
    pool, factory.byte_count = HandlerPool(factory, max_process_count=2), 48 * MIB
    handlers = [pool.acquire_handler(user, may_take_spare=True) for user in "ab"]
    for handler in handlers:
        pool.release_handler(handler, is_reusable=True)
    pool.run_maintenance()
    assert [handler.channel.closed for handler in handlers] == [True, False]


def test_idle_process_is_reserved_for_its_user_until_the_pool_is_full(factory):
    pool = HandlerPool(factory, max_process_count=2)
    pool.release_handler(first := pool.acquire_handler("a", may_take_spare=True), is_reusable=True)
    assert pool.acquire_handler("b", may_take_spare=True) is not first
    assert pool.acquire_handler("c", may_take_spare=True) is first
