import re
import runpy

import numpy as np
import pytest
from testkit.command import in_subprocess, opplanner
from testkit.files import EXAMPLES, ROOT

import opplanner as op
from opplanner.claims.contracts import shipped_contracts, shipped_families
from opplanner.claims.evaluation import FUNCTIONS
from opplanner.graph.operator import registry
from opplanner.ir import Prim, Tensor
from opplanner.numerics import arrays
from opplanner.ops.differentiation import rules as derivatives
from opplanner.report.operators import reference
from opplanner.tasks.conform import sweep
from opplanner.tasks.conform.operators import conform, swept

pytestmark = pytest.mark.usefixtures("unoptimized")

SHIPPED = {name: operator for name, operator in registry().items() if operator.is_shipped}


@pytest.fixture(autouse=True)
def own_operators_are_forgotten():
    yield
    for name in registry().keys() - SHIPPED.keys():
        del registry()[name]


def failures(operator):
    return {outcome.claim: outcome.failure for outcome in conform(operator) if outcome.failure}


def third(x: Tensor) -> Tensor:
    return x / 3


def declared(define=third, oracle=lambda x: x / 3, bad=(), axes="pointwise", requires=(), **provision):
    def samples(rng):
        return [op.Sample([rng.uniform(1, 2, (4, 9)).astype(np.float32)]), *bad]

    provision = {
        "dtypes": "f32",
        **({} if "exact" in provision else {"approximate": {"ulp": 0.5}}),
        **provision,
    }
    contract = {"equation": "y = x / 3", "axes": axes, "requires": requires, "provides": [provision]}
    return op.operator(contract=contract, oracle=oracle, samples=samples, name="mine")(define)


def test_a_true_contract_is_tried_and_holds():
    outcomes = conform(declared(deterministic="axiom", facts=[{"that": "abs(y) <= abs(x)"}]))
    assert all(outcome.trials and not outcome.failure for outcome in outcomes)
    assert {"gradient", "pointwise axes", "f32: deterministic"} <= {outcome.claim for outcome in outcomes}


def test_a_bound_that_is_too_tight():
    assert list(failures(declared(approximate={"ulp": 0.3}))) == ["f32: approximate"]
    assert list(failures(declared(exact="axiom"))) == ["f32: exact"]


def test_a_wrong_kernel():
    def nearly(x: Tensor) -> Tensor:
        return x * 0.333333

    assert "for the oracle's" in failures(declared(nearly))["f32: approximate"]


def test_a_kernel_that_is_wrong_only_away_from_the_samples():
    def unsigned(x: Tensor) -> Tensor:
        return abs(x) / 3

    assert "negated" in failures(declared(unsigned))["f32: approximate"]


def test_backends_that_differ_by_one_bit(monkeypatch):
    true = arrays.apply
    monkeypatch.setattr(
        arrays,
        "apply",
        lambda prim, *xs: np.nextafter(true(prim, *xs), 0) if prim is Prim.DIV else true(prim, *xs),
    )
    assert set(failures(declared(approximate={"ulp": 2}, deterministic="axiom"))) == {
        "backends agree",
        "f32: deterministic",
    }


def test_a_false_fact():
    assert list(failures(declared(facts=[{"that": "y > 0"}]))) == ["f32: y > 0"]


def test_a_global_operator_that_claims_to_be_pointwise():
    def total(x: Tensor) -> Tensor:
        return x.sum(1)

    def with_axes(axes):
        return failures(declared(total, lambda x: x.sum(1, keepdims=True), axes=axes, approximate={"ulp": 9}))

    assert not with_axes({"global": "-1"})
    assert "axis 1" in with_axes({"global": "0"})["pointwise axes"]
    assert "axis 1" in with_axes("pointwise")["pointwise axes"]


def test_a_requirement_that_is_not_enforced_or_not_tried():
    bad = [op.Sample([np.float32([-1])], error="negative")]
    assert list(failures(declared(bad=bad))) == ["raises negative"]
    requires = [{"that": "x >= 0", "code": "negative"}]
    assert not failures(declared(bad=bad, requires=requires))
    assert [o.claim for o in conform(declared(requires=requires)) if not o.trials] == ["raises negative"]


def test_a_wrong_shape():
    assert "[[9, 4]]" in failures(declared(oracle=lambda x: x.T / 3))["shapes"]


def test_a_wrong_derivative(monkeypatch):
    monkeypatch.setitem(derivatives.RULES, Prim.DIV, lambda place, g, y, a, b: g / b * 1.01)
    assert list(failures(declared())) == ["gradient"]


def test_an_oracle_that_crashes_is_reported():
    assert "ZeroDivisionError" in failures(declared(oracle=lambda x: 1 // 0))["f32: approximate"]


def test_a_stale_sweep(monkeypatch):
    monkeypatch.setattr(sweep, "stale", lambda: ["exp"])
    assert "has changed" in swept(SHIPPED["exp"], again=False, record=False)[0].failure


def test_every_operator_has_an_entry_and_every_entry_an_operator():
    entries = [(family, name) for family in shipped_families() for name in shipped_contracts(family)]
    assert sorted(entries) == sorted((operator.family, name) for name, operator in SHIPPED.items())


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_operator_conforms(name):
    """Each dtype costs two compilations, so each provision gets one, drawn by name. The command tries all."""
    rng = np.random.default_rng(list(name.encode()))
    dtypes = [x.dtypes[rng.integers(len(x.dtypes))] for x in SHIPPED[name].contract.provides]
    outcomes = {outcome.claim: outcome for outcome in conform(SHIPPED[name], dtypes=dtypes)}
    assert [outcome.failure for outcome in outcomes.values() if outcome.failure] == []
    assert [claim for claim, outcome in outcomes.items() if not outcome.trials] == []


def test_the_operator_reference_is_current():
    page = (ROOT / "docs" / "operators.md").read_text(encoding="utf-8")
    assert page == reference(SHIPPED.values()) + "\n", "opplanner ops --format markdown > docs/operators.md"


def test_the_guides_show_the_example_and_every_function():
    page = (ROOT / "docs" / "custom-operators.md").read_text(encoding="utf-8")
    assert (EXAMPLES / "custom_operator.py").read_text().partition("\n\n")[2] in page
    page += (ROOT / "docs" / "cli.md").read_text(encoding="utf-8")
    assert [name for name in FUNCTIONS if not re.search(f"`{name}[`(]", page)] == []


def test_an_operator_of_ones_own_is_checked_compiled_and_differentiated():
    runpy.run_path(str(EXAMPLES / "custom_operator.py"))
    graph = op.load(EXAMPLES / "custom.yaml")
    assert op.check(graph).verdict == "proved"
    found = op.plan(op.grad(graph, "y", ["x"])).run({"x": np.float32([-2, 6]), "grad_y": np.float32([1, 1])})
    assert (found["y"].tolist(), found["grad_x"].tolist()) == ([-0.5, 0.75], [2 / 16, 2 / 64])


def test_a_contract_file_gives_its_line(tmp_path):
    (tmp_path / "c.yaml").write_text("format: 1\noperators:\n  third:\n    equaton: y = x / 3\n")
    operator = op.operator(contract=tmp_path / "c.yaml", oracle=abs, samples=list)(third)
    with pytest.raises(op.Error, match=r"(?s)c.yaml:4.*'equation'"):
        _ = operator.contract


def squared(x: Tensor) -> Tensor:
    return np.square(x)


def number(x: Tensor) -> Tensor:
    return 3.0


def scaled_float(x: Tensor) -> Tensor:
    return x.with_scale(10)


@pytest.mark.parametrize(
    ("define", "keys", "clue"),
    [
        (
            squared,
            {},
            rf"bad-operator at it in .*conform.py:{squared.__code__.co_firstlineno + 1}: .*TypeError",
        ),
        (number, {}, "gives 3.0"),
        (scaled_float, {}, "f32 and cannot have the scale 10"),
        (lambda x: x, {}, "has no input"),
        (third, {"scaled": ("xx",)}, "Did you mean 'x'"),
        (third, {"floats": "wide"}, "Did you mean 'widened'"),
    ],
)
def test_mistakes_in_a_declaration_are_named(define, keys, clue):
    graph, contract = op.Graph(), declared().source
    declare = op.operator(oracle=None, samples=None, contract=contract, name="mistaken", **keys)
    with pytest.raises(op.Error, match=clue):
        declare(define)(graph.input("x", "f32", [2]), name="it")


def test_command_line(tmp_path):
    source = (EXAMPLES / "custom_operator.py").read_text()
    (tmp_path / "tight.py").write_text(source.replace('"ulp": 2', '"ulp": 0.1'))
    (tmp_path / "broken.py").write_text("import opplanner\n\n1 / 0\n")
    good = in_subprocess("conform", "--operators", EXAMPLES / "custom_operator.py")
    assert (good.returncode, good.stdout.split(",")[0]) == (0, "conforms: 1 operator")
    tight = in_subprocess("conform", "--operators", tmp_path / "tight.py")
    assert (tight.returncode, "squash, f32: approximate" in tight.stdout) == (1, True)
    broken = in_subprocess("ops", "--operators", tmp_path / "broken.py")
    assert (broken.returncode, "broken.py:3" in broken.stderr) == (2, True)
    unloaded = in_subprocess("check", EXAMPLES / "custom.yaml")
    assert (unloaded.returncode, "--operators" in unloaded.stderr) == (2, True)
    assert "'softmax'" in opplanner("ops sofmax").stderr
    assert "all-padding-row" in opplanner("ops masked_mean_pool").stdout


def test_a_fact_is_tried_where_a_step_overflows():
    def plain(x: Tensor) -> Tensor:
        return (x.exp() + 1).log()

    terms = {"approximate": {"ulp": 4, "absolute": 2e-7}, "facts": [{"that": "is_finite(y)"}]}
    assert list(failures(declared(plain, lambda x: np.logaddexp(0, x), **terms))) == ["f32: is_finite(y)"]
    assert not failures(declared(plain, lambda x: np.logaddexp(0, x), requires=[{"that": "x < 80"}], **terms))


def test_an_approximation_claims_nothing_of_its_slope():
    def line(x: Tensor) -> Tensor:
        return x * 0.6

    terms = {"approximate": {"absolute": 1.1}, "requires": [{"that": "1 <= x <= 2"}]}
    outcomes = {outcome.claim: outcome for outcome in conform(declared(line, np.sin, **terms))}
    assert outcomes["gradient"].trials
    assert not any(outcome.failure for outcome in outcomes.values())
