from contextlib import ExitStack

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from experiments.admission import scheduler as scheduling
from experiments.admission.scheduler import Capacity, Scheduler
from experiments.core.errors import BusyError

CAPACITY = Capacity.for_machine(core_count=2, connection_count=60)


def filter_running(requests):
    return [request for request in requests if request.granted.is_set()]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    core_count=st.integers(1, 64),
    steps=st.lists(
        st.tuples(st.sampled_from(["light", "heavy", "promote", "release"]), st.integers(0, 99)),
        min_size=30,
        max_size=120,
    ),
)
def test_three_users_never_delay_a_fourth(core_count, steps):
    capacity = Capacity.for_machine(core_count, connection_count=60)
    scheduler, requests = Scheduler(capacity), []
    for action, index in steps:
        if action in ("light", "heavy"):
            requests.append(scheduler.enqueue_request(index % 3, action == "heavy"))
        elif action == "release" and requests:
            scheduler.release_slot(requests.pop(index % len(requests)))
        elif light := [request for request in filter_running(requests) if not request.is_heavy]:
            request = light[index % len(light)]
            scheduler.try_promote(request, request.user)
        for is_heavy in (False, True):
            fourth = scheduler.enqueue_request("fourth", is_heavy)
            assert fourth.granted.is_set()
            scheduler.release_slot(fourth)
        assert sum(request.is_heavy for request in filter_running(requests)) < capacity.heavy_slots
    while requests:
        scheduler.release_slot(request := filter_running(requests)[0])
        requests.remove(request)


@pytest.mark.parametrize("is_heavy", [False, True])
def test_users_alternate_when_all_slots_are_taken(is_heavy):
    scheduler = Scheduler(Capacity(user_slots=1, light_slots=1, heavy_slots=1))
    requests = [scheduler.enqueue_request(user, is_heavy) for user in "aaabbc"]
    order = ""
    while requests:
        (request,) = filter_running(requests)
        order += request.user
        requests.remove(request)
        scheduler.release_slot(request)
    assert order == "abcaba"


def test_light_request_passes_the_same_users_heavy_queue():
    scheduler = Scheduler(CAPACITY)
    heavy = [scheduler.enqueue_request("a", True) for _ in range(5)]
    assert len(filter_running(heavy)) == CAPACITY.user_slots
    assert scheduler.enqueue_request("a", False).granted.is_set()


def test_request_blocks_others_only_if_one_is_queued_behind_it():
    scheduler = Scheduler(CAPACITY)
    first, other = scheduler.enqueue_request("a", True), scheduler.enqueue_request("b", False)
    scheduler.enqueue_request("a", True)
    scheduler.enqueue_request("c", True)
    assert not scheduler.is_blocking_others(first)
    scheduler.enqueue_request("a", True)
    assert scheduler.is_blocking_others(first)
    assert not scheduler.is_blocking_others(other)


def test_requests_with_new_tokens_join_their_users_share():
    scheduler = Scheduler(CAPACITY)
    requests = [scheduler.enqueue_request(user, False) for user in ["a"] * 2 + ["new token"] * 4]
    scheduler.merge_user("new token", "a")
    for request in requests[2:4]:
        scheduler.release_slot(request)
    assert filter_running(requests[4:]) == []
    scheduler.release_slot(requests[0])
    assert filter_running(requests[4:]) == [requests[4]]


def test_timed_out_request_leaves_the_queue(monkeypatch):
    monkeypatch.setattr(scheduling, "QUEUE_TIMEOUT_SECONDS", 0)
    scheduler = Scheduler(Capacity(1, 1, 1))
    running = scheduler.enqueue_request("a", True)
    with pytest.raises(BusyError), scheduler.acquire_slot("b", True):
        pass
    scheduler.release_slot(running)
    assert scheduler.enqueue_request("c", True).granted.is_set()


def test_open_requests_are_limited_for_each_user():
    scheduler = Scheduler(CAPACITY)
    with ExitStack() as stack:
        for _ in range(scheduling.MAX_OPEN_REQUESTS_PER_USER):
            stack.enter_context(scheduler.count_open_request("a"))
        with pytest.raises(BusyError, match="200 requests"):
            stack.enter_context(scheduler.count_open_request("a"))
        stack.enter_context(scheduler.count_open_request("b"))
    with scheduler.count_open_request("a"):
        pass


@pytest.mark.parametrize("connection_count", [2, 6, 12, 60])
def test_slots_fit_the_database_connections(connection_count):
    capacity = Capacity.for_machine(64, connection_count)
    assert 2 <= capacity.light_slots + capacity.heavy_slots <= connection_count
