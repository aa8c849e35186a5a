"""Symbolic sizes as C expressions."""

from collections.abc import Iterable
from functools import reduce

from opplanner.backends.c.syntax import identifiers, literal, names_in
from opplanner.backends.c.templates import Library
from opplanner.ir import DType
from opplanner.shapes import AllOf, Compare, Size, SizeCondition
from opplanner.shapes.size import Atom, from_atom, nested_atoms, terms_of

_CAP = 2**61
_HELPERS = {"floordiv": "floor_div", "min": "min", "max": "max"}


class Sizes:
    """A quotient, minimum or maximum gets a variable, since written out it can double with each layer."""

    def __init__(self, names: Iterable[str], library: Library) -> None:
        self.parameters = identifiers("n", names)
        self._library = library
        self._atoms: dict[Atom, str] = {}  # inner ones first

    def text(self, size: Size) -> str:
        text = ""
        for monomial, coefficient in sorted(terms_of(size), key=lambda term: (not term[0], term[1] < 0)):
            factors = [str(abs(coefficient))] * (abs(coefficient) != 1 or not monomial)
            text += (" - " if coefficient < 0 else " + ") + " * ".join([*factors, *map(self._name, monomial)])
        return "0" if not text else text[3:] if text.startswith(" + ") else f"-{text[3:]}"

    def factor(self, size: Size) -> str:
        """Fit to stand beside any operator."""
        text = self.text(size)
        return f"({text})" if " " in text or "-" in text else text

    def capped(self, size: Size) -> str:
        """Without overflow, for named sizes from 0 to 2**61."""

        def folded(helper: str, parts: list[str]) -> str:
            return reduce(lambda a, b: f"{self._library.use(helper)}({a}, {b})", parts)

        terms = []
        for monomial, coefficient in terms_of(size):
            number = literal(max(-_CAP, min(coefficient, _CAP)), DType.I64)
            factors = [number] * (coefficient != 1 or not monomial) + list(map(self._name, monomial))
            terms.append(folded("capped_mul", factors))
        return folded("capped_add", terms or ["0"])

    def condition(self, condition: SizeCondition) -> str:
        if isinstance(condition, Compare):
            if isinstance(difference := condition.left - condition.right, int):
                return str(int(Compare(difference, condition.sign, 0).holds({})))
            return f"{self.capped(condition.left)} {condition.sign} {self.capped(condition.right)}"
        needs_all = isinstance(condition, AllOf)
        parts = [f"({self.condition(part)})" for part in condition.parts]
        return (" && " if needs_all else " || ").join(parts) or str(int(needs_all))

    def declarations(self, code: str) -> list[str]:
        """Of the variables that `code` needs."""
        used, lines = set(names_in(code)), []
        for atom, name in reversed(self._atoms.items()):
            if name in used:
                helper = self._library.use(_HELPERS[atom.kind], DType.I64)
                value = f"{helper}({', '.join(map(self.capped, atom.args))})"
                lines.append(f"const int64_t {name} = {value};")
                used.update(names_in(value))
        return lines[::-1]

    def _name(self, atom: Atom) -> str:
        if not atom.args:
            return self.parameters[atom.name]
        for inner in nested_atoms(from_atom(atom), self._atoms):
            if inner.args:
                self._atoms[inner] = f"size{len(self._atoms)}"
        return self._atoms[atom]
