import gc
import itertools
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sacrebleu
from hub import ENGLISH, GERMAN, Reference

import diji
from diji import DijiError


@pytest.fixture(scope="module")
def model(folders):
    return diji.load(folders("marian"))


@pytest.fixture
def requests(model, monkeypatch):
    """Collects the first tries that reach the scheduler."""
    seen, submit = [], model.scheduler.submit
    monkeypatch.setattr(
        model.scheduler, "submit", lambda given, urgent: (seen.extend(given * (not urgent)), submit(given, urgent))[1]
    )
    return seen


def test_a_string_gives_one_result_and_a_list_gives_a_list(model):
    assert model.translate(ENGLISH) == [model.translate(text) for text in ENGLISH]
    assert model.translate([]) == model.generate([]) == []


def test_sentences_are_translated_alone_and_keep_their_spacing(model):
    a, b, c = (output.text for output in model.translate(["Dr. Lee left.", "It rained.", "We stayed."]))
    assert model.translate("  Dr. Lee left.   It rained.\n\nWe stayed. ").text == f"  {a}   {b}\n\n{c} "


def test_emoji_and_the_text_after_them_survive(model):
    a, b = (output.text for output in model.translate(["We won", "Dinner is at eight."]))
    assert model.translate("We won 🎉 Dinner is at eight.👩‍🔧❤️").text == f"{a} 🎉 {b}👩‍🔧❤️"


def test_a_line_without_letters_is_copied(model):
    lines = ["", "   ", "-", "…", "12.45 €", "🎉"]
    assert [output.text for output in model.translate(["a", *lines])][1:] == lines


def test_a_very_long_line_is_translated_whole(model, requests):
    words = [f"dog{index}" for index in range(3000)]
    outputs = model.translate(["OK", " ".join(words), "No"], max_new_tokens=2)
    assert ["split" in output.flags for output in outputs] == [False, True, False]
    assert " ".join(model.tokenizer.decode(request.source) for request in requests[1:-1]).split() == words


def test_no_split_keeps_a_line_whole_and_plain_refuses_what_does_not_fit(model, requests):
    model.translate("It rained. We stayed.", split=False)
    assert len(requests) == 1
    with pytest.raises(DijiError, match=r"line 2: an input of \d+ tokens is over the model's limit of 400"):
        model.translate(["OK", "dog " * 500], plain=True)
    with pytest.raises(DijiError, match="limit of 400"):
        model.generate("dog " * 500)


def test_what_is_lost_is_flagged(model):
    assert "truncated" in model.translate("A dog runs.", min_new_tokens=3, max_new_tokens=3).flags
    assert "unknown" in model.translate("A 猫 runs.", plain=True).flags


def test_settings_come_from_the_caller_then_the_checkpoint_then_diji(folders, model, requests):
    model.translate(["OK", "A dog runs on the beach all day."])
    assert [(request.settings.beam, request.limit) for request in requests] == [
        (4, 3 * len(r.source) + 16) for r in requests
    ]
    bart, reference = diji.load(folders("bart"), precision="float32"), Reference("bart", folders("bart"))
    assert [bart.generate(ENGLISH[1], max_new_tokens=30).tokens] == reference.generate(ENGLISH[1], max_new_tokens=30)[0]
    ours = bart.generate(ENGLISH[1], max_new_tokens=30, no_repeat_ngram_size=0)
    assert [ours.tokens] == reference.generate(ENGLISH[1], max_new_tokens=30, no_repeat_ngram_size=0)[0]


def test_no_translation_is_empty(model):
    assert all(len(output.tokens) > 1 for output in model.translate(ENGLISH, beam=12, length_penalty=0))


def test_an_endless_stream_is_read_only_a_little_ahead_and_stops_when_closed(model):
    counter = itertools.count()
    stream = model.translator(max_new_tokens=5).stream(f"A dog runs on beach {number}." for number in counter)
    assert len(list(itertools.islice(stream, 3000))) == 3000
    stream.close()
    assert next(counter) < 3000 + 3000 * model.engine.lanes
    for thread in threading.enumerate():
        if thread.name.startswith("diji"):
            thread.join(10)
            assert not thread.is_alive()


def test_a_half_read_stream_is_dropped_at_exit(model):
    script = f"""
import atexit
atexit.register(lambda: print(any(result.cancelled() for result in results)))
import diji
model = diji.load({str(model.checkpoint.files.folder)!r})
results, submit = [], model.scheduler.submit
model.scheduler.submit = lambda *given: (results.extend(made := submit(*given)), made)[1]
stream = model.translator(min_new_tokens=300).stream(f"A dog runs {{number}} miles." for number in range(99999))
next(stream)"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout == b"True\n"


def test_lines_are_counted_across_streams_and_a_string_is_no_stream(model):
    translator = model.translator()
    list(translator.stream(["OK", "OK"]))
    with pytest.raises(DijiError, match="line 3"):
        list(translator.stream([None]))
    with pytest.raises(DijiError, match="not one string"):
        model.evaluate("Hello", "Hallo")


def test_one_model_serves_several_threads(model):
    jobs = list(itertools.product(ENGLISH, (1, 2, 5))) * 3
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda job: model.translate(job[0], beam=job[1]), jobs))
    assert together == [model.translate(text, beam=beam) for text, beam in jobs]


@pytest.mark.parametrize("bad", [None, b"bytes", [3], ["\udcff"], "a" * 1_000_001], ids=range(5))
def test_what_is_not_text_is_refused(model, bad):
    with pytest.raises(DijiError):
        model.translate(bad)


@pytest.mark.parametrize(
    "options", [{"precision": "int4"}, {"threads": 0}, {"device": "abacus"}, {"device": "cuda", "precision": "int8"}]
)
def test_bad_load_options_are_named(folders, options):
    with pytest.raises(DijiError, match=str(next(iter(options.values())))):
        diji.load(folders("marian"), **options)


def test_evaluate_equals_sacrebleu(model):
    translations = [output.text for output in model.translate(ENGLISH, split=False)]
    references = [*translations[:3], *GERMAN]
    scores = model.evaluate(ENGLISH, references)
    assert scores.bleu == sacrebleu.corpus_bleu(translations, [references]).score
    assert scores.chrf == sacrebleu.corpus_chrf(translations, [references]).score > 0
    assert "tok:13a" in scores.signature


def test_chinese_is_scored_by_character(folders):
    assert "tok:zh" in diji.load(folders("nllb")).evaluate(["OK"], ["好的"], "en", "zh").signature


def test_the_garbage_collector_is_left_as_it_was_even_after_an_error(model):
    before, during = gc.get_threshold(), []
    with pytest.raises(DijiError, match="line 2"):
        model.translate((during.append(gc.get_threshold()) or text for text in ["A dog.", 5]), "en", "de")
    assert during[0] > before == gc.get_threshold()
