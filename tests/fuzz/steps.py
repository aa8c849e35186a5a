"""The ways to extend a graph from a value x. To fuzz another operator, name it in a step or add one.

A step need not be well typed: what the builder refuses is drawn again.
"""

from fuzz.values import FLOATS, INTEGERS, NUMPY, array_of, number, stored

STEPS = {"float": [], "integer": [], "bool": [], "scaled": []}
_NUMBERS, _ALL = "float integer", "float integer bool scaled"
# Exact in f32 or beyond its range, so that an attribute's stored value is not in doubt.
_FACTORS = (1.0, 0.5, -2.0, 3.0, 1 + 2.0**-12, 2.0**-30, 2.0**17, 2.0**100, 2.0**130)


def _step(kinds, weight=1):
    def register(step):
        for kind in kinds.split():
            STEPS[kind] += [step] * weight
        return step

    return register


def _plain(kinds, names, operands=1, weight=1):
    @_step(kinds, weight)
    def step(draft, rng, x):
        others = [draft.partner(x) for _ in range(operands - 1)]
        return draft.add(rng.choice(names.split()), *rng.sample([x, *others], operands))


_plain("float", "exp log sqrt tanh sigmoid erf gelu softplus sin cos reciprocal floor ceil round", weight=3)
_plain("float integer scaled", "negate abs relu identity", weight=2)
_plain("float integer scaled", "sum_all max_all")
_plain("float", "mean_all is_nan")
_plain(_NUMBERS, "sign")
_plain(_NUMBERS, "add subtract multiply divide add multiply minimum maximum remainder", 2, weight=7)
_plain(_NUMBERS, "less less_equal greater equal", 2)
_plain("bool", "logical_and logical_or logical_xor", 2)
_plain("bool", "logical_not")
_plain("scaled", "tanh sigmoid own_false_exact", weight=3)
_plain("scaled", "add subtract multiply maximum", 2, weight=2)
_plain("float", "own_squash own_hard_tanh own_root own_false_exact", weight=2)
_plain(_NUMBERS, "own_false_fact")


def _axis(rng, x):
    return rng.randrange(len(x.shape)) if x.shape else 0


@_step(_ALL, 3)
def cast(draft, rng, x):
    return draft.add("cast", x, to=rng.choice([*FLOATS] * 3 + ([*NUMPY] if x.scale == 1 else [])))


@_step("float")
def gain(draft, rng, x):
    return draft.add("own_gain", x, factor=rng.choice(_FACTORS))


@_step(_NUMBERS)
def clip(draft, rng, x):
    return draft.add("clip", x, draft.weights(x.dtype, ()), draft.weights(x.dtype, ()))


@_step("float")
def power(draft, rng, x):
    return draft.add("power", x, draft.constant(array_of(rng.choice([0, 1, 2, 3, -1, 0.5]), x.dtype, ())))


@_step(_NUMBERS, 2)
def reduction(draft, rng, x):
    names = ["sum", "max", "min", "prod", "l1", "sum_square"]
    names += ["mean", "mean", "l2", "log_sum_exp", "variance"] * (x.dtype in FLOATS)
    return draft.add(f"reduce_{rng.choice(names)}", x, axes=[_axis(rng, x)], keepdims=rng.random() < 0.7)


@_step("float", 3)
def normalization(draft, rng, x):
    name = rng.choice(["softmax", "log_softmax", "layer_norm", "rms_norm", "l2_normalize"])
    floor = {} if "softmax" in name else {"epsilon": rng.choice([2.0**-17, 2.0**-40, 1.0])}
    return draft.add(name, x, axis=_axis(rng, x), **floor)


@_step("scaled", 2)
def fixed_point_softmax(draft, rng, x):
    return draft.add(rng.choice(["softmax", "own_softmax"]), x, axis=_axis(rng, x))


@_step("scaled")
def rescale(draft, rng, x):
    return draft.add("rescale", x, scale=rng.choice([10, 256, 1000, 10**6]))


@_step(_NUMBERS, 2)
def product(draft, rng, x):
    if not x.shape or isinstance(x.shape[-1], str):
        return None
    w = draft.weights(x.dtype, (x.shape[-1], rng.randint(1, 3)))
    if x.dtype in FLOATS and rng.random() < 0.5:
        return draft.add("gemm", x, w, alpha=rng.choice(_FACTORS))
    return draft.add("matmul", x, w)


@_step(_NUMBERS)
def scan(draft, rng, x):
    if rng.random() < 0.3:
        return draft.add(rng.choice(["arg_max", "arg_min"]), x, axis=_axis(rng, x))
    return draft.add("cumsum", x, draft.indices(_axis(rng, x)), reverse=rng.random() < 0.3)


@_step(_NUMBERS)
def selection(draft, rng, x):
    condition = draft.add(rng.choice(["less", "greater_equal"]), x, draft.partner(x))
    return draft.add("where", condition, *rng.sample([x, draft.partner(x)], 2))


@_step("float integer bool", 2)
def layout(draft, rng, x):
    axis = _axis(rng, x)
    match rng.randrange(5):
        case 0:
            return draft.add("transpose", x)
        case 1:
            return draft.add("concat", x, draft.partner(x), axis=axis)
        case 2:
            return draft.add("reshape", x, draft.indices([-1]))
    cut = rng.randint(-2, 2), rng.choice([0, 1, -1, 2**62]), axis, rng.choice([1, 1, 2, -1])
    return draft.add("slice", x, *(draft.indices([end]) for end in cut))


@_step("float integer bool")
def gather(draft, rng, x):
    ends = rng.choice([None, (0, 0), (-1, 1), (0, 3)])
    return draft.add("gather", x, draft.input(rng.choice(["i32", "i64"]), (2,), ends), axis=_axis(rng, x))


@_step(_NUMBERS)
def size_as_value(draft, rng, x):
    size = draft.add("size_of", rng.choice(draft.values) if rng.random() < 0.5 else draft.other_batch(x))
    return draft.add(rng.choice(["add", "divide", "multiply"]), x, draft.add("cast", size, to=x.dtype))


@_step(_NUMBERS)
def pooled_batch(draft, rng, x):
    name = rng.choice(["reduce_max", "reduce_sum"])
    return draft.add("subtract", x, draft.add(name, draft.other_batch(x), axes=[0]))


@_step(_NUMBERS, 2)
def positions(draft, rng, x):
    start, step = rng.choice([0, number(rng, x.dtype)]), number(rng, x.dtype)
    limit = stored(start + step * rng.choice([3, 8, 40]), x.dtype)
    if not step or (limit - start) / step > 100:
        return None
    ramp = draft.add("arange", *(draft.constant(array_of(end, x.dtype, ())) for end in (start, limit, step)))
    return draft.add("add", ramp, draft.input(x.dtype, (1,), (0, rng.choice([0, 1]))))


@_step("float integer bool")
def run_time_shape(draft, rng, x):
    if not x.shape or any(isinstance(size, str) or not size for size in x.shape[1:]):
        return None
    return draft.reshape_at_run_time(x, [-1, *x.shape[1:]])


def steps_for(x):
    kind = "float" if x.dtype in FLOATS else "integer" if x.dtype in INTEGERS else "bool"
    return STEPS["scaled" if x.scale != 1 else kind]
