"""Each feature that wide.py times: its input, its three interfaces, and what it is held against."""

import html
import itertools
import json
import re
import shutil
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import language_sides
import sides
import wide_sides as on
from language import GPT2, MINI, SMOL, SPLITS, SST2, news
from run import CORES, T5

from diji.storage import cache_folder
from diji.text.lines import read_lines

FOLDER = cache_folder("benchmark")
ANCESTORS = ("lstm", "bahdanau", "gnmt", "convs2s")
SHAPE = "--set", "d_model=128", "--set", "batch_tokens=1500", "--set", "validations=1"
INPUT = "INPUT"
"""In a command, stands for the file that holds the items."""


@dataclass
class Peer:
    name: str
    side: Callable
    settings: list[dict]
    """The fastest is used."""
    model: str | None = None


@dataclass
class Job:
    name: str
    model: str
    items: list[str]
    python: Callable | None
    command: Callable[[list[str]], list | None]
    """The arguments for these items, or None if the command does not take so many."""
    request: Callable[[list[str]], tuple[str, dict]] | None = None
    peer: Peer | None = None
    write: Callable[[list[str]], str] = "\n".join
    suffix: str = "txt"
    serving: tuple = ()
    fewest: int = 1


def trained(data, name, afresh=False):
    """`name` is a preset for Multi30k, or zh-en for Tatoeba."""
    folder, corpus = FOLDER / f"run-{name}", [data / "multi30k/train.en", data / "multi30k/train.de", "--preset", name]
    if name == "zh-en":
        corpus = [data / "tatoeba/cmn.txt", "--from", "zh", "--to", "en", "--preset", "t5"]
    if afresh:
        shutil.rmtree(folder, ignore_errors=True)
        shutil.rmtree(converted_folder(folder), ignore_errors=True)
    if not (folder / "summary.json").exists():
        sides.command("-m", "diji", "train", *corpus, "--out", folder, "--steps", 300, *SHAPE)
    return str(folder)


def converted_folder(model):
    return FOLDER / str(model).removeprefix(f"{FOLDER}/").replace("/", "--").replace("run-", "converted-")


def ctranslate2(side, model, batches, **settings):
    if not (folder := converted_folder(model)).exists():
        with sides.Process() as converter:
            converter(on.convert_run if model.startswith(str(FOLDER)) else sides.convert, model, folder)
    tried = [{"inter": CORES, "intra": 1, "batch": batch} for batch in batches]
    tried.append({"inter": 1, "intra": CORES, "batch": batches[-1]})
    return Peer("CTranslate2", partial(side, folder=folder, **settings), tried)


def translation(name, model, items, source, target, peer, glossary=None):
    option = ("--glossary", glossary) if glossary else ()
    return Job(
        name,
        model,
        items,
        partial(on.calls, method="translate", source=source, target=target, glossary=glossary),
        lambda _: ["translate", model, "-i", INPUT, "--from", source, "--to", target, *option],
        lambda items: ("/translate", {"q": "\n".join(items), "source": source, "target": target}),
        peer,
        serving=option,
    )


def caption_pairs(data):
    """With no source twice, since diji would translate it once."""
    sides = (read_lines(data / f"multi30k/train.{end}") for end in ("en", "de"))
    return [f"{source}\t{' '.join(target.split())}" for source, target in dict(zip(*sides, strict=True)).items()]


def captions(data, count, side=0):
    return [pair.split("\t")[side] for pair in caption_pairs(data)[:count]]


def pretrained(data):
    lines = news(data)[1000:1600]
    paragraphs = [" ".join(lines[start : start + 10]) for start in range(0, 300, 10)]
    prefix, flan = "translate English to French: ", "google/flan-t5-small"
    peer = ctranslate2(on.ctranslate2_translates, T5, (8, 16, 32), prefix=prefix, language="en")
    yield translation("t5-small, English-French, 30 paragraphs", T5, paragraphs, "en", "fr", peer)
    peer = ctranslate2(on.ctranslate2_translates, flan, (8, 16, 32), prefix="translate German to English: ")
    yield translation("flan-t5-small, German-English, 200 lines", flan, news(data, "de")[:200], "de", "en", peer)


def own(data):
    model, batches = trained(data, "t5"), (32, 64, 128)
    peer = ctranslate2(on.ctranslate2_translates, model, batches)
    yield translation("diji's own, English-German, 5,000 captions", model, captions(data, 5000), "en", "de", peer)
    pairs = caption_pairs(data)[:5000]
    peer = replace(ctranslate2(on.ctranslate2_evaluates, model, batches), name="CTranslate2 and sacreBLEU")
    command = ["evaluate", model, INPUT]
    yield Job("the same, evaluated", model, pairs, on.evaluates, lambda _: command, peer=peer, suffix="tsv")
    model, rows = trained(data, "zh-en"), list(read_lines(data / "tatoeba/cmn.txt"))
    chinese = list(dict.fromkeys(row.split("\t")[1] for row in rows))[::4][:5000]
    peer = ctranslate2(on.ctranslate2_translates, model, batches)
    yield translation("diji's own, Chinese-English, 5,000 lines", model, chinese, "zh", "en", peer)
    python, command = partial(on.calls, method="translate", plain=True), ["translate", model, "-i", INPUT, "--plain"]
    yield Job("the same, as bare search", model, chinese, python, lambda _: command, peer=peer)


def ancestors(data):
    peer = Peer("diji's own Transformer", partial(on.calls, method="translate"), [{}], trained(data, "t5"))
    for name in ANCESTORS:
        yield translation(f"{name}, 2,000 captions", trained(data, name), captions(data, 2000), "en", "de", peer)


def _stressed(line, before, after):
    return re.sub(r"\b[a-z]{5,}\b(?!;)", rf"{before}\g<0>{after}", line, count=1)


def as_html(lines):
    return "".join(f"<p>{_stressed(html.escape(line, False), '<b>', '</b>')}</p>\n" for line in lines)


def as_markdown(lines):
    return "".join(f"{_stressed(line, '[', '](https://example.org)')}\n\n" for line in lines)


def as_srt(lines):
    starts = (f"00:{number // 60:02}:{number % 60:02}" for number in itertools.count())
    cues = enumerate(zip(starts, lines, strict=False), 1)
    return "".join(f"{number}\n{start},000 --> {start},900\n{line}\n\n" for number, (start, line) in cues)


def as_po(lines):
    return "".join(f'msgctxt "{number}"\nmsgid {json.dumps(line)}\nmsgstr ""\n\n' for number, line in enumerate(lines))


def documents(data):
    lines, direction = captions(data, 600), {"source": "en", "target": "de"}
    bare = Peer("bare search", partial(on.calls, method="translate", plain=True, **direction), [{}])
    terms = {"man": "Mann", "woman": "Frau", "dog": "Hund", "street": "Straße", "shirt": "Hemd", "girl": "Mädchen"}
    unused = Counter(re.findall(r"\b[A-Z][a-z]{3,}", " ".join(news(data))))
    terms |= {name: name for name, _ in unused.most_common(1000) if name.lower() not in terms}
    (glossary := FOLDER / "terms.tsv").write_text("".join(f"{term}\t{word}\n" for term, word in terms.items()))
    yield translation("t5-small, 600 captions, a glossary of 1,000 terms", T5, lines, "en", "de", bare, glossary)
    for kind, suffix, write in [
        ("html", "html", as_html),
        ("markdown", "md", as_markdown),
        ("srt", "srt", as_srt),
        ("po", "po", as_po),
    ]:
        python = partial(on.translates_document, write=write, format=kind, **direction)
        job = translation(f"the same captions as `.{suffix}`", T5, lines, "en", "de", bare)
        request = (lambda items: ("/translate", {"q": as_html(items), "format": "html"} | direction), None)
        yield replace(job, python=python, request=request[kind != "html"], write=write, suffix=suffix)


def language(data):
    lines, limit = news(data), {"max_new_tokens": on.NEW_TOKENS, "temperature": 0}
    options, body = ("--max-new-tokens", on.NEW_TOKENS, "--temperature", 0), {"max_tokens": on.NEW_TOKENS}
    yield Job(
        "GPT-2, 30 prompts, 32 tokens each",
        GPT2,
        [line[:80].strip() for line in lines[:30]],
        partial(on.calls, method="generate", **limit),
        lambda items: None if items[1:] else ["generate", GPT2, *items, *options],
        lambda items: ("/v1/completions", {"model": GPT2, "prompt": items} | body),
        ctranslate2(on.ctranslate2_generates, GPT2, (15, 30)),
    )
    yield Job(
        "GPT-2, perplexity of 400 lines",
        GPT2,
        lines[:400],
        on.measures_likelihood,
        lambda _: ["evaluate", GPT2, INPUT],
        peer=ctranslate2(on.ctranslate2_scores, GPT2, (1,)),
    )
    yield Job(
        "SmolLM2-135M, a chat's reply of 32 tokens",
        SMOL,
        [question := "Tell me a long story about a river."],
        on.chats,
        lambda _: None,
        lambda _: ("/v1/chat/completions", {"model": SMOL, "messages": [{"role": "user", "content": question}]} | body),
    )


def encoders(data):
    with sides.Process() as converter:
        files = converter(language_sides.write_onnx, FOLDER)
    tried = [split | {"file": file, "batch": batch} for file in files for split in SPLITS for batch in (8, 32)]
    yield Job(
        "all-MiniLM-L6-v2, 2,000 German lines",
        MINI,
        [*news(data, "de"), *captions(data, 3, side=1)],
        partial(on.calls, method="embed"),
        lambda _: ["embed", MINI, "-i", INPUT, "-o", f"{INPUT}.npy"],
        lambda items: ("/v1/embeddings", {"model": MINI, "input": items, "encoding_format": "base64"}),
        Peer("ONNX Runtime", language_sides.onnx_embeds, tried),
    )
    base = "distilbert/distilbert-base-uncased"  # the same stack, without the head that CTranslate2 cannot convert
    yield Job(
        "DistilBERT, classifying 500 lines",
        SST2,
        news(data)[:500],
        partial(on.calls, method="classify"),
        lambda _: ["classify", SST2, "-i", INPUT],
        peer=replace(ctranslate2(on.ctranslate2_encodes, base, (8, 32)), model=base),
    )
    bert, text = "google-bert/bert-base-multilingual-cased", "巴黎是法国的首[MASK]。"
    python, peer = partial(on.calls_each, method="fill"), ctranslate2(on.ctranslate2_encodes, bert, (1,))
    yield Job("multilingual BERT, a mask in Chinese", bert, [text], python, lambda _: ["fill", bert, text], peer=peer)


def preparation(data):
    pairs = caption_pairs(data)[:25_000]
    pairs = [pair.replace("\t", f" {copy}\t") + f" {copy}" for copy in range(10) for pair in pairs]
    (valid := FOLDER / "valid.tsv").write_text("A dog.\tEin Hund.\n")
    command = ["train", INPUT, "--valid", valid, "--out", f"{INPUT}.run", "--steps", 1, *SHAPE]
    peer = Peer("SentencePiece alone", on.sentencepiece_prepares, [{"threads": 1}, {"threads": CORES}])
    job = Job("preparing 250,000 pairs", "", pairs, on.prepares, lambda _: command, peer=peer, suffix="tsv")
    yield replace(job, fewest=100)


def insight(_):
    text, direction = "The house is wonderful.", ("--from", "en", "--to", "de")
    yield Job("explaining `base`", "base", [text], on.explains, lambda _: ["explain", "base"])
    command = ["inspect", T5, text, "-o", f"{INPUT}.html", *direction]
    yield Job("inspecting t5-small", T5, [text], on.inspects, lambda _: command)
    yield Job("exporting t5-small", T5, [text], on.exports, lambda _: ["export", T5, f"{INPUT}.exported"])


PARTS = {
    part.__name__: part for part in (pretrained, own, ancestors, documents, language, encoders, preparation, insight)
}
