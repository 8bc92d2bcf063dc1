"""The CUDA engine against the eager one."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from devices import DTYPES, REAL, lightened, needs_real_gpu, on_gpu
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from simulation import memory
from tiny import DECODERS, END, SHAPES, random_sequences, relative_error, tiny_model

import diji
from diji.engines.cuda import decoder as stepping
from diji.engines.cuda.engine import CudaEngine
from diji.engines.cuda.kernels.selection import rules_of, select
from diji.engines.cuda.resident import ResidentBatch
from diji.engines.eager import EagerEngine
from diji.errors import DijiError
from diji.search.batch import Batch
from diji.search.decoder import Step
from diji.search.settings import PromptCache, Request, make_settings
from diji.tasks.model import Model

pytestmark = on_gpu
TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 0.04}


@cache
def engines(name, dtype=torch.float32):
    small = lightened(SHAPES[name])
    return CudaEngine(tiny_model(name, **small).to("cuda", dtype)), EagerEngine(tiny_model(name, **small))


def sources_for(name, lengths):
    return random_sequences(lengths) if SHAPES[name].get("encoder_layers", 1) else [[] for _ in lengths]


def results(engine, requests):
    return [result.result() for result in engine.scheduler().submit(requests)]


def assert_same(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert [(one.tokens, one.truncated) for one in ours] == [(one.tokens, one.truncated) for one in theirs]
        assert [one.score for one in ours] == pytest.approx([one.score for one in theirs], abs=2e-3)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", SHAPES)
def test_it_scores_and_encodes_like_the_module(name, dtype):
    fast, eager = engines(name, dtype)
    sources = random_sequences([1, 17, 70]) if eager.module.encoder else None
    targets = random_sequences([66, 1, 33], seed=1) if eager.module.decoder else None
    assert (
        max(map(relative_error, fast.score(sources, targets), eager.score(sources, targets), strict=True))
        < TOLERANCE[dtype]
    )
    if sources:
        assert max(map(relative_error, fast.encode(sources), eager.encode(sources), strict=True)) < TOLERANCE[dtype]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", DECODERS if REAL else ["t5", "llama"])
def test_steps_equal_the_eager_engines_while_beams_reorder_and_requests_come_and_go(name, dtype, monkeypatch):
    monkeypatch.setattr(stepping, "FIRST_ROOM", 2)
    decoders, random, live = [engine.decoder(3, 2) for engine in engines(name, dtype)], np.random.default_rng(0), {}
    for time in range(30 if REAL else 7):
        if time % 2 == 0 and time < 8:
            slot = time // 2 % 3
            for decoder in decoders:
                decoder.release([slot] * (slot in live))
                decoder.admit([slot], sources_for(name, [70 - 9 * time]), random_sequences([time * 2], seed=time))
            live[slot] = 1
        slots, counts = np.array(sorted(live)), np.array([live[slot] for slot in sorted(live)])
        step = Step(slots, random.integers(2, 611, (len(slots), 2)), counts, 3, want_logits=True, want_attention=True)
        (ours, theirs), used = (decoder.step(step) for decoder in decoders), np.arange(2) < counts[:, None]
        assert relative_error(ours.all_logits[used], theirs.all_logits[used]) < TOLERANCE[dtype]
        if theirs.attention is not None:
            assert relative_error(ours.attention, theirs.attention) < 2 * TOLERANCE[dtype]
        parents, live = random.integers(0, counts[:, None], (len(slots), 2)), dict.fromkeys(live, 2)
        for decoder in decoders:
            decoder.keep(slots, parents)


@pytest.mark.parametrize("vocabulary", [5, 2500])
def test_selection_is_the_top_of_the_log_softmax(vocabulary):
    logits = torch.randn(2, vocabulary, generator=torch.manual_seed(0)).mul(2).round()  # with many ties
    rules = [rules_of(make_settings(banned_tokens=[0, int(logits[0].argmax())], renormalize=bool(n))) for n in (0, 1)]
    expected = logits.log_softmax(-1)
    expected[:, [0, logits[0].argmax()]] = -torch.inf
    expected[1] = expected[1].log_softmax(-1)
    given = logits, torch.tensor(np.array(rules)), torch.tensor([[0, 9], [3, 9]])
    tokens, log_probs = (found[:, 0].cpu() for found in select(*(part.to("cuda") for part in given), best=3))
    values, order = expected.sort(descending=True, stable=True)
    assert tokens.equal(order[:, :3]) and log_probs.allclose(values[:, :3], atol=1e-5)


def likely_ends(name, source):
    """Tokens that the model does write, so that hypotheses end at various times."""
    [found] = results(engines(name)[1], [Request(source, [5], make_settings(beam=3, n_best=3), 4)])
    return list({found[0].tokens[2], found[1].tokens[-1], END})


@pytest.mark.parametrize("name", DECODERS if REAL else ["gpt"])
@pytest.mark.parametrize("width", [1, 3])
def test_the_search_on_the_device_equals_the_hosts(name, width):
    count, longest = (40, 150) if REAL else (5, 6)
    sources = sources_for(name, [1 + index * 11 % 70 for index in range(count)])
    ends = likely_ends(name, sources[0])
    choices = [
        {"beam": width, "n_best": width},
        {"min_new_tokens": 3, "banned_tokens": [5, 9], "renormalize": True},
        {"beam": width, "forced_tokens": [7, 8], "forced_last_token": END, "length_penalty": 0.6, "length_offset": 5},
        {"beam": min(2, width), "early_stopping": "never"},
        {"no_repeat_ngram_size": 1},
    ]
    settings = [make_settings(end_tokens=ends, **choice) for choice in choices]
    prompts = [[5], *random_sequences([1 + index * 7 % 19 for index in range(count)], seed=1)]
    requests = [Request(sources[i], prompts[i], settings[i % 5], longest - i * 13 % longest) for i in range(count)]
    fast, eager = engines(name)
    assert_same(results(fast, requests), results(eager, requests))


def test_a_full_batch_may_be_filled_up_past_its_own_size():
    (fast, eager), requests = engines("gpt"), [Request([], [token], make_settings(), 1) for token in range(17)]
    batch = ResidentBatch(fast, len(requests), 1)
    slots, done = batch.join(requests), batch.step() or batch.step()
    assert_same([done[slot] for slot in slots], results(eager, requests))


def test_a_slot_that_is_taken_over_ignores_the_reports_on_its_last_request():
    fast, eager = engines("gpt")
    requests = [Request([], [token], make_settings(), limit) for token, limit in [(5, 1), (6, 5), (7, 9)]]
    batch, found = ResidentBatch(fast, 1, 1), []
    [slot] = batch.join(requests[2:])
    batch.step()
    batch.leave([slot])
    for request in requests[:2]:
        batch.join([request])
        while not (done := batch.step()):
            pass
        found.append(done[slot])
    assert_same(found, results(eager, requests[:2]))


def test_a_watcher_sees_each_token_and_a_cache_carries_the_prompt_over():
    found = []
    for engine in engines("gpt"):
        seen, kept = [], PromptCache()
        first = Request(
            [], [5, 6, 7], make_settings(), 9, lambda token, seen=seen: seen.append(token) or len(seen) == 3
        )
        [[stopped]] = results(engine, [replace(first, cache=kept)])
        assert seen == stopped.tokens and kept.tokens == [5, 6, 7, *seen[:2]]
        found.append(
            [[stopped], *results(engine, [Request([], [5, 6, 7, *seen, 8, 9], first.settings, 2, cache=kept)])]
        )
    assert_same(*found)


def test_running_out_of_memory_halves_the_batch_and_goes_on(monkeypatch):
    (fast, eager), join, sizes = engines("gpt"), Batch.join, []
    requests = [Request([], [5] * length, make_settings(), 1) for length in (1, 2, 3, 4, 5, 6, 7, 50)]
    expected = results(eager, requests[:-1])

    def crowded(batch, joining):
        slots = join(batch, joining)
        sizes.append(len(batch.requests))
        if sum(len(request.prompt) for request in batch.requests.values()) > 20:
            raise MemoryError("the GPU is out of memory")
        return slots

    monkeypatch.setattr(Batch, "join", crowded)
    *fitting, huge = fast.scheduler().submit(requests)
    assert_same([result.result() for result in fitting], expected)
    assert sizes[:2] == [8, 4] and isinstance(huge.exception(), DijiError) and "out of memory" in str(huge.exception())


@pytest.mark.skipif(REAL, reason="only a simulated GPU can run out at a chosen moment")
@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 400))
def test_memory_may_run_out_at_any_allocation(allocations):
    fast, eager = engines("t5")
    requests = [Request([5] * length, [5], make_settings(beam=2), 1) for length in (1, 2)]
    expected, memory.usage.allocations_left = results(eager, requests), allocations
    assert_same(results(fast, requests), expected)


def test_a_token_that_the_model_lacks_never_reaches_the_device():
    scheduler = engines("gpt")[0].scheduler()
    for prompt in ([611], [611, 5], [5] * 200):
        assert isinstance(scheduler.submit([Request([], prompt, make_settings(), 2)])[0].exception(), ValueError)
    assert len(scheduler.submit([Request([], [5], make_settings(), 1)])[0].result()[0].tokens) == 1


def test_a_model_on_it_translates_like_float32_with_and_without_guidance(trained):
    exact = diji.load(trained, precision="float32")
    fast = Model(exact.checkpoint, CudaEngine(exact.checkpoint.load_module().to("cuda")))
    texts = ["the big dog.", "a <b>king</b>."]
    ours, theirs = (model.translate(texts, beam=1, max_new_tokens=6) for model in (fast, exact))
    assert [(one.text, one.flags) for one in ours] == [(one.text, one.flags) for one in theirs]


@needs_real_gpu
def test_a_device_that_really_fills_up_loses_no_request():
    engine = CudaEngine(tiny_model("2017", d_model=512, heads=8).to("cuda"))
    requests = [Request(source, [5], make_settings(beam=4), 150) for source in random_sequences([9] * 512)]
    [expected], scheduler = results(engine, requests[:1]), engine.scheduler()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2e9) / torch.cuda.mem_get_info()[1])
    try:
        found = [result.result() for result in scheduler.submit(requests)]
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert scheduler.rows < 2048 and found[0][0].score == pytest.approx(expected[0].score, abs=0.01)
