"""diji's training step on the rivals' model and batches: `same_model.py SOURCE TARGET FOLDER OPTIMIZER`."""

import json
import sys
import time

import numpy as np
import rival

from diji.models.config import make_config
from diji.models.transformer import Transformer
from diji.training.batches import Batch, Packed
from diji.training.hardware import find_hardware
from diji.training.processes import Processes
from diji.training.settings import make_recipe
from diji.training.trainer import Order, training

SECONDS = 20


def packed(rows):
    return Packed(np.array([token for row in rows for token in row]), np.array([len(row) for row in rows]))


def main(source, target, folder, optimizer):
    tokenizer = rival.train_tokenizer([source, target], folder)
    pairs = rival.encode_pairs(tokenizer, source, target)
    sizes = {"d_model": rival.WIDTH, "heads": rival.HEADS, "d_ff": rival.FEED_FORWARD, "vocab_size": len(tokenizer)}
    layers = {"encoder_layers": rival.ENCODER_LAYERS, "decoder_layers": rival.DECODER_LAYERS}
    module = Transformer(
        make_config(**sizes, **layers, dropout=rival.DROPOUT, norm_placement="pre", attention_bias=True)
    )
    recipe, hardware = make_recipe(optimizer=optimizer), find_hardware("cpu", "auto", None, Processes())
    batches, steps = (batch for epoch in range(1000) for batch in rival.make_batches(pairs, 1000 + epoch)), []
    with training(module, recipe, hardware, max(len(side) for pair in pairs for side in pair)) as trainer:
        deadline = time.monotonic() + SECONDS
        while time.monotonic() < deadline:
            sources, targets = zip(*next(batches), strict=True)
            read = packed(sources), packed([[rival.START, *row[:-1]] for row in targets])
            batch, number = Batch(read, packed(targets).tokens), len(steps) + 1
            rate = rival.PEAK_RATE * min(1, number / rival.WARM_UP_STEPS)
            assert trainer.step(Order(number, batch, rate, trainer.shares)).finite
            steps.append((time.monotonic(), batch.labelled))
    print(json.dumps(rival.summarise(steps, SECONDS, sum(weight.numel() for weight in module.parameters()))))


if __name__ == "__main__":
    main(*sys.argv[1:])
