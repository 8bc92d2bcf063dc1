"""The tokenizer of a language model or an encoder that diji trains, in the form that their families' files have."""

from collections.abc import Sequence

import tokenizers
from tokenizers import AddedToken, decoders, models, pre_tokenizers, trainers

from diji.text.subwords import check_room
from diji.text.tokenizers import framing

SPECIAL = START, PAD, END, MASK = "<s>", "<pad>", "</s>", "<mask>"
"""The first ids, in RoBERTa's order."""
_SMALLEST = len(SPECIAL) + 256


def train_vocabulary(
    texts: Sequence[str], size: int, characters: str | None, frame: tuple[str, str] | None
) -> tokenizers.Tokenizer:
    """Of at most `size` tokens: the given characters or, with None, byte-level BPE. Either spells any text exactly.

    The tokens of `frame` go around each text.
    """
    check_room(size, _SMALLEST)
    special = [AddedToken(token, special=True, lstrip=token == MASK and characters is None) for token in SPECIAL]
    if characters is not None:
        tokens = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256)), *characters][:size]
        backend = tokenizers.Tokenizer(
            models.BPE({token: number for number, token in enumerate(tokens)}, [], byte_fallback=True)
        )
        backend.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
        backend.add_special_tokens(special)
    else:
        backend = tokenizers.Tokenizer(models.BPE())
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=size, min_frequency=2, special_tokens=special, initial_alphabet=alphabet, show_progress=False
        )
        backend.train_from_iterator(texts, trainer)
    if frame:
        backend.post_processor = framing(backend, *frame)
    return backend
