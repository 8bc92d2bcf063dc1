"""Drawing a token at random."""

import numpy as np

from diji.search.decoder import Floats
from diji.search.settings import SearchSettings

_FLOORS = (1e-2, 1e-4, 1e-7, 0.0)
"""Of the best token's chance. Sorting a whole vocabulary can take longer than a step, and is seldom needed."""


def draw(log_probs: Floats, settings: SearchSettings, random: np.random.Generator) -> int:
    """Apply the temperature, then top-k, top-p and min-p, and draw from what is left."""
    with np.errstate(over="ignore", invalid="ignore"):
        odds = np.exp((log_probs - log_probs.max()).astype(np.float64) / settings.temperature)
    share, whole, likely = random.random(), odds.sum(), odds.sum(where=odds >= settings.min_p)
    for floor in _FLOORS:
        [tokens] = np.nonzero(~(odds < floor))
        tokens = tokens[np.argsort(-log_probs[tokens], stable=True)][: settings.top_k or None]
        mass = odds[tokens].cumsum()
        if not floor or len(tokens) == settings.top_k:
            whole = mass[-1]
        elif settings.top_k:
            continue
        elif settings.top_p == 1:  # the mass to draw from is known, so the tokens up to the drawn one are enough
            if (place := mass.searchsorted(share * likely)) < len(tokens):
                return int(tokens[place])
            continue
        if (last := mass.searchsorted(settings.top_p * whole)) < len(tokens):
            break
    kept = mass[: max(1, min(last + 1, np.count_nonzero(odds[tokens] >= settings.min_p)))]
    return int(tokens[min(kept.searchsorted(share * kept[-1]), len(kept) - 1)])
