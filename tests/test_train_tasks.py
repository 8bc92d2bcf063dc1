"""Training language models and encoders: what they learn, and what transformers makes of their exports."""

import json

import pytest
import stacks
import torch
import toy
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st
from tiny import relative_error

import diji
from diji import DijiError
from diji.checkpoints.chat import ChatTemplate
from diji.checkpoints.checkpoint import Checkpoint
from diji.tasks.likelihood import IGNORED, replies
from diji.text.columns import Wanted
from diji.text.corpus import read_pairs
from diji.text.documents import read_documents, tokens_of

TINY = {"d_model": 32, "heads": 2, "batch_tokens": 256, "validations": 1, "dropout": 0}
SENTENCES = [source for source, _ in toy.pairs(1200)]


def trained(data, task, steps, layers, settings=(), **options):
    settings = TINY | layers | dict(settings)
    return diji.train(data, data.parent / "run", task=task, steps=steps, settings=settings, threads=1, **options)


def best(model):
    return json.loads((model.checkpoint.files.folder / "summary.json").read_text())["best"]["scores"]


def assert_exports(model, auto_class, kind, text="the big 猫 sees a man."):
    diji.export(model.checkpoint.files.folder, folder := model.checkpoint.files.folder.with_name("exported"))
    exported, report = auto_class.from_pretrained(folder, output_loading_info=True)
    assert exported.config.model_type == kind
    assert not any(report.values()), report
    tokens, framing = (
        hf.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt").input_ids,
        model.checkpoint.prompts.plain,
    )
    assert tokens[0].tolist() == [*framing.before, *model.tokenizer.encode([text])[0], *framing.after]
    for ours in (model.module, Checkpoint(folder).load_module()):
        expected = ours(**{"target" if ours.decoder else "source": tokens}).detach()
        assert (
            relative_error(exported(tokens).logits.detach(), expected[:, 0] if model.config.labels else expected) < 1e-4
        )
    return folder


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(SENTENCES) + "\n")
    return tmp_path / "text.txt"


@pytest.fixture
def chats(tmp_path):
    def turn(word):
        return [{"role": "user", "content": f"say {word}"}, {"role": "assistant", "content": toy.NOUNS[word]}]

    words = list(toy.NOUNS)
    records = [{"messages": turn(a) + turn(b) + turn(c)} for c in words for b in words for a in words]
    (tmp_path / "chats.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return tmp_path / "chats.jsonl"


@pytest.fixture
def labelled(tmp_path):
    rows = [f"{sentence}\t{'royal' if 'king' in sentence else 'common'}\n" for sentence in SENTENCES]
    (tmp_path / "labelled.tsv").write_text("".join(["sentence\tlabel\n", *rows]))
    return tmp_path / "labelled.tsv"


@pytest.mark.parametrize(("preset", "tokenizer", "kind"), [(None, "character", "llama"), ("gpt", "subword", "gpt2")])
def test_a_language_model_learns_a_text(text, preset, tokenizer, kind):
    model = trained(
        text, "generate", 200, {"decoder_layers": 1}, {"tokenizer": tokenizer, "max_tokens": 32}, preset=preset
    )
    assert best(model)["validation_loss"] < (0.4 if tokenizer == "character" else 1.1)
    assert model.generate("the big dog", max_new_tokens=12).text.split()[0] in toy.VERBS
    odd = " a\t猫🎉</s>\n\n"
    assert model.tokenizer.decode(model.tokenizer.encode([odd])[0]) == odd
    assert_exports(model, hf.AutoModelForCausalLM, kind)


def test_validation_loss_is_that_of_evaluate(text, tmp_path):
    (valid := tmp_path / "valid.txt").write_text("\r\n".join(source for source, _ in toy.pairs(50, seed=1)))
    model = trained(text, "generate", 8, {"decoder_layers": 1}, valid=valid)
    assert best(model)["validation_loss"] == model.likelihood(read_documents([valid])).loss


def test_a_model_learns_to_chat(chats):
    model = trained(chats, "generate", 250, {"decoder_layers": 2})
    chat = model.chat()
    assert [chat.reply(f"say {word}").text for word in ("king", "dog")] == ["König", "Hund"]
    assert best(model)["validation_loss"] < 0.1  # the questions are random, so this cannot be counting them
    tokenizer = hf.AutoTokenizer.from_pretrained(assert_exports(model, hf.AutoModelForCausalLM, "llama"))
    assert tokenizer.apply_chat_template(
        chat.messages, add_generation_prompt=True, return_dict=False
    ) == chat.template.encode(chat.messages)


@pytest.mark.parametrize("forgetful", [False, True])
def test_only_replies_are_labelled_each_after_the_prompt_that_a_chat_gives(folders, forgetful):
    template = Checkpoint(folders("qwen2")).chat_template
    if forgetful:  # as some templates write earlier messages differently from the last
        source = stacks.TEMPLATE.replace(
            "message['content']", "message['content'] if loop.last else message['content'][:3]"
        )
        template = ChatTemplate(source, template.tokenizer, template.special_tokens, "forgetful")
    texts = ["Where?", "On the beach.", "Why?", "It rained."]
    messages = [{"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, texts, strict=True)]
    examples = list(replies(template, messages, [1]))
    labels = [label for example in examples for label in example.labels if label != IGNORED]
    assert (len(examples), labels.count(1), labels[-1]) == (1 + forgetful, 2, 1)
    assert template.tokenizer.decode(labels) == "On the beach.It rained."
    for tokens, labels in examples:
        assert all(label in (IGNORED, following) for label, following in zip(labels, tokens[1:], strict=False))


def test_an_encoder_learns_to_fill_masks(text):
    model = trained(
        text, "fill", 500, {"encoder_layers": 1}, {"max_tokens": 14, "positions": "learned", "batch_tokens": 512}
    )
    assert model.fill("the big dog sees [MASK] man.")[0][0].text == "a"
    assert_exports(model, hf.AutoModelForMaskedLM, "bert")


def test_a_label_that_only_one_text_has_is_pointed_out(labelled, caplog):
    labelled.write_text(labelled.read_text() + "Total\t1200\n")
    trained(labelled, "classify", 1, {"encoder_layers": 1})
    assert "'1200' (line 1202)" in caplog.text


def test_an_encoder_learns_to_classify(labelled):
    model = trained(labelled, "classify", 150, {"encoder_layers": 1}, {"learning_rate": 0.005})
    assert best(model)["accuracy"] > 0.95
    assert [result.label for result in model.classify(["the old king sees a dog.", "the old man sees a dog."])] == [
        "royal",
        "common",
    ]
    assert_exports(model, hf.AutoModelForSequenceClassification, "bert")


@pytest.mark.parametrize(
    ("name", "task", "data", "rank"),
    [
        ("gpt2", "generate", "chats", 0),
        ("glm4", "generate", "text", 4),
        ("qwen2", "generate", "chats", 4),
        ("roberta-fill", "fill", "text", 0),
        ("distilbert-fill", "classify", "labelled", 4),
        ("bert-classify", "classify", "labelled", 0),
    ],
)
def test_fine_tuning_lowers_the_loss_and_exports(request, folders, tmp_path, name, task, data, rank):
    settings = {"lora_rank": rank, "validations": 1, "batch_tokens": 256, "learning_rate": 0.003, "dropout": 0}
    model = diji.train(
        request.getfixturevalue(data), tmp_path / "run", task=task, init=folders(name), steps=30, settings=settings
    )
    losses = [
        record["loss"]
        for line in (tmp_path / "run/metrics.jsonl").read_text().splitlines()
        if "loss" in (record := json.loads(line))
    ]
    assert torch.tensor(losses[-5:]).mean() < losses[0]
    assert model.config.labels == (("common", "royal") if task == "classify" else ())
    auto_class = stacks.CLASSES.get(task, hf.AutoModelForCausalLM)
    assert_exports(model, auto_class, (stacks.DECODERS | stacks.ENCODERS)[name][0], "the big dog sees a man.")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", "Reviews\n\nid\tLabel\tText\n1\t1\tA fine film.\n2\t0\tA dull one.\n"),
        ("a.csv", "text,emotion\nA fine film.,1\nA dull one.,0\n"),
        ("a.csv", "1;A fine film.\r\n0;A dull one.\r\n"),
        ("a.jsonl", '{"text": "A fine film.", "label": 1}\n\n{"text": "A dull one.", "label": 0}\n'),
    ],
)
def test_labelled_texts_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_text(content, newline="")
    pairs = read_pairs([tmp_path / name], Wanted(labelled=True))
    assert [pair[1:] for pair in pairs] == [("A fine film.", "1"), ("A dull one.", "0")]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ('{"messages": [{"role": "user", "content": "Hi"}]}', {}, "line 1, has no reply"),
        ('{"messages": [{"role": "human", "content": "Hi"}]}', {}, "another role"),
        ('{"messages": "Hi"}', {}, "must be a list"),
        ('{"prompt": "Hi"}', {}, "no text under 'text'"),
        ('{"text": "Hi"}', {}, "too little text"),
        ("", {"preset": "bert"}, "the preset bert cannot learn to generate"),
    ],
)
def test_mistaken_data_or_models_are_refused(tmp_path, content, options, message):
    (tmp_path / "data.jsonl").write_text(content)
    with pytest.raises(DijiError, match=message):
        diji.train(tmp_path / "data.jsonl", tmp_path / "run", task="generate", **options)


@given(st.lists(st.tuples(st.sampled_from(["word ", "猫", " ", "\n", "\n  ", "\r."]), st.integers(1, 400)), max_size=8))
def test_blocks_of_plain_text_are_small_and_lose_nothing(tmp_path_factory, runs):
    text, file = "".join(part * count for part, count in runs) + "\n", tmp_path_factory.getbasetemp() / "blocks.txt"
    file.write_bytes(text.encode())
    blocks = [document.content for document in read_documents([file])]
    assert "".join(blocks) == text
    assert max(map(len, blocks)) < 1300


@pytest.mark.parametrize("name", ["llama", "gpt2", "bert-fill"])
@pytest.mark.parametrize("separator", [" ", "\n"])
def test_blocks_give_the_tokens_of_the_whole_text(folders, tmp_path, name, separator):
    (file := tmp_path / "text.txt").write_text(text := separator.join(SENTENCES[:40]) + "\n")
    tokenizer, blocks = Checkpoint(folders(name)).tokenizer, list(read_documents([file]))
    assert len(blocks) > 3
    assert [token for tokens in tokens_of(blocks, tokenizer, [1]) for token in tokens] == tokenizer.encode([text])[0]
