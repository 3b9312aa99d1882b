"""Adds each trial set's objective, and discounted returns to the views.

The objective of existing sets is filled in afterwards, by `experiments.upgrades.derived_data`.
"""

from django.db import migrations, models

COMPLETED = """
FROM experiments_experiment e
JOIN experiments_trialset s ON s.id = e.trial_set_id AND e.deleted_at IS NULL
JOIN experiments_trial t ON t.trial_set_id = e.trial_set_id AND t.index < e.completed
"""

# Replacing a view keeps its grants and the views built on it, but allows new columns only at the
# end. An index past the end of an array gives null, as for a trial with no discount.
VIEWS = f"""
CREATE OR REPLACE VIEW experiments AS
SELECT e.id experiment, e.name, u.username "owner", e.tags, e.notes, e.study_id study, e.status,
    split_part(s.learner, '@', 1) algorithm, split_part(s.learner, '@', 2) revision,
    e.spec #>> '{{environment,name}}' environment, s.environment_id environment_digest,
    e.trials, e.completed, s.episodes, s.max_steps, s.seed, s.has_goal, s.optimal_steps,
    (e.summary #>> '{{final_steps,mean}}')::float8 final_steps,
    (e.summary #>> '{{final_return,mean}}')::float8 final_return,
    e.spec, e.summary, e.created_at, e.started_at, e.finished_at,
    s.discount, s.primary_metric,
    (e.summary #>> '{{final_discounted_return,mean}}')::float8 final_discounted_return
FROM experiments_experiment e
JOIN experiments_trialset s ON s.id = e.trial_set_id
JOIN auth_user u ON u.id = e.owner_id
WHERE e.deleted_at IS NULL;

CREATE OR REPLACE VIEW trials AS
SELECT e.id experiment, t.index trial,
    t.final_steps, t.final_return, t.final_reward_per_step, t.final_success_rate,
    t.total_steps::float8 / s.episodes auc_steps, t.total_return / s.episodes auc_return,
    t.total_steps, t.truncated_episodes,
    t.final_own[array_position(s.own_columns, 'subagents')] final_subagents,
    t.final_evaluation[1] final_evaluation_steps, t.final_evaluation[2] final_evaluation_return,
    t.final_evaluation[3] final_evaluation_success_rate,
    t.final_own[cardinality(s.own_columns) + 1] final_discounted_return,
    t.final_own[cardinality(s.own_columns) + 2] / s.episodes auc_discounted_return,
    t.final_evaluation[4] final_evaluation_discounted_return
{COMPLETED};

CREATE OR REPLACE VIEW episodes AS
SELECT e.id experiment, t.index trial, generate_series(0, s.episodes - 1) episode,
    unnest(unpack_series(t.steps, s.episodes))::int steps,
    unnest(unpack_series(t.returns, s.episodes)) "return",
    unnest(unpack_series(t.endings, s.episodes)) = 1 truncated,
    unnest(unpack_series(t.own[array_position(s.own_columns, 'subagents')], s.episodes)) subagents,
    unnest(unpack_series(t.endings, s.episodes)) = 0 success,
    unnest(unpack_series(t.own[cardinality(s.own_columns) + 1], s.episodes)) discounted_return
{COMPLETED};

CREATE OR REPLACE VIEW evaluations AS
SELECT e.id experiment, t.index trial, generate_series(every - 1, s.episodes - 1, every) episode,
    unnest(unpack_series(t.evaluation[1], s.episodes / every)) evaluation_steps,
    unnest(unpack_series(t.evaluation[2], s.episodes / every)) evaluation_return,
    unnest(unpack_series(t.evaluation[3], s.episodes / every)) evaluation_success_rate,
    unnest(unpack_series(t.evaluation[4], s.episodes / every)) evaluation_discounted_return
{COMPLETED}
JOIN LATERAL (SELECT (s.evaluation ->> 'every')::int every) settings ON every IS NOT NULL;
"""

TRIAL_SET_FIELDS: dict[str, models.Field] = {
    "discount": models.FloatField(db_default=1.0, default=1.0),
    "primary_metric": models.TextField(db_default="return", default="return"),
    "target_steps": models.FloatField(null=True),
    "min_reward": models.FloatField(db_default=0.0, default=0.0),
    "max_reward": models.FloatField(db_default=0.0, default=0.0),
    "reward_bounds": models.JSONField(db_default={}, default=dict),
    "derivation_revision": models.PositiveSmallIntegerField(db_default=0, default=0),
}


class Migration(migrations.Migration):
    dependencies = [("experiments", "0005_wording_triggers")]

    operations = [
        migrations.AddField("study", "skipped", models.JSONField(db_default=[], default=list)),
        *(migrations.AddField("trialset", name, field) for name, field in TRIAL_SET_FIELDS.items()),
        migrations.RunSQL([VIEWS]),
    ]
