"""What wide.py times. Each side takes a model and a list of texts, in a process of its own."""

import io
import itertools
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from pathlib import Path

from language_sides import generator_of
from sides import convert, loaded_diji, tokenizer_of, translator_of

import diji

NEW_TOKENS = 32


def timed(side, model, items, **settings):
    start = time.perf_counter()
    side(model, items, **settings)
    return time.perf_counter() - start


def calls(model, items, method, **options):
    return getattr(loaded_diji(model, "auto"), method)(items, **options)


def calls_each(model, items, method, **options):
    return [calls(model, item, method, **options) for item in items]


def chats(model, items):
    chat = loaded_diji(model, "auto").chat(max_new_tokens=NEW_TOKENS, temperature=0)
    return [list(chat.stream(item)) for item in items]


def translates_document(model, items, write, **options):
    return calls(model, write(items), "translate_document", **options)


def measures_likelihood(model, items):
    return calls(model, "\n".join(items), "likelihood")


def explains(model, _):
    return str(diji.explain(model))


def inspects(model, items):
    return diji.inspect(loaded_diji(model, "auto"), items[0], source="en", target="de").html()


def exports(model, _):
    with tempfile.TemporaryDirectory() as folder:
        diji.export(model, folder)


def evaluates(model, items):
    return loaded_diji(model, "auto").evaluate(*_columns(items))


def prepares(_, items):
    """All that comes before the first step of training."""
    from diji.text.columns import Wanted
    from diji.text.subwords import SubwordTokenizer, train_subwords
    from diji.training.data.survey import survey
    from diji.training.data.tokens import tokenised_pairs, write_tokens

    with tempfile.TemporaryDirectory() as folder:
        (table := Path(folder, "pairs.tsv")).write_text("\n".join(["en\tde", *items]))
        found = survey([table], [], Wanted("en", "de"), "utf-8")
        tokenizer = SubwordTokenizer(train_subwords(found.sample, 4000, threads=2))
        write_tokens(tokenised_pairs(found.kept(), tokenizer), Path(folder), 256)


def _columns(items):
    return zip(*(item.split("\t", 1) for item in items), strict=True)


def sentencepiece_prepares(_, items, threads):
    import sentencepiece

    texts, model = list(itertools.chain(*_columns(items))), io.BytesIO()
    options = {"model_type": "bpe", "vocab_size": 4000, "hard_vocab_limit": False, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_writer=model, num_threads=threads, **options
    )
    sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).encode(texts, num_threads=threads)


@cache
def _spelling(model):
    """Functions from texts to pieces and back."""
    if not Path(model).is_dir():
        own = tokenizer_of(model)
        return (
            lambda texts: [encoding.tokens for encoding in own.encode_batch(texts)],
            lambda outputs: own.decode_batch([list(map(own.token_to_id, pieces)) for pieces in outputs]),
        )
    import sentencepiece

    own = sentencepiece.SentencePieceProcessor(f"{model}/tokenizer.model")
    return lambda texts: [[*pieces, "</s>"] for pieces in own.encode(texts, out_type=str)], own.decode


def ctranslate2_translates(model, items, *, folder, inter, intra, batch, prefix="", language=None):
    """With `language`, each item is first cut into sentences."""
    if language:
        import sentencex

        items = [sentence.strip() for item in items for sentence in sentencex.segment(language, item)]
    encode, decode = _spelling(model)
    sources = encode([prefix + item for item in items])
    limit = 3 * max(map(len, sources)) + 16
    results = translator_of(folder, inter, intra).translate_batch(
        sources, beam_size=4, max_batch_size=batch, max_decoding_length=limit
    )
    return decode([result.hypotheses[0] for result in results])


def ctranslate2_evaluates(model, items, **settings):
    import sacrebleu

    sources, references = _columns(items)
    texts = ctranslate2_translates(model, sources, **settings)
    return sacrebleu.corpus_bleu(texts, [references]), sacrebleu.corpus_chrf(texts, [references])


def ctranslate2_generates(model, items, *, folder, inter, intra, batch):
    encode, decode = _spelling(model)
    options = {"max_length": NEW_TOKENS, "max_batch_size": batch, "include_prompt_in_result": False}
    return decode(
        [one.sequences[0] for one in generator_of(folder, inter, intra).generate_batch(encode(items), **options)]
    )


def ctranslate2_scores(model, items, *, folder, inter, intra, batch):
    [tokens] = _spelling(model)[0](["\n".join(items)])
    windows = [tokens[start : start + 1024] for start in range(0, len(tokens) - 1, 1023)]
    return generator_of(folder, inter, intra).score_batch(windows, max_batch_size=batch, max_input_length=0)


@lru_cache(1)
def _encoder(folder, inter, intra):
    import ctranslate2

    return ctranslate2.Encoder(str(folder), compute_type="int8", inter_threads=inter, intra_threads=intra)


def ctranslate2_encodes(model, items, *, folder, inter, intra, batch):
    """Without the model's head, which it lacks."""
    ids = sorted((encoding.ids for encoding in tokenizer_of(model).encode_batch_fast(items)), key=len)
    batches = [ids[start : start + batch] for start in range(0, len(ids), batch)]
    with ThreadPoolExecutor(inter) as pool:
        return list(pool.map(_encoder(folder, inter, intra).forward_batch, batches))


def convert_run(model, folder):
    with tempfile.TemporaryDirectory() as exported:
        diji.export(model, exported)
        convert(exported, folder)
