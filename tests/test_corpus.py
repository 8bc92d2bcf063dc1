import csv
import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from diji import DijiError
from diji.text.columns import Wanted
from diji.text.corpus import open_corpus, read_pairs

PAIRS = [("Hello, you.", "Hallo, du."), ('"Go," he said; twice.', "„Geh“, sagte er."), ("Thanks!", "Danke!")]
ENGLISH_GERMAN = Wanted("en", "de")


def table(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def raw(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def memory(units, attribute="xml:lang"):
    variants = (
        "".join(f'<tuv {attribute}="{code}"><seg>{text}</seg></tuv>' for code, text in unit.items()) for unit in units
    )
    return f"<tmx><header/><body>{''.join(f'<tu>{unit}</tu>' for unit in variants)}</body></tmx>"


def read(folder, name, content, wanted=ENGLISH_GERMAN):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return [pair[1:] for pair in read_pairs([folder / name], wanted)]


FORMS = {
    "bare.tsv": raw(PAIRS),
    "spreadsheet.tsv": table([("Source", "Target"), *PAIRS], delimiter="\t"),
    "all quoted.TSV": table(PAIRS, delimiter="\t", quoting=csv.QUOTE_ALL),
    "unicode text.txt": raw([("English", "German"), *PAIRS]).encode("utf-16"),
    "numbered.tsv.gz": gzip.compress(raw((str(number), *pair) for number, pair in enumerate(PAIRS)).encode()),
    "reversed.csv": table([("id", "DE", "en_text"), *((7, german, english) for english, german in PAIRS)]),
    "titled.csv": table([("My pairs", ""), (), ("en-US", "deu"), PAIRS[0], ("", ""), *PAIRS[1:]], delimiter=";"),
    "macintosh.csv": table(PAIRS, lineterminator="\r"),
    "flat.jsonl": "".join(json.dumps({"id": 1, "src": a, "tgt": b}) + "\n\n" for a, b in PAIRS),
    "nested.jsonl": "".join(json.dumps({"translation": {"de": b, "en": a}}) + "\n" for a, b in PAIRS),
    "new.tmx": memory([{"en": "Alone."}, *({"de-DE": b, "fr": "Non.", "EN-GB": a} for a, b in PAIRS)]),
    "old.tmx": memory(({"en": a, "de": b} for a, b in PAIRS), "lang").encode("utf-16"),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_pairs(name, tmp_path):
    assert read(tmp_path, name, FORMS[name]) == PAIRS


cells = st.text('ab ,;"\t\n猫', max_size=6).map(lambda text: f"x{text}")


@given(st.lists(st.tuples(cells, cells), min_size=1), st.sampled_from(",;\t"))
def test_any_text_survives_a_quoted_csv_file(tmp_path_factory, pairs, separator):
    content = table([("en", "de"), *pairs], delimiter=separator, quoting=csv.QUOTE_ALL)
    assert read(tmp_path_factory.mktemp("csv"), "pairs.csv", content) == pairs


def test_scripts_settle_the_direction_and_an_attribution_is_passed_over(tmp_path, caplog):
    pairs = [("Hi.", "嗨。"), ("Run.", "跑。"), ("Wait!", "等等！"), ("Tom won.", "Tom赢了。")]
    content = raw((*pair, f"CC-BY 2.0 #{number}") for number, pair in enumerate(pairs))
    assert read(tmp_path, "cmn.txt", content, Wanted("en", "zh")) == pairs
    assert read(tmp_path, "cmn.txt", content, Wanted("zh", "en")) == [pair[::-1] for pair in pairs]
    assert not caplog.text


def test_a_direction_that_is_assumed_is_announced_and_can_be_set(tmp_path, caplog):
    read(tmp_path, "pairs.tsv", raw(PAIRS))
    assert "--columns 2,1 reverses" in caplog.text
    backwards = [pair[::-1] for pair in PAIRS]
    assert read(tmp_path, "pairs.tsv", raw(PAIRS), Wanted(columns="2,1")) == backwards
    assert read(tmp_path, "pairs.tsv", raw([("en", "de"), *PAIRS]), Wanted(columns="2,1")) == backwards
    assert read(tmp_path, "pairs.tsv", raw([("left", "right"), *PAIRS]), Wanted(columns="Right, left")) == backwards


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("empty.tsv", "\n\t\n", "is empty"),
        ("half.jsonl", r'{"en": "x", "de": "\ud83c"}', "line 1, holds .*ud83c"),
        ("plain.txt", "One, two.\nThree, four.\n", "has no columns"),
        ("three.tsv", raw((*pair, pair[0].upper()) for pair in PAIRS), "text in 3 columns.*--columns"),
        ("other.tsv", raw([("en", "fr"), *PAIRS]), "has the columns en, fr"),
        ("short.tsv", raw([*PAIRS, ("Alone.",)]), "line 4, should have 2 columns, not 1"),
        ("unquoted.csv", "en,de\nYes.,Ja.\nYes, sir.,Ja.\n", "line 3, should have 2 columns, not 3"),
        ("open.csv", 'en,de\nYes.,"Ja.\nNo.,Nein.\n', "not valid CSV"),
        ("keys.jsonl", '{"a": "x", "b": "y"}', "keys a, b.*--columns"),
        ("null.jsonl", '{"en": "x", "de": null}', "line 1, has no text under 'de'"),
        ("array.json", '[\n{"en": "x", "de": "y"}]', "line 1, is not a JSON object"),
        ("other.tmx", memory([{"en": "a", "fr": "b"}]), "it has en, fr"),
        ("cut.tmx", memory([{"en": "a", "de": "b"}])[:-9], "not valid TMX"),
    ],
    ids=lambda value: value[:12],
)
def test_what_is_ambiguous_or_broken_names_the_cause(name, content, message, tmp_path):
    with pytest.raises(DijiError, match=message):
        read(tmp_path, name, content)


def test_aligned_files_stay_aligned_or_are_refused_with_both_counts(tmp_path):
    for name, content in {"en": "a\rb\nc\n\n\n", "de": "x\u2028y\r\nz", "long": "1\n2\n3\n\n5\n"}.items():
        (tmp_path / name).write_bytes(content.encode())
    assert list(read_pairs([tmp_path / "en", tmp_path / "de"], Wanted())) == [(1, "a\rb", "x\u2028y"), (2, "c", "z")]
    with pytest.raises(DijiError, match=r"de has 2 lines but .*long has 5"):
        list(read_pairs([tmp_path / "de", tmp_path / "long"], Wanted()))


def test_a_first_row_whose_words_are_language_codes_is_no_header(tmp_path):
    pairs = [("It is", "Es ist"), *PAIRS]
    assert read(tmp_path, "pairs.tsv", raw(pairs), Wanted()) == pairs


@pytest.mark.parametrize(
    ("wanted", "languages"),
    [(Wanted(), ("en", "de")), (Wanted(source="de"), ("de", "en")), (Wanted(target="German"), ("en", "de"))],
)
def test_two_columns_named_after_languages_need_only_a_direction(wanted, languages, tmp_path):
    (path := tmp_path / "pairs.csv").write_text(table([("id", "English", "deu"), (1, "Yes.", "Ja.")]))
    columns, pairs = open_corpus([path], wanted, ["utf-8"])
    assert columns.languages == languages
    assert next(pairs).source == {"en": "Yes.", "de": "Ja."}[languages[0]]
    assert bool(columns.notice) == (wanted == Wanted())


@pytest.mark.parametrize(
    ("names", "languages"),
    [
        ("train.en train.de", ("en", "de")),
        ("train.EN.gz train.zh-TW.gz", ("en", "zh-tw")),
        ("en.txt de.txt", ("en", "de")),
        ("news.de-en.en news.de-en.de", ("en", "de")),
        ("english_train.txt german_train.txt", ("en", "de")),
        ("train.src train.tgt", (None, None)),
        ("train.in train.out", (None, None)),
        ("old.en new.en", (None, None)),
    ],
)
def test_file_names_tell_the_languages(names, languages, tmp_path):
    corpus = open_corpus([tmp_path / name for name in names.split()], Wanted(), ["utf-8"] * 2)
    assert corpus.columns.languages == languages


def test_each_file_may_have_its_own_encoding_and_the_direction_follows_the_names(tmp_path, caplog):
    paths = [tmp_path / "a.en", tmp_path / "a.zh"]
    paths[0].write_bytes("It’s raining.\n".encode())
    paths[1].write_bytes("下雨了。\n".encode("gbk"))
    assert list(read_pairs(paths, Wanted("zh", "en"), "utf-8,gbk")) == [(1, "下雨了。", "It’s raining.")]
    assert "a.zh is the source" in caplog.text
    with pytest.raises(DijiError, match=r"a.zh, line 1, is not utf-8 text.*--encoding utf-8,gbk"):
        list(read_pairs(paths, Wanted()))
    with pytest.raises(DijiError, match="3 names for 2 files"):
        read_pairs(paths, Wanted(), "gbk,gbk,gbk")
