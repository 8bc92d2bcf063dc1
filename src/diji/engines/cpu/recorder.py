"""Records a Transformer's stacks as programs."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from diji.engines.base import UnsupportedError
from diji.engines.cpu.kernels.target import PAIRING_PAYS
from diji.engines.cpu.lowering import Constants, Lowering
from diji.engines.cpu.program import Plan, Program, Recording
from diji.engines.graph import Graph, Linear
from diji.models.transformer import Stack, Transformer

MAX_DEPTH = 1 << 16
"""A product over more inputs than this could overflow its 32-bit sums."""


@contextmanager
def watching_inputs(module: nn.Module) -> Iterator[dict[Tensor, Tensor]]:
    """Gives each linear layer's mean input in the last pass, by the layer's weight."""
    means: dict[Tensor, Tensor] = {}

    def note(layer: Any, inputs: tuple[Tensor, ...]) -> None:
        rows = inputs[0].flatten(0, -2)
        sizes = rows.norm(dim=1)
        # A few tokens, such as the first and the last, can be thousands of times as large as all the others.
        means[layer.weight] = rows[~(sizes > 2 * sizes.median())].mean(dim=0)

    with ExitStack() as hooks:
        for layer in module.modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_pre_hook(note))
        yield means


@torch.no_grad()
def record(module: Transformer, paired: bool = False, usual_inputs: Mapping[Tensor, Tensor] | None = None) -> Recording:
    """Raises UnsupportedError if the module does something that the kernels cannot.

    `paired` gives up one bit of each operand for speed, on a processor where that pays. `usual_inputs` wins
    some of the accuracy back; with all eight bits it helps one model and harms the next, so it is not used there.
    """
    paired = paired and PAIRING_PAYS
    constants, config = Constants(paired, usual_inputs if paired else None), module.eval().config
    encoder, decoder = (
        _program(module, stack, constants) if stack else None for stack in (module.encoder, module.decoder)
    )
    plan = Plan(
        encoder=encoder,
        decoder=decoder,
        d_model=config.d_model,
        vocabulary=module.output.out_features if isinstance(module.output, nn.Linear) else 0,
        max_length=config.max_length,
        paired=constants.paired,
    )
    return Recording(plan, constants.weights.join(), constants.tables.join())


def _program(module: Transformer, stack: Stack, constants: Constants) -> Program:
    graph, head = Graph(module.config.max_length), None
    crossing = [block.cross_attention for block in stack.layers if block.cross_attention]
    memory = [graph.memory(layer, attention.key.out_features) for layer, attention in enumerate(crossing)]
    attends = [graph.self_attention(layer) for layer in range(len(stack.layers))]
    try:
        hidden = stack(graph.tokens(), graph.layout(), memory, graph.layout(), attends, graph.cross_attention)
        output = hidden.plain()
        if stack is module.encoder and module.decoder:
            for layer, projected in enumerate(module.decoder.project(hidden)):
                graph.remember(layer, projected)
        elif isinstance(module.output, nn.Linear):
            logits: Any = module.logits(hidden)
            if not isinstance(head := logits.plain(), Linear):
                raise UnsupportedError("arithmetic on the logits")
    except TypeError as error:  # Python's own word for an operator that the stand-ins lack
        raise UnsupportedError(str(error)) from error
    if max(node.width for node in graph.nodes if node is not head) > MAX_DEPTH:
        raise UnsupportedError(f"a layer wider than {MAX_DEPTH}")
    return Lowering(graph.nodes, output, head, constants, keeps_cache=stack.causal).program()
