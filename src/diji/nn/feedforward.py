"""The position-wise feed-forward network (Vaswani et al. 2017) and its gated forms (Shazeer 2020)."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn

from diji.errors import DijiError

PLAIN: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "gelu_tanh": partial(nn.GELU, approximate="tanh"),
    "swish": nn.SiLU,
}
GATED = {"reglu": "relu", "geglu": "gelu", "geglu_tanh": "gelu_tanh", "swiglu": "swish"}


class FeedForward(nn.Module):
    """down(f(up(x))) or, gated, down(f(gate(x)) * up(x)), for each position alone.

    The hidden width is `d_ff`, or else `ratio * d_model`. The ratio defaults to 4, and to 8/3 for a gated form,
    whose three matrices then hold as many weights as the plain form's two.
    """

    def __init__(
        self,
        d_model: int,
        activation: str = "relu",
        *,
        ratio: float | None = None,
        d_ff: int | None = None,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if activation not in PLAIN and activation not in GATED:
            raise DijiError(f"unknown activation {activation!r}: choose from {', '.join([*PLAIN, *GATED])}")
        gated = activation in GATED
        self.d_ff = d_ff or round(d_model * (ratio or (8 / 3 if gated else 4)))
        self.gate = nn.Linear(d_model, self.d_ff, bias) if gated else None
        self.up = nn.Linear(d_model, self.d_ff, bias)
        self.activation = PLAIN[GATED.get(activation, activation)]()
        self.down = nn.Linear(self.d_ff, d_model, bias)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.activation(self.up(x)) if self.gate is None else self.activation(self.gate(x)) * self.up(x)
        return self.down(hidden)
