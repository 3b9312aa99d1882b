import pytest
import redis

from experiments.accounts import users
from experiments.api import throttling


@pytest.fixture
def redis_client(servers, settings):
    settings.REQUESTS_PER_MINUTE = 3
    throttling._get_counter.cache_clear()
    with redis.Redis.from_url(settings.REDIS_URL) as client:
        client.flushdb()
        yield client


def test_limit_is_per_user_across_tokens(redis_client, owner, create_user):
    assert [owner.get("me/").status_code for _ in range(3)] == [200] * 3
    owner.client.credentials(HTTP_AUTHORIZATION=f"Bearer {users.issue_token(owner.user, 'b')}")
    throttled = owner.get("me/")
    assert (throttled.status_code, throttled.json()["code"]) == (429, "throttled")
    assert "3 requests a minute" in throttled.json()["message"]
    assert 0 < int(throttled["Retry-After"]) <= 60
    assert create_user("other").get("me/").status_code == 200
    assert {0 < redis_client.ttl(key) <= 60 for key in redis_client.scan_iter()} == {True}


def test_zero_disables_limit(redis_client, owner, settings):
    settings.REQUESTS_PER_MINUTE = 0
    assert {owner.get("me/").status_code for _ in range(5)} == {200}


def test_unreachable_redis_is_tried_once_and_password_is_not_logged(
    redis_client, owner, settings, tmp_path, caplog
):
    settings.REDIS_URL = f"unix://:sesame@{tmp_path}/none"
    assert {owner.get("me/").status_code for _ in range(5)} == {200}
    assert caplog.text.count("Redis did not respond") == 1
    assert "sesame" not in caplog.text
