import gzip

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from diji import DijiError
from diji.text import lines
from diji.text.languages import english_name, find, identify
from diji.text.lines import read_lines, write_lines
from diji.text.sentences import halves, rejoin, sentences
from diji.text.words import units

LINES = ["Grüße, 猫", "", "a lone\rreturn and a\u2028separator", "  spaced  "]
TEXT = "\n".join(LINES)
prose = st.lists(
    st.sampled_from(["Dr.", "C", "It", "rained", ".", "!", " ", "  ", "\n", "\r", "。", "猫", '"', "🎉", ",", "\u00a0"])
).map("".join)


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        (TEXT + "\n").encode(),
        (TEXT + "\n").replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        ("\ufeff" + TEXT).encode("utf-16-be"),
    ],
)
@pytest.mark.parametrize("read_bytes", [1, 7, 1 << 16])
def test_files_as_people_save_them(content, read_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "READ_BYTES", read_bytes)
    (tmp_path / "in").write_bytes(content)
    (tmp_path / "in.GZ").write_bytes(gzip.compress(content))
    assert list(read_lines(tmp_path / "in")) == list(read_lines(tmp_path / "in.GZ")) == LINES


def test_a_legacy_encoding_is_read_once_it_is_named(tmp_path):
    (path := tmp_path / "in").write_bytes("OK\n你好\n".encode("gbk"))
    with pytest.raises(DijiError, match=r"line 2, is not utf-8 text.*--encoding"):
        list(read_lines(path))
    assert list(read_lines(path, "GBK")) == ["OK", "你好"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in", "no mark".encode("utf-16-le"), "NUL"),
        ("in", b"ok\n" + b"a" * (lines.MAX_LINE + 1), "line 2, is longer"),
        ("in.gz", gzip.compress(b"text" * 99)[:-9], "cannot read"),
    ],
    ids=["utf-16", "long", "truncated"],
)
def test_unreadable_files_name_the_cause(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DijiError, match=message):
        list(read_lines(tmp_path / name))


def test_a_failed_write_keeps_both_the_old_file_and_the_new_work(tmp_path):
    (path := tmp_path / "out").write_text("old\n")
    for attempt in ("first", "second"):
        with pytest.raises(KeyboardInterrupt), write_lines(path) as file:
            file.write(attempt)
            raise KeyboardInterrupt
    assert sorted(file.read_text() for file in tmp_path.iterdir()) == ["first", "old\n", "second"]
    with write_lines(path) as file:
        file.write("new\n")
    assert path.read_text() == "new\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Dr. Lee left. It rained.  We stayed.", ["Dr. Lee left.", "It rained.", "We stayed."]),
        ("It costs €12.45. Really?", ["It costs €12.45.", "Really?"]),
        ("下雨了。我们留下了！", ["下雨了。", "我们留下了！"]),
        ("Take vitamin C\u00a0! Then rest.", ["Take vitamin C\u00a0!", "Then rest."]),
        (
            "He is 5'11\" tall. It rained. She is 5'2\" tall.",
            ["He is 5'11\" tall.", "It rained.", "She is 5'2\" tall."],
        ),
        (
            '"Why?" he asked. "It rained. We stayed." So be it.',
            ['"Why?" he asked.', '"It rained.', 'We stayed."', "So be it."],
        ),
        ("他说：“下雨了。”“好。”", ["他说：“下雨了。”", "“好。”"]),
        ("I ❤️ New York. Press the ✓ button. 🎉", ["I ❤️ New York.", "Press the ✓ button."]),
        ("'I got bit! Help!' Tom Lee said. Go.", ["'I got bit!", "Help!' Tom Lee said.", "Go."]),
        (
            "Ask Sen. Lee at 5 a.m. Eastern, O.K., in the U.S. It works.",
            ["Ask Sen. Lee at 5 a.m. Eastern, O.K., in the U.S.", "It works."],
        ),
        ("Home | About us\tNews", ["Home", "About us", "News"]),
        (" A title\nand a line ", ["A title", "and a line"]),
    ],
)
def test_sentences(text, expected):
    assert [text[start:end] for start, end in sentences(text, "en")] == expected


@given(prose)
@settings(max_examples=300)
@example("Take vitamin C\u00a0. Then rest.")
def test_splitting_leaves_out_only_white_space_and_emoji(text):
    kept = "".join(text[start:end] for start, end in sentences(text, "en"))
    assert "".join(kept.replace("🎉", "").split()) == "".join(text.replace("🎉", "").split())


@pytest.mark.parametrize("sentence", ["他走了。", "Dr. Lee left early. "])
def test_a_long_text_splits_as_a_short_one_does(sentence):
    text = sentence * 3000
    assert [text[start:end] for start, end in sentences(text, "en")] == [sentence.strip()] * 3000


@pytest.mark.parametrize(
    ("label", "offered", "expected"),
    [
        ("Bengali", ["ben_Beng"], "ben_Beng"),
        ("Dari", ["pes_Arab", "prs_Arab"], "prs_Arab"),
        ("fa", ["prs_Arab", "pes_Arab"], "pes_Arab"),
        ("pt-BR", ["por", "pob"], "pob"),
        ("Brazilian Portuguese", ["pt", "pt_BR"], "pt_BR"),
        ("pt", ["pob", "por"], "por"),
        ("zh-TW", ["zh"], None),
        ("id", ["msa"], None),
    ],
)
def test_the_closest_label_is_found(label, offered, expected):
    assert find(label, offered) == expected


def test_a_model_reads_more_than_it_writes():
    assert [find(label, ["sh", "zho"], to_read=True) for label in ("hr", "zh-TW", "fr")] == ["sh", "zho", None]
    assert [english_name(label) for label in ("zh", "zh-TW")] == ["Chinese", "Traditional Chinese"]


@given(prose.map(str.strip).filter(lambda text: len(text) > 1))
def test_halves_are_shorter_and_lose_nothing(text):
    parts = [text[start:end] for start, end in halves(text, 0, len(text))]
    assert max(map(len, parts)) < len(text) and "".join("".join(parts).split()) == "".join(text.split())


def test_rejoining_keeps_spacing_and_adds_what_the_new_script_needs():
    assert rejoin("\ta.  b. ", [(1, 3), (5, 7)], ["X.", "Y."]) == "\tX.  Y. "
    assert rejoin("好。对。", [(0, 2), (2, 4)], ["Good.", "Right."]) == "Good. Right."
    assert rejoin("好。对。", [(0, 2), (2, 4)], ["良い。", "はい。"]) == "良い。はい。"
    assert rejoin("Yes. No. ", [(0, 4), (5, 8)], ["是。", "不。"]) == "是。不。 "


@given(st.text(st.characters(codec="ascii")))
def test_ascii_has_the_same_units_alone_as_beside_another_script(text):
    assert units(f"{text} x")[:-1] == units(f"{text} 猫")[:-1]


@given(st.text("aB1 ,'’\"“”%$€&/–—，、-.!?。猫", max_size=12), st.sampled_from(["en", "de", "zh", "el"]))
def test_the_shortcut_for_one_sentence_agrees_with_the_splitter(text, language):
    assert list(sentences(text, language)) == list(sentences(text + "\n", language))


def test_a_tag_names_a_script_only_where_nothing_implies_it():
    tags = {
        "deu_Latn": "de",
        "de_at": "de-AT",
        "zho_Hant": "zh-Hant",
        "zh_Hant_TW": "zh-TW",
        "zh-hans-tw": "zh-Hans-TW",
    }
    assert {label: identify(label).tag for label in tags} == tags
