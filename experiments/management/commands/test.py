import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

from django.core.management.base import BaseCommand

from experiments.config import machine
from experiments.config.errors import DeploymentError

MAX_PROCESS_COUNT = 4  # each runs a lab of its own
PARTIAL_RUN_PREFIXES = ("tests", "./tests", "-k", "-s", "--pdb", "--lf", "--co", "-h", "--help")


class Command(BaseCommand):
    help = "Run the tests, on servers of their own. Arguments go to pytest."

    def run_from_argv(self, argv: list[str]) -> None:
        if not (machine.IS_CHECKOUT and find_spec("pytest")):
            raise DeploymentError("The tests come with the source: run `./lab test` in a clone.")
        os.chdir(machine.SOURCE_DIRECTORY)
        arguments = argv[2:]
        if not any(argument.startswith(PARTIAL_RUN_PREFIXES) for argument in arguments):
            _prepare_full_run()
            process_count = min(machine.get_core_count(), MAX_PROCESS_COUNT)
            arguments = [f"--numprocesses={process_count}", "--dist=loadfile", *arguments]
        os.execv(sys.executable, [sys.executable, "-m", "pytest", *arguments])


def _prepare_full_run() -> None:
    if not shutil.which("chromium"):
        subprocess.run([sys.executable, "-m", "playwright", "install", "--only-shell", "chromium"])
    # Once here, rather than in every test process and every lab at the same time.
    print("Compiling the learners", flush=True)
    subprocess.run([sys.executable, "-c", "import agents.run; agents.run.preload_kernels()"])
