"""Several workers of one process each, for macOS, where Celery's forked children crash."""

import os
import signal
import subprocess
import sys


def run_process_group(count: int, command: list[str]) -> None:
    """Run `count` copies of `command`. Stop them all on a signal, or when any of them exits."""
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, lambda *_: sys.exit())
    processes = [subprocess.Popen(command) for _ in range(count)]
    try:
        os.wait()
    finally:
        for process in processes:
            process.terminate()
        for process in processes:
            process.wait()
    sys.exit(1)


if __name__ == "__main__":
    run_process_group(int(sys.argv[1]), [sys.executable, *sys.argv[2:]])
