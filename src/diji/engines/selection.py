"""From a step's logits in PyTorch to what the search asked for."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from diji.search.decoder import Candidates, Floats, Step


def candidates(step: Step, logits: Tensor, attention: Tensor | None) -> Candidates:
    """`logits` are `(n, width, vocabulary)`, and may be overwritten. `attention` is shaped as in the result."""
    logits, vocabulary = logits.float().contiguous(), logits.shape[-1]
    live = torch.as_tensor(np.arange(logits.shape[1]) < step.live[:, None], device=logits.device)

    def shown(values: Tensor) -> Floats:
        return as_array(values.where(live[..., None], -torch.inf))

    all_logits, named_logits = shown(logits) if step.want_logits else None, None
    if step.named is not None:
        named = torch.as_tensor(step.named, dtype=torch.int64, device=logits.device)
        real, named = named < vocabulary, named.clamp(max=vocabulary - 1)
        named_logits = shown(logits.gather(-1, named).where(real, -torch.inf))
        logits.scatter_add_(-1, named, torch.where(real, -torch.inf, 0.0))
    if step.best > vocabulary:
        logits = functional.pad(logits, (0, step.best), value=-torch.inf)
    best = logits.topk(step.best)
    top, share = best.values[..., 0], logits.softmax(-1).gather(-1, best.indices[..., :1])[..., 0]
    rest = (top - share.log()).where(top != -torch.inf, top).where(live, 0)  # logsumexp, in half its time
    tokens = best.indices.clamp(max=vocabulary - 1).cpu().numpy()
    found = Candidates(tokens, shown(best.values), as_array(rest), named_logits, all_logits)
    if step.want_attention and attention is not None:
        found.attention = as_array(attention * live[:, :, None, None, None])
    return found


def as_array(tensor: Tensor) -> Floats:
    return tensor.float().cpu().numpy()
