"""A model's files, by hub name or folder. Each is downloaded when it is first needed, and never asked for again."""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from diji.errors import DijiError
from diji.storage import cache_folder, digest, write_cached

CONFIG, GENERATION_CONFIG = "config.json", "generation_config.json"
OTHER_FILES = """
tokenizer_config.json tokenizer.json special_tokens_map.json added_tokens.json vocab.json target_vocab.json merges.txt
spiece.model sentencepiece.bpe.model source.spm target.spm vocab.txt tokenizer.model chat_template.jinja
modules.json sentence_bert_config.json config_sentence_transformers.json 1_Pooling/config.json 2_Dense/config.json
2_Dense/model.safetensors
"""
MAX_JSON_BYTES = 64 << 20


class ModelFiles:
    def __init__(self, name: str | Path) -> None:
        self.name, self.folder = str(name), Path(name).expanduser()
        self._on_hub: list[str] | None = []  # None if the hub would not say
        if self.folder.is_file():
            raise DijiError(f"{name} is a file: give the model's folder, or its name on the Hugging Face hub")
        if not self.folder.is_dir():
            if (config := self._download(CONFIG)) is None:
                raise DijiError(f"{name} on the hub has no {CONFIG}: give a model in Hugging Face's format")
            self.folder = config.parent
            self._on_hub = self._listing()

    def find(self, file: str) -> Path | None:
        if (path := self.folder / file).is_file():
            return path
        return self._download(file, self.folder.name) if self._on_hub is None or file in self._on_hub else None

    def require(self, file: str) -> Path:
        if (path := self.find(file)) is None:
            raise DijiError(f"{self.name} has no {file}: give a folder or hub name that holds the whole model")
        return path

    def json(self, file: str, required: bool = False) -> dict[str, Any]:
        """Empty if there is no such file."""
        return self._json(file, required, dict)

    def json_list(self, file: str) -> list[Any]:
        return self._json(file, False, list)

    def _json(self, file: str, required: bool, kind: type) -> Any:
        if (path := self.require(file) if required else self.find(file)) is None:
            return kind()
        if path.stat().st_size > MAX_JSON_BYTES:
            raise DijiError(f"{path} is larger than {MAX_JSON_BYTES >> 20} MB, which no model's is: check the file")
        try:
            content = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise DijiError(f"{path} is not valid JSON ({error}): mend it, or download it again") from None
        if not isinstance(content, kind):
            raise DijiError(
                f"{path} does not hold a JSON {'object' if kind is dict else 'list'}: mend it, or download it again"
            )
        return content

    def copy_all_but_weights(self, folder: Path) -> None:
        for file in (CONFIG, GENERATION_CONFIG, *OTHER_FILES.split()):
            if path := self.find(file):
                (folder / file).parent.mkdir(exist_ok=True)
                shutil.copyfile(path, folder / file)

    def _download(self, file: str, revision: str | None = None) -> Path | None:
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        try:
            cached = try_to_load_from_cache(self.name, file, revision=revision)
            found = cached or hf_hub_download(self.name, file, revision=revision)
            return Path(found) if isinstance(found, str) else None  # the cache also notes files that do not exist
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.HFValidationError:
            raise DijiError(f"there is no folder {self.name}, and that is no hub name: check the path") from None
        except errors.GatedRepoError:
            raise DijiError(f"{self.name} is gated: accept its terms on the hub, then run `hf auth login`") from None
        except errors.RepositoryNotFoundError:
            raise DijiError(f"{self.name} is neither a folder nor a model on the hub: check the spelling") from None
        except (OSError, _network_error()) as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise DijiError(
                f"cannot download {file} of {self.name} ({cause}): check the name and the network"
            ) from None

    def _listing(self) -> list[str] | None:
        """Which files the hub has for this commit. Remembering that lets a downloaded model load with no network."""
        remembered = cache_folder("hub") / digest(self.name, self.folder.name)
        with suppress(OSError, ValueError):
            return list(json.loads(remembered.read_bytes()))
        from huggingface_hub import errors, list_repo_files

        try:
            names = list_repo_files(self.name, revision=self.folder.name)
        except errors.OfflineModeIsEnabled:
            return []  # the user says that what is downloaded is all there is
        except (OSError, _network_error()):
            return None
        write_cached(remembered, [json.dumps(names).encode()])
        return names


def _network_error() -> type[Exception]:
    """The base class of the HTTP client's errors, whichever client this huggingface_hub is built on."""
    from huggingface_hub.errors import HfHubHTTPError

    return next(base for base in HfHubHTTPError.__mro__ if base.__name__ == "HTTPError")
