from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection, transaction

from experiments.models import Experiment
from tests.support.api import TINY_SPEC
from tests.support.lab import wait_until


@pytest.mark.parametrize(
    ("collection", "body"),
    [("experiments/", TINY_SPEC), ("studies/", {"base": TINY_SPEC, "grid": {"seed": [0]}})],
)
def test_conditional_delete_fails_after_concurrent_patch(transactional_db, owner, collection, body):
    url = f"{collection}{owner.post(collection, body).json()['id']}/"
    headers = {"If-Match": owner.get(url)["ETag"]}

    def delete_on_new_connection():
        try:
            return owner.delete(url, headers=headers).status_code
        finally:
            connection.close()

    def has_lock_waiter():
        cursor.execute("SELECT FROM pg_locks WHERE NOT granted")
        return cursor.rowcount

    with ThreadPoolExecutor(1) as thread, transaction.atomic(), connection.cursor() as cursor:
        owner.patch(url, {"name": "changed"})
        deletion = thread.submit(delete_on_new_connection)
        wait_until(has_lock_waiter)
    assert deletion.result() == 412
    assert list(Experiment.objects.values_list("status", "deleted_at")) == [("queued", None)]
