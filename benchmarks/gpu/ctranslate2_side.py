"""CTranslate2's jobs. Its wheels load libcublas.so.12."""

import tempfile
from functools import partial

import ctranslate2
import workloads as work
from tokenizers import Tokenizer

BUDGETS = (4096, 16384)


def load(options, streams):
    converter = ctranslate2.converters.TransformersConverter(str(options.work / "t5"))
    folder = converter.convert(tempfile.mkdtemp(dir=options.work), force=True)
    precision = "float32" if work.tiny(options) else "bfloat16"
    translator = ctranslate2.Translator(folder, options.device, compute_type=precision, inter_threads=streams)
    return Tokenizer.from_file(str(options.work / "t5/tokenizer.json")), translator


def translate(tokenizer, translator, texts, lengths, batches, beam):
    sources, pending = [encoding.tokens for encoding in tokenizer.encode_batch(texts)], []
    for batch in batches:
        longest = max(lengths[index] for index in batch)
        settings = {"beam_size": beam, "min_decoding_length": longest, "max_decoding_length": longest}
        results = translator.translate_batch([sources[index] for index in batch], asynchronous=True, **settings)
        pending += zip(batch, results, strict=True)
    outputs = [result.result().hypotheses[0][: lengths[index]] for index, result in pending]
    for tokens in outputs:
        tokenizer.decoder.decode(tokens)
    return sum(map(len, outputs))


def bulk(options):
    """It drops finished sentences but cannot force each one's length, so its batches are sorted by output length."""
    loaded, test = load(options, streams=2), work.translation_test(options, work.NEWS)

    def run(texts, lengths, budget):
        return translate(*loaded, texts, lengths, work.sorted_batches(options, lengths, budget), beam=4)

    run(*work.translation_test(options, work.WARM_UP), max(BUDGETS))
    yield
    for budget in BUDGETS:
        yield {"setting": f"{budget} target tokens a batch"} | work.timed(partial(run, *test, budget), sum(test[1]))


def single(options):
    loaded, test = load(options, streams=1), work.translation_test(options, work.NEWS, work.SINGLE_STRIDE)

    def run(texts, lengths):
        pairs = zip(texts, lengths, strict=True)
        return sum(translate(*loaded, [text], [length], [[0]], beam=1) for text, length in pairs)

    run(*work.translation_test(options, work.WARM_UP, 10 * work.SINGLE_STRIDE))
    yield
    yield work.timed(partial(run, *test), sum(test[1]))
