"""A checkpoint's generation settings, in diji's terms."""

from collections.abc import Mapping
from typing import Any

from diji.checkpoints.hub.family import refuse_unless

_RENAMED = {
    "num_beams": "beam",
    "length_penalty": "length_penalty",
    "early_stopping": "early_stopping",
    "no_repeat_ngram_size": "no_repeat_ngram_size",
    "repetition_penalty": "repetition_penalty",
    "renormalize_logits": "renormalize",
    "min_new_tokens": "min_new_tokens",
    "max_new_tokens": "max_new_tokens",
}
_ONLY_NEUTRAL = {
    "begin_suppress_tokens": [],
    "constraints": [],
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "exponential_decay_length_penalty": None,
    "force_words_ids": [],
    "forced_decoder_ids": [],
    "guidance_scale": 1,
    "num_beam_groups": 1,
    "penalty_alpha": 0,
    "sequence_bias": [],
}
_ONLY_NEUTRAL_IN_SAMPLING = {"epsilon_cutoff": 0, "eta_cutoff": 0, "top_h": None, "typical_p": 1}
_SAMPLING = {"temperature": 1.0, "top_k": 50, "top_p": 1.0, "min_p": 0.0}
_UNSET_MAX_LENGTH = 20
"""transformers' default, which older releases wrote into every configuration."""


def search_defaults(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Values for `SearchSettings`: only those that the checkpoint sets."""
    given = {key: value for key, value in stored.items() if value is not None}
    refuse_unless(given, _ONLY_NEUTRAL)
    found: dict[str, Any] = {"end_tokens": _listed(given.get("eos_token_id", []))}
    # These two count the decoder's start token.
    if given.get("min_length", 0) > 1:
        found["min_new_tokens"] = given["min_length"] - 1
    if given.get("max_length", _UNSET_MAX_LENGTH) != _UNSET_MAX_LENGTH:
        found["max_new_tokens"] = given["max_length"] - 1
    found |= {ours: given[theirs] for theirs, ours in _RENAMED.items() if theirs in given}
    if stops := given.get("stop_strings"):
        found["stop"] = stops
    if "forced_bos_token_id" in given:
        found["forced_tokens"] = [given["forced_bos_token_id"]]
    if "forced_eos_token_id" in given:
        found["forced_last_token"] = _listed(given["forced_eos_token_id"])[0]
    bad_words = given.get("bad_words_ids", [])
    single = [words[0] for words in bad_words if len(words) == 1 and words[0] not in found["end_tokens"]]
    found["banned_tokens"] = [*single, *given.get("suppress_tokens", [])]
    found["banned_phrases"] = [words for words in bad_words if len(words) > 1]
    if given.get("do_sample"):
        refuse_unless(given, _ONLY_NEUTRAL_IN_SAMPLING)
        found |= {key: given.get(key, usual) for key, usual in _SAMPLING.items()}
    return found


def token_rules(search: Mapping[str, Any]) -> dict[str, Any]:
    """What still holds for a model after it is trained on another job. Lengths and penalties suited the old one."""
    kept = ("end_tokens", "forced_tokens", "forced_last_token", "banned_tokens", "renormalize")
    return {key: search[key] for key in kept if search.get(key) not in (None, [])}


def stored_generation(rules: Mapping[str, Any]) -> dict[str, Any]:
    """These `token_rules`, for a generation_config.json."""
    ends = rules.get("end_tokens", [])
    stored = {
        "eos_token_id": ends[0] if len(ends) == 1 else ends or None,
        "forced_bos_token_id": next(iter(rules.get("forced_tokens", [])), None),
        "forced_eos_token_id": rules.get("forced_last_token"),
        "suppress_tokens": rules.get("banned_tokens"),
        "renormalize_logits": rules.get("renormalize"),
    }
    return {key: value for key, value in stored.items() if value is not None}


def _listed(ids: int | list[int]) -> list[int]:
    return ids if isinstance(ids, list) else [ids]
