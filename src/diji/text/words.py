"""The units of a text: words, single characters of scripts without spaces, emoji and punctuation marks."""

import re

import regex

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
"""Scripts that put no space between words."""
IDEOGRAPHS, FULL_WIDTH = r"\u3040-\u30ff\u3400-\u9fff", r"\u3000-\u303f\uff00-\uffef"
"""Those of them in which any character may start a word or a line, and their punctuation. As ranges, for `re`."""
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{Nd}}]--[{UNSPACED}\ufe0f\u20e3]]"
_CLUSTER = r"\p{GCB=Prepend}|\p{Regional_Indicator}{1,2}|\X"
"""A character with its accents, or a whole emoji. A prefix sign stays apart, or it could swallow a mark's code.
So does a flag, since `\\X` would count all the flags before it."""
_UNIT = regex.compile(
    rf"(?V1)(\s*+)([\U00100000-\U0010ffff]|\d\ufe0f?\u20e3|{_LETTER}++(?:\u00ad{_LETTER}++)*+|{_CLUSTER})"
)
_ASCII_UNIT = re.compile(r"(\s*+)([A-Za-z0-9]++|.)", re.ASCII)
"""The same, in a third of the time."""
_IN_WORD = regex.compile(rf"(?V1){_LETTER}{{2}}")


def units(text: str) -> list[tuple[str, str]]:
    """Each with the white space before it."""
    return (_ASCII_UNIT if text.isascii() else _UNIT).findall(text.rstrip())


def run_together(before: str, after: str) -> bool:
    """Whether the end of one text and the start of another would read as one word."""
    return _IN_WORD.match(before[-1:] + after[:1]) is not None
