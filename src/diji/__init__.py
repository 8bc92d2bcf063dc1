"""diji: a Transformer toolkit. `diji.load` opens a model, and `diji.nn` holds the blocks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from diji.errors import DijiError

if TYPE_CHECKING:
    from diji.tasks.model import Model, load

__all__ = ["DijiError", "Model", "load"]


def __getattr__(name: str) -> Any:
    # On first use, so that `diji --help` and `import diji.nn` pay only for what they need.
    if name in ("Model", "load"):
        return getattr(import_module("diji.tasks.model"), name)
    raise AttributeError(f"module 'diji' has no attribute {name!r}")
