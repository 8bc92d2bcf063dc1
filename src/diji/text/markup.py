"""Text with parts that translation must give back untouched: placeholders, code and inline tags."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto


class Kind(Enum):
    WORD = auto()
    """Stands for a word, as a placeholder, an address or a code span does."""
    POINT = auto()
    """Is no part of the grammar, as a comment or a line break is not. It stays beside the word that it touches."""
    OPEN = auto()
    CLOSE = auto()
    """With the latest OPEN that is not yet closed, surrounds some words and then their translation."""


@dataclass(frozen=True, eq=False)
class Mark:
    """A translation holds the very same objects as its source, once each, with its pairs nested as they were."""

    kind: Kind
    text: str


Piece = str | Mark
Marked = Sequence[Piece]
"""Every OPEN in it has its CLOSE."""


def text_of(pieces: Iterable[Piece]) -> str:
    return "".join([piece if isinstance(piece, str) else piece.text for piece in pieces])
