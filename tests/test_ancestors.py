"""The Transformer's ancestors, against their papers' formulas, and through the one trainer and search."""

import math

import numpy as np
import pytest
import torch
import toy
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny import END, random_sequences
from torch.nn import functional

import diji
from diji import DijiError
from diji.engines.eager import EagerEngine
from diji.models.build import build
from diji.models.config import preset
from diji.search.batch import batches_of
from diji.search.scheduler import Room, Scheduler
from diji.search.settings import Request, make_settings
from diji.training.batches import Batch, Packed, Part
from diji.training.eager import EagerLearner
from diji.training.workers import working

ANCESTORS = ["ffn", "rnn", "lstm", "gru", "bahdanau", "gnmt", "convs2s"]
TRANSFORMERS = ["transformer-relu", "transformer-gelu", "transformer-swiglu"]
SOURCE, TARGET = torch.tensor([[5, 9, 7, 3, 8]]), torch.tensor([[2, 4, 6]])


def tiny(name, **overrides):
    torch.manual_seed(0)
    shape = {"heads": 2, "encoder_layers": 1, "decoder_layers": 2} if name in TRANSFORMERS else {}
    return build(preset(name, 30, **{"d_model": 12, "max_length": 64} | shape | overrides)).eval().requires_grad_(False)


@pytest.mark.parametrize("name", ANCESTORS + TRANSFORMERS)
@settings(max_examples=5)
@given(st.lists(st.integers(1, 12), min_size=2, max_size=7), st.sampled_from([1, 3]), st.integers(1, 3))
def test_searching_step_by_step_in_a_changing_batch_scores_as_the_full_pass(name, lengths, beam, prompt_length):
    module = tiny(name)
    search = make_settings(beam=beam, n_best=beam, length_penalty=0, end_tokens=[END])
    prompt, sources = [2, 3, 4][:prompt_length], random_sequences(lengths, vocabulary=30)
    results = Scheduler(batches_of(EagerEngine(module).decoder), 1, Room(2 * beam)).submit(
        [Request(source, prompt, search, 2 + len(source)) for source in sources]
    )
    for source, result in zip(sources, results, strict=True):
        for found in result.result():
            logits = module(torch.tensor([source]), torch.tensor([prompt + found.tokens[:-1]]))[0, len(prompt) - 1 :]
            expected = -functional.cross_entropy(logits, torch.tensor(found.tokens), reduction="sum")
            assert found.score == pytest.approx(float(expected), abs=1e-3)


@pytest.mark.parametrize("name", ANCESTORS)
def test_padding_changes_nothing(name):
    module, padded = tiny(name), functional.pad(SOURCE, (0, 3), value=11)
    torch.testing.assert_close(module(padded, TARGET, padded != 11), module(SOURCE, TARGET))


@pytest.mark.parametrize("name", ANCESTORS)
def test_bfloat16_is_close_to_float32(name):
    narrow = tiny(name).bfloat16()(SOURCE, TARGET)
    torch.testing.assert_close(narrow.float(), tiny(name)(SOURCE, TARGET), atol=0.1, rtol=0.05)


def test_rnn_is_sutskever_s_with_the_plain_recurrence():
    module = tiny("rnn", scale_embeddings=False)
    h, logits = torch.zeros(12), []
    for layer, tokens in ((module.encoder[0].cell, SOURCE[0].flip(0)), (module.decoder[0].cell, TARGET[0])):
        for x in module.embedding(tokens):
            h = torch.tanh(layer.weight_hh_l0 @ h + layer.weight_ih_l0 @ x + layer.bias_hh_l0 + layer.bias_ih_l0)
            logits.append(module.embedding.weight @ h)
    torch.testing.assert_close(module(SOURCE, TARGET)[0], torch.stack(logits[-3:]))


def test_bahdanau_follows_its_appendix():
    module, expected = tiny("bahdanau", scale_embeddings=False), []
    encoder, cell = torch.nn.GRU(12, 12, bidirectional=True), torch.nn.GRUCell(36, 12)
    backwards = {f"{key}_reverse": value for key, value in module.encoder.backwards.cell.state_dict().items()}
    encoder.load_state_dict(module.encoder.forwards.cell.state_dict() | backwards)
    cell.load_state_dict({key[:-3]: value for key, value in module.decoder.cell.state_dict().items()})
    h, attention = encoder(module.embedding(SOURCE[0]))[0], module.attention
    s = torch.tanh(module.first_state(h[0, 12:]))
    for y in module.embedding(TARGET[0]):
        e = torch.stack([attention.score.weight[0] @ torch.tanh(attention.query(s) + attention.key(h_j)) for h_j in h])
        c = e.softmax(0) @ h
        s = cell(torch.cat([y, c]), s)
        t = module.maxout(torch.cat([s, y, c]))
        expected.append(module.output(torch.maximum(t[0::2], t[1::2])))
    torch.testing.assert_close(module(SOURCE, TARGET)[0], torch.stack(expected))


def test_gnmt_has_residuals_from_its_third_layer():
    deep, shallow = tiny("gnmt"), tiny("gnmt", encoder_layers=2, decoder_layers=2)
    shallow.load_state_dict(deep.state_dict(), strict=False)
    for weight in (*deep.encoder[1].parameters(), *deep.decoder[1].parameters()):
        weight.zero_()  # such an LSTM gives zeros
    torch.testing.assert_close(deep(SOURCE, TARGET), shallow(SOURCE, TARGET))


@pytest.mark.parametrize(("alpha", "beta"), [(0.6, 0.2), (1, 0), (0, 1)])
def test_gnmt_s_score_is_its_equation_14(alpha, beta):
    module = tiny("gnmt")
    search = make_settings(beam=3, n_best=3, length_penalty=alpha, length_offset=5, coverage_penalty=beta)
    requests = [Request(source, [2], search, 4) for source in (SOURCE[0].tolist(), [4] * 9)]
    for found in EagerEngine(module).scheduler().submit(requests)[0].result():
        memory, state = module.encode(SOURCE, SOURCE > 0)
        hidden, _, attention = module.decode(torch.tensor([[2, *found.tokens[:-1]]]), state, memory)
        log_p = -functional.cross_entropy(module.logits(hidden)[0], torch.tensor(found.tokens), reduction="sum")
        coverage = beta * attention[0, 0].sum(dim=0).clamp(max=1).log().sum()
        assert found.score == pytest.approx(float(log_p / (9**alpha / 6**alpha) + coverage), abs=1e-4)


@pytest.mark.parametrize(("layers", "size"), [(1, 3), (4, 3), (2, 5)])
def test_a_convolution_sees_only_as_far_as_its_depth_allows(layers, size):
    module, source = tiny("convs2s", encoder_layers=layers, kernel_size=size), torch.full((1, 21), 5)
    one, other = (module.encode(s, s > 0)[0].keys for s in (source, source.index_fill(1, torch.tensor(10), 6)))
    assert int(((one - other).abs().amax(dim=-1) > 0).sum()) == layers * (size - 1) + 1


def test_convs2s_keeps_its_variance_through_a_deep_stack():
    layer = tiny("convs2s", d_model=256, dropout=0).encoder[0]
    x = 0.3 * torch.randn(8, 40, 256)
    assert float(layer(x).std() / x.std()) == pytest.approx(1, abs=0.1)


def test_the_eager_loss_is_pytorch_s_cross_entropy():
    ours, theirs = (tiny("gru", dropout=0).requires_grad_() for _ in "ab")
    sides = Packed(np.array([5, 6, 7, 8]), np.array([3, 1])), Packed(np.array([2, 2, 9]), np.array([1, 2]))
    loss = EagerLearner(ours, 0.1, torch.float32).backward([Part(Batch(sides, np.array([1, 9, 1])), 0)], 1 / 3)
    logits = torch.cat([theirs(torch.tensor([s]), torch.tensor([t]))[0] for s, t in (([5, 6, 7], [2]), ([8], [2, 9]))])
    functional.cross_entropy(logits, torch.tensor([1, 9, 1]), label_smoothing=0.1).backward()
    assert loss == pytest.approx(functional.cross_entropy(logits, torch.tensor([1, 9, 1]), reduction="sum").item())
    torch.testing.assert_close([one.grad for one in ours.parameters()], [one.grad for one in theirs.parameters()])


@pytest.mark.parametrize("name", ["gnmt", "convs2s"])
def test_a_part_has_the_same_dropout_and_gradient_on_any_lane(name):
    sides = Packed(np.array([5, 6, 7, 8]), np.array([3, 1])), Packed(np.array([2, 2, 9]), np.array([1, 2]))

    def gradient(lanes, seeds):
        module = tiny(name, dropout=0.3).requires_grad_()
        with working(lanes, lanes) as workers:
            learner = EagerLearner(module, 0.1, torch.float32, workers)
            for _ in range(2):
                learner.backward([Part(Batch(sides, np.array([1, 9, 1])), seed) for seed in seeds], 1)
        return torch.cat([weight.grad.flatten() for weight in module.parameters()])

    torch.testing.assert_close(gradient(2, [1, 2, 3]), gradient(1, [3, 2, 1]))
    assert not torch.allclose(gradient(1, [1]), gradient(1, [2]))


def trained_on(pairs, folder, name, steps, **settings):
    files = toy.write(folder, "train", pairs[12:]), toy.write(folder, "valid", pairs[:12])
    shape = {"encoder_layers": 1, "decoder_layers": 1} if name in TRANSFORMERS else {}
    settings = (
        {"d_model": 32, "batch_tokens": 256, "validations": 1, "dropout": 0, "subword_dropout": 0} | shape | settings
    )
    return diji.train(files[0], folder / "run", valid=files[1], preset=name, steps=steps, settings=settings, threads=1)


@pytest.mark.parametrize("name", ANCESTORS + TRANSFORMERS)
def test_each_preset_learns_a_task_that_suits_it(tmp_path, name):
    """A bag of words cannot tell the subject from the object, nor a plain RNN remember both, so they get one noun."""
    pairs = [pair for pair in dict.fromkeys(toy.pairs(3000)) if " and " not in pair[0]]
    if name in ("ffn", "rnn"):
        pairs = list(dict.fromkeys((a.split(" a ")[0], b.split(" ein ")[0]) for a, b in pairs))
    model = trained_on(
        pairs, tmp_path, name, 400 if name in ("rnn", "lstm", "gru") else 130, d_model=64 if name == "rnn" else 32
    )
    outputs = model.translate([source for source, _ in pairs[:12]])
    assert sum(output.text == target for output, (_, target) in zip(outputs, pairs, strict=False)) >= 11
    kept = model.translate("the <b>big</b> {x} sees a king.", glossary={"king": "Koch"}).text
    assert all(kept.count(part) == 1 for part in ("<b>", "</b>", "{x}")) and "Koch" in kept


def test_a_bag_of_characters_cannot_tell_who_hit_whom(tmp_path):
    people, deeds = {"我": "I", "你": "you", "他": "he", "狗": "dog"}, {"打": "hit", "看": "see", "爱": "love"}
    pairs = [(a + v + b, f"{people[a]} {deeds[v]} {people[b]}") for v in deeds for a in people for b in people]
    model = trained_on(pairs[::-1], tmp_path, "ffn", 20, tokenizer="character")
    one, other = model.translate(["我打你", "你打我"], plain=True)
    assert one.text == other.text and math.isclose(one.score, other.score, abs_tol=1e-4)
    with pytest.raises(DijiError, match="only a Transformer"):
        diji.export(tmp_path / "run", tmp_path / "out")
    with pytest.raises(DijiError, match="int8 is for Transformers"):
        diji.load(tmp_path / "run", precision="int8")


@pytest.mark.parametrize(
    ("name", "setting", "message"),
    [
        ("lstm", {"heads": 4}, "heads changes nothing"),
        ("transformer-relu", {"cell": "gru"}, "cell changes nothing"),
        ("lstm", {"encoder_layers": 2}, "make encoder_layers equal"),
        ("ffn", {"encoder_layers": 2}, "has no layers"),
        ("bahdanau", {"decoder_layers": 2}, "use the preset gnmt"),
    ],
)
def test_a_setting_that_does_not_fit_the_architecture_is_refused(corpus, tmp_path, name, setting, message):
    with pytest.raises(DijiError, match=message):
        diji.train(corpus[0], tmp_path / "run", preset=name, steps=1, settings=setting)
