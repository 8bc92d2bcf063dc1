"""The CUDA trainer's backward pass against autograd, and its optimiser against the CPU's."""

import math

import numpy as np
import pytest
import torch
from devices import DTYPES, REAL, lightened, on_gpu
from test_gradients import BATCH, SHAPES, SMOOTHING, assert_agree, batch_of, model_of, outcome, twins
from tiny import relative_error, tiny_model

from diji.models.config import PRESETS
from diji.tasks.likelihood import IGNORED
from diji.training import lora
from diji.training.batches import Batch, Packed, Part
from diji.training.cuda.learner import CudaLearner
from diji.training.cuda.optimizer import CudaOptimizer
from diji.training.eager import EagerLearner
from diji.training.optimizer import Optimizer
from diji.training.settings import make_recipe
from diji.training.weights import Weights
from diji.training.workers import Workers

pytestmark = on_gpu
TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 0.15}
SMALL = lightened({})


def check(model, batches, dtype=torch.float32, prepare=lambda weights: None, **loss):
    weights = Weights(model.to("cuda"), narrow=dtype == torch.bfloat16)
    prepare(weights)
    eager, fast = (
        EagerLearner(model, SMOOTHING, torch.float32, **loss),
        CudaLearner(model, weights, SMOOTHING, 140, **loss),
    )
    for batch in batches:
        surprise, gradients = outcome(fast, weights, [Part(batch, 0)])
        expected, wanted = outcome(eager, weights, [Part(batch, 0)])
        assert_agree((float(surprise), gradients), (expected, wanted), TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES)
def test_every_gradient_matches_autograd(shape, dtype):
    if (shape, dtype) == ("no residuals", torch.bfloat16):
        pytest.skip("all its tokens' values are alike, so bfloat16 rounds away the differences that queries learn from")
    later = [batch_of([(140, 3), (2, 131), (50, 50)]), BATCH] if REAL else []  # a new graph, then a replay
    check(model_of(shape, **lightened(SHAPES[shape])), [BATCH, *later], dtype)


def test_sentences_that_cross_tiles_and_odd_widths_match_autograd():
    check(
        tiny_model("t5", dropout=0, **SMALL | {"heads": 1}),
        [batch_of([(70, 3), (2, 131), (30, 5)]), batch_of([(2, 1)])],
    )


@pytest.mark.parametrize(
    "settings", [PRESETS["llama"], PRESETS["bert"] | {"token_types": 2, "head": "classifier", "labels": tuple("abc")}]
)
def test_a_single_stack_matches_autograd(settings):
    model = model_of("2017", **SMALL | settings)
    check(
        model, [Batch(BATCH.sides[1:], np.where(BATCH.labels < 0, IGNORED, BATCH.labels % model.output.out_features))]
    )


def test_consistency_matches_autograd(monkeypatch):
    monkeypatch.setattr("diji.training.cuda.kernels.loss.MOST_LOGITS", 512)
    check(model_of("2017", **SMALL), [twins()], consistency=3)


def test_lora_matches_autograd():
    lora.adapt(model := model_of("bart", **SMALL), 4)
    check(model, [BATCH], prepare=lambda weights: weights.values[: len(weights.gradient)].normal_(std=0.1))


def test_with_dropout_the_gradient_is_the_slope_of_the_loss():
    model, batch = model_of("t5", dropout=0.3, **SMALL | {"heads": 1}), batch_of([(5, 9), (7, 4)])
    weights = Weights(model.to("cuda"))
    learner = CudaLearner(model, weights, 0, 40)
    loss = float(learner.backward([Part(batch, 7)], 1))
    size, direction = float(weights.gradient.norm()), weights.gradient / weights.gradient.norm()
    assert abs(float(learner.backward([Part(batch, 8)], 1)) - loss) > 1e-2
    start, losses = weights.values.clone(), []
    for step in (0.01, -0.01):
        weights.values.copy_(start + step * direction)
        losses.append(float(learner.backward([Part(batch, 7)], 1)))
    assert (losses[0] - losses[1]) / 0.02 == pytest.approx(size, rel=0.01)


def test_dropout_drops_its_share_independently():
    model = model_of("2017", dropout=0.3, heads=1, tie_output=False, encoder_layers=0, decoder_layers=1, d_model=128)
    weights = Weights(model.to("cuda"))
    batch, learner = (
        Batch((Packed(np.arange(128), np.full(4, 32)),), np.arange(128)),
        CudaLearner(model, weights, 0, 32),
    )
    first, second = (
        outcome(learner, weights, [Part(batch, seed)])[1]["decoder.embedding.weight"][:128] == 0 for seed in (1, 2)
    )
    assert float(first.float().mean()) == pytest.approx(0.3, abs=0.015)
    for together in (first & second, first[1:] & first[:-1], first[:, 1:] & first[:, :-1]):
        assert float(together.float().mean()) == pytest.approx(0.09, abs=0.01)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", ["adamw", "muon"])
def test_the_optimiser_matches_the_cpus_and_skips_a_step_that_is_not_finite(kind, dtype):
    recipe, sizes = make_recipe(optimizer=kind, clip=30), {"d_model": 20, "vocab_size": 50, "max_length": 9}
    ours = Weights(tiny_model("bart", **sizes | SMALL).to("cuda"), narrow=dtype == torch.bfloat16)
    theirs = Weights(tiny_model("bart", **sizes | SMALL))
    optimizers, start = (
        (CudaOptimizer(ours, recipe), Optimizer(theirs, recipe, Workers(), dtype)),
        theirs.values.clone(),
    )
    for number, (size, loss) in enumerate([(1, 2.0), (math.inf, 2.0), (0.1, 2.0), (1, math.nan), (2, 2.0)], 1):
        ours.gradient.copy_(theirs.gradient.normal_().mul_(size))
        found, expected = (one.update(number, 0.01 * number, torch.tensor(loss)) for one in optimizers)
        assert found.read() == pytest.approx(expected.read(), rel=1e-4, nan_ok=True) and not ours.gradient.any()
    assert relative_error(ours.values.cpu() - start, theirs.values - start) < TOLERANCE[dtype] / 3
    assert ours.narrow is None or ours.narrow.equal(ours.values.bfloat16())
