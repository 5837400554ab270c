"""The hub's client against a small hub on loopback."""

import hashlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from dpatch.errors import InputError
from dpatch.networks import load_network
from tests.networks.checkpoints import random_checkpoint, write_checkpoint

COMMIT = "c0ffee00" * 5


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        _, _, name, _, _, filename = self.path.split("/")
        self.server.requests.append((self.command, filename))
        path = self.server.root / name / filename
        if name == "gated":
            return self.answer(401, {"X-Error-Code": "GatedRepo"})
        if not path.parent.exists():
            return self.answer(401, {"X-Error-Code": "RepoNotFound"})
        if not path.exists():
            return self.answer(404, {"X-Error-Code": "EntryNotFound"})
        return self.answer(200, {"ETag": hashlib.sha256(path.read_bytes()).hexdigest()}, path.read_bytes())

    do_GET = do_HEAD

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for key, value in (headers | {"X-Repo-Commit": COMMIT, "Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def point_at(monkeypatch, port):
    """HF_ENDPOINT is read on import, into these two."""
    endpoint = f"http://127.0.0.1:{port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root, server.requests = tmp_path, []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        point_at(monkeypatch, server.server_port)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        yield server
        server.shutdown()


@pytest.mark.parametrize("shards", [1, 2])
def test_only_config_and_safetensors_are_downloaded_and_only_once(hub, shards):
    folder = write_checkpoint(hub.root / "tiny", *random_checkpoint(), shards=shards)
    (hub.root / "tiny/preprocessor_config.json").unlink()
    wanted = sorted(path.name for path in (hub.root / "tiny").iterdir())
    (hub.root / "tiny/pytorch_model.bin").write_text("a pickle")
    network = load_network("owner/tiny")
    assert sorted(name for method, name in hub.requests if method == "GET") == wanted
    assert network.about.source == f"owner/tiny@{COMMIT}"
    assert network.graph == load_network(folder).graph
    hub.requests.clear()
    assert load_network("owner/tiny").about == network.about
    assert hub.requests == []


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gated", "accept its terms.*HF_TOKEN"),
        ("typo", "check the spelling"),
        ("swin", "type swin.*export it"),
    ],
)
def test_a_refusal_is_one_line_and_downloads_no_weights(hub, name, message):
    write_checkpoint(hub.root / "swin", *random_checkpoint(model_type="swin"))
    with pytest.raises(InputError, match=message) as caught:
        load_network(f"owner/{name}")
    assert "\n" not in str(caught.value)
    assert {filename for _, filename in hub.requests} == {"config.json"}


@pytest.mark.parametrize("offline", [False, True])
def test_no_internet_is_one_line_without_retries(hub, monkeypatch, offline):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("it waits to retry"))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        point_at(monkeypatch, closed.getsockname()[1])
        with pytest.raises(InputError, match="cannot download facebook/dinov2-small .*give that folder$"):
            load_network("dinov2-small")
