"""An opened checkpoint. PyTorch is imported, and the weights are read, only when the module is asked for."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from diji.checkpoints.files import CONFIG, GENERATION_CONFIG, ModelFiles
from diji.checkpoints.generation import search_defaults
from diji.checkpoints.hub import FAMILIES, common, marian
from diji.checkpoints.hub.family import Family, refuse_unless
from diji.checkpoints.pooling import Pooling, read_pooling
from diji.checkpoints.prompts import Prompts, TrainedPrompts
from diji.checkpoints.run import BASE, TOKENIZERS, WEIGHTS, RunConfig, read_run_config
from diji.errors import DijiError
from diji.models.config import ModelConfig
from diji.storage import digest, source_digest
from diji.text.alphabet import Alphabet
from diji.text.subwords import SubwordTokenizer
from diji.text.tokenizers import JsonTokenizer, Tokenizer

if TYPE_CHECKING:
    from diji.checkpoints.chat import ChatTemplate
    from diji.models.build import Network

_USUAL_TOKENS = (("eos", "</s>"), ("eos", "<|endoftext|>"), ("mask", "<mask>"), ("mask", "[MASK]"), ("pad", "<pad>"))
_TOKEN_IDS = ("decoder_start_token_id", "bos_token_id", "eos_token_id")
_MAY_BE_NULL = ("sliding_window", "num_key_value_heads", "head_dim")
"""For any other key, null stands for the default."""


class Checkpoint:
    """A model on the hub, a Hugging Face folder or a run folder."""

    config: ModelConfig
    tokenizer: Tokenizer
    prompts: Prompts
    start_token: int
    """What a decoder reads first: after an encoder always, and else if its prompt is empty."""
    search_defaults: dict[str, Any]
    origin: tuple[ModelFiles, Family] | None
    """The Hugging Face checkpoint that this is, or was fine-tuned from."""

    def __init__(self, name: str | Path) -> None:
        self.files = ModelFiles(name)
        stored = self.files.json(CONFIG, required=True)
        self.run = read_run_config(stored, self.files.name)
        if self.run:
            self._open_run(self.run)
        else:
            self._open_hub(stored)

    def _open_hub(self, stored: dict[str, Any]) -> None:
        files, name = self.files, self.files.name
        family, described, self.config = _described(files, stored)
        self.origin = files, family
        with _reading(f"the configuration of {name}"):
            refuse_unless(stored, {"quantization_config": None, "auto_map": None, "pruned_heads": {}})
            generation = dict(files.json(GENERATION_CONFIG) or family.defaults | stored)
            generation |= {key: described.get(key) for key in _TOKEN_IDS if generation.get(key) is None}
            if not self.config.encoder_layers:  # a decoder's limits count its prompt, and so say nothing of its output
                generation |= {"max_length": None, "min_length": None}
            self.search_defaults = search_defaults(generation)
            if self.config.task == "translate":
                self.start_token = int(generation["decoder_start_token_id"])
            else:
                starts = [generation["bos_token_id"], *self.search_defaults["end_tokens"], 0]
                self.start_token = int(next(token for token in starts if token is not None))
        with _reading(f"the tokenizer of {name}"):
            text_family = marian.FAMILY if marian.has_tokenizer(files) else family
            self.tokenizer = text_family.tokenizer(files)
            self.prompts = text_family.prompts(files, described, self.tokenizer)

    def _open_run(self, run: RunConfig) -> None:
        self.config, self.start_token, self.search_defaults = run.model, run.start_token, run.search
        if run.tokenizer == "base":
            base = Checkpoint(self.files.require(f"{BASE}/{CONFIG}").parent)
            base.prompts.name = self.files.name
            self.origin, self.tokenizer, other_prompts = base.origin, base.tokenizer, base.prompts
        else:
            with _reading(f"the tokenizer of {self.files.name}"):
                path = self.files.require(TOKENIZERS[run.tokenizer])
                own = run.tokenizer == "own"
                self.tokenizer = SubwordTokenizer(path.read_bytes(), threads=1) if own else common.tokenizer(self.files)
            self.origin = other_prompts = None
        self.prompts = TrainedPrompts(self.files.name, run.framing, other_prompts)

    @cached_property
    def target_tokenizer(self) -> Tokenizer:
        """What cuts a target into the tokens that the model should write."""
        if self.origin and marian.has_tokenizer(self.origin[0]):
            with _reading(f"the tokenizer of {self.files.name}"):
                return marian.target_tokenizer(self.origin[0])
        return self.tokenizer

    @cached_property
    def alphabet(self) -> Alphabet:
        return Alphabet(self.tokenizer, self.target_tokenizer)

    @cached_property
    def weight_files(self) -> list[Path]:
        if self.run and not self.files.find(WEIGHTS):
            raise DijiError(f"{self.files.name} has no weights yet: run its `diji train` command again to go on")
        with _reading(f"the index of {self.files.name}'s weights"):
            return _weight_files(self.files)

    @cached_property
    def special_tokens(self) -> dict[str, str]:
        """By the names that transformers gives them, such as `eos_token` and `mask_token`."""
        files = self.origin[0] if self.origin else self.files
        found = {f"{role}_token": token for role, token in _USUAL_TOKENS if self.tokenizer.id_of(token) is not None}
        for key, token in (files.json("special_tokens_map.json") | files.json("tokenizer_config.json")).items():
            content = token.get("content") if isinstance(token, dict) else token
            if key.endswith("_token") and isinstance(content, str):
                found[key] = content
        return found

    @cached_property
    def chat_template(self) -> ChatTemplate | None:
        from diji.checkpoints.chat import ChatTemplate

        source = self.run and self.run.chat_template
        if not source and self.origin:
            with _reading(f"the chat template of {self.files.name}"):
                source = _chat_template(self.origin[0])
        if not source or not isinstance(self.tokenizer, JsonTokenizer):
            return None
        return ChatTemplate(source, self.tokenizer, self.special_tokens, self.files.name)

    @cached_property
    def pooling(self) -> Pooling:
        with _reading(f"the sentence-transformers settings of {self.files.name}"):
            return read_pooling(self.files)

    def load_module(self, dtype: str = "float32", lazily: bool = False) -> Network:
        from diji.checkpoints.weights import load_module, load_own_module

        if self.origin and not self.run:
            return load_module(self.weight_files, self.origin[1], self.config, dtype, lazily)
        return load_own_module(self.weight_files[0], self.config, dtype, lazily)

    def fingerprint(self) -> str:
        """Changes whenever `load_module` could give something else."""
        states = [(str(path.resolve()), path.stat()) for path in self.weight_files]
        files = [(path, state.st_size, state.st_mtime_ns, state.st_ctime_ns) for path, state in states]
        return digest(files, self.config, source_digest("checkpoints", "models", "nn"))


def read_config(files: ModelFiles, stored: dict[str, Any]) -> ModelConfig:
    """From the content of config.json, with no need of a tokenizer or weights."""
    return run.model if (run := read_run_config(stored, files.name)) else _described(files, stored)[2]


def _described(files: ModelFiles, stored: dict[str, Any]) -> tuple[Family, dict[str, Any], ModelConfig]:
    """A hub model's family, its settings with the family's defaults, and what they come to."""
    if (family := FAMILIES.get(kind := str(stored.get("model_type")))) is None:
        raise DijiError(f"{files.name} has model_type {kind!r}, which diji lacks: it loads {', '.join(FAMILIES)}")
    with _reading(f"the configuration of {files.name}"):
        given = {key: value for key, value in stored.items() if value is not None or key in _MAY_BE_NULL}
        if files.find("modules.json"):  # sentence-transformers keeps the name of the class, but not its head
            given["architectures"] = ["Model"]
        return family, (settings := family.defaults | given), family.config(settings)


def _chat_template(files: ModelFiles) -> str | None:
    if path := files.find("chat_template.jinja"):
        return path.read_text(encoding="utf-8")
    stored = files.json("tokenizer_config.json").get("chat_template")
    return {one["name"]: one["template"] for one in stored}.get("default") if isinstance(stored, list) else stored


def _weight_files(files: ModelFiles) -> list[Path]:
    for name in ("model.safetensors", "pytorch_model.bin"):
        if whole := files.find(name):
            return [whole]
        if index := files.json(f"{name}.index.json"):
            return [files.require(Path(shard).name) for shard in sorted(set(index["weight_map"].values()))]
    raise DijiError(f"{files.name} has no model.safetensors or pytorch_model.bin: give a model with PyTorch weights")


@contextmanager
def _reading(what: str) -> Iterator[None]:
    """A stranger's files can be wrong in any way, and `tokenizers` reports that with a bare Exception."""
    try:
        yield
    except DijiError:
        raise
    except Exception as error:
        raise DijiError(
            f"cannot use {what} ({type(error).__name__}: {error}): mend it, or download it again"
        ) from error
