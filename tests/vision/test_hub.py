"""Downloads of backbones, from a local server that answers as the hub does."""

import hashlib
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import close_session, constants

from tests.samples import coloured_images, write_tiny_dinov2
from thetakit import InputError
from thetakit.neural import ImageEmbedder

PIXELS = coloured_images(2, side=12)[0]


@pytest.fixture
def refusals():
    """The codes with which the server answers its first requests."""
    return []


@pytest.fixture
def server(refusals, tmp_path, monkeypatch):
    """Holds one model, someone/tiny, whose weights it also offers through Xet. Gives its address."""
    folder = write_tiny_dinov2(tmp_path / "served")

    (folder / "preprocessor_config.json").write_text('{"image_mean": 0.5, "image_std": 0.25}')

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            if refusals:
                self.send_error(refusals.pop())
                return
            known = self.path.startswith("/someone/tiny/resolve/")
            content = (folder / self.path.rpartition("/")[2]).read_bytes() if known else b""
            digest = hashlib.sha256(content).hexdigest()
            headers = {"Content-Length": len(content), "ETag": digest, "X-Repo-Commit": "a" * 40}
            if not known:
                headers["X-Error-Code"] = "RepoNotFound"
            elif self.path.endswith(".safetensors"):
                headers |= {"X-Xet-Hash": digest, "X-Xet-Refresh-Route": f"{address}/xet"}
            self.send_response(200 if known else 404)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content)

        do_GET = do_HEAD

        def log_message(self, *arguments):
            pass

    def out_of_reach(**arguments):
        raise ConnectionError("Xet's storage is out of reach")

    with HTTPServer(("127.0.0.1", 0), Handler) as serving:
        address = f"http://127.0.0.1:{serving.server_port}"
        settings = {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_XET": False,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr("huggingface_hub.file_download.xet_get", out_of_reach)
        monkeypatch.delenv("HF_ENDPOINT", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=serving.serve_forever, args=(0.01,), daemon=True).start()
        yield address
        serving.shutdown()


def test_naming_a_mirror_is_enough_to_get_the_weights_from_it(server, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"out of reach.*HF_ENDPOINT"):
        ImageEmbedder("someone/tiny").transform(PIXELS)
    monkeypatch.setenv("HF_ENDPOINT", server)
    found = ImageEmbedder("someone/tiny").transform(PIXELS)
    assert (found == ImageEmbedder(str(tmp_path / "served")).transform(PIXELS)).all()
    assert not constants.HF_HUB_DISABLE_XET


@pytest.mark.parametrize("code", [429, 503])
def test_a_hub_that_is_busy_for_a_moment_is_asked_again(server, refusals, code, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", server)
    refusals.append(code)
    assert ImageEmbedder("someone/tiny").transform(PIXELS).shape == (2, 16)


def test_a_socks_proxy_beside_the_http_one_does_not_stop_a_download(server, monkeypatch):
    for name, value in {"HF_ENDPOINT": server, "https_proxy": server, "all_proxy": "socks://127.0.0.1:1"}.items():
        monkeypatch.setenv(name, value)
    close_session()
    try:
        assert ImageEmbedder("someone/tiny").transform(PIXELS).shape == (2, 16)
    finally:
        close_session()
    assert os.environ["all_proxy"] == "socks://127.0.0.1:1"  # noqa: SIM112


@pytest.mark.parametrize(
    ("name", "repository"),
    [
        ("someone/misspelt", "someone/misspelt"),
        ("rdnet_tiny.nv_in1k", "naver-ai/rdnet_tiny.nv_in1k"),
        ("resnet18.newer_than_timm", "timm/resnet18.newer_than_timm"),
    ],
)
def test_a_name_is_looked_for_where_timm_keeps_it_and_its_absence_is_not_blamed_on_the_network(
    server, name, repository
):
    with pytest.raises(InputError, match=f"backbone {repository} from.*Check the name"):
        ImageEmbedder(name).transform(PIXELS)
