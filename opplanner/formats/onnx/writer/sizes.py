"""Computes symbolic sizes in ONNX, from the shapes of values that have them."""

from collections.abc import Iterable
from functools import reduce

from opplanner.formats.onnx.writer.draft import Draft, NotInOpset
from opplanner.shapes import Bounds, Shape, Size, Sym
from opplanner.shapes.size import Atom, from_atom, nested_atoms, terms_of


class Sizes:
    """Each size is an i64 tensor of shape [1]."""

    def __init__(self, draft: Draft, bounds: Bounds) -> None:
        self._draft, self._bounds = draft, bounds
        self._axes: dict[Size, tuple[str, int]] = {}
        self._written: dict[Size, str] = {}
        self._lists: dict[Shape, str] = {}

    def copy(self) -> "Sizes":
        """For a subgraph, whose values nothing outside may read."""
        copy = Sizes(self._draft, self._bounds)
        copy._axes, copy._written, copy._lists = self._axes, dict(self._written), dict(self._lists)
        return copy

    def note(self, value: str, shape: Shape) -> None:
        for axis, size in enumerate(shape):
            self._axes.setdefault(size, (value, axis))

    def list_of(self, sizes: Iterable[Size]) -> str:
        sizes = tuple(sizes)
        if not any(isinstance(size, Sym) for size in sizes):
            return self._draft.constant(sizes)
        if sizes not in self._lists:
            parts = [self.one(size) for size in sizes]
            self._lists[sizes] = self._draft.step("Concat", *parts, axis=0) if parts[1:] else parts[0]
        return self._lists[sizes]

    def scalar(self, size: Size) -> str:
        if isinstance(size, int):
            return self._draft.constant(size)
        return self._draft.step("Squeeze", self.one(size), axes=[0])

    def one(self, size: Size) -> str:
        if isinstance(size, int):
            return self._draft.constant([size])
        for atom in nested_atoms(size):
            if from_atom(atom) not in self._written:
                self._written[from_atom(atom)] = self._atom(atom)
        if size not in self._written:
            terms = (
                [self._written[from_atom(atom)] for atom in atoms]
                + [self.one(count)] * (count != 1 or not atoms)
                for atoms, count in terms_of(size)
            )
            self._written[size] = self._joined("Add", [self._joined("Mul", factors) for factors in terms])
        return self._written[size]

    def _joined(self, op_type: str, parts: list[str]) -> str:
        return reduce(lambda a, b: self._draft.step(op_type, a, b), parts)

    def _atom(self, atom: Atom) -> str:
        step = self._draft.step
        if atom.kind == "symbol":
            if from_atom(atom) not in self._axes:
                raise NotInOpset(f"way to tell the size {atom}")
            value, axis = self._axes[from_atom(atom)]
            return step("Gather", step("Shape", value), self._draft.constant([axis]))
        a, b = map(self.one, atom.args)
        if atom.kind != "floordiv":
            return step("Where", step("Less", a, b), *((a, b) if atom.kind == "min" else (b, a)))
        if all(self._bounds.le(0, size) for size in atom.args):
            return step("Div", a, b)
        return step("Div", step("Sub", a, step("Mod", a, b)), b)
