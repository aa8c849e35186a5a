"""What each kind of obligation and each error code means, for `explain`, the reports and the docs."""

import textwrap
from dataclasses import dataclass
from functools import cache
from importlib import resources
from itertools import groupby

import yaml

_WIDTH = 100
_PREFACE = """\
# Codes

<!-- Made from opplanner/report/codes.yaml by: python -m opplanner.report.codes > docs/codes.md -->

A code is the `kind` of an obligation in a report, or the `.code` of an `opplanner.Error`. Many are both: what
`check` cannot prove, a run guards under the same code. `opplanner explain CODE` prints one entry."""


@dataclass(frozen=True)
class Explanation:
    group: str
    meaning: str
    fix: str

    @property
    def summary(self) -> str:
        """The first sentence."""
        return self.meaning.partition(". ")[0].removesuffix(".") + "."


@cache
def explanations() -> dict[str, Explanation]:
    text = (resources.files("opplanner.report") / "codes.yaml").read_bytes()
    groups = yaml.load(text, yaml.CSafeLoader)
    return {code: Explanation(group, **fields) for group in groups for code, fields in groups[group].items()}


def entry(code: str) -> str:
    explanation = explanations()[code]
    return "\n\n".join([code, _filled(explanation.meaning), _filled(f"Fix: {explanation.fix}")])


def index() -> str:
    width = max(map(len, explanations()))
    return "\n\n".join(
        "\n".join([group, *(f"  {code:{width}}  {explanations()[code].summary}" for code in codes)])
        for group, codes in _grouped().items()
    )


def page() -> str:
    groups = (
        "\n\n".join([f"## {group}", *(f"### {entry(code)}" for code in codes)])
        for group, codes in _grouped().items()
    )
    return "\n\n".join([_PREFACE, *groups])


def _grouped() -> dict[str, list[str]]:
    groups = groupby(explanations(), lambda code: explanations()[code].group)
    return {group: list(codes) for group, codes in groups}


def _filled(text: str) -> str:
    return textwrap.fill(text, _WIDTH, break_on_hyphens=False)


if __name__ == "__main__":
    print(page())
