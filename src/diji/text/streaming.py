"""Text from tokens as they come: whole characters only, and nothing from a stop string on."""

from collections.abc import Sequence

from diji.text.tokenizers import Tokenizer

CONTEXT = 6
"""Tokens before the new ones that are decoded with them, since a tokenizer may drop a text's first space."""
_UNFINISHED = "\ufffd"


def continuation(tokenizer: Tokenizer, before: Sequence[int], tokens: Sequence[int], stops: Sequence[str] = ()) -> str:
    """The text that `tokens` add to `before`, up to the first stop string."""
    context = before[-CONTEXT:]
    text = tokenizer.decode([*context, *tokens])[len(tokenizer.decode(context)) :]
    return text[: min((at for stop in stops if (at := text.find(stop)) >= 0), default=None)]


class TextStream:
    def __init__(self, tokenizer: Tokenizer, before: Sequence[int], stops: Sequence[str]) -> None:
        self.tokenizer, self.stops, self.stopped = tokenizer, stops, False
        self._read, self._unread = list(before[-CONTEXT:]), list[int]()
        self._held = ""

    def add(self, token: int) -> str:
        """The text that is now certain. What may be the start of a character or of a stop string is held back."""
        self._unread.append(token)
        new = continuation(self.tokenizer, self._read, self._unread)
        text = self._held + new.rstrip(_UNFINISHED)
        if found := [at for stop in self.stops if (at := text.find(stop)) >= 0]:
            self.stopped = True
            return text[: min(found)]
        if not new or (new.endswith(_UNFINISHED) and not self._broken(new)):
            return ""
        self._read, self._unread, text = self._unread, [], self._held + new
        starts = (at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in self.stops))
        certain = next(starts, len(text))
        self._held = text[certain:]
        return text[:certain]

    def _broken(self, new: str) -> bool:
        """No character has more than four bytes, so these will never be one."""
        return len(self._unread) >= CONTEXT and not new[-4:].strip(_UNFINISHED) and len(new) >= CONTEXT
