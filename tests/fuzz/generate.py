"""Draws a case from a seed. To fuzz another key of the spec, add a function to `_SPEC_KEYS`."""

import itertools
import random
from dataclasses import replace

import numpy as np
from fuzz import values
from fuzz.case import Case, Input, Node
from fuzz.claims import KINDS, draw_condition, may_be_refused
from fuzz.forms import fits_onnx
from fuzz.own_operators import operator_called
from fuzz.steps import steps_for

import opplanner as op

_DTYPES = [*values.NUMPY, *["f32"] * 7, *["f64"] * 4, "f16", "i64", "i64", "u64"]
_SHAPES = [("batch", 2), ("batch", 3), ("batch", 4), ("batch",), (3,), (1,), (2, 3), ("batch", "seq"), ()]


class Draft:
    """A case as it grows. A twin in the builder tells the types, and refuses ill-typed steps."""

    def __init__(self, rng):
        self.rng, self.case, self.twin = rng, Case(), op.Graph()
        self.values, self.numbers = [], itertools.count()
        self.given = {}  # inputs that hold a shape, and so have one sensible value

    def input(self, dtype, shape, ends, scale=1):
        name = f"x{len(self.case.inputs)}"
        self.case.inputs[name] = Input(dtype, tuple(shape), ends, scale)
        self.values.append(self.twin.input(name, dtype, shape, scale=scale))
        return self.values[-1]

    def any_input(self, dtype, shape, scale=1):
        return self.input(dtype, shape, values.declared_range(self.rng, dtype), scale)

    def constant(self, array):
        name = f"c{len(self.case.constants)}"
        self.case.constants[name] = array
        return self.twin.constant(name, array)

    def weights(self, dtype, shape):
        return self.constant(values.weights(self.rng, dtype, shape))

    def indices(self, numbers):
        return self.constant(np.array(numbers, np.int64))

    def partner(self, x):
        """A second operand for x: an earlier value, a new input or a constant."""
        style, last = self.rng.random(), [size for size in x.shape[-1:] if isinstance(size, int)]
        if style < 0.3:
            return self.rng.choice([v for v in self.values if (v.dtype, v.scale) == (x.dtype, x.scale)])
        if style < 0.5 or x.scale != 1:
            return self.any_input(x.dtype, last, x.scale)
        return self.weights(x.dtype, self.rng.choice([(), last]))

    def other_batch(self, x):
        return self.any_input(x.dtype, ["n", *(size for size in x.shape[1:] if isinstance(size, int))])

    def add(self, operator, *operands, **attributes):
        name = f"v{next(self.numbers)}"
        y = operator_called(operator)(*operands, **attributes, name=name)
        self.case.nodes[name] = Node(operator, tuple(x.name for x in operands), attributes, y.dtype, y.scale)
        self.values.append(y)
        return y

    def reshape_at_run_time(self, x, shape):
        """`shape` must leave x as it is, which is how the twin keeps its types."""
        sizes = self.input("i64", (len(shape),), (-1, max(shape)))
        self.values.pop()
        self.given[sizes.name] = np.array(shape)
        y = self.add("identity", x)
        self.case.nodes[y.name] = replace(self.case.nodes[y.name], op="reshape", inputs=(x.name, sizes.name))
        return y


def _graph(rng):
    draft, dtype = Draft(rng), rng.choice(_DTYPES)
    scale = rng.choice([1, 1, 10, 1000, 10**6]) if dtype == "i64" else 1
    x = draft.any_input(dtype, rng.choice(_SHAPES), scale)
    steps = rng.choice([1, 1, 2, 2, 3, 4, 6])
    for _ in range(200):
        try:
            y = rng.choice(steps_for(x))(draft, rng, x)
        except op.Error:
            continue
        if y is not None:
            x, steps = y, steps - 1
        if not steps:
            break
    return draft.case.ending_at(x.name), draft.given


def _sizes(case):
    return sorted({size for x in case.inputs.values() for size in x.shape if isinstance(size, str)})


def _trial(rng, case, given, stray):
    """Inputs within their ranges. With `stray`, one element is put just outside."""
    sizes = {name: rng.randint(1, 4) for name in _sizes(case)}
    if "batch" in sizes and rng.random() < 0.9:
        sizes["n"] = sizes["batch"]
    trial = {
        name: values.array_within(rng, x.dtype, [sizes.get(size, size) for size in x.shape], x.range)
        for name, x in case.inputs.items()
    }
    name, side = rng.choice([*case.inputs]), rng.randrange(2)
    source = case.inputs[name]
    if stray and trial[name].size:
        beyond = values.neighbour(
            values.ends_of(source.dtype, source.range)[side], source.dtype, 2 * side - 1
        )
        trial[name].flat[0] = values.stored(beyond, source.dtype)
    return trial | {name: x for name, x in given.items() if name in trial}


def _dims(rng, case):
    return {name: (1, rng.choice([3, 4, 4, 512, 2**31])) for name in _sizes(case) if rng.random() < 0.7}


def _assume(rng, case):
    tie = "n == batch" if {"n", "batch"} <= {*_sizes(case)} and rng.random() < 0.7 else None
    bound = draw_condition(rng, case, rng.choice([*case.inputs])) if rng.random() < 0.15 else None
    return [text for text in (tie, bound) if text and not may_be_refused(text)]


def _require(rng, case):
    kinds = rng.choices(KINDS, [kind.weight for kind in KINDS], k=rng.choice([0, 1, 1, 1, 2]))
    return list(dict.fromkeys(text for kind in kinds if (text := kind.draw(rng, case))))


def _precision(rng, case):
    dtypes = {x.dtype for x in (*case.inputs.values(), *case.nodes.values())}
    return rng.choice([None, None, None, "f16", "bf16"]) if dtypes & values.FLOATS.keys() else None


def _keep_f32(rng, case):
    return [name for name in case.nodes if "precision" in case.spec and rng.random() < 0.15]


def _waive(rng, case):
    late = [
        name for name, node in case.nodes.items() if node.op == "reshape" and node.inputs[1] in case.inputs
    ]
    return {f"run-time-shape@{name}": "the shape is given" for name in late if rng.random() < 0.5}


_SPEC_KEYS = {
    "dims": _dims,
    "assume": _assume,
    "require": _require,
    "precision": _precision,
    "keep_f32": _keep_f32,
    "waive": _waive,
}


@np.errstate(all="ignore")
def case_for(seed):
    rng = random.Random(seed)
    case, given = _graph(rng)
    case = replace(
        case, trials=tuple(_trial(rng, case, given, stray) for stray in (False, False, False, True))
    )
    for key, draw in _SPEC_KEYS.items():
        if drawn := draw(rng, case):
            case.spec[key] = drawn
    form = rng.choice(["builder", "builder", "yaml", "onnx" if fits_onnx(case) else "builder"])
    if form == "onnx" or rng.random() < 0.2:
        case.spec["ranges"] = {name: x.range for name, x in case.inputs.items() if x.range}
        case.inputs.update({name: replace(x, range=None) for name, x in case.inputs.items()})
    (effort,) = rng.choices(["plan", "report", "search"], [50, 50, 0.3])
    return replace(case, form=form, as_lists=rng.random() < 0.25, effort=effort)
