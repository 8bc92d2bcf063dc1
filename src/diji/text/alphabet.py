"""What a translator's vocabularies can spell, and how."""

import unicodedata
from functools import lru_cache

from diji.text.languages import own_name
from diji.text.tokenizers import Tokenizer, text_after
from diji.text.words import run_together

_REMEMBERED = 1 << 14
_BEFORE = ("a ", "a(", "a.", "a,")
"""A word is spelt one way after a space, and another way after punctuation."""


class Alphabet:
    """`reader` cuts the source and decodes the output, and `writer` cuts a target."""

    def __init__(self, reader: Tokenizer, writer: Tokenizer) -> None:
        self.reader, self.writer = reader, writer
        # A model has barely seen the characters that it needs these bytes for.
        self._unreadable = {reader.unknown, *(reader.id_of(f"<0x{byte:02X}>") for byte in range(256))}
        self._anchor = writer.encode(["a"])[0]
        self._plain: set[str] = set()
        self.reads = lru_cache(_REMEMBERED)(self._reads)
        self.spellings = lru_cache(_REMEMBERED)(self._spellings)
        self._text_of = lru_cache(None)(self._token_text)

    def reads_each(self, text: str) -> bool:
        """Whether every character is readable by itself. This is quick, and true of most text."""
        if self._plain.issuperset(text):
            return True
        new = set(text) - self._plain
        self._plain.update(filter(self.reads, new))
        return new <= self._plain

    def writes(self, language: str | None) -> bool:
        """False if the vocabulary lacks the language's script, going by the language's name for itself."""
        return not (name := language and own_name(language)) or bool(self.spellings(name))

    def joins(self, token: int, following: int) -> bool:
        """Whether two tokens of the output are parts of one word."""
        return run_together(self._text_of(token), self._text_of(following))

    def _reads(self, text: str) -> bool:
        return not any(map(_is_picture, text)) and self._unreadable.isdisjoint(self.reader.encode([text])[0])

    def _spellings(self, text: str) -> tuple[tuple[int, ...], ...]:
        """The tokens that write this text after a space, and after anything else. None if no tokens do."""
        found: dict[bool, tuple[int, ...]] = {}
        for before in _BEFORE:
            lead, whole = self.writer.encode([before.rstrip(), before + text])
            tokens = whole[len(lead) :]
            written = text_after(self.reader, self._anchor, tokens)
            if whole[: len(lead)] == lead and written == before[len(before.rstrip()) :] + text:
                found.setdefault(before.endswith(" "), tuple(tokens))
        return tuple(found.values())

    def _token_text(self, token: int) -> str:
        return text_after(self.reader, self._anchor, [token])


def _is_picture(character: str) -> bool:
    """Emoji and separators, which models drop, and signs such as ² and ™, which tokenizers flatten."""
    if (
        "\u2600" <= character <= "\u27bf"
        or "\U0001f000" <= character <= "\U0001faff"
        or character in "\ufe0f⭐⭕|•←→<>{}"
    ):
        return True
    return unicodedata.category(character) in ("No", "So") and bool(unicodedata.decomposition(character))
