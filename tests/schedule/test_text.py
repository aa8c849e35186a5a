"""Whole schedules, as a backend gets them."""

from dataclasses import fields, is_dataclass
from textwrap import dedent

import numpy as np
import pytest
from testkit.fusion import RandomProgram, Sketch, all_guards
from testkit.matmul import CASES, program_of

from opplanner.backends.native.codegen.target import host_target
from opplanner.backends.native.kernels import launches_of
from opplanner.backends.native.launch import Machine
from opplanner.ir import Range, Var, sliced
from opplanner.schedule import Guards, schedule_of
from opplanner.schedule.text import schedule_text
from opplanner.shapes import Sym


def softmax(x):
    weights = (x - x.max(-1)).exp()
    return weights / weights.sum(-1)


def assert_schedule(build, text, checked=False):
    sketch = Sketch(a=(1, 99))
    program = sketch.program(build(sketch.input("f32", ["a", 8], Range(-1.0, 1.0))))
    schedule = schedule_of(program, all_guards(program) if checked else Guards())
    assert schedule_text(schedule) == dedent(text).strip()


def test_a_softmax_and_its_guards_are_one_kernel():
    text = """
        0: rows outer=[a] along=[8]
          r0: f32 = load %x0[8, 1]
          r1: f32 = reduce_max r0
          r2: f32 = sub r0, r1
          r3: f32 = exp_nonpositive r2
          r4: f64 = cast r3
          r5: f64 = reduce_sum r4
          r6: f32 = cast r5
          r7: f32 = div r3, r6
          test_finite r2
          test_finite r6
          test_finite r7
          test_range r0, -1.0..1.0
          store r7, %0[8, 1]
        return %0
    """
    assert_schedule(softmax, text, checked=True)


def test_a_column_sum_has_a_buffer_for_the_states_of_its_tiles():
    text = """
        buffer %0: f64[8*(a // 4096) + 120*(a // 4096)*(a // 512) + 120*(a // 512) + 8] live 0..1
        0: columns along=[a] inner=[8]
          r0: f32 = load %x0[8, 1]
          r1: f32 = mul r0, r0
          r2: f64 = cast r1
          r3: f64 = reduce_sum r2, %0[0, 1]
        1: pointwise outer=[8]
          r0: f64 = load %0[1]
          r1: f32 = cast r0
          r2: f32 = canonical r1
          store r2, %1[1]
        return %1
    """
    assert_schedule(lambda x: (x * x).sum(0), text)


def test_pointwise_work_is_the_epilogue_of_a_product():
    text = """
        0: matmul batch=1 m=a k=8 n=3
          r0: f32 = load %x0[1 | a:8 | 8:1] @ %0<constant>[1 | 8:3 | 3:1]
          r1: f32 = number 1.0
          r2: f32 = add r0, r1
          r3: f32 = tanh r2
          test_finite r2
          r5: f32 = canonical r3
          store r5, %1[1 | a:3 | 3:1]
        1: pointwise outer=[8*a]
          r0: f32 = load %x0[1]
          test_range r0, -1.0..1.0
        return %1
    """
    assert_schedule(lambda x: (x @ x.constant(np.ones((8, 3))) + 1).tanh(), text, checked=True)


def test_attention_stores_no_scores():
    text = """
        0: attention batch=1 m=a k=8 n=a width=8
          r0: f32 = load %x0[1 | a:8 | 8:1] @ %x0[1 | 8:1 | a:8]
          r1: f32 = reduce_max r0
          r2: f32 = sub r0, r1
          r3: f32 = exp_nonpositive r2
          r4: f64 = cast r3
          r5: f64 = reduce_sum r4
          r6: f32 = cast r5
          r7: f32 = div r3, r6
          store r7, weights
          r0: f32 = load weights @ %x0[1 | a:8 | 8:1]
          r1: f32 = canonical r0
          store r1, %0[1 | a:8 | 8:1]
        return %0
    """
    assert_schedule(lambda x: softmax(x @ x.transpose([1, 0])) @ x, text)


def test_a_slice_is_strides_and_constants_are_folded():
    text = """
        setup
          0: pointwise outer=[4]
            r0: f32 = load %0<constant>[1]
            r1: f32 = sqrt r0
            r2: f32 = canonical r1
            store r2, %1[1]
          return %1
          as %1
        0: pointwise outer=[a, 4]
          r0: f32 = load %x0[8, -2]+7
          r1: f32 = load %1[0, 1]
          r2: f32 = mul r0, r1
          r3: f32 = canonical r2
          store r3, %2[4, 1]
        return %2
    """
    assert_schedule(lambda x: sliced(x, 1, 7, 4, -2) * x.constant(np.arange(4)).sqrt(), text)


def leaves(x):
    if is_dataclass(x) and not isinstance(x, Var | Sym):
        x = [getattr(x, field.name) for field in fields(x)]
    return [leaf for part in x for leaf in leaves(part)] if isinstance(x, tuple | list) else [x]


@pytest.mark.parametrize("case", [*CASES, *range(12)])
def test_schedules_and_launches_hold_no_functions(case):
    program = RandomProgram(case).program if isinstance(case, int) else program_of(case)
    schedule = schedule_of(program, all_guards(program))
    machine = Machine(host_target(), 2, lambda view: None)
    launches = [launches_of(step, machine) for step in schedule.steps]
    assert not list(filter(callable, leaves([schedule, launches])))
    assert all(
        f"{number}: {step.kind} " in schedule_text(schedule) for number, step in enumerate(schedule.steps)
    )
