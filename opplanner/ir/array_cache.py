"""Keeps what is computed from an array of weights for as long as that array lives."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from opplanner.ir.dtypes import Array
from opplanner.ir.mapped import release_pages

T = TypeVar("T")

_KEPT_PER_ARRAY = 16
_results: dict[int, dict[Hashable, Any]] = {}


def remembered(array: Array, key: Hashable, compute: Callable[[], T]) -> T:
    """`compute()`, which must not refer to `array` in its result. An array that can change has no memory."""
    owner: Any = array
    while isinstance(owner, np.ndarray):
        if owner.flags.writeable:
            return compute()
        owner = owner.base
    if id(array) not in _results:
        weakref.finalize(array, _results.pop, id(array), None)
    kept = _results.setdefault(id(array), {})
    result: T | None = kept.get(key)
    if result is None:
        if len(kept) >= _KEPT_PER_ARRAY:
            kept.clear()
        result = kept[key] = compute()
        release_pages(array)
    return result
