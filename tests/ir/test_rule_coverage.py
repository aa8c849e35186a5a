"""Every analysis and backend has a rule for every primitive that needs one. A failure lists the rest."""

from opplanner.analysis import dependence
from opplanner.analysis.ranges import interpreter
from opplanner.analysis.roundoff import forward, sums
from opplanner.backends.reference import hazards, values
from opplanner.ir import Prim, views
from opplanner.ir.primitives import ELEMENTARY, POINTWISE, SOURCES, Result
from opplanner.numerics import arrays
from opplanner.numerics.accuracy import ACCURACY
from opplanner.numerics.elementary.definitions import DEFINITIONS
from opplanner.ops.differentiation import rules as gradients
from opplanner.search import real_values

ALL = set(Prim)
STEPS = ALL - SOURCES
ON_FLOATS = {prim for prim in STEPS if any(dtype.is_float for dtype in prim.dtypes)}
ON_INTEGERS = {prim for prim in STEPS if any(dtype.is_integer for dtype in prim.dtypes)}


def for_every_dtype(table):
    return {prim for prim in Prim if all((prim, dtype) in table for dtype in prim.dtypes)}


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
    "backends.reference.hazards.INTEGER_RULES": (
        {prim for prim in ON_INTEGERS if prim.risks.integer_hazards},
        hazards.INTEGER_RULES,
    ),
    "backends.reference.hazards.FAULT_RULES": (
        {prim for prim in Prim if prim.risks.float_faults or prim.risks.integer_faults},
        hazards.FAULT_RULES,
    ),
    "analysis.ranges.interpreter.RULES": (ALL, interpreter.RULES),
    "analysis.roundoff.forward.RULES": (STEPS - {Prim.MATMUL}, {*forward.RULES, *sums.REDUCTIONS}),
    "analysis.dependence.RULES": (STEPS, dependence.RULES),
    "ops.differentiation.rules.RULES, or FLAT": (
        {prim for prim in ON_FLOATS if prim.result is not Result.BOOL},
        {*gradients.RULES, *gradients.FLAT},
    ),
    "search.real_values._CENTERS": (POINTWISE, real_values._CENTERS),
}


def test_no_rule_is_missing():
    missing = [
        f"{prim} has no rule in {table}"
        for prim in Prim
        for table, (needed, present) in TABLES.items()
        if prim in needed and prim not in present
    ]
    assert not missing, "\n".join(missing)
