import gzip
import json
import os
import random
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from diji import DijiError
from diji.text.columns import Wanted
from diji.text.corpus import Pair
from diji.training.data import alignment, files
from diji.training.data import survey as surveying
from diji.training.data.findings import Finding, Kind
from diji.training.data.survey import survey
from diji.training.data.tokens import TokenPairs, tokenised_pairs, write_tokens

ANY = Wanted()


def corpus(count, seed=0, letters="mnopqrstuvwxyzäö", ratio=1.15):
    """Distinct pairs whose lengths agree about as well as in real translations."""
    chance = random.Random(seed)

    def sentence(alphabet, length):
        return "".join(chance.choices(alphabet, k=max(4, round(length)))) + "."

    lengths = [chance.lognormvariate(4, 0.35) for _ in range(count)]
    return [(sentence("abcdefgh", size), sentence(letters, size * ratio * chance.gauss(1, 0.12))) for size in lengths]


def chinese(count, seed=0):
    return corpus(count, seed, "我们你他的是在有不了人这中大来上", 0.3)


def aligned(folder, pairs, names="train.en train.de", encodings=("utf-8", "utf-8")):
    paths = [folder / name for name in names.split()]
    for side, path in enumerate(paths):
        content = "".join(pair[side] + "\n" for pair in pairs).encode(encodings[side])
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return paths


def surveyed(folder, pairs, valid=(), wanted=ANY, **options):
    valid_paths = aligned(folder, valid, "valid.en valid.de") if valid else []
    return survey(aligned(folder, pairs), valid_paths, wanted, "utf-8", **options)


def reported(result):
    return {finding.kind: finding.lines.tolist() for finding in result.findings}


def texts(pairs):
    return [pair[1:] for pair in pairs]


def shifted(pairs, start, stop, shift):
    sources, targets = map(list, zip(*pairs, strict=True))
    targets[start:stop] = np.roll(targets[start:stop], shift).tolist()
    return list(zip(sources, targets, strict=True))


def test_a_clean_corpus_is_kept_whole(tmp_path):
    pairs, valid = corpus(3000), corpus(5, seed=1)
    result = surveyed(tmp_path, pairs, [*valid, (" ", "blank")])
    assert (result.source, result.target, result.pairs, result.findings) == ("en", "de", 3000, [])
    assert texts(result.kept()) == texts(result.kept()) == pairs
    assert texts(result.valid) == valid and not result.held_out
    assert result.characters == tuple(sum(map(len, side)) for side in zip(*pairs, strict=True))
    assert result.sample == [text for pair in pairs for text in pair]
    assert pairs[result.example.line - 1] == result.example[1:]


def test_each_fault_is_reported_once_with_its_lines(tmp_path):
    pairs, valid = corpus(200), [("A dog runs.", "Ein Hund läuft."), ("It rains!", "Es regnet!")]
    faults = {
        3: ("", "Leer."),
        4: (" ", "\t"),
        5: ("", "Leer."),
        20: (f" {pairs[0][0]}", pairs[0][1]),
        30: ("long " * 900, "lang " * 900),
        40: (pairs[39][0], "Ja."),
        50: ("a DOG  runs", "Ein Köter rennt."),
        60: ("A hound runs.", "„Ein Hund la\u0308uft“"),
    }
    result = surveyed(tmp_path, [faults.get(line, pair) for line, pair in enumerate(pairs, 1)], valid)
    assert reported(result) == {
        Kind.EMPTY: [3, 4, 5],
        Kind.DUPLICATE: [20],
        Kind.OVER_LONG: [30],
        Kind.MISALIGNED: [40],
        Kind.OVERLAP: [50, 60],
    }
    assert [pair.line for pair in result.kept()] == [line for line in range(1, 201) if line not in faults]


def test_a_finding_shows_its_longest_ranges():
    lines = np.r_[1:20:2, 1001:2071]
    assert Finding(Kind.MISALIGNED, lines, "dropped").describe() == (
        "1,080 probably misaligned pairs (lines 1, 3, 5, 7, 1001-2070 and 6 more): dropped"
    )
    assert Finding(Kind.EMPTY, np.array([7]), "dropped").describe() == "1 empty pair (line 7): dropped"


@pytest.mark.parametrize("make", [corpus, chinese])
@pytest.mark.parametrize(("start", "stop", "shift"), [(500, 570, 1), (100, 170, -3), (600, 1000, 1), (0, 90, 2)])
def test_a_shifted_run_is_found_with_its_place(make, start, stop, shift, tmp_path, monkeypatch):
    monkeypatch.setattr(alignment, "_BLOCK", 530)
    lines = set(reported(surveyed(tmp_path, shifted(make(1000), start, stop, shift)))[Kind.MISALIGNED])
    assert set(range(start + 10, stop - 10)) <= lines <= set(range(start - 15, stop + 15))


def test_good_pairs_between_two_long_runs_are_kept(tmp_path):
    pairs = shifted(shifted(corpus(2000), 100, 600, 1), 700, 1200, 1)
    assert not set(reported(surveyed(tmp_path, pairs))[Kind.MISALIGNED]) & set(range(620, 680))


def test_a_corpus_that_is_all_out_of_step_is_refused_unless_it_is_wanted(tmp_path):
    pairs = shifted(corpus(500), 0, 500, 1)
    with pytest.raises(DijiError, match=r"from about line \d, translations are 1 line below .*keep_misaligned"):
        surveyed(tmp_path, pairs)
    result = surveyed(tmp_path, pairs, corpus(2, seed=1), keep_misaligned=True)
    assert result.pairs == 500 and result.findings[0].describe().endswith("kept, as asked")


@pytest.mark.parametrize(
    "pairs",
    [
        sorted(chinese(3000), key=lambda pair: len(pair[0])),
        [*sorted(corpus(1500), key=lambda pair: len(pair[0])), *corpus(1500, seed=1)],
        [(f"number {number:04}", f"Nummer {number:04}") for number in range(3000)],
        corpus(30) * 100,
    ],
    ids=["sorted", "half sorted", "all one length", "repeated"],
)
def test_order_and_sameness_raise_no_false_alarm(pairs, tmp_path, caplog):
    assert Kind.MISALIGNED not in reported(surveyed(tmp_path, pairs))
    assert not caplog.text


def test_sides_that_have_nothing_in_common_get_a_warning(tmp_path, caplog):
    assert surveyed(tmp_path, shifted(corpus(1000), 0, 1000, 333)).pairs > 900
    assert "unrelated lengths" in caplog.text


@pytest.mark.parametrize(("count", "held"), [(12, 1), (24, 1), (1000, 50), (21_000, 1000)])
def test_pairs_are_held_out_from_all_over_the_corpus(count, held, tmp_path):
    result = surveyed(tmp_path, [(f"source {number}", f"target {number}") for number in range(count)])
    assert result.held_out and (len(result.valid), result.pairs) == (held, count - held)
    assert np.diff([0, *(pair.line for pair in result.valid), count]).max() <= 2 * count / held


@pytest.mark.parametrize("frequent", [0, 300, 1500])
def test_held_out_sentences_do_not_leak_or_take_much_with_them(frequent, tmp_path):
    pairs = corpus(1000)
    pairs += [(source.upper().replace(".", "!"), target[::-1]) for source, target in pairs]
    pairs += [(source[::-1], pairs[0][1]) for source, _ in corpus(frequent * 2, seed=1)]
    result = surveyed(tmp_path, pairs, keep_misaligned=True)
    assert len(result.valid) >= 50 and result.pairs >= 0.89 * len(pairs)
    training = {text.lower().strip(".!") for pair in result.kept() for text in pair[1:]}
    assert not training & {text.lower().strip(".!") for pair in result.valid for text in pair[1:]}
    assert {text.lower().strip(".!") for text in result.sample} == training


def test_every_process_makes_the_same_choices_and_imports_no_torch(tmp_path):
    paths = aligned(tmp_path, corpus(300) * 2)
    script = """if True:
        import pathlib, sys
        from diji.training.data import survey, tokens
        result = survey.survey([pathlib.Path(name) for name in sys.argv[1:]], [], survey.Wanted(), "utf-8")
        print(result.digest, [pair.line for pair in result.valid], {"torch", "numba"} & sys.modules.keys())"""
    printed = subprocess.check_output([sys.executable, "-c", script, *paths], text=True)
    result = survey(paths, [], ANY, "utf-8")
    assert printed == f"{result.digest} {[pair.line for pair in result.valid]} set()\n"


def test_the_digest_follows_the_pairs_and_not_their_files(tmp_path):
    pairs = chinese(40)
    (table := tmp_path / "pairs.tsv").write_text("".join(f"{a}\t{b} \r\n\n" for a, b in pairs), "utf-16")
    (records := tmp_path / "pairs.jsonl").write_text("\n".join(json.dumps({"en": a, "zh": b}) for a, b in pairs))
    legacy = aligned(tmp_path, [("", ""), *pairs], "a.src.gz a.tgt.gz", ("utf-8", "gbk"))
    same = [survey(paths, [], ANY, "utf-8") for paths in ([table], [records])] + [survey(legacy, [], ANY, "utf-8,gbk")]
    assert [(result.source, result.target) for result in same] == [(None, "zh"), ("en", "zh"), (None, "zh")]
    assert len({result.digest for result in same}) == 1
    others = [
        survey([table], [], Wanted("zh", "en"), "utf-8"),
        surveyed(tmp_path, pairs[::-1]),
        surveyed(tmp_path, pairs[:-2], pairs[-2:]),
        surveyed(tmp_path, pairs, chinese(2, seed=1)),
    ]
    assert len({result.digest for result in [*same, *others]}) == 1 + len(others)


def test_all_files_are_read_in_the_direction_asked_and_each_notice_comes_once(tmp_path, caplog):
    pairs, valid = corpus(20), corpus(3, seed=1)
    result = surveyed(tmp_path, pairs, valid, Wanted(source="German"))
    assert (result.source, result.target) == ("German", "en")
    assert texts([*result.kept(), *result.valid]) == [pair[::-1] for pair in pairs + valid]
    assert len(caplog.records) == 2


def test_validation_follows_the_languages_of_the_training_files(tmp_path):
    paths, backwards = aligned(tmp_path, corpus(20)), [("Ja.", "Yes.")]
    (table := tmp_path / "valid.csv").write_text("de,en\nJa.,Yes.\n")
    for valid in ([table], aligned(tmp_path, backwards, "dev.de dev.en")):
        assert texts(survey(paths, valid, ANY, "utf-8").valid) == [("Yes.", "Ja.")]


def test_japanese_is_not_called_chinese_and_chinese_on_the_wrong_side_is_refused(tmp_path):
    assert survey(aligned(tmp_path, corpus(20, 0, "私は日本のです"), "a b"), [], ANY, "utf-8").target is None
    with pytest.raises(DijiError, match=r"Chinese in .* is on the target side"):
        survey(aligned(tmp_path, chinese(20), "a b"), [], Wanted("zh", "en"), "utf-8")


@pytest.mark.parametrize(
    ("pairs", "valid", "message"),
    [
        ([], [], "too few pairs.*: 0, where 8 are needed;"),
        (corpus(3) * 9, [], "3, where 8 are needed .found 24 duplicate pairs"),
        (corpus(20), corpus(20), "20 pairs overlapping the validation set.*--valid"),
        (corpus(20), [("", "")], "no pairs in .*valid.en"),
    ],
    ids=["nothing", "duplicates", "validating on the training set", "blank validation"],
)
def test_too_little_is_refused_with_the_cause(pairs, valid, message, tmp_path):
    with pytest.raises(DijiError, match=message):
        surveyed(tmp_path, pairs, valid)


def test_what_cannot_be_read_twice_is_refused(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(DijiError, match=r"is a pipe.*save it to a file"):
        survey([pipe], [], ANY, "utf-8")
    result = surveyed(tmp_path, corpus(20))
    aligned(tmp_path, corpus(21))
    with pytest.raises(DijiError, match="changed while being read"):
        list(result.kept())


def test_memory_grows_only_by_the_index(tmp_path, monkeypatch):
    monkeypatch.setattr(surveying, "SAMPLE_PAIRS", 100)
    monkeypatch.setattr(alignment, "_BLOCK", 2000)
    monkeypatch.setattr(files, "BLOCK", 100)
    peaks = []
    for count in (20, 8000, 16_000):
        paths = aligned(tmp_path, [(f"{number} " * 30, f"{number}. " * 30) for number in range(count)])
        tracemalloc.start()
        result = survey(paths, [], ANY, "utf-8")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert len(result.sample) == 200
    assert peaks[2] - peaks[1] < 8000 * 120


class CodePoints:
    def __init__(self, offset=0):
        self.offset = offset

    def encode(self, texts):
        return [[ord(character) + self.offset for character in text] for text in texts]


@given(st.lists(st.tuples(*[st.text("ab猫🎉", max_size=6)] * 2), max_size=12), st.randoms())
def test_any_choice_of_pairs_comes_back_from_the_token_files(tmp_path_factory, rows, chance):
    folder, pairs = tmp_path_factory.mktemp("tokens"), [Pair(line, *row) for line, row in enumerate(rows, 1)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "BLOCK", 3)
        finding = write_tokens(tokenised_pairs(pairs, CodePoints(), ">", CodePoints(1)), folder, 5)
    kept = [pair for pair in pairs if len(pair.source) < 5 and 0 < len(pair.target) <= 5]
    assert (finding.lines.tolist() if finding else []) == [pair.line for pair in pairs if pair not in kept]

    stored = TokenPairs(folder)
    assert len(stored) == len(kept)
    assert stored.lengths.tolist() == [[1 + len(pair.source), len(pair.target)] for pair in kept]
    chosen = chance.choices(range(len(kept)), k=len(kept))
    sources, targets = stored.take(np.array(chosen, int))
    assert sources.dtype == targets.dtype == np.int64
    assert "".join(map(chr, sources)) == "".join(">" + kept[at].source for at in chosen)
    assert "".join(map(chr, targets - 1)) == "".join(kept[at].target for at in chosen)
