"""What `diji.inspect` finds."""

import html
from dataclasses import dataclass
from pathlib import Path

from diji.insight.spelling import Token
from diji.insight.tree import Branch
from diji.models.config import ModelConfig
from diji.search.decoder import Floats
from diji.storage import replacing_output


@dataclass(frozen=True, repr=False, eq=False)
class Inspection:
    """The dictionaries have an array for each side that the model has: `encoder`, `decoder` or both."""

    name: str
    config: ModelConfig
    text: str
    output: str
    source: list[Token]
    """What the encoder read."""
    target: list[Token]
    """What the decoder read: its start token or the prompt, and then all but the last token of the output."""
    following: list[Token]
    """What came after each of `target`."""
    prompt_length: int
    """The tokens of `target` that the model did not write."""

    attention: dict[str, Floats]
    """`(layers, heads, queries, keys)`. It also has `cross`, from `target` to `source`."""
    activations: dict[str, Floats]
    """`(layers, tokens, units)`: a feed-forward network's wide vector, or a recurrent or convolutional layer's own."""
    gates: dict[str, Floats]
    """`(layers, tokens, units)`: what a gated feed-forward network multiplies by."""
    vectors: dict[str, Floats]
    """`(layers, tokens, d_model)`: each layer's output. An ancestor has only its last."""
    positions: dict[str, Floats]
    """`(positions, features)`: the added vectors, or what rotation makes of ones. A bias is `(heads, distances)`."""
    probabilities: Floats
    """`(tokens, vocabulary)`: of the token after each of `target`, or at each of `source`. For labels, one row."""
    likeliest: list[list[Token]]
    """For each row of `probabilities`."""
    branches: list[Branch]

    def html(self) -> str:
        """The page, which needs no other file."""
        from diji.insight.drawing import page

        return page(self)

    def save(self, path: str | Path) -> None:
        with replacing_output(Path(path)) as draft:
            draft.write_text(self.html(), encoding="utf-8")

    def __repr__(self) -> str:
        return f"<Inspection of {self.name} on {len(self.source)} source and {len(self.target)} target tokens>"

    def _repr_html_(self) -> str:
        """In a frame of its own, so that it shares no names or styles with the notebook or another inspection."""
        style, content = "width: 100%; height: 52rem; border: 0", html.escape(self.html())
        return f'<iframe title="diji inspect" sandbox="allow-scripts" style="{style}" srcdoc="{content}"></iframe>'
