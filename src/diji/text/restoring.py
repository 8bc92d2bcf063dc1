"""Undoing a disguise in the model's output: stand-ins become what they stood for, and tags return to their words."""

from typing import NamedTuple

import numpy as np

from diji.text.disguise import Disguise, Required
from diji.text.tags import LIKE_WORD, SAME_WORD, Aligned, Weights, with_tags
from diji.text.words import run_together, units


class Restored(NamedTuple):
    text: str
    missing: dict[Required, int | None]
    """What had to be put in, and where in the output the model wrote another word for it."""
    omits: bool = False
    """Nothing in the output translates the words in some pair of tags."""


def restore(disguise: Disguise, output: str, alignment: Weights) -> Restored:
    """`alignment` is `(the output's characters, the source's units)`."""
    found, done = [], 0
    for gap, text in units(output):
        done += len(gap) + len(text)
        found.append(Aligned(gap[:1], text, alignment[done - len(text) : done], done - len(text)))
    # The longer first, so that a term is not looked for inside another.
    wanted = sorted(disguise.required, key=lambda required: -len(required.text))
    unmet = [required for required in wanted if not _claim(found, required, alignment.shape[1])]
    missing = {required: _insert(found, required, alignment.shape[1]) for required in unmet}
    for required in wanted:
        if required.text != required.final:  # a stand-in that was written twice
            found = [
                unit for unit in found if unit.fixed or unit.text != required.text or _share(unit, required) < LIKE_WORD
            ]
    if not disguise.tags:
        return Restored("".join(unit.gap + unit.text for unit in found).lstrip(), missing)
    text, omits = with_tags(disguise, found)
    return Restored(text, missing, omits)


def _share(unit: Aligned, required: Required) -> float:
    return float(unit.row[required.start : required.end].sum())


def _final(gap: str, required: Required, width: int) -> Aligned:
    rows = np.zeros((1, width), np.float32)
    rows[0, required.start : required.end] = 1
    return Aligned(gap, required.final, rows, fixed=True)


def _claim(found: list[Aligned], required: Required, width: int) -> bool:
    """Of the places where the output has the required text, take the one that is best aligned with its source."""
    wanted = units(required.text)
    places = [
        start
        for start, first in enumerate(found)
        if first.text == wanted[0][1]
        and not any(unit.fixed for unit in found[start : start + len(wanted)])
        and [(unit.gap, unit.text) for unit in found[start + 1 : start + len(wanted)]] == wanted[1:]
    ]
    if places:
        start = max(places, key=lambda place: _share(found[place], required))
        found[start : start + len(wanted)] = [_final(found[start].gap, required, width)]
    return bool(places)


def _insert(found: list[Aligned], required: Required, width: int) -> int | None:
    """In place of the word that the model wrote instead or, if it wrote none, where the source's order suggests."""
    rows = np.array([unit.row for unit in found], np.float32).reshape(len(found), width)
    # An article looks at its noun as much as the noun does, but is shorter.
    shares = [
        share * min(1, 0.4 + len(unit.text.encode()) / 8) * (unit.text.isalnum() and not unit.fixed)
        for unit, share in zip(found, rows[:, required.start : required.end].sum(axis=1).tolist(), strict=True)
    ]
    best = max(shares, default=0)
    rival = found[shares.index(best)].start if best > LIKE_WORD else None
    if best > SAME_WORD:
        start = shares.index(best)
        end = start + 1
    else:
        earlier = (rows[:, : required.start].sum(axis=1) - rows[:, required.end :].sum(axis=1)).tolist()
        start = end = int(np.cumsum([0, *earlier]).argmax())
    gap = found[start].gap if end > start else " " * bool(start and run_together("a", found[start - 1].text[-1:]))
    found[start:end] = [_final(gap or " " * bool(start and found[start - 1].fixed), required, width)]
    if start + 1 < len(found) and (run_together("a", found[start + 1].text) or found[start + 1].fixed):
        found[start + 1].gap = " "
    return rival
