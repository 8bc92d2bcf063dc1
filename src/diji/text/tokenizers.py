"""Text to token ids and back. Text that spells a special token, such as `</s>`, stays text."""

import copy
import re
import secrets
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Protocol

import sentencepiece
import tokenizers
from tokenizers import models, pre_tokenizers, processors

WORD_START = "▁"


class Tokenizer(Protocol):
    unknown: int | None
    """The id of text that the vocabulary cannot spell."""

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """With no special token added."""

    def decode(self, ids: Sequence[int]) -> str:
        """With special tokens left out."""

    def vocabulary(self) -> Mapping[str, int]: ...

    def id_of(self, token: str) -> int | None: ...


def text_after(tokenizer: Tokenizer, before: Sequence[int], tokens: Sequence[int]) -> str:
    """What the tokens add to those before them. Decoded alone, they could lose their first space."""
    return tokenizer.decode([*before, *tokens])[len(tokenizer.decode(before)) :]


class JsonTokenizer:
    """A tokenizer of the `tokenizers` library."""

    def __init__(self, backend: tokenizers.Tokenizer, tidy: bool = False) -> None:
        self.backend = backend
        self.unknown = backend.token_to_id(getattr(backend.model, "unk_token", None) or "<unk>")
        self.tidy = tidy and not isinstance(backend.model, models.BPE)  # as in transformers
        backend.no_truncation()
        backend.no_padding()
        backend.encode_special_tokens = True
        special = [token.content for token in backend.get_added_tokens_decoder().values() if token.special]
        if isinstance(backend.model, models.Unigram) and special:
            # Unigram also has them as ordinary pieces. Cutting after their first character keeps those from matching.
            starts = "|".join(f"{re.escape(token[0])}(?={re.escape(token[1:])})" for token in special)
            cut = pre_tokenizers.Split(tokenizers.Regex(starts), "merged_with_previous")
            backend.pre_tokenizer = pre_tokenizers.Sequence(
                [step for step in (backend.pre_tokenizer, cut) if step is not None]
            )

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self.backend.encode_batch_fast(texts, add_special_tokens=False)]

    def surroundings(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The special tokens that the model expects before a text, and after it."""
        probe = self.backend.encode("a")
        own = [index for index, sequence in enumerate(probe.sequence_ids) if sequence is not None]
        return tuple(probe.ids[: own[0]]), tuple(probe.ids[own[-1] + 1 :])

    @cached_property
    def marking(self) -> Marking:
        return Marking(self.backend)

    def decode(self, ids: Sequence[int]) -> str:
        text: str = self.backend.decode(ids)
        return _tidied(text) if self.tidy else text

    def vocabulary(self) -> Mapping[str, int]:
        return dict(self.backend.get_vocab())

    def id_of(self, token: str) -> int | None:
        return self.backend.token_to_id(token)


def framing(backend: tokenizers.Tokenizer, first: str, last: str) -> processors.PostProcessor:
    """What puts these two tokens around each text. The first may be empty."""
    ids = [(token, backend.token_to_id(token)) for token in (first, last) if token]
    return processors.TemplateProcessing(single=f"{first} $A {last}".lstrip(), special_tokens=ids)


class Marking:
    """Encodes text in which some spellings of special tokens, such as a chat template's, are meant as those tokens.

    Each has a stand-in that no text can spell. `swapped` makes the two change places, and `encode` reads a stand-in as
    its token. So swap what is meant as text, put it among what is meant as tokens, and swap the whole.
    """

    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        special = {number: token for number, token in backend.get_added_tokens_decoder().items() if token.special}
        key, self._backend = secrets.token_hex(8), copy.deepcopy(backend)
        stand_ins = {number: f"\ue000{key}{number}\ue001" for number in special}
        self._backend.encode_special_tokens = True
        self._backend.add_tokens(
            [
                tokenizers.AddedToken(stand_ins[number], lstrip=token.lstrip, rstrip=token.rstrip, normalized=False)
                for number, token in special.items()
            ]
        )
        self._ids = {self._backend.token_to_id(text): number for number, text in stand_ins.items()}
        self._swaps = {text: special[number].content for number, text in stand_ins.items()}
        self._swaps |= {content: text for text, content in self._swaps.items()}
        self._pattern = re.compile("|".join(map(re.escape, sorted(self._swaps, key=len, reverse=True))) or "(?!)")

    def swapped(self, text: str) -> str:
        return self._pattern.sub(lambda found: self._swaps[found[0]], text)

    def encode(self, text: str) -> list[int]:
        [encoding] = self._backend.encode_batch_fast([text], add_special_tokens=False)  # which lets other threads run
        return [self._ids.get(number, number) for number in encoding.ids]


class PieceTokenizer:
    """SentencePiece cuts the text, and a separate vocabulary may number the pieces, as in Marian and M2M-100."""

    def __init__(
        self,
        model: Path,
        vocabulary: Mapping[str, int] | None = None,
        target_vocabulary: Mapping[str, int] | None = None,
        special: Collection[str] = ("<s>", "</s>", "<pad>", "<unk>"),
        tidy: bool = False,
    ) -> None:
        self.model, self.tidy = sentencepiece.SentencePieceProcessor(model_proto=model.read_bytes()), tidy
        self.ids = vocabulary or {self.model.id_to_piece(number): number for number in range(len(self.model))}
        self.unknown: int | None = self.ids["<unk>"]
        self.pieces = {
            number: piece for piece, number in (target_vocabulary or self.ids).items() if piece not in special
        }
        self.special = special

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [self._numbered(self.model.encode(text, out_type=str)) for text in texts]

    def decode(self, ids: Sequence[int]) -> str:
        pieces = [self.pieces[number] for number in ids if number in self.pieces]
        # A piece of the target language that the source's model lacks comes back as it is spelt.
        text: str = self.model.decode_pieces(pieces).replace(WORD_START, " ").strip()
        return _tidied(text) if self.tidy else text

    def vocabulary(self) -> Mapping[str, int]:
        return self.ids

    def id_of(self, token: str) -> int | None:
        return self.ids.get(token)

    def _numbered(self, pieces: Iterable[str]) -> list[int]:
        unknown = self.ids["<unk>"]
        return [unknown if piece in self.special else self.ids.get(piece, unknown) for piece in pieces]


def _tidied(text: str) -> str:
    """What a checkpoint's `clean_up_tokenization_spaces` asks for."""
    for spaced in (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"):
        text = text.replace(spaced, spaced.strip())
    return text
