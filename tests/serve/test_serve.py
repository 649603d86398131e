"""The server, in this process and on a loopback port of its own."""

import gzip
import json
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st

import thetakit
from tests.conftest import reports_skipped
from tests.samples import policies, write_class_folders
from thetakit import InputError
from thetakit.serve import create_app

POLICIES = policies(300)[["age", "region", "renewed"]]
INPUTS = POLICIES.drop(columns="renewed")
ROW = {"age": 40, "region": "north"}


def as_rows(frame):
    return json.loads(frame.to_json(orient="records", double_precision=15))


def assert_same(answer, expected):
    assert answer.status_code == 200, answer.text
    found = pd.DataFrame(answer.json()["predictions"])
    assert list(found) == list(expected)
    assert found["prediction"].tolist() == expected["prediction"].tolist()
    np.testing.assert_array_equal(found.filter(like="p_"), expected.filter(like="p_"))


@pytest.fixture(scope="module")
def table_run(tmp_path_factory):
    with reports_skipped():
        return thetakit.train_table(
            POLICIES, "renewed", model="logistic", validation_fraction=0.2, out=tmp_path_factory.mktemp("t") / "<b>run"
        )


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_class_folders(tmp_path_factory.mktemp("photos"), 30, side=8)


@pytest.fixture(scope="module")
def image_run(photos, tmp_path_factory):
    with reports_skipped():
        return thetakit.train_images(photos, model="logistic", out=tmp_path_factory.mktemp("i") / "run")


@pytest.fixture(scope="module")
def tables(table_run):
    return TestClient(create_app(table_run.path, max_upload=0.05))


@pytest.fixture(scope="module")
def pictures(image_run):
    return TestClient(create_app(image_run.path))


def test_rows_and_a_csv_file_get_the_answers_of_predict(tables, table_run):
    expected = table_run.predict(INPUTS)
    assert INPUTS["age"].isna().any()
    assert_same(tables.post("/predict", json={"rows": as_rows(INPUTS)}), expected)
    assert_same(tables.post("/predict", files={"file": ("new.csv", INPUTS.to_csv(index=False))}), expected)


def test_a_row_alone_is_answered_as_among_others_and_warnings_stay_with_their_request(tables):
    odd = {"age": None, "region": "moon"}
    alone, together = (tables.post("/predict", json={"rows": rows}).json() for rows in ([odd], [odd, ROW]))
    assert alone["predictions"][0] == pytest.approx(together["predictions"][0])
    assert any("moon" in warning["message"] for warning in alone["warnings"])
    assert "warnings" not in tables.post("/predict", json={"rows": [ROW]}).json()


def test_a_threshold_applies_as_in_predict(table_run):
    answer = TestClient(create_app(table_run, threshold="recall=0.99")).post("/predict", json={"rows": as_rows(INPUTS)})
    expected = table_run.predict(INPUTS, threshold="recall=0.99")
    assert_same(answer, expected)
    assert not expected.equals(table_run.predict(INPUTS))


def test_an_abstention_is_null(table_run):
    answer = TestClient(create_app(table_run, min_confidence=1)).post("/predict", json={"rows": [ROW]})
    assert answer.json()["predictions"][0]["prediction"] is None


def test_pictures_get_the_answers_of_predict_under_their_own_names(pictures, image_run, photos):
    paths = sorted(photos.glob("*/*.png"))[::7]
    answer = pictures.post("/predict", files=[("file", (path.name, path.read_bytes())) for path in paths])
    assert_same(answer, image_run.predict(paths))
    assert [row["id"] for row in answer.json()["predictions"]] == [path.name for path in paths]


def test_an_unreadable_picture_is_refused_alone_and_gets_an_empty_row_among_others(pictures, photos):
    content = next(photos.glob("*/*.png")).read_bytes()
    for bad in (b"", b"not a picture", content[:60]):
        refused = pictures.post("/predict", files={"file": ("bad.png", bad)})
        assert refused.status_code == 422 and "bad.png" in refused.json()["detail"]
    files = [("file", ("bad.png", b"not a picture")), ("file", ("good.png", content))]
    bad, good = pictures.post("/predict", files=files).json()["predictions"]
    assert bad["prediction"] is None and bad["reason"] and good["prediction"]


def test_no_path_is_taken_from_a_request(pictures, photos):
    path = str(next(photos.glob("*/*.png")))
    assert pictures.post("/predict", json={"rows": [{"path": path}]}).status_code == 415
    for field in ((None, path), (path, b""), ("list.txt", path)):
        assert pictures.post("/predict", files={"file": field}).status_code == 422


JSON, MULTIPART = {"content-type": "application/json"}, {"content-type": "multipart/form-data; boundary=x"}


@pytest.mark.parametrize(
    ("request_", "status", "phrase"),
    [
        ({"content": b"{", "headers": JSON}, 400, "not valid JSON"),
        ({"content": b"[" * 40_000, "headers": JSON}, 400, "not valid JSON"),
        ({"content": b'{"rows": [{"region": "\\ud800"}]}', "headers": JSON}, 400, "not valid JSON"),
        ({"content": b"no parts", "headers": MULTIPART}, 400, ""),
        ({"content": b"age,region"}, 415, "application/json"),
        ({"json": [ROW]}, 422, '"rows"'),
        ({"json": {"rows": []}}, 422, "at least one"),
        ({"json": {"rows": [{"age": 40}]}}, 422, "'region'"),
        ({"json": {"rows": [ROW, {"agee": 1, "region": "east"}]}}, 422, "'agee'"),
        ({"json": {"rows": [ROW | {"age": "old"}]}}, 422, "'old'"),
        ({"json": {"rows": [ROW | {"age": [1]}]}}, 422, "one number or text"),
        ({"files": {"table": ("a.csv", "age,region\n1,east")}}, 422, "'file'"),
        ({"files": {"file": ("a.csv", "age,region\nold,east\n2,east\n")}}, 422, "a.csv, row 2"),
        ({"files": {"file": ("a.csv", gzip.compress(b"age,region\n1,east"))}}, 422, "UTF-8 text"),
        ({"json": {"rows": [ROW] * 5000}}, 413, "0.05 MB"),
        ({"files": {"file": ("a.csv", b"1" * 60_000)}}, 413, "0.05 MB"),
        ({"content": [b" " * 30_000] * 2, "headers": JSON}, 413, "0.05 MB"),
    ],
)
def test_bad_input_gets_a_4xx_that_names_the_cause(tables, request_, status, phrase):
    answer = tables.post("/predict", **request_)
    assert answer.status_code == status, answer.text
    assert phrase in answer.json()["detail"]


CELLS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6)


@settings(max_examples=20)
@given(st.lists(st.fixed_dictionaries({"age": CELLS, "region": CELLS}), min_size=1, max_size=3))
def test_any_cells_are_answered_or_refused(tables, rows):
    answer = tables.post("/predict", content=json.dumps({"rows": rows}), headers=JSON)
    assert answer.status_code == 422 or len(answer.json()["predictions"]) == len(rows)


def test_the_server_describes_itself(tables):
    assert tables.get("/health").json() == {"status": "ok", "kind": "table", "model": "logistic", "max_upload_mb": 0.05}
    operation = tables.get("/openapi.json").json()["paths"]["/predict"]["post"]
    assert operation["requestBody"]["content"].keys() == {"application/json", "multipart/form-data"}
    assert "0.05 MB" in operation["responses"]["413"]["description"]
    page = tables.get("/").text
    assert "&lt;b&gt;run" in page and "<b>" not in page and "Drop a CSV file" in page
    assert "FormData" in tables.get("/static/page.js").text


def test_what_cannot_be_served_is_refused_at_the_start(cli, table_run):
    with pytest.raises(InputError, match="images and tables"):
        create_app(Path(__file__).parents[1] / "saved_runs/format-1/sequences-gru-classification/run")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert cli("serve", table_run.path, "--port", taken.getsockname()[1]).refused("--port")
    assert cli("serve", "absent", "--port", 0).refused("absent")
    with pytest.raises(InputError, match="threshold"):
        create_app(table_run, threshold="often")


def test_eight_clients_at_once_get_the_answers_of_predict(table_run):
    command = [sys.executable, "-m", "thetakit", "serve", table_run.path, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+", server.stderr.readline())[0]
            parts = [INPUTS[start::16] for start in range(16)]
            with httpx.Client(base_url=address, trust_env=False, timeout=60) as client, ThreadPoolExecutor(8) as pool:
                answers = list(pool.map(lambda part: client.post("/predict", json={"rows": as_rows(part)}), parts))
                assert client.get("/health", headers={"host": "localhost"}).status_code == 200
                assert client.get("/health", headers={"host": "elsewhere.test"}).status_code == 400
            server.send_signal(signal.SIGINT)
            assert server.wait(30) == 0
        finally:
            server.kill()
    for answer, part in zip(answers, parts, strict=True):
        assert_same(answer, table_run.predict(part))
