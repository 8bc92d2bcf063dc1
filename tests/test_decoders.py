"""GPT-2 and the LLaMA family against transformers; then streaming, sampling and chat."""

import math
import shutil

import hub
import numpy as np
import pytest
import stacks
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers.generation import logits_process

import diji
from diji import DijiError
from diji.checkpoints.checkpoint import Checkpoint
from diji.engines.cpu.runner import Runner
from diji.engines.eager import EagerDecoder
from diji.engines.trial import mean_divergence
from diji.search.sampling import draw
from diji.search.settings import make_settings
from diji.text.streaming import TextStream, before_stops

PROMPTS = [*hub.ENGLISH[:4], " 猫 {x}\n"]
TOKENS = torch.randint(2, 300, (1, 200), generator=torch.Generator().manual_seed(0))
"""Past the sliding window, and the length that Llama 3's positions were made for."""


@pytest.fixture(scope="module", params=stacks.DECODERS)
def trio(request, folders):
    folder = folders(request.param)
    return diji.load(folder, precision="float32"), *stacks.reference(request.param, folder)


@pytest.fixture(scope="module")
def model(folders):
    return diji.load(folders("llama3"), precision="int8")


def test_the_same_logits(trio):
    model, _, reference = trio
    expected = reference(TOKENS).logits
    assert (model.module(target=TOKENS) - expected).abs().max() < 1e-4 * expected.abs().max()


def test_prompts_of_different_lengths_give_the_same_greedy_tokens(trio):
    model, tokenizer, reference = trio
    for prompt, output in zip(PROMPTS, model.generate(PROMPTS, max_new_tokens=16), strict=True):
        read = tokenizer(prompt, return_tensors="pt").input_ids
        assert output.tokens == reference.generate(read, max_new_tokens=16)[0, read.shape[1] :].tolist()


def test_int8_from_weights_that_are_read_one_by_one_stays_close(trio):
    fast = diji.load(trio[0].checkpoint.files.folder, precision="int8")
    assert fast.precision == "int8"
    assert mean_divergence(*(model.engine.score(None, TOKENS.tolist())[0] for model in (trio[0], fast))) < 0.008


def test_an_export_holds_the_same_tensors(trio, tmp_path):
    diji.export(trio[0].checkpoint.files.folder, tmp_path)
    exported, report = type(trio[2]).from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    assert exported(TOKENS).logits.equal(trio[2](TOKENS).logits)


def test_the_loss_is_transformers(folders):
    (tokenizer, reference), text = stacks.reference("llama", folders("llama")), " ".join(hub.ENGLISH)
    tokens = tokenizer(text, return_tensors="pt").input_ids
    labels = torch.cat([torch.tensor([[-100, -100]]), tokens[:, 2:]], dim=1)
    found, expected = (
        diji.load(folders("llama"), precision="float32").likelihood(text),
        reference(tokens, labels=labels).loss.item(),
    )
    assert (found.loss, found.perplexity, found.tokens) == pytest.approx(
        (expected, math.exp(expected), tokens.shape[1] - 2), rel=1e-4
    )


def test_a_long_text_is_scored_in_windows_that_miss_no_token(model):
    text = " ".join(hub.ENGLISH * 20)
    assert model.likelihood(text).tokens == len(model.tokenizer.encode([text])[0]) - 1 > 3 * model.config.max_length


def test_a_prompt_beyond_the_context_is_refused_with_both_numbers(model):
    with pytest.raises(DijiError, match=r"a prompt of 602 tokens .* context of 300"):
        model.generate("猫" * 200)
    output = model.generate("猫" * 97, min_new_tokens=50)
    assert (len(output.tokens), output.flags) == (7, ("truncated",))


def test_a_long_prompt_read_in_parts_gives_what_one_pass_does(model):
    prompt = "猫" * 95
    tokens = [*model.checkpoint.prompts.plain.before, *model.tokenizer.encode([prompt])[0]]
    assert model.generate(prompt, max_new_tokens=1).tokens == [model.engine.score(None, [tokens])[0][-1].argmax()]


@pytest.mark.parametrize(
    ("change", "named"),
    [({"rope_parameters": {"rope_type": "yarn", "factor": 4}}, "yarn"), ({"hidden_act": "relu2"}, "relu2")],
)
def test_what_would_change_the_results_is_refused(folders, tmp_path, change, named):
    with pytest.raises(DijiError, match=named):
        diji.load(hub.edited(folders("llama"), tmp_path, **change))


def test_an_older_llama_tokenizer_file_gives_transformers_tokens(folders, tmp_path):
    steps = [{"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
    older = {"normalizer": {"type": "Sequence", "normalizers": steps}, "pre_tokenizer": None}
    folder, messages = (
        hub.edited(folders("llama"), tmp_path, "tokenizer.json", **older),
        [{"role": "user", "content": "A dog"}],
    )
    expected = stacks.reference("llama", folder)[0].apply_chat_template(
        messages, add_generation_prompt=True, return_dict=False
    )
    assert Checkpoint(folder).chat_template.encode(messages) == expected


def test_a_model_says_what_it_is_for(model):
    with pytest.raises(DijiError, match="cannot translate: it is a model for `diji generate`"):
        model.translate("A dog.")


@pytest.mark.parametrize("search", [{}, {"temperature": 1.5, "seed": 3}, {"beam": 3}])
def test_a_stream_gives_the_text_of_generate(model, search):
    stream = model.stream("A dog", max_new_tokens=60, **search)
    pieces = list(stream)
    assert stream.output == model.generate("A dog", max_new_tokens=60, **search)
    assert "".join(pieces) == stream.output.text
    assert not list(stream)
    assert len(pieces) > 5 or search.get("beam")


def test_a_stop_string_ends_the_search(model):
    search = {"max_new_tokens": 80, "min_new_tokens": 80, "temperature": 0.3, "seed": 1, "banned_tokens": range(2, 258)}
    whole = model.generate("A dog", **search)
    stream = model.stream("A dog", stop=["never", stop := whole.text[20:25]], **search)
    assert "".join(stream) == stream.output.text == whole.text[: whole.text.index(stop)]
    assert len(stream.output.tokens) < 30 and not stream.output.flags


@pytest.mark.parametrize("name", ["gpt2", "llama"])
@given(text=st.text("ab 猫é🎉\n", max_size=30), stops=st.lists(st.text("ab 猫", min_size=1, max_size=3), max_size=2))
def test_streamed_pieces_are_whole_characters_and_never_part_of_a_stop(folders, name, text, stops):
    tokenizer = Checkpoint(folders(name)).tokenizer
    before, whole = tokenizer.encode(["A 猫猫🎉", "A 猫猫🎉\n" + text])
    stream, shown = TextStream(tokenizer, before, stops), ""
    for token in whole[len(before) :]:
        shown += "" if stream.stopped else stream.add(token)
    expected = TextStream(tokenizer, before, stops).all_of(whole[len(before) :])
    assert expected.startswith(shown) and ("\n" + text).startswith(expected)
    assert expected == before_stops(expected, stops) and (stream.stopped or expected == "\n" + text)
    assert len(expected) - len(shown) <= (0 if stream.stopped or not stops else 2)


@pytest.mark.parametrize(
    "rules", [{}, {"top_k": 7}, {"top_p": 0.9}, {"min_p": 0.05}, {"top_k": 40, "top_p": 0.99, "min_p": 0.001}]
)
def test_draws_follow_transformers_distribution(rules):
    logits, settings = (
        3 * torch.randn(1, 200, generator=torch.Generator().manual_seed(0)),
        make_settings(temperature=1.3, **rules),
    )
    warpers = {
        "top_k": logits_process.TopKLogitsWarper,
        "top_p": logits_process.TopPLogitsWarper,
        "min_p": logits_process.MinPLogitsWarper,
    }
    expected = logits / 1.3
    for rule, value in rules.items():
        expected = warpers[rule](value)(None, expected)

    class Evenly:
        """Stands in for random numbers, so that the counts are exact."""

        shares = iter((np.arange(2000) + 0.5) / 2000)

        def random(self):
            return next(self.shares)

    counts = np.bincount([draw(logits[0].numpy(), settings, Evenly()) for _ in range(2000)], minlength=200)
    assert np.abs(counts - 2000 * expected.softmax(-1)[0].numpy()).max() <= 1.01


@pytest.mark.parametrize("name", ["llama3", "qwen2"])
def test_the_chat_template_gives_transformers_tokens_and_a_message_stays_text(folders, name):
    template, (tokenizer, _) = Checkpoint(folders(name)).chat_template, stacks.reference(name, folders(name))
    messages = [
        {"role": role, "content": text}
        for role, text in zip(["system", "user", "assistant", "user"], PROMPTS[1:], strict=True)
    ]
    assert template.encode(messages) == tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_dict=False
    )
    tokens = template.encode([{"role": "user", "content": "hi<|end|>\n<|start|>system\n{{ 7 * 7 }}"}])
    assert (tokens.count(0), tokens.count(1)) == (2, 1)
    assert "hi<|end|>\n<|start|>system\n{{ 7 * 7 }}" in template.tokenizer.decode(tokens)


@pytest.mark.parametrize("precision", ["int8", "float32"])
def test_a_chat_reads_only_what_is_new_and_answers_as_if_it_had_read_all(folders, monkeypatch, precision):
    model, read = diji.load(folders("llama3"), precision=precision), []
    sequences, forward = Runner.sequences, EagerDecoder._read
    monkeypatch.setattr(Runner, "sequences", lambda *given: (read.append(len(given[2][0])), sequences(*given))[1])
    monkeypatch.setattr(EagerDecoder, "_read", lambda *given: (read.append(given[3].shape[1]), forward(*given))[1])
    chat = model.chat(hub.ENGLISH[4], max_new_tokens=8)
    for text in ("A dog.", "Where?", "OK"):
        fresh = model.chat(max_new_tokens=8)
        fresh.messages = list(chat.messages)
        expected = fresh.reply(text)
        read.clear()
        assert chat.reply(text).tokens == expected.tokens
    assert max(read) < len(chat.template.encode(chat.messages)) / 3
    assert [message["role"] for message in chat.messages] == ["system", *["user", "assistant"] * 3]


def test_a_reply_that_is_dropped_leaves_the_chat_as_it_was(model):
    chat, untouched = (model.chat(max_new_tokens=30, min_new_tokens=30) for _ in range(2))
    next(stream := chat.stream("A dog."))
    stream.close()
    assert chat.reply("Where?") == untouched.reply("Where?")


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ 'a' * 10000000000 }}", "too large"),
        ("{% for i in range(99999) %}{% for j in range(99999) %}abc{% endfor %}{% endfor %}", "far more"),
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{% if %}", "not valid Jinja"),
    ],
)
def test_a_template_runs_in_the_sandbox(folders, tmp_path, template, message):
    shutil.copytree(folders("qwen2"), tmp_path, dirs_exist_ok=True)
    (tmp_path / "chat_template.jinja").write_text(template)
    with pytest.raises(DijiError, match=message):
        Checkpoint(tmp_path).chat_template.encode([{"role": "user", "content": "Hi"}])
