"""A forward pass on the meta device, where tensors have shapes and no content, as a tree of steps."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode

from diji.insight.captions import MERGE, SPLIT, Caption, attend_steps, caption, operations
from diji.models.ancestor import Ancestor
from diji.models.build import Network
from diji.nn import MultiHeadAttention, attend


@dataclass
class Step:
    name: str
    axes: str = ""
    shape: tuple[int, ...] = ()
    """Of what it gives."""
    parameters: int = 0
    """Those that no earlier step has used."""
    flops: int = 0
    times: int = 1
    """It stands for this many layers or calls that are alike. Its figures are those of one."""
    steps: list[Step] = field(default_factory=list)
    path: str = field(default="", compare=False)
    """The module's, if it is one."""


class _Frame(NamedTuple):
    steps: list[Step]
    awaited: list[tuple[str, Caption]]
    """PyTorch's functions that are worth a step, in the order in which they come."""


def trace(module: Network, batch: int, length: int) -> Step:
    """This rewires the module, which is of no other use afterwards."""
    tracer, config = _Tracer(), module.config
    for path, part in module.named_modules():
        if not isinstance(part, nn.Dropout | nn.Identity):
            tracer.follow(path, part, caption(module, path))
    if isinstance(module, Ancestor):
        for method, name in (("encode", "encoder"), ("decode", "decoder")):
            setattr(module, method, partial(tracer.run, Step(name), (), [], getattr(module, method)))
    elif module.decoder:  # each layer then projects the encoder's output itself, in its place among the steps
        vars(module.decoder)["project"] = lambda encoded: [encoded] * config.decoder_layers
    tokens = torch.zeros(batch, length, dtype=torch.int64, device="meta")
    with torch.no_grad(), tracer.counter, tracer:
        module.eval()(tokens if config.encoder_layers else None, tokens if config.decoder_layers else None)
    return tracer.frames[0].steps[0]


class _Tracer(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.counter, self.frames = FlopCounterMode(display=False), [_Frame([], [])]
        self._used: set[nn.Parameter] = set()
        self._parameters = 0

    def follow(self, path: str, module: nn.Module, said: Caption) -> None:
        if isinstance(module, MultiHeadAttention):  # its steps go straight into its residual's
            spelt_out, forward = partial(self._within, attend_steps(module.scale), attend), module.forward
            vars(module).update(
                forward=lambda *args, **kwargs: self._within((), forward, *args, **kwargs | {"attend": spelt_out}),
                split=partial(self._split, module.split),
                merge=partial(self._within, MERGE, module.merge),
            )
        elif said.name:
            step = Step(*said, path=path)
            vars(module)["forward"] = partial(
                self.run, step, operations(module), list(module.parameters()), module.forward
            )
        else:
            vars(module)["forward"] = partial(self._within, operations(module), module.forward)

    def run(
        self,
        step: Step,
        awaited: Sequence[tuple[str, Caption]],
        weights: list[nn.Parameter],
        function: Callable[..., Any],
        /,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        parameters, flops = self._parameters, self.counter.get_total_flops()
        self.frames.append(_Frame([], list(awaited)))
        result = function(*args, **kwargs)
        self._parameters += sum(weight.numel() for weight in set(weights) - self._used)
        self._used.update(weights)
        first = result[0] if isinstance(result, tuple) else result
        done = replace(
            step,
            shape=tuple(first.shape) if isinstance(first, Tensor) else (),
            parameters=self._parameters - parameters,
            flops=self.counter.get_total_flops() - flops,
            steps=self.frames.pop().steps,
        )
        _add(self.frames[-1].steps, done)
        return result

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        awaited = self.frames[-1].awaited
        if awaited and function.__name__.strip("_") == awaited[0][0]:
            return self.run(Step(*awaited.pop(0)[1]), (), [], function, *args, **kwargs or {})
        return function(*args, **kwargs or {})

    def _within(
        self, awaited: Sequence[tuple[str, Caption]], function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        """Call a function that gets no step of its own."""
        self.frames.append(_Frame(self.frames[-1].steps, list(awaited)))
        result = function(*args, **kwargs)
        self.frames.pop()
        return result

    def _split(self, split: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Its steps go under the projection that it splits, whose axes say whose tokens and heads these are."""
        projection = self.frames[-1].steps[-1]
        _, tokens, heads, _ = re.split(", |·", projection.axes)
        awaited = [(name, said._replace(axes=said.axes.format(seq=tokens, h=heads))) for name, said in SPLIT]
        self.frames.append(_Frame(projection.steps, awaited))
        result = split(x)
        self.frames.pop()
        return result


def _add(steps: list[Step], new: Step) -> None:
    """A module that is called again, or a layer like an earlier one, only raises that one's count."""
    for old in steps if new.path else ():
        if old.path == new.path or (_unnumbered(old.path) == _unnumbered(new.path) and replace(old, times=1) == new):
            old.times += 1
            return
    steps.append(new)


def _unnumbered(path: str) -> str:
    return re.sub(r"\.\d+", "", path)
