"""Each operation of the CPU engine against its PyTorch twin, at any width. Every instruction set runs these."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import relative_error
from torch.nn import functional

from diji.engines.cpu.engine import CpuEngine
from diji.engines.cpu.kernels.instructions import BLOCK
from diji.engines.cpu.kernels.target import PAIRING_PAYS
from diji.engines.cpu.lowering import Constants, Lowering
from diji.engines.cpu.packing import balance_for, hadamard
from diji.engines.cpu.program import Plan, Recording
from diji.engines.graph import Graph
from diji.nn import Layout, RotaryPositions, attend

widths, row_counts = st.integers(1, 200), st.integers(1, 40)
either_product = pytest.mark.parametrize("paired", sorted({False, PAIRING_PAYS}))


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@torch.no_grad()
def both(function, x, threads=2, paired=False, usual_inputs=None):
    """`function(x, layout, attend)` on the kernels, and on PyTorch."""
    graph, constants = Graph(max(2, len(x))), Constants(paired, usual_inputs)
    output = function(functional.embedding(graph.tokens(), x), graph.layout(), graph.self_attention(0)).plain()
    program = Lowering(graph.nodes, output, None, constants, keeps_cache=False).program()
    plan = Plan(encoder=program, decoder=None, d_model=output.width, vocabulary=1, max_length=len(x), paired=paired)
    [actual] = CpuEngine(Recording(plan, constants.weights.join(), constants.tables.join()), threads).encode(
        [range(len(x))]
    )
    return actual, function(x[None], Layout.of(x[None]), attend)[0].numpy()


def heads_of(x, d_k):
    return x.unflatten(-1, (-1, d_k)).transpose(1, 2)


def merged(x):
    return x.transpose(1, 2).flatten(2)


@pytest.mark.parametrize(
    "function",
    [
        functional.relu,
        functional.silu,
        functional.gelu,
        lambda x: functional.gelu(x, approximate="tanh"),
        lambda x: x * 0.3 + x * x,
    ],
)
def test_elementwise(function):
    x = torch.cat([torch.linspace(-12, 12, 995), torch.tensor([-1e6, -100, 0, 100, 1e6])]).view(8, 125)
    assert np.allclose(*both(lambda x, *_: function(x), x), rtol=2e-5, atol=4e-5)


@given(widths, st.integers(1, 3), st.booleans())
def test_norms_of_whole_rows_and_of_heads(width, heads, centre):
    weight, bias = torch.randn(2, width)

    def function(x, *_):
        x = heads_of(x, width)
        return merged(
            functional.layer_norm(x, (width,), weight, bias)
            if centre
            else functional.rms_norm(x, (width,), weight, 1e-6)
        )

    assert np.allclose(*both(function, torch.randn(3, heads * width) * 9 + 4), atol=1e-3)


@given(st.integers(1, 40), st.booleans())
def test_rotary_positions(pairs, interleaved):
    rotary = RotaryPositions(2 * pairs + 3, width=2 * pairs, interleaved=interleaved)
    x = torch.randn(19, 3 * rotary.d_k)
    assert np.allclose(
        *both(lambda x, layout, _: merged(rotary(heads_of(x, rotary.d_k), layout.query_positions)), x), atol=1e-5
    )


@either_product
@given(st.integers(1, 600), widths, row_counts, st.integers(1, 3))
def test_product(paired, depth, width, rows, threads):
    weight, bias, x = torch.randn(width, depth), torch.randn(width), torch.randn(rows, depth)
    actual, expected = both(lambda x, *_: functional.linear(x, weight, bias), x, threads, paired)
    typical = x.norm(dim=1)[:, None] * weight.norm(dim=1) / depth**0.5
    # Rounding to 7 bits gives a deviation of 2% of a typical result, so this is beyond six of them.
    assert (np.abs(actual - expected) < 0.13 * typical.numpy() + 1e-6).all()


def test_the_bias_makes_up_for_rounded_weights_on_the_usual_input():
    weight, usual = torch.randn(300, 256), torch.randn(256)
    x = usual + 0.2 * torch.randn(400, 256)

    def shift(usual_inputs):
        actual, expected = both(lambda x, *_: functional.linear(x, weight), x, usual_inputs=usual_inputs)
        return np.linalg.norm((actual - expected).mean(axis=0))

    assert shift({weight: usual}) < shift(None) / 5


def test_product_with_a_residual_over_many_rows():
    weight = torch.randn(700, 700)
    assert relative_error(*both(lambda x, *_: x + functional.linear(x, weight * 0.03), torch.randn(900, 700))) < 0.02


@either_product
def test_no_sum_saturates_when_every_rotated_value_is_at_its_limit(paired):
    signs = torch.cat([torch.ones(1, 512), -torch.ones(1, 512), torch.randn(6, 512).sign()])
    extreme = (signs.view(-1, BLOCK) @ hadamard()).view(8, 512)
    # Rows of every size on both sides of a feature leave the balance at its signs alone.
    weight = torch.cat([extreme, torch.eye(512) * 1e5]) * balance_for([torch.ones(1, 512)], torch.ones(512))
    actual, expected = both(lambda x, *_: functional.linear(x, weight), weight[:8], paired=paired)
    assert np.abs(actual - expected)[:, :8].max() < 0.03 * expected[:, :8].max()


@given(
    st.sampled_from([1, 7, 32, 64, 100, 600]),
    st.sampled_from([1, 2, 3, 16, 17, 70, 530]),
    st.booleans(),
    st.sampled_from([None, 1, 20]),
    st.sampled_from([None, 2, 40]),
)
def test_attention(d_k, length, causal, window, reach):
    rules = {"causal": causal, "window": window, "bias": torch.randn(2, 2 * reach + 1) if reach else None}

    def function(x, layout, core):
        x = heads_of(x, d_k)
        layout = Layout(layout.query_positions, layout.key_positions, **rules)
        return merged(core(functional.silu(x) * 0.7, x, functional.gelu(x), layout))

    assert relative_error(*both(function, torch.randn(length, 2 * d_k))) < 0.02
