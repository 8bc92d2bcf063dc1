"""A model's files, by hub name or folder."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from diji.checkpoints.download import Snapshot
from diji.errors import DijiError

CONFIG, GENERATION_CONFIG = "config.json", "generation_config.json"
_OTHER_FILES = """
tokenizer_config.json tokenizer.json special_tokens_map.json added_tokens.json vocab.json target_vocab.json merges.txt
spiece.model sentencepiece.bpe.model source.spm target.spm vocab.txt tokenizer.model chat_template.jinja
modules.json sentence_bert_config.json config_sentence_transformers.json 1_Pooling/config.json 2_Dense/config.json
2_Dense/model.safetensors
"""
ALL_BUT_WEIGHTS = (CONFIG, GENERATION_CONFIG, *_OTHER_FILES.split())
MAX_JSON_BYTES = 64 << 20


class ModelFiles:
    def __init__(self, name: str | Path) -> None:
        if not str(name):
            raise DijiError("the model's name is empty: give a folder, or a name on the Hugging Face hub")
        # Path.expanduser would raise for a user who does not exist.
        self.name, self.folder = str(name), Path(os.path.expanduser(name))  # noqa: PTH111
        self._parsed: dict[str, Any] = {}
        if self.folder.is_file():
            raise DijiError(f"{name} is a file: give the model's folder, or its name on the Hugging Face hub")
        self._snapshot = None if self.folder.is_dir() else Snapshot(self.name, CONFIG, ALL_BUT_WEIGHTS)
        if self._snapshot:
            self.folder = self._snapshot.folder

    def find(self, file: str) -> Path | None:
        if (path := self.folder / file).is_file():
            return path
        return self._snapshot.fetch(file) if self._snapshot else None

    def require(self, file: str) -> Path:
        if (path := self.find(file)) is None:
            raise DijiError(f"{self.name} has no {file}: give a folder or hub name that holds the whole model")
        return path

    def json(self, file: str, required: bool = False) -> dict[str, Any]:
        """Empty if there is no such file. It is parsed once and shared, so do not change it."""
        return self._json(file, required, dict)

    def json_list(self, file: str) -> list[Any]:
        return self._json(file, False, list)

    def _json(self, file: str, required: bool, kind: type) -> Any:
        if (path := self.require(file) if required else self.find(file)) is None:
            return kind()
        if file not in self._parsed:
            self._parsed[file] = _parse(path, kind)
        return self._parsed[file]

    def copy_all_but_weights(self, folder: Path) -> None:
        for file in ALL_BUT_WEIGHTS:
            if path := self.find(file):
                (folder / file).parent.mkdir(exist_ok=True)
                shutil.copyfile(path, folder / file)


def _parse(path: Path, kind: type) -> Any:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise DijiError(f"{path} is larger than {MAX_JSON_BYTES >> 20} MB, which no model's is: check the file")
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise damaged(path, f"is not valid JSON ({error})") from None
    if not isinstance(content, kind):
        raise damaged(path, f"does not hold a JSON {'object' if kind is dict else 'list'}")
    return content


def damaged(path: Path, fault: str) -> DijiError:
    """In the hub's cache `path` is a link. Deleting only that would bring the same bytes back."""
    if path.is_symlink():
        return DijiError(f"{path.name} {fault}: delete {path.resolve()} and download it again")
    return DijiError(f"{path} {fault}: restore it, or download it again")
