"""Scoring a classifier."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from diji.errors import DijiError


@dataclass(frozen=True)
class Accuracy:
    accuracy: float
    """From 0 to 1."""
    texts: int


def label_numbers(given: Iterable[object], labels: Sequence[str]) -> dict[str, int]:
    """The place in `labels` of each given one: a label in any letter case or, if none of them is, its number."""
    names = {str(label).strip() for label in given}
    known = {spelt: number for spell in (str.casefold, str) for number, spelt in enumerate(map(spell, labels))}
    if not any(name.casefold() in known for name in names):
        known = {str(number): number for number in range(len(labels))}
    if unknown := sorted(name for name in names if name not in known and name.casefold() not in known):
        listed = ", ".join(labels[:10]) + ", …" * (len(labels) > 10)
        raise DijiError(f"the model has no label {unknown[0]!r}: use its names ({listed}), or their numbers from 0")
    return {name: known[name if name in known else name.casefold()] for name in names}
