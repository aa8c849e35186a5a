"""Recognises an obligation by what it is about, whatever its node is called.

Users store fingerprints in waivers, so a change to what goes into one makes those waivers lapse.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pydantic_core import to_jsonable_python

from opplanner.graph.dataflow import Dataflow
from opplanner.ir import NodeTrace, Program
from opplanner.support.places import RecordedPlace

_DEPTH = 2  # levels of operands that count: an edit further up leaves a finding what it was
_INPUTS = 16  # names kept of the inputs that reach a node, which keeps the work linear
_SPELLED_OUT = 8  # elements of an integer constant that still count as a setting, such as axes


class Subject(NamedTuple):
    kind: str
    node: str
    statement: str = ""  # the text of a claim


class _Cone(NamedTuple):
    """What a value is computed from."""

    levels: tuple[str, ...]  # digests of the operators, down to each depth from 0 to _DEPTH
    inputs: tuple[str, ...]


def fingerprints(program: Program, flow: Dataflow[NodeTrace], subjects: Sequence[Subject]) -> list[str]:
    """`KIND/DIGEST` for each. Those that look alike end in `-1of2` and `-2of2`, so no two are equal."""
    cones = _cones(program, flow)
    digests = (_digest(x.kind, x.statement, cones.get(x.node), *_code(program, x.node)) for x in subjects)
    stems = [f"{x.kind}/{digest[:12]}" for x, digest in zip(subjects, digests, strict=True)]
    totals, seen = Counter(stems), Counter[str]()
    numbered = []
    for stem in stems:
        seen[stem] += 1
        # With the total in it, a waiver lapses when a look-alike comes or goes, and cannot pass to the next.
        numbered.append(stem if totals[stem] == 1 else f"{stem}-{seen[stem]}of{totals[stem]}")
    return numbered


def unnumbered(fingerprint: str) -> str:
    """The same for all that look alike."""
    return re.sub(r"-\d+of\d+$", "", fingerprint)


def _code(program: Program, node: str) -> list[str]:
    """The words of its source line, where the graph holds them. A file may be at hand on one machine only."""
    place = program.nodes[node].place if node in program.nodes else None
    return re.findall(r"\w+|\S", place.text.partition("#")[0]) if isinstance(place, RecordedPlace) else []


def _cones(program: Program, flow: Dataflow[NodeTrace]) -> dict[str, _Cone]:
    """Of every node, and of the inputs and constants, at which an obligation may lie too."""
    sources = {name: _source(program, name) for name in program.values if name not in flow.producers}
    cones: dict[str, _Cone] = {}

    def cone_of(value: str) -> _Cone:
        if (producer := flow.producer(value)) is None:
            return sources[value]
        cone, index = cones[producer.name], producer.outputs.index(value)
        return cone._replace(levels=tuple(f"{x}:{index}" for x in cone.levels)) if index else cone

    for node in flow.nodes.values():
        operands = [cone_of(value) for value in node.inputs if value]
        label = _label(node)
        levels = (label, *(_digest(label, [x.levels[depth] for x in operands]) for depth in range(_DEPTH)))
        cones[node.name] = _Cone(levels, _first(name for x in operands for name in x.inputs))
    return sources | cones


def _source(program: Program, name: str) -> _Cone:
    """An input counts by its name. A constant's name may be generated, and weights change with training."""
    if name in program.inputs:
        return _Cone((_digest("input", name),) * (_DEPTH + 1), (name,))
    var = program.values[name]
    data, label = var.data, ""
    if data is not None:
        is_setting = data.ndim == 0 or (not var.dtype.is_float and data.size <= _SPELLED_OUT)
        label = _digest("constant", data.tolist() if is_setting else data.shape)
    return _Cone((label,) * (_DEPTH + 1), ())


def _label(node: NodeTrace) -> str:
    """Settings at their defaults are left out, so that an operator may gain one."""
    parameters = node.operator.signature.parameters
    given = {key: x for key, x in node.attributes.items() if repr(x) != repr(parameters[key].default)}
    absent = [place for place, name in enumerate(node.inputs) if not name and any(node.inputs[place:])]
    return _digest(node.operator.name, sorted(given.items()), absent)


def _first(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(names))[:_INPUTS])


def _digest(*parts: object) -> str:
    return hashlib.sha256(_JSON.encode(parts).encode()).hexdigest()


def _plain(value: object) -> object:
    """An arbitrary object's text may hold its address, which changes from run to run."""
    return to_jsonable_python(value, fallback=lambda other: type(other).__name__)


_JSON = json.JSONEncoder(default=_plain, check_circular=False)
