import os

import pytest

from tests.faults.faults import FAULTS
from tests.faults.injector import FaultInjector
from tests.support.lab import Lab


@pytest.mark.parametrize(
    "count",
    [len(FAULTS), pytest.param(200, marks=[pytest.mark.slow, pytest.mark.timeout(3600)])],
    ids=["each once", "two hundred"],
)
def test_no_fault_loses_or_changes_a_result(tmp_path, count):
    with Lab(tmp_path / "home") as lab:
        injector = FaultInjector(lab, seed=int(os.environ.get("ARGAND_FAULT_SEED", 0)))
        faults = [FAULTS[index % len(FAULTS)] for index in range(count)]
        injector.rng.shuffle(faults)
        for fault in faults:
            injector.inject_fault(fault)
        injector.check_results()
        print(injector.format_report())
