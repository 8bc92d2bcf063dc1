"""What the rivals of the training benchmark share: the command line, model size, tokenizer, batches and schedule."""

import argparse
import itertools
import os
import random
import time
from pathlib import Path

import sentencepiece

ENCODER_LAYERS, DECODER_LAYERS, WIDTH, HEADS, FEED_FORWARD = 3, 2, 128, 4, 512
DROPOUT, LABEL_SMOOTHING, PEAK_RATE, BETAS = 0.1, 0.1, 0.005, (0.9, 0.98)
WEIGHT_DECAY, GRADIENT_NORM = 0.01, 1.0
WARM_UP_STEPS, DECAY_SHARE = 300, 0.85
"""Warm-up is in steps: as a tenth of a one-minute budget it was too short, and halved the BLEU."""
BATCH_TOKENS, BEAM = 1500, 4
UNKNOWN, PAD, START, END = range(4)
CLOSING_SECONDS = 0.7
"""Kept back from the budget for the last step and for saving the model."""
UNTIMED_STEPS = 20
"""The first steps fill PyTorch's caches, so tokens a second are counted after them."""


def parse_options(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--train", nargs=2, type=Path, required=True, metavar=("SOURCE", "TARGET"))
    parser.add_argument("--valid", nargs=2, type=Path, required=True, help="the baseline prints its loss on these")
    parser.add_argument("--test", type=Path, metavar="SOURCE", help="translated after the budget has run out")
    parser.add_argument("--output", type=Path, metavar="HYPOTHESES")
    parser.add_argument("--minutes", type=float, required=True, help="for start-up, the tokenizer and training")
    parser.add_argument("--work", type=Path, required=True, help="a folder for the tokenizer and the model")
    parser.add_argument("--pieces", type=int, default=4000, help="must exceed the number of distinct characters")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if (options.test is None) != (options.output is None):
        parser.error("--test and --output go together")
    options.deadline = options.minutes * 60 - CLOSING_SECONDS
    return options


def process_seconds():
    """The age of this process, on Linux, so that starting Python and importing count against the budget."""
    start_ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    return time.clock_gettime(time.CLOCK_BOOTTIME) - start_ticks / os.sysconf("SC_CLK_TCK")


def learning_rates(deadline):
    """A rate for each step until the deadline: linear warm-up, then linear decay to zero by the clock."""
    start, steps = process_seconds(), itertools.count(1)
    if start >= deadline:
        raise SystemExit("Start-up took the whole budget: raise --minutes.")
    while (progress := (process_seconds() - start) / (deadline - start)) < 1:
        yield PEAK_RATE * min(next(steps) / WARM_UP_STEPS, 1, (1 - progress) / DECAY_SHARE)


def read_lines(file):
    with Path(file).open(encoding="utf-8", newline="\n") as lines:
        return [line.strip() for line in lines]


def write_lines(file, lines):
    Path(file).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def train_tokenizer(files, folder, pieces=4000, threads=2):
    """Trains a joint BPE model, writes it to `folder`/pieces.model and returns it."""
    prefix = Path(folder) / "pieces"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(line for file in files for line in read_lines(file)),
        model_prefix=str(prefix),
        model_type="bpe",
        vocab_size=pieces,
        character_coverage=1.0,
        normalization_rule_name="identity",  # the default, NFKC, turns Chinese punctuation into ASCII
        unk_id=UNKNOWN,
        pad_id=PAD,
        bos_id=START,
        eos_id=END,
        num_threads=threads,
        minloglevel=2,
    )
    return sentencepiece.SentencePieceProcessor(model_file=f"{prefix}.model")


def encode_pairs(tokenizer, source_file, target_file):
    """(source ids, target ids) for each line. Both sides finish with END, and neither holds START."""
    sources, targets = (tokenizer.encode(read_lines(file), add_eos=True) for file in (source_file, target_file))
    return list(zip(sources, targets, strict=True))


def make_batches(pairs, seed=1, tokens=BATCH_TOKENS):
    """One epoch: shuffled lists of pairs of like length, at most `tokens` on either side once padded."""
    generator, batches = random.Random(seed), [[]]
    shuffled = generator.sample(pairs, len(pairs))
    for pair in sorted(shuffled, key=lambda pair: (max(map(len, pair)), len(pair[1]))):
        if batches[-1] and (len(batches[-1]) + 1) * max(map(len, pair)) > tokens:
            batches.append([])
        batches[-1].append(pair)
    generator.shuffle(batches)
    return batches


def target_tokens(pairs):
    return sum(len(target) for _, target in pairs)


def summarise(steps, seconds, parameters):
    """`steps` holds, for each update, the time when it finished and its real target tokens."""
    times, tokens = zip(*steps, strict=True)
    first = min(UNTIMED_STEPS, len(steps) // 2 - 1)
    return {
        "tokens_per_second": round(sum(tokens[first + 1 :]) / (times[-1] - times[first])),
        "steps": len(steps),
        "target_tokens_per_batch": round(sum(tokens) / len(steps), 1),
        "seconds": round(seconds, 1),
        "parameters": parameters,
    }
