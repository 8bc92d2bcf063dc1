"""Tiny random checkpoints of each family, with their tokenizers, as transformers builds and saves them."""

import io
import json
import shutil

import sentencepiece
import tokenizers
import torch
import transformers as hf

ENGLISH = [
    "A dog runs on the beach.",
    "It rained all day, so we stayed at home and read.",
    "Dr. Lee left at eight!",
    "Where is the station?",
    "The quick brown fox jumps over 12 lazy dogs; nobody knew why.",
    "OK",
]
GERMAN = ["Ein Hund läuft am Strand.", "Es regnete den ganzen Tag, also blieben wir zu Hause.", "Wo ist der Bahnhof?"]
CORPUS = [*ENGLISH, *GERMAN, "translate English to German: French Romanian Spanish </s> 0123456789 BCFGIJKMNPQUVXYZ"]
TASKS = {
    f"translation_en_to_{code}": {"prefix": f"translate English to {name}: "}
    for code, name in [("de", "German"), ("fr", "French")]
}
T5 = {"d_model": 48, "d_kv": 10, "num_heads": 3, "d_ff": 70, "num_layers": 2, "num_decoder_layers": 3}
T5 |= {"decoder_start_token_id": 0, "task_specific_params": TASKS}
BART = {
    "d_model": 48,
    "encoder_layers": 2,
    "decoder_layers": 3,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 2,
}
BART |= {"encoder_ffn_dim": 70, "decoder_ffn_dim": 50, "max_position_embeddings": 400, "init_std": 0.15}

# For each checkpoint: diji's languages, then the prefix and the tokens with which transformers is told the same.
DIRECTIONS = {
    "t5": (("en", "de"), "translate English to German: ", None),
    "flan": (("de", "es"), "translate German to Spanish: ", None),
    "bart": ((None, None), "", None),
    "marian": (("en", "de"), "", None),
    "marian-multilingual": (("en", "fr"), ">>fra<< ", None),
    "marian-separate": ((None, None), "", None),
    "m2m100": (("de", "zh"), "", ("de", "__zh__")),
    "nllb": (("de", "zh"), "", ("deu_Latn", "zho_Hans")),
}


def save(name, folder):
    folder.mkdir()
    torch.manual_seed(0)
    tokenizer, model, generation = globals()["_" + name.split("-")[0]](name, folder)
    with torch.no_grad():
        for key, parameter in [*model.named_parameters(), *model.named_buffers()]:
            if "norm" in key or "bias" in key:
                parameter += 0.2 * torch.randn_like(parameter)
        # So that outputs end, at varied lengths.
        model.lm_head.weight[tokenizer.eos_token_id] *= 2.5
    model.generation_config.update(**generation)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def edited(folder, destination, file="config.json", **changes):
    shutil.copytree(folder, destination, dirs_exist_ok=True)
    (destination / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))
    return destination


def _pieces(path, text, kind="unigram", **ids):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(text * 3),
        model_writer=model,
        model_type=kind,
        vocab_size=110,
        hard_vocab_limit=False,
        character_coverage=1,
        minloglevel=2,
        **ids,
    )
    path.write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [processor.id_to_piece(index) for index in range(len(processor))]


def _numbered(path, *groups):
    tokens = dict.fromkeys(token for group in groups for token in group)
    path.write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    return len(tokens)


def _t5(name, folder):
    _pieces(folder / "spiece.model", CORPUS, pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    tokenizer = hf.T5Tokenizer.from_pretrained(folder, extra_ids=4, clean_up_tokenization_spaces=name == "t5")
    flan = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False} if name == "flan" else {}
    model = hf.T5ForConditionalGeneration(hf.T5Config(vocab_size=len(tokenizer) + 3, **T5, **flan))
    if flan:
        model.lm_head.weight = torch.nn.Parameter(0.3 * torch.randn_like(model.lm_head.weight))
    return tokenizer, model, {}


_flan = _t5


def _bart(_name, folder):
    trained = tokenizers.ByteLevelBPETokenizer()
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    trained.train_from_iterator(CORPUS * 3, vocab_size=330, special_tokens=special, show_progress=False)
    trained.save_model(str(folder))
    tokenizer = hf.BartTokenizer.from_pretrained(folder)
    model = hf.BartForConditionalGeneration(hf.BartConfig(vocab_size=len(tokenizer), **BART))
    return tokenizer, model, {"forced_bos_token_id": 0, "no_repeat_ngram_size": 3, "min_length": 6}


def _marian(name, folder):
    source, target = _pieces(folder / "source.spm", CORPUS), _pieces(folder / "target.spm", GERMAN)
    special, separate = ["</s>", "<unk>"], name == "marian-separate"
    tags = [">>fra<<", ">>spa<<", ">>cmn_Hans<<", ">>cmn_Hant<<"] if name == "marian-multilingual" else []
    size = _numbered(folder / "vocab.json", special, ["<pad>"], tags, source[3:], [] if separate else target[3:])
    target_size = _numbered(folder / "target_vocab.json", special, ["<pad>"], target[3:]) if separate else size
    files = [
        str(folder / file) for file in ("source.spm", "target.spm", "vocab.json", *["target_vocab.json"] * separate)
    ]
    languages = {"source_lang": "en", "target_lang": "mul" if tags else "de"}
    tokenizer = hf.MarianTokenizer(*files, separate_vocabs=separate, **languages)
    sizes = {"vocab_size": size, "decoder_vocab_size": target_size, "share_encoder_decoder_embeddings": not separate}
    particular = {
        "activation_function": "swish",
        "scale_embedding": True,
        "pad_token_id": 2,
        "decoder_start_token_id": 2,
    }
    model = hf.MarianMTModel(hf.MarianConfig(**BART, **sizes, **particular))
    return tokenizer, model, {"bad_words_ids": [[2]], "renormalize_logits": True}


def _m2m100(_name, folder):
    pieces = _pieces(folder / "sentencepiece.bpe.model", CORPUS, "bpe")
    size = _numbered(folder / "vocab.json", ["<s>", "<pad>", "</s>", "<unk>"], pieces[:2:-1])
    codes = hf.models.m2m_100.tokenization_m2m_100.FAIRSEQ_LANGUAGE_CODES["m2m100"]
    files = (str(folder / "vocab.json"), str(folder / "sentencepiece.bpe.model"))
    tokenizer = hf.M2M100Tokenizer(*files, additional_special_tokens=[f"__{code}__" for code in codes])
    model = hf.M2M100ForConditionalGeneration(hf.M2M100Config(vocab_size=size + 100, **BART))
    return tokenizer, model, {"suppress_tokens": [1]}  # a generated <pad> would take no position in transformers


def _nllb(_name, _folder):
    trained = tokenizers.SentencePieceBPETokenizer()
    trained.train_from_iterator(CORPUS * 3, 140, special_tokens=["<s>", "<pad>", "</s>", "<unk>"], show_progress=False)
    learnt = json.loads(trained.to_str())["model"]
    tokenizer = hf.NllbTokenizer(vocab=learnt["vocab"], merges=[tuple(pair) for pair in learnt["merges"]])
    model = hf.M2M100ForConditionalGeneration(hf.M2M100Config(vocab_size=len(tokenizer), **BART))
    return tokenizer, model, {"suppress_tokens": [1]}


class Reference:
    """transformers on one of these checkpoints."""

    def __init__(self, name, folder):
        self.languages, self.prefix, tags = DIRECTIONS[name]
        self.tokenizer = hf.AutoTokenizer.from_pretrained(folder, **{"src_lang": tags[0]} if tags else {})
        self.model = hf.AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=torch.float32)
        self.forced = {"forced_bos_token_id": self.tokenizer.convert_tokens_to_ids(tags[1])} if tags else {}

    def ids(self, text):
        return self.tokenizer(self.prefix + text).input_ids

    def generate(self, text, **settings):
        """Each hypothesis' new tokens, and the scores if there are beams."""
        settings = ({"early_stopping": True} if settings.get("num_beams", 1) > 1 else {}) | settings
        settings["use_cache"] = False  # its cache fails on a T5 whose stacks differ in depth
        source = torch.tensor([self.ids(text)])
        found = self.model.generate(source, **self.forced, **settings, return_dict_in_generate=True, output_scores=True)
        end, sequences = self.tokenizer.eos_token_id, [row[1:] for row in found.sequences.tolist()]
        return [row[: row.index(end) + 1] if end in row else row for row in sequences], found.get("sequences_scores")
