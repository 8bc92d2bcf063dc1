"""Records a Transformer's whole forward pass, from its tokens to its logits, with dropout if it is training."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from diji.engines.base import UnsupportedError
from diji.engines.graph import Graph, Node
from diji.models.transformer import Transformer


@dataclass(frozen=True)
class Derived:
    """A table that depends on weights alone, such as T5's position bias. PyTorch works it out, and its gradient."""

    module: nn.Module
    arguments: tuple[Tensor, ...]
    value: Tensor


@dataclass(frozen=True)
class Forward:
    sides: dict[Node, int]
    """Every node in order, with the number of its stack."""
    encoded: Node | None
    logits: Node
    derived: list[Derived]


def record(module: Transformer, longest: int) -> Forward:
    """Raises UnsupportedError if the module does something that the kernels cannot."""
    derived: list[Derived] = []
    graphs: list[Graph] = []
    hidden: Any = None
    encoded = None
    with ExitStack() as hooks, torch.enable_grad(), next(module.parameters()).device:
        for stack in filter(None, (module.encoder, module.decoder)):
            for table in filter(None, (stack.positions, stack.relative_bias)):
                hooks.enter_context(table.register_forward_hook(partial(_note, derived)))
            graphs.append(graph := Graph(longest))
            attend, memory = graph.self_attention(0), None if hidden is None else list(stack.project(hidden))
            try:
                hidden = stack(
                    graph.tokens(), graph.layout(), memory, graph.layout(), [attend] * len(stack.layers), attend
                )
            except TypeError as error:  # Python's own word for an operator that the stand-ins lack
                raise UnsupportedError(str(error)) from error
            encoded = hidden.plain() if stack is module.encoder else encoded
        symbol: Any = module.logits(hidden)
        logits = symbol.plain()
    return Forward({node: side for side, graph in enumerate(graphs) for node in graph.nodes}, encoded, logits, derived)


def _note(derived: list[Derived], module: nn.Module, arguments: tuple[Tensor, ...], table: Tensor) -> Tensor:
    value = table.detach().contiguous()
    if table.requires_grad:
        derived.append(Derived(module, arguments, value))
    return value
