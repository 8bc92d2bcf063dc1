"""What a language model's corpus holds, learnt in one pass."""

import hashlib
import json
import random
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from diji.errors import DijiError
from diji.text.corpus import each_encoding
from diji.text.documents import Document, read_documents
from diji.training.data.files import check_rereadable

HELD_SHARE, MOST_HELD = 0.1, 200_000
"""Without validation files, the corpus's end is held out: that share of it, up to that many characters."""
SAMPLE_DOCUMENTS = 20_000


def size_of(document: Document) -> int:
    return sum(map(len, document.texts))


class Documents:
    def __init__(self, paths: Sequence[Path], valid: Sequence[Path], encoding: str) -> None:
        check_rereadable(paths)
        encodings = each_encoding(encoding, len(paths) + len(valid))
        self._paths, self._encoding, self.name = paths, ",".join(encodings[: len(paths)]), " and ".join(map(str, paths))
        self.valid = list(_filled(valid, ",".join(encodings[len(paths) :]))) if valid else []
        if valid and not self.valid:
            raise DijiError(f"there is no text in {valid[0]}: give other files, or leave out --valid to hold some out")
        self.held_out, self.count, self.characters = not valid, 0, 0
        digest, chance, kinds = hashlib.sha256(), random.Random(0), set()
        sample: dict[int, tuple[int, Document]] = {}
        tail: deque[Document] = deque()
        tail_size = 0
        for document in _filled(paths, self._encoding):
            digest.update(_key(document))
            kinds.add(isinstance(document.content, str))
            if (
                place := self.count if self.count < SAMPLE_DOCUMENTS else chance.randrange(self.count + 1)
            ) < SAMPLE_DOCUMENTS:
                sample[place] = self.count, document
            self.count, self.characters = self.count + 1, self.characters + size_of(document)
            tail.append(document)
            tail_size += size_of(document)
            while len(tail) > 2 and tail_size > min(MOST_HELD, HELD_SHARE * self.characters):
                tail_size -= size_of(tail.popleft())
        if len(kinds | {isinstance(document.content, str) for document in self.valid}) > 1:
            raise DijiError(f"{self.name} or its validation data mixes texts and conversations: train on one kind")
        if self.held_out:
            self.valid, self.count, self.characters = list(tail), self.count - len(tail), self.characters - tail_size
        if not self.count:
            raise DijiError(
                f"there is too little text in {self.name} to train on, and to hold some out: add more, or give --valid"
            )
        self.digest = hashlib.sha256(digest.digest() + b"".join(map(_key, self.valid))).hexdigest()
        self.conversations = kinds == {False}
        self.sample = [document for number, document in sample.values() if number < self.count] or self.valid
        self._valid_keys = {_key(document) for document in self.valid if document.whole}

    def __iter__(self) -> Iterator[Document]:
        """Those to train on."""
        return islice(_filled(self._paths, self._encoding), self.count)

    def is_in_validation(self, document: Document) -> bool:
        return document.whole and _key(document) in self._valid_keys


def _filled(paths: Sequence[Path], encoding: str) -> Iterator[Document]:
    return (document for document in read_documents(paths, encoding) if any(map(str.strip, document.texts)))


def _key(document: Document) -> bytes:
    return json.dumps(document.content).encode()
