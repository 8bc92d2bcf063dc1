"""A model on the Hugging Face hub. What has been downloaded once is never asked for again."""

import json
import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from diji.errors import DijiError
from diji.storage import cache_folder, digest, write_cached

log = logging.getLogger(__name__)


class Snapshot:
    """The commit that `first` was downloaded from. The `small` files come at once, so that any job works offline."""

    def __init__(self, name: str, first: str, small: Collection[str]) -> None:
        self.name, self._first = name, first
        if (path := self._download(first, revision=None)) is None:
            raise DijiError(f"{name} on the hub has no {first}: give a model in Hugging Face's format")
        self.folder = path.parent
        self._listed = self._listing(small)

    def fetch(self, file: str) -> Path | None:
        return self._download(file, self.folder.name) if self._listed is None or file in self._listed else None

    def _download(self, file: str, revision: str | None) -> Path | None:
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        with self._reporting(file), suppress(errors.RemoteEntryNotFoundError):
            cached = try_to_load_from_cache(self.name, file, revision=revision)
            if not cached and not revision:
                self._reach()
            found = cached or hf_hub_download(self.name, file, revision=revision)
            return Path(found) if isinstance(found, str) else None  # the cache also notes files that do not exist
        return None

    def _reach(self) -> None:
        """With no network this fails at once. The client's other calls would retry for over 20 seconds."""
        from huggingface_hub import get_hf_file_metadata, hf_hub_url

        get_hf_file_metadata(hf_hub_url(self.name, self._first))

    def _listing(self, small: Collection[str]) -> Collection[str] | None:
        """The files that can be downloaded, or None if the hub answers but will not list them."""
        remembered = cache_folder("hub") / digest(self.name, self.folder.name)
        with suppress(OSError, ValueError, TypeError):
            return set(json.loads(remembered.read_bytes()))
        from huggingface_hub import errors, list_repo_files

        try:
            self._reach()
            names = list_repo_files(self.name, revision=self.folder.name)
        except errors.OfflineModeIsEnabled:
            return ()  # the user says that what is downloaded is all there is
        except (OSError, ValueError, _network_error()) as error:  # a network's sign-in page gives a ValueError
            if isinstance(error, errors.HfHubHTTPError) and error.response.is_client_error:
                return None
            log.warning("cannot reach the hub, so only the files of %s that are already here are used", self.name)
            return ()
        for file in (file for file in small if file in names):
            self._download(file, self.folder.name)
        write_cached(remembered, [json.dumps(names).encode()])
        return names

    @contextmanager
    def _reporting(self, file: str) -> Iterator[None]:
        from huggingface_hub import errors

        name = self.name
        try:
            yield
        except errors.HFValidationError:
            raise DijiError(f"there is no folder {name!r}, and that is no hub name: check the path") from None
        except errors.GatedRepoError:
            raise DijiError(f"{name} is gated: accept its terms on the hub, then run `hf auth login`") from None
        except errors.RepositoryNotFoundError:
            raise DijiError(f"{name} is neither a folder nor a model on the hub: check the spelling") from None
        except (OSError, _network_error()) as error:
            if isinstance(error, OSError) and error.errno:  # the HTTP client's errors have no number
                remedy = "set HF_HOME to a writable folder that has room"
                raise DijiError(f"cannot store {file} of {name} ({error}): {remedy}") from None
            cause = str(error.__cause__ or error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
            raise DijiError(
                f"cannot download {file} of {name} ({cause}): check the network, and the model's name or folder"
            ) from None


def _network_error() -> type[Exception]:
    """The base class of the HTTP client's errors, whichever client this huggingface_hub is built on."""
    from huggingface_hub.errors import HfHubHTTPError

    return next(base for base in HfHubHTTPError.__mro__ if base.__name__ == "HTTPError")
