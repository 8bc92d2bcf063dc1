"""Signs, in the two texts alone, that a translation has gone wrong."""

import re
from collections import Counter
from itertools import pairwise

import regex

from diji.text.words import IDEOGRAPHS

_WORDS = re.compile(rf" ?([{IDEOGRAPHS}]|\w++|\S)")
_MAY_BE_WIDE = re.compile("[\u3040-\ud7ff]")
_WIDE = [(regex.compile(r"\p{Han}+"), 3), (regex.compile(r"[\p{Hangul}\p{Hira}\p{Kana}]+"), 2)]
"""About how many Latin letters say as much as one such character."""
_NUMBER = re.compile(r"\d\d*(?:[.,:]\d+)*")
_GROUPED = re.compile(r"\d(?<![\d.,]\d)\d{0,2}(?:([.,'’\s])(?:\d\d\1)*\d{3}(?:\1\d{3})*)(?!\d)")
_LEAST_SHARE, _MOST_SHARE, _SLACK = 0.68, 2.5, 14
"""Of the source's length, give or take so many letters."""
_COPIED_RUN = 5
_SPELT_OUT = 12
"""Numbers up to this are often written as words."""


def faults(source: str, output: str, other_language: bool = True) -> set[str]:
    """Some of `empty`, `loop`, `omission`, `untranslated` and `number`."""
    if not any(map(str.isalnum, output)):
        return {"empty"}
    wanted, written, repeats = _length(source), _length(output), _repeats(output)
    found = set()
    if other_language and _copies(source, output):
        found.add("untranslated")
    if (repeats and repeats > _repeats(source)) or written > _MOST_SHARE * wanted + 3 * _SLACK:
        found.add("loop")
    if written < _LEAST_SHARE * wanted - _SLACK:
        found.add("omission")
    if _changes_a_number(source, output):
        found.add("number")
    return found


def _length(text: str) -> int:
    if text.isascii() or not _MAY_BE_WIDE.search(text):
        return len(text)
    return len(text) + sum([len("".join(script.findall(text))) * (width - 1) for script, width in _WIDE])


def _copies(source: str, output: str) -> bool:
    """Whether several words in small letters stand in a row on both sides."""
    words = output.split()
    if len(set(words).intersection(source.split())) < _COPIED_RUN:
        return False
    runs = (" ".join(words[start : start + _COPIED_RUN]) for start in range(len(words) - _COPIED_RUN + 1))
    return any(run in source and run.islower() and run.replace(" ", "").isalpha() for run in runs)


def _repeats(text: str) -> int:
    """The most times that a phrase comes again at once. Inside a sentence, a few words said twice count as 0."""
    words, most = _WORDS.findall(text.lower()), 0
    if len(words) == 2:
        return int(words[0] == words[1] and len(words[0]) > 1)
    if len(set(words)) > len(words) - 2 or len(set(pairwise(words))) == len(words) - 1:
        return 0
    last_seen: dict[str, int] = {}
    runs: dict[int, int] = {}
    for place, word in enumerate(words):
        runs = {period: run + 1 for period, run in runs.items() if words[place - period] == word}
        if word in last_seen:
            runs.setdefault(place - last_seen[word], 1)
        last_seen[word] = place
        for period, run in runs.items():
            if run >= (2 * period if period < 4 else period) and any(map(str.isalpha, words[place - period : place])):
                most = max(most, run // period)
    return most


def _changes_a_number(source: str, output: str) -> bool:
    if not _NUMBER.search(source):
        return False
    spelt = _numbers(source), _numbers(output)
    if spelt[0] == spelt[1]:
        return False
    given, written = (Counter(map(_parts, numbers)) for numbers in spelt)
    new = written - given
    return any(
        new or rest or whole > _SPELT_OUT
        for whole, *rest in given - written
        if not (whole < 24 and ((whole + 12) % 24, *rest) in new)  # 3 p.m. is 15 Uhr
    )


def _numbers(text: str) -> list[str]:
    return _NUMBER.findall(_GROUPED.sub(lambda number: number[0].replace(number[1], ""), text))


def _parts(number: str) -> tuple[int, ...]:
    """In a form that does not depend on the language's separators or digits."""
    whole, *rest = re.split(r"[.,:]", number)
    # A leading 1 keeps the zeros of 0.05; 9:00 is 9.
    return int(whole[:4000]), *(int("1" + part[:4000]) for part in rest if int(part[:4000]))
