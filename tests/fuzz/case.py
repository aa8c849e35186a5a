"""What a user writes, as plain data: a graph with one output `y`, a spec, and inputs to run it on."""

import re
from dataclasses import dataclass, field, replace

import numpy as np


@dataclass(frozen=True)
class Input:
    dtype: str
    shape: tuple
    range: tuple | None = None
    scale: int = 1


@dataclass(frozen=True)
class Node:
    op: str
    inputs: tuple
    attributes: dict
    dtype: str  # of the result, like the scale
    scale: int = 1


@dataclass(frozen=True)
class Case:
    inputs: dict[str, Input] = field(default_factory=dict)
    constants: dict[str, np.ndarray] = field(default_factory=dict)
    nodes: dict[str, Node] = field(default_factory=dict)  # in order; the last is y
    spec: dict = field(default_factory=dict)  # keywords of `plan` and `check`
    trials: tuple = ()  # each maps the inputs to arrays, which may lie outside the domain
    form: str = "builder"  # a key of forms.FORMS
    as_lists: bool = False  # give constants and inputs as Python lists
    effort: str = "plan"  # "report" also calls `check` where all is proved, and "search" wherever

    @property
    def result(self):
        return next(reversed(self.nodes))

    @property
    def scale(self):
        return self.nodes[self.result].scale

    def range_of(self, name):
        return self.spec.get("ranges", {}).get(name, self.inputs[name].range)

    def ending_at(self, result):
        """With `result` as y, and without what neither it nor the spec needs."""
        needed = {result, *re.findall(r"\w+", str([self.spec.get(key) for key in ("assume", "require")]))}
        for name, node in reversed(self.nodes.items()):
            if name in needed:
                needed.update(node.inputs)
        needed |= {name for name, source in self.inputs.items() if needed & set(source.shape)}
        needed |= {size for name in needed & self.inputs.keys() for size in self.inputs[name].shape}

        def kept(named):
            return {name: x for name, x in named.items() if name in needed}

        spec = self.spec | {key: kept(self.spec[key]) for key in ("ranges", "dims") if key in self.spec}
        return replace(
            self,
            inputs=kept(self.inputs),
            constants=kept(self.constants),
            nodes=kept(self.nodes),
            spec={key: x for key, x in spec.items() if x},
            trials=tuple(map(kept, self.trials)),
        )
