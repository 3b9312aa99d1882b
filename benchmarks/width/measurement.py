"""Times cases and their baselines, and formats the results as a table."""

import resource
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from statistics import median
from typing import Any, NamedTuple

import psutil

from benchmarks.labs import get_peak_megabytes

MAX_REPEAT_COUNT = 9
TIME_BUDGET_SECONDS = 0.15


class Action(NamedTuple):
    """`prepare` and `reset` take the workload. Only the callable from `prepare` is timed."""

    name: str
    prepare: Callable[[Any], Callable[[], object]]
    reset: Callable[[Any], object] = lambda workload: None
    # Once, untimed, to leave out lazy imports and a virtual machine's first touch of memory.
    needs_warm_up: bool = True


class Case(NamedTuple):
    action: Action
    scale: str | None  # A key of SCALES. With None, it is measured only at the last size.
    baseline_actions: tuple[Action, ...]  # Their times are added.


class Measurement(NamedTuple):
    seconds: float
    query_count: int
    megabytes: float


class CaseResult(NamedTuple):
    size: int
    measurement: Measurement
    baseline_seconds: float

    @property
    def baseline_ratio(self) -> float:
        return self.measurement.seconds / self.baseline_seconds


def make_cpu_clock() -> Callable[[], float]:
    """Return a clock of the CPU time of this process and its descendants, for a busy machine."""
    pids = [child.pid for child in psutil.Process().children(recursive=True)]
    seconds_by_pid: dict[int, float] = {}

    def get_cpu_seconds() -> float:
        for pid in pids:
            with suppress(OSError):
                clock_id = ~pid << 3 | 2  # Linux's clock_getcpuclockid.
                seconds_by_pid[pid] = time.clock_gettime(clock_id)
        child_usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return (
            sum(seconds_by_pid.values())
            + time.process_time()
            + child_usage.ru_utime
            + child_usage.ru_stime
        )

    return get_cpu_seconds


class CaseRunner:
    """Measures each action once on `workload`, however many cases use it."""

    def __init__(self, workload: Any, use_cpu_time: bool) -> None:
        self._workload, self._uses_cpu_time = workload, use_cpu_time
        self._measurements: dict[Action, Measurement] = {}

    def run_case(self, case: Case) -> CaseResult:
        measurement = self._measure_action(case.action)
        baseline_seconds = sum(
            self._measure_action(action).seconds for action in case.baseline_actions
        )
        return CaseResult(self._workload.scale.get(case.scale, 1), measurement, baseline_seconds)

    def _measure_action(self, action: Action) -> Measurement:
        if action not in self._measurements:
            runs = list(self._repeat_action(action))
            self._measurements[action] = Measurement(
                median(run.seconds for run in runs),
                runs[-1].query_count,
                max(run.megabytes for run in runs),
            )
        return self._measurements[action]

    def _repeat_action(self, action: Action) -> Iterator[Measurement]:
        function, server, total_seconds = action.prepare(self._workload), self._workload.server, 0.0
        if action.needs_warm_up:
            function()
            action.reset(self._workload)
        clock = make_cpu_clock() if self._uses_cpu_time else time.perf_counter
        for _ in range(MAX_REPEAT_COUNT):
            server.reset_peak_memory()
            query_count, started_at = server.get_query_count(), clock()
            function()
            seconds = clock() - started_at
            yield Measurement(
                seconds, server.get_query_count() - query_count, get_peak_megabytes(server.web)
            )
            action.reset(self._workload)
            if (total_seconds := total_seconds + seconds) > TIME_BUDGET_SECONDS:
                return


def format_table(results: dict[Case, list[CaseResult]], sizes: Sequence[str]) -> str:
    """Format `results` as Markdown, in descending order of the worst ratio to the baseline."""
    headings = ["Case", "Baseline", "Grows", *map(str.title, sizes), "Growth", "Queries", "Peak MB"]
    rows = [headings, ["---"] * len(headings)]
    for case in sorted(
        results, key=lambda case: -max(result.baseline_ratio for result in results[case])
    ):
        case_results = results[case]
        times = list(map(format_timing, case_results))
        query_counts = dict.fromkeys(
            f"{result.measurement.query_count:,}" for result in (case_results[0], case_results[-1])
        )
        rows.append(
            [
                case.action.name,
                " + ".join(action.name for action in case.baseline_actions),
                case.scale or "",
                *[""] * (len(sizes) - len(times)),
                *times,
                _format_growth(case_results),
                " to ".join(query_counts),
                f"{max(result.measurement.megabytes for result in case_results):.0f}",
            ]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def format_timing(result: CaseResult) -> str:
    seconds = result.measurement.seconds
    duration = f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"
    return f"{duration}, {result.baseline_ratio:.1f}×"


def _format_growth(case_results: Sequence[CaseResult]) -> str:
    """Between the two largest sizes, where fixed costs hide least."""
    if len(case_results) < 2:
        return ""
    before, after = case_results[-2:]
    time_ratio = after.measurement.seconds / before.measurement.seconds
    return f"{time_ratio:.1f}× for {after.size // before.size}×"
