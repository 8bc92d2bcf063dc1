import random

import pytest
import sentencepiece
from hypothesis import example, given, settings
from hypothesis import strategies as st

from diji import DijiError
from diji.text.subwords import END, RESERVED, START, UNKNOWN, SubwordTokenizer, common_characters, train_subwords

AWKWARD = [" ", "  ", "\t", "\n", "\r", "\0", "▁", "▅", "</s>", "<unk>", "<pad>", "<0x41>", "🎉", "\ufffd", "\ufeff"]
ORDINARY = ["A dog runs on the beach.", "Ein Hund läuft am Strand.", "一只狗在海滩上跑。", "Tom有2只狗。"]
SENTENCES = [*ORDINARY, *(f"a{text}{text}b {text}" for text in AWKWARD)] * 3

texts = st.lists(st.sampled_from([*AWKWARD, "dog", "狗"]) | st.text(max_size=3)).map("".join)


@pytest.fixture(scope="module")
def model():
    return train_subwords(SENTENCES, 500, threads=1)


@pytest.fixture(scope="module", params=[SENTENCES, ORDINARY, []], ids=["awkward", "ordinary", "nothing"])
def tokenizer(request):
    return SubwordTokenizer(train_subwords(request.param, 500, threads=1))


@settings(max_examples=200)
@given(st.lists(texts, max_size=3))
@example(["", "▁", "▁ a", " ▁", "a▁▁b", *AWKWARD])
def test_any_text_comes_back_exactly_and_spells_no_special_token(tokenizer, batch):
    encoded = tokenizer.encode(batch)
    assert [tokenizer.decode([START, UNKNOWN, *ids, END]) for ids in encoded] == batch
    assert all(number > START for ids in encoded for number in ids)


def test_ordinary_text_has_the_ids_of_plain_sentencepiece(model):
    tokenizer = SubwordTokenizer(model)
    assert tokenizer.encode(ORDINARY) == sentencepiece.SentencePieceProcessor(model_proto=model).encode(ORDINARY)
    assert [tokenizer.id_of(token) for token in ("</s>", "<unk>", "<pad>", "?!")] == [END, UNKNOWN, START, None]
    assert RESERVED < len(tokenizer) == len(tokenizer.vocabulary()) <= 500


@given(st.data())
def test_any_ids_decode_as_in_plain_sentencepiece(model, data):
    tokenizer = SubwordTokenizer(model)
    ids = data.draw(st.lists(st.integers(START + 1, len(tokenizer) - 1) | st.just(tokenizer.id_of("▁")), max_size=4))
    assert tokenizer.decode(ids) == tokenizer.model.decode(ids)


def test_many_texts_have_the_ids_that_each_has_alone(tokenizer):
    assert tokenizer.encode(SENTENCES) == [tokenizer.encode([text])[0] for text in SENTENCES]


def test_training_is_silent_and_repeatable(model, capfd):
    assert train_subwords(SENTENCES, 500, threads=1) == model
    assert SubwordTokenizer(train_subwords(SENTENCES, 500, threads=2)).pieces == SubwordTokenizer(model).pieces
    assert capfd.readouterr() == ("", "")


def test_more_characters_than_fit_leave_room_for_merges():
    choose = random.Random(0).choices
    characters = [chr(0x4E00 + number) for number in range(2000)]
    sentences = ["我们" + "".join(choose(characters, k=20)) for _ in range(500)]
    tokenizer = SubwordTokenizer(train_subwords(sentences, 600, threads=1))
    assert len(tokenizer) == 600
    assert tokenizer.id_of("▁我们")
    assert [tokenizer.decode(ids) for ids in tokenizer.encode(sentences)] == sentences


def test_a_vocabulary_too_small_for_the_bytes_is_refused():
    assert len(SubwordTokenizer(train_subwords(SENTENCES, RESERVED + 1, threads=1))) == RESERVED + 1
    with pytest.raises(DijiError, match="at least 260"):
        train_subwords(SENTENCES, RESERVED, threads=1)


def test_a_character_seen_once_is_not_common():
    assert common_characters(["abb", "狗狗狗"]) == "狗b"


def test_halves_spell_their_piece(model):
    tokenizer = SubwordTokenizer(model)
    halves, pieces = tokenizer.halves(), tokenizer.pieces
    assert halves.shape == (len(tokenizer), 2)
    assert (halves[:RESERVED] == -1).all()
    for (left, right), piece in zip(halves[RESERVED:], pieces[RESERVED:], strict=True):
        assert left == right == -1 if len(piece) == 1 else pieces[left] + pieces[right] == piece


def test_halves_are_the_merge_that_was_made_and_not_just_any_cut():
    tokenizer = SubwordTokenizer(train_subwords(["bc"] * 9 + ["abc"] * 5 + ["xab"] * 2, 500, threads=1))
    assert [tokenizer.pieces[half] for half in tokenizer.halves()[tokenizer.ids["▁abc"]]] in (
        ["▁a", "bc"],
        ["▁", "abc"],
    )
