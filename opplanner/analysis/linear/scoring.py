"""Guesses which split gains most. No proof rests on a guess."""

import numpy as np

from opplanner.analysis.linear.bounds import Bound, Relaxation, Tuning
from opplanner.analysis.linear.envelopes import Triangle
from opplanner.analysis.linear.layers import SOURCE
from opplanner.ir import Array

_TRIED = 6  # ReLUs of each branch


def input_scores(relaxation: Relaxation, bound: Bound, width: Array) -> dict[int, Array]:
    """An input is charged with its share of what each relaxation loses."""
    lost, score = losses(relaxation, bound), 0.1 * np.abs(bound.slopes[:, 0]) * width
    for number, (elements, shares) in relaxation.influences.items():
        score += (np.take_along_axis(lost[number], elements, 1)[:, None] @ shares)[:, 0] * (width > 0)
    return {SOURCE: score}


def neuron_scores(
    relaxation: Relaxation, bound: Bound, width: Array, coefficients: Array, tuning: Tuning
) -> dict[int, Array]:
    """By what each relaxation loses. Where only ReLUs count, both halves of the likeliest few are tried."""
    scores = {SOURCE: 1e-9 * np.abs(bound.slopes[:, 0]) * width, **losses(relaxation, bound, True)}
    relus = {n: x for n, x in relaxation.envelopes.items() if isinstance(x, Triangle)}
    others = (x for n, x in relaxation.network.relaxed.items() if n not in relus)
    if not relus or any(layer.split_gain == 1 for layer in others):
        return scores
    lost = np.concatenate([np.maximum(-bound.met[n][:, 0], 0) * x.gap for n, x in relus.items()], 1)
    tried = np.argsort(-lost, 1)[:, :_TRIED]
    places = np.cumsum([0, *(x.gap.shape[1] for x in relus.values())])
    gains = np.tile(np.take_along_axis(lost, tried, 1), 2) - bound.lower
    multipliers, picks = dict(tuning.multipliers), {}
    for (number, relu), start, end in zip(relus.items(), places, places[1:], strict=False):
        (operand,) = relaxation.network.layers[number].operands
        picks[operand] = pick = tried[..., None] == np.arange(start, end)
        # A half has the slope 0 or 1 in place of the chord's, and no gap.
        met, chord = pick * np.minimum(bound.met[number], 0), relu.chord[:, None]
        before = multipliers.get(operand, np.zeros_like(chord))
        multipliers[operand] = before + np.concatenate([met * chord, met * (chord - 1)], 1)
        gains += relaxation.held(operand, before) - relaxation.held(operand, multipliers[operand])
    rows = coefficients.repeat(gains.shape[1], 1)
    gains += relaxation.bound(
        relaxation.network.last, rows, Tuning(tuning.blends, multipliers, tuning.tilts)
    ).lower
    a, b = np.split(np.maximum(np.nan_to_num(gains), 0), 2, 1)
    merit = np.minimum(a, b) + 0.1 * np.maximum(a, b)
    return {
        n: 1e-3 * x + (merit[:, None] @ picks[n])[:, 0] if n in picks else 1e-3 * x for n, x in scores.items()
    }


def losses(relaxation: Relaxation, bound: Bound, of_splits: bool = False) -> dict[int, Array]:
    """For each element of an operand, what the relaxation that reads it costs the bound."""
    lost: dict[int, Array] = {}
    for number, layer in relaxation.network.relaxed.items():
        met, gap, (operand,) = bound.met[number][:, 0], relaxation.envelopes[number].gap, layer.operands
        loss = np.nan_to_num(gap * (np.maximum(-met, 0.3 * met) if layer.breaks_at_zero else np.abs(met)))
        loss *= layer.split_gain if of_splits else 1.0
        is_loose = layer.looseness(relaxation.boxes[operand]) > 0
        lost[operand] = lost.get(operand, 0.0) + np.tile(loss, layer.arity) * is_loose
    return lost
