import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu import CHRF

from diji.tasks import chrf

TEXTS = st.lists(st.sampled_from("ab 猫🎉\u00a0\ud800"), max_size=12).map("".join)


@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=8))
def test_chrf_is_sacrebleu_s(pairs):
    (translations, references), metric = zip(*pairs, strict=True), CHRF()
    expected = metric.corpus_score(translations, [references]).score, str(metric.get_signature())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chrf, "BLOCK", 3)
        assert chrf.chrf(translations, references) == expected
