"""What many families share: tokenizers in the `tokenizers` library's forms, and their layers' names."""

from collections.abc import Mapping

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers

from diji.checkpoints.files import ModelFiles
from diji.checkpoints.hub.family import Stored
from diji.checkpoints.prompts import Framing, Prompts
from diji.errors import DijiError
from diji.text.tokenizers import JsonTokenizer, Tokenizer, framing


def layer_names(stack: str, prefix: str, layers: int, block: Mapping[str, str]) -> dict[str, str]:
    return {
        f"{stack}.blocks.{layer}.{ours}": f"{prefix}.{layer}.{theirs}"
        for layer in range(layers)
        for ours, theirs in block.items()
    }


def tokenizer(files: ModelFiles) -> Tokenizer:
    settings = files.json("tokenizer_config.json")
    if path := files.find("tokenizer.json"):
        backend = tokenizers.Tokenizer.from_file(str(path))
        if "Prepend" in repr(backend.normalizer) and not settings.get("legacy"):
            # Llama 2's files would put a space after every special token. transformers replaces this step, too.
            backend.normalizer = None
            backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    elif path := files.find("vocab.txt"):
        backend = _word_pieces(str(path), settings)
    elif files.find("merges.txt"):
        backend = _byte_pairs(files, settings)
    else:
        raise DijiError(
            f"{files.name} has no tokenizer.json: load and save its tokenizer with transformers, which writes one"
        )
    return JsonTokenizer(backend)


def prompts(files: ModelFiles, _stored: Stored, tokenizer: Tokenizer) -> Prompts:
    assert isinstance(tokenizer, JsonTokenizer)
    return Prompts(files.name, Framing(*tokenizer.surroundings()))


def _word_pieces(path: str, settings: Stored) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(models.WordPiece.from_file(path, unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        strip_accents=settings.get("strip_accents"),
        lowercase=settings.get("do_lower_case", True),
    )
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    backend.add_special_tokens(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"])
    backend.post_processor = framing(backend, "[CLS]", "[SEP]")
    return backend


def _byte_pairs(files: ModelFiles, settings: Stored) -> tokenizers.Tokenizer:
    """GPT-2's, and RoBERTa's and BART's, which have more special tokens."""
    backend = tokenizers.Tokenizer(
        models.BPE.from_file(str(files.require("vocab.json")), str(files.require("merges.txt")))
    )
    if "Qwen" in settings.get("tokenizer_class", ""):
        raise DijiError(f"{files.name} has no tokenizer.json, without which Qwen's text cannot be cut: download it")
    spaced = bool(settings.get("add_prefix_space"))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=spaced), decoders.ByteLevel()
    special = ("<|endoftext|>", "<s>", "</s>", "<pad>", "<unk>", "<mask>")
    present = [token for token in special if backend.token_to_id(token) is not None]
    backend.add_special_tokens(
        [tokenizers.AddedToken(token, lstrip=token == "<mask>", special=True) for token in present]
    )
    if "<s>" in present:
        backend.post_processor = framing(backend, "<s>", "</s>")
    return backend
