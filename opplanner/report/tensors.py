"""What a run gave, in brief."""

from collections.abc import Mapping

import numpy as np

from opplanner.ir import Array, DType
from opplanner.report.terminal import Screen
from opplanner.report.wording import tensor_type

_VALUES_SHOWN = 6


def summary(arrays: Mapping[str, Array], scales: Mapping[str, int]) -> str:
    screen = Screen()
    rows = (
        [name, tensor_type(DType.of(array), array.shape, scales.get(name, 1)), _extent(array), _first(array)]
        for name, array in arrays.items()
    )
    screen.table(["output", "type", "range", "values"], rows)
    return str(screen)


def _extent(array: Array) -> str:
    finite = array[np.isfinite(array)]
    parts = [f"{_number(finite.min())}..{_number(finite.max())}"] if finite.size else []
    if finite.size < array.size:
        nans = np.count_nonzero(np.isnan(array))
        counts = {"NaN": nans, "infinite": array.size - finite.size - nans}
        parts += [f"{count:,} {kind}" for kind, count in counts.items() if count]
    return ", ".join(parts) or "empty"


def _first(array: Array) -> str:
    return " ".join(map(_number, array.flat[:_VALUES_SHOWN])) + (" ..." if array.size > _VALUES_SHOWN else "")


def _number(value: np.generic) -> str:
    return f"{value.item():.7g}" if DType.of(value).is_float else str(value)
