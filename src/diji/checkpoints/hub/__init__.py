"""One small file for each family of Hugging Face checkpoints."""

from diji.checkpoints.hub import bart, bert, distilbert, glm, gpt2, llama, m2m100, marian, mistral, qwen, roberta, t5

FAMILIES = {
    "t5": t5.FAMILY,
    "marian": marian.FAMILY,
    "bart": bart.FAMILY,
    "m2m_100": m2m100.FAMILY,
    "gpt2": gpt2.FAMILY,
    "llama": llama.FAMILY,
    "mistral": mistral.FAMILY,
    "qwen2": qwen.QWEN2,
    "qwen3": qwen.QWEN3,
    "glm": glm.GLM,
    "glm4": glm.GLM4,
    "bert": bert.FAMILY,
    "distilbert": distilbert.FAMILY,
    "roberta": roberta.ROBERTA,
    "xlm-roberta": roberta.XLM_ROBERTA,
}
"""By the `model_type` in config.json. An export takes the first that can express the model."""
