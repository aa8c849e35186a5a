"""Which axes a reduction takes in. Definitions and contracts share the rule."""

from collections.abc import Sequence

from opplanner.ir import Tensor, as_ints


def reduced_axes(
    x: Tensor,
    axes: int | Sequence[int] | None,
    noop_with_empty_axes: bool = False,
    axes_input: Tensor | None = None,
) -> list[int]:
    """As in ONNX: the input wins over the attribute, and no axes mean all, or none with the no-op flag."""
    if axes_input is not None:
        axes = as_ints(axes_input, "the axes")
    named = [] if axes is None else x.axes(axes)
    return named if named or noop_with_empty_axes else x.axes(None)


def axes_from(x: Tensor, axis: int) -> list[int]:
    return list(range(x.axis(axis), x.rank))
