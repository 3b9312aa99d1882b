"""Every search plan returns the same as filtering and sorting the whole history in Python."""

import random
import unicodedata
from datetime import UTC, datetime

import pytest
from django.utils import timezone

from experiments.models import Experiment
from experiments.schemas import get_experiment_queryset
from experiments.search import pagination
from experiments.search.candidates import find_candidate_ids
from experiments.search.queries import parse_search
from tests.support.history import make_history


def get_alpha(experiment):
    return experiment.spec["agent"].get("alpha")


def get_final_steps(experiment):
    return experiment.summary and experiment.summary["final_steps"]["mean"]


def get_search_text(experiment):
    return unicodedata.normalize("NFKC", f"{experiment.name} {experiment.notes}").lower()


FILTERS = [
    ("owner", ["other"], lambda e: e.owner.username == "other"),
    ("status", ["queued", "failed"], lambda e: e.status in ("queued", "failed")),
    ("status__in", ["succeeded"], lambda e: e.status == "succeeded"),
    ("tag", ["paper", "論文"], lambda e: {"paper", "論文"} <= set(e.tags)),
    ("tag__in", ["paper,draft"], lambda e: bool({"paper", "draft"} & set(e.tags))),
    ("tag__isnull", ["true"], lambda e: not e.tags),
    ("algorithm", ["complex_q"], lambda e: e.spec["agent"]["algorithm"] == "complex_q"),
    ("environment", ["sutton"], lambda e: e.spec["environment"]["name"] == "sutton"),
    ("agent.alpha", ["1"], lambda e: get_alpha(e) == 1),
    ("agent.alpha__gte", ["1e-1"], lambda e: (get_alpha(e) or 0) >= 0.1),
    ("agent.alpha__lt", [".3"], lambda e: (get_alpha(e) or 1) < 0.3),
    ("agent.alpha__isnull", ["true"], lambda e: get_alpha(e) is None),
    ("agent.grow_every", ["null"], lambda e: e.spec["agent"].get("grow_every", 0) is None),
    ("agent.grow_every__lt", ["60"], lambda e: e.spec["agent"].get("grow_every") in (9, 50)),
    ("agent.grow_every__isnull", ["false"], lambda e: bool(e.spec["agent"].get("grow_every"))),
    ("seed__lte", ["500"], lambda e: e.spec["seed"] <= 500),
    ("summary.final_steps.mean__lt", ["300"], lambda e: (get_final_steps(e) or 300) < 300),
    ("created_at__lte", ["2020-01-02"], lambda e: e.created_at < datetime(2020, 1, 3, tzinfo=UTC)),
    ("finished_at", ["2020-01-02"], lambda e: e.finished_at and e.finished_at.day == 2),
    ("search", ["迷路"], lambda e: "迷路" in get_search_text(e)),
    ("search", ["alpha 下"], lambda e: "alpha" in get_search_text(e)),
    (
        "search",
        ['"growing HIER" 1'],
        lambda e: "growing hier" in get_search_text(e) and "1" in get_search_text(e),
    ),
    ("search", ["%_"], lambda e: "%_" in get_search_text(e)),
]
ORDERINGS = {
    "id": lambda e: e.pk,
    "owner": lambda e: e.owner.username,
    "status": lambda e: e.status,
    "created_at": lambda e: e.created_at,
    "finished_at": lambda e: e.finished_at,
    "study": lambda e: e.study_id,
    "environment": lambda e: e.spec["environment"]["name"],
    "agent.alpha": get_alpha,
    "agent.grow_every": lambda e: e.spec["agent"].get("grow_every"),
    "summary.final_steps.mean": get_final_steps,
}


@pytest.fixture
def history(owner, create_user):
    make_history([owner.user, create_user("other").user], 200)
    return list(get_experiment_queryset().filter(deleted_at=None))


def read_all_ids(user, query, between_pages=lambda: None):
    ids, cursor = [], ""
    while cursor is not None:
        page = pagination.search_experiments(user, query | {"cursor": [cursor]})
        ids, cursor = ids + [experiment.pk for experiment in page.experiments], page.cursor
        between_pages()
    return ids


def sort_ids(experiments, ordering):
    key, descending = ORDERINGS[ordering.lstrip("-")], ordering.startswith("-")
    by_id = sorted(experiments, key=lambda experiment: experiment.pk, reverse=descending)
    non_null = sorted(
        (experiment for experiment in by_id if key(experiment) is not None),
        key=key,
        reverse=descending,
    )
    if ordering == "summary.final_steps.mean":
        non_null.sort(key=lambda experiment: experiment.summary["final_success_rate"]["mean"] < 0.9)
    return [
        experiment.pk
        for experiment in [
            *non_null,
            *(experiment for experiment in by_id if key(experiment) is None),
        ]
    ]


@pytest.mark.parametrize(("max_sorted", "entries_per_row"), [(300, 12), (2, 1), (2, 5)])
def test_pages_equal_a_plain_filter_and_sort(
    owner, history, monkeypatch, max_sorted, entries_per_row
):
    monkeypatch.setattr(pagination, "MAX_SORTED_CANDIDATES", max_sorted)
    monkeypatch.setattr(pagination, "ENTRIES_PER_ROW", entries_per_row)
    rng = random.Random(entries_per_row)
    for first in [*FILTERS, *FILTERS]:
        others = [other for other in FILTERS if other[0] != first[0]]
        filters = [first, *rng.sample(others, rng.randrange(2))]
        ordering = rng.choice(["", "-"]) + rng.choice(list(ORDERINGS))
        query = {name: values for name, values, _ in filters}
        query |= {"ordering": [ordering], "limit": [rng.choice(["7", "20"])]}
        matches = [
            experiment
            for experiment in history
            if all(predicate(experiment) for _, _, predicate in filters)
        ]
        assert read_all_ids(owner.user, query) == sort_ids(matches, ordering), query


@pytest.mark.parametrize(("max_sorted", "entries_per_row"), [(300, 12), (2, 1)])
def test_unsolved_experiments_follow_solved_ones_in_an_order_by_steps(
    owner, history, monkeypatch, max_sorted, entries_per_row
):
    monkeypatch.setattr(pagination, "MAX_SORTED_CANDIDATES", max_sorted)
    monkeypatch.setattr(pagination, "ENTRIES_PER_ROW", entries_per_row)
    for experiment in filter(get_final_steps, history):
        experiment.summary["final_success_rate"]["mean"] = [0, 0.89, 0.9, 1][experiment.pk % 4]
        experiment.save(update_fields=["summary"])
    for ordering in ("summary.final_steps.mean", "-summary.final_steps.mean"):
        query = {"ordering": [ordering], "limit": ["7"]}
        assert read_all_ids(owner.user, query) == sort_ids(history, ordering)
        expected = sort_ids(
            [experiment for experiment in history if (get_final_steps(experiment) or 300) < 300],
            ordering,
        )
        assert read_all_ids(owner.user, query | {"final_steps__lt": ["300"]}) == expected


@pytest.mark.parametrize(
    "query",
    [
        {"seed__isnull": ["true"]},
        {"algorithm": ["random"], "agent.alpha__gte": ["0.1"]},
        {"algorithm": ["complex_q"], "agent.alpha__isnull": ["true"]},
    ],
)
def test_indexes_alone_show_that_nothing_matches(owner, history, query):
    conditions = parse_search(owner.user, query).conditions
    assert find_candidate_ids(conditions, 1000, is_first=False).tolist() == []
    assert find_candidate_ids(conditions, 10, is_first=False) is None


def test_every_filter_matches_a_proper_subset_of_the_history(history):
    assert all(
        0 < sum(bool(predicate(experiment)) for experiment in history) < len(history)
        for *_, predicate in FILTERS
    )


@pytest.mark.parametrize("ordering", ["-id", "agent.alpha", "summary.final_steps.mean"])
def test_pages_neither_repeat_nor_skip_during_concurrent_changes(owner, history, ordering):
    def submit_and_finish_experiments():
        owner.submit_experiment(agent={"algorithm": "complex_q", "alpha": 0.1})
        unfinished = Experiment.objects.filter(finished_at=None).order_by("pk").values("pk")[:1]
        Experiment.objects.filter(pk__in=unfinished).update(
            status="succeeded", finished_at=timezone.now(), summary={"final_steps": {"mean": 1.0}}
        )

    ids = read_all_ids(
        owner.user, {"ordering": [ordering], "limit": ["25"]}, submit_and_finish_experiments
    )
    assert len(ids) == len(set(ids))
    assert [pk for pk in ids if pk <= max(experiment.pk for experiment in history)] == sort_ids(
        history, ordering
    )
