"""Every family against transformers, and checkpoints as they really come."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import safetensors.torch
import torch
from hub import DIRECTIONS, ENGLISH, Reference, edited

import diji
from diji import DijiError
from diji.checkpoints.checkpoint import Checkpoint
from diji.engines.trial import mean_divergence
from diji.tasks.requests import encode

TEXTS = [*ENGLISH, "  Two  spaces, a tab\tand 猫 {x} ", "Ünknown ½ “quotes” …"]


@pytest.fixture(scope="module", params=DIRECTIONS)
def pair(request, folders):
    folder = folders(request.param)
    return diji.load(folder, precision="float32"), Reference(request.param, folder)


def logits_of(folder):
    return Checkpoint(folder).load_module()(torch.tensor([[5, 9, 20, 1]]), torch.tensor([[0, 7, 8]]))


def test_the_same_tokens(pair):
    model, reference = pair
    framing = model.checkpoint.prompts.for_translating(*reference.languages)
    assert encode(model.checkpoint, [framing] * len(TEXTS), TEXTS) == [reference.ids(text) for text in TEXTS]


def test_the_same_logits(pair):
    model, reference = pair
    source, target = torch.randint(4, 30, (2, 2, 300), generator=torch.Generator().manual_seed(0))
    real = torch.arange(300) < torch.tensor([[300], [40]])
    expected = reference.model(input_ids=source, attention_mask=real, decoder_input_ids=target).logits
    assert (model.module(source, target, real) - expected).abs().max() < 1e-4 * expected.abs().max()


@pytest.mark.parametrize("beam", [1, 4])
def test_the_same_text(pair, beam):
    model, reference = pair
    outputs = model.translate(TEXTS, *reference.languages, beam=beam, plain=True, max_new_tokens=20)
    for text, output in zip(TEXTS, outputs, strict=True):
        [expected], _ = reference.generate(text, num_beams=beam, max_new_tokens=20)
        assert output.tokens == expected
        assert output.text == reference.tokenizer.decode(expected, skip_special_tokens=True).replace("\n", " ").replace(
            "\r", " "
        )


def test_int8_stays_close(pair):
    model, reference = pair
    fast = diji.load(model.checkpoint.files.folder)
    sequences = [reference.ids(ENGLISH[1])], [list(range(4, 30))]
    assert fast.precision == "int8"
    assert mean_divergence(model.engine.score(*sequences)[0], fast.engine.score(*sequences)[0]) < 0.008


def test_text_that_spells_a_special_token_stays_text(pair):
    model, reference = pair
    text = "a</s> <pad> </s><s> <extra_id_0> deu_Latn __de__ <mask>"
    special = set(reference.tokenizer.all_special_ids) - {model.tokenizer.unknown}
    assert not special & set(model.tokenizer.encode([text])[0])


@pytest.mark.parametrize("name", ["t5", "flan", "marian"])
def test_sharded_and_pickled_weights(name, folders, tmp_path):
    reference = Reference(name, folders(name))
    for kind in ("sharded", "pickled"):
        shutil.copytree(folders(name), tmp_path / kind, ignore=shutil.ignore_patterns("model.safetensors"))
    reference.model.save_pretrained(tmp_path / "sharded", max_shard_size="60KB")
    torch.save(reference.model.state_dict(), tmp_path / "pickled/pytorch_model.bin")
    assert len(Checkpoint(tmp_path / "sharded").weight_files) > 2
    assert logits_of(tmp_path / "sharded").equal(logits_of(folders(name)))
    assert logits_of(tmp_path / "pickled").allclose(logits_of(folders(name)), atol=1e-5)
    module = Checkpoint(tmp_path / "pickled").load_module()
    assert (module.output.weight is module.encoder.embedding.weight) == (name != "flan")


@pytest.mark.parametrize("name", ["t5", "bart"])
def test_a_tokenizer_without_tokenizer_json(name, folders, tmp_path):
    older = shutil.copytree(folders(name), tmp_path / "older", ignore=shutil.ignore_patterns("tokenizer.json"))
    new, old = Checkpoint(folders(name)).tokenizer, Checkpoint(older).tokenizer
    assert old.encode(ENGLISH) == new.encode(ENGLISH)
    assert [old.decode(ids) for ids in old.encode(ENGLISH)] == ENGLISH


def test_stored_marian_positions_are_used(folders, tmp_path):
    reference = Reference("marian", folders("marian"))
    shutil.copytree(folders("marian"), tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("model.safetensors"))
    reference.model.model.decoder.embed_positions.weight.data *= 3
    torch.save(reference.model.state_dict(), tmp_path / "pytorch_model.bin")
    expected = reference.model(torch.tensor([[5, 9, 20, 1]]), decoder_input_ids=torch.tensor([[0, 7, 8]])).logits
    assert logits_of(tmp_path).allclose(expected, atol=1e-4)


@pytest.mark.parametrize("content", [b"", b"hello world", b"version https://git-lfs.github.com/spec/v1"])
def test_a_bin_file_that_is_no_checkpoint(content, folders, tmp_path):
    shutil.copytree(folders("t5"), tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("model.safetensors"))
    (tmp_path / "pytorch_model.bin").write_bytes(content)
    with pytest.raises(DijiError, match="download it again"):
        diji.load(tmp_path)


def test_a_t5_with_another_kind_of_tokenizer_is_refused(folders, tmp_path):
    shutil.copytree(folders("t5"), tmp_path, dirs_exist_ok=True)
    shutil.copy(folders("bart") / "tokenizer.json", tmp_path)
    with pytest.raises(DijiError, match="BPE tokenizer"):
        diji.load(tmp_path)


def test_a_prefix_replaces_the_language_prompt(folders):
    model, prefix = diji.load(folders("t5")), "translate German to English: "
    assert model.translate("Hund", "de", "en", prefix=prefix, beam=1, plain=True, max_new_tokens=9) == model.generate(
        prefix + "Hund", max_new_tokens=9
    )


def test_pickled_code_does_not_run(folders, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = shutil.copytree(folders("t5"), tmp_path / "model", ignore=shutil.ignore_patterns("model.safetensors"))
    torch.save({"shared.weight": Payload()}, folder / "pytorch_model.bin")
    with pytest.raises(DijiError, match="runs no code"):
        diji.load(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "file", "changes", "named"),
    [
        ("t5", "config.json", {"model_type": "pegasus"}, "pegasus"),
        ("t5", "config.json", {"dense_act_fn": "mish"}, "mish"),
        ("t5", "config.json", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("t5", "config.json", {"d_ff": 71}, "wi.weight.*do not match"),
        ("t5", "config.json", {"num_layers": 1}, "no place for, encoder.block.1"),
        ("t5", "config.json", {"d_model": "wide"}, "configuration|d_model"),
        ("bart", "config.json", {"activation_function": "tanh"}, "activation_function uses 'tanh'"),
        ("bart", "config.json", {"normalize_before": True}, "normalize_before"),
        ("bart", "config.json", {"tie_word_embeddings": False}, "lm_head.weight.*missing"),
        ("bart", "generation_config.json", {"num_beam_groups": 2}, "num_beam_groups"),
        ("bart", "generation_config.json", {"eos_token_id": 9999}, "token 9999"),
    ],
)
def test_what_diji_lacks_is_refused_by_name(name, file, changes, named, folders, tmp_path):
    with pytest.raises(DijiError, match=named):
        diji.load(edited(folders(name), tmp_path, file, **changes))


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_truncated_file_gives_a_clear_error(file, folders, tmp_path):
    shutil.copytree(folders("t5"), tmp_path, dirs_exist_ok=True)
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes()[:300])
    with pytest.raises(DijiError, match="download it again"):
        diji.load(tmp_path)


def test_generation_settings_in_an_old_config(folders, tmp_path):
    folder = edited(folders("bart"), tmp_path, num_beams=3, max_length=20, min_length=5, length_penalty=2.0)
    (folder / "generation_config.json").unlink()
    defaults = Checkpoint(folder).search_defaults
    assert (defaults["beam"], defaults["min_new_tokens"], defaults["length_penalty"]) == (3, 4, 2.0)
    assert "max_new_tokens" not in defaults


@pytest.mark.parametrize(
    ("name", "source", "target", "message"),
    [
        ("t5", "en", "zh", "knows only en to de, en to fr; facebook/m2m100_418M can"),
        ("t5", "de", "en", "from de to en"),
        ("t5", None, None, "choose with --from and --to"),
        ("flan", "en", "xx", "'xx' is not a language"),
        ("flan", None, "de", "both languages"),
        ("marian", "fr", "de", "reads only en"),
        ("marian", "en", "yue", "writes only de; facebook/nllb-200-distilled-600M can"),
        ("marian-multilingual", "en", None, "choose one with --to"),
        ("marian-multilingual", "en", "de", "writes only cmn_Hans"),
        ("m2m100", "en", "bo", "no tag for bo; facebook/nllb"),
        ("nllb", "en", "klingon", "check the language codes"),
        ("bart", "en", "de", "takes no languages"),
    ],
)
def test_a_language_that_cannot_be_asked_for_is_refused(name, source, target, message, folders):
    with pytest.raises(DijiError, match=message):
        diji.load(folders(name), precision="float32").translate("Hello.", source, target)


@pytest.mark.parametrize(
    ("label", "tag"),
    {
        "DE": "deu_Latn",
        "German": "deu_Latn",
        "pt-BR": "por_Latn",
        "zh-TW": "zho_Hant",
        "zh_Hans": "zho_Hans",
        "ar": "arb_Arab",
        "no": "nob_Latn",
        "ja": "jpn_Jpan",
        "ko": "kor_Hang",
        "ace_arab": "ace_Arab",
        "fa": "pes_Arab",
        "sr": "srp_Cyrl",
        "yue": "yue_Hant",
        "tl": "tgl_Latn",
    }.items(),
)
def test_languages_as_people_type_them(label, tag, folders):
    checkpoint = Checkpoint(folders("nllb"))
    assert checkpoint.prompts.for_translating("en", label).forced == (checkpoint.tokenizer.id_of(tag),)


def test_a_typed_marian_tag_applies_to_every_sentence(folders):
    model, text = diji.load(folders("marian-multilingual")), "It rained. Where is the station?"
    typed = model.translate([f">>fra<< {text}", f">>spa<<{text}"], max_new_tokens=9)
    assert typed == [model.translate(text, target=target, max_new_tokens=9) for target in ("fr", "es")]


def test_activations_beyond_float16_give_no_nan(folders, tmp_path):
    shutil.copytree(folders("t5"), tmp_path, dirs_exist_ok=True)
    tensors = safetensors.torch.load_file(folders("t5") / "model.safetensors")
    safetensors.torch.save_file(
        {key: value * (1e6 if ".wi." in key else 1) for key, value in tensors.items()}, tmp_path / "model.safetensors"
    )
    for precision in ("int8", "bfloat16", "float32"):
        assert -99 < diji.load(tmp_path, precision=precision).translate("It rained.", "en", "de").score <= 0


def test_a_warm_start_imports_neither_torch_nor_transformers(folders):
    expected = diji.load(folders("t5")).translate("It rained.", "en", "de").text
    script = f"""
import diji, json, sys
text = diji.load({str(folders("t5"))!r}).translate("It rained.", "en", "de").text
print(json.dumps([text, "torch" in sys.modules, "transformers" in sys.modules]))"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert json.loads(result.stdout) == [expected, False, False]
