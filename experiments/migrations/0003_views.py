"""Views for psql and dashboards. docs/data.md describes them."""

from django.db import migrations

# Reads the form of `experiments.results.storage.codec`.
UNPACK = """
CREATE FUNCTION unpack_series(packed bytea, total int) RETURNS float8[]
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE COST 10000 AS $$
DECLARE
    b bytea := packed || '';  -- Fetched and decompressed once, and not for each byte.
    last int := length(b) - 1;
    stored float8[];
BEGIN
    CASE get_byte(b, 0)
    WHEN 1 THEN
        stored := ARRAY(SELECT get_byte(b, generate_series(1, last))::float8);
    WHEN 2 THEN
        stored := ARRAY(
            SELECT (get_byte(b, i) + get_byte(b, i + 1) * 256)::float8
            FROM (SELECT generate_series(1, last, 2) i) starts);
    WHEN 4 THEN
        stored := ARRAY(
            SELECT (get_byte(b, i) + get_byte(b, i + 1) * 256 + get_byte(b, i + 2) * 65536)::float8
                + get_byte(b, i + 3) * 2::float8 ^ 24
            FROM (SELECT generate_series(1, last, 4) i) starts);
    WHEN 8 THEN  -- SQL has no cast from bytes to a float. Every step here is exact.
        stored := ARRAY(
            SELECT sign * CASE exponent
                WHEN 2047 THEN CASE fraction WHEN 0 THEN 'Infinity' ELSE 'NaN' END::float8
                WHEN 0 THEN fraction * 2::float8 ^ -1022
                ELSE (1 + fraction) * 2::float8 ^ (exponent - 1023) END
            FROM (
                SELECT 1 - 2 * (get_byte(b, i + 7) / 128) sign,
                    get_byte(b, i + 7) % 128 * 16 + get_byte(b, i + 6) / 16 exponent,
                    (get_byte(b, i) + get_byte(b, i + 1) * 256 + get_byte(b, i + 2) * 65536)
                        / 2::float8 ^ 52
                    + (get_byte(b, i + 3) + get_byte(b, i + 4) * 256 + get_byte(b, i + 5) * 65536
                        + get_byte(b, i + 6) % 16 * 16777216) / 2::float8 ^ 28 fraction
                FROM (SELECT generate_series(1, last, 8) i) starts OFFSET 0) parts);
    END CASE;
    RETURN stored || array_fill(stored[cardinality(stored)], ARRAY[total - cardinality(stored)]);
END $$;
"""

COMPLETED = """
FROM experiments_experiment e
JOIN experiments_trialset s ON s.id = e.trial_set_id AND e.deleted_at IS NULL
JOIN experiments_trial t ON t.trial_set_id = e.trial_set_id AND t.index < e.completed
"""

# `unnest` stands in the select list, so that rows stream and a filter on the experiment or the
# trial applies before anything is unpacked.
VIEWS = f"""
CREATE VIEW experiments AS
SELECT e.id experiment, e.name, u.username "owner", e.tags, e.notes, e.study_id study, e.status,
    split_part(s.learner, '@', 1) algorithm, split_part(s.learner, '@', 2) revision,
    e.spec #>> '{{environment,name}}' environment, s.environment_id environment_digest,
    e.trials, e.completed, s.episodes, s.max_steps, s.seed, s.has_goal, s.optimal_steps,
    (e.summary #>> '{{final_steps,mean}}')::float8 final_steps,
    (e.summary #>> '{{final_return,mean}}')::float8 final_return,
    e.spec, e.summary, e.created_at, e.started_at, e.finished_at
FROM experiments_experiment e
JOIN experiments_trialset s ON s.id = e.trial_set_id
JOIN auth_user u ON u.id = e.owner_id
WHERE e.deleted_at IS NULL;

CREATE VIEW trials AS
SELECT e.id experiment, t.index trial,
    t.final_steps, t.final_return, t.final_reward_per_step, t.final_success_rate,
    t.total_steps::float8 / s.episodes auc_steps, t.total_return / s.episodes auc_return,
    t.total_steps, t.truncated_episodes,
    t.final_own[array_position(s.own_columns, 'subagents')] final_subagents,
    t.final_evaluation[1] final_evaluation_steps, t.final_evaluation[2] final_evaluation_return,
    t.final_evaluation[3] final_evaluation_success_rate
{COMPLETED};

CREATE VIEW episodes AS
SELECT e.id experiment, t.index trial, generate_series(0, s.episodes - 1) episode,
    unnest(unpack_series(t.steps, s.episodes))::int steps,
    unnest(unpack_series(t.returns, s.episodes)) "return",
    unnest(unpack_series(t.endings, s.episodes)) = 1 truncated,
    unnest(unpack_series(t.own[array_position(s.own_columns, 'subagents')], s.episodes)) subagents,
    unnest(unpack_series(t.endings, s.episodes)) = 0 success
{COMPLETED};

CREATE VIEW learner_columns AS
SELECT e.id experiment, t.index trial, generate_series(0, s.episodes - 1) episode, c.name,
    unnest(unpack_series(t.own[c.at], s.episodes)) "value"
{COMPLETED}
CROSS JOIN unnest(s.own_columns) WITH ORDINALITY c(name, at);

CREATE VIEW evaluations AS
SELECT e.id experiment, t.index trial, generate_series(every - 1, s.episodes - 1, every) episode,
    unnest(unpack_series(t.evaluation[1], s.episodes / every)) evaluation_steps,
    unnest(unpack_series(t.evaluation[2], s.episodes / every)) evaluation_return,
    unnest(unpack_series(t.evaluation[3], s.episodes / every)) evaluation_success_rate
{COMPLETED}
JOIN LATERAL (SELECT (s.evaluation ->> 'every')::int every) settings ON every IS NOT NULL;
"""


class Migration(migrations.Migration):
    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
        ("experiments", "0002_search_triggers"),
    ]

    operations = [
        migrations.RunSQL([UNPACK], "DROP FUNCTION unpack_series"),
        migrations.RunSQL(
            [VIEWS], "DROP VIEW experiments, trials, episodes, learner_columns, evaluations"
        ),
    ]
