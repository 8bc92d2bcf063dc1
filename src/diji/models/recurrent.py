"""Recurrent translators: through one vector (2014), with attention (2015), and deep with residuals (2016)."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from diji.errors import DijiError
from diji.models.ancestor import Ancestor, Decoded, Memory, State, one_vector
from diji.models.config import ModelConfig

CELLS: dict[str, type[nn.RNNBase]] = {
    "rnn": nn.RNN,  # h_t = tanh(W_h h_{t-1} + W_x x_t)
    "lstm": nn.LSTM,  # c_t = f_t c_{t-1} + i_t g_t, and h_t = o_t tanh(c_t)
    "gru": nn.GRU,  # h_t = z_t h_{t-1} + (1 - z_t) n_t
}


class Recurrent(nn.Module):
    """One layer of any cell. Its state is `(batch, 1, width)`, or `(batch, 2, width)` for an LSTM's h and c."""

    def __init__(self, cell: str, inputs: int, width: int) -> None:
        super().__init__()
        self.cell = CELLS[cell](inputs, width, batch_first=True)  # type: ignore[call-arg, arg-type]
        self.parts = 2 if cell == "lstm" else 1
        if cell != "rnn":  # the second gate starts open, so that the state starts by lasting (Jozefowicz et al. 2015)
            nn.init.ones_(self.cell.get_parameter("bias_hh_l0")[width : 2 * width])

    def start(self, like: Tensor) -> Tensor:
        return like.new_zeros(len(like), self.parts, self.cell.hidden_size)

    def forward(self, x: Tensor, state: Tensor | None = None, real: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The outputs and the last state. With `real`, that is each row's state before its padding."""
        parts = (self.start(x) if state is None else state).transpose(0, 1).contiguous().split(1)
        before = parts if self.parts == 2 else parts[0]
        if real is None or real.is_meta:
            y, after = self.cell(x, before)
        else:
            packed, after = self.cell(pack_padded_sequence(x, real.sum(1).cpu(), True, enforce_sorted=False), before)
            y = pad_packed_sequence(packed, batch_first=True, total_length=x.shape[1])[0]
        return y, (torch.cat(after) if self.parts == 2 else after).transpose(0, 1)


def reversed_rows(x: Tensor, real: Tensor) -> Tensor:
    """Each `(seq, width)` row back to front, with its padding still at the end."""
    places = (real.sum(dim=1, keepdim=True) - 1 - torch.arange(x.shape[1], device=x.device)) % x.shape[1]
    return x.gather(1, places[..., None].expand_as(x))


class Bidirectional(nn.Module):
    """[→h_j; ←h_j]: what a layer has read up to each token, beside what another has read from the end back to it."""

    def __init__(self, cell: str, inputs: int, width: int) -> None:
        super().__init__()
        self.forwards, self.backwards = Recurrent(cell, inputs, width), Recurrent(cell, inputs, width)

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        backwards = reversed_rows(self.backwards(reversed_rows(x, real))[0], real)
        return torch.cat([self.forwards(x)[0], backwards], dim=-1)


class AdditiveAttention(nn.Module):
    """α_ij = softmax_j(vᵀ tanh(W s_i + U h_j)), and the context c_i = Σ_j α_ij h_j."""

    def __init__(self, width: int, source_width: int) -> None:
        super().__init__()
        self.query, self.key = nn.Linear(width, width, bias=False), nn.Linear(source_width, width)
        self.score = nn.Linear(width, 1, bias=False)

    def remember(self, encoded: Tensor, real: Tensor) -> Memory:
        return Memory(2 * self.key(encoded), encoded, real)  # tanh(x) = 2σ(2x) - 1, and σ is many times faster

    def forward(self, s: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
        gates = (memory.by_source(2 * self.query(s))[:, :, None] + memory.keys[:, None]).sigmoid_()
        scores = self.score(gates).squeeze(-1) * 2  # less a constant, which the softmax ignores
        return memory.attend(scores, s)


class Sutskever(Ancestor):
    """Sutskever et al. 2014: the encoder's last state is all that the decoder ever learns of the source."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        if config.encoder_layers != config.decoder_layers:
            raise DijiError("each encoder layer starts one decoder layer: make encoder_layers equal decoder_layers")
        width, depth = config.d_model, range(config.decoder_layers)
        self.encoder, self.decoder = (nn.ModuleList(Recurrent(config.cell, width, width) for _ in depth) for _ in "ed")

    def encode(self, source: Tensor, real: Tensor) -> tuple[Memory, State]:
        # Backwards, so that the source's first words are the freshest when the target's first are written.
        x, states = reversed_rows(self.embed(source, self.source_embedding), real), list[Tensor]()
        for layer in self.encoder:
            x, state = layer(self.dropout(x) if states else x, real=real)
            states.append(state)
        return one_vector(x[:, 0, :0]), tuple(states)

    def decode(self, target: Tensor, state: State, memory: Memory) -> Decoded:
        x, states = self.embed(target, self.embedding), list[Tensor]()
        for layer, before in zip(self.decoder, state, strict=True):
            x, after = layer(self.dropout(x) if states else x, before)
            states.append(after)
        return Decoded(x, tuple(states))


class Bahdanau(Ancestor):
    """Bahdanau et al. 2015: before each word, the decoder looks back at every word of the source."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        if config.encoder_layers != 1 or config.decoder_layers != 1:
            raise DijiError("bahdanau has one layer on each side: for more, use the preset gnmt")
        width = config.d_model
        self.encoder = Bidirectional(config.cell, width, width)
        self.first_state = nn.Linear(width, width)
        self.attention = AdditiveAttention(width, 2 * width)
        self.decoder = Recurrent(config.cell, 3 * width, width)
        self.maxout = nn.Linear(4 * width, 2 * width)

    def encode(self, source: Tensor, real: Tensor) -> tuple[Memory, State]:
        encoded = self.encoder(self.embed(source, self.source_embedding), real)
        first = torch.tanh(self.first_state(encoded[:, :1, self.config.d_model :]))  # s_0 = tanh(W ←h_1)
        return self.attention.remember(self.dropout(encoded), real), (first.expand(-1, self.decoder.parts, -1),)

    def decode(self, target: Tensor, state: State, memory: Memory) -> Decoded:
        words, [s], steps = self.embed(target, self.embedding), state, []
        for word in words.split(1, dim=1):  # each step needs the last one's state, so training cannot do them at once
            context, weights = self.attention(s[:, :1], memory)
            output, s = self.decoder(torch.cat([word, context], dim=-1), s)
            steps.append((output, context, weights))
        outputs, contexts, attention = (torch.cat(parts, dim=1) for parts in zip(*steps, strict=True))
        pairs = self.maxout(torch.cat([outputs, words, contexts], dim=-1)).unflatten(-1, (-1, 2))
        return Decoded(pairs.amax(dim=-1), (s,), attention[:, None])


class Gnmt(Ancestor):
    """Wu et al. 2016. Only the bottom decoder layer asks attention, so every layer takes a whole sentence at once.

    From the third layer on, each adds its input to its output.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        cell, width = config.cell, config.d_model
        self.encoder_bottom, self.decoder_bottom = Bidirectional(cell, width, width), Recurrent(cell, width, width)
        inputs = [2 * width, *[width] * config.encoder_layers]
        self.encoder = nn.ModuleList(Recurrent(cell, size, width) for size in inputs[: config.encoder_layers - 1])
        encoded = inputs[config.encoder_layers - 1]
        self.attention = AdditiveAttention(width, encoded)
        self.decoder = nn.ModuleList(Recurrent(cell, width + encoded, width) for _ in range(config.decoder_layers - 1))
        self.readout = nn.Linear(width + encoded, width)

    def encode(self, source: Tensor, real: Tensor) -> tuple[Memory, State]:
        x = self.encoder_bottom(self.embed(source, self.source_embedding), real)
        for index, layer in enumerate(self.encoder):
            y, _ = layer(self.dropout(x))
            x = x + y if index and self.config.residual else y
        return self.attention.remember(x, real), (self.decoder_bottom.start(x),) * self.config.decoder_layers

    def decode(self, target: Tensor, state: State, memory: Memory) -> Decoded:
        x, bottom = self.decoder_bottom(self.embed(target, self.embedding), state[0])
        (context, weights), states = self.attention(x, memory), [bottom]
        for index, (layer, before) in enumerate(zip(self.decoder, state[1:], strict=True)):
            y, after = layer(self.dropout(torch.cat([x, context], dim=-1)), before)
            x = x + y if index and self.config.residual else y
            states.append(after)
        return Decoded(self.readout(torch.cat([x, context], dim=-1)), tuple(states), weights[:, None])
