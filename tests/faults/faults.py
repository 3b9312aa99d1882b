"""Faults injected into a lab's real processes. Each function returns once its fault has ended."""

import signal
import time
from contextlib import contextmanager, suppress

import psutil
import redis

from experiments.execution.notifications import TASK_NAME, create_app
from experiments.models.queue import LEASE_DURATION
from tests.support.lab import is_alive, wait_until


def kill_worker_child(injector):
    _kill_processes([_choose_busy_child(injector)])


def kill_worker(injector):
    processes = injector.lab.list_processes("worker")
    _kill_processes(processes if injector.rng.random() < 0.5 else processes[:1])


def kill_web_server(injector):
    _kill_processes(injector.lab.list_processes("web"))


def kill_all_processes(injector):
    injector.lab.kill()
    injector.lab.start()


def suspend_child_past_lease_expiry(injector):
    with _suspend_process(_choose_busy_child(injector)):
        for _ in range(int(LEASE_DURATION.total_seconds()) + 2):
            injector.refill_queue()
            time.sleep(1)


def deliver_tasks_twice(injector):
    with create_app(injector.lab.redis_url) as app:
        for _ in range(2 * injector.rng.randint(1, 5)):
            app.send_task(TASK_NAME, task_id="duplicate")


def restart_redis_empty(injector):
    with redis.Redis.from_url(injector.lab.redis_url) as client:
        client.flushall()
    _kill_processes(injector.lab.list_processes("redis"))


def submit_while_redis_is_down(injector):
    with _suspend_process(injector.lab.list_processes()[0]):  # Or `up` would restart Redis.
        _kill_processes(injector.lab.list_processes("redis"))
        injector.submit_experiment()


def submit_while_redis_hangs(injector):
    with _suspend_process(injector.lab.list_processes("redis")[0]):
        injector.submit_experiment()


def stop_postgres_immediately(injector):
    postmaster = injector.lab.list_processes("postgres")[0]
    postmaster.send_signal(signal.SIGQUIT)  # What `pg_ctl stop -m immediate` sends.
    wait_until(lambda: not is_alive(postmaster))


def simulate_full_disk(injector):
    injector.lab.execute_sql(
        """
        CREATE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            RAISE disk_full USING MESSAGE = 'No space left on device'; END $$;
        CREATE TRIGGER no_space AFTER INSERT ON experiments_trial EXECUTE FUNCTION no_space()
        """
    )
    time.sleep(injector.rng.uniform(1, 3))
    injector.lab.execute_sql("DROP FUNCTION no_space CASCADE")
    time.sleep(0.5)  # A worker may be about to report the failure of its last write.


FAULTS = [
    kill_worker_child,
    kill_worker,
    kill_web_server,
    kill_all_processes,
    suspend_child_past_lease_expiry,
    deliver_tasks_twice,
    restart_redis_empty,
    submit_while_redis_is_down,
    submit_while_redis_hangs,
    stop_postgres_immediately,
    simulate_full_disk,
]


def _choose_busy_child(injector):
    def list_busy_children():
        injector.refill_queue()
        workers = injector.lab.http.get("workers/").json()["results"]
        pids = {worker["pid"] for worker in workers if worker["doing"]}
        # A killed worker is listed until its lease expires.
        return [
            process
            for process in injector.lab.list_processes("worker")
            if process.pid in pids and is_alive(process)
        ]

    return injector.rng.choice(wait_until(list_busy_children, description="a child with a batch"))


def _kill_processes(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    wait_until(lambda: not any(map(is_alive, processes)))


@contextmanager
def _suspend_process(process):
    process.suspend()
    try:
        yield
    finally:
        process.resume()
