"""Models by hub name, from a stand-in for the hub on this machine."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants, hf_api

import diji
from diji import DijiError
from diji.checkpoints.checkpoint import Checkpoint

NAME, COMMIT = "someone/t5", "a" * 40


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(path := self.path.partition("?")[0])
        status, body, headers = self.reply(path)
        self.send_response(status)
        for key, value in ({"Content-Length": len(body), "X-Repo-Commit": COMMIT} | headers).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def reply(self, path):
        folder = self.server.folder
        if f"/{NAME}/" not in path:
            return 401, b"", {"X-Error-Code": "RepoNotFound"}
        if path.startswith("/api/"):
            files = [{"type": "file", "path": file.name, "size": 1, "oid": "1"} for file in folder.iterdir()]
            return *(self.server.listing or (200, json.dumps(files).encode())), {}
        if (file := folder / Path(path).name).exists():
            return 200, file.read_bytes(), {"ETag": file.name.encode().hex()}
        return 404, b"", {"X-Error-Code": "EntryNotFound"}

    def log_message(self, *_):
        pass


@pytest.fixture
def point_at(monkeypatch, tmp_path):
    monkeypatch.setenv("DIJI_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)

    def point(port):
        url = f"http://127.0.0.1:{port}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(hf_api.api, "endpoint", url)

    return point


@pytest.fixture
def hub(point_at, folders):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.asked, server.listing = folders("t5"), [], None
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        point_at(server.server_port)
        yield server
        server.shutdown()


@pytest.fixture
def unplug(point_at):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield lambda: point_at(closed.getsockname()[1])


def translation(name):
    return diji.load(name, precision="float32").translate("It rained.", "en", "de", max_new_tokens=3)


def test_a_misspelt_name(hub):
    with pytest.raises(DijiError, match="check the spelling"):
        diji.load("someone/t55")


@pytest.mark.parametrize(("name", "said"), [("", "is empty"), ("~nobody-at-all/model", "no folder")])
def test_a_name_that_is_neither_kind(name, said, hub):
    with pytest.raises(DijiError, match=said):
        diji.load(name)


def test_no_network_is_reported_without_retries(unplug, caplog):
    unplug()
    with pytest.raises(DijiError, match="check the network"):
        diji.load(NAME)
    assert not caplog.records


def test_a_model_that_was_loaded_once_never_needs_the_hub_again(hub, tmp_path):
    assert translation(NAME) == translation(hub.folder)
    hub.asked.clear()
    diji.export(NAME, tmp_path / "exported")
    assert (tmp_path / "exported" / "spiece.model").exists() and not hub.asked


@pytest.mark.parametrize("listing", [b"", b"5"])
def test_no_network_and_no_usable_cache_of_dijis_own(listing, hub, unplug, tmp_path, caplog):
    expected = translation(NAME)
    [remembered] = (tmp_path / "cache" / "hub").iterdir()
    remembered.write_bytes(listing)
    unplug()
    assert translation(NAME) == expected and "cannot reach the hub" in caplog.text and "Retry" not in caplog.text


def test_a_sign_in_page_in_place_of_the_listing(hub, tmp_path):
    expected, hub.listing = translation(NAME), (200, b"<p>Sign in</p>")
    next((tmp_path / "cache" / "hub").iterdir()).unlink()
    assert translation(NAME) == expected


def test_a_mirror_that_lists_no_files(hub):
    hub.listing = 403, b""
    assert translation(NAME) == translation(hub.folder)


def test_downloads_that_cannot_be_stored(hub, tmp_path):
    (tmp_path / "hub").touch()
    with pytest.raises(DijiError, match="set HF_HOME"):
        diji.load(NAME)


def test_the_remedy_for_truncated_weights_works(hub):
    [weights] = Checkpoint(NAME).weight_files
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(DijiError, match="is damaged") as refused:
        translation(NAME)
    Path(str(refused.value).partition(": delete ")[2].removesuffix(" and download it again")).unlink()
    assert translation(NAME) == translation(hub.folder)
