"""Replays the points that the linear method's attack found. It sees no rounding, so they may be harmless."""

from collections.abc import Iterable, Mapping

import numpy as np

from opplanner.ir import Array
from opplanner.search.witnesses.candidates import Inputs
from opplanner.search.witnesses.patterns import ordinary
from opplanner.search.witnesses.trials import Trials


def replay_suspects(trials: Trials, suspects: Iterable[Mapping[str, Array]]) -> None:
    candidates = trials.candidates
    for sizes in candidates.sizes.small()[:1]:
        for suspect in suspects:
            if not trials.should_continue(0.25):
                return
            inputs: Inputs = (
                dict(candidates.anchor(sizes) or {}) if len(suspect) < len(trials.program.inputs) else {}
            )
            for name in trials.program.inputs:
                slot = candidates.slot(name, sizes)
                with np.errstate(all="ignore"):
                    if name in suspect:
                        x = slot.near(suspect[name])
                    else:
                        x = inputs[name] if name in inputs else ordinary(slot, np.random.default_rng(0))
                    inputs[name] = np.array(slot.inside(np.broadcast_to(x, slot.shape)), order="C")
            trials.record(trials.run(inputs, sizes)[0])
