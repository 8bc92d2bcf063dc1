"""The CPU trainer's own backward pass, against PyTorch's autograd on the same module."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import MODERN, relative_error, tiny_model
from torch.nn import functional

from diji.engines.base import UnsupportedError
from diji.models.config import PRESETS
from diji.tasks.likelihood import IGNORED
from diji.training import lora
from diji.training.batches import Batch, Packed, Part
from diji.training.cpu.learner import CpuLearner
from diji.training.eager import EagerLearner
from diji.training.weights import Weights
from diji.training.workers import Workers, working

SHAPES = {
    "2017": {},
    "t5": {"positions": "relative", "relative_reach": 20, "norm": "rms", "norm_placement": "pre", "d_k": 32}
    | {"attention_scale": 0.3, "output_scale": 0.5, "activation": "geglu_tanh", "ff_bias": False},
    "bart": {"positions": "learned", "position_offset": 2, "embedding_norm": True, "activation": "gelu"}
    | {"attention_bias": True, "output_bias": True, "decoder_heads": 2, "share_embeddings": False},
    "modern": MODERN | {"kv_heads": 2, "tie_output": False, "qk_norm": True, "window": 9},
    "no residuals": {"residual": False, "norm_placement": "pre"},
    "no norms": {"norm": "none"},
    "sandwich": {"norm_placement": "sandwich", "qk_norm": True, "positions": "rotary", "rotary_interleaved": True},
}
SMOOTHING, SCALE = 0.1, 0.01


def model_of(shape, **overrides):
    return tiny_model("2017", **{"d_ff": 96, "dropout": 0} | SHAPES[shape] | overrides)


def batch_of(lengths, seed=0):
    random = np.random.default_rng(seed)
    sides = tuple(Packed(random.integers(0, 611, side.sum()), side) for side in np.array(lengths).T.copy())
    labels = random.integers(0, 611, len(sides[1].tokens))
    labels[1::7], labels[0] = IGNORED, 610  # the last token lies in a vector's unfilled end
    return Batch(sides, labels)


BATCH = batch_of([(20, 5), (33, 40), (3, 1), (1, 17)])


def outcome(learner, weights, parts):
    weights.gradient.zero_()
    loss = learner.backward(parts, SCALE)
    return loss, {name: weight.grad.clone() for name, weight in weights.learnt.items()}


def assert_agree(actual, expected, tolerance):
    assert actual[0] == pytest.approx(expected[0], rel=tolerance / 10)
    usual = np.median([float(gradient.norm()) for gradient in expected[1].values()])
    for name, gradient in expected[1].items():  # a key's bias has no true gradient, only rounding
        assert (actual[1][name] - gradient).norm() <= tolerance * (gradient.norm() + usual / 10), name


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("narrow", "tolerance"), [(False, 1e-3), (True, 0.15)])
def test_every_gradient_matches_autograd(shape, narrow, tolerance):
    model = model_of(shape)
    weights = Weights(model, narrow)
    expected = outcome(EagerLearner(model, SMOOTHING, torch.float32), weights, [Part(BATCH, 0)])
    with working(2, 2) as workers:
        learner = CpuLearner(model, weights, workers, SMOOTHING, rows=64, longest=40)
        for _ in range(2):  # nothing is left over from the first time
            assert_agree(outcome(learner, weights, [Part(part, 0) for part in BATCH.split(24, 2)]), expected, tolerance)


@pytest.mark.parametrize(
    "settings",
    [
        PRESETS["gpt"],
        PRESETS["llama"],
        PRESETS["bert"] | {"token_types": 2},
        PRESETS["bert"] | {"head": "classifier", "labels": "abc"},
    ],
)
def test_a_single_stack_matches_autograd(settings):
    model = model_of("2017", **settings | {"labels": tuple(settings.get("labels", ()))})
    weights, labels = Weights(model), np.where(BATCH.labels < 0, IGNORED, BATCH.labels % model.output.out_features)
    parts = [Part(Batch(BATCH.sides[1:], labels), 0)]
    expected = outcome(EagerLearner(model, SMOOTHING, torch.float32), weights, parts)
    assert_agree(outcome(CpuLearner(model, weights, Workers(), SMOOTHING, 64, 40), weights, parts), expected, 1e-3)


@pytest.fixture(scope="module")
def learners():
    model = model_of("t5", encoder_layers=1, decoder_layers=1)
    weights = Weights(model)
    fast = CpuLearner(model, weights, Workers(), SMOOTHING, rows=400, longest=70)
    return weights, fast, EagerLearner(model, SMOOTHING, torch.float32)


@given(st.lists(st.tuples(st.integers(1, 70), st.integers(1, 70)), min_size=1, max_size=5))
def test_any_lengths_match_autograd(learners, lengths):
    weights, fast, eager = learners
    parts = [Part(batch_of(lengths), 0)]
    assert_agree(outcome(fast, weights, parts), outcome(eager, weights, parts), 1e-3)


def test_the_loss_is_pytorchs_smoothed_cross_entropy(learners):
    weights, _, eager = learners
    batch = batch_of([(6, 9)])
    actual = outcome(eager, weights, [Part(batch, 0)])
    weights.gradient.zero_()
    [logits], labels = (
        eager.module(*(torch.tensor(side.tokens)[None] for side in batch.sides)),
        torch.tensor(batch.labels),
    )
    (functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=SMOOTHING) * SCALE).backward()
    surprise = functional.cross_entropy(logits, labels, reduction="sum").item()
    assert_agree(actual, (surprise, {name: weight.grad for name, weight in weights.learnt.items()}), 1e-4)


def twins():
    """Two halves that differ in their tokens alone, and so disagree without dropout."""
    first, second = (batch_of([(6, 9), (4, 2)], seed) for seed in (0, 1))
    sides = (
        Packed(*map(np.concatenate, zip(*side, strict=True))) for side in zip(first.sides, second.sides, strict=True)
    )
    return Batch(tuple(sides), np.tile(first.labels, 2))


def test_consistency_adds_both_divergences_between_the_halves(learners):
    (weights, _, eager), batch = learners, twins()
    actual = outcome(EagerLearner(eager.module, SMOOTHING, torch.float32, consistency=3), weights, [Part(batch, 0)])
    weights.gradient.zero_()
    sentences = zip(
        *(torch.tensor(side.tokens)[None].split(list(side.lengths), 1) for side in batch.sides), strict=True
    )
    logits, labels = torch.cat([eager.module(*pair)[0] for pair in sentences]), torch.tensor(batch.labels)
    first, second = logits[labels != IGNORED].log_softmax(-1).chunk(2)
    apart = sum(
        functional.kl_div(*pair, reduction="sum", log_target=True) for pair in [(first, second), (second, first)]
    )
    loss = functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=SMOOTHING) + 3 * apart / 2
    (loss * SCALE).backward()
    surprise = functional.cross_entropy(logits, labels, reduction="sum").item()
    assert_agree(actual, (surprise, {name: weight.grad for name, weight in weights.learnt.items()}), 1e-4)


@pytest.mark.parametrize("rank", [4, 16])
def test_lora_learns_only_its_own_matrices_and_merges_exactly(rank):
    model, plain = model_of("bart"), model_of("bart")
    lora.adapt(model, rank)
    weights = Weights(model)
    assert all(name.endswith(("narrowing.weight", "widening.weight")) for name in weights.learnt)
    weights.values[: len(weights.gradient)].normal_(std=0.1)
    parts = [Part(BATCH, 0)]
    expected = outcome(EagerLearner(model, SMOOTHING, torch.float32), weights, parts)
    assert_agree(outcome(CpuLearner(model, weights, Workers(), SMOOTHING, 64, 40), weights, parts), expected, 1e-3)
    plain.load_state_dict(lora.merged(model.state_dict()))
    source, target = torch.tensor([[5, 6, 7]]), torch.tensor([[8, 9]])
    assert relative_error(plain(source, target).detach(), model(source, target).detach()) < 1e-5


def test_with_dropout_the_gradient_is_the_slope_of_the_loss():
    model = model_of("t5", dropout=0.3)
    weights = Weights(model)
    learner = CpuLearner(model, weights, Workers(), 0, 64, 40)
    loss = learner.backward([Part(BATCH, 7)], 1)
    size, direction = float(weights.gradient.norm()), weights.gradient / weights.gradient.norm()
    assert learner.backward([Part(BATCH, 7)], 1) == loss != learner.backward([Part(BATCH, 8)], 1)
    start, losses = weights.values.clone(), []
    for step in (0.01, -0.01):
        weights.values.copy_(start + step * direction)
        losses.append(learner.backward([Part(BATCH, 7)], 1))
    assert (losses[0] - losses[1]) / 0.02 == pytest.approx(size, rel=0.01)


def test_dropout_drops_its_share_independently():
    """A source token that occurs once gets no gradient in exactly the features that were dropped from its embedding."""
    model = model_of("2017", dropout=0.3, share_embeddings=False)
    weights = Weights(model)
    lengths = np.full(20, 30)
    batch = Batch((Packed(np.arange(600), lengths),) * 2, np.arange(600))
    learner = CpuLearner(model, weights, Workers(), 0, 600, 30)
    first, second = (
        outcome(learner, weights, [Part(batch, seed)])[1]["encoder.embedding.weight"][:600] == 0 for seed in (1, 2)
    )
    assert first.float().mean() == pytest.approx(0.3, abs=0.01)
    for together in (first & second, first[1:] & first[:-1], first[:, 1:] & first[:, :-1]):
        assert together.float().mean() == pytest.approx(0.09, abs=0.01)


def test_a_width_that_the_kernels_cannot_take_is_refused():
    model = tiny_model("bart")
    with pytest.raises(UnsupportedError, match="width of 50"):
        CpuLearner(model, Weights(model), Workers(), 0, 64, 40)
