import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from diji import DijiError
from diji.nn import (
    PADDING,
    Block,
    FeedForward,
    KeyValueCache,
    Layout,
    MultiHeadAttention,
    RelativeBias,
    RotaryPositions,
    SinusoidalPositions,
    attend,
    attention_weights,
    fused_attend,
)

ACTIVATIONS = {"relu": functional.relu, "gelu": functional.gelu, "swish": functional.silu}
GATED = {"reglu": functional.relu, "geglu": functional.gelu, "swiglu": functional.silu}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def copy_attention(ours, theirs):
    projections = (ours.query, ours.key, ours.value)
    theirs.in_proj_weight.data = torch.cat([projection.weight for projection in projections])
    theirs.in_proj_bias.data = torch.cat([projection.bias for projection in projections])
    theirs.out_proj.load_state_dict(ours.output.state_dict())


@pytest.mark.parametrize("core", [attend, fused_attend])
@pytest.mark.parametrize("kind", ["self", "causal", "cross"])
def test_attention_equals_torch(core, kind):
    ours, theirs = MultiHeadAttention(24, 4), nn.MultiheadAttention(24, 4, batch_first=True)
    copy_attention(ours, theirs)
    x = torch.randn(2, 5, 24)
    memory = torch.randn(2, 7, 24) if kind == "cross" else x
    real = torch.arange(memory.shape[1]) < torch.tensor([[9], [3]])
    future = torch.ones(5, 5, dtype=torch.bool).triu(1) if kind == "causal" else None
    expected, _ = theirs(x, memory, memory, key_padding_mask=~real, attn_mask=future)
    assert_close(ours(x, memory, Layout.of(x, memory, real=real, causal=kind == "causal"), core), expected)


def test_heads_must_divide_the_width():
    with pytest.raises(DijiError, match="7 heads do not divide d_model=512"):
        MultiHeadAttention(512, 7)
    with pytest.raises(DijiError, match="kv_heads=3"):
        MultiHeadAttention(512, 8, kv_heads=3)
    assert MultiHeadAttention(512, 7, d_k=10)(torch.randn(1, 2, 512)).shape == (1, 2, 512)


@pytest.mark.parametrize("core", [attend, fused_attend])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("bias", [None, torch.ones(2, 5)])
def test_a_fully_masked_row_gives_zeros_and_finite_gradients(core, dtype, bias):
    q = torch.randn(2, 2, 3, 4, dtype=dtype, requires_grad=True)
    layout = Layout.of(q[:, 0], real=torch.tensor([[True] * 3, [False] * 3]))
    result = core(q, q, q, replace(layout, bias=None if bias is None else bias.to(dtype)))
    result.sum().backward()
    assert not result[1].any() and result[0].any() and q.grad.isfinite().all()


@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.sampled_from([None, 3]), st.sampled_from([1, 2, 4]))
@torch.no_grad()
def test_padded_packed_cached_and_recording_forms_agree(lengths, window, kv_heads):
    attention = MultiHeadAttention(16, 4, kv_heads=kv_heads, rotary=RotaryPositions(4))
    rules = {"causal": True, "window": window, "bias": RelativeBias(4, buckets=8, reach=6)()}
    sequences = [torch.randn(length, 16) for length in lengths]
    positions = [torch.arange(length) for length in lengths]
    recorded = []

    def recording(q, k, v, layout):
        recorded.append(attention_weights(q, k, layout))
        return attend(q, k, v, layout)

    alone = [
        attention(x[None], None, Layout(p[None], p[None], **rules), recording)[0]
        for x, p in zip(sequences, positions, strict=True)
    ]
    assert all(weights.sum(-1).allclose(torch.tensor(1.0)) for weights in recorded)

    batch = nn.utils.rnn.pad_sequence(sequences, batch_first=True)
    real = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    assert_close(attention(batch, layout=replace(Layout.of(batch, real=real), **rules))[real], torch.cat(alone))

    segments = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))[None]
    places = torch.cat(positions)[None]
    assert PADDING not in segments
    packed = attention(torch.cat(sequences)[None], layout=Layout(places, places, segments, segments, **rules))
    assert_close(packed[0], torch.cat(alone))

    cache, steps = KeyValueCache.empty(attention, len(lengths), capacity=8), torch.arange(max(lengths)).view(-1, 1, 1)
    cached = [attention(batch[:, [int(at)]], None, Layout(at, at, **rules), cache) for at in steps]
    assert_close(torch.cat(cached, dim=1)[real], torch.cat(alone))


@pytest.mark.parametrize("name", [*ACTIVATIONS, *GATED])
def test_feed_forward_follows_its_formula_and_treats_positions_alone(name):
    block, x = FeedForward(12, name), torch.randn(2, 5, 12)
    hidden = GATED[name](block.gate(x)) * block.up(x) if name in GATED else ACTIVATIONS[name](block.up(x))
    assert_close(block(x), block.down(hidden))
    assert block.d_ff == (32 if name in GATED else 48)
    changed = x.clone()
    changed[0, 2] += 1
    assert (block(x) != block(changed)).any(-1).nonzero().tolist() == [[0, 2]]


def test_feed_forward_ratio_and_unknown_activation():
    assert [FeedForward(512, "swiglu", ratio=ratio).d_ff for ratio in (8 / 3, 2.75, 3)] == [1365, 1408, 1536]
    with pytest.raises(DijiError, match="swiglu"):
        FeedForward(8, "swigloo")


@pytest.mark.parametrize("placement", ["post", "pre"])
def test_block_equals_torchs_decoder_layer(placement):
    ours = Block(MultiHeadAttention(16, 2), FeedForward(16), MultiHeadAttention(16, 2), norm_placement=placement)
    theirs = nn.TransformerDecoderLayer(16, 2, 64, dropout=0, batch_first=True, norm_first=placement == "pre")
    copy_attention(ours.self_attention, theirs.self_attn)
    copy_attention(ours.cross_attention, theirs.multihead_attn)
    theirs.linear1, theirs.linear2 = ours.feed_forward.up, ours.feed_forward.down
    x, memory = torch.randn(2, 5, 16), torch.randn(2, 3, 16)
    expected = theirs(x, memory, tgt_mask=nn.Transformer.generate_square_subsequent_mask(5))
    assert_close(ours(x, Layout.of(x, causal=True), memory), expected)


def test_sinusoids_follow_the_paper():
    table = SinusoidalPositions(7)(torch.arange(50)[None])[0]
    expected = [
        [(math.cos if i % 2 else math.sin)(at / 10000 ** (i // 2 * 2 / 7)) for i in range(7)] for at in range(50)
    ]
    assert_close(table, torch.tensor(expected))


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("width", [8, 4])
def test_rotary_is_a_complex_rotation(interleaved, width):
    x, positions = torch.randn(1, 2, 5, 8), torch.arange(3, 8)[None]
    first, second = (
        (slice(0, width, 2), slice(1, width, 2)) if interleaved else (slice(width // 2), slice(width // 2, width))
    )
    angles = positions.T * 100 ** -(torch.arange(0, width, 2) / width)
    turned = torch.complex(x[..., first], x[..., second]) * torch.polar(torch.ones_like(angles), angles)
    expected = x.clone()
    expected[..., first], expected[..., second] = turned.real, turned.imag
    assert_close(RotaryPositions(8, base=100, width=width, interleaved=interleaved)(x, positions), expected)


@pytest.mark.parametrize("bidirectional", [True, False])
def test_relative_bias_equals_t5s_far_past_its_reach(bidirectional):
    from transformers.models.t5.modeling_t5 import T5Attention

    bias, layout = RelativeBias(3, bidirectional=bidirectional), Layout.of(torch.zeros(1, 300))
    buckets = T5Attention._relative_position_bucket(layout.distances(), bidirectional)
    assert replace(layout, bias=bias()).score_bias().equal(bias.table(buckets).permute(0, 3, 1, 2))
