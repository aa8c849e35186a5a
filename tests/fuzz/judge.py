"""Holds what opplanner says of a case against runs in the declared domain, and against the oracle."""

import traceback
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from fuzz.claims import kind_of, may_be_refused
from fuzz.forms import FORMS
from fuzz.oracle import Undefined, error_beyond, exactly, holds, in_domain, real_result
from fuzz.values import FLOATS, as_list

import opplanner as op


@dataclass(frozen=True)
class Fault:
    kind: str
    message: str
    trial: dict | None = None


@np.errstate(all="ignore")
def first_fault(case, tally=None):
    """A `Fault`, or None. `tally` counts what was tried, which shows whether the cases have any bite."""
    try:
        return next(_faults(case, Counter() if tally is None else tally), None)
    except Exception as crash:
        place = traceback.extract_tb(crash.__traceback__)[-1]
        return Fault(f"crash in {place.name}", f"{crash!r} at {place.filename}:{place.lineno}")


def _faults(case, tally):
    claims = case.spec.get("require", [])
    try:
        graph, spec = FORMS[case.form](case)
        plan = op.plan(graph, **spec, backend="reference")
    except op.Error as error:
        if _conditions(case) == claims:
            tally[f"refused: {error.code}"] += 1
        else:
            yield from _faults(replace(case, spec=case.spec | {"require": _conditions(case)}), tally)
        return
    is_proved = all(o.status == "proved" for o in plan.obligations)
    tally.update([f"planned from {case.form}", *["proved"] * is_proved])
    stated = Counter(kind_of(text).obligation for text in claims)
    for kind in stated - Counter(o.kind for o in plan.obligations):
        yield Fault("lost claim", f"A claim has no {kind} obligation.")
    report = None
    if case.effort == "search" or (case.effort == "report" and is_proved):
        try:
            report = op.check(graph, **spec)
            yield from _witness_faults(case, report)
        except op.Error as error:
            if any(in_domain(case, trial) for trial in case.trials):
                yield Fault("planned, yet not checked", f"{error.code}: {error.message}")
    for trial in case.trials:
        faults = _run_faults(case, plan, report, trial, tally)
        yield from (replace(fault, trial=trial) for fault in faults)


def _run(case, plan, trial):
    """y, or the error."""
    try:
        return plan.run({name: as_list(x) if case.as_lists and x.size else x for name, x in trial.items()})[
            "y"
        ]
    except op.Error as error:
        return error


def _run_faults(case, plan, report, trial, tally):
    y = _run(case, plan, trial)
    inside, failed = in_domain(case, trial), isinstance(y, op.Error)
    tally["runs outside the domain" if not inside else "runs stopped" if failed else "runs judged"] += 1
    if failed:
        yield from _error_faults(case, plan, trial, y, inside)
    elif not inside:
        yield Fault("ran outside the domain", f"y is {y.tolist()}.")
    else:
        yield from _result_faults(case, report, trial, y)
        yield from _claim_faults(case, plan, trial, y, tally)


def _error_faults(case, plan, trial, error, inside):
    about = [o for o in plan.obligations if (o.kind, o.node) == (error.code, error.node)]
    said = f"{error.code} at {error.node}: {error.message}"
    if not inside:
        # An operator's own requirement comes before the domain, and a hazard or a bad index after it.
        if about and error.code in ("index-out-of-range", "division-by-zero", "value-claim"):
            yield Fault("wrong error outside the domain", said)
    elif error.code == "outside-domain":
        yield Fault("refused inside the domain", said)
    elif all(o.status == "proved" for o in about or plan.obligations):
        yield Fault("proved, yet a run fails", said)
    elif error.code == "value-claim" and _conditions_hold(case, trial):
        yield Fault("true claim refused", said)


def _conditions_hold(case, trial):
    """Whether the claims on values are true, where the oracle alone can tell."""
    if not _is_whole(case) or any(map(may_be_refused, _conditions(case))):
        return False
    try:
        arrays = trial | {"y": real_result(case, trial)}
    except Undefined:
        return False
    return all(holds(text, case, arrays) for text in _conditions(case))


def _conditions(case):
    return [text for text in case.spec.get("require", []) if kind_of(text).obligation == "value-claim"]


def _is_whole(case):
    return all(x.dtype not in FLOATS and x.scale == 1 for x in (*case.inputs.values(), *case.nodes.values()))


def _result_faults(case, report, trial, y):
    """A checked run that ends has met no hazard, whether that was proved or guarded."""
    elements = exactly(y)
    has_infinity = any(np.isinf(x.astype(np.float64)).any() for x in case.constants.values())
    if not has_infinity and not np.isfinite(y.astype(np.float64)).all():
        yield Fault("not finite", f"A checked run gives {y.tolist()}.")
    if _is_whole(case) and (error := error_beyond(0, case, trial, y)):
        yield Fault("wrong integers", f"{y.tolist()} is off by {error}.")
    if report is None:
        return
    ends, bound = report.outputs["y"].range, report.outputs["y"].error_bound
    numbers = elements.astype(object if y.dtype.kind in "biu" else np.float64).flat
    if ends and not all(ends[0] <= x <= ends[1] for x in numbers):
        yield Fault("outside the proved range", f"{y.tolist()} is not within {ends}.")
    if bound is not None and (error := error_beyond(bound, case, trial, y)):
        yield Fault("beyond the error bound", f"{y.tolist()} is off by {error}, and the bound is {bound}.")


def _claim_faults(case, plan, trial, y, tally):
    """`plan` has proved each claim or guards it, so all hold of a run that ends."""

    def run(inputs):
        result = _run(case, plan, inputs)
        return None if isinstance(result, op.Error) else result

    for text in case.spec.get("require", ()):
        kind = kind_of(text)
        tally[f"judged {kind.obligation}"] += 1
        if problem := kind.broken(text, case, trial, y, run):
            yield Fault(
                f"false claim ({kind.obligation})", f"{text} passes, but {problem}: y is {y.tolist()}."
            )


def _witness_faults(case, report):
    for o in report.obligations:
        if o.inputs and sum(x.size for x in o.inputs.values()) < 10_000 and not in_domain(case, o.inputs):
            yield Fault("witness outside the domain", o.id, dict(o.inputs))
