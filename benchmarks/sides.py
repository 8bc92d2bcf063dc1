"""What the benchmark times and compares. Each side runs in a process of its own, so libraries are imported late."""

import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, lru_cache

PREFIX = "translate English to German: "
AVX2 = "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt,+sse4.2"
AVX512 = "+avx512f,+avx512bw,+avx512vl,+avx512vnni"
INSTRUCTION_SETS = {
    "native": {},
    "avx512-vnni": {"NUMBA_CPU_NAME": "cascadelake", "NUMBA_CPU_FEATURES": f"{AVX2},{AVX512}"},
    "avx-vnni": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": f"{AVX2},+avxvnni"},
    "avx2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": AVX2}
    | {"CT2_FORCE_CPU_ISA": "AVX2", "ONEDNN_MAX_CPU_ISA": "AVX2"},
    "portable": {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
}


class Process(ProcessPoolExecutor):
    def __init__(self, instruction_set="native"):
        context = multiprocessing.get_context("spawn")
        super().__init__(1, context, initializer=_set_environment, initargs=(INSTRUCTION_SETS[instruction_set],))

    def __call__(self, function, *arguments, **keywords):
        return self.submit(function, *arguments, **keywords).result()


def _set_environment(values):
    os.environ.update(values, TRANSFORMERS_VERBOSITY="error", HF_HUB_DISABLE_PROGRESS_BARS="1")


def command(*arguments, **environment):
    """The seconds and the peak megabytes of a new Python process. The peak is never below the caller's own size."""
    start, line = time.perf_counter(), [sys.executable, *map(str, arguments)]
    process = subprocess.Popen(line, env=os.environ | environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{line} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def summarises(model):
    return "bart" in model


def _timed(run, texts, singly):
    """`run` gives (text, token count) pairs. Returns the texts, all their tokens and the seconds."""
    start = time.perf_counter()
    results = [run([text])[0] for text in texts] if singly else run(texts)
    return [text for text, _ in results], sum(count for _, count in results), time.perf_counter() - start


@cache
def loaded_diji(model, precision="int8", threads=None):
    import diji

    return diji.load(model, precision=precision, threads=threads)


def run_diji(model, texts, beam, singly=False, precision="int8", threads=None, rows=None):
    loaded = loaded_diji(model, precision, threads)
    loaded.scheduler.rows = rows or loaded.engine.rows

    def run(batch):
        if summarises(model):
            outputs = loaded.generate(batch, beam=beam)
        else:
            outputs = loaded.translate(batch, "en", "de", beam=beam, plain=True)
        return [(output.text, len(output.tokens)) for output in outputs]

    return _timed(run, texts, singly)


def convert(model, folder):
    from ctranslate2.converters import TransformersConverter

    if not folder.exists():
        TransformersConverter(model).convert(str(folder), quantization="int8")


@lru_cache(1)
def translator_of(folder, inter, intra):
    import ctranslate2

    return ctranslate2.Translator(str(folder), compute_type="int8", inter_threads=inter, intra_threads=intra)


@cache
def tokenizer_of(model):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    return Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))


def run_ctranslate2(model, texts, beam, singly=False, *, folder, inter, intra, batch):
    translator, tokenizer = translator_of(folder, inter, intra), tokenizer_of(model)

    def run(given):
        options = {"beam_size": beam, "max_batch_size": batch, "return_end_token": True}
        if summarises(model):  # the checkpoint's settings, which diji reads for itself
            options |= {"length_penalty": 2, "min_decoding_length": 55, "max_decoding_length": 141}
            options |= {"no_repeat_ngram_size": 3, "target_prefix": [["<s>"]] * len(given)}
        encoded = tokenizer.encode_batch(given if summarises(model) else [PREFIX + text for text in given])
        results = translator.translate_batch([encoding.tokens for encoding in encoded], **options)
        ids = [[tokenizer.token_to_id(token) for token in result.hypotheses[0]] for result in results]
        return list(zip(tokenizer.decode_batch(ids), map(len, ids), strict=True))

    return _timed(run, texts, singly)


@lru_cache(1)
def _transformers(model):
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    return AutoTokenizer.from_pretrained(model), AutoModelForSeq2SeqLM.from_pretrained(model)


def run_transformers(model, texts, beam):
    """The texts, one input at a time, under diji's length limit."""
    tokenizer, reference = _transformers(model)
    outputs = []
    for text in texts:
        inputs = tokenizer(text if summarises(model) else PREFIX + text, return_tensors="pt")
        limit = {} if summarises(model) else {"max_new_tokens": 3 * inputs.input_ids.shape[1] + 16}
        ids = reference.generate(**inputs, num_beams=beam, early_stopping=beam > 1, **limit)
        outputs.append(tokenizer.decode(ids[0], skip_special_tokens=True))
    return outputs


def _pairs(model, sources, targets):
    checkpoint = loaded_diji(model).checkpoint
    framing, prefix = checkpoint.prompts.plain, "" if summarises(model) else PREFIX
    encoded = zip(*map(checkpoint.tokenizer.encode, ([prefix + text for text in sources], targets)), strict=True)
    start = [checkpoint.start_token, *framing.before]
    return [([*framing.before, *source, *framing.after], start + target) for source, target in encoded]


def logit_error(model, sources, targets):
    """float32 against transformers: the largest difference over the largest logit."""
    import torch

    errors = []
    for source, target in _pairs(model, sources, targets):
        source, target = torch.tensor([source]), torch.tensor([target])
        with torch.no_grad():
            expected = _transformers(model)[1](input_ids=source, decoder_input_ids=target).logits
            errors.append(
                ((loaded_diji(model).module(source, target) - expected).abs().max() / expected.abs().max()).item()
            )
    return max(errors)


def log_probabilities(model, sources, targets, precision, file):
    """Teacher-forced, written to `file` so that one float32 pass serves every instruction set."""
    import torch

    pairs = _pairs(model, sources, targets)
    engine = loaded_diji(model, precision, 1 if precision == "int8" else None).engine
    logits = engine.score([source for source, _ in pairs], [target for _, target in pairs])
    torch.save(torch.cat([torch.from_numpy(rows) for rows in logits]).log_softmax(-1), file)


def divergence(exact_file, approximate_file):
    """The sum of KL(exact ‖ approximate) over tokens, and their number."""
    import torch

    exact, approximate = (torch.load(file, mmap=True) for file in (exact_file, approximate_file))
    return torch.nn.functional.kl_div(approximate, exact, reduction="sum", log_target=True).item(), len(exact)


def can_run(instruction_set):
    from llvmlite.binding import get_host_cpu_features

    wanted = INSTRUCTION_SETS[instruction_set].get("NUMBA_CPU_FEATURES", "")
    return all(get_host_cpu_features().get(feature[1:]) for feature in wanted.split(",") if feature)


def keep_one_core_busy():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    while True:
        pass
