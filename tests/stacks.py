"""Tiny random checkpoints of each family of decoders and of encoders, as transformers builds and saves them."""

import json

import tokenizers
import torch
import transformers as hf
from hub import CORPUS

TEMPLATE = (
    "{% for message in messages %}<|start|>{{ message['role'] }}\n{{ message['content'] }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
SIZES = {
    "hidden_size": 64,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.15,
}
LLAMA = SIZES | {"num_key_value_heads": 2, "max_position_embeddings": 300, "pad_token_id": None}
LLAMA_3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "original_max_position_embeddings": 32}
DECODERS = {
    "gpt2": ("gpt2", {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 300, "initializer_range": 0.15}),
    "llama": ("llama", LLAMA | {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True}),
    "llama3": ("llama", LLAMA | {"rope_parameters": LLAMA_3 | {"low_freq_factor": 1.0, "high_freq_factor": 4.0}}),
    "llama-linear": ("llama", LLAMA | {"rope_parameters": {"rope_type": "linear", "rope_theta": 500.0, "factor": 2.0}}),
    "mistral": ("mistral", LLAMA | {"sliding_window": 9}),
    "mistral-whole": ("mistral", LLAMA | {"sliding_window": None}),
    "qwen2": ("qwen2", LLAMA),
    "qwen3": ("qwen3", LLAMA | {"head_dim": 32}),
    "glm": ("glm", LLAMA | {"head_dim": 16}),
    "glm4": ("glm4", LLAMA | {"head_dim": 16, "attention_bias": False}),
}
BERT = SIZES | {"max_position_embeddings": 66}
DISTILBERT = {
    "dim": 64,
    "hidden_dim": 80,
    "n_layers": 2,
    "n_heads": 4,
    "max_position_embeddings": 64,
    "initializer_range": 0.15,
}
LABELS = {"id2label": {0: "bad", 1: "fair", 2: "good"}}
ENCODERS = {
    f"{family}-{head}": (
        family,
        (DISTILBERT if family == "distilbert" else BERT) | (LABELS if head == "classify" else {}),
    )
    for family in ("bert", "roberta", "xlm-roberta", "distilbert")
    for head in ("fill", "classify", "embed")
}
CLASSES = {"fill": hf.AutoModelForMaskedLM, "classify": hf.AutoModelForSequenceClassification, "embed": hf.AutoModel}


def auto_class(name):
    return hf.AutoModelForCausalLM if name in DECODERS else CLASSES[name.rpartition("-")[2]]


def save(name, folder):
    folder.mkdir()
    torch.manual_seed(0)
    family, settings = (DECODERS | ENCODERS)[name]
    tokenizer = _decoder_tokenizer(family) if name in DECODERS else _encoder_tokenizer(family)
    ids = {"bos_token_id": 0, "eos_token_id": 1} if name in DECODERS else {"pad_token_id": tokenizer.pad_token_id}
    model = auto_class(name).from_config(
        hf.AutoConfig.for_model(family, vocab_size=len(tokenizer) + 2, **settings | ids)
    )
    with torch.no_grad():
        for key, parameter in model.named_parameters():
            if parameter.dim() == 1 or "position" in key:
                parameter += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def reference(name, folder):
    return hf.AutoTokenizer.from_pretrained(folder), auto_class(name).from_pretrained(folder, dtype=torch.float32)


def _byte_pairs(special):
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator(CORPUS * 3, vocab_size=330, special_tokens=special, show_progress=False)
    learnt = json.loads(trained.to_str())["model"]
    return {"vocab": learnt["vocab"], "merges": [tuple(pair) for pair in learnt["merges"]]}


def _decoder_tokenizer(family):
    special = {"bos_token": "<|start|>", "eos_token": "<|end|>", "unk_token": "<|end|>"}
    if family in ("llama", "mistral"):  # SentencePiece's conventions: a start token, and a space before the text
        trained = tokenizers.SentencePieceBPETokenizer()
        reserved = ["<|start|>", "<|end|>", *(f"<0x{byte:02X}>" for byte in range(256))]
        trained.train_from_iterator(CORPUS * 3, 400, special_tokens=reserved, show_progress=False)
        learnt = json.loads(trained.to_str())["model"]
        merges = [tuple(pair) for pair in learnt["merges"]]
        return hf.LlamaTokenizer(learnt["vocab"], merges, add_bos_token=True, chat_template=TEMPLATE, **special)
    pieces = _byte_pairs(["<|start|>", "<|end|>"])
    if family == "gpt2":
        return hf.GPT2Tokenizer(**pieces, **special)
    return hf.Qwen2Tokenizer(**pieces, pad_token="<|end|>", chat_template=TEMPLATE, **special)


def _encoder_tokenizer(family):
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    if family == "roberta":
        mask = tokenizers.AddedToken("<mask>", lstrip=True, special=True)
        return hf.RobertaTokenizer(**_byte_pairs(special), mask_token=mask)
    if family == "xlm-roberta":
        trained = tokenizers.SentencePieceUnigramTokenizer()
        trained.train_from_iterator(CORPUS * 3, 120, show_progress=False, special_tokens=special, unk_token="<unk>")
        return hf.XLMRobertaTokenizer([tuple(piece) for piece in json.loads(trained.to_str())["model"]["vocab"]])
    trained = tokenizers.BertWordPieceTokenizer()
    trained.train_from_iterator([*CORPUS * 3, "猫 狗"], vocab_size=200, show_progress=False)
    return hf.BertTokenizer(trained.get_vocab())
