"""Files of tensors, and the models that they fill."""

import pickle
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from diji.checkpoints.files import damaged
from diji.checkpoints.hub.family import OUTPUT, SOURCE_EMBEDDING, TARGET_EMBEDDING, Family
from diji.checkpoints.unread import Unread, unread_tensors, viewed
from diji.errors import DijiError
from diji.models.build import Network, build
from diji.models.config import ModelConfig

_MASKED_HEADS = ("cls.", "lm_head.", "vocab_")


def read_tensors(path: Path, lazily: bool = False) -> dict[str, Tensor]:
    try:
        if path.suffix == ".safetensors":
            return unread_tensors(path) if lazily else safetensors.torch.load_file(path)
        tensors = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise damaged(path, "is incomplete, or holds more than tensors, and diji runs no code from a model") from None
    except Exception as error:  # unpickling a damaged file can raise anything
        cause = str(error).partition("\n")[0].partition(". ")[0] or type(error).__name__
        raise damaged(path, f"is damaged ({cause})") from None
    if not isinstance(tensors, dict) or not all(isinstance(value, Tensor) for value in tensors.values()):
        raise DijiError(f"{path} is not a dictionary of tensors: give the model's weights, not a trainer's state")
    return tensors


def load_module(paths: Sequence[Path], family: Family, config: ModelConfig, dtype: str, lazily: bool) -> Network:
    """`lazily` leaves the matrices in their files, if those are safetensors: see `Unread`."""
    stored = _in_layers((item for path in paths for item in read_tensors(path, lazily).items()), family)
    if config.head == "none":
        stored = {name: tensor for name, tensor in stored.items() if not name.startswith(_MASKED_HEADS)}
    names = {ours: theirs.removeprefix(family.prefix) for ours, theirs in family.names(config).items()}
    shared = stored.pop((family.shared_embedding or "").removeprefix(family.prefix), None)
    config = _tie_as_stored(config, names, stored, shared)
    if f"{names.get('decoder.positions.table')}.weight" in stored:  # stored sinusoids may have been trained since
        config = config.model_copy(update={"positions": "learned"})
    return assembled(config, stored, partial(stored_name, names), paths[0].parent, dtype, family.redundant)


def _in_layers(tensors: Iterable[tuple[str, Tensor]], family: Family) -> dict[str, Tensor]:
    """One tensor for each of diji's, the way round that diji has it."""
    found: dict[str, Tensor] = {}
    for name, tensor in tensors:
        owner, dot, kind = name.removeprefix(family.prefix).rpartition(".")
        layer, kind = owner.rpartition(".")[2], {"gamma": "weight", "beta": "bias"}.get(kind, kind)
        if layer in family.transposed:
            tensor = viewed(tensor, torch.t)
        if parts := family.fused.get(layer):
            found |= {f"{owner}.{part}.{kind}": viewed(tensor, partial(_part, part, parts)) for part in range(parts)}
        else:
            found[owner + dot + kind] = tensor
    return found


def _part(part: int, parts: int, tensor: Tensor) -> Tensor:
    return tensor.tensor_split(parts)[part]


def as_stored(tensors: Mapping[str, Tensor], family: Family) -> dict[str, Tensor]:
    """Undoes `_in_layers`."""
    parts: dict[str, list[Tensor]] = defaultdict(list)
    for name, tensor in sorted(tensors.items()):
        parts[re.sub(rf"\.({'|'.join(family.fused)})\.\d\.", r".\1.", name)].append(tensor)
    whole = {name: torch.cat(group) if len(group) > 1 else group[0] for name, group in parts.items()}
    return {
        name: tensor.t() if set(name.split(".")[-2:-1]) & {*family.transposed} else tensor
        for name, tensor in whole.items()
    }


def load_own_module(path: Path, config: ModelConfig, dtype: str, lazily: bool = False) -> Network:
    """A run folder's tensors have the module's own names, and a tied table has only its first."""
    return assembled(config, read_tensors(path, lazily), str, path.parent, dtype)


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
) -> Network:
    """Empties `stored`, and copies no tensor that already has the right type."""
    with torch.device("meta"):
        module = build(config)
    loaded: dict[int, Tensor] = {}
    for ours, blank in list(module.named_parameters(remove_duplicate=False)):
        owner, _, kind = ours.rpartition(".")
        tensor = stored.pop(theirs := name_of(ours), torch.zeros(blank.shape) if ours == "output.bias" else None)
        if id(blank) not in loaded:
            if tensor is None or _sizes(tensor) != _sizes(blank):
                found = "is missing" if tensor is None else f"has shape {tuple(tensor.shape)}, not {tuple(blank.shape)}"
                raise DijiError(f"{theirs} in {folder} {found}: the weights do not match config.json")
            if not isinstance(tensor, Unread):
                tensor = nn.Parameter(tensor.reshape(blank.shape).to(getattr(torch, dtype)).contiguous())
            loaded[id(blank)] = tensor
        delattr(module.get_submodule(owner), kind)  # so that what is no Parameter can take its place
        setattr(module.get_submodule(owner), kind, loaded[id(blank)])
    if unused := [name for name in stored if not name.endswith(redundant)]:
        raise DijiError(f"{folder} has a weight that diji has no place for, {unused[0]}: use another model")
    return module.eval()


def _sizes(tensor: Tensor) -> list[int]:
    return [size for size in tensor.shape if size != 1]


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
    *others, table = (names[ours] for ours in (SOURCE_EMBEDDING, TARGET_EMBEDDING) if ours in names)
    source, output = next(iter(others), table), names.get(OUTPUT, "")
    tied = [table, *[source] * config.share_embeddings, *[output] * config.tie_output]
    if shared is None:
        shared = next((stored[name] for name in tied if name in stored), None)
    if shared is not None:
        stored |= {name: shared for name in tied if name not in stored}

    def is_table(name: str) -> bool:
        return name in tied and table in stored and (stored[name] is stored[table] or stored[name].equal(stored[table]))

    return config.model_copy(update={"share_embeddings": is_table(source), "tie_output": is_table(output)})
