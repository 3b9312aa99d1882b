"""Time every feature against a baseline, at three sizes. See docs/reference/benchmarks.md.

uv run python -m benchmarks.width [--sizes small medium] [--cpu] [WORD ...]
"""

import argparse
import sys
import time
from collections import defaultdict

from benchmarks.width.measurement import CaseRunner, format_table, format_timing
from benchmarks.width.server import start_benchmark_server

SIZES = ("small", "medium", "large")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("words", nargs="*", metavar="WORD", help="only cases with one in the name")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    options = parser.parse_args()
    sizes, started_at = [size for size in SIZES if size in options.sizes], time.perf_counter()
    results = defaultdict(list)
    with start_benchmark_server() as server:
        # These need Django, which needs the lab.
        from benchmarks.width.cases import CASES
        from benchmarks.width.workload import Workload

        words = [word.lower() for word in options.words or [""]]
        cases = [case for case in CASES if any(word in case.action.name.lower() for word in words)]
        if not cases:
            parser.error("the cases are: " + "; ".join(case.action.name for case in CASES))
        for size in sizes:
            runner = CaseRunner(Workload(server, SIZES.index(size)), options.cpu)
            for case in cases:
                if case.scale or size == sizes[-1]:
                    results[case].append(result := runner.run_case(case))
                    elapsed_seconds = time.perf_counter() - started_at
                    timing = f"{case.action.name}: {format_timing(result)}"
                    print(f"{elapsed_seconds:4.0f} s  {size}  {timing}", file=sys.stderr)
    print(format_table(results, sizes))


if __name__ == "__main__":
    main()
