from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from django.db import connection, transaction

from experiments.execution.purging import purge_deleted
from experiments.models import Facet, SearchText, Study, Trial, TrialSet
from tests.support.api import TINY_SPEC, run_queued_work
from tests.support.lab import wait_until
from tests.support.queue import claim_batch_group, expire_leases, run_lease


def submit_study(owner):
    response = owner.post("studies/", {"base": TINY_SPEC, "grid": {"seed": [0, 1]}})
    return f"studies/{response.json()['id']}/"


def test_purge_removes_all_rows_and_expired_lease_stores_nothing(owner):
    study_url = submit_study(owner)
    stored_lease, expired_lease = claim_batch_group(2)
    assert run_lease(stored_lease)
    owner.delete(study_url)
    expire_leases()
    assert purge_deleted(timedelta(0)) == 2
    assert not run_lease(expired_lease)
    assert not any(model.objects.exists() for model in (Study, TrialSet, Trial, Facet, SearchText))


def test_purge_skips_study_restored_concurrently(transactional_db, owner):
    def purge_on_new_connection():
        try:
            return purge_deleted(timedelta(0))
        finally:
            connection.close()

    def has_lock_waiter():
        cursor.execute("SELECT FROM pg_locks WHERE NOT granted")
        return cursor.rowcount

    study_url = submit_study(owner)
    run_queued_work()
    owner.delete(study_url)
    with ThreadPoolExecutor(1) as thread, transaction.atomic(), connection.cursor() as cursor:
        Study.objects.select_for_update(no_key=True).get()
        purge_future = thread.submit(purge_on_new_connection)
        wait_until(has_lock_waiter)
        assert owner.post(f"{study_url}restore/").status_code == 200
    assert purge_future.result() == 0
    assert owner.get(study_url).json()["progress"]["by_status"]["succeeded"] == 2
