"""Permanently removes deleted experiments, and the trials that no other experiment uses."""

from datetime import timedelta

from django.db import connection, transaction
from django.db.models import Exists, OuterRef
from django.db.models.functions import Now
from django.utils import timezone

from experiments.core.disk_space import get_database_size
from experiments.models import (
    Batch,
    Experiment,
    Facet,
    IdempotencyKey,
    Job,
    PrecomputedCurve,
    SearchText,
    Study,
    Trial,
    TrialSet,
)
from experiments.results.storage.compaction import Compactor, delete_in_chunks, vacuum_tables

RETENTION_DAYS = 30


def purge_and_compact(older_than: timedelta) -> tuple[int, int]:
    """Return the number of experiments purged, and the bytes by which the database shrank.

    It runs VACUUM, so it cannot be called in a transaction.
    """
    try:
        with connection.cursor() as cursor:
            cursor.execute("SET statement_timeout = 0")
            # A second purge would miss the rows that this one is moving.
            cursor.execute("SELECT pg_advisory_lock(hashtext('argand purge'))")
        initial_bytes = get_database_size()
        compactors = [Compactor(Trial), Compactor(PrecomputedCurve)]
        purged_count = purge_deleted(older_than)
        for compactor in compactors:
            compactor.compact_table()
        vacuum_tables(Experiment, Job, Facet, SearchText)
        return purged_count, max(0, initial_bytes - get_database_size())
    finally:
        connection.close()


def purge_deleted(older_than: timedelta = timedelta(days=RETENTION_DAYS)) -> int:
    """Delete the rows, and return the number of experiments purged."""
    cutoff = timezone.now() - older_than
    with transaction.atomic():
        # Lock studies before their experiments, in the same order as restoring a study.
        studies = Study.objects.filter(deleted_at__lte=cutoff)
        study_ids = list(studies.select_for_update().order_by("pk").values_list("pk", flat=True))
        expired_experiments = Experiment.objects.filter(deleted_at__lte=cutoff).select_for_update()
        experiment_ids = list(expired_experiments.order_by("pk").values_list("pk", flat=True))
        Experiment.objects.filter(pk__in=experiment_ids).delete()
        Study.objects.filter(pk__in=study_ids, experiments=None).delete()
    IdempotencyKey.objects.filter(
        created_at__lte=timezone.now() - timedelta(RETENTION_DAYS)
    ).delete()

    unused_sets = TrialSet.objects.filter(
        ~Exists(Experiment.objects.filter(trial_set=OuterRef("pk"))),
        ~Exists(Batch.objects.filter(trial_set=OuterRef("pk"), expires_at__gt=Now())),
    )
    # No submission can reuse a set without a key, so deleting it may take several transactions.
    with transaction.atomic():
        locked_ids = list(
            unused_sets.select_for_update(skip_locked=True).values_list("pk", flat=True)
        )
        # Query again under the lock: a submission may have reused a set meanwhile.
        set_ids = list(unused_sets.filter(pk__in=locked_ids).values_list("pk", flat=True))
        TrialSet.objects.filter(pk__in=set_ids).update(key=None)
    Batch.objects.filter(trial_set__in=set_ids).delete()
    for model in (Trial, PrecomputedCurve):
        delete_in_chunks(model, set_ids)
    TrialSet.objects.filter(pk__in=set_ids).delete()
    return len(experiment_ids)
