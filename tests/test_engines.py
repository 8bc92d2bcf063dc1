"""What both engines must do, against the module's own full pass."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import torch
from tiny import DECODERS, END, SHAPES, random_sequences, relative_error, tiny_model

from diji.engines.cpu.engine import CpuEngine
from diji.engines.cpu.recorder import record
from diji.engines.eager import EagerEngine
from diji.search.batch import Batch, batches_of
from diji.search.decoder import NO_TOKEN, Step
from diji.search.scheduler import Room, Scheduler
from diji.search.settings import Request, make_settings

TOLERANCE = {"eager": 1e-5, "int8": 0.05}


@cache
def engine_for(kind, name, threads=2):
    return (
        EagerEngine(tiny_model(name))
        if kind == "eager"
        else CpuEngine(record(tiny_model(name), paired=name in ("2017", "t5")), threads)
    )


def sources_for(name, lengths):
    return random_sequences(lengths) if SHAPES[name].get("encoder_layers", 1) else [[] for _ in lengths]


def mixed_requests(name, count):
    choices = [{}, {"beam": 4, "n_best": 2}, {"beam": 3, "no_repeat_ngram_size": 2}, {"temperature": 1, "seed": 5}]
    settings = [make_settings(end_tokens=[END], **choice) for choice in choices]
    prompts = random_sequences([1 + index * 7 % 19 for index in range(count)], seed=1)
    sources = sources_for(name, [1 + index * 11 % 40 for index in range(count)])
    return [Request(sources[i], prompts[i], settings[i % 4], limit=3 + i * 5 % 30) for i in range(count)]


def run(engine, requests, rows=None):
    return [
        result.result()
        for result in Scheduler(batches_of(engine.decoder), engine.lanes, Room(rows or engine.rows)).submit(requests)
    ]


@pytest.mark.parametrize("name", SHAPES)
def test_int8_scores_and_encodes_like_float32(name):
    eager, fast = engine_for("eager", name), engine_for("int8", name)
    sources = random_sequences([1, 17, 200]) if eager.module.encoder else None
    targets = random_sequences([200, 1, 33], seed=1) if eager.module.decoder else None
    assert (
        max(map(relative_error, fast.score(sources, targets), eager.score(sources, targets), strict=True))
        < TOLERANCE["int8"]
    )
    if sources:
        assert max(map(relative_error, fast.encode(sources), eager.encode(sources), strict=True)) < TOLERANCE["int8"]


@pytest.mark.parametrize("kind", TOLERANCE)
@pytest.mark.parametrize("name", DECODERS)
def test_steps_equal_the_full_pass_while_beams_reorder_and_requests_come_and_go(kind, name):
    engine, generator, width = engine_for(kind, name), np.random.default_rng(0), 5
    decoder, sources, beams = engine.decoder(3, width), {}, {}
    for time in range(45):
        if time % 9 == 0:
            slot = time // 9 % 3
            if slot in beams:
                decoder.release([slot])
            [sources[slot]], beams[slot] = sources_for(name, [40 - time]), random_sequences([time // 2], seed=time)
            decoder.admit([slot], [sources[slot]], beams[slot])
        slots = np.array(sorted(beams))
        tokens, live = generator.integers(2, 611, (len(slots), width)), np.array([len(beams[slot]) for slot in slots])
        found = decoder.step(Step(slots, tokens, live, best=3, want_logits=True))
        parents = generator.integers(0, live[:, None], (len(slots), width))
        for row, slot in enumerate(slots):
            read = [[*history, token] for history, token in zip(beams[slot], tokens[row], strict=False)]
            expected = [
                logits[-1] for logits in engine.score([sources[slot]] * len(read) if sources[slot] else None, read)
            ]
            assert relative_error(found.all_logits[row, : len(read)], expected) < (1e-5 if kind == "eager" else 0.03)
            beams[slot] = [read[parent] for parent in parents[row, : generator.integers(1, width + 1)]]
        decoder.keep(slots, parents)


@pytest.mark.parametrize("kind", TOLERANCE)
def test_a_step_selects_what_its_own_logits_say(kind):
    decoder, named = engine_for(kind, "t5").decoder(2, 2), np.full((2, 2, 4), NO_TOKEN)
    named[0, 0], named[1, 0, :2] = [0, 23, 511, 610], [512, 513]
    decoder.admit([0, 1], random_sequences([20, 3]), [[], [4]])
    found = decoder.step(Step(np.arange(2), np.full((2, 2), 23), np.ones(2, int), 9, named, want_logits=True))
    for row in range(2):
        logits, ids = torch.tensor(found.all_logits[row, 0]), [token for token in named[row, 0] if token != NO_TOKEN]
        assert found.named_logits[row, 0].tolist() == logits[ids].tolist() + [-np.inf] * (4 - len(ids))
        logits[ids] = -np.inf
        assert found.tokens[row, 0].tolist() == logits.topk(9).indices.tolist()
        assert found.logits[row, 0].tolist() == logits.topk(9).values.tolist()
        assert found.rest[row, 0] == pytest.approx(logits.logsumexp(0).item(), abs=1e-4)
    assert (found.logits[:, 1] == -np.inf).all()


def test_cross_attention_weights_agree():
    weights = []
    for kind in TOLERANCE:
        decoder = engine_for(kind, "t5").decoder(2, 2)
        decoder.admit([0, 1], random_sequences([21, 3]), [[], []])
        weights.append(
            decoder.step(
                Step(np.arange(2), np.array([[5, 6], [7, 8]]), np.array([2, 1]), 1, want_attention=True)
            ).attention
        )
    assert weights[0].shape == (2, 2, 2, 3, 21) and np.allclose(weights[0][0].sum(-1), 1)
    assert np.allclose(*weights, atol=0.02)


@pytest.mark.parametrize("name", ["t5", "llama"])
def test_int8_results_are_identical_under_any_batch_size_order_and_thread_count(name):
    requests = mixed_requests(name, 24)
    expected = [run(engine_for("int8", name, threads=1), [request])[0] for request in requests]
    for threads, rows in [(1, 7), (2, 1), (2, 64), (3, 28), (5, 256)]:
        order = random.Random(rows).sample(range(24), 24)
        assert run(engine_for("int8", name, threads), [requests[i] for i in order], rows) == [
            expected[i] for i in order
        ]


@pytest.mark.parametrize("kind", TOLERANCE)
@pytest.mark.parametrize("name", ["2017", "gpt"])
def test_a_request_joins_and_leaves_mid_decode_without_disturbing_another(kind, name):
    engine, (greedy, beam, other, _) = engine_for(kind, name), mixed_requests(name, 8)[4:]
    batch, results = Batch(engine.decoder(2, 4), 2, 4), {}
    [slot] = batch.join([greedy])
    batch.step()
    leaving = batch.join([other])
    batch.step()
    batch.leave(leaving)
    assert batch.join([beam]) == leaving
    while batch.requests:
        results |= batch.step()
    alone = [run(engine, [request])[0][0].tokens for request in (greedy, beam)]
    assert [results[slot][0].tokens, results[leaving[0]][0].tokens] == alone


def test_one_scheduler_serves_many_threads():
    engine, requests = engine_for("int8", "2017"), mixed_requests("2017", 60)
    scheduler = engine.scheduler()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda request: scheduler.submit([request])[0].result(), requests)) == run(
            engine, requests
        )


def test_a_cancelled_request_frees_its_slot_and_a_failure_spares_later_requests():
    engine, steps, started, proceed = engine_for("int8", "gpt"), [], threading.Event(), threading.Event()

    def watched(*shape):
        decoder = engine.decoder(*shape)
        step = decoder.step
        decoder.step = lambda given: (steps.append(given), started.set(), proceed.wait(), step(given))[-1]
        return decoder

    scheduler, endless = Scheduler(batches_of(watched), 1, Room(1)), make_settings()
    long, bad, short = scheduler.submit(
        [Request([], [token], endless, limit) for token, limit in [(5, 150), (999, 9), (5, 2)]]
    )
    started.wait()
    long.cancel()
    proceed.set()
    assert len(short.result()[0].tokens) == 2 and isinstance(bad.exception(), ValueError) and len(steps) == 4
