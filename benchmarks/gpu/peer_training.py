"""transformers' Marian model, trained under bf16 autocast with SDPA and fused AdamW."""

import time
from functools import partial

import numpy as np
import peer
import torch
import workloads as work
from torch.nn import functional
from transformers import MarianConfig, MarianMTModel

CORPUS_PAIRS, SHAPE_COUNT, IGNORED = 1_000_000, 16, -100


def make_model(shape):
    stack = {"layers": shape.layers, "attention_heads": shape.heads, "ffn_dim": shape.feed_forward}
    config = MarianConfig(
        vocab_size=shape.vocabulary,
        d_model=shape.width,
        **{f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in stack.items()},
        activation_function="relu",
        scale_embedding=True,
        max_position_embeddings=256,
        pad_token_id=work.PAD,
        decoder_start_token_id=work.START,
        attn_implementation="sdpa",
    )
    model = MarianMTModel(config)
    for name, module in model.named_modules():
        if name.endswith("_proj"):  # the base model's attention has no biases
            module.bias = None
    return model.train()


def make_batches(options, shape):
    """A few batches that stand for all those of a large corpus, sorted by length. So there is almost no padding."""
    lengths, random = work.pair_lengths(options, shape, CORPUS_PAIRS), np.random.default_rng(0)
    lengths = lengths[np.lexsort(lengths.T)]
    ends = lengths[:, 1].cumsum()
    every = np.split(lengths, ends.searchsorted(np.arange(shape.batch_tokens, ends[-1], shape.batch_tokens)))[:-1]
    real = np.array([rows[:, 0].sum() for rows in every])
    slots = np.array([len(rows) * rows.max(axis=0).sum() for rows in every])
    batches = []
    for group in np.array_split(np.arange(len(every)), SHAPE_COUNT):
        typical = abs(real[group] - real[group].mean()) + abs(slots[group] - slots[group].mean())
        inside = [np.arange(side.max()) < side[:, None] for side in every[group[typical.argmin()]].T]
        source, target = (np.where(mask, work.zipf_ids(random, shape, mask.shape), work.PAD) for mask in inside)
        read = np.insert(target[:, :-1], 0, work.START, axis=1)
        tensors = map(torch.from_numpy, (source, read, np.where(inside[1], target, IGNORED)))
        batches.append([tensor if work.tiny(options) else tensor.pin_memory() for tensor in tensors])
    return batches[SHAPE_COUNT // 2 :] + batches[: SHAPE_COUNT // 2]  # the compiler tunes for the first that it sees


def embed(stack, ids):
    positions = stack.embed_positions.weight[: ids.shape[1]].detach()
    return functional.dropout(stack.embed_tokens(ids) * stack.embed_scale + positions, stack.dropout, stack.training)


def encode(layer, states, mask):
    return layer(states, mask)


def decode(layer, states, memory, mask):
    return layer(states, None, memory, encoder_attention_mask=mask, use_cache=False)


def score(head, states, labels):
    return functional.cross_entropy(head(states).flatten(0, 1), labels.flatten(), label_smoothing=0.1)


def loss_of(model, parts, source, read, labels):
    """The model's `forward`, less what slows it: LayerDrop breaks the graph, and its masks wait for the device."""
    (embed, encode, decode, score), encoder, decoder = parts, model.model.encoder, model.model.decoder
    mask = torch.zeros_like(source, dtype=torch.bfloat16).masked_fill(source == work.PAD, -torch.inf)[:, None, None]
    memory, states = embed(encoder, source), embed(decoder, read)
    for layer in encoder.layers:
        memory = encode(layer, memory, mask)
    for layer in decoder.layers:
        states = decode(layer, states, memory, mask)
    return score(model.lm_head, states, labels)


def captured(update, batches):
    """A step for each batch that replays all of `update`, the optimiser too, as one CUDA graph."""

    def replay(graph, inputs, batch):
        for given, tensor in zip(inputs, batch, strict=True):
            given.copy_(tensor, non_blocking=True)
        graph.replay()

    steps, pool, stream = [], torch.cuda.graph_pool_handle(), torch.cuda.Stream()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    with torch.cuda.stream(stream):
        update(*(tensor.cuda() for tensor in batches[0]))
    for batch in sorted(batches, key=lambda batch: -batch[1].numel()):  # so that the others fit in its memory
        graph, inputs = torch.cuda.CUDAGraph(), [tensor.cuda() for tensor in batch]
        with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
            update(*inputs)
        steps.append(partial(replay, graph, inputs, batch))
        steps[-1]()
    return steps


def timed(shape, model, steps, batches):
    steps[0]()
    graphs, rounds, started = peer.compiled_graphs(), 0, work.clock()
    while time.perf_counter() < started + work.TRAINING_SECONDS:
        for step in steps:
            step()
        rounds += 1
    seconds = (work.clock() - started) / rounds
    assert all(weight.isfinite().all() for weight in model.parameters()), "the weights are not finite"
    source_tokens = sum(int((source != work.PAD).sum()) for source, _, _ in batches)
    target_tokens = sum(int((labels != IGNORED).sum()) for _, _, labels in batches)
    source_slots, target_slots = (sum(batch[side].numel() for batch in batches) for side in (0, 2))
    padded = shape.speed(source_slots, target_slots, len(steps), seconds)
    result = shape.speed(source_tokens, target_tokens, len(steps), seconds)
    return peer.with_faults(result | {"padded_rate": padded["rate"], "padded_tflops": padded["tflops"]}, graphs)


def train(options, row, variant):
    """`compiled` compiles one layer of each kind, which is quick, and `reduce-overhead` the whole model."""
    peer.configure(shapes_vary=True)
    shape, parts = work.shape_of(options, row), [embed, encode, decode, score]
    model, batches = make_model(shape).to(options.device), make_batches(options, shape)
    weights = [weight for name, weight in model.named_parameters() if "embed_positions" not in name]
    optimizer = torch.optim.AdamW(weights, work.RATE, (0.9, 0.98), fused=True, capturable=not work.tiny(options))
    if variant == "compiled":
        parts = [torch.compile(part, dynamic=True) for part in parts]
    forward = torch.compile(loss_of, dynamic=True, mode=variant) if variant == "reduce-overhead" else loss_of

    def update(*inputs):
        with torch.autocast(options.device, torch.bfloat16, cache_enabled=False):
            loss = forward(model, parts, *inputs)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()

    def step(batch):
        torch.compiler.cudagraph_mark_step_begin()
        update(*(tensor.to(options.device, non_blocking=True) for tensor in batch))

    steps = [partial(step, batch) for batch in batches]
    for warm_up in steps * (3 if variant == "reduce-overhead" else 1):  # to run, record and replay each shape
        warm_up()
    yield
    yield timed(shape, model, steps, batches)
    if variant == "compiled" and not work.tiny(options):
        yield {"setting": "each whole step as a CUDA graph"} | timed(shape, model, captured(update, batches), batches)
