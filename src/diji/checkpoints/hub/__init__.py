"""One small file for each family of Hugging Face checkpoints."""

from diji.checkpoints.hub import bart, m2m100, marian, t5

FAMILIES = {"t5": t5.FAMILY, "marian": marian.FAMILY, "bart": bart.FAMILY, "m2m_100": m2m100.FAMILY}
"""By the `model_type` in config.json."""
