"""Files of tensors, and the Transformers that they fill."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from diji.checkpoints.hub.family import OUTPUT, SOURCE_EMBEDDING, TARGET_EMBEDDING, Family
from diji.errors import DijiError
from diji.models.config import ModelConfig
from diji.models.transformer import Transformer


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        tensors = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        cause = "is incomplete, or holds more than tensors, and diji runs no code from a model"
        raise DijiError(f"{path} {cause}: download it again, or use safetensors") from None
    except Exception as error:  # unpickling a damaged file can raise anything
        cause = str(error).partition("\n")[0].partition(". ")[0] or type(error).__name__
        raise DijiError(f"{path} is damaged ({cause}): delete it and download it again") from None
    if not isinstance(tensors, dict) or not all(isinstance(value, Tensor) for value in tensors.values()):
        raise DijiError(f"{path} is not a dictionary of tensors: give the model's weights, not a trainer's state")
    return tensors


def load_module(paths: Sequence[Path], family: Family, config: ModelConfig, dtype: str) -> Transformer:
    stored = {name.removeprefix(family.prefix): value for path in paths for name, value in read_tensors(path).items()}
    names = {ours: theirs.removeprefix(family.prefix) for ours, theirs in family.names(config).items()}
    shared = stored.pop(family.shared_embedding.removeprefix(family.prefix), None)
    config = _tie_as_stored(config, names, stored, shared)
    if f"{names.get('decoder.positions.table')}.weight" in stored:  # stored sinusoids may have been trained since
        config = config.model_copy(update={"positions": "learned"})
    return assembled(config, stored, partial(stored_name, names), paths[0].parent, dtype, family.redundant)


def load_own_module(path: Path, config: ModelConfig, dtype: str) -> Transformer:
    """A run folder's tensors have the module's own names, and a tied table has only its first."""
    return assembled(config, read_tensors(path), str, path.parent, dtype)


def stored_name(names: Mapping[str, str], ours: str) -> str:
    owner, _, kind = ours.rpartition(".")
    return names.get(ours) or f"{names[owner]}.{kind}"


def assembled(
    config: ModelConfig,
    stored: dict[str, Tensor],
    name_of: Callable[[str], str],
    folder: Path,
    dtype: str = "float32",
    redundant: tuple[str, ...] = (),
) -> Transformer:
    """Empties `stored`, and copies no tensor that already has the right type."""
    with torch.device("meta"):
        module = Transformer(config)
    loaded: dict[int, nn.Parameter] = {}
    for ours, blank in list(module.named_parameters(remove_duplicate=False)):
        owner, _, kind = ours.rpartition(".")
        tensor = stored.pop(theirs := name_of(ours), torch.zeros(blank.shape) if ours == "output.bias" else None)
        if id(blank) not in loaded:
            if tensor is None or tensor.squeeze().shape != blank.squeeze().shape:
                found = "is missing" if tensor is None else f"has shape {tuple(tensor.shape)}, not {tuple(blank.shape)}"
                raise DijiError(f"{theirs} in {folder} {found}: the weights do not match config.json")
            loaded[id(blank)] = nn.Parameter(tensor.reshape(blank.shape).to(getattr(torch, dtype)))
        setattr(module.get_submodule(owner), kind, loaded[id(blank)])
    if unused := [name for name in stored if not name.endswith(redundant)]:
        raise DijiError(f"{folder} has a weight that diji has no place for, {unused[0]}: use another model")
    return module.eval()


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    path.touch()
    mode = path.stat().st_mode  # safetensors would leave the file readable by its owner alone
    try:
        whole = {name: tensor.detach().contiguous() for name, tensor in tensors.items()}
        safetensors.torch.save_file(whole, path, metadata or {"format": "pt"})
    except safetensors.SafetensorError as error:
        raise OSError(None, str(error).rpartition(": ")[2].partition(" (os error")[0]) from error
    path.chmod(mode)


def _tie_as_stored(
    config: ModelConfig, names: dict[str, str], stored: dict[str, Tensor], shared: Tensor | None
) -> ModelConfig:
    """Files keep a tied table once, under any of its names, or several times; and some tie less than they claim."""
    source, target, output = (names[ours] for ours in (SOURCE_EMBEDDING, TARGET_EMBEDDING, OUTPUT))
    tied = [target, *[source] * config.share_embeddings, *[output] * config.tie_output]
    if shared is None:
        shared = next((stored[name] for name in tied if name in stored), None)
    if shared is not None:
        stored |= {name: shared for name in tied if name not in stored}

    def is_target(name: str) -> bool:
        return (
            name in tied and target in stored and (stored[name] is stored[target] or stored[name].equal(stored[target]))
        )

    return config.model_copy(update={"share_embeddings": is_target(source), "tie_output": is_target(output)})
