"""`python -m workers --concurrency N`: a Celery worker with N processes that run trials."""

import argparse
import atexit
import faulthandler
import gc
import os
import sys

import django


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m workers", description=__doc__)
    parser.add_argument("--concurrency", type=int, default=1)
    # Forked children crash on macOS, where one worker is started per core instead.
    default_pool = "solo" if sys.platform == "darwin" else "prefork"
    parser.add_argument("--pool", choices=["prefork", "solo"], default=default_pool)
    arguments = parser.parse_args()
    concurrency, pool = arguments.concurrency, arguments.pool
    os.environ["DJANGO_SETTINGS_MODULE"] = "experiments.settings"
    faulthandler.enable()  # A segmentation fault leaves its traceback in the log.
    gc.disable()  # Imports allocate many objects but create no garbage.
    django.setup()

    from agents.run import preload_kernels
    from workers.app import app

    gc.freeze()
    gc.enable()
    # Before the fork: children share the compiled code, and no user waits for it.
    preload_kernels()
    gc.freeze()
    atexit.register(gc.freeze)
    options = f"--pool={pool} --concurrency={concurrency} --hostname=argand-{os.getpid()}@%h"
    quiet_options = "--loglevel=WARNING --without-gossip --without-mingle --without-heartbeat"
    app.start(["--quiet", "worker", *options.split(), *quiet_options.split()])


if __name__ == "__main__":
    main()
