"""Launches that differ only in the tensors that they name, as those of a model's layers do."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from opplanner.backends.native.launch import Launch
from opplanner.ir import Prim, Var
from opplanner.schedule.matmul_layout import Matrices
from opplanner.schedule.steps import Epilogue, Step
from opplanner.schedule.views import View


def form_of(part: object) -> Hashable:
    """Launches of one form do the same `work` at any sizes, but for the bases of its views."""
    if isinstance(part, Var):
        return part if part.prim is Prim.SIZES else (part.dtype, part.shape)
    if isinstance(part, View):
        return form_of(part.base), part.shape, part.strides, part.offset
    if isinstance(part, Launch | Step | Matrices | Epilogue):
        return type(part).__name__, *(form_of(getattr(part, name)) for name in part.__dataclass_fields__)
    if isinstance(part, tuple | list):
        return tuple(map(form_of, part))
    return id(part) if isinstance(part, np.ndarray) else part
