"""The plain baseline: a translator on torch.nn.Transformer, trained with a hand-written loop for a fixed time."""

import itertools
import json
import math
import sys
import warnings

import rival
import torch
from rival import BEAM, END, PAD, START, WIDTH, encode_pairs, make_batches, train_tokenizer
from torch import nn
from torch.nn import functional

DECODING_SENTENCES = 64


class Translator(nn.Module):
    def __init__(self, pieces):
        super().__init__()
        self.embedding = nn.Embedding(pieces, WIDTH)
        nn.init.normal_(self.embedding.weight, std=WIDTH**-0.5)
        self.dropout = nn.Dropout(rival.DROPOUT)
        self.transformer = nn.Transformer(
            WIDTH,
            rival.HEADS,
            rival.ENCODER_LAYERS,
            rival.DECODER_LAYERS,
            rival.FEED_FORWARD,
            rival.DROPOUT,
            batch_first=True,
            norm_first=True,
        )

    def embed(self, ids):
        angles = torch.arange(ids.shape[1])[:, None] * 10000 ** -(torch.arange(0, WIDTH, 2) / WIDTH)
        return self.dropout(self.embedding(ids) * WIDTH**0.5 + torch.cat([angles.sin(), angles.cos()], -1))

    def encode(self, source):
        padding = source == PAD
        return self.transformer.encoder(self.embed(source), src_key_padding_mask=padding), padding

    def decode(self, prefix, memory, padding):
        causal = nn.Transformer.generate_square_subsequent_mask(prefix.shape[1])
        return self.transformer.decoder(
            self.embed(prefix), memory, tgt_mask=causal, tgt_is_causal=True, memory_key_padding_mask=padding
        )

    def logits(self, states):
        return functional.linear(states, self.embedding.weight)


def pad(rows):
    longest = max(map(len, rows))
    return torch.tensor([row + [PAD] * (longest - len(row)) for row in rows])


def batch_loss(model, batch, label_smoothing):
    source, target = pad([source for source, _ in batch]), pad([[START, *target] for _, target in batch])
    logits = model.logits(model.decode(target[:, :-1], *model.encode(source)))
    return functional.cross_entropy(
        logits.flatten(0, 1), target[:, 1:].flatten(), ignore_index=PAD, label_smoothing=label_smoothing
    )


def train(model, pairs, deadline, seed):
    optimizer = torch.optim.AdamW(model.parameters(), betas=rival.BETAS, weight_decay=rival.WEIGHT_DECAY, fused=True)
    batches = (batch for epoch in itertools.count() for batch in make_batches(pairs, seed * 1000 + epoch))
    steps = []
    for rate, batch in zip(rival.learning_rates(deadline), batches, strict=False):
        optimizer.param_groups[0]["lr"] = rate
        with torch.autocast("cpu", torch.bfloat16):
            loss = batch_loss(model, batch, rival.LABEL_SMOOTHING)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), rival.GRADIENT_NORM)
        optimizer.step()
        steps.append((rival.process_seconds(), rival.target_tokens(batch)))
    return steps


@torch.inference_mode()
def validation_loss(model, pairs):
    total = sum(batch_loss(model, batch, 0.0).item() * rival.target_tokens(batch) for batch in make_batches(pairs))
    return total / rival.target_tokens(pairs)


@torch.inference_mode()
def beam_search(model, sources, beam=BEAM):
    """For each source, the ids with the best mean log-probability (length penalty 1) among the finished."""
    memory, padding = model.encode(pad(sources))
    limits = torch.tensor([2 * len(source) + 10 for source in sources])
    active = torch.arange(len(sources))
    prefixes = torch.full((len(sources), 1, 1), START)  # sentence, hypothesis, position
    scores = torch.zeros(len(sources), 1)
    finished = [[] for _ in sources]
    while len(active):
        _, width, length = prefixes.shape
        rows = active.repeat_interleave(width)
        states = model.decode(prefixes.flatten(0, 1), memory[rows], padding[rows])
        log_probabilities = model.logits(states[:, -1]).log_softmax(-1).unflatten(0, (-1, width))
        log_probabilities[..., [rival.UNKNOWN, PAD, START]] = -math.inf
        pieces = log_probabilities.shape[-1]
        # At most `beam` candidates end, so twice as many always leave `beam` that go on.
        scores, choices = (scores[..., None] + log_probabilities).flatten(1).topk(2 * beam)
        sentences, tokens = torch.arange(len(active))[:, None], choices % pieces
        prefixes = torch.cat([prefixes[sentences, choices // pieces], tokens[..., None]], -1)
        ended = (tokens == END) | (limits[active, None] <= length)
        for row, rank in ended[:, :beam].nonzero().tolist():
            finished[active[row]].append((scores[row, rank].item() / length, prefixes[row, rank].tolist()))
        scores, ranks = scores.masked_fill(ended, -math.inf).topk(beam)
        going = torch.tensor(
            [
                not is_settled(finished[sentence], best / length, beam)
                for sentence, best in zip(active.tolist(), scores[:, 0].tolist(), strict=True)
            ]
        )
        active, prefixes, scores = active[going], prefixes[sentences, ranks][going], scores[going]
    return [max(hypotheses)[1] for hypotheses in finished]


def is_settled(finished, best_open_score, beam):
    return len(finished) >= beam and max(finished)[0] >= best_open_score


def translate(model, tokenizer, lines, beam=BEAM):
    sources = tokenizer.encode(lines, add_eos=True)
    order, outputs = sorted(range(len(sources)), key=lambda index: len(sources[index])), {}
    for start in range(0, len(order), DECODING_SENTENCES):
        indices = order[start : start + DECODING_SENTENCES]
        outputs.update(zip(indices, beam_search(model, [sources[index] for index in indices], beam), strict=True))
    return [tokenizer.decode(outputs[index]) for index in range(len(sources))]


def main():
    options = rival.parse_options(__doc__)
    warnings.filterwarnings("ignore", "enable_nested_tensor")  # nn.Transformer says this of every pre-norm model
    torch.set_num_threads(options.threads)
    torch.manual_seed(options.seed)
    tokenizer = train_tokenizer(options.train, options.work, options.pieces, options.threads)
    model = Translator(options.pieces)
    steps = train(model, encode_pairs(tokenizer, *options.train), options.deadline, options.seed)
    torch.save(model.state_dict(), options.work / "model.pt")
    summary = rival.summarise(steps, rival.process_seconds(), sum(map(torch.numel, model.parameters())))
    model.eval()
    print(f"validation loss {validation_loss(model, encode_pairs(tokenizer, *options.valid)):.3f}", file=sys.stderr)
    if options.test:
        rival.write_lines(options.output, translate(model, tokenizer, rival.read_lines(options.test)))
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
