"""What both sides are given, and how they are timed. On a CPU everything is tiny, to try the benchmark itself."""

import shutil
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer

PREFIX = "translate English to German: "
NEWS, WARM_UP = "wmt/newstest2014", "ntrex/newstest2019"
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "spiece.model")
SINGLE_STRIDE = 30
PROMPT, NEW_TOKENS = list(range(100, 132)), 256
PAD, START, END = 0, 1, 2
RATE, TRAINING_SECONDS = 1e-4, 1.5


def tiny(options):
    return options.device == "cpu"


def clock():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def timed(run, tokens, passes=1):
    """`run` must return the number of tokens that it wrote."""
    rates = []
    for _ in range(passes):
        started, written = clock(), run()
        rates.append(tokens / (clock() - started))
        assert written == tokens, f"it wrote {written} tokens, not {tokens}"
    first = {"first_pass": rates[0]} if passes > 1 else {}
    return {"rate": statistics.median(rates), **first, "tokens": tokens} | peak_memory()


def peak_memory():
    return {"gibibytes": torch.cuda.max_memory_reserved() / 2**30} if torch.cuda.is_initialized() else {}


def lines(path):
    return path.read_text(encoding="utf-8").removesuffix("\n").split("\n")


def token_counts(options, texts):
    """With the end token."""
    tokenizer = Tokenizer.from_file(str(options.work / "t5/tokenizer.json"))
    return [len(encoding) for encoding in tokenizer.encode_batch(texts)]


def translation_test(options, name, stride=1):
    """The prompts, and the lengths that their outputs are forced to."""
    stride *= 30 if tiny(options) else 1
    sources, references = (lines(options.data / f"{name}.{language}")[::stride] for language in ("en", "de"))
    return [PREFIX + source for source in sources], token_counts(options, references)


def sorted_batches(options, lengths, budget):
    """Indexes, by length, with at most `budget` tokens in a padded batch."""
    order = sorted(range(len(lengths)), key=lengths.__getitem__)
    while order:
        size = max(1, (budget // 64 if tiny(options) else budget) // lengths[order[-1]])
        order, batch = order[:-size], order[-size:]
        yield batch


def write_t5(options):
    from huggingface_hub import snapshot_download
    from transformers import T5Config, T5ForConditionalGeneration

    origin = Path(options.t5)
    if not origin.is_dir():
        origin = Path(snapshot_download(options.t5, allow_patterns=["config.json", *TOKENIZER_FILES]))
    small = {"d_model": 32, "d_ff": 64, "d_kv": 4, "num_layers": 1, "num_decoder_layers": 1} if tiny(options) else {}
    torch.manual_seed(0)
    model = T5ForConditionalGeneration(T5Config.from_pretrained(origin, **small))
    model.to(torch.bfloat16).save_pretrained(options.work / "t5")
    for name in TOKENIZER_FILES:
        shutil.copyfile(origin / name, options.work / "t5" / name)


def random_llama(options):
    """Llama-3.2-1B's shape."""
    from transformers import AutoModelForCausalLM, LlamaConfig

    width, layers = (128, 1) if tiny(options) else (2048, 16)
    config = LlamaConfig(
        vocab_size=128_256,
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=8,
        tie_word_embeddings=True,
    )
    torch.manual_seed(0)
    with torch.device(options.device):
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def weight_bytes(module):
    return sum(weight.nbytes for weight in module.parameters())


def with_ceiling(result, size, options):
    """Each token reads `size` bytes of weights. The bandwidth is a copy's, counting what it reads and writes."""
    source, target = torch.ones(2, 1 << (20 if tiny(options) else 29), dtype=torch.int16, device=options.device)
    target.copy_(source)
    started = clock()
    for _ in range(50):
        target.copy_(source)
    ceiling = 50 * 2 * source.nbytes / (clock() - started) / size
    return result | {"ceiling": ceiling, "share_of_ceiling": result["rate"] / ceiling}


class Shape(NamedTuple):
    corpus: str
    batch_tokens: int
    vocabulary: int = 37_000
    width: int = 512
    layers: int = 6
    feed_forward: int = 2048
    heads: int = 8

    def speed(self, source_tokens, target_tokens, steps, seconds):
        """A token costs six operations for each weight that multiplies it. Attention's own products are not counted."""
        shared = 6 * self.width**2 + 2 * self.width * self.feed_forward  # with two of cross-attention's four matrices
        weights = self.layers * shared * (source_tokens + target_tokens) + self.width * self.vocabulary * target_tokens
        result = {"rate": target_tokens / seconds, "tflops": 6 * weights / seconds / 1e12}
        return result | {"step_ms": 1000 * seconds / steps, "step_tokens": target_tokens // steps} | peak_memory()


SHAPES = {
    "train-25k": Shape(NEWS, 25_000),
    "train-4k": Shape(NEWS, 4096),
    "train-128": Shape("multi30k/train", 4096, vocabulary=10_000, width=128, layers=4, feed_forward=256, heads=4),
}


def shape_of(options, row):
    return Shape(SHAPES[row].corpus, 512, 200, 32, 2, 64, 2) if tiny(options) else SHAPES[row]


def pair_lengths(options, shape, count):
    """`(count, 2)`: real pairs' source and target lengths, with the end tokens."""
    sides = [token_counts(options, lines(options.data / f"{shape.corpus}.{language}")) for language in ("en", "de")]
    return np.random.default_rng(0).choice(np.array(sides).T, count)


def zipf_ids(random, shape, size):
    """An id's chance falls as one over its rank."""
    return END + ((shape.vocabulary - END) ** random.random(size)).astype(np.int64)
