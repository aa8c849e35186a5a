"""What the contracts say, for the terminal and as the operator reference."""

import inspect
from collections.abc import Iterable, Iterator
from itertools import groupby

from opplanner.claims.contracts import GlobalAxes, Provision, dtype_names
from opplanner.graph.operator import Operator
from opplanner.report.markdown import code, table
from opplanner.report.terminal import Screen

_REQUIRES = ("code", "requires")
_PROVIDES = ("dtypes", "evidence", "provides")
_PREFACE = """\
# Operators

`opplanner ops --format markdown` writes this page from the contracts, and `opplanner ops NAME` shows one
entry. [custom-operators.md](custom-operators.md) explains the terms. In Python each is `opplanner.ops.NAME`,
and in a graph file it is `op: NAME`. Inputs come before the semicolon, and attributes after it.
What is stated for f32 also serves f16 and bf16, which round the result once more."""


def listing(operators: Iterable[Operator]) -> str:
    screen = Screen()
    for family, members in _families(operators):
        screen.heading(family)
        rows = ([x.name, _dtypes(x), _shortened(x.contract.equation)] for x in members)
        screen.table(["operator", "dtypes", "equation"], rows)
    return str(screen).lstrip("\n")


def description(operator: Operator) -> str:
    screen = Screen()
    screen.line((_signature(operator), "bold"))
    screen.line(operator.contract.equation)
    screen.line(_axes(operator))
    for titles, rows in _tables(operator):
        screen.line()
        screen.table(titles, rows)
    return str(screen)


def reference(operators: Iterable[Operator]) -> str:
    families = _families(operators)
    index = ([family, ", ".join(f"[{x.name}](#{x.name})" for x in members)] for family, members in families)
    blocks = [_PREFACE, table(["Family", "Operators"], index)]
    for family, members in families:
        blocks.append(f"## Family: {family}")
        for x in members:
            blocks += [f"### {x.name}", _code(_signature(x)), _code(x.contract.equation), _axes(x)]
            for titles, rows in _tables(x):
                blocks.append(table([*map(str.capitalize, titles)], ([*map(_code, row)] for row in rows)))
    return "\n\n".join(blocks)


def _families(operators: Iterable[Operator]) -> list[tuple[str, list[Operator]]]:
    def family(operator: Operator) -> str:
        return operator.family.replace("_", " ") if operator.is_shipped else "your own"

    ordered = sorted(operators, key=lambda operator: (family(operator), operator.name))
    return [(name, list(members)) for name, members in groupby(ordered, family)]


def _signature(operator: Operator) -> str:
    def written(parameter: inspect.Parameter) -> str:
        return str(parameter.replace(annotation=parameter.empty))

    attributes = [p for p in operator.signature.parameters.values() if p not in operator.inputs]
    groups = (", ".join(map(written, group)) for group in (operator.inputs, attributes) if group)
    return f"{operator.name}({'; '.join(groups)})"


def _dtypes(operator: Operator) -> str:
    return dtype_names(dtype for provision in operator.contract.provides for dtype in provision.dtypes)


def _axes(operator: Operator) -> str:
    axes = operator.contract.axes
    if not isinstance(axes, GlobalAxes):
        return "Pointwise."
    if axes.along == "all":
        return "Global along all axes."
    return f"Global along `{axes.along}` of `{operator.inputs[0].name}`, and pointwise along its other axes."


def _tables(operator: Operator) -> Iterator[tuple[tuple[str, ...], list[list[str]]]]:
    contract = operator.contract
    if contract.requires:
        limits = [dtype_names(r.dtypes) for r in contract.requires]
        pairs = zip(contract.requires, limits, strict=True)
        yield _REQUIRES, [[r.code, r.that if on == "any" else f"{r.that} (for {on})"] for r, on in pairs]
    rows = []
    for provision in contract.provides:
        claims = [*guarantees(provision), *((fact.that, fact.evidence) for fact in provision.facts)]
        for place, (claim, evidence) in enumerate(claims):
            rows.append(["" if place else dtype_names(provision.dtypes), evidence, claim])
    yield _PROVIDES, rows


def guarantees(provision: Provision) -> Iterator[tuple[str, str]]:
    """What is said of the result's bits and accuracy, each with its evidence."""
    if provision.deterministic:
        yield "Deterministic", provision.deterministic
    if provision.exact:
        yield "Exact", provision.exact
    if terms := provision.approximate:
        parts = [f"{terms.ulp:g} ULP"] * bool(terms.ulp) + [str(terms.absolute)] * bool(terms.absolute)
        bound = "no bound" if terms.absolute == "inf" else f"within {' + '.join(parts)}"
        yield f"Approximate: {bound}", terms.evidence


def _shortened(text: str) -> str:
    return text if len(text) <= 64 else f"{text[:60].rstrip()} ..."


def _code(text: str) -> str:
    return code(" ".join(text.split()))
