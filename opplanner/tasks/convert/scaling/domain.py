"""The ranges of inputs, and required claims, in stored units."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from opplanner.claims.input_ranges import varies
from opplanner.claims.properties import property_claim
from opplanner.claims.spec import Spec
from opplanner.claims.syntax import parse
from opplanner.graph.nodes import Input
from opplanner.ir import DType
from opplanner.tasks.convert.proof import NotProved
from opplanner.tasks.convert.scaling.draft import Draft
from opplanner.tasks.convert.scaling.values import Fixed, headroom

_INPUT_BITS = 52  # so that a caller can scale an input in f64


def stored_input(draft: Draft, source: Input) -> tuple[Input, Fixed]:
    name, held = source.name, draft.program.ranges[source.name]
    site = draft.site()
    exponent = min(headroom(max(-held.lo, held.hi), _INPUT_BITS), draft.cap(site))
    if exponent < 0 or not held.finite:
        message = f"The input {name} may be too large for any scale in i64, so nothing was written."
        raise NotProved(
            "not-proved", message, f"Declare its finite range: --range {name}=LO..HI.", name, source.place
        )
    declared = draft.original.spec.ranges.get(name, source.range)
    assert declared is not None
    # Both the ends as they were typed and their floats lie inside, however an input is rounded.
    typed = [np.array(end, np.float64) for end in declared]
    floats = [end.astype(source.dtype.numpy).astype(np.float64) for end in typed]
    with np.errstate(over="ignore"):
        lo = np.floor(np.maximum(np.minimum(typed[0], floats[0]) * 2.0**exponent, -(2.0**53))).astype(
            np.int64
        )
        hi = np.ceil(np.minimum(np.maximum(typed[1], floats[1]) * 2.0**exponent, 2.0**53)).astype(np.int64)
    ends = Spec.of({"ranges": {name: (lo, hi) if varies(declared) else (int(lo), int(hi))}}).ranges[name]
    x = Fixed(name, draft.program.values[name].shape, exponent, int(lo.min()), int(hi.max()))
    x = draft.rounded(x, site, math.ldexp(0.5, -exponent))
    return replace(source, dtype=DType.I64, range=ends, scale=2**exponent), x


def in_stored_units(claim: str, results: Mapping[str, Fixed | str], outputs: Collection[str]) -> str:
    """The claim with each float value replaced by its integer over its scale."""
    is_property = property_claim(parse(claim))

    def stored(word: re.Match[str]) -> str:
        name = word[0].strip("`")
        if not isinstance(x := results.get(name), Fixed):
            return word[0]
        written = word[0] if name in outputs or x.name == name else f"`{x.name}`"
        return written if is_property else f"({written} / {2**x.exponent})"

    return re.sub(r"`[^`]*`|(?<![\w.])[^\W\d]\w*\b(?!\s*(\(|=[^=]))", stored, claim)
