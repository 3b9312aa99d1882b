from argparse import ArgumentParser
from contextlib import closing
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from agents.conformance.runner import ConformanceRunner
from agents.errors import SpecError
from agents.learners import get_algorithms, parse_agent
from agents.learners.plugins.discovery import ENTRY_POINT_GROUP
from agents.learners.registry import get_broken_plugins
from agents.text_input import parse_json


class Command(BaseCommand):
    help = "Check that plug-in learners are reproducible and stay within bounds."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("names", nargs="*", help="the learners; by default every plug-in")
        parser.add_argument(
            "--parameters", default="{}", help="""others than the defaults, as '{"alpha": 1}'"""
        )

    def handle(self, *, names: list[str], parameters: str, **_: Any) -> None:
        try:
            overrides = {**parse_json(parameters)}
        except ValueError, TypeError:
            raise CommandError("""--parameters takes a JSON object: '{"alpha": 1}'""") from None
        broken_plugins = [] if names else get_broken_plugins()
        names = names or [
            name for name, algorithm in get_algorithms().items() if algorithm.is_plugin
        ]
        if not names and not broken_plugins:
            raise CommandError(
                f"No package here has an entry point in the group {ENTRY_POINT_GROUP}."
            )
        for plugin in broken_plugins:
            self.stdout.write(
                f"{plugin.name} ({plugin.source})\n  FAILED  loading: {plugin.reason}"
            )
        with closing(ConformanceRunner()) as runner:
            failed_names = [
                name
                for name in names
                if not self._check_learner(runner, overrides | {"algorithm": name})
            ]
        if failed_names := [*(plugin.name for plugin in broken_plugins), *failed_names]:
            raise CommandError(f"Not conforming: {', '.join(failed_names)}")

    def _check_learner(self, runner: ConformanceRunner, agent: dict[str, Any]) -> bool:
        try:
            algorithm = get_algorithms()[parse_agent(agent).algorithm]
        except SpecError as error:
            self.stdout.write(f"{agent['algorithm']}\n  FAILED  {error}")
            return False
        self.stdout.write(f"{algorithm.name} ({algorithm.source}), revision {algorithm.revision}")
        passed = True
        for check, failure in runner.run_checks(agent):
            self.stdout.write(f"  FAILED  {check}: {failure}" if failure else f"  ok      {check}")
            passed = passed and not failure
        return passed
