"""What a run says before it starts and when it has ended."""

from collections.abc import Iterable
from pathlib import Path

from diji.models.build import Network
from diji.training.data.findings import Finding
from diji.training.display import Display, duration
from diji.training.hardware import Hardware
from diji.training.progress import Progress
from diji.training.settings import Recipe


def findings(display: Display, found: Iterable[Finding]) -> None:
    for finding in found:
        display.say("Found", finding.describe())


def picks(display: Display, module: Network, recipe: Recipe, hardware: Hardware) -> None:
    config, weights = module.config, sum(weight.numel() for weight in module.parameters())
    layers = "+".join(str(count) for count in (config.encoder_layers, config.decoder_layers) if count)
    shape, kind = f"{layers} layers of width {config.d_model}", f"{config.architecture}, dropout {config.dropout:g}"
    if config.architecture == "transformer":
        shape += f", {config.heads} heads"
        kind = f"{config.activation}, {config.positions} positions, dropout {config.dropout:g}"
    elif config.is_recurrent:
        shape += f", {config.cell} cells"
    display.say("Model", f"{weights:,} weights: {shape}, {kind}, vocabulary {config.vocab_size:,}")
    budget = f"{recipe.steps:,} steps" if recipe.steps else f"{recipe.minutes:g} min"
    optimizer = f"{recipe.optimizer}{f' on LoRA of rank {recipe.lora_rank}' * bool(recipe.lora_rank)}"
    schedule = f"peak rate {recipe.learning_rate:g} after {recipe.warmup_steps:,} steps, {recipe.schedule} decay"
    display.say("Recipe", f"{budget}, {recipe.batch_tokens:,} tokens a step, {optimizer}, {schedule}")
    display.say("Hardware", hardware.describe())


def result(display: Display, progress: Progress, folder: Path) -> None:
    if progress.best and progress.ended_by:
        early = ", stopping early as validation no longer improved" * (progress.ended_by == "patience")
        kept = f"step {progress.best.step:,}, with validation {progress.best.describe()}"
        if untuned := progress.untuned:
            comparison = "WORSE than" if untuned.merit > progress.best.merit else "against"
            kept += f", {comparison} {untuned.describe()} before tuning"
        display.say(
            "Finished", f"{progress.step:,} steps in {duration(progress.seconds)}{early}; {folder} holds {kept}"
        )
