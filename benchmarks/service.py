"""The service's overhead over the learners, and its scheduling and cancellation latency.

    uv run python -m benchmarks.service [--repeats 3] [CASE ...]

Starts labs of its own. Every trial is computed afresh. "Bare" is the same trials through
`run_trials` in one warm process for each worker, with the results thrown away.
"""

import argparse
import multiprocessing
import time
from collections.abc import Callable, Iterator
from statistics import median

from agents.environments import resolve
from agents.learners import parse_agent
from agents.run import preload_kernels, run_trials
from agents.task import Task
from benchmarks.labs import (
    PAPER_SPEC,
    RING_SPEC,
    TINY_SPEC,
    WORKER_COUNT,
    Spec,
    get_peak_megabytes,
    list_worker_activities,
    make_study_spec,
    measure_seconds,
    start_temporary_lab,
    submit_and_wait,
)
from tests.support.lab import Lab, wait_until

Row = tuple[str, str]

HUGE_SPEC = RING_SPEC | {
    "environment": {"kind": "generated_maze", "width": 41, "height": 41, "path_length": 150},
    "trials": 100,
    "episodes": 100_000,
}


def run_batch(spec: Spec, seed: int, trials: range) -> None:
    environment, agent = resolve(spec["environment"]), parse_agent(spec["agent"])
    run_trials(Task(environment, agent, spec["episodes"], 50_000, seed), trials)


def measure_bare_trials(batches: list[tuple[Spec, int, range]]) -> float:
    with multiprocessing.get_context("fork").Pool(WORKER_COUNT) as pool:
        return measure_seconds(pool.starmap, run_batch, batches)


def compare_with_bare(
    repeats: int, measure_service: Callable[[], float], measure_bare: Callable[[], float]
) -> str:
    pairs = [(measure_service(), measure_bare()) for _ in range(repeats)]
    ratio = median(service_seconds / bare_seconds for service_seconds, bare_seconds in pairs)
    service_seconds, bare_seconds = (median(timings) for timings in zip(*pairs, strict=True))
    return f"{ratio:.2f}× bare ({service_seconds:.2f} s, {bare_seconds:.2f} s)"


def get_cpu_seconds(lab: Lab, process_name: str) -> float:
    return sum(sum(process.cpu_times()[:4]) for process in lab.list_processes(process_name))


def measure_paper_experiment(repeats: int) -> Iterator[Row]:
    batches = [(PAPER_SPEC, 0, range(first, 1000, WORKER_COUNT)) for first in range(WORKER_COUNT)]
    with start_temporary_lab() as lab, start_temporary_lab(workers=1) as one_worker_lab:

        def measure_run(target_lab: Lab = lab) -> float:
            return measure_seconds(submit_and_wait, target_lab, "experiments/", PAPER_SPEC, 0.1)

        before = {
            process_name: get_cpu_seconds(lab, process_name)
            for process_name in ("postgres", "worker")
        }
        yield (
            "The paper's run",
            compare_with_bare(repeats, measure_run, lambda: measure_bare_trials(batches)),
        )
        database, workers = (
            get_cpu_seconds(lab, process_name) - initial_seconds
            for process_name, initial_seconds in before.items()
        )
        yield "PostgreSQL's CPU time in it", f"{database / workers:.1%} of the workers'"
        speedup = median(measure_run(one_worker_lab) / measure_run() for _ in range(repeats))
        yield "Two workers against one", f"{speedup:.2f}×"
        yield (
            "Largest process, at its peak",
            f"{max(map(get_peak_megabytes, lab.list_processes())):.0f} MB",
        )
        [(size, trials)] = lab.execute_sql(
            "SELECT pg_total_relation_size('experiments_trial'), count(*) FROM experiments_trial"
        )
        yield "On disk, with indexes", f"{size / trials / 4000:.2f} bytes an episode"


def measure_studies(repeats: int) -> Iterator[Row]:
    with start_temporary_lab() as lab:
        for trials, episodes in [(10, 200), (20, 500), (100, 1000)]:
            spec = RING_SPEC | {"trials": trials, "episodes": episodes}
            batches = [(spec, seed, range(trials)) for seed in range(500)]
            comparison = compare_with_bare(
                repeats,
                lambda spec=spec: measure_seconds(
                    submit_and_wait, lab, "studies/", make_study_spec(spec, 500), 0.1
                ),
                lambda batches=batches: measure_bare_trials(batches),
            )
            yield f"500 experiments of {trials} × {episodes} on `ring-8`", comparison


def measure_tiny_experiment(repeats: int) -> Iterator[Row]:
    with start_temporary_lab() as lab:
        pairs = []
        for _ in range(20 * repeats):
            request_seconds = median(measure_seconds(lab.http.get, "me/") for _ in range(5))
            pairs.append(
                (
                    measure_seconds(submit_and_wait, lab, "experiments/", TINY_SPEC, 0.002),
                    request_seconds,
                )
            )
            time.sleep(0.05)
        service_seconds, request_seconds = (median(timings) for timings in zip(*pairs, strict=True))
        ratio = service_seconds / request_seconds
        yield "A tiny experiment", f"{ratio:.1f} empty requests ({service_seconds * 1e3:.1f} ms)"


def measure_scheduling(repeats: int) -> Iterator[Row]:
    with start_temporary_lab() as lab:
        lab.run_command("users", "add", "other")
        token = lab.run_command("tokens", "issue", "other").stdout.strip()
        headers = {"Authorization": f"Bearer {token}"}
        wait_seconds, cancel_seconds = [], []
        for _ in range(3 * repeats):
            huge_experiment = lab.submit_experiment(HUGE_SPEC)
            wait_until(lambda: all(list_worker_activities(lab)))
            wait_seconds.append(
                measure_seconds(
                    lambda: submit_and_wait(lab, "experiments/", TINY_SPEC, 0.01, headers=headers)
                )
            )
            started_at = time.perf_counter()
            lab.http.post(f"experiments/{huge_experiment['id']}/cancel/")
            wait_until(lambda: not any(list_worker_activities(lab)))
            cancel_seconds.append(time.perf_counter() - started_at)
        yield (
            "A tiny experiment behind another's huge trials",
            f"at worst {max(wait_seconds):.2f} s",
        )
        yield "`cancel/` until the cores are free", f"at worst {max(cancel_seconds):.2f} s"


def measure_queue(repeats: int) -> Iterator[Row]:
    """The costliest kind of batch: each one also starts and ends an experiment."""
    count, trivial = 3000, RING_SPEC | {"trials": 1, "episodes": 1}
    with start_temporary_lab(workers=32) as lab:
        before = get_cpu_seconds(lab, "postgres")
        durations = [
            measure_seconds(submit_and_wait, lab, "studies/", make_study_spec(trivial, count), 0.25)
            for _ in range(repeats)
        ]
        batch_cpu_seconds = (get_cpu_seconds(lab, "postgres") - before) / count / repeats
        yield "32 workers, trivial batches", f"{count / median(durations):.0f} batches a second"
        yield "PostgreSQL's CPU time for each", f"{batch_cpu_seconds * 1e3:.2f} ms"


CASES = {
    "paper": measure_paper_experiment,
    "studies": measure_studies,
    "tiny": measure_tiny_experiment,
    "steering": measure_scheduling,
    "queue": measure_queue,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    preload_kernels()
    print("| What | Measured |\n|---|---|")
    for name in options.cases or CASES:
        for label, value in CASES[name](options.repeats):
            print(f"| {label} | {value} |", flush=True)


if __name__ == "__main__":
    main()
