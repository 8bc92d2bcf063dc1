"""BERT, RoBERTa, XLM-R and DistilBERT against transformers, with each head."""

import json
import shutil

import hub
import numpy as np
import pytest
import stacks
import torch
from safetensors.torch import save_file

import diji
from diji import DijiError
from diji.engines.trial import cosine_distance

TEXTS = [*hub.ENGLISH[:4], "Two  spaces, 猫 and Ünknown", ""]


@pytest.mark.parametrize("name", stacks.ENCODERS)
def test_the_same_results_as_transformers(folders, tmp_path, name):
    model, (tokenizer, reference) = diji.load(folders(name), precision="float32"), stacks.reference(name, folders(name))
    inputs = tokenizer(TEXTS, padding=True, return_tensors="pt")
    with torch.no_grad():
        expected = reference(**inputs, output_hidden_states=True)
    real = inputs.attention_mask[..., None]
    vectors = (expected.hidden_states[-1] * real).sum(dim=1) / real.sum(dim=1)
    assert np.abs(model.embed(TEXTS) - vectors.numpy()).max() < 1e-4 * vectors.abs().max()
    fast = diji.load(folders(name), precision="int8")
    assert max(map(cosine_distance, fast.embed(TEXTS), vectors.numpy(), strict=True)) < 0.002

    for ours, tolerance in ((model, 1e-4), (fast, 0.05)):
        if name.endswith("classify"):
            for result, chances in zip(ours.classify(TEXTS), expected.logits.softmax(-1).tolist(), strict=True):
                assert result.probabilities == pytest.approx(
                    dict(zip(["bad", "fair", "good"], chances, strict=True)), abs=tolerance
                )
                assert result.probabilities[result.label] == max(result.probabilities.values())
        elif name.endswith("fill"):
            masked = tokenizer("A _ runs on the _.".replace("_", tokenizer.mask_token), return_tensors="pt").input_ids
            chances = reference(masked).logits[masked == tokenizer.mask_token_id].softmax(-1).detach()
            for candidates, row in zip(ours.fill("A [MASK] runs on the <mask>.", 3), chances, strict=True):
                assert [one.probability for one in candidates] == pytest.approx(
                    row.topk(3).values.tolist(), rel=5 * tolerance
                )
                assert [one.probability for one in candidates] == pytest.approx(
                    [row[one.token].item() for one in candidates], rel=5 * tolerance
                )

    diji.export(folders(name), tmp_path)
    assert stacks.reference(name, tmp_path)[1](**inputs)[0].equal(reference(**inputs)[0])


def test_filling_needs_a_mask_that_is_in_the_vocabulary(folders):
    model = diji.load(folders("bert-fill"), precision="float32")
    model.checkpoint.special_tokens["mask_token"] = "[NOT THERE]"
    with pytest.raises(diji.DijiError, match="no mask token"):
        model.fill("A [MASK] runs.")


def test_a_word_piece_vocabulary_needs_no_tokenizer_json(folders, tmp_path):
    shutil.copytree(folders("bert-fill"), tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("tokenizer.json"))
    model = diji.load(folders("bert-fill"), precision="float32")
    (tmp_path / "vocab.txt").write_text("\n".join(sorted(ids := model.tokenizer.vocabulary(), key=ids.get)))
    assert (diji.load(tmp_path, precision="float32").embed(TEXTS) == model.embed(TEXTS)).all()


def test_many_texts_on_lanes_give_what_each_gives_alone(folders):
    model, texts = diji.load(folders("bert-embed"), precision="int8", threads=2), TEXTS * 100
    assert (model.embed(texts) == np.stack([model.embed(text) for text in TEXTS] * 100)).all()
    assert model.embed([]).shape == (0, 64)


def test_a_text_is_never_cut_in_silence(folders, caplog):
    texts = ["A dog.", "dog " * 100, "OK"]
    assert [result.flags for result in diji.load(folders("bert-classify")).classify(texts)] == [(), ("cut",), ()]
    caplog.clear()
    diji.load(folders("bert-embed"), precision="float32").embed(texts)
    assert "text 2: the model reads only 66 tokens" in caplog.text
    with pytest.raises(DijiError, match="over the model's limit of 64"):
        diji.load(folders("roberta-fill"), precision="float32").fill(texts[1] + "<mask>")


@pytest.mark.parametrize(
    ("settings", "pool"),
    [
        (
            {"pooling_mode_cls_token": True, "pooling_mode_max_tokens": True},
            lambda rows: torch.cat([rows[0], rows.amax(0)]),
        ),
        ({"pooling_mode": "lasttoken"}, lambda rows: rows[-1]),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, lambda rows: rows.sum(0) / len(rows) ** 0.5),
    ],
)
def test_a_sentence_transformers_model_is_pooled_as_it_says(folders, tmp_path, settings, pool):
    tokenizer, reference = stacks.reference("bert-embed", folders("bert-embed"))
    hub.edited(folders("bert-embed"), tmp_path, architectures=["BertForMaskedLM"])  # as some say, with no such head
    pooled = pool(reference(**tokenizer(TEXTS[1], truncation=True, max_length=9, return_tensors="pt"))[0][0])
    dense = torch.nn.Linear(len(pooled), 5)
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense", "3_Normalize": "Normalize"}
    for file, content in {
        "modules.json": [
            {"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in kinds.items()
        ],
        "sentence_bert_config.json": {"max_seq_length": 9},
        "1_Pooling/config.json": settings,
        "2_Dense/config.json": {"activation_function": "torch.nn.modules.activation.Tanh"},
    }.items():
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(json.dumps(content))
    save_file(
        {f"linear.{name}": tensor for name, tensor in dense.state_dict().items()},
        tmp_path / "2_Dense/model.safetensors",
    )
    expected = torch.nn.functional.normalize(dense(pooled).tanh(), dim=0).detach()
    assert diji.load(tmp_path, precision="float32").embed(TEXTS[1]) == pytest.approx(expected.numpy(), abs=1e-5)


def test_labels_that_do_not_exclude_each_other(folders, tmp_path):
    folder = hub.edited(folders("bert-classify"), tmp_path, problem_type="multi_label_classification")
    tokenizer, reference = stacks.reference("bert-classify", folder)
    expected = reference(**tokenizer(TEXTS[0], return_tensors="pt")).logits[0].sigmoid().sort(descending=True).values
    assert list(diji.load(folder, precision="float32").classify(TEXTS[0]).probabilities.values()) == pytest.approx(
        expected.tolist(), abs=1e-5
    )


def test_accuracy_takes_names_or_numbers(folders):
    model = diji.load(folders("bert-classify"), precision="float32")
    names = [result.label for result in model.classify(TEXTS[:4])]
    numbers = [model.config.labels.index(name) for name in names]
    assert model.accuracy(TEXTS[:4], [name.upper() for name in names]).accuracy == 1
    assert model.accuracy(TEXTS[:4], [(numbers[0] + 1) % 3, *numbers[1:]]).accuracy == 0.75
    with pytest.raises(DijiError, match="no label 'fine'"):
        model.accuracy(TEXTS[:2], ["good", "fine"])


def test_a_head_that_diji_lacks_is_refused(folders, tmp_path):
    with pytest.raises(DijiError, match="BertForTokenClassification"):
        diji.load(hub.edited(folders("bert-classify"), tmp_path, architectures=["BertForTokenClassification"]))
