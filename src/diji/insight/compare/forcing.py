"""Given translations as the model reads them in training, for the measurements that need no search."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from diji.search.decoder import Ints
from diji.training.batches import Batch, Packed
from diji.training.sampling import Frames

Rows = Sequence[Sequence[int]] | Ints


def forced_batch(frames: Frames, sources: Rows, targets: Rows) -> Batch:
    return frames.batch(*(Packed(np.concatenate(rows), np.array(list(map(len, rows)))) for rows in (sources, targets)))


def forced_tensors(frames: Frames, sources: Rows, targets: Rows) -> list[Tensor]:
    """What the encoder reads, what the decoder reads, and what it should write. Rows must be equally long."""
    batch = forced_batch(frames, sources, targets)
    flat = [*(side.tokens for side in batch.sides), batch.labels]
    return [torch.from_numpy(tokens).view(len(sources), -1) for tokens in flat]
