"""A made-up pair of languages that a tiny model learns in a second: word for word, with the adjective moved."""

import random

NOUNS = {"dog": "Hund", "man": "Mann", "bird": "Vogel", "fish": "Fisch", "king": "König", "cook": "Koch"}
ADJECTIVES = {"big": "groß", "small": "klein", "old": "alt", "red": "rot", "tired": "müde"}
VERBS = {"sees": "sieht", "finds": "findet", "follows": "folgt", "greets": "grüßt"}
TINY = {"d_model": 32, "heads": 2, "encoder_layers": 1, "decoder_layers": 1, "batch_tokens": 256, "validations": 2}


def pairs(count, seed=0):
    chance = random.Random(seed)

    def clause():
        words = [chance.choice(list(kind.items())) for kind in (ADJECTIVES, NOUNS, VERBS, NOUNS)]
        source, target = zip(*words, strict=True)
        return "the {} {} {} a {}".format(*source), "der {1} {0} {2} ein {3}".format(*target)

    sentences = [list(zip(*(clause() for _ in range(chance.choice([1, 2, 2]))), strict=True)) for _ in range(count)]
    return [(" and ".join(source) + ".", " und ".join(target) + ".") for source, target in sentences]


def write(folder, name, sentence_pairs):
    paths = [folder / f"{name}.{language}" for language in ("en", "de")]
    for path, side in zip(paths, zip(*sentence_pairs, strict=True), strict=True):
        path.write_text("".join(f"{text}\n" for text in side), encoding="utf-8")
    return paths


def as_options(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
