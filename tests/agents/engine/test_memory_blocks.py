"""Objects in raw memory, as compiled code and Python see them."""

from enum import Enum

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError

from agents.compiler.pointer_list import PointerListType
from agents.engine.memory_blocks import BlockTemplate, MemoryBlock
from agents.learners.marks import make_readonly
from agents.learners.struct_layout import compute_layout
from tests.support.learners import make_task


class Inner:
    def __init__(self, parent):
        self.parent, self.grid, self.z = parent, np.arange(6.0).reshape(3, 2).T, 1j


class Outer:
    def __init__(self):
        task = make_task("ring-8", "complex_q")
        self.parameters, self.setting = task.agent, task.setting
        self.name, self.mood = "text", Enum("Mood", "CALM").CALM
        self.count, self.constants, self.inner = 1, make_readonly([5, 7]), Inner(self)
        self.limit = 9

    def update_state(self):
        self.count += self.constants[-1] + self.setting.episodes
        self.inner.z *= self.parameters.alpha
        self.inner.grid[1] = np.cumsum(self.inner.grid[0])

    def rebind_array(self):
        self.inner.grid = self.inner.grid * 2


def run_compiled(function, layout, *blocks):
    addresses = np.array([block.address for block in blocks], np.uintp)
    numba.njit(function).compile((PointerListType(layout),))((addresses.ctypes.data, len(blocks)))


def test_compiled_code_and_python_share_a_block_and_reset_restores_it():
    prototype = Outer()
    template = BlockTemplate(prototype, layout := compute_layout(prototype))
    block, other = MemoryBlock(template, 0), MemoryBlock(template, 1)

    def get_state(instance):
        return instance.count, instance.inner.z, instance.inner.grid.tolist()

    before = get_state(prototype)
    run_compiled(lambda instances: instances[0].update_state(), layout, block)
    assert get_state(block.proxy) == (38, 0.25j, [[0, 2, 4], [0, 2, 6]])
    assert get_state(other.proxy) == get_state(prototype) == before
    assert (block.proxy.name, block.proxy.parameters.alpha, block.proxy.setting.episodes) == (
        "text",
        0.25,
        30,
    )
    block.reset_memory()
    assert get_state(block.proxy) == before


def test_array_attribute_cannot_be_replaced():
    prototype = Outer()
    block = MemoryBlock(BlockTemplate(prototype, layout := compute_layout(prototype)), 0)
    with pytest.raises(TypingError, match=r"Inner\.grid cannot be replaced"):
        run_compiled(lambda instances: instances[0].rebind_array(), layout, block)


def test_blocks_in_one_batch_have_independent_state():
    prototype = Outer()
    template = BlockTemplate(prototype, layout := compute_layout(prototype))
    first, second = MemoryBlock(template, 0), MemoryBlock(template, 1)
    second.proxy.count, second.proxy.inner.z, second.proxy.inner.grid[0] = 100, 4, 1

    def update_instances(instances):
        for lane in range(len(instances)):
            instances[lane].update_state()

    run_compiled(update_instances, layout, first, second)
    assert (first.proxy.count, first.proxy.inner.z) == (38, 0.25j)
    assert (second.proxy.count, second.proxy.inner.z) == (137, 1)
    assert second.proxy.inner.grid.tolist() == [[1, 1, 1], [1, 2, 3]]


def test_assignment_to_invariant_field_is_rejected():
    prototype = Outer()
    block = MemoryBlock(BlockTemplate(prototype, layout := compute_layout(prototype)), 0)

    def assign_from_outside(instances):
        instances[0].limit = 3

    with pytest.raises(TypingError, match=r"Outer\.limit can only be assigned by a method"):
        run_compiled(assign_from_outside, layout, block)
