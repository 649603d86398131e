"""The command on a loopback port of its own: names, origins, stalled clients, stopping, and a reverse proxy."""

import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import httpx
import pytest

ROWS = {"rows": [{"age": 40, "region": "north"}]}
UPLOAD = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 9999\r\n\r\n{"
WITH_SHORT_LIMITS = """
from thetakit.cli import main
from thetakit.serve import guards, hosting
guards.READ_SECONDS, guards.MOST_UPLOADS, hosting.STOP_SECONDS = {read_seconds}, 4, 0.2
main()
"""


@contextmanager
def served(run, read_seconds):
    program = WITH_SHORT_LIMITS.format(read_seconds=read_seconds)
    command = [sys.executable, "-c", program, "serve", run.path, "--port", "0", "--allow-host", "https://Models.test/"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+", process.stderr.readline())[0]
            with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
                client.get("/health").raise_for_status()
                yield process, client
        finally:
            process.kill()


@pytest.fixture(scope="module")
def client(table_run):
    with served(table_run, read_seconds=1) as (process, client):
        yield client
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0


def connected(client, start):
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30)
    connection.sendall(start)
    return connection


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:1", "[::1]:80", "models.test", "MODELS.test.:8443"])
def test_it_answers_as_localhost_and_under_the_allowed_names(client, host):
    assert client.get("/health", headers={"host": host}).status_code == 200


@pytest.mark.parametrize("host", ["elsewhere.test", "models.test.elsewhere.test", "[", ""])
def test_another_name_is_refused_with_the_way_to_allow_it(client, host):
    refused = client.get("/health", headers={"host": host})
    assert refused.status_code == 400 and "--allow-host" in refused.json()["detail"]


def test_only_its_own_page_may_use_it_from_a_browser(client):
    own = str(client.base_url).rstrip("/")
    for headers in ({}, {"origin": own}, {"origin": "http://models.test:81"}, {"sec-fetch-site": "same-origin"}):
        assert client.post("/predict", json=ROWS, headers=headers).status_code == 200
    for headers in ({"origin": "http://localhost:1"}, {"origin": "null"}, {"sec-fetch-site": "same-site"}):
        refused = client.post("/predict", json=ROWS, headers=headers)
        assert refused.status_code == 403 and "other sites" in refused.json()["detail"]
    for destination, status in (("document", 200), ("iframe", 403)):
        headers = {"sec-fetch-site": "cross-site", "sec-fetch-dest": destination}
        assert client.get("/", headers=headers).status_code == status


def test_a_client_that_stalls_is_dropped(client):
    with connected(client, UPLOAD) as in_body, connected(client, b"GET / HT") as in_headers:
        answer = in_body.makefile("rb").read()
        assert answer.startswith(b"HTTP/1.1 408") and b"stalled" in answer
        assert in_headers.recv(1) == b""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM")
def test_stalled_uploads_neither_fail_the_health_check_nor_keep_it_from_stopping(table_run):
    with served(table_run, read_seconds=600) as (process, client), ExitStack() as stack:
        for _ in range(4):
            asking = UPLOAD.replace(b"Host", b"Expect: 100-continue\r\nHost").removesuffix(b"{")
            assert b"100 Continue" in stack.enter_context(connected(client, asking)).recv(100)
        assert client.get("/health").status_code == 200
        refused = client.post("/predict", json=ROWS)
        assert refused.status_code == 503 and "busy" in refused.json()["detail"]
        process.terminate()
        assert process.wait(30) in (-signal.SIGTERM, 128 + signal.SIGTERM)
        assert "Traceback" not in process.stderr.read()


NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path f; uwsgi_temp_path u; scgi_temp_path s;
    server {{
        listen 127.0.0.1:{port};
        location /model/ {{ proxy_pass http://127.0.0.1:{upstream}/; proxy_set_header Host $host; }}
    }}
}}
"""


@pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not installed")
def test_it_works_behind_nginx_under_a_path(client, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (tmp_path / "nginx.conf").write_text(NGINX.format(port=port, upstream=client.base_url.port))
    headers = {"host": f"models.test:{port}", "origin": f"http://models.test:{port}"}
    with (
        subprocess.Popen(["nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as nginx,
        httpx.Client(base_url=f"http://127.0.0.1:{port}/model/", headers=headers, trust_env=False) as proxied,
    ):
        try:
            while nginx.poll() is None and not (tmp_path / "nginx.pid").exists():
                time.sleep(0.01)
            assert proxied.post("predict", json=ROWS).json() == client.post("/predict", json=ROWS).json()
            links = re.findall(r'(?:href|src)="(?!data:)(.*?)"', proxied.get("").text)
            assert links and all(not link.startswith("/") and proxied.get(link).status_code == 200 for link in links)
            assert "--allow-host" in proxied.get("health", headers={"host": "elsewhere.test"}).text
        finally:
            nginx.terminate()
