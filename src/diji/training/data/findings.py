"""What is wrong with some of a corpus's pairs, and what was done about it."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

DROPPED = "dropped"
_PLACES_SHOWN = 5


class Kind(StrEnum):
    EMPTY = "empty"
    OVER_LONG = "over-long"
    DUPLICATE = "duplicate"
    MISALIGNED = "misaligned"
    OVERLAP = "overlap"


_WORDING = {
    Kind.EMPTY: "empty {pairs}",
    Kind.OVER_LONG: "over-long {pairs}",
    Kind.DUPLICATE: "duplicate {pairs}",
    Kind.MISALIGNED: "probably misaligned {pairs}",
    Kind.OVERLAP: "{pairs} overlapping the validation set",
}


@dataclass(frozen=True, eq=False)
class Finding:
    kind: Kind
    lines: NDArray[np.int64]
    """In rising order, and at least one."""
    action: str
    unit: str = "pair"

    def summary(self) -> str:
        count = len(self.lines)
        return f"{count:,} " + _WORDING[self.kind].format(pairs=self.unit + "s" * (count != 1))

    def describe(self) -> str:
        """As in: 72 probably misaligned pairs (lines 8, 101-170, 412): dropped."""
        return f"{self.summary()} ({'line' if len(self.lines) == 1 else 'lines'} {self._places()}): {self.action}"

    def _places(self) -> str:
        """Long ranges get the room first, so that stray lines cannot hide a shifted run."""
        breaks = np.flatnonzero(np.diff(self.lines) > 1)
        firsts, lasts = self.lines[np.r_[0, breaks + 1]], self.lines[np.r_[breaks, -1]]
        sizes = lasts - firsts + 1
        shown = np.sort(np.argsort(-sizes, kind="stable")[:_PLACES_SHOWN])
        places = ", ".join(f"{firsts[at]}-{lasts[at]}" if sizes[at] > 1 else str(firsts[at]) for at in shown)
        rest = len(self.lines) - sizes[shown].sum()
        return f"{places} and {rest:,} more" if rest else places
