"""Reports written out field by field, so that a test of a format does not move with the analyses."""

from dataclasses import replace

import numpy as np

from opplanner.claims.spec import Spec
from opplanner.planner.verdicts import Obligation
from opplanner.report.model import Derivations, NodeSummary, Output, Report, Step


def node(name, operator, reads, ends=(0.0, 1.0), dtype="f32"):
    ends = ends and list(ends)
    return NodeSummary(name, operator, list(reads), dtype, ["batch", 10], ends, 6e-8, ends or [-17.0, 0.0])


def proved(kind, name, evidence="derived"):
    return Obligation(f"{kind}@{name}", kind, name, "proved", evidence, "It cannot happen.")


def sample():
    """Has every status and every optional part."""
    spec = Spec.of(
        {
            "dims": {"batch": (1, 256)},
            "ranges": {"logits": (-80, 80)},
            "assume": ["sum(target, axis=1) >= 1"],
            "require": ["0 <= p <= 1"],
            "waive": {"division-by-zero@loss": "never an empty batch"},
            "precision": "f16",
        }
    )
    obligations = (
        proved("float-overflow", "p", "exhaustive"),
        proved("value-claim", "p"),
        replace(proved("invalid-operation", "total"), conditional_on="invalid-domain@log_p"),
        Obligation(
            *("invalid-domain@log_p", "invalid-domain", "log_p", "refuted", None),
            "The operand of log must be above 0: p lies in [0, 1].",
            "Use log_softmax.",
            witness="witnesses/1.npz",
            place="models/my head.yaml:8",
            fingerprint="invalid-domain/0123456789ab",
            inputs={"logits": np.float32([[-80, 80.5]]), "target": np.arange(100, dtype=np.float32)},
            module="head.loss",
            source="log_p = p.log()",
        ),
        Obligation(
            "float-overflow@total",
            "float-overflow",
            "total",
            "unknown",
            None,
            "It may overflow.",
            "Scale it.",
            fingerprint="float-overflow/123456789abc-1of2",
        ),
        Obligation(
            *(
                "division-by-zero@loss",
                "division-by-zero",
                "loss",
                "waived",
                None,
                "n may be 0.",
                "Assume n >= 1.",
            ),
            waiver="never an empty batch",
            fingerprint="division-by-zero/23456789abcd",
        ),
    )
    outputs = {
        "p": Output("f32", ["batch", 10], 1, [0.0, 1.00000012], 4.8831e-4, [("p", 4.88e-4)]),
        "loss": Output("f32", [1], 1, None, None, []),
        "deep": Output("f32", [1], 1, [-8.0, 8.0], 3e11, [("total", 2e11), ("log_p", 1e11)], "total"),
        "count": Output("i64", [], 1000, [0, 2**63 - 1], 0.0, []),
        "rows": Output(None, None),
    }
    nodes = (
        node("p", "softmax", ["logits"]),
        node("log_p", "log", ["p"], None),
        node("total", "sum_all", ["log_p", "target"], (-1e5, 0.0)),
        node("loss", "divide", ["total", "p"], None),
        node("count", "cast", ["target"], (0, 2**63 - 1), "i64"),
    )
    domain = {"dims": {"batch": [1, 16]}, "ranges": {"logits": [-4.5, 4.5]}, "assume": ["n >= 1"]}
    notes = ("In f16, the constant epsilon (1e-12) becomes zero.",)
    steps = [
        Step("input", "logits", "logits in [-80, 80]", ["source"], []),
        Step("value", "p", "p in [0, 1]", ["sum"], [0]),
    ]
    links = {"source": "docs/proofs.md#sources", "sum": "docs/proofs.md#sums"}
    report = Report("head", spec, obligations, outputs, nodes, domain, ["log_p", "/sum/total:0"], notes)
    return replace(report, derivations=Derivations(links, steps, {"float-overflow@p": [1]}))


def named(name):
    """`name` stands wherever a user's text can."""
    spec = Spec.of(
        {"dims": {name: 2}, "ranges": {name: 1}, "assume": name, "require": name, "keep_f32": name}
    )
    obligations = tuple(
        Obligation(f"{name}@{name}", name, name, status, None, name, name, name, name, f"{name}:1")
        for status in ("refuted", "waived")
    )
    outputs = {name: Output("f32", [name], 1, [0.0, 1.0], 1e-7, [(name, 1e-7)])}
    domain = {"dims": {name: [1, 2]}, "ranges": {name: [0, 1]}, "assume": [name]}
    nodes = (node(name, name, [f"{name}!"]),)
    extras = {"inputs": {name: np.zeros(1, np.float32)}, "module": name, "source": name}
    obligations = tuple(replace(o, **extras) for o in obligations)
    derivations = Derivations({}, [Step("contract", name, name, [], [])], {f"{name}@{name}": [0]})
    return Report(name, spec, obligations, outputs, nodes, domain, [name], (name,), derivations=derivations)


def chain(length, refuted=()):
    names = [f"/layer.{i}/Mul" for i in range(length)]
    nodes = tuple(
        node(name, "multiply", [*names[max(i - 2, 0) : i], "x"], (-i, i)) for i, name in enumerate(names)
    )
    obligations = tuple(
        Obligation(
            f"float-overflow@{name}", "float-overflow", name, "refuted", None, "Too large.", "Scale it."
        )
        if i in refuted
        else proved("float-overflow", name)
        for i, name in enumerate(names)
    )
    return Report("chain", Spec(), obligations, {"y": Output("f32", [1])}, nodes)
