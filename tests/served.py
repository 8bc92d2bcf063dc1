"""Real servers on loopback, and a client light enough to load them."""

import asyncio
import json
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import httpx

from diji.server.listening import listen, make_server
from diji.server.settings import Settings

PATIENCE = 60
"""Seconds, after which something that should have happened is taken never to."""


@contextmanager
def serving(models, **settings):
    """A client of a server that runs in a thread of this process."""
    settings = Settings(port=0, **settings)
    with listen(settings) as listener:
        address, port = listener.getsockname()
        server = make_server(models, settings, address)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            with client_of(port) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join(PATIENCE)


@contextmanager
def command(*arguments, **variables):
    """The process of `diji serve`, and its port."""
    line = [sys.executable, "-m", "diji", "serve", *map(str, arguments), "--port", "0"]
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "DIJI_API_KEY": ""} | variables
    with subprocess.Popen(
        line, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            found = (re.search(r"serving on http://127\.0\.0\.1:(\d+)", said) for said in process.stdout)
            yield process, int(next(filter(None, found))[1])
        finally:
            process.kill()


def client_of(port):
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=PATIENCE, trust_env=False)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class Held:
    """Keeps a model's search from starting, so that a test decides how long requests stay in the server."""

    def __init__(self, model, monkeypatch):
        self.results, self._go = [], threading.Event()
        open_batch, submit = model.scheduler.open_batch, model.scheduler.submit

        def submitted(*given):
            self.results += (results := submit(*given))
            return results

        monkeypatch.setattr(model.scheduler, "submit", submitted)
        monkeypatch.setattr(
            model.scheduler, "open_batch", lambda *sizes: self._go.wait(PATIENCE) and open_batch(*sizes)
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._go.set()


def post(path, body, kind="application/json"):
    """A request's bytes."""
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


async def read_reply(reader):
    """The status and the body."""
    head = await reader.readuntil(b"\r\n\r\n")
    if length := re.search(rb"content-length: (\d+)", head):
        return int(head[9:12]), await reader.readexactly(int(length[1]))
    return int(head[9:12]), await reader.readuntil(b"\r\n0\r\n\r\n")


async def abandon(port, sent, seconds):
    _, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(sent)
    await asyncio.sleep(seconds)
    writer.close()
    with suppress(ConnectionError):
        await writer.wait_closed()
