"""Compiled objects behave like plain ones, or are rejected."""

from types import SimpleNamespace

import numba
import numpy as np
import pytest
from numba.core.errors import NumbaError, TypingError

from agents.compiler.assignments import find_aliasing_errors
from agents.compiler.jit import _format_root_cause
from agents.compiler.pointer_list import PointerListType
from agents.engine.memory_blocks import BlockTemplate, MemoryBlock
from agents.learners import registry
from agents.learners.marks import make_readonly, to_signed
from agents.learners.struct_layout import compute_layout
from agents.learners.vectors import load_vector
from tests.support.learners import make_task


def not_inline(value):
    return value


class Counter:
    def __init__(self):
        self.count = 0

    @staticmethod
    def increment(counter):
        counter.count += 1


class Example:
    BONUS = 0.25

    def __init__(self):
        self.counter, self.total, self.integer = Counter(), 0.0, 0
        self.values, self.history = np.ones(3), []
        self.prior = make_readonly(self.values)

    @property
    def doubled(self):
        return 2 * self.counter.count

    def update_state(self):
        self.counter.increment(self.counter)
        self.total, self.integer = self.doubled + self.BONUS, int(self.BONUS * 10)
        self.values[:] *= 0.5

    def read_around_a_change(self):
        values = self.prior if self.integer else self.values
        before = load_vector(values, 0, 2)
        self.values[0] += 1
        self.total = (load_vector(values, 0, 2) - before)[0]

    def return_nothing(self):
        self.integer = to_signed(None)

    def lose_a_fraction(self):
        self.integer += 0.5

    def rebind_array(self):
        self.values *= 0.5

    def assign_new_attribute(self):
        self.new_attribute = 1

    def change_a_constant(self):
        self.BONUS = 1.0

    def append_history(self):
        self.history.append(1)

    def call_plain_function(self):
        self.total = not_inline(1.0)


def run_compiled(method, *counts):
    prototype = type("Example", (Example,), {"run": method})()
    template = BlockTemplate(prototype, layout := compute_layout(prototype))
    blocks = [MemoryBlock(template, index) for index in range(len(counts))]
    for block, count in zip(blocks, counts, strict=True):
        block.proxy.counter.count = count

    def run_instances(instances):
        for lane in range(len(instances)):
            instances[lane].run()

    addresses = np.array([block.address for block in blocks], np.uintp)
    numba.njit(run_instances).compile((PointerListType(layout, method.__name__),))(
        (addresses.ctypes.data, len(blocks))
    )
    return [block.proxy for block in blocks]


def test_properties_static_methods_and_constants_are_compiled():
    first, second = run_compiled(Example.update_state, 0, 10)
    assert (first.total, second.total, second.integer) == (2.25, 22.25, 2)
    assert second.values.tolist() == [0.5] * 3


def test_write_is_visible_through_variable_that_may_hold_readonly_array():
    assert run_compiled(Example.read_around_a_change, 0)[0].total == 1


def test_missing_return_value_is_reported():
    with pytest.raises(NumbaError) as raised:
        run_compiled(Example.return_nothing, 0)
    assert "Does `act` return?" in _format_root_cause(raised.value)


def test_classes_with_same_name_run_their_own_code():
    def add_one(self):
        self.total += 1

    def add_two(self):
        self.total += 2

    assert [run_compiled(method, 0)[0].total for method in (add_one, add_two)] == [1, 2]


@pytest.mark.parametrize(
    ("method", "expected_message"),
    [
        (Example.lose_a_fraction, "Example.integer starts as a whole number"),
        (Example.rebind_array, "as in `values[:] = …`"),
        (Example.assign_new_attribute, "cannot see Example.new_attribute: `__init__` must set it"),
        (Example.change_a_constant, "Example.BONUS cannot be assigned"),
        (Example.append_history, "cannot see Example.history"),
        (Example.call_plain_function, "cannot use `not_inline`"),
    ],
)
def test_compile_error_names_attribute_and_line(method, expected_message):
    with pytest.raises(TypingError) as raised:
        run_compiled(method, 0)
    cause = _format_root_cause(raised.value)
    assert expected_message in cause
    assert cause.endswith(f"(test_structs.py, line {method.__code__.co_firstlineno + 1})")


@pytest.mark.parametrize(
    ("name", "value", "expected_message"),
    [
        ("same", lambda instance: instance.values, "self.values and self.same share memory"),
        ("view", lambda instance: instance.values[1:], "self.values and self.view share memory"),
        ("policy", lambda instance: SimpleNamespace(q=instance.values), "and self.policy.q share"),
        ("again", lambda instance: instance.counter, "self.counter and self.again share memory"),
        ("update_state", lambda instance: instance.rebind_array, "cannot see self.update_state"),
        ("BONUS", lambda instance: None, "cannot see self.BONUS"),
    ],
)
def test_aliasing_error_is_detected(name, value, expected_message):
    instance = Example()
    setattr(instance, name, value(instance))
    (error,) = find_aliasing_errors(instance, compute_layout(instance))
    assert expected_message in error


def test_immutable_values_may_be_aliased():
    instance, task = Example(), make_task("ring-8", "complex_q")
    constant = {"table": make_readonly([1, 2]), "parameters": task.agent, "setting": task.setting}
    instance.first, instance.second = SimpleNamespace(**constant), SimpleNamespace(**constant)
    assert not list(find_aliasing_errors(instance, compute_layout(instance)))


@pytest.mark.parametrize("learner_class", registry.BUILTIN_LEARNERS)
def test_plugin_can_extend_any_builtin_learner(learner_class):
    learner = make_task("ring-8", learner_class.Parameters().algorithm).create_learner()
    assert not list(find_aliasing_errors(learner, compute_layout(learner)))
