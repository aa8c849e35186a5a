"""Runs a unary f32 function on all 2³² inputs, and holds its claims against the recorded outcome."""

import math
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from pydantic import ConfigDict, TypeAdapter

from opplanner.backends import reference
from opplanner.backends.native import compile_program
from opplanner.claims.evaluation import condition_of
from opplanner.claims.syntax import parse
from opplanner.ir import Array, Builder, DType, Tensor, Var
from opplanner.numerics.accuracy import ACCURACY
from opplanner.schedule.guards import Guards
from opplanner.support.validation import Model
from opplanner.tasks.conform.sweep_cases import BLOCK, REGIONS, SWEPT, SweepCase

__all__ = ["SWEPT", "SweepResult", "record", "recorded", "stale", "sweep"]

RECORD = Path(__file__).with_name("sweep.json")
_MAGNITUDES = range(0, 2**31, BLOCK)
_ONE = 0x3F800000
_ORACLE_ERROR = 1e-4  # in f32 ULP: some 50,000 of the oracle's own


class SweepResult(Model):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    label: str
    digest: str
    inputs: int  # how many were tried
    absolute: float  # the contract's allowance, taken off each error first
    ulp: float  # the largest error; infinite if a NaN or an infinity is wrong or missing
    worst_input: float
    monotone: bool
    ranges: dict[str, tuple[float, float]]  # of the results that are not NaN, by region

    def violations(self) -> list[str]:
        """The claims, of the contract and of `ACCURACY`, that do not follow from this outcome."""
        case = SWEPT[self.label]
        approximate = case.provision.approximate
        assert approximate is not None
        ends = [end for span in self.ranges.values() for end in span]
        error = self.ulp + _ORACLE_ERROR
        claims = {
            f"the contract's {approximate.ulp} ULP, beyond {approximate.absolute}": (
                error <= approximate.ulp and self.absolute <= float(approximate.absolute)
            )
        }
        claims |= {fact.that: _holds(fact.that, ends) for fact in case.provision.facts}
        for region, (lo, hi) in case.within.items():
            claims[f"{lo} <= y <= {hi} where {region}"] = all(
                lo <= y <= hi for y in self.ranges.get(region, ())
            )
        if case.prim:
            accuracy = ACCURACY[case.prim, DType.F32]
            claims[f"the primitive's {accuracy.ulp} ULP"] = error <= accuracy.ulp and not self.absolute
            claims["that it is monotone"] = self.monotone or not accuracy.monotone
            claims["the primitive's range"] = all(accuracy.lo <= y <= accuracy.hi for y in ends)
        seen = f"{self.ulp:.4g} ULP at {self.worst_input:.9g}, results {min(ends):.9g}..{max(ends):.9g}"
        return [f"{self.label} breaks {claim}: found {seen}" for claim, holds in claims.items() if not holds]


_RESULTS = TypeAdapter(list[SweepResult])


def sweep(
    label: str, progress: Callable[[int, int], None] | None = None, starts: range = _MAGNITUDES
) -> SweepResult:
    """Try, with either sign, the blocks of consecutive floats whose bits begin at `starts`."""
    case = SWEPT[label]
    run, oracle = compile_program(case.program(), Guards()).bind({}), case.oracle()
    tally = _Tally(case)
    offsets = np.arange(BLOCK, dtype=np.uint32)
    with np.errstate(all="ignore"):
        for done, start in enumerate(starts, 1):
            size = (offsets + start).view(np.float32)
            truth = np.empty(0)
            for sign, x in ((1, size), (-1, -size)):
                (y,), _ = run([x])
                tally.add_results(y, sign, REGIONS[0 if sign < 0 else 1 if start < _ONE else 2])
                if _ends_suffice(x, y, oracle):
                    x, y = x[[0, -1]], y[[0, -1]]
                mirrored = case.parity and len(truth) == len(x)
                truth = truth * case.parity if mirrored else oracle(x.astype(np.float64))
                tally.add_errors(x, y, truth)
            if progress and (done % 64 == 0 or done == len(starts)):
                progress(done, len(starts))
    return SweepResult(
        label=label,
        digest=case.digest(),
        inputs=2 * BLOCK * len(starts),
        absolute=tally.absolute,
        ulp=tally.ulp,
        worst_input=tally.worst_input,
        monotone=tally.monotone,
        ranges=dict(sorted(tally.ranges.items())),
    )


def recorded() -> dict[str, SweepResult]:
    return {result.label: result for result in _RESULTS.validate_json(RECORD.read_bytes())}


def record(results: Iterable[SweepResult]) -> None:
    """Replace these functions' entries in the shipped record."""
    merged = recorded() | {result.label: result for result in results}
    pending = RECORD.with_suffix(".pending")
    pending.write_bytes(_RESULTS.dump_json([merged[label] for label in sorted(merged)], indent=2) + b"\n")
    pending.replace(RECORD)


def stale() -> list[str]:
    """The functions that have not been swept, in full, as they are now defined."""
    complete = {label: result.digest for label, result in recorded().items() if result.inputs == 2**32}
    return [label for label, case in SWEPT.items() if complete.get(label) != case.digest()]


class _Tally:
    def __init__(self, case: SweepCase) -> None:
        assert case.provision.approximate is not None
        self.absolute = float(case.provision.approximate.absolute)
        self.ulp = self.worst_input = 0.0
        self.monotone = True
        self.ranges: dict[str, tuple[float, float]] = {}
        self._last: dict[int, float] = {}  # by sign, the result at the largest magnitude so far

    def add_results(self, y: Array, sign: int, region: str) -> None:
        lo, hi = float(np.fmin.reduce(y)), float(np.fmax.reduce(y))
        if not math.isnan(lo):
            least, most = self.ranges.get(region, (lo, hi))
            self.ranges[region] = min(lo, least), max(hi, most)
        if self.monotone:
            # Both signs start from the result at +0.
            outwards = sign * np.append(self._last.setdefault(sign, y[0]), y)
            self._last.setdefault(-sign, y[0])
            self.monotone, self._last[sign] = not (outwards[1:] < outwards[:-1]).any(), y[-1]

    def add_errors(self, x: Array, y: Array, truth: Array) -> None:
        errors = (abs(y - truth) - self.absolute) / _spacing(truth)
        if not np.isfinite(errors.max()):
            rounded = truth.astype(np.float32)
            agree = (y == rounded) | (np.isnan(y) & np.isnan(rounded))
            errors = np.where(np.isfinite(errors), errors, np.where(agree, 0, math.inf))
        if errors.max() > self.ulp:
            self.ulp, self.worst_input = float(errors.max()), float(x[errors.argmax()])


def _spacing(truth: Array) -> Array:
    """One f32 ULP in the binade of each f64 value."""
    binade = (truth.view(np.int64) & 0x7FF0_0000_0000_0000).view(np.float64)
    spacing: Array = np.maximum(binade * 2.0**-23, 2.0**-149)
    return spacing


def _ends_suffice(x: Array, y: Array, oracle: Callable[[Array], Array]) -> bool:
    """Whether the worst error is at an end: a block's results are constant only where it is monotone."""
    bits = y.view(np.uint32)
    if bits[0] != bits[-1] or not (bits == bits[0]).all():
        return False
    first, last = _spacing(oracle(x[[0, -1]].astype(np.float64)))
    return bool(first == last)


def _holds(fact: str, results: list[float]) -> bool:
    builder = Builder()
    y = Tensor(builder, builder.constant(np.array(results, np.float32)))
    condition, _ = condition_of(parse(fact), {"y": y}, builder)
    assert isinstance(condition, Var)
    return bool(reference.evaluate([condition], {}, {})[0].all())
