"""The tokenizer of a model that diji trains: one SentencePiece BPE model for both languages, which loses no text."""

import io
import sys
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import sentencepiece
from numpy.typing import NDArray

from diji.errors import DijiError
from diji.text.tokenizers import WORD_START

END, UNKNOWN, START = 0, 1, 2
"""START is spelt `<pad>`: as in Marian, one token pads a batch and starts the decoder."""
RESERVED = 3 + 256
"""The special tokens and the bytes, which come first in every vocabulary."""

_SMALLEST = RESERVED + 1  # and WORD_START
_CHARACTER_SHARE = 0.75
"""The most of a vocabulary that single characters may take, so that Chinese leaves room for merges."""
_LONGEST_SENTENCE = 4000
"""Characters of a sentence that are learnt from."""
_WORTH_A_THREAD = 32
"""Texts."""
_GAP = "\0"
"""SentencePiece gives this character no piece, and merges nothing across it."""


def code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


def common_characters(sentences: Sequence[str]) -> str:
    """Those that deserve a piece, the most frequent first: seen twice, and at least once in a million characters."""
    counts = np.zeros(sys.maxunicode + 1, np.int64)
    np.add.at(counts, code_points("".join(sentences)), 1)
    common = np.flatnonzero(counts >= max(2, counts.sum() / 1e6))
    return "".join(map(chr, common[np.argsort(-counts[common], kind="stable")]))


def check_room(size: int, smallest: int) -> None:
    if size < smallest:
        raise DijiError(f"a vocabulary of {size} has no room for the 256 bytes: ask for at least {smallest}")


def train_subwords(sentences: Sequence[str], size: int, threads: int, common: str | None = None) -> bytes:
    """A model of at most `size` pieces. Characters that are not `common`, or find no room, are spelt as bytes."""
    check_room(size, _SMALLEST)
    # The library's own character_coverage cannot go below 98%, which is too much Chinese for a small vocabulary.
    alphabet = (common or common_characters(sentences))[: int((size - _SMALLEST) * _CHARACTER_SHARE)]
    rare = dict.fromkeys(map(ord, set("".join(sentences)) - {" ", *alphabet}), _GAP)
    texts = [sentence[:_LONGEST_SENTENCE].translate(rare) for sentence in sentences]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*texts, " "]),  # it refuses to learn from nothing
        model_writer=(model := io.BytesIO()),
        model_type="bpe",
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        max_sentence_length=4 * _LONGEST_SENTENCE,
        eos_id=END,
        unk_id=UNKNOWN,
        pad_id=START,
        bos_id=-1,
        num_threads=threads,
        minloglevel=2,
    )
    return model.getvalue()


class SubwordTokenizer:
    """`decode` undoes `encode` exactly. The ids are SentencePiece's own, unless the text holds a literal `▁`."""

    unknown: int | None = UNKNOWN

    def __init__(self, model: bytes, threads: int = -1) -> None:
        """By default, a batch is encoded on every core."""
        self.model = sentencepiece.SentencePieceProcessor(model_proto=model, num_threads=threads)
        self.pieces: list[str] = self.model.id_to_piece(list(range(len(self.model))))
        self.ids = {piece: number for number, piece in enumerate(self.pieces)}
        self._spelt = dict(enumerate((piece.replace(WORD_START, " ") for piece in self.pieces[RESERVED:]), RESERVED))
        self._spelt |= dict.fromkeys((END, UNKNOWN, START), "")

    def __len__(self) -> int:
        return len(self.pieces)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        # For a list, SentencePiece starts threads, even if it is only one, and lets Python's others run meanwhile.
        pieces = map(self.model.encode, texts) if len(texts) < _WORTH_A_THREAD else self.model.encode(list(texts))
        encoded = zip(texts, pieces, strict=True)
        return [self._with_literal_marks(text) if WORD_START in text else ids for text, ids in encoded]

    def decode(self, ids: Sequence[int]) -> str:
        try:  # a fifth of the time of a call to the library
            return "".join([self._spelt[number] for number in ids]).removeprefix(" ")
        except KeyError:  # a byte, or an id beyond the vocabulary
            return self.model.decode([int(number) for number in ids if START < number < len(self.pieces)])

    def vocabulary(self) -> Mapping[str, int]:
        return self.ids

    def id_of(self, token: str) -> int | None:
        return self.ids.get(token)

    def halves(self) -> NDArray[np.int32]:
        """For each piece, the two that BPE merges into it; -1 and -1 for a character, a byte or a special token."""
        halves = [(-1, -1)] * RESERVED + [self._last_merge(piece) for piece in self.pieces[RESERVED:]]
        return np.array(halves, np.int32)

    def _last_merge(self, piece: str) -> tuple[int, int]:
        """Replay BPE on the piece's characters. Pieces are numbered in the order in which they merge."""
        parts, never = list(piece), len(self.pieces)
        while len(parts) > 2:
            ranks = [self.ids.get(left + right, never) for left, right in pairwise(parts)]
            if (best := min(ranks)) == never:
                break
            at = ranks.index(best)
            parts[at : at + 2] = [self.pieces[best]]
        return (self.ids[parts[0]], self.ids[parts[1]]) if len(parts) == 2 else (-1, -1)

    def _with_literal_marks(self, text: str) -> list[int]:
        """SentencePiece would turn a `▁` into a space, so it is spelt as bytes."""
        mark = [self.ids[f"<0x{byte:02X}>"] for byte in WORD_START.encode()]
        first, *rest = text.split(WORD_START)
        ids: list[int] = self.model.encode(first)
        for part in rest:
            ids += mark + self.model.encode(_GAP + part)[2:]  # less the space that starts every text, and the gap
        return ids
