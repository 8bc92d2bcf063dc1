"""diji's jobs."""

import shutil
import tempfile
import time
from itertools import count
from pathlib import Path

import numpy as np
import workloads as work

import diji
from diji.models.config import preset
from diji.models.transformer import Transformer
from diji.search.settings import Request, make_settings
from diji.training.data.tokens import Tokenised, TokenPairs, write_tokens
from diji.training.hardware import find_hardware
from diji.training.processes import Processes
from diji.training.sampling import Frames, TranslationBatches
from diji.training.settings import make_recipe
from diji.training.trainer import Order, training

PASSES, WARM_UP_STEPS, PAIRS = 3, 30, 100_000


def load(options, folder):
    """The model, and what runs it."""
    model = diji.load(folder, device=options.device, precision="float32" if work.tiny(options) else "bfloat16")
    return model, {"engine": f"{type(model.engine).__name__}, {model.precision}"}


def endless(model, beam, longest):
    ends = model.checkpoint.search_defaults["end_tokens"]
    return make_settings(beam=beam, end_tokens=ends, min_new_tokens=longest + 1)


def translate(model, settings, texts, lengths):
    start, after = [model.checkpoint.start_token], model.checkpoint.prompts.plain.after
    sources = [[*ids, *after] for ids in model.tokenizer.encode(texts)]
    requests = [Request(source, start, settings, length) for source, length in zip(sources, lengths, strict=True)]
    written = 0
    for future in model.scheduler.submit(requests):
        model.tokenizer.decode(tokens := future.result()[0].tokens)
        written += len(tokens)
    return written


def bulk(options):
    model, engine = load(options, options.work / "t5")
    test, warm_up = (work.translation_test(options, name) for name in (work.NEWS, work.WARM_UP))
    settings = endless(model, 4, max(test[1] + warm_up[1]))
    translate(model, settings, *warm_up)
    yield
    yield work.timed(lambda: translate(model, settings, *test), sum(test[1]), PASSES) | engine


def single(options):
    model, engine = load(options, options.work / "t5")
    test, warm_up = (work.translation_test(options, name, work.SINGLE_STRIDE) for name in (work.NEWS, work.WARM_UP))
    settings = endless(model, 1, max(test[1] + warm_up[1]))

    def run(texts, lengths):
        return sum(translate(model, settings, [text], [length]) for text, length in zip(texts, lengths, strict=True))

    run(*warm_up)
    yield
    yield work.timed(lambda: run(*test), sum(test[1]), PASSES) | engine


def write_llama(options, folder):
    """With T5's tokenizer as a stand-in. Returns the weights' bytes."""
    (module := work.random_llama(options)).save_pretrained(folder)
    shutil.copyfile(options.work / "t5/tokenizer.json", folder / "tokenizer.json")
    return work.weight_bytes(module)


def llama(options):
    size = write_llama(options, folder := options.work / "llama")
    model, engine = load(options, folder)
    request = Request([], work.PROMPT, endless(model, 1, work.NEW_TOKENS), work.NEW_TOKENS)

    def run():
        return len(model.scheduler.submit([request])[0].result()[0].tokens)

    run()
    yield
    yield work.with_ceiling(work.timed(run, work.NEW_TOKENS, PASSES), size, options) | engine


def random_pairs(options, shape):
    lengths, random = work.pair_lengths(options, shape, PAIRS) - 1, np.random.default_rng(0)  # frames add the ends
    sides = [np.split(work.zipf_ids(random, shape, side.sum()), side.cumsum()[:-1]) for side in lengths.T]
    folder = Path(tempfile.mkdtemp(dir=options.work))
    write_tokens([list(map(Tokenised, count(1), *sides))], folder, lengths.max())
    return TokenPairs(folder)


def train(options, row, optimizer):
    shape = work.shape_of(options, row)
    sizes = {"d_model": shape.width, "heads": shape.heads, "d_ff": shape.feed_forward}
    layers = {"encoder_layers": shape.layers, "decoder_layers": shape.layers}
    module = Transformer(preset("base", shape.vocabulary, **sizes, **layers))
    recipe = make_recipe(batch_tokens=shape.batch_tokens, part_tokens=32768, optimizer=optimizer)
    frames = Frames((), (work.END,), work.START, (), work.END)
    batches, numbers, seen = TranslationBatches(random_pairs(options, shape), frames, recipe), count(1), 0
    hardware = find_hardware(options.device, "bfloat16", None, Processes())
    with training(module, recipe, hardware, batches.longest) as trainer:

        def step():
            nonlocal seen
            batch = batches.at(seen)
            trainer.step(Order(next(numbers), batch, work.RATE, trainer.shares))
            seen += batch.sentences
            return [len(side.tokens) for side in batch.sides]

        for _ in range(WARM_UP_STEPS):
            step()
        yield
        step()
        tokens, started = [], work.clock()
        while time.perf_counter() < started + work.TRAINING_SECONDS:
            tokens.append(step())
        seconds = work.clock() - started
        assert all(weight.isfinite().all() for weight in module.parameters()), "the weights are not finite"
        result = shape.speed(*np.sum(tokens, axis=0).tolist(), len(tokens), seconds)
        yield result | {"engine": type(getattr(trainer, "learner", trainer)).__name__}
