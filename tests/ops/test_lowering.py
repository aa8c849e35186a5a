"""What operators lower to, as text."""

from inspect import cleandoc

import opplanner as op
from opplanner import ops
from opplanner.ir.text import program_text
from opplanner.planner.programs import program_of


def lowered(build, **inputs):
    graph = op.Graph()
    graph.output("y", build(*(graph.input(name, *declared) for name, declared in inputs.items())))
    return program_of(graph)


def assert_text(program, expected):
    assert program_text(program) == cleandoc(expected)


def test_half_floats_are_computed_in_f32():
    program = lowered(lambda x: ops.add(x, x, name="twice"), x=("f16", ["n"]))
    assert_text(
        program,
        """
        %0: f16[n] = input(x) @x
        %1: f32[n] = cast(%0) @twice
        %2: f32[n] = add(%1, %1) @twice
        %3: f16[n] = cast(%2) @twice
        output y = %3
        """,
    )
    _, wide, total, narrow = program.vars
    assert [program.consumers[var] for var in program.vars] == [[wide], [total, total], [narrow], []]


def test_floats_are_summed_in_f64():
    assert_text(
        lowered(lambda x: ops.reduce_sum(x, axes=[1], keepdims=False, name="total"), x=("f32", ["n", 4])),
        """
        %0: f32[n, 4] = input(x) @x
        %1: f64[n, 4] = cast(%0) @total
        %2: f64[n, 1] = reduce_sum(%1, axis=1) @total
        %3: f32[n, 1] = cast(%2) @total
        %4: f32[n] = reshape(%3) @total
        output y = %4
        """,
    )


def test_sizes_that_may_differ_become_a_requirement():
    assert_text(
        lowered(lambda a, b: ops.matmul(a, b, name="product"), a=("f32", ["n", "k"]), b=("f32", ["m"])),
        """
        %0: f32[n, k] = input(a) @a
        %1: f32[m] = input(b) @b
        %2: f32[m, 1] = reshape(%1) @product
        %3: f32[k, 1] = slice(%2, axis=0) @product
        %4: f32[n, 1] = matmul(%0, %3) @product
        %5: f32[n] = reshape(%4) @product
        requirement shape-mismatch: Shapes [n, k] and [m] must agree on the inner size @product
        output y = %5
        """,
    )


def test_views_that_undo_each_other_leave_nothing():
    assert_text(
        lowered(lambda x: ops.transpose(ops.transpose(x)), x=("f32", ["n", 4])),
        """
        %0: f32[n, 4] = input(x) @x
        output y = %0
        """,
    )


def test_arithmetic_on_a_shape_is_folded_and_stays_symbolic():
    assert_text(
        lowered(lambda x: ops.multiply(ops.shape_of(x), 2, name="twice"), x=("f32", ["n", 4])),
        """
        %0: f32[n, 4] = input(x) @x
        %1: i64[2] = sizes(2*n, 8) @twice
        output y = %1
        """,
    )


def test_a_gather_indexes_the_first_axis_with_i64():
    assert_text(
        lowered(lambda t, i: ops.gather(t, i, axis=1, name="pick"), t=("f32", [3, 4]), i=("i32", ["n"])),
        """
        %0: f32[3, 4] = input(t) @t
        %1: i32[n] = input(i) @i
        %2: f32[4, 3] = transpose(%0, perm=[1, 0]) @pick
        %3: i64[n] = cast(%1) @pick
        %4: f32[n, 3] = gather(%2, %3) @pick
        %5: f32[3, n] = transpose(%4, perm=[1, 0]) @pick
        output y = %5
        """,
    )


def test_softmax_excuses_only_the_overflow_of_its_shift():
    lines = program_text(lowered(lambda x: ops.softmax(x, name="p"), x=("f32", ["n"]))).splitlines()
    assert lines[1:4] == [
        "%1: f32[1] = reduce_max(%0, axis=0) @p",
        "%2: f32[n] = broadcast(%1) @p",
        "%3: f32[n] = sub(%0, %2) excusing float-overflow @p",
    ]
