"""Looks for an input that refutes each open obligation: seeded, and bounded in steps."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from opplanner.ir import Check, Property, Var
from opplanner.search.witnesses.candidates import Inputs, Recipe, Witness
from opplanner.search.witnesses.descent import Descent
from opplanner.search.witnesses.margins import Margin
from opplanner.search.witnesses.sizes import Sizes
from opplanner.search.witnesses.trials import Trials

_MAX_MARGINS = 8
_RESTARTS = 4


@dataclass
class _Objective:
    """An obligation to steer towards, and the nearest misses so far."""

    target: str
    margin: Margin
    misses: list[tuple[float, Inputs, Sizes]] = field(default_factory=list)


def find_witnesses(trials: Trials) -> dict[str, Witness]:
    """By obligation id. Each number is the share of the budget that may be spent by the end of its stage."""
    candidates, space = trials.candidates, trials.candidates.sizes
    _refute_sizes(trials)
    small, plain = space.small(), candidates.plain_recipes()
    if not candidates.is_inhabited():
        return trials.witnesses
    objectives = _objectives(trials)
    mixtures = itertools.islice(candidates.recipes(), len(plain), None)
    _sweep(trials, objectives, ((recipe, sizes) for sizes in small[:2] for recipe in plain), 0.3)
    large = space.large(trials.budget // 25)
    _sweep(trials, objectives, ((recipe, sizes) for recipe in plain[1:] for sizes in large), 0.5, extra=0.1)
    _sweep(
        trials,
        objectives,
        zip(itertools.islice(mixtures, 150), itertools.cycle(small or large)),
        0.6,
        extra=0.1,
    )
    _sweep(trials, objectives, ((recipe, sizes) for sizes in space.notable() for recipe in plain[:2]), 0.65)
    _descend(trials, objectives, 0.9)
    _sweep(trials, [], zip(mixtures, itertools.cycle(small or large)), 1)
    return trials.witnesses


def _refute_sizes(trials: Trials) -> None:
    space = trials.candidates.sizes
    for findings in trials.targets.values():
        check = findings[0].about
        if isinstance(check, Check) and not isinstance(check.condition, Var):
            sizes = space.first(partial(space.breaks, check))
            affordable = sizes is not None and (check.essential or space.cost(sizes) <= trials.budget)
            if sizes is not None and affordable and (inputs := trials.candidates.anchor(sizes)) is not None:
                before = trials.spent
                trials.record(trials.run(inputs, sizes)[0])
                trials.spent = before


def _objectives(trials: Trials) -> list[_Objective]:
    objectives = []
    for name, findings in trials.targets.items():
        for finding in findings[:2]:
            assert not isinstance(finding.about, Property)
            if margin := Margin.of(finding.about, finding.kind, trials.program.consumers):
                objectives.append(_Objective(name, margin))
    return objectives


def _open(trials: Trials, objectives: list[_Objective]) -> list[_Objective]:
    return list(
        itertools.islice(
            (objective for objective in objectives if objective.target not in trials.witnesses), _MAX_MARGINS
        )
    )


def _sweep(
    trials: Trials,
    objectives: list[_Objective],
    choices: Iterable[tuple[Recipe, Sizes]],
    share: float,
    extra: float = 0.3,
) -> None:
    """Try recipes until `share` of the budget is spent in all, or `extra` of it here."""
    share = min(share, trials.spent / trials.budget + extra) if share < 1 else share
    for recipe, sizes in choices:
        if not trials.should_continue(share):
            return
        cost = trials.candidates.sizes.cost(sizes)
        inputs = trials.build(recipe, sizes) if cost <= trials.budget // 4 else None
        if inputs is None:
            continue
        steered = _open(trials, objectives)
        found, values = trials.run(
            inputs, sizes, [var for objective in steered for var in objective.margin.needs]
        )
        for name in [name for name in found if name not in trials.witnesses]:
            trials.witnesses[name] = _smallest(trials, name, found[name], recipe, sizes)
        for objective in steered:
            if (distance := objective.margin.measure(values)) < np.inf and all(
                distance != d for d, *_ in objective.misses
            ):
                objective.misses = sorted(
                    [*objective.misses, (distance, inputs, sizes)], key=lambda miss: miss[0]
                )[:_RESTARTS]


def _smallest(trials: Trials, name: str, witness: Witness, recipe: Recipe, sizes: Sizes) -> Witness:
    """The same recipe at the least sizes where it still fails."""
    space, before = trials.candidates.sizes, trials.spent

    def fails(smaller: Sizes) -> bool:
        nonlocal witness
        affordable = trials.spent - before < trials.shrinking_budget and space.fits(smaller)
        inputs = trials.build(recipe, smaller) if affordable else None
        found = trials.run(inputs, smaller)[0] if inputs is not None else {}
        witness = found.get(name, witness)
        return name in found

    space.shrunk(sizes, fails)
    trials.shrinking_budget -= trials.spent - before
    trials.spent = before
    return witness


def _descend(trials: Trials, objectives: list[_Objective], share: float) -> None:
    for restart in range(_RESTARTS):
        steered = [objective for objective in _open(trials, objectives) if restart < len(objective.misses)]
        for place, objective in enumerate(steered):
            spent = trials.spent / trials.budget
            own = spent + (share - spent) / (len(steered) - place) * (0.6 if restart < _RESTARTS - 1 else 1)
            _, inputs, sizes = objective.misses[restart]
            Descent(trials, objective.target, objective.margin, sizes, own).run(inputs)
