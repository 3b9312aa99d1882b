"""The statements that select a worker's next batch, fairly among users.

The user with the fewest workers goes first, then the user whom this worker served least recently.
Within one user's work, the smallest submission goes first. An expired batch is claimed like a new
one, so recovery needs no separate process.
"""

from experiments.models.experiments import IN_QUEUE_SQL

# A batch that was running when this many workers died may be the cause, so it is quarantined:
# it starts only on an idle worker.
QUARANTINE_EXPIRY_COUNT = 2

# In expected steps: about a second. Such work ends soon, so it may use reserved capacity.
MAX_SHORT_WORK_SIZE = 40_000_000

_UNLIMITED_SIZE = 2**63 - 1
_EXPIRY_COUNT_SQL = "b.lease_expiry_count + (b.lease IS NOT NULL)::int"
_IS_EXPIRED_SQL = f"""b.expires_at <= now()
    AND (NOT %(only_starved)s OR {_EXPIRY_COUNT_SQL} < {QUARANTINE_EXPIRY_COUNT})"""

# Experiments with claimable trials. The index `queue` orders them by owner, size and id.
_CLAIMABLE_SQL = f"""
experiments_experiment e JOIN experiments_trialset s ON s.id = e.trial_set_id
WHERE {IN_QUEUE_SQL} AND s.learner = ANY(%(learners)s)
    AND (s.dispatched_count < e.trials OR (
        SELECT true FROM experiments_batch b
        WHERE b.trial_set_id = s.id AND b.job_id IS NULL AND b.trials[1] < e.trials
            AND {_IS_EXPIRED_SQL} LIMIT 1))
"""

SELECT_NEXT_SUBMISSION = f"""
WITH running AS (
    SELECT owner_id, count(DISTINCT worker_id) AS worker_count, min(size) AS min_size
    FROM experiments_batch WHERE lease IS NOT NULL AND expires_at > now() GROUP BY owner_id
), users AS (
    SELECT u.id AS owner_id, coalesce(worker_count, 0) AS worker_count, CASE
        WHEN min_size IS NULL OR NOT %(only_starved)s THEN {_UNLIMITED_SIZE}
        WHEN %(only_reserved_capacity)s THEN least(min_size, {MAX_SHORT_WORK_SIZE})
        ELSE min_size END AS size_limit
    FROM auth_user u LEFT JOIN running ON running.owner_id = u.id
), candidates AS (
    SELECT owner_id, worker_count, e.* FROM users u, LATERAL (
        SELECT e.size, e.id AS first_id, NULL::bigint AS job_id
        FROM {_CLAIMABLE_SQL} AND e.owner_id = u.owner_id AND e.size < size_limit
        ORDER BY e.size, e.id LIMIT 1) e
    UNION ALL
    SELECT owner_id, worker_count, b.size, 0, b.job_id
    FROM experiments_batch b JOIN users USING (owner_id)
        JOIN experiments_trialset s ON s.id = b.trial_set_id
    WHERE b.job_id IS NOT NULL AND b.size < size_limit AND s.learner = ANY(%(learners)s)
        AND {_IS_EXPIRED_SQL}
)
SELECT owner_id, size, first_id, job_id,
    (SELECT e.id FROM experiments_experiment e
     WHERE e.owner_id = candidates.owner_id AND e.size <= candidates.size AND {IN_QUEUE_SQL}
     ORDER BY e.size DESC, e.id DESC LIMIT 1),
    (SELECT greatest(1, count(*)) FROM experiments_worker
     WHERE seen_at > now() - %(lease_duration)s)
FROM candidates
ORDER BY worker_count, array_position(%(recent_user_ids)s::int[], owner_id) NULLS FIRST,
    size, first_id, job_id
LIMIT 1
"""

_SELECT_TRIAL_SETS = f"SELECT s.*, e.trials AS requested_count FROM {_CLAIMABLE_SQL}"
# SKIP LOCKED gives different trial sets to workers that selected the same submission.
LOCK_AVAILABLE_TRIAL_SETS = f"""{_SELECT_TRIAL_SETS} AND e.owner_id = %(owner_id)s
    AND (e.size, e.id) >= (%(size)s, %(first_id)s) AND e.size <= %(size)s
ORDER BY e.size, e.id LIMIT %(count)s FOR NO KEY UPDATE OF s SKIP LOCKED
"""
LOCK_SELECTED_TRIAL_SET = f"{_SELECT_TRIAL_SETS} AND e.id = %(first_id)s FOR NO KEY UPDATE OF s"
SELECT_JOB_TRIAL_SET = """
SELECT s.*, NULL AS requested_count FROM experiments_trialset s
JOIN experiments_batch b ON b.trial_set_id = s.id WHERE b.job_id = %(job_id)s
"""

LOCK_EXPIRED_BATCHES = f"""
SELECT requested.id, batch.* FROM unnest(%(trial_set_ids)s::int8[], %(requested_counts)s::int4[])
    requested (id, requested_count),
LATERAL (
    SELECT b.id, trials, {_EXPIRY_COUNT_SQL}, crash_count FROM experiments_batch b
    WHERE trial_set_id = requested.id AND {_IS_EXPIRED_SQL}
        AND (job_id = %(job_id)s OR job_id IS NULL AND trials[1] < requested_count)
    ORDER BY trials[1] LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED) batch
"""

GRANT_LEASES = """
WITH granted AS (
    SELECT * FROM jsonb_to_recordset(%(batches)s)
    AS granted(id bigint, trial_set_id bigint, trials int[], lease_expiry_count int, token uuid)
), reclaimed AS (
    UPDATE experiments_batch b SET lease_expiry_count = granted.lease_expiry_count, lease = token,
        worker_id = %(worker_id)s, expires_at = now() + %(lease_duration)s,
        owner_id = %(owner_id)s, size = %(size)s
    FROM granted WHERE b.id = granted.id
), dispatched AS (
    UPDATE experiments_trialset s SET dispatched_count = trials[cardinality(trials)] + 1
    FROM granted WHERE s.id = trial_set_id AND granted.id IS NULL
)
INSERT INTO experiments_batch
    (trial_set_id, trials, lease, owner_id, size, worker_id, expires_at,
    lease_expiry_count, crash_count)
SELECT trial_set_id, trials, token, %(owner_id)s, %(size)s, %(worker_id)s,
    now() + %(lease_duration)s, 0, 0
FROM granted WHERE id IS NULL
"""
