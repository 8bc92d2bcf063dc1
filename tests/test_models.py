import pytest
import torch
from tiny import SHAPES, tiny_model
from torch.testing import assert_close

from diji import DijiError
from diji.models.config import preset
from diji.models.transformer import Transformer


@pytest.mark.parametrize(("name", "width", "heads"), [("base", 512, 8), ("big", 1024, 16)])
def test_the_2017_presets_have_the_papers_weights(name, width, heads):
    with torch.device("meta"):
        model = Transformer(preset(name, vocab_size=37000))
    attention, feed_forward, norm = 4 * width**2, 8 * width**2 + 5 * width, 2 * width
    layers = 6 * (attention + feed_forward + 2 * norm) + 6 * (2 * attention + feed_forward + 3 * norm)
    assert sum(parameter.numel() for parameter in model.parameters()) == layers + 37000 * width
    block = model.decoder.blocks[0]
    assert (block.self_attention.heads, block.self_residual.placement) == (heads, "post")


def test_modern_preset_and_overrides():
    block = Transformer(preset("modern", vocab_size=50, d_model=48, ff_ratio=2.75)).encoder.blocks[0]
    assert isinstance(block.self_residual.norm, torch.nn.RMSNorm) and block.self_residual.placement == "pre"
    assert block.self_attention.rotary and block.feed_forward.gate.out_features == 132
    with pytest.raises(DijiError, match="d_modle"):
        preset("base", vocab_size=50, d_modle=8)


@pytest.mark.parametrize("name", ["2017", "t5", "modern"])
def test_neither_padding_nor_later_tokens_change_a_prediction(name):
    model, source, target = tiny_model(name), torch.randint(600, (1, 9)), torch.randint(600, (1, 7))
    padded = model.probabilities(source, target, source_real=torch.arange(9)[None] < 5)
    assert_close(padded[:, :4], model.probabilities(source[:, :5], target[:, :4]))
    assert_close(padded.sum(-1), torch.ones(1, 7))


@pytest.mark.parametrize("name", SHAPES)
def test_every_parameter_gets_a_gradient(name):
    model, tokens = tiny_model(name).train(), torch.randint(600, (2, 6))
    model(tokens if model.encoder else None, tokens if model.decoder else None).logsumexp(-1).sum().backward()
    assert all(parameter.grad is not None and parameter.grad.isfinite().all() for parameter in model.parameters())
