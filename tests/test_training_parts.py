"""Batches, optimisers, schedules, settings and picks, each alone."""

import copy
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import relative_error, tiny_model

from diji import DijiError
from diji.checkpoints.prompts import Framing
from diji.tasks.likelihood import IGNORED
from diji.training import plan
from diji.training.optimizer import Optimizer
from diji.training.progress import Progress, Validation, learning_rate
from diji.training.request import make_request
from diji.training.sampling import Frames, Masking, TranslationBatches, WindowBatches
from diji.training.settings import make_recipe, parse_assignments, read_settings
from diji.training.weights import Weights
from diji.training.workers import Workers

FRAMES = Frames(before=(1,), after=(2, 3), start=4, forced=(5,), end=6)
LENGTHS = st.lists(st.tuples(st.integers(1, 30), st.integers(1, 30)), min_size=1, max_size=40)


class NumberedPairs:
    """Every token of pair n is 100 + n."""

    def __init__(self, lengths):
        self.lengths = np.array(lengths, np.int32)

    def take(self, indexes):
        return tuple((100 + indexes).repeat(side) for side in self.lengths[indexes].T)


def sentences(tokens, lengths):
    return [part.tolist() for part in np.split(tokens, lengths.cumsum()[:-1])]


@given(LENGTHS, st.integers(1, 300))
def test_an_epoch_shows_each_pair_once_framed_and_within_the_batch_size(lengths, size):
    batches, seen = TranslationBatches(NumberedPairs(lengths), FRAMES, make_recipe(batch_tokens=size)), []
    while len(seen) < 2 * len(lengths):
        batch = batches.at(len(seen))
        assert batch.labelled <= size or batch.sentences == 1
        source, target = batch.sides
        for read, given_, labels in zip(
            sentences(*source), sentences(*target), sentences(batch.labels, target.lengths), strict=True
        ):
            seen.append(token := read[1])
            source_length, target_length = lengths[token - 100]
            assert read == [1, *[token] * source_length, 2, 3]
            assert (given_, labels) == ([4, 5, *[token] * target_length], [IGNORED, *[token] * target_length, 6])
            assert max(len(read), len(given_)) <= batches.longest
    for start in (0, len(lengths)):
        assert sorted(seen[start : start + len(lengths)]) == list(range(100, 100 + len(lengths)))


@given(LENGTHS, st.integers(1, 200), st.integers(1, 5))
def test_parts_hold_the_whole_batch_and_fit_a_lane(lengths, most, multiple):
    batches = TranslationBatches(NumberedPairs(lengths), FRAMES, make_recipe())
    batch = batches.at(0)
    parts = batch.split(most, multiple)
    assert np.concatenate([part.labels for part in parts]).tolist() == batch.labels.tolist()
    for side in (0, 1):
        assert [one for part in parts for one in sentences(*part.sides[side])] == sentences(*batch.sides[side])
        assert all(0 < len(part.sides[side].tokens) <= most + batches.longest for part in parts)


@given(LENGTHS)
def test_subword_dropout_keeps_each_sentences_text(lengths):
    halves = np.full((200, 2), -1, np.int32)
    halves[100:] = np.arange(100)[:, None] + [1000, 2000]
    pairs, recipe = NumberedPairs(lengths), make_recipe(subword_dropout=0.5)
    whole, cut = (TranslationBatches(pairs, FRAMES, recipe, table).at(0) for table in (None, halves))
    for before, after in zip(whole.sides, cut.sides, strict=True):
        rejoined = [
            [token - 900 if token >= 1000 else token for token in one if token < 2000] for one in sentences(*after)
        ]
        assert rejoined == sentences(*before)
    assert cut.labelled > whole.labelled or whole.labelled < 20


@given(st.integers(2, 400), st.integers(3, 50), st.integers(0, 1000))
def test_windows_of_a_text_are_labelled_with_what_follows(size, context, seen):
    batch = WindowBatches(np.arange(10, 10 + size), Framing(before=(1,)), context, make_recipe(), None).at(seen)
    for read, labels in zip(sentences(*batch.sides[0]), sentences(batch.labels, batch.sides[0].lengths), strict=True):
        assert len(read) == min(context, size)
        assert read == [1, *range(read[1], read[-1] + 1)]
        assert labels == [IGNORED, *range(read[1] + 1, read[-1] + 2)]


def test_masking_hides_fifteen_percent_as_bert_does():
    recipe, framing = make_recipe(batch_tokens=50_000), Framing((1,), (2,))
    batch = WindowBatches(np.arange(10, 100_000), framing, 100, recipe, Masking(3)).at(0)
    read, labels = batch.sides[0].tokens[batch.labels != IGNORED], batch.labels[batch.labels != IGNORED]
    assert len(labels) / len(batch.labels) == pytest.approx(0.15, abs=0.01)
    assert [(read == 3).mean(), (read == labels).mean()] == pytest.approx([0.8, 0.1], abs=0.015)
    assert labels.min() >= 10 and 3 not in batch.sides[0].tokens[batch.labels == IGNORED]


@pytest.mark.parametrize("kind", ["adamw", "muon"])
def test_the_optimiser_matches_torch_optim(kind):
    model = tiny_model("bart")
    twin, start = copy.deepcopy(model), copy.deepcopy(model.state_dict())
    recipe = make_recipe(optimizer=kind)
    optimizer = Optimizer(Weights(model), recipe, Workers(), torch.bfloat16)
    named, common = dict(twin.named_parameters()), {"lr": 0.01, "weight_decay": recipe.weight_decay}
    matrices = [named.pop(name) for name in list(named) if "blocks" in name and named[name].dim() == 2]
    groups = [{"params": [weight], **({} if weight.dim() == 2 else {"weight_decay": 0})} for weight in named.values()]
    groups += [{"params": matrices}] * (kind == "adamw")
    references = [torch.optim.AdamW(groups, betas=(0.9, 0.98), eps=1e-9, **common)]
    references += [
        torch.optim.Muon(matrices, momentum=recipe.muon_momentum, ns_steps=3, adjust_lr_fn="match_rms_adamw", **common)
    ] * (kind == "muon")
    for step, scale in enumerate([1, 0.2, 0.7], 1):
        for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
            theirs.grad = ours.grad.normal_() * scale
        optimizer.step(step, 0.01, scale)
        for reference in references:
            reference.step()
    for name, expected in twin.state_dict().items():
        error = relative_error(model.state_dict()[name] - start[name], expected - start[name])
        assert error < (0.1 if kind == "muon" and "blocks" in name and expected.dim() == 2 else 1e-4), name


def test_the_2017_schedule_is_the_papers_formula():
    recipe = make_recipe(schedule="inverse_sqrt", warmup_steps=4000, learning_rate=(512 * 4000) ** -0.5)
    for step in (1, 100, 4000, 100_000):
        assert learning_rate(recipe, step, 0.5) == pytest.approx(512**-0.5 * min(step**-0.5, step * 4000**-1.5))


@given(st.lists(st.floats(0.01, 0.2), min_size=1, max_size=20))
def test_a_time_budget_ends_on_time_with_the_rate_near_zero(durations):
    recipe, progress, now, shares = make_recipe(minutes=1), Progress(), 0, [0]
    while progress.share < 1:
        rate, seconds = (
            learning_rate(recipe, progress.step + 1, progress.share),
            durations[progress.step % len(durations)],
        )
        now += seconds
        progress.advance(recipe, seconds, 60 - now)
        shares.append(progress.share)
    assert 59.7 < now < 60.2
    assert 0 < rate < recipe.learning_rate / 100
    assert all(earlier < later for earlier, later in pairwise(shares))


def test_patience_counts_validations_since_the_best():
    recipe, progress, endings = make_recipe(patience=2), Progress(), []
    for step, bleu in enumerate([0, 0, 5, 4, 6, 5, 5.9]):
        progress.note(Validation(step=step, scores={"bleu": bleu}), recipe)
        endings.append(progress.ended_by)
    assert (progress.best.step, endings) == (4, [None] * 6 + ["patience"])


def test_settings_get_their_types_and_options_win(tmp_path):
    (tmp_path / "run.toml").write_bytes(
        b"\xef\xbb\xbfsteps = 9\r\n[model]\r\nd_model = 64\r\n[training]\r\nclip = 2\r\n"
    )
    settings = read_settings(tmp_path / "run.toml") | parse_assignments(
        ["d_model=96", "qk_norm = True", "positions=none"]
    )
    request = make_request("translate", None, None, settings, minutes=5, seed=None)
    assert request.asked() == {
        "task": "translate",
        "d_model": 96,
        "qk_norm": True,
        "positions": "none",
        "clip": 2.0,
        "minutes": 5.0,
    }


@pytest.mark.parametrize(
    ("preset", "init", "settings", "message"),
    [
        (None, None, {"dropuot": 0.1}, "did you mean dropout"),
        (None, None, {"Learning-Rate": 0.1}, "did you mean learning_rate"),
        (None, None, {"dropout": "much"}, "dropout='much'"),
        (None, None, {"minutes": float("nan")}, "minutes=nan"),
        (None, None, {"minutes": 1, "steps": 1}, "two budgets"),
        (None, None, {"lora_rank": 8}, "--init"),
        (None, None, {"decoder_layers": 0}, "--task fill"),
        ("bass", None, {}, "choose from base"),
        ("base", "t5", {}, "--preset or --init"),
        (None, "t5", {"d_model": 8}, "only dropout"),
    ],
)
def test_mistaken_settings_are_refused(preset, init, settings, message):
    with pytest.raises(DijiError, match=message):
        make_request("translate", preset, init, settings)


def test_the_model_grows_with_the_budget_but_not_past_the_data():
    def width(corpus_tokens, minutes, preset="t5", **asked):
        return plan.pick_model(plan.Job(corpus_tokens, 1e12, True), 4000, preset, asked, {"minutes": minutes}).d_model

    assert width(10**9, 0.1) < width(10**9, 30) < width(10**9, 10_000)
    assert width(10**4, 10_000) < width(10**6, 10_000) < width(10**9, 10_000)
    assert (width(10**4, 1, "base"), width(10**9, 100, d_model=48)) == (512, 48)


def test_dropout_grows_with_the_passes_and_further_for_a_model_too_large_for_its_corpus():
    def dropout(corpus_tokens, consistency=0, **asked):
        recipe = {"minutes": 3, "consistency": consistency}
        return plan.pick_model(plan.Job(corpus_tokens, 7e14, False), 4000, "t5", asked, recipe).dropout

    assert (dropout(10**9), dropout(400_000), dropout(400_000, d_model=512)) == (0, 0.2, 0.3)
    assert (dropout(400_000, dropout=0.4), dropout(400_000, consistency=3)) == (0.4, 0.1)
