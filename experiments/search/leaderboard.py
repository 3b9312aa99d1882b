"""The lab's best experiments on one environment."""

from dataclasses import replace

from django.contrib.auth.models import User

from agents.errors import FieldError, SpecError
from experiments.core.base_schemas import ResponseModel
from experiments.models import Status
from experiments.results.analysis.rankings import (
    RankingTable,
    build_ranking_table,
    group_comparable_experiments,
)
from experiments.results.analysis.targets import build_unsolved_sql
from experiments.search import fields, pagination
from experiments.search.conditions import InCondition, SqlParameters, fetch_rows
from experiments.search.queries import RawQueryParams, parse_search, reject_parameters

MAX_TABLES = 50
MAX_ROWS = 200
_DEFAULT_ROW_COUNT = 20
_ENVIRONMENT_FIELDS = ("environment.name", fields.DIGEST.name)


class LeaderboardResponse(ResponseModel):
    boards: list[RankingTable]
    """One for each set of options and budget, those with the most experiments first."""
    boards_left_out: int
    """Filter by `episodes` or by an option to see these."""


def build_leaderboard(user: User, query: RawQueryParams) -> LeaderboardResponse:
    """Rank the matches of `query`. Of experiments that share trials, only the largest is listed."""
    reject_parameters(query, "ordering", "cursor", "deleted")
    search = parse_search(user, query)
    environment_filters = [
        condition
        for condition in search.conditions
        if isinstance(condition, InCondition) and condition.field.name in _ENVIRONMENT_FIELDS
    ]
    if not environment_filters:
        allowed = "a name; or give environment_digest"
        raise SpecError(FieldError("environment", "is required", None, allowed))
    row_count = (
        search.options.limit if "limit" in search.options.model_fields_set else _DEFAULT_ROW_COUNT
    )
    if row_count > MAX_ROWS:
        raise SpecError(FieldError("limit", "is too many rows", row_count, f"at most {MAX_ROWS}"))
    succeeded = InCondition(fields.resolve_field("status"), (Status.SUCCEEDED.value,))
    search = replace(search, conditions=(*search.conditions, succeeded))

    parameters = SqlParameters()
    best_rows = fetch_rows(
        f"""
        WITH scored AS (
            SELECT DISTINCT ON (s.id) e.id, s.environment_id, s.episodes, s.max_steps,
                (e.summary -> ('final_' || s.primary_metric) ->> 'mean')::float8
                    * CASE WHEN s.has_goal THEN 1 ELSE -1 END AS score,
                s.has_goal AND {build_unsolved_sql("final_success_rate")} AS unsolved
            FROM experiments_experiment e JOIN experiments_trialset s ON s.id = e.trial_set_id
            WHERE e.id = ANY(ARRAY({environment_filters[0].build_index_query(parameters)}))
                AND {search.build_where_clause(parameters)}
            ORDER BY s.id, e.trials DESC, e.id
        ), ranked AS (
            SELECT id, count(*) OVER same_task AS total, max(id) OVER same_task AS newest,
                row_number() OVER (same_task ORDER BY unsolved, score, id) AS row_rank
            FROM scored WINDOW same_task AS (PARTITION BY environment_id, episodes, max_steps)
        ), top_rows AS (
            SELECT id, total, dense_rank() OVER (ORDER BY total DESC, newest DESC) AS table_rank
            FROM ranked WHERE row_rank <= {row_count}
        )
        SELECT id, total, (SELECT max(table_rank) FROM top_rows)
        FROM top_rows WHERE table_rank <= {MAX_TABLES} ORDER BY table_rank, id
        """,
        parameters,
    )
    totals = {pk: total for pk, total, _ in best_rows}
    tables = [
        build_ranking_table(group, totals[group[0].pk])
        for group in group_comparable_experiments(pagination.load_experiments(list(totals)))
    ]
    return LeaderboardResponse(
        boards=tables, boards_left_out=best_rows[0][2] - len(tables) if best_rows else 0
    )
