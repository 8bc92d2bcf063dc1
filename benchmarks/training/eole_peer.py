"""The baseline's model and job on Eole. Run it in an environment of its own, made from eole-requirements.txt."""

import json
import random
import shutil
from unittest import mock

import eole.trainer
import rival
import torch
from eole.bin.run.train import train
from eole.config.run import PredictConfig, TrainConfig

SPECIAL_WORDS = {rival.UNKNOWN: "<unk>", rival.PAD: "<blank>", rival.START: "<s>", rival.END: "</s>"}
MODEL = {
    "architecture": "transformer",
    "hidden_size": rival.WIDTH,
    "heads": rival.HEADS,
    "transformer_ff": rival.FEED_FORWARD,
    "encoder": {"layers": rival.ENCODER_LAYERS},
    "decoder": {"layers": rival.DECODER_LAYERS},
    "embeddings": {"word_vec_size": rival.WIDTH, "position_encoding_type": "SinusoidalInterleaved"},
    "share_embeddings": True,
    "share_decoder_embeddings": True,
    "generator_bias": False,
    "add_qkvbias": True,
    "add_final_linear_bias": True,
    "add_ffnbias": True,
}
TRAINING = {
    "compute_dtype": "bf16",
    "use_amp": False,
    "optim": "adamw",
    "learning_rate": rival.PEAK_RATE,
    "adam_beta1": rival.BETAS[0],
    "adam_beta2": rival.BETAS[1],
    "weight_decay": rival.WEIGHT_DECAY,
    "max_grad_norm": rival.GRADIENT_NORM,
    "param_init_method": "xavier_uniform",
    "label_smoothing": rival.LABEL_SMOOTHING,
    "dropout": [rival.DROPOUT],
    "attention_dropout": [rival.DROPOUT],
    "batch_type": "tokens",
    "normalization": "tokens",
    "num_workers": 0,  # a loader process would take a core from the model
    "log_attention_entropy": False,
    "train_steps": 0,  # no limit: the clock ends the run
    "save_checkpoint_steps": 0,  # only at the end
}


def write_ids(file, rows):
    """Eole reads words. Piece numbers serve as those, since a piece may hold white space."""
    rival.write_lines(file, (" ".join(SPECIAL_WORDS.get(piece, str(piece)) for piece in row) for row in rows))
    return str(file)


def configure(options, pairs):
    work = options.work
    corpus = {
        "path_src": write_ids(work / "train.source", (source for source, _ in pairs)),
        "path_tgt": write_ids(work / "train.target", (target[:-1] for _, target in pairs)),  # Eole adds END
    }
    # Eole counts each target's START against the batch size.
    batch_size = rival.BATCH_TOKENS + len(pairs) // len(rival.make_batches(pairs))
    return TrainConfig(
        data={"corpus": corpus},
        src_vocab=write_ids(work / "vocabulary", ([piece] for piece in range(rival.END + 1, options.pieces))),
        src_vocab_size=options.pieces,
        vocab_size_multiple=1,
        share_vocab=True,
        seed=options.seed,
        report_every=200,
        model=MODEL,
        training=TRAINING | {"model_path": str(work / "model"), "batch_size": batch_size, "bucket_size": len(pairs)},
    )


def length_order(example):
    """The baseline's order. Eole's own, by source length first, pads more and repeats its batches every epoch."""
    source, target = len(example["src"]["src_ids"]), len(example["tgt"]["tgt_ids"]) - 1
    return max(source, target), target, random.random()


def train_until(deadline, config):
    """Eole's own loop, given what its settings cannot express: the baseline's embeddings, batch order and schedule."""
    steps, parameters = [], []

    class TimedTrainer(eole.trainer.Trainer):
        def train(self, batches, *arguments, **keywords):
            parameters.extend(self.model.parameters())
            # The baseline's scale. Xavier's is a quarter of it, and the model then learns far more slowly.
            torch.nn.init.normal_(self.model.src_emb.embeddings.weight, std=rival.WIDTH**-0.5)
            batches.sort_key = length_order
            self.optim._learning_rate_decay_fn = None
            return super().train(self.timed(batches), *arguments, **keywords)

        def timed(self, batches):
            for rate, (batch, bucket) in zip(rival.learning_rates(deadline), batches, strict=False):
                self.optim._learning_rate = rate
                yield batch, bucket
                steps.append((rival.process_seconds(), int((batch["tgt"][:, 1:] != rival.PAD).sum())))

    with mock.patch.object(eole.trainer, "Trainer", TimedTrainer):
        train(config)
    return steps, sum(map(torch.numel, parameters))


def translate(work, tokenizer, lines):
    from eole.bin.run.predict import predict  # late, so that the import is outside the budget

    config = PredictConfig(
        model_path=str(work / "model"),
        src=write_ids(work / "test.source", tokenizer.encode(lines, add_eos=True)),
        output=str(work / "test.target"),
        compute_dtype="fp32",
        beam_size=rival.BEAM,
        length_penalty="avg",
        alpha=1.0,
        ban_unk_token=True,
        batch_size=64,
    )
    predict(config)
    rows = (line.split() for line in rival.read_lines(config.output))
    return [tokenizer.decode([int(word) for word in row if word.isdigit()]) for row in rows]


def main():
    options = rival.parse_options(__doc__)
    torch.set_num_threads(options.threads)
    shutil.rmtree(options.work / "model", ignore_errors=True)
    tokenizer = rival.train_tokenizer(options.train, options.work, options.pieces, options.threads)
    config = configure(options, rival.encode_pairs(tokenizer, *options.train))
    steps, parameters = train_until(options.deadline, config)
    summary = rival.summarise(steps, rival.process_seconds(), parameters)
    if options.test:
        rival.write_lines(options.output, translate(options.work, tokenizer, rival.read_lines(options.test)))
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
