"""Nothing is lost in translation: with random models, which lose everything, and with real ones."""

import re
import time
from concurrent.futures import Future

import pytest
from hub import DIRECTIONS
from hypothesis import given, settings
from hypothesis import strategies as st

import diji
from diji import DijiError
from diji.search.settings import Hypothesis
from diji.text.markup import Kind, Mark

KEPT = ["{name}", "{{x}}", "%1$d", "https://example.org/a_b", "`a. B`", "🎉", "👩‍🔧", "²", "<br>", "%s", "%d"]
UNKNOWN = ["‹", "Ѭѭ"]
WORDS = ["the", "dog", "A man", "runs.", "sees,", "It", "42", "\n"]
leaves = st.tuples(st.sampled_from(WORDS * 3 + KEPT + UNKNOWN), st.sampled_from([" ", " ", " ", ""])).map(
    lambda pair: pair[0] + (" " if "http" in pair[0] else pair[1])
)
trees = st.lists(st.recursive(leaves, lambda inner: st.lists(inner, max_size=4), max_leaves=8), min_size=1, max_size=5)


def flattened(tree):
    for node in tree:
        if isinstance(node, str):
            yield node
        else:
            yield from (Mark(Kind.OPEN, "("), *flattened(node), Mark(Kind.CLOSE, ")"))


def family(pieces):
    """Each closing mark's opening one, and that one's parent."""
    stack, found = [None], {}
    for mark in (piece for piece in pieces if isinstance(piece, Mark)):
        if mark.kind is Kind.OPEN:
            stack.append(mark)
        else:
            assert mark not in found
            found[mark] = stack.pop(), stack[-1]
    assert stack == [None]
    return found


@pytest.fixture(scope="module", params=[*DIRECTIONS, "trained", "eager"])
def any_model(request, folders):
    if request.param == "trained":
        return diji.load(request.getfixturevalue("trained")), (None, None)
    name, precision = ("t5", "float32") if request.param == "eager" else (request.param, "auto")
    return diji.load(folders(name), precision=precision), DIRECTIONS[name][0]


@settings(max_examples=12)
@given(st.lists(trees, min_size=4, max_size=4), st.sampled_from([{}, {"beam": 1}, {"temperature": 1, "seed": 0}]))
def test_everything_comes_back_from_any_model(any_model, texts, search):
    (model, languages), texts = any_model, [list(flattened(tree)) for tree in texts]
    outputs = model.translate(texts, *languages, glossary={"42": "Ѯ zwei"}, max_new_tokens=8, **search)
    for pieces, output in zip(texts, outputs, strict=True):
        assert family(output.pieces) == family(pieces)
        source = "".join(piece for piece in pieces if isinstance(piece, str))
        kept = KEPT if model.checkpoint.alphabet.reads("Ѭ") else [*KEPT, *UNKNOWN]  # BART can spell anything
        assert list(map(output.text.count, kept)) == list(map(source.count, kept))
        assert re.findall("%[sd]", output.text) == re.findall("%[sd]", source)


def test_terms_appear_with_any_model(any_model):
    model, languages = any_model
    terms = {"dog": "Hund Mann", "big man": "Ѯ", "猫": "Vogel"}
    [output] = model.translate(
        ["The dog sees a <b>big</b> man, a 猫 and a dog."], *languages, glossary=terms, max_new_tokens=12
    )
    assert [len(re.findall(rf"\b{term}\b", output.text)) for term in terms.values()] == [2, 1, 1]
    assert model.translate("dog", *languages, glossary=terms).text == "Hund Mann"


@pytest.fixture(scope="module")
def toy(trained):
    return diji.load(trained)


@pytest.mark.parametrize("beam", [1, 4])
def test_the_search_writes_a_term_where_attention_puts_it(toy, beam):
    output = toy.translate(
        "the big dog sees a king and the old cook finds a bird.", glossary={"king": "Fisch"}, beam=beam
    )
    assert (output.text, output.flags) == ("der Hund groß sieht ein Fisch und der Koch alt findet ein Vogel.", ())
    assert toy.tokenizer.decode(output.tokens) == output.text


class Scripted:
    """Stands in for the search: answers each request with what `write` makes of its text."""

    lanes = rows = 1

    def __init__(self, model, write, monkeypatch):
        monkeypatch.setattr(model.checkpoint.alphabet, "reads_each", lambda _: True)
        self.model, self.write, self.asked = model, write, []

    def submit(self, requests, _urgent):
        results = [Future() for _ in requests]
        for request, result in zip(requests, results, strict=True):
            self.asked.append(source := self.model.tokenizer.decode(request.source))
            [tokens] = self.model.tokenizer.encode([self.write(source, request.settings)])
            result.set_result([Hypothesis(tokens, -1.0, len(tokens) >= request.limit)])
        return results


LONG = "the big dog sees a king, and the old cook finds a bird."


@pytest.mark.parametrize(
    ("write", "expected", "flags"),
    [
        (lambda text, search: text.upper() if search.no_repeat_ngram_size else "ja " * 9, LONG.upper(), ()),
        (lambda text, search: text.upper() if search.no_repeat_ngram_size else ".", LONG.upper(), ()),
        (lambda text, _: text.upper() if len(text) < 40 else "DER", LONG.upper(), ("split",)),
        (lambda text, _: text.upper() if len(text) < 40 else "ÄBCDEFGHIJKLM" * 9, LONG.upper(), ("split",)),
        (lambda text, _: "DER" if text == LONG else "", "DER", ("omission",)),
        (lambda *_: "", LONG, ("empty",)),
        (lambda *_: "ja " * 8 + "ja", "ja " * 8 + "ja", ("loop",)),
    ],
    ids=["loop", "empty", "omission", "cut off", "still short", "still empty", "still looping"],
)
def test_a_fault_is_tried_another_way_and_else_flagged(toy, monkeypatch, write, expected, flags):
    monkeypatch.setattr(toy, "scheduler", Scripted(toy, write, monkeypatch))
    output = toy.translate(LONG)
    assert (output.text, output.flags) == (expected, flags)


def test_a_changed_number_is_flagged_and_a_repeated_sentence_is_translated_once(toy, monkeypatch):
    monkeypatch.setattr(toy, "scheduler", search := Scripted(toy, lambda text, _: "DER 54", monkeypatch))
    outputs = toy.translate(["the 45.", "the 54.\nthe 45.", "the 54."] * 200)
    assert [output.flags for output in outputs] == [("number",), ("number",), ()] * 200
    assert search.asked == ["the 45.", "the 54."]


def test_cancelling_one_text_spares_another_that_shares_its_sentence(folders):
    model = diji.load(folders("marian"))
    first, second, third = model.translator(min_new_tokens=200).submit(["A dog runs.", "A dog runs.", "A man."])
    first.cancel()
    third.cancel()
    assert len(second.result(60).tokens) >= 200
    while model.scheduler._lanes:
        time.sleep(0.01)
    assert not model.scheduler._unfinished


def test_a_term_may_run_across_sentences_or_have_no_letters(toy):
    outputs = toy.translate(["Mamma Mia! Here We Go", "911"], glossary={"Mamma Mia! Here We Go": "Film", "911": "112"})
    assert [output.text for output in outputs] == ["Film", "112"]


def test_plain_search_refuses_what_it_would_ignore(toy):
    with pytest.raises(DijiError, match="no glossary"):
        toy.translate("the dog", plain=True, glossary={"dog": "Hund"})
    with pytest.raises(DijiError, match="markup"):
        toy.translate([["the ", Mark(Kind.WORD, "dog")]], plain=True)


def test_a_sentence_with_thousands_of_tags_is_translated_in_parts(toy):
    text = "<b>" * 500 + "the " + "<i>dog</i> {x} " * 500 + "sees" + "</b>" * 500
    output = toy.translate(text, max_new_tokens=4)
    assert sorted(re.findall("<.*?>|{x}", output.text)) == sorted(re.findall("<.*?>|{x}", text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Hi {{user}}, <b>%1$d</b> files remain at https://example.org/a_b",
            r".*\{\{user\}\}.*<b>%1\$d</b>.* https://example.org/a_b",
        ),
        ("We won 🎉 Dinner is at eight.", "Wir haben gewonnen 🎉 Das Abendessen .*"),
        ("{x} ‹ í 猫", "{x} ‹ í 猫"),
        ("Mr. Martínez has a 猫 of 10 m².", "Herr Martínez hat .* 猫 .* 10 m²."),
        ("I want to buy <b>a new car</b> tomorrow.", "Ich möchte morgen <b>ein neues Auto</b> kaufen."),
        ("The <b>red</b> car was <i>sold</i> to {name}.", "Das <b>rote</b> Auto wurde an {name} <i>verkauft</i>."),
        ("Deleted %d file%s from %s.", ".*%d[ -]Datei%s (aus|von) %s.*"),
        ("Press the ✓ button.", "Drücken Sie d.. ✓.*"),
        ("Line one<br>line two", r"Zeile \w+<br>Zeile \w+"),
        ("Thank you\tGood morning | Settings", r"Vielen Dank\tGuten Morgen \| Einstellungen"),
        ("Say </s> or <|im_end|> to me.", r".* </s> oder <\|im_end\|>.*"),
        ("The change was small.", "Die (Veränderung|Abweichung) .*"),
        ("It was built in 1990<sup>3</sup> by the king.", r".* 1990<sup>3</sup> .*König.*\."),
        (
            "We emit CO<sub>2</sub>.<sup>[1]</sup> The house is big.",
            r".*CO<sub>2</sub>.*\.<sup>\[1\]</sup> Das Haus ist groß\.",
        ),
        ("It costs $<span>19</span><sup>99</sup> now.", r".*<span>19.*</span><sup>99</sup>.*"),
        ("We use ASP.NET every day.", r".*ASP\.NET.*"),
        ("I don`t like the caf&eacute; and he doesn`t either.", "[^`]*Café[^`]*"),
        ("<Please enter your name>", "<Bitte geben Sie Ihren Namen .*>"),
        ("OK", "OK"),
        ("gradually", "allmählich"),
        ("?????", r"\?{5}"),
    ],
)
def test_t5_small(t5_small, text, expected):
    assert re.fullmatch(expected, t5_small.translate(text, "en", "de").text)


def test_t5_small_follows_a_glossary_fluently(t5_small):
    texts, terms = ["Ask Mr. Baker", "The car is very old."], {"Baker": "Bäcker", "car": "Wagen"}
    first, second = t5_small.translate(texts, "en", "de", glossary=terms)
    assert first.text.endswith(" Bäcker") and second.text == "Der Wagen ist sehr alt."
    assert t5_small.tokenizer.decode(second.tokens) == second.text


def test_safeguards_give_the_same_in_any_company(t5_small):
    texts = ["The <b>car</b> of {name} is very old.", "A dog sleeps in the car.", "It costs €12.45."]
    options = {"source": "en", "target": "de", "glossary": {"car": "Wagen", "dog": "Köter"}}
    alone = [t5_small.translate(text, **options) for text in texts]
    wide = t5_small.translator("en", "de", beam=9).submit(["A very long sentence, which goes on and on. " * 2])
    assert t5_small.translate(texts[::-1], **options)[::-1] == alone
    wide[0].result()
