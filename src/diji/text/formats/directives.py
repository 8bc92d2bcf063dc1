"""The printf and brace directives in a program's messages, which must still fit its arguments once translated."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import TypeGuard

from diji.text.markup import Kind, Mark, Marked, Piece, text_of
from diji.text.patterns import PRINTF_FLAGS, PRINTF_TYPE

ESCAPE = "\U0010fffd"
"""Stands for the backslash of an escape that polib does not know, such as `\\033`."""
_CONVERSION = rf"(?:\d+|\*(?:\d+\$)?)?(?:\.(?:\d+|\*(?:\d+\$)?)?)?(?:<\w+>|{PRINTF_TYPE})"
_BRACES = r"\{[^{}\s]*(?:\{\w*\}[^{}\s]*)?\}"
_OTHERS = rf"{ESCAPE}(?:[0-7]{{1,3}}|x[0-9a-fA-F]+|.)(?:\[[\d;]*m)?|(?<![\w-])--?[a-zA-Z][\w-]*(?:\[?=[\w-]+\]?)?"
"""Escapes, and command-line options."""
_PRINTF = {"awk", "c", "gcc-internal", "java-printf", "javascript", "objc", "perl", "php"}
"""These can number their arguments."""
_IN_ORDER = re.compile(r"%(?!\(|\d+\$|m)|\{[:!}]")
_COUNT = re.compile(r"%(?:\(\w+\)|\d+\$)?'?\d*[ljz]*[diun]|%\(\w+\)s|\{\w*(?::\w*)?\}")


@dataclass(frozen=True)
class Syntax:
    """By an entry's flags, such as `c-format`."""

    percent: bool
    braces: bool
    numbers: bool

    @staticmethod
    def of(flags: Collection[str]) -> Syntax:
        formats = {flag.removesuffix("-format") for flag in flags}
        return Syntax(bool(formats & {*_PRINTF, "python"}), "python-brace" in formats, bool(formats & _PRINTF))

    def pieces(self, text: str) -> list[Piece]:
        """Directives become marks, and doubled signs single."""
        flags = f"[{PRINTF_FLAGS}{' I' * self.percent}]*+"
        doubled = "|".join(["%%"] * self.percent + [r"\{\{|\}\}"] * self.braces) or "(?!)"
        directive = rf"%(?:\([^()]*\)|\d+\$)?{flags}{_CONVERSION}" + r"(?!\w)" * (not self.percent)
        pattern = rf"({doubled})|({directive}|{_OTHERS}{f'|{_BRACES}' * self.braces})"
        parts = re.split(pattern, text)
        kinds = (str, lambda sign: sign[0], lambda source: Mark(Kind.WORD, source))
        return [kinds[index % 3](part) for index, part in enumerate(parts) if part]

    def written(self, translation: Marked, source: Marked) -> str:
        """Directives that take their arguments in order are numbered if they moved, or else are put back in order."""
        before, after = ([piece for piece in one if _takes_the_next(piece)] for one in (source, translation))
        spelt: dict[Piece, str] = {}
        if before != after and all(mark.text[0] == "{" or (self.numbers and "*" not in mark.text) for mark in before):
            for index, mark in enumerate(before):
                spelt[mark] = (f"{{{index}" if mark.text[0] == "{" else f"%{index + 1}$") + mark.text[1:]
        elif before != after:
            spelt = {new: old.text for new, old in zip(after, before, strict=True)}
        signs = str.maketrans({sign: sign * 2 for sign in "%" * self.percent + "{}" * self.braces})
        return text_of(one.translate(signs) if isinstance(one, str) else spelt.get(one, one) for one in translation)


def count_in(pieces: Marked) -> Mark | None:
    """The one directive that can be a plural message's number."""
    marks = [piece for piece in pieces if isinstance(piece, Mark)]
    found = [mark for mark in marks if _COUNT.fullmatch(mark.text)] or [mark for mark in marks if mark.text == "%s"]
    return found[0] if len(found) == 1 else None


def _takes_the_next(piece: Piece) -> TypeGuard[Mark]:
    return isinstance(piece, Mark) and bool(_IN_ORDER.match(piece.text))
