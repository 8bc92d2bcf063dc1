"""t5-small's real weights. These are skipped where it cannot be downloaded."""

import pytest
from hub import ENGLISH
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import diji
from diji.engines.trial import mean_divergence

NAME, PREFIX = "google-t5/t5-small", "translate English to German: "


def test_it_translates_in_int8(t5_small):
    assert t5_small.precision == "int8"
    assert (
        t5_small.translate("The house is wonderful.  Thank you.", "en", "de").text
        == "Das Haus ist wunderbar.  Vielen Dank."
    )


@pytest.mark.parametrize("beam", [1, 4])
def test_float32_equals_transformers_and_int8_stays_close(t5_small, beam):
    exact, tokenizer = diji.load(NAME, precision="float32"), AutoTokenizer.from_pretrained(NAME)
    inputs = tokenizer([PREFIX + text for text in ENGLISH], padding=True, return_tensors="pt")
    expected = AutoModelForSeq2SeqLM.from_pretrained(NAME).generate(
        **inputs, num_beams=beam, early_stopping=beam > 1, max_length=99
    )
    outputs = exact.translate(ENGLISH, "en", "de", beam=beam, plain=True)
    assert [output.text for output in outputs] == tokenizer.batch_decode(expected, skip_special_tokens=True)
    sequences = [tokenizer(PREFIX + ENGLISH[4]).input_ids], [[0, *outputs[4].tokens]]
    assert mean_divergence(exact.engine.score(*sequences)[0], t5_small.engine.score(*sequences)[0]) < 0.004


def test_a_sentence_is_the_same_alone_and_among_others(t5_small):
    text = "It costs €12.45."
    assert t5_small.translate([*ENGLISH * 9, text, *ENGLISH], "en", "de")[54] == t5_small.translate(text, "en", "de")
