"""The latency of a page of search results in a large history, relative to a small one.

    uv run python -m benchmarks.search [--large 100000] [--repeats 9]

Starts two labs of its own and fills them, which takes minutes and 2 GB of disk. Most of a page's
time goes into its rows, and a rare filter finds fewer in the small history. So the last column
compares with a page of as many rows there.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from tests.support.lab import CHECKOUT, Lab

SMALL_HISTORY_SIZE = 100
MEAN_STEPS_FIELD = "summary.final_steps.mean"
SEARCHES = [
    "",
    "owner=other",
    "status=failed",
    "tag=paper",
    "tag=unused",
    "deleted=true",
    "algorithm=complex_q",
    "agent.alpha__gte=0.1",
    "agent.alpha=0.123",
    "seed=7",
    "seed__lt=30",
    f"{MEAN_STEPS_FIELD}__lt=100",
    f"{MEAN_STEPS_FIELD}__gt=995",
    "created_at__lte=2021-06-01",
    f"ordering={MEAN_STEPS_FIELD}",
    "ordering=-agent.alpha",
    "ordering=name",
    "ordering=owner",
    "ordering=-finished_at",
    "search=hierarchy",
    "search=迷路",
    "search=稀",
    "search=4242",
    "search=growing optimum",
    f"seed__lt=20&ordering=-{MEAN_STEPS_FIELD}",
    f"algorithm=complex_q&environment=sutton&ordering=-{MEAN_STEPS_FIELD}",
    f"owner=other&tag=paper&agent.alpha__gte=0.2&environment=ring-8&ordering={MEAN_STEPS_FIELD}",
    # Hard cases: matches at the far end of the ordering, and common but disjoint filters.
    "finished_at__lte=2021-06-01",
    "algorithm=random&ordering=agent.alpha",
    "algorithm=random&agent.alpha__gte=0.1",
    "search=迷路 baseline",
    "seed__isnull=true",
]
POPULATE_SCRIPT = """
import sys; sys.path.append({checkout!r})
from django.contrib.auth.models import User
from django.db import connection
from tests.support.history import make_history
make_history([User.objects.get(), *map(User.objects.create_user, ["owner", "other"])], {count})
connection.cursor().execute("SET statement_timeout = 0")
connection.cursor().execute("VACUUM ANALYZE")
"""


@contextmanager
def start_populated_lab(count: int) -> Iterator[Lab]:
    with tempfile.TemporaryDirectory() as directory, Lab(Path(directory, "lab"), workers=0) as lab:
        script = POPULATE_SCRIPT.format(checkout=str(CHECKOUT), count=count)
        if lab.start_command("shell", "--no-imports", "--command", script).wait():
            raise SystemExit("The history could not be written.")
        yield lab


def measure_page(lab: Lab, search: str, repeats: int) -> tuple[float, int]:
    """Return the median latency in ms, and the page's row count."""
    latencies = []
    for _ in range(repeats):
        started_at = time.perf_counter()
        response = lab.http.get(f"experiments/?{search}").raise_for_status()
        latencies.append(1000 * (time.perf_counter() - started_at))
    return median(latencies), len(response.json()["results"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--large", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()
    with (
        start_populated_lab(SMALL_HISTORY_SIZE) as small_lab,
        start_populated_lab(options.large) as large_lab,
    ):
        print(
            f"| Search | Of {SMALL_HISTORY_SIZE} | Of {options.large:,} | Ratio | At equal rows |"
        )
        print("|---|---|---|---|---|")
        for search in SEARCHES:
            (small_ms, small_row_count), (large_ms, large_row_count) = (
                measure_page(lab, search, options.repeats) for lab in (small_lab, large_lab)
            )
            equal_rows_ms = small_ms
            if large_row_count != small_row_count:
                equal_rows_ms, _ = measure_page(
                    small_lab, f"seed__gte=0&limit={max(1, large_row_count)}", options.repeats
                )
            sizes = f"{small_ms:.1f} ms, {small_row_count} rows | "
            sizes += f"{large_ms:.1f} ms, {large_row_count} rows"
            ratios = f"{large_ms / small_ms:.1f} | {large_ms / equal_rows_ms:.1f}"
            print(f"| `{search or 'none'}` | {sizes} | {ratios} |")


if __name__ == "__main__":
    main()
