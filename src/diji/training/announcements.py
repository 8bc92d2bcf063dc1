"""What a run says before it starts and when it has ended."""

from collections.abc import Iterable
from pathlib import Path

from diji.models.transformer import Transformer
from diji.training.data.findings import Finding
from diji.training.data.survey import Survey
from diji.training.display import Display, duration
from diji.training.hardware import Hardware
from diji.training.progress import Progress
from diji.training.settings import Recipe


def corpus(display: Display, survey: Survey) -> None:
    direction = "".join(f" {word} {label}" for word, label in (("from", survey.source), ("to", survey.target)) if label)
    valid = f"{len(survey.valid):,} {'held out' if survey.held_out else 'given'} for validation"
    display.say("Data", f"{survey.pairs:,} pairs{direction}, and {valid}; line {survey.example.line} reads")
    display.quote("source", survey.example.source)
    display.quote("target", survey.example.target)


def findings(display: Display, found: Iterable[Finding]) -> None:
    for finding in found:
        display.say("Found", finding.describe())


def picks(display: Display, module: Transformer, recipe: Recipe, hardware: Hardware) -> None:
    config, weights = module.config, sum(weight.numel() for weight in module.parameters())
    shape = f"{config.encoder_layers}+{config.decoder_layers} layers of width {config.d_model}, {config.heads} heads"
    kind = f"{config.activation}, {config.positions} positions, dropout {config.dropout:g}"
    display.say("Model", f"{weights:,} weights: {shape}, {kind}, vocabulary {config.vocab_size:,}")
    budget = f"{recipe.steps:,} steps" if recipe.steps else f"{recipe.minutes:g} min"
    optimizer = f"{recipe.optimizer}{f' on LoRA of rank {recipe.lora_rank}' * bool(recipe.lora_rank)}"
    schedule = f"peak rate {recipe.learning_rate:g} after {recipe.warmup_steps:,} steps, {recipe.schedule} decay"
    display.say("Recipe", f"{budget}, {recipe.batch_tokens:,} tokens a step, {optimizer}, {schedule}")
    display.say("Hardware", hardware.describe())


def result(display: Display, progress: Progress, folder: Path) -> None:
    if progress.best and progress.ended_by:
        early = ", stopping early as BLEU no longer rose" * (progress.ended_by == "patience")
        kept = f"step {progress.best.step:,}, with validation BLEU {progress.best.bleu:.2f}"
        if untuned := progress.untuned:
            kept += (
                f", {'WORSE than' if untuned.bleu > progress.best.bleu else 'against'} {untuned.bleu:.2f} before tuning"
            )
        display.say(
            "Finished", f"{progress.step:,} steps in {duration(progress.seconds)}{early}; {folder} holds {kept}"
        )
