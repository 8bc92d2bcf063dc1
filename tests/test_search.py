import math
from collections import Counter

import numpy as np
import pytest
import torch
from hub import ENGLISH, Reference
from hypothesis import given
from hypothesis import strategies as st

import diji
from diji import DijiError
from diji.search.batch import Batch
from diji.search.beams import Beams
from diji.search.decoder import Candidates
from diji.search.settings import Request, make_settings

START, END, A, B = range(4)
# Greedy takes A (0.5) and then ends (0.4): 0.2. A beam also finds B (0.4), which then ends (0.9): 0.36.
NEXT = {START: [0, 0.1, 0.5, 0.4], A: [0, 0.4, 0.35, 0.25], B: [0, 0.9, 0.06, 0.04], END: [0, 1, 0, 0]}


class Chain:
    """A decoder whose next token depends on the last one alone."""

    def admit(self, *_):
        pass

    keep = release = admit

    def step(self, step):
        logits = torch.tensor([[*NEXT[token], 0] for token in step.tokens.flat]).log().view(*step.tokens.shape, 5)
        everything, named = logits[..., :4].clone().numpy(), None
        if step.named is not None:
            places = torch.tensor(step.named).clamp(max=4)
            named, logits = logits.gather(-1, places).numpy(), logits.scatter(-1, places, -math.inf)
        best = logits.topk(min(step.best, 4))
        found = best.indices.clamp(max=3).numpy(), best.values.numpy(), logits.logsumexp(-1).numpy()
        return Candidates(*found, named, everything if step.want_logits else None)


def search(limit=5, **settings):
    settings = make_settings(end_tokens=[END], **{"length_penalty": 0} | settings)
    batch = Batch(Chain(), 1, settings.beam)
    batch.join([Request([], [START], settings, limit)])
    while not (done := batch.step()):
        pass
    return [(found.tokens, round(math.exp(found.score), 4), found.truncated) for found in done[0]]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [([A, END], 0.2, False)]),
        ({"beam": 2, "n_best": 2}, [([B, END], 0.36, False), ([A, END], 0.2, False)]),
        ({"beam": 2, "length_penalty": 1}, [([B, END], 0.6, False)]),
        ({"beam": 3, "n_best": 3}, [([B, END], 0.36, False), ([A, END], 0.2, False), ([END], 0.1, False)]),
        ({"banned_tokens": [A]}, [([B, END], 0.36, False)]),
        ({"banned_tokens": [A], "renormalize": True}, [([B, END], round(0.8 * 0.9 / 0.94, 4), False)]),
        ({"banned_phrases": [[A, END]], "limit": 2}, [([A, A], 0.175, True)]),
        ({"min_new_tokens": 2}, [([A, A, END], 0.07, False)]),
        ({"min_new_tokens": 3, "no_repeat_ngram_size": 2}, [([A, A, B, END], 0.0394, False)]),
        ({"forced_tokens": [B, B]}, [([B, B, END], 0.9, False)]),
        ({"limit": 1}, [([A], 0.5, True)]),
        ({"min_new_tokens": 9, "limit": 2, "forced_last_token": END}, [([A, END], 0.5, True)]),
        ({"banned_tokens": [END, A, B]}, []),
    ],
)
def test_cases_worked_out_on_paper(settings, expected):
    assert search(**settings) == expected


def test_sampling_follows_the_distribution_and_its_seed():
    def firsts(**settings):
        return Counter(search(limit=1, seed=seed, **settings)[0][0][0] for seed in range(400))

    drawn = firsts(temperature=1)
    assert [drawn[token] / 400 for token in (END, A, B)] == pytest.approx([0.1, 0.5, 0.4], abs=0.06)
    assert drawn == firsts(temperature=1)
    assert set(firsts(temperature=1, top_k=2)) == set(firsts(temperature=1, top_p=0.6)) == {A, B}
    assert set(firsts(temperature=1e-3)) == {A} and A not in firsts(temperature=2, banned_tokens=[A])


@pytest.mark.parametrize(
    "settings", [{"beam": 0}, {"beam": 1000}, {"n_best": 2}, {"length_penalty": math.nan}, {"baem": 2}]
)
def test_bad_settings_are_named(settings):
    with pytest.raises(DijiError, match=next(iter(settings))):
        make_settings(**settings)


@pytest.fixture(scope="module")
def pair(folders):
    return diji.load(folders("marian"), precision="float32"), Reference("marian", folders("marian"))


@given(
    text=st.sampled_from(ENGLISH),
    beam=st.sampled_from([1, 2, 5]),
    shared=st.fixed_dictionaries(
        {"max_new_tokens": st.integers(6, 16)},
        optional={
            "min_new_tokens": st.integers(1, 5),
            "no_repeat_ngram_size": st.integers(1, 3),
            "repetition_penalty": st.sampled_from([0.8, 1.7]),
        },
    ),
    for_beams=st.fixed_dictionaries(
        {"length_penalty": st.sampled_from([0.0, 0.6, 2.0]), "early_stopping": st.sampled_from([True, False, "never"])}
    ),
    renormalize=st.booleans(),
)
def test_any_settings_give_transformers_n_best_list(pair, text, beam, shared, for_beams, renormalize):
    model, reference = pair
    shared |= for_beams if beam > 1 else {}
    phrase = model.translate(text, plain=True, beam=1, min_new_tokens=3, max_new_tokens=4).tokens[:2]
    best = model.translate(
        text, plain=True, beam=beam, n_best=beam, renormalize=renormalize, banned_phrases=[phrase], **shared
    )
    theirs = {"num_beams": beam, "num_return_sequences": beam, "renormalize_logits": renormalize}
    tokens, scores = reference.generate(text, bad_words_ids=[[2], phrase], **theirs, **shared)
    outputs = [best, *best.alternatives]
    assert [output.tokens for output in outputs] == tokens
    if beam > 1:
        assert [output.score for output in outputs] == pytest.approx(scores.tolist(), abs=1e-3)


@given(st.integers(0, 1000))
def test_beams_on_tensors_equal_beams_on_arrays(seed):
    random, pools = np.random.default_rng(seed), {xp: Beams(3, 4, xp) for xp in (np, torch)}
    requests = [Request([], [0] * n, make_settings(beam=n + 1, n_best=2, end_tokens=[1]), 7) for n in (1, 2, 3)]
    pools[np].start([0, 1, 2], requests)
    pools[torch].reserve(11)
    for name in Beams.STARTED:
        getattr(pools[torch], name)[:] = torch.from_numpy(getattr(pools[np], name))
    slots = np.arange(3)
    while len(slots):
        inputs = slots, random.integers(1, 9, (len(slots), 4, 5)), -random.random((len(slots), 4, 5), np.float32)
        choices = [(beams, beams.choose(*map(xp.asarray, inputs), 1)) for xp, beams in pools.items()]
        (parents, done), other = ((choice.going.parents, beams.settle(choice)) for beams, choice in choices)
        assert [parents.tolist(), done.tolist()] == [part.tolist() for part in other]
        slots = slots[~done]
    for slot, request in enumerate(requests):
        assert pools[np].hypotheses(slot, request) == pools[torch].hypotheses(slot, request) != []
