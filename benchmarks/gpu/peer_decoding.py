"""transformers' `generate`. Its models get no end token, which forces the lengths at no cost."""

from functools import partial, wraps

import peer
import torch
import workloads as work
from transformers import (
    AutoTokenizer,
    CompileConfig,
    EncoderDecoderCache,
    StaticCache,
    T5ForConditionalGeneration,
)


def load_t5(options):
    folder = options.work / "t5"
    model = T5ForConditionalGeneration.from_pretrained(folder, dtype=torch.bfloat16, attn_implementation="sdpa")
    model.generation_config.eos_token_id = None
    return AutoTokenizer.from_pretrained(folder), model.to(options.device)


def timed(run, tokens, passes=1):
    graphs = peer.compiled_graphs()
    return peer.with_faults(work.timed(run, tokens, passes), graphs)


def static_cache(model, source_length, target_length):
    lengths = target_length + 1, source_length
    return EncoderDecoderCache(*(StaticCache(model.decoder.config, max_cache_len=length) for length in lengths))


def compile_steps(model):
    """Beam search never compiles by itself. It also moves the cache in every step, which rules out CUDA graphs."""
    eager, compiled = model.forward, torch.compile(model.forward, dynamic=True)

    @wraps(eager)
    def forward(**inputs):
        return (compiled if inputs["past_key_values"].is_updated.get(0) else eager)(**inputs)

    model.forward = forward


def padded(rows, length, device):
    ids = torch.tensor([row + [work.PAD] * (length - len(row)) for row in rows], device=device)
    return {"input_ids": ids, "attention_mask": (ids != work.PAD).long()}


def bulk(options, budgets, compiled=False, static=False):
    peer.configure(shapes_vary=True)
    tokenizer, model = load_t5(options)
    if compiled:
        compile_steps(model)

    def run(texts, lengths, budget):
        sources, written = tokenizer(texts).input_ids, 0
        for batch in work.sorted_batches(options, list(map(len, sources)), budget):
            width, limits = len(sources[batch[-1]]), [lengths[index] for index in batch]
            inputs = padded([sources[index] for index in batch], width, model.device)
            cache = static_cache(model, width, max(limits)) if static else None
            rows = model.generate(**inputs, num_beams=4, max_new_tokens=max(limits), past_key_values=cache).tolist()
            outputs = [row[1 : 1 + limit] for row, limit in zip(rows, limits, strict=True)]
            tokenizer.backend_tokenizer.decode_batch(outputs)
            written += sum(map(len, outputs))
        return written

    test = work.translation_test(options, work.NEWS)
    for budget in budgets if compiled else [max(budgets)]:
        run(*work.translation_test(options, work.WARM_UP), budget)
    yield
    for budget in budgets:
        yield {"setting": f"{budget} source tokens a batch"} | timed(partial(run, *test, budget), sum(test[1]))


def compile_config():
    """`generate` compiles its steps, with CUDA graphs, when it has a static cache."""
    config = CompileConfig()
    config._compile_all_devices = True
    return config


def single(options, compiled=False):
    peer.configure(shapes_vary=not compiled)
    tokenizer, model = load_t5(options)
    test = work.translation_test(options, work.NEWS, work.SINGLE_STRIDE * (1 if compiled else 10))
    width, longest = (-(-most // 16) * 16 for most in (max(work.token_counts(options, test[0])), max(test[1]) + 1))
    cache = static_cache(model, width, longest - 1)  # one for all calls, or each would record its graph again
    extra = {"past_key_values": cache, "compile_config": compile_config()} if compiled else {}
    if compiled:
        model.encoder.compile()

    def run(texts, lengths):
        written = 0
        for text, length in zip(texts, lengths, strict=True):
            source = tokenizer(text).input_ids[:width]  # only a warm-up text can be longer
            if compiled:
                cache.reset()
            inputs = padded([source], width if compiled else len(source), model.device)
            output = model.generate(**inputs, max_new_tokens=min(length, longest - 1), **extra)[0, 1:].tolist()
            tokenizer.decode(output)
            written += len(output)
        return written

    run(*work.translation_test(options, work.WARM_UP, 10 * work.SINGLE_STRIDE))
    yield
    yield timed(partial(run, *test), sum(test[1]))


def llama(options, compiled=False):
    peer.configure(shapes_vary=not compiled)
    model, inputs = work.random_llama(options), padded([work.PROMPT], len(work.PROMPT), options.device)
    model.generation_config.eos_token_id = None
    cache = StaticCache(model.config, max_cache_len=len(work.PROMPT) + work.NEW_TOKENS)
    extra = {"past_key_values": cache, "compile_config": compile_config()} if compiled else {}

    def run(tokens=work.NEW_TOKENS):
        if compiled:
            cache.reset()
        return model.generate(**inputs, max_new_tokens=tokens, **extra).shape[1] - len(work.PROMPT)

    for _ in range(3):
        run(16)
    yield
    result = timed(run, work.NEW_TOKENS, passes=3 if compiled else 1)
    yield work.with_ceiling(result, work.weight_bytes(model), options)
