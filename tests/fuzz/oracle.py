"""A case in real arithmetic, by the operators' oracles: integers as Python's, and reals as long doubles."""

import math
import warnings

import numpy as np
from fuzz.own_operators import operator_called
from fuzz.values import FLOATS, ends_of

REAL = np.longdouble
_THROUGH_F64 = {"erf", "gelu"}


class Undefined(Exception):
    """There is no real result, as after a bad index or an integer division by zero."""


def exactly(array, scale=1):
    if array.dtype.kind in "bO" or array.dtype == REAL:
        return array
    if array.dtype.kind in "iu":
        return array.astype(object) if scale == 1 else array.astype(REAL) / scale
    return array.astype(np.float64).astype(REAL)


def _each(function, x, kind):
    return np.array([function(element) for element in x.flat], kind).reshape(x.shape)


def _cast(x, to):
    if to == "bool":
        return x != 0
    return _each(REAL, x, REAL) if to in FLOATS else _each(int, x, object)


def _arange(start, limit, step):
    if start.dtype == object:
        return np.array(range(start.item(), limit.item(), step.item()), object)
    return start + step * np.arange(max(math.ceil((float(limit) - float(start)) / float(step)), 0))


def _gather(x, indices, axis):
    return np.take(x, indices.astype(np.int64), axis)


# Where the shipped oracle would go through a machine type.
_WIDER = {"cast": _cast, "arange": _arange, "gather": _gather}


def _apply(node, operands):
    if node.op in _WIDER:
        return _WIDER[node.op](*operands, **node.attributes)
    operator = operator_called(node.op)
    if node.op in _THROUGH_F64:
        operands = [x.astype(np.float64) for x in operands]
    with warnings.catch_warnings(action="ignore"):  # of empty means
        return operator.invoke(operator.oracle, operands, operator.check_attributes(node.attributes))


def real_result(case, trial, noise=None):
    """y in real units. `noise` is a generator that disturbs each step by the oracle's own rounding."""

    def disturbed(x, op):
        if noise is None or x.dtype != REAL:
            return x
        spacing = np.finfo(np.float64 if op in _THROUGH_F64 else REAL)
        by = noise.uniform(-8, 8, (2, *x.shape)).astype(REAL)
        return np.asarray(x + x * by[0] * spacing.eps + by[1] * spacing.tiny)

    values = {name: exactly(x, case.inputs[name].scale) for name, x in trial.items()}
    values |= {name: exactly(x) for name, x in case.constants.items()}
    for name, node in case.nodes.items():
        operands = [values[x] if node.op == "arange" else disturbed(values[x], None) for x in node.inputs]
        try:
            result = _apply(node, operands)
            if node.dtype in FLOATS or node.scale != 1:
                values[name] = disturbed(np.asarray(result, REAL), node.op)
            elif node.dtype == "bool":
                values[name] = np.asarray(result, bool)
            else:
                values[name] = _each(int, np.asarray(result, object), object)
        except (ArithmeticError, IndexError, ValueError) as problem:
            raise Undefined from problem
    return values[case.result]


def error_beyond(bound, case, trial, y):
    """The error of y if it surely exceeds `bound`, for all that the oracle rounds too. Otherwise None."""
    try:
        real = real_result(case, trial)
        if real.shape != y.shape:
            return None if any(node.op == "arange" for node in case.nodes.values()) else math.inf
        error = _distance(exactly(y, case.scale), real)
        if not (error > bound).any():
            return None
        noise = np.random.default_rng(0)
        doubt = np.max([_distance(real_result(case, trial, noise), real) for _ in range(16)], axis=0)
    except Undefined:
        return None
    sure = error > bound + 4 * doubt
    return float(error[sure].max()) if sure.any() else None


def _distance(a, b):
    a, b = np.atleast_1d(a, b)
    return (a != b).astype(REAL) if a.dtype == bool else _each(REAL, abs(a - b), REAL)


def sizes_of(case, trial):
    shapes = (zip(source.shape, trial[name].shape, strict=True) for name, source in case.inputs.items())
    return {size: length for shape in shapes for size, length in shape if isinstance(size, str)}


def evaluate(expression, case, arrays):
    """Python itself reads the expression, in stored units."""
    names = {name: exactly(x) for name, x in arrays.items()} | sizes_of(case, arrays)
    return eval(expression, {"sum": np.sum, "max": np.max, "min": np.min}, names)


def holds(condition, case, arrays):
    return bool(np.all(evaluate(condition, case, arrays)))


def in_domain(case, trial):
    for name, source in case.inputs.items():
        lo, hi = ends_of(source.dtype, case.range_of(name))
        if not all(lo <= x <= hi for x in exactly(trial[name]).flat):
            return False
    sizes = sizes_of(case, trial)
    return all(lo <= sizes[name] <= hi for name, (lo, hi) in case.spec.get("dims", {}).items()) and all(
        holds(condition, case, trial) for condition in case.spec.get("assume", ())
    )
