"""The steps that sort and scatter. Nothing is fused into them."""

from opplanner.ir import Prim
from opplanner.ir.primitives import ORDERING
from opplanner.schedule.dataflow import Dataflow
from opplanner.schedule.instructions import Op
from opplanner.schedule.steps import Kind, OrderingStep, Step
from opplanner.schedule.views import View, around_axis


def ordering_steps(flow: Dataflow) -> list[Step]:
    steps: list[Step] = []
    for var in flow.vars:
        if var.prim in ORDERING:
            kind = Kind.SORT if var.prim is Prim.ARGSORT else Kind.SCATTER
            result = View.of(var).reshape(around_axis(var.shape, var.axis))
            assert result is not None
            guarded = any(test.op is Op.TEST_HAZARD for test in flow.tests.get(var, ()))
            steps.append(OrderingStep(kind, (var,), flow.reads(var), (result,), var.prim, guarded))
    return steps
