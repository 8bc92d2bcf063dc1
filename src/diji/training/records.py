"""What a run writes down as it goes: metrics.jsonl, a plot of it, and TensorBoard's events if they are wanted."""

import importlib.util
import json
from collections.abc import Mapping
from typing import Any

from diji.errors import DijiError
from diji.training.folder import CURVES, METRICS, TENSORBOARD, RunFolder

_PANELS = {
    "Training loss": ["loss"],
    "Validation": ["bleu", "chrf", "validation_loss", "accuracy"],
    "Learning rate": ["learning_rate"],
}
_LEGEND = {"bleu": "BLEU", "chrf": "chrF", "validation_loss": "loss", "accuracy": "accuracy"}


def check_tensorboard() -> None:
    if importlib.util.find_spec("tensorboard") is None:
        raise DijiError("--tensorboard needs TensorBoard: run `pip install tensorboard`")


class Records:
    def __init__(self, folder: RunFolder, kept_bytes: int, step: int, tensorboard: bool) -> None:
        """Lines after the first `kept_bytes` tell of steps after `step`, which were lost and will be taken again."""
        self.folder, self.board = folder, None
        with (folder / METRICS).open("a+b") as file:
            file.seek(0)
            whole, _, _ = file.read(kept_bytes).rpartition(b"\n")
            self.size = file.truncate(len(whole) + bool(whole))
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self.board = SummaryWriter(str(folder / TENSORBOARD), purge_step=step + 1)

    def add(self, record: Mapping[str, Any]) -> None:
        with (self.folder / METRICS).open("ab") as file:
            self.size += file.write(json.dumps(record).encode() + b"\n")
        if self.board:
            for key, value in record.items():
                if isinstance(value, float):
                    self.board.add_scalar(key, value, record["step"])
            self.board.flush()

    def close(self) -> None:
        if self.board:
            self.board.close()

    def plot(self) -> None:
        from matplotlib.figure import Figure

        records = self.folder.metrics()
        figure = Figure(figsize=(12, 3.4))
        figure.subplots_adjust(left=0.05, right=0.98, bottom=0.15, top=0.9, wspace=0.22)
        for axes, (title, keys) in zip(figure.subplots(1, len(_PANELS), sharex=True), _PANELS.items(), strict=True):
            for key in (key for key in keys if any(key in record for record in records)):
                steps, values = ([record[name] for record in records if key in record] for name in ("step", key))
                axes.plot(steps, values, marker="o" if len(steps) < 30 else None, label=_LEGEND.get(key))
            axes.set(title=title, xlabel="step")
            axes.grid(alpha=0.3)
            axes.spines[["top", "right"]].set_visible(False)
            if len(keys) > 1:
                axes.legend(frameon=False)
        with self.folder.writing(CURVES) as draft:
            figure.savefig(draft, dpi=100)
