"""The tree ensembles of `ai.onnx.ml`. All trees are walked at once, so only their depth adds steps."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
from pydantic import PositiveInt

from opplanner.formats.onnx.composing import Steps, Value, composed
from opplanner.formats.onnx.families.classical import as_rows, best, label_of, transformed
from opplanner.formats.onnx.forests import Forest, reals
from opplanner.ir import Array, DType
from opplanner.support.errors import Error

MAX_VOTES = 2**28
_AGGREGATES = {"AVERAGE": "reduce_mean", "SUM": "reduce_sum", "MIN": "reduce_min", "MAX": "reduce_max"}
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")


@contextmanager
def _reading(s: Steps) -> Iterator[None]:
    try:
        yield
    except KeyError as missing:
        raise s.invalid(f"{missing} is missing or unknown") from None
    except (ValueError, IndexError, TypeError) as failure:
        raise s.invalid(
            f"the lists of nodes and leaves do not fit together: {str(failure).rstrip('.')}"
        ) from None


def _scores(s: Steps, x: Value, forest: Forest, targets: int, aggregate: str, base: Array) -> Value:
    """[rows, targets], in f64 if the input or the tables are."""
    leaves, voted, weights = forest.votes
    x = as_rows(x)
    dtype = DType.F64 if DType.F64.numpy in (x.dtype.numpy, forest.splits.dtype, weights.dtype) else DType.F32
    if (len(forest.modes) + len(forest.roots)) * targets > MAX_VOTES:
        raise Error("limit-exceeded", f"The trees' nodes times their targets pass {MAX_VOTES}.", "Use fewer.")
    depth, trees, reached = forest.walked()
    children, upper, lower = forest.intervals(dtype.numpy)
    nodes = s("walk_trees", x.cast(dtype), forest.roots, forest.features, children, upper, lower, depth=depth)

    combine, neutral = {"MIN": (np.minimum, np.inf), "MAX": (np.maximum, -np.inf)}.get(aggregate, (np.add, 0))
    table = np.full((len(forest.modes), targets), neutral, dtype.numpy)
    combine.at(table, (leaves, voted), weights)
    # Each tree's extremes change no result, and give a far tighter range than the whole table's.
    lo, hi = (np.full((len(forest.roots), targets), end, dtype.numpy) for end in (np.inf, -np.inf))
    np.minimum.at(lo, trees, table[reached])
    np.maximum.at(hi, trees, table[reached])
    votes = s("minimum", s("maximum", s("gather", table, nodes), lo), hi)
    scores = s(_AGGREGATES[aggregate], votes, axes=[1], keepdims=False)
    if neutral:  # a target without a vote scores 0
        scores = s("where", s("is_inf", scores), s.constant(0, dtype), scores)
    return scores + s.constant(base, dtype) if base.size else scores


def regressor(
    s: Steps,
    x: Value,
    *,
    n_targets: PositiveInt,
    aggregate_function: Literal["AVERAGE", "SUM", "MIN", "MAX"] = "SUM",
    post_transform: str = "NONE",
    **given: Any,
) -> Value:
    with _reading(s):
        scores = _scores(
            s, x, Forest.by_ids(given, "target"), n_targets, aggregate_function, reals(given, "base_values")
        )
    return transformed(s, scores.cast(DType.F32), post_transform)


def classifier(
    s: Steps,
    x: Value,
    *,
    classlabels_int64s: list[int] | None = None,
    classlabels_strings: list[str] | None = None,
    post_transform: str = "NONE",
    **given: Any,
) -> list[Value | None]:
    count = len(classlabels_int64s or classlabels_strings or ())
    with _reading(s):
        forest, base = Forest.by_ids(given, "class"), reals(given, "base_values")
        _, voted, weights = forest.votes
        has_one_score = count == 2 and voted.min() == voted.max()
        if has_one_score:
            voted[:], count, base = 0, 1, base[-1:]
        scores = _scores(s, x, forest, count, "SUM", base).cast(DType.F32)
    if not has_one_score:
        return [label_of(s, best(s, scores), classlabels_int64s), transformed(s, scores, post_transform)]
    # ONNX leaves this case open. As in ONNX Runtime, the score is the second class's probability or margin.
    is_probability = weights.min() >= 0 and post_transform == "NONE"
    other = s("subtract", 1.0, scores) if is_probability else s("negate", scores)
    is_second = (scores > (0.5 if is_probability else 0.0)).reshape(-1)
    both = transformed(s, s("concat", other, scores, axis=1), post_transform)
    return [label_of(s, is_second, classlabels_int64s), both]


def ensemble(
    s: Steps,
    x: Value,
    *,
    n_targets: PositiveInt,
    aggregate_function: Literal[0, 1, 2, 3] = 1,
    post_transform: Literal[0, 1, 2, 3, 4] = 0,
    **given: Any,
) -> Value:
    with _reading(s):
        scores = _scores(
            s, x, Forest.by_places(given), n_targets, [*_AGGREGATES][aggregate_function], np.zeros(0)
        )
    return transformed(s, scores, _TRANSFORMS[post_transform])


_HINTS = ("nodes_hitrates", "nodes_hitrates_as_tensor")

RULES = {
    "ai.onnx.ml": {
        "TreeEnsemble": composed("walk_trees", ensemble, ignored=_HINTS),
        "TreeEnsembleClassifier": composed("walk_trees", classifier, ignored=_HINTS),
        "TreeEnsembleRegressor": composed("walk_trees", regressor, ignored=_HINTS),
    }
}
