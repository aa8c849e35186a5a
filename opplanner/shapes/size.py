"""Integer polynomials over named sizes, floor quotients, minima and maxima."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

# A size may use an earlier one several times, so written out it can double with each layer of a graph.
_LONGEST_KEY = 256
_LONGEST_TEXT = 1000
_SHALLOW = 8  # atoms within atoms, which may be evaluated by recursion
_LARGEST_DIVISOR = 2**48


@dataclass(frozen=True, order=True, slots=True)
class Atom:
    """A factor that the polynomial cannot open. `key` identifies it, so that atoms sort and hash quickly."""

    key: str
    kind: Literal["symbol", "floordiv", "min", "max"] = field(compare=False)
    name: str = field(compare=False)  # of a symbol, or else the formula as it is shown
    symbols: frozenset[str] = field(compare=False)
    args: tuple[Size, ...] = field(default=(), compare=False, repr=False)
    depth: int = field(default=0, compare=False)  # more than that of any atom inside it

    def __str__(self) -> str:
        return self.name


Monomial: TypeAlias = tuple[Atom, ...]


@dataclass(frozen=True, slots=True)
class Sym:
    """A size that is not a constant. `==` compares normal forms; `Bounds` compares values."""

    terms: tuple[tuple[Monomial, int], ...]

    def __add__(self, other: Size) -> Size:
        if not _is_size(other):
            return NotImplemented
        return from_terms([*self.terms, *terms_of(other)])

    def __mul__(self, other: Size) -> Size:
        if not _is_size(other):
            return NotImplemented
        return from_terms((tuple(sorted(m + n)), c * d) for m, c in self.terms for n, d in terms_of(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floordiv(self, other) if _is_size(other) else NotImplemented

    def __rfloordiv__(self, other: Size) -> Size:
        return _floordiv(other, self) if _is_size(other) else NotImplemented

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    def __str__(self) -> str:
        text = ""
        for monomial, coefficient in sorted(self.terms, key=lambda term: (not term[0], term[1] < 0)):
            factors = [str(abs(coefficient))] * (abs(coefficient) != 1 or not monomial)
            text += (" - " if coefficient < 0 else " + ") + "*".join([*factors, *map(str, monomial)])
        return text[3:] if text.startswith(" + ") else f"-{text[3:]}"

    __repr__ = __str__


Size: TypeAlias = int | Sym
Shape: TypeAlias = tuple[Size, ...]


def _is_size(value: object) -> bool:
    """A float is none: it would be truncated. Beside a tensor, the tensor's own arithmetic takes over."""
    return isinstance(value, Sym) or hasattr(value, "__index__")


def terms_of(size: Size) -> tuple[tuple[Monomial, int], ...]:
    if isinstance(size, Sym):
        return size.terms
    return (((), int(size)),) if size else ()


def from_terms(terms: Iterable[tuple[Monomial, int]]) -> Size:
    total: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        total[monomial] = total.get(monomial, 0) + coefficient
    kept = tuple(sorted(term for term in total.items() if term[1]))
    return Sym(kept) if any(monomial for monomial, _ in kept) else total.get((), 0)


def from_atom(atom: Atom) -> Sym:
    return Sym((((atom,), 1),))


def symbol(name: str) -> Sym:
    return from_atom(Atom(repr(name), "symbol", name, frozenset([name])))


def _key(size: Size) -> str:
    return "+".join("*".join([str(c), *(atom.key for atom in m)]) for m, c in terms_of(size))


def apply(kind: Literal["floordiv", "min", "max"], a: Size, b: Size) -> Sym:
    """The opaque atom `kind(a, b)`."""
    args = (a, b) if kind == "floordiv" else tuple(sorted((a, b), key=_key))
    key = f"{kind}({_key(args[0])},{_key(args[1])})"
    if len(key) > _LONGEST_KEY:
        key = key[:_LONGEST_KEY] + hashlib.sha256(key.encode()).hexdigest()
    inner = [atom for arg in args for atom in atoms_of(arg)]
    symbols = frozenset(name for atom in inner for name in atom.symbols)
    depth = 1 + max((atom.depth for atom in inner), default=0)
    return from_atom(Atom(key, kind, _text(kind, args), symbols, args, depth))


def _text(kind: str, args: Iterable[Size]) -> str:
    texts = [text if len(text) <= _LONGEST_TEXT else "..." for text in map(str, args)]
    if kind == "floordiv":
        left, right = (f"({text})" if " " in text or "*" in text else text for text in texts)
        return f"({left} // {right})"
    return f"{kind}({texts[0]}, {texts[1]})"


def exact_quotient(a: Size, b: Size) -> Size | None:
    """`a / b` where `b` divides `a` as a polynomial, else None."""

    def leading(size: Size) -> tuple[Monomial, int]:
        return max(terms_of(size), key=lambda term: (len(term[0]), term[0][::-1]))

    if b == 0:
        return None
    divisor, unit = leading(b)
    quotient: Size = 0
    while a != 0:
        monomial, coefficient = leading(a)
        if coefficient % unit or Counter(divisor) - Counter(monomial):
            return None
        rest = tuple(sorted((Counter(monomial) - Counter(divisor)).elements()))
        term = from_terms([(rest, coefficient // unit)])
        quotient, a = quotient + term, a - term * b
    return quotient


def _floordiv(a: Size, b: Size) -> Size:
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    if isinstance(b, Sym):
        return apply("floordiv", a, b)
    if b < 0:
        return -a // -b
    whole = from_terms((m, c // b) for m, c in terms_of(a) if not m or c % b == 0)
    rest = a - whole * b
    if not isinstance(rest, Sym):
        return whole
    if (found := lone_atom(rest)) and found[0].kind == "floordiv":
        (dividend, divisor), offset = found[0].args, found[1]
        if isinstance(divisor, int) and 0 < divisor * b <= _LARGEST_DIVISOR:
            return whole + (dividend + offset * divisor) // (divisor * b)  # strides multiply
    return whole + apply("floordiv", rest, b)


def lone_atom(size: Size) -> tuple[Atom, int] | None:
    """`atom` and `offset` where size = atom + offset."""
    terms = dict(terms_of(size))
    offset = terms.pop((), 0)
    match list(terms.items()):
        case [((atom,), 1)]:
            return atom, offset
    return None


def atoms_of(size: Size) -> list[Atom]:
    return list(dict.fromkeys(atom for monomial, _ in terms_of(size) for atom in monomial))


def nested_atoms(size: Size, known: Container[Atom] = ()) -> list[Atom]:
    """The atoms at every level, each once and after those inside it. The `known` ones are not opened."""
    found: dict[Atom, None] = {}
    waiting = atoms_of(size)
    while waiting:
        if (atom := waiting.pop()) not in found and atom not in known:
            found[atom] = None
            waiting += [inner for arg in atom.args for inner in atoms_of(arg)]
    return sorted(found, key=lambda atom: atom.depth)


def symbols_of(size: Size) -> set[str]:
    return {name for atom in atoms_of(size) for name in atom.symbols}


def substitute(size: Size, values: Mapping[Atom, Size]) -> Size:
    """Replace atoms at the top level of `size`."""
    if not any(atom in values for atom in atoms_of(size)):
        return size
    total: Size = 0
    for monomial, coefficient in terms_of(size):
        total += coefficient * element_count(values.get(atom, from_atom(atom)) for atom in monomial)
    return total


def evaluate(size: Size, values: Mapping[str, int]) -> int:
    """The value of `size`. A quotient by zero is 0: a size check refuses such a run."""
    if not isinstance(size, Sym):
        return size
    return _polynomial(size, values, {})


def _polynomial(size: Size, values: Mapping[str, int], compound: dict[str, int]) -> int:
    """`compound` keeps the values of the atoms that are no symbols, by their keys."""
    total = 0
    for monomial, product in terms_of(size):
        for atom in monomial:
            if atom.args and atom.key not in compound:
                for inner in nested_atoms(size) if atom.depth > _SHALLOW else [atom]:
                    if inner.args:
                        a, b = (_polynomial(arg, values, compound) for arg in inner.args)
                        kind = inner.kind
                        compound[inner.key] = (
                            min(a, b) if kind == "min" else max(a, b) if kind == "max" else b and a // b
                        )
            product *= compound[atom.key] if atom.args else values[atom.name]
        total += product
    return total


def evaluate_shape(shape: Iterable[Size], values: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(evaluate(size, values) for size in shape)


def element_count(shape: Iterable[Size]) -> Size:
    count: Size = 1
    for size in shape:
        count = count * size
    return count


def show_shape(shape: Iterable[object]) -> str:
    return f"[{', '.join(map(str, shape))}]"
