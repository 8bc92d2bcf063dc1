"""sacreBLEU's chrF, with the n-grams counted in NumPy: its own counting takes as long as a small model's search."""

from collections.abc import Sequence

import numpy as np
from sacrebleu import CHRF

from diji.search.decoder import Ints

BLOCK = 256
"""Lines counted at once."""
CODE_POINTS = 0x110000


def chrf(translations: Sequence[str], references: Sequence[str]) -> tuple[float, str]:
    """The corpus's score, and its signature."""
    metric = CHRF(references=[references[:1]])  # from which the signature learns their number
    blocks = (slice(start, start + BLOCK) for start in range(0, len(references), BLOCK))
    counts = np.sum([_counts(translations[block], references[block]) for block in blocks], axis=0)
    return metric._compute_f_score(counts.ravel().tolist()), str(metric.get_signature())


def _counts(translations: Sequence[str], references: Sequence[str]) -> Ints:
    """For each order: the translations' n-grams, the references', and those that they share."""
    texts, lines = ["".join(text.split()) for text in (*translations, *references)], len(references)
    points = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.uint32)
    lengths = np.array(list(map(len, texts)))
    owners, places, ends = np.arange(len(texts)).repeat(lengths), np.arange(len(points)), lengths.cumsum()
    grams, counts = owners % lines, []  # each n-gram gets a number, which no other pair of lines has
    for order in range(1, CHRF.CHAR_ORDER + 1):
        fits = places + order <= ends[owners]
        owners, places = owners[fits], places[fits]
        distinct, grams = np.unique(grams[fits] * CODE_POINTS + points[places + order - 1], return_inverse=True)
        written, wanted = (
            np.bincount(grams[side], minlength=len(distinct)) for side in (owners < lines, owners >= lines)
        )
        each = (lengths - order + 1).clip(min=0).reshape(2, lines)
        # A translation's n-grams do not count where its reference is too short to have any.
        counts.append([each[0, each[1] > 0].sum(), each[1].sum(), np.minimum(written, wanted).sum()])
    return np.array(counts)
