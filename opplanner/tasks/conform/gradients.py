"""Holds an operator's gradient against f64 finite differences."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from opplanner.ir import Array, DType, Program
from opplanner.runtime.runner import runner_for
from opplanner.search.real_values import RealEvaluator
from opplanner.support.errors import GuardError
from opplanner.tasks.conform.cases import Case
from opplanner.transforms.gradient import grad

Truth = Callable[[Sequence[Array | None]], list[Array]]

_POINTS = 12  # of each input
_STEPS = (2.0**-20, 2.0**-18)
_TOLERANCE = 1e-3


def is_differentiable(case: Case, results: list[Array]) -> bool:
    """Whether floats go in and come out, none of them too coarse for a difference quotient."""
    sides = [[DType.of(x) for x in side if x.size] for side in (case.inputs.values(), results)]
    return all(any(x.is_float for x in side) and not any(x.is_half for x in side) for side in sides)


def gradient_errors(
    case: Case, program: Program, results: list[Array], rng: np.random.Generator
) -> Iterator[str | None]:
    """One entry for each element that could be compared: what is wrong with it, or None."""
    if (truth := _differentiated(case, program)) is None:
        return
    wrt = {place: x for place, x in case.present.items() if DType.of(x).is_float and place not in case.fixed}
    points = {place: rng.permutation(x.size)[:_POINTS] for place, x in wrt.items()}

    @cache  # all results share the oracle's runs
    def moved(place: int, element: int, offset: float) -> list[Array]:
        x = case.present[place].astype(float)
        x.flat[element] += offset
        return truth([x if p == place else a for p, a in enumerate(case.arrays)])

    for result, y in enumerate(results):
        if not DType.of(y).is_float:
            continue
        cotangent = np.asarray(rng.uniform(-1, 1, y.shape), y.dtype)
        backward = grad(case.graph(), f"y{result}", [f"x{place}" for place in wrt])
        try:
            found = runner_for(backward, backend="reference").run(
                {**case.inputs, f"grad_y{result}": cotangent}
            )
        except GuardError:  # a gradient may be infinite where the result is not
            continue
        for place, x in wrt.items():
            gradient = found[f"grad_x{place}"].astype(float)
            largest = abs(gradient[np.isfinite(gradient)]).max(initial=0)
            for element in points[place]:
                steps = [step * max(abs(float(x.flat[element])), 0.01) for step in _STEPS]
                at = moved(place, 0, 0)[result]
                (slope, doubt), (wider, _) = (
                    _slope(
                        moved(place, element, -h)[result], at, moved(place, element, h)[result], cotangent, h
                    )
                    for h in steps
                )
                allowed = _TOLERANCE * (abs(slope) + largest / 100) + 1e-7
                if doubt + abs(wider - slope) <= allowed:  # or else it is at a kink or a jump
                    got = gradient.flat[element]
                    wrong = f"element {element} of input {place} has the gradient {got:.7g}, not {slope:.7g}"
                    yield None if abs(got - slope) <= 2 * allowed else wrong


def _differentiated(case: Case, program: Program) -> Truth | None:
    """A user's Approximate bounds values and not slopes, so its gradient is held to its own definition."""
    if case.operator.is_shipped or not (case.provision and case.provision.approximate):
        return case.truth
    if program.deferred:
        return None
    outputs = list(program.outputs.values())
    evaluator = RealEvaluator(program, outputs, enclose=False, oracles=False)

    def defined(arrays: Sequence[Array | None]) -> list[Array]:
        with np.errstate(all="ignore"):
            values = dict(evaluator.run({f"x{p}": x for p, x in enumerate(arrays) if x is not None}, {}))
        return [values[var].center for var in outputs]

    return defined


def _slope(below: Array, at: Array, above: Array, weights: Array, step: float) -> tuple[float, float]:
    """The central difference, and how far it can be trusted."""
    if not below.shape == at.shape == above.shape:  # a jump in a size that the values decide
        return 0.0, np.inf
    weights = weights.astype(float)
    with np.errstate(all="ignore"):
        left, right = (((b - a) * weights).sum() / step for a, b in ((below, at), (at, above)))
        noise = abs(at * weights)[np.asarray(below != above)].sum() * 2.0**-52 / step
    return (left + right) / 2, abs(left - right) + noise
