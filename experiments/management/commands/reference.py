from typing import Any

from django.core.management.base import BaseCommand

from experiments.management.parameter_reference import render_parameter_reference


class Command(BaseCommand):
    help = "Print the reference of every parameter, as Markdown."
    requires_system_checks = []

    def handle(self, **_: Any) -> str:
        return render_parameter_reference()
