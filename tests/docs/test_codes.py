"""Every code that the package can give is explained, and nothing else is."""

import ast
import re

from testkit.files import ROOT

from opplanner.claims.contracts import Requirement, shipped_contracts, shipped_families
from opplanner.ir.freedoms import Freedom
from opplanner.report import codes

KEBAB = re.compile(r"[a-z]+(-[a-z]+)+")
SMT_COMMANDS = {
    "check-sat",
    "declare-const",
    "declare-fun",
    "get-model",
    "set-info",
    "set-logic",
    "set-option",
}
OTHER_LITERALS = {*Freedom, *SMT_COMMANDS, "gelu-erf", "log-sum-exp"}


def codes_in_source():
    """Each kebab-case literal, and the first argument of each error: `cycle` has no hyphen."""
    found = set()
    for path in (ROOT / "opplanner").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.Constant(str(text)) if KEBAB.fullmatch(text):
                    found.add(text)
                case ast.Call(ast.Name("Error" | "GuardError"), [ast.Constant(code), *_]):
                    found.add(code)
    return found - OTHER_LITERALS


def codes_in_contracts():
    contracts = (contract for family in shipped_families() for contract in shipped_contracts(family).values())
    requirements = [
        Requirement(that="x > 0"),
        *(each for contract in contracts for each in contract.requires),
    ]
    return {requirement.code for requirement in requirements}


def test_the_codes_in_use_are_those_explained():
    assert codes_in_source() | codes_in_contracts() == set(codes.explanations())


def test_the_page_is_current():
    page = (ROOT / "docs" / "codes.md").read_text("utf-8")
    assert page == codes.page() + "\n", "Run: python -m opplanner.report.codes > docs/codes.md"
