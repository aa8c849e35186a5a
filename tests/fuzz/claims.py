"""The kinds of claim: how to draw one that nearly holds, and how to tell that a run breaks it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from fuzz.oracle import Undefined, error_beyond, evaluate, holds, real_result, sizes_of
from fuzz.values import FLOATS, neighbour, number, stored

_INTEGER_TERMS = (
    "{0}; {0}; {0} - 10; {0} + 1; -{0}; {0} * {0}; {0} * 3; {0}**3; abs({0}); sum({0}); {0} + {0}"
)


@dataclass(frozen=True)
class Kind:
    prefix: str
    obligation: str  # the kind of obligation that it must yield
    draw: Callable  # (rng, case) -> text or None
    broken: Callable  # (text, case, trial, y, run) -> what is wrong, or None
    weight: int = 1


def _in_stored_units(real, scale):
    return real if scale == 1 else np.asarray(real * scale)


def draw_condition(rng, case, name):
    """A bound on y or an input, at or next to the extreme that the trials reach."""
    source = case.nodes[case.result] if name == "y" else case.inputs[name]
    if source.dtype == "bool":
        return None
    is_float, upper = source.dtype in FLOATS, rng.random() < 0.5
    term = rng.choice(["{0}", "abs({0})"] if is_float else _INTEGER_TERMS.split("; ")).format(name)
    seen = []
    for trial in case.trials[:2]:
        try:
            real = {"y": _in_stored_units(real_result(case, trial), source.scale)} if name == "y" else {}
        except Undefined:
            continue
        seen += [
            x for x in np.ravel(np.array(evaluate(term, case, trial | real), object)) if abs(x) < math.inf
        ]
    end = (max if upper else min)(seen) if seen and rng.random() < 0.7 else number(rng, source.dtype)
    if is_float:
        dtype = "f64" if source.dtype == "f64" else "f32"  # what a claim's numbers are rounded to
        end = stored(end, dtype)
        end = stored(rng.choice([end, end * 0.75, neighbour(end, dtype, rng.choice([1, -1]))]), dtype)
    else:
        end = min(max(int(end), -(2**200)), 2**200) + rng.choice([0, 0, 1, -1])
    return f"{term} {'<' if upper else '>'}{rng.choice(['=', '=', ''])} {end!r}"


def may_be_refused(condition):
    """A true condition may count as not met where integers above 2**96 nearly cancel, as the manual says."""
    bound = condition.split()[-1].lstrip("-")
    return bound.isdigit() and int(bound) > 2**95


def _draw_value(rng, case):
    return draw_condition(rng, case, rng.choice(["y", "y", "y", rng.choice([*case.inputs])]))


def _broken_value(text, case, trial, y, run):
    return None if holds(text, case, trial | {"y": y}) else "it is false"


def _draw_error(rng, case):
    return f"error(y) {rng.choice(['<=', '<'])} {rng.choice([0, 1e-30, 1e-12, 1e-6, 1e-3, 0.1, 1])}"


def _broken_error(text, case, trial, y, run):
    _, sign, bound = text.split()
    if sign == "<" and float(bound) == 0 and y.size:
        return "no error is below 0"
    error = error_beyond(float(bound), case, trial, y)
    return error and f"the error is {error}"


def _broken_exact(text, case, trial, y, run):
    return _broken_error("error(y) <= 0", case, trial, y, run)


def _draw_invariance(rng, case):
    return "batch_invariant(y, batch)" if any("batch" in x.shape for x in case.inputs.values()) else None


def _broken_invariance(text, case, trial, y, run):
    rows = sizes_of(case, trial)["batch"]
    tied = {"batch", *(["n"] if "n == batch" in case.spec.get("assume", ()) else [])}
    for row in range(rows):
        cuts = {
            name: tuple(slice(row, row + 1) if size in tied else slice(None) for size in source.shape)
            for name, source in case.inputs.items()
        }
        alone = run({name: np.asarray(x[cuts[name]]) for name, x in trial.items()})
        # Where a reshape has merged the batch with other axes, all that is known is that the elements recur.
        if alone is not None and not _elements(alone) <= _elements(y):
            return f"row {row} alone gives {alone.tolist()}"
    return None


def _elements(array):
    return {x.tobytes() for x in array.flat if x == x}


def _broken_determinism(text, case, trial, y, run):
    again = run({name: np.array(x, order="F") for name, x in trial.items()})
    return None if again is not None and again.tobytes() == y.tobytes() else "another memory order changes y"


KINDS = (
    Kind("exact(", "not-exact", lambda rng, case: "exact(y)", _broken_exact, 2),
    Kind("error(", "error-bound", _draw_error, _broken_error, 3),
    Kind("batch_invariant(", "batch-dependence", _draw_invariance, _broken_invariance, 3),
    Kind("deterministic(", "not-deterministic", lambda rng, case: "deterministic(y)", _broken_determinism),
    Kind("", "value-claim", _draw_value, _broken_value, 8),
)


def kind_of(text):
    return next(kind for kind in KINDS if text.startswith(kind.prefix))
