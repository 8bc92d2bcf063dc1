"""The CUDA engine."""

import math
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor
from torch.nn import functional

from diji.engines.base import Sequences, by_sequence, present
from diji.engines.cuda import packing
from diji.engines.cuda.decoder import CudaDecoder
from diji.engines.cuda.execution import Pass, Program
from diji.engines.cuda.graphs import Upload, working
from diji.engines.cuda.operations import Fusion, Operation, Product
from diji.engines.cuda.scheduling import CudaScheduler
from diji.engines.forward import record
from diji.engines.graph import Node
from diji.engines.selection import as_array
from diji.errors import DijiError
from diji.models.transformer import Transformer
from diji.search.decoder import Floats, Ints
from diji.search.scheduler import Scheduler

ROW_MULTIPLE = 16
"""cuBLAS's fastest kernels need aligned rows, which the logits of an odd vocabulary would not have."""


class CudaEngine:
    lanes = 1
    pass_tokens = 16384

    def __init__(self, module: Transformer) -> None:
        """It runs where the module's weights are, in their type. May raise UnsupportedError."""
        weight, config = next(module.parameters()), module.config
        self.device, self.precision = weight.device, str(weight.dtype).removeprefix("torch.")
        self.max_length, self.side = config.max_length, int(bool(module.encoder and module.decoder))
        """The last stack's number."""
        self._sizes = [config.source_vocab_size or config.vocab_size, config.vocab_size]
        self._writes = module.decoder is not None
        with working(self.device):
            forward = record(module.eval().requires_grad_(False), config.max_length)
            fusion = Fusion(forward, lambda first, second: (first.bias is None) == (second.bias is None))
            products = (one for one in fusion.operations if isinstance(one, Product))
            self.program = Program(fusion, {one: _stacked(one) for one in products}, weight.dtype, self.device)
        self.logits, self.crossings = forward.logits, fusion.attentions[1, 0]
        own = fusion.attentions[self.side, self.side]
        self.cached, self.remembered = (
            [source for node in nodes for source in node.inputs[1:]] for nodes in (own, self.crossings)
        )
        """The keys and values of the decoder's own tokens, and of the source's."""
        self.encoding, self.decoding = (
            [one for one in fusion.operations if fusion.sides[one.node] == side] for side in (0, self.side)
        )
        self.reading = _up_to(own[-1], self.decoding)
        """As much of the decoder as fills its cache."""

    def decoder(self, slots: int, width: int) -> CudaDecoder:
        return CudaDecoder(self, slots, width)

    def scheduler(self) -> Scheduler:
        return CudaScheduler(self)

    def crowded(self) -> AbstractContextManager[None]:
        return nullcontext()

    def encode(self, sources: Sequences) -> list[Floats]:
        return self._values(present(self.program.fusion.forward.encoded), [sources])

    def score(self, sources: Sequences | None, targets: Sequences | None) -> list[Floats]:
        sides = [sources, targets] if self.side else [targets if self._writes else sources]
        return self._values(self.logits, [present(side) for side in sides])

    def flattened(self, sequences: Sequences, side: int) -> tuple[Ints, Ints]:
        self.check(*(found := packing.flattened(sequences)), side)
        return found

    def check(self, tokens: Ints, lengths: Ints, side: int) -> None:
        """An index that is out of range on the device would end every request in the process."""
        size = self._sizes[self._writes and side == self.side]
        if tokens.min() < 0 or tokens.max() >= size or lengths.max() > self.max_length:
            raise ValueError(f"the model takes up to {self.max_length} tokens, whose ids are below {size}")

    def free_bytes(self) -> int:
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + cached

    def _values(self, node: Node, sides: list[Sequences]) -> list[Floats]:
        """If the device runs out of memory, each half of the sequences is tried alone."""
        flat = [self.flattened(sequences, side) for side, sequences in enumerate(sides)]
        arrays = packing.packed(self.program.fusion, flat, [len(tokens) for tokens, _ in flat])
        needed = _up_to(node, self.program.fusion.operations)
        try:
            with working(self.device):
                rows = as_array(Pass(self.program, Upload(arrays, self.device).inputs).run(needed)[node])
            return by_sequence(rows, sides[-1])
        except MemoryError as error:
            if not (half := len(sides[0]) // 2):
                raise DijiError(f"{error}: use a shorter text, or a smaller model") from None
        halves = ([sequences[part] for sequences in sides] for part in (slice(half), slice(half, None)))
        return [rows for part in halves for rows in self._values(node, part)]


def _up_to(node: Node, operations: list[Operation]) -> list[Operation]:
    return operations[: [one.node for one in operations].index(node) + 1]


def _stacked(product: Product) -> tuple[Tensor, Tensor | None]:
    """The layers' weights become views of the result, so that the device holds each once."""
    weights, biases = zip(*((layer.weight, layer.bias) for layer in product.layers), strict=True)
    widths = [layer.width for layer in product.layers]
    more = math.ceil(sum(widths) / ROW_MULTIPLE) * ROW_MULTIPLE - sum(widths)
    stacked = functional.pad(torch.cat(weights), (0, 0, 0, more))
    for weight, part in zip(weights, stacked[: sum(widths)].split(widths), strict=True):
        weight.data = part
    return stacked, None if biases[0] is None else functional.pad(torch.cat(biases), (0, more))
