"""Builds a `Program` straight from tensors, without operators."""

from itertools import count

import numpy as np

from opplanner.claims.evaluation import condition_of
from opplanner.claims.syntax import parse
from opplanner.ir import Builder, Check, DType, Prim, Program, Range, Role, Tensor, var_of
from opplanner.ir.program import needed_for
from opplanner.shapes import Bounds, symbol


class Sketch:
    def __init__(self, **dims):
        self.builder = Builder(Bounds(dims))
        self.dims = dims
        self.inputs, self.ranges = {}, {}
        self._nodes = count()

    def node(self):
        """Start a new node, so that what can go wrong is not shared with the steps before."""
        self.builder.node = f"n{next(self._nodes)}"

    def input(self, name, shape, lo=None, hi=None, dtype=DType.F32, finite=True):
        shape = tuple(symbol(size) if isinstance(size, str) else size for size in shape)
        self.inputs[name] = Tensor(self.builder, self.builder.emit(Prim.INPUT, (), dtype, shape, name=name))
        ends = dtype.lowest if lo is None else lo, dtype.highest if hi is None else hi
        self.ranges[name] = Range(
            *((float(dtype.numpy.type(x)) for x in ends) if dtype.is_float else ends), finite
        )
        return self.inputs[name]

    def constant(self, array, dtype=DType.F32):
        return Tensor(self.builder, self.builder.constant(np.asarray(array, dtype.numpy)))

    def check(self, role, condition, **names):
        """`condition` is a bool tensor, or an expression over the inputs and `names`."""
        if isinstance(condition, str):
            var, subject = condition_of(parse(condition), self.inputs | names, self.builder)
        else:
            var, subject = var_of(condition), None
        self.builder.checks.append(
            Check(role, str(role), self.builder.node, var, str(role), "Mend it.", subject)
        )

    def assume(self, condition, **names):
        self.check(Role.ASSUMPTION, condition, **names)

    def claim(self, condition, **names):
        self.check(Role.CLAIM, condition, **names)

    def program(self, *results):
        outputs = {f"y{number or ''}": var_of(x) for number, x in enumerate(results)}
        inputs = {name: var_of(x) for name, x in self.inputs.items()}
        checks = tuple(self.builder.checks)
        checked = [x for check in checks for x in (check.condition, check.subject) if hasattr(x, "prim")]
        variables = needed_for([*outputs.values(), *inputs.values(), *checked])
        return Program(
            variables, inputs, outputs, self.ranges, self.builder.bounds, checks, values=outputs | inputs
        )
