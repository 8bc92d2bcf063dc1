"""An opened checkpoint. PyTorch is imported, and the weights are read, only when the module is asked for."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from diji.checkpoints.files import CONFIG, ModelFiles
from diji.checkpoints.generation import search_defaults
from diji.checkpoints.hub import FAMILIES
from diji.checkpoints.hub.family import refuse_unless
from diji.errors import DijiError
from diji.storage import digest, source_digest

if TYPE_CHECKING:
    from diji.models.transformer import Transformer


class Checkpoint:
    def __init__(self, name: str | Path) -> None:
        self.files = files = ModelFiles(name)
        stored = files.json(CONFIG, required=True)
        if (kind := str(stored.get("model_type"))) not in FAMILIES:
            raise DijiError(f"{name} has model_type {kind!r}, which diji lacks: it loads {', '.join(FAMILIES)}")
        self.family = FAMILIES[kind]
        with _reading(f"the configuration of {name}"):
            refuse_unless(stored, {"quantization_config": None, "auto_map": None, "pruned_heads": {}})
            generation = files.json("generation_config.json") or self.family.defaults | stored
            stored = self.family.defaults | {key: value for key, value in stored.items() if value is not None}
            self.config = self.family.config(stored)
            ids = {
                key: stored[key] for key in ("decoder_start_token_id", "eos_token_id") if generation.get(key) is None
            }
            self.start_token = int((generation | ids)["decoder_start_token_id"])
            self.search_defaults = search_defaults(generation | ids)
        with _reading(f"the tokenizer of {name}"):
            self.tokenizer = self.family.tokenizer(files)
            self.prompts = self.family.prompts(files, stored, self.tokenizer)
        with _reading(f"the index of {name}'s weights"):
            self.weight_files = _weight_files(files)

    def load_module(self, dtype: str = "float32") -> "Transformer":
        from diji.checkpoints.weights import load_module

        return load_module(self.weight_files, self.family, self.config, dtype)

    def fingerprint(self) -> str:
        """Changes whenever `load_module` could give something else."""
        states = [(str(path.resolve()), path.stat()) for path in self.weight_files]
        files = [(path, state.st_size, state.st_mtime_ns, state.st_ctime_ns) for path, state in states]
        return digest(files, self.config, source_digest("checkpoints", "models", "nn"))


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
