"""Who may call the server, how much may wait in it, and how it starts and stops."""

import json
import logging
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from http.client import HTTPResponse

import pytest
import toy
from served import PATIENCE, Held, client_of, command, post, serving, until

import diji
from diji import DijiError
from diji.server.listening import host_names, listen
from diji.server.settings import Settings
from diji.tasks.translate import Translator

ASKED = {"q": "the big dog sees a fish.", "source": "en", "target": "de"}
CHAT = {"model": "chat", "messages": [{"role": "user", "content": "Hello"}]}


@pytest.fixture(scope="module")
def models(trained, folders):
    return {"toy": diji.load(trained, threads=1), "chat": diji.load(folders("llama3"), precision="int8")}


@pytest.fixture(scope="module")
def http(models):
    with serving(models, max_bytes=1000, hosts=["*.lan.test"], origins=["https://friend.test"]) as client:
        yield client


def sending(port, sent):
    connection = socket.create_connection(("127.0.0.1", port), PATIENCE)
    connection.sendall(sent)
    return connection


def reply_on(connection):
    with connection, HTTPResponse(connection) as reply:
        reply.begin()
        return reply.status, json.load(reply)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1"])
def test_any_address_but_loopback_needs_a_key(monkeypatch, host):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it would have listened"))
    for key in (None, ""):
        with pytest.raises(DijiError, match="needs a key"):
            listen(Settings(host=host, api_key=key))


def test_mistakes_in_the_settings(http):
    for settings, words in [
        (Settings(port=http.base_url.port), "cannot listen"),
        (Settings(port=0, hosts=["a.test:80"]), "no host name"),
        (Settings(port=0, origins=["https://a.test/"]), "no origin"),
    ]:
        with pytest.raises(DijiError, match=words):
            listen(settings)


def test_the_host_header(http):
    names = {"localhost:1": 200, "[::1]:1": 200, "a.lan.test": 200, "evil.test": 400, "localhost.evil.test": 400}
    assert {name: http.get("/health", headers={"Host": name}).status_code for name in names} == names
    assert host_names(Settings(host="0.0.0.0"), "0.0.0.0") == ["*"]
    assert "*" not in host_names(Settings(host="0.0.0.0", hosts=["a.test"]), "0.0.0.0")


def test_origins(models, http):
    def allowed(client, origin):
        reply = client.post("/translate", data=ASKED, headers={"Origin": origin})
        return reply.status_code, reply.headers.get("access-control-allow-origin")

    assert allowed(http, "https://friend.test") == (200, "https://friend.test")
    assert allowed(http, f"http://127.0.0.1:{http.base_url.port}") == (200, None)
    for foreign in ("https://evil.test", "null", "http://127.0.0.1:1"):
        assert allowed(http, foreign) == (403, None)
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    assert http.options("/v1/embeddings", headers=asking | {"Origin": "https://friend.test"}).status_code == 200
    with serving(models) as closed:
        assert allowed(closed, "https://friend.test") == (403, None)


def test_too_much_is_refused_before_it_has_arrived(http):
    port = http.base_url.port
    status, body = reply_on(sending(port, post("/translate", b" " * 1001).rstrip(b" ")))
    assert (status, "limit of 1,000" in body["error"]) == (413, True)
    endless = b"POST /v1/embeddings HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\nffff\r\n"
    status, body = reply_on(sending(port, endless + b"[" * 1001))
    assert (status, body["error"]["type"]) == (413, "invalid_request_error")
    with sending(port, b"GET / HTTP/1.1\r\nCookie: " + b"a" * 66_000) as connection:
        assert connection.recv(12) in (b"HTTP/1.1 400", b"HTTP/1.1 431")


def test_a_body_that_never_comes_loses_its_place(models):
    with serving(models, max_requests=1, upload_seconds=0.05) as http:
        assert reply_on(sending(http.base_url.port, post("/translate", ASKED)[:-1]))[0] == 408
        until(lambda: http.post("/translate", json=ASKED).status_code == 200)


def test_other_paths_and_methods(http):
    assert (http.get("/translate").status_code, http.get("/docs").json()) == (405, {"error": "Not Found"})
    assert http.post("/v1/responses").json()["error"]["message"] == "Not Found"
    assert http.get("/page/%2e%2e/app.py").status_code == 404


@pytest.mark.parametrize(
    ("name", "sent"),
    [
        ("toy", post("/translate", ASKED)),
        ("chat", post("/v1/chat/completions", CHAT)),
        ("chat", post("/v1/chat/completions", CHAT | {"stream": True})),
    ],
    ids=["translation", "chat", "stream"],
)
def test_a_full_queue_answers_429_until_a_client_leaves(models, monkeypatch, name, sent):
    with serving(models, max_requests=1) as http, Held(models[name], monkeypatch) as held:
        with sending(http.base_url.port, sent):
            until(lambda: held.results)
            reply = http.post("/translate", json=ASKED)
            assert (reply.status_code, reply.headers["retry-after"]) == (429, "1")
            assert http.get("/health").status_code == 200
        until(held.results[0].cancelled)
        until(lambda: http.post("/translate", json=ASKED | {"q": ""}).status_code == 200)


def test_large_bodies_fill_the_queue_sooner_but_leave_room_for_small_ones(models, monkeypatch):
    large = json.dumps(ASKED).ljust(2000).encode()
    with serving(models, max_bytes=2000, max_requests=20) as http, Held(models["toy"], monkeypatch) as held:
        connections = [sending(http.base_url.port, post("/translate", large)) for _ in range(8)]
        until(lambda: len(held.results) == 8)
        assert reply_on(sending(http.base_url.port, post("/translate", large)))[0] == 429
        assert http.post("/translate", json=ASKED | {"q": ""}).status_code == 200
        for connection in connections:
            connection.close()


def test_a_small_request_joins_a_large_ones_batch_and_is_not_left_for_last(models, monkeypatch):
    texts, order, scheduler = list(dict(toy.pairs(900))), [], models["toy"].scheduler
    with serving(models) as http:
        with Held(models["toy"], monkeypatch) as held:
            large = sending(http.base_url.port, post("/translate", ASKED | {"q": "\n".join(texts)}))
            until(lambda: len(held.results) == len(texts))
            small = sending(http.base_url.port, post("/translate", ASKED))
            until(lambda: len(held.results) > len(texts))
            for result in held.results:
                result.add_done_callback(order.append)
            last = held.results[-1]
        assert reply_on(small)[0] == reply_on(large)[0] == 200
    assert order.index(last) < scheduler.rows < len(texts) / 2


def test_slow_preparation_holds_up_nobody_else(models, http, monkeypatch):
    entered, go = threading.Barrier(3), threading.Event()

    def slow(*_):
        entered.wait(PATIENCE)
        go.wait(PATIENCE)
        raise DijiError("done")

    monkeypatch.setattr(Translator, "submit", slow)
    monkeypatch.setattr(models["chat"].checkpoint.chat_template, "encode", slow)
    waiting = [
        sending(http.base_url.port, post(*one))
        for one in [("/translate", ASKED | {"q": "a " * 300}), ("/v1/chat/completions", CHAT)]
    ]
    entered.wait(PATIENCE)
    assert http.post("/v1/completions", json={"model": "chat", "max_tokens": 1}).status_code == 200
    go.set()
    assert [reply_on(connection)[0] for connection in waiting] == [400, 400]


def test_a_failure_is_logged_without_the_text(models, http, monkeypatch, caplog):
    private = "my-" + "diagnosis"

    def fail(*_):
        raise KeyError(private)

    for model in models.values():
        monkeypatch.setattr(model.scheduler, "open_batch", fail)
    with caplog.at_level(logging.INFO, "diji"):
        reply = http.post("/translate", params=ASKED | {"q": private})
        stream = http.post("/v1/completions", json={"model": "chat", "prompt": private, "stream": True})
    assert (reply.status_code, "server_error" in stream.text) == (500, True)
    assert caplog.text.count("failed with KeyError") == 2
    assert private not in caplog.text + reply.text + stream.text


def test_sigterm_lets_an_accepted_request_finish(models, trained):
    with command(trained, DIJI_API_KEY="sesame") as (process, port), client_of(port) as http:
        sent = post("/translate", ASKED | {"api_key": "sesame"})
        accepted = sending(port, sent[:-1])
        assert http.post("/translate", params=ASKED).status_code == 403
        process.send_signal(signal.SIGTERM)

        def refuses_others():
            with suppress(ConnectionError), sending(port, b""):
                return False
            return True

        until(refuses_others)
        accepted.sendall(sent[-1:])
        assert reply_on(accepted)[1]["translatedText"] == models["toy"].translate(ASKED["q"]).text
        assert (process.wait(PATIENCE), process.stdout.read()) == (0, "")


def test_a_missing_extra_is_one_line_and_help_does_not_need_it():
    script = "import sys; sys.modules['fastapi'] = None; from diji.cli import main; main()"
    helped, refused = (
        subprocess.run([sys.executable, "-c", script, "serve", word], capture_output=True, text=True, check=False)
        for word in ("--help", "model")
    )
    assert (helped.returncode, refused.returncode) == (0, 2)
    assert refused.stderr.count("\n") == 1 and "serve extra: run `pip install fastapi" in refused.stderr
