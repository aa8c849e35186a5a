"""Every analysis and backend has a rule for every primitive that needs one. A failure lists the rest."""

from contextlib import suppress

import numpy as np

from opplanner.analysis import dependence
from opplanner.analysis.ranges import registry
from opplanner.analysis.ranges.facts.axes import shared_axes
from opplanner.analysis.ranges.facts.channels import moved_ends
from opplanner.analysis.roundoff import forward, sums
from opplanner.backends.native.codegen.guards import INTEGER_TESTS
from opplanner.backends.native.codegen.vectors import EMITTED
from opplanner.backends.native.loops.reducers import COMBINERS
from opplanner.backends.reference import hazards, values
from opplanner.ir import DType, Prim, PrimKind, Var, views
from opplanner.ir.primitives import ELEMENTARY, POINTWISE, SCATTERS, SOURCES, ResultKind, of_kind
from opplanner.numerics import arrays
from opplanner.numerics.accuracy import ACCURACY
from opplanner.numerics.elementary.definitions import DEFINITIONS
from opplanner.numerics.functions import VALUES
from opplanner.ops.differentiation import rules as gradients
from opplanner.schedule.fusion import SCHEDULED
from opplanner.search import real_values

ALL = set(Prim) - of_kind(PrimKind.REGION)  # each analysis and backend walks regions by itself
STEPS = ALL - SOURCES
ON_FLOATS = {prim for prim in STEPS if any(dtype.is_float for dtype in prim.dtypes)}
ON_INTEGERS = {prim for prim in STEPS if any(dtype.is_integer for dtype in prim.dtypes)}
INTEGER_HAZARDS = {prim for prim in ON_INTEGERS if prim.risks.integer_hazards}


def for_every_dtype(table):
    return {prim for prim in Prim if all((prim, dtype) in table for dtype in prim.dtypes)}


def accepted_by(rule):
    """For a rule that is a `match`, and raises at its end."""
    x = Var(0, Prim.INPUT, (), DType.I64, (2, 2), "x", False)
    accepted = set()
    for prim in STEPS:
        with suppress(NotImplementedError):
            rule(Var(1, prim, (x, x), x.dtype, x.shape, "y", False, perm=(1, 0)))
            accepted.add(prim)
    return accepted


# Where the rules are: the primitives that need one there, and those that have one.
TABLES = {
    "ir.views.RULES": (views.MOVES, views.RULES),
    "numerics.arrays._STEPS, or numerics.elementary.definitions.DEFINITIONS": (
        POINTWISE - {Prim.CAST},
        {*arrays._STEPS, *for_every_dtype(DEFINITIONS)},
    ),
    "numerics.accuracy.ACCURACY": (ELEMENTARY, for_every_dtype(ACCURACY)),
    "backends.reference.values.RULES": (ALL - {Prim.INPUT, Prim.MATMUL}, values.RULES),
    "backends.reference.hazards.SPREAD_RULES": (
        STEPS - views.MOVES,
        {prim for prim in Prim if prim.kind in hazards.SPREAD_RULES},
    ),
    "backends.reference.hazards.FLOAT_RULES": (
        {prim for prim in ON_FLOATS if prim.risks.float_hazards},
        hazards.FLOAT_RULES,
    ),
    "backends.reference.hazards.INTEGER_RULES": (INTEGER_HAZARDS, hazards.INTEGER_RULES),
    "backends.reference.hazards.FAULT_RULES": (
        {prim for prim in Prim if prim.risks.float_faults or prim.risks.integer_faults},
        hazards.FAULT_RULES,
    ),
    "analysis.ranges.registry.RULES": (ALL, registry.RULES),
    "analysis.ranges.facts.axes.shared_axes": (STEPS, accepted_by(shared_axes)),
    "analysis.ranges.facts.channels.moved_ends": (
        views.MOVES - {Prim.CONCAT},
        accepted_by(lambda var: moved_ends(var, np.ones((2, 2)), np.min)),
    ),
    "analysis.roundoff.forward.RULES": (STEPS - {Prim.MATMUL, *SCATTERS}, {*forward.RULES, *sums.REDUCTIONS}),
    "analysis.dependence.RULES": (STEPS, dependence.RULES),
    "ops.differentiation.rules.RULES, or FLAT": (
        {prim for prim in ON_FLOATS if prim.result is not ResultKind.BOOL},
        {*gradients.RULES, *gradients.FLAT},
    ),
    "numerics.functions.VALUES, or FUNCTIONS": (POINTWISE, VALUES),
    "search.real_values._ENCLOSURES": (POINTWISE, {*real_values._ENCLOSURES, *real_values._EXACT_ON_POINTS}),
    "search.real_values.ALONG_AXIS": (
        STEPS - POINTWISE - views.MOVES - {Prim.MATMUL, *SCATTERS},
        real_values.ALONG_AXIS,
    ),
    "schedule.fusion.SCHEDULED, or schedule.instructions.WEIGHTS": (ALL, SCHEDULED),
    "backends.native.codegen.vectors.EMITTED": (POINTWISE, EMITTED),
    "backends.native.codegen.guards.INTEGER_TESTS": (POINTWISE & INTEGER_HAZARDS, INTEGER_TESTS),
    "backends.native.loops.reducers.COMBINERS": (of_kind(PrimKind.REDUCTION, PrimKind.SCAN), COMBINERS),
}


def test_no_rule_is_missing():
    missing = [
        f"{prim} has no rule in {table}"
        for prim in Prim
        for table, (needed, present) in TABLES.items()
        if prim in needed and prim not in present
    ]
    assert not missing, "\n".join(missing)
