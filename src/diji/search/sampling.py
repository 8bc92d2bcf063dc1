"""Drawing a token at random."""

import numpy as np

from diji.search.decoder import Floats
from diji.search.settings import SearchSettings


def draw(log_probs: Floats, settings: SearchSettings, random: np.random.Generator) -> int:
    """Apply the temperature, then top-k, then top-p, and draw from what is left."""
    tokens = np.argsort(-log_probs, stable=True)[: settings.top_k or None]
    with np.errstate(over="ignore", invalid="ignore"):
        mass = np.exp((log_probs[tokens] - log_probs[tokens[0]]).astype(np.float64) / settings.temperature).cumsum()
    kept = mass[: np.searchsorted(mass, settings.top_p * mass[-1]) + 1]
    return int(tokens[np.searchsorted(kept, random.random() * kept[-1])])
