"""Measures every figure in docs/language-benchmarks.md, on Linux. Run it on an idle machine."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import language_sides as sides
import numpy as np
from run import CORES, ROUNDS, report
from sides import Process, command, convert, tokenizer_of

import diji
from diji.storage import cache_folder
from diji.text.columns import Wanted
from diji.text.corpus import read_pairs
from diji.text.lines import read_lines

SMOL, GPT2, MINI = (
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "sentence-transformers/all-MiniLM-L6-v2",
)
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MASKED = ("google-bert/bert-base-uncased", "google-bert/bert-base-multilingual-cased", "FacebookAI/roberta-base")
SPLITS = [{"inter": 1, "intra": CORES}, {"inter": CORES, "intra": 1}]


def news(data, language="en"):
    return list(read_lines(data / f"ntrex/newstest2019.{language}"))


def passages(data, model, tokens, count):
    """Running news text, cut into that many tokens each."""
    tokenizer = tokenizer_of(model)
    tokenizer.no_truncation()
    text = " ".join(news(data))
    offsets = tokenizer.encode(text, add_special_tokens=False).offsets
    return [text[offsets[at][0] : offsets[at + tokens - 1][1]] for at in range(0, tokens * count, tokens)]


def race(name, arguments, rate, ours, peers):
    """Each of `peers` is a function and the settings to try. The sides take turns, and their medians are compared."""
    with Process() as own, Process() as first, Process() as second:
        own(ours, *arguments)
        entrants = {"diji": (own, ours, {})}
        for process, (peer, (function, settings)) in zip((first, second), peers.items(), strict=False):

            def tried(setting, process=process, function=function):
                return max(rate(process(function, *arguments, **setting)) for _ in range(2))

            entrants[peer] = process, function, max(settings, key=tried)
        results = {side: [] for side in entrants}
        for _ in range(ROUNDS):
            for side, (process, function, setting) in entrants.items():
                time.sleep(0.2)  # for the last side's threads to stop spinning
                results[side].append(process(function, *arguments, **setting))
    rates = {side: statistics.median(map(rate, runs)) for side, runs in results.items()}
    figures = "; ".join(f"{side} {rates[side]:,.0f} {entrants[side][2] or ''}" for side in entrants)
    report(name, f"**{rates['diji'] / max(rates[peer] for peer in peers):.2f}×**: {figures}")
    return {side: runs[0][0] for side, runs in results.items()}


def decoding(data):
    (folder := cache_folder("benchmark")).mkdir(parents=True, exist_ok=True)
    with Process() as converter:
        converter(convert, SMOL, folder / "smol")
        if not (folder / "smol.gguf").exists():
            converter(sides.write_gguf, SMOL, folder / "smol.gguf")
    settings = [{"file": folder / "smol.gguf", "threads": CORES, "flash": flash} for flash in (False, True)]
    llama = {"llama.cpp": (sides.llama_cpp_writes, settings)}
    both = llama | {
        "CTranslate2": (sides.ctranslate2_writes, [split | {"folder": folder / "smol"} for split in SPLITS])
    }
    for length in (16, 2000):
        job = SMOL, passages(data, SMOL, length, 1), 64
        written = race(
            f"one stream after {length} tokens", job, lambda run: 63 / (run[2] - run[1]), sides.diji_writes, llama
        )
        assert written["diji"][0] == written["llama.cpp"][0], "the two do not run the same model"
    race(
        "a prompt of 512 tokens",
        (SMOL, passages(data, SMOL, 512, 1), 1),
        lambda run: 512 / run[2],
        sides.diji_writes,
        both,
    )
    race("16 streams", (SMOL, passages(data, SMOL, 16, 16), 64), lambda run: 16 * 64 / run[2], sides.diji_writes, both)


def embedding(data):
    from diji.engines.trial import cosine_distance  # late, or every side would load PyTorch

    (folder := cache_folder("benchmark")).mkdir(parents=True, exist_ok=True)
    with Process() as converter:
        files = converter(sides.write_onnx, folder)
    for name, texts, batches in [
        ("sentences", news(data)[:1000], (8, 32)),
        ("passages of 256 tokens", passages(data, MINI, 254, 64), (1, 4)),
    ]:
        settings = [split | {"file": file, "batch": batch} for file in files for split in SPLITS for batch in batches]
        peers = {"ONNX Runtime": (sides.onnx_embeds, settings)}
        vectors = race(name, (MINI, texts), lambda run: len(run[0]) / run[1], sides.diji_embeds, peers)
        assert np.mean(list(map(cosine_distance, *vectors.values(), strict=True))) < 0.1, (
            "the two do not run the same model"
        )


def both_precisions(model):
    fast = diji.load(model)
    assert fast.precision == "int8", f"{model} does not run in int8 by default"
    return diji.load(model, precision="float32"), fast


def quality(data):
    from diji.engines.trial import cosine_distance, mean_divergence

    for model in (SMOL, GPT2):
        (exact, fast), texts = both_precisions(model), passages(data, model, 512, 12)
        windows = [[tokens] for tokens in exact.tokenizer.encode(texts)]
        divergence = np.mean(
            [mean_divergence(*(side.engine.score(None, one)[0] for side in (exact, fast))) for one in windows]
        )
        before, after = (side.likelihood(" ".join(texts)).perplexity for side in (exact, fast))
        report(model, f"perplexity {before:.2f} to {after:.2f} ({after / before - 1:+.2%}); mean KL {divergence:.4f}")
    texts = news(data)[::4]
    vectors = (side.embed(texts) for side in both_precisions(MINI))
    report(MINI, f"mean cosine {1 - np.mean(list(map(cosine_distance, *vectors, strict=True))):.5f}")
    _, texts, labels = zip(*read_pairs([data / "sst2/dev.tsv"], Wanted(labelled=True)), strict=True)
    report(SST2, " to ".join(f"{side.accuracy(texts, labels).accuracy:.2%}" for side in both_precisions(SST2)))


def parity(data):
    import torch
    import transformers as hf

    classes = {SMOL: hf.AutoModelForCausalLM, GPT2: hf.AutoModelForCausalLM, MINI: hf.AutoModel}
    classes |= {SST2: hf.AutoModelForSequenceClassification} | dict.fromkeys(MASKED, hf.AutoModelForMaskedLM)
    for name, auto_class in classes.items():
        model, texts = diji.load(name, precision="float32"), news(data, "zh" if "multilingual" in name else "en")[:4]
        tokenizer, reference = hf.AutoTokenizer.from_pretrained(name), auto_class.from_pretrained(name, dtype="float32")
        framing, errors, same = model.checkpoint.prompts.plain, [], 0
        for text, own in zip(texts, model.tokenizer.encode(texts), strict=True):
            tokens = tokenizer(text, return_tensors="pt").input_ids
            assert tokens[0].tolist() == [*framing.before, *own, *framing.after]
            with torch.no_grad():
                expected, actual = (
                    reference(tokens)[0],
                    model.module(**{"target" if model.module.decoder else "source": tokens}),
                )
            errors.append(
                float(((actual[:, 0] if model.config.labels else actual) - expected).abs().max() / expected.abs().max())
            )
            if model.module.decoder:
                written = reference.generate(tokens, max_new_tokens=24, do_sample=False)[0, tokens.shape[1] :]
                same += written.tolist() == model.generate(text, max_new_tokens=24, temperature=0).tokens
        report(
            name,
            f"error {max(errors):.0e}"
            + f"; the same greedy tokens on {same} of {len(texts)}" * bool(model.module.decoder),
        )


def memory(data):
    """A first load of a model of Mistral 7B's shape. Its layers are all alike, which changes nothing about memory."""
    import torch
    import transformers as hf
    from safetensors.torch import save_file

    with tempfile.TemporaryDirectory() as folder:
        hf.AutoTokenizer.from_pretrained(SMOL).save_pretrained(folder)
        config = hf.MistralConfig(vocab_size=49152, max_position_embeddings=32768, num_hidden_layers=1)
        tensors, shards = hf.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).state_dict(), {}
        for layer in range(32):
            shard = {
                name.replace(".0.", f".{layer}."): one for name, one in tensors.items() if ".0." in name or not layer
            }
            save_file(shard, f"{folder}/{layer}.safetensors")
            shards |= dict.fromkeys(shard, f"{layer}.safetensors")
        Path(folder, "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
        config.num_hidden_layers = 32
        config.save_pretrained(folder)
        options = "--max-new-tokens", "8", "--precision", "int8"
        _, megabytes = command("-m", "diji", "generate", folder, "A", *options, DIJI_CACHE=folder)
    report("7.4 billion weights, first load", f"{megabytes / 1000:.1f} GB")


def trained(name, data, test, *options):
    with tempfile.TemporaryDirectory() as folder:
        line, started = [sys.executable, "-m", "diji"], time.monotonic()
        subprocess.run([*line, "train", data, "--out", folder, *options], check=True)
        seconds = time.monotonic() - started
        scores = subprocess.check_output([*line, "evaluate", folder, test, "--json", "--precision", "float32"])
    report(name, f"{json.loads(scores)} after {seconds:.0f} s")


def shakespeare(data):
    """nanoGPT's split, size and token budget. With one validation, at the end, the last tenth chooses nothing."""
    text = (data / "shakespeare/input.txt").read_text()
    sizes = {
        "decoder_layers": 4,
        "d_model": 128,
        "heads": 4,
        "max_tokens": 64,
        "batch_tokens": 768,
        "tokenizer": "character",
    }
    with tempfile.TemporaryDirectory() as folder:
        train, test = Path(folder, "train.txt"), Path(folder, "test.txt")
        train.write_text(text[: len(text) * 9 // 10])
        test.write_text(text[len(text) * 9 // 10 :])
        settings = [word for key, value in sizes.items() for word in ("--set", f"{key}={value}")]
        options = "--task", "generate", "--steps", "2000", "--valid", test, "--set", "validations=1"
        trained("Shakespeare by character", train, test, *options, *settings)


def sentiment(data):
    options = "--task", "classify", "--init", "distilbert/distilbert-base-uncased", "--minutes", "10"
    trained("DistilBERT on SST-2", data / "sst2/train.tsv", data / "sst2/dev.tsv", *options)


SUITES = {suite.__name__: suite for suite in (decoding, embedding, quality, parity, memory, shakespeare, sentiment)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds ntrex/, sst2/ and shakespeare/")
    parser.add_argument("--only", nargs="+", choices=SUITES, default=list(SUITES))
    options = parser.parse_args()
    for chosen in options.only:
        SUITES[chosen](options.data)
