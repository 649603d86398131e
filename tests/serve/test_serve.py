"""The server, in this process and on a loopback port of its own."""

import gzip
import io
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import thetakit
from tests.samples import policies
from thetakit import InputError
from thetakit.serve import create_app
from thetakit.serve._json_rows import parse_rows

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
    client = TestClient(create_app(table_run, threshold="recall=0.8"))
    answer, health = client.post("/predict", json={"rows": as_rows(INPUTS)}), client.get("/health").json()
    expected = table_run.predict(INPUTS, threshold="recall=0.8")
    assert_same(answer, expected)
    assert not expected.equals(table_run.predict(INPUTS))
    assert health["classes"] == [name.removeprefix("p_") for name in expected.filter(like="p_")]
    flagged = expected["prediction"].astype(str) == health["positive"]
    assert flagged.equals(expected[f"p_{health['positive']}"] >= health["threshold"])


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
        ({"json": {"rows": [ROW, {"age": 1}]}}, 422, "differ in the columns 'region'"),
        ({"json": {"rows": [ROW, None]}}, 422, "at least one"),
        ({"json": {"rows": [ROW], "more": 1}}, 422, '"rows"'),
        ({"content": json.dumps({"rows": [ROW]}) * 2, "headers": JSON}, 400, "not valid JSON"),
        ({"content": b'{"rows": [{"region": "a"}, {"region": "\xff"}]}', "headers": JSON}, 400, "not valid JSON"),
        ({"content": b'{"rows": [{"age": 1}, {"age": ' + b"[" * 40_000, "headers": JSON}, 400, "not valid JSON"),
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


@given(st.data(), st.sampled_from([st.booleans(), st.integers(), st.floats(), st.text(max_size=6), CELLS]))
def test_rows_are_read_alike_in_utf_8_and_utf_16(data, cells):
    """Only UTF-8 goes through Arrow, so this compares the two parsers."""
    rows = data.draw(st.lists(st.fixed_dictionaries({"a": cells, "b": st.floats(-9, 9)}), min_size=1, max_size=3))
    rows = [dict(reversed(row.items())) if number else row for number, row in enumerate(rows)]
    body = json.dumps({"rows": rows}, indent=data.draw(st.sampled_from([None, 1])))
    pd.testing.assert_frame_equal(parse_rows(body.encode()), parse_rows(body.encode("utf-16")), check_exact=True)


def test_the_server_describes_itself(tables):
    health = {"status": "ok", "kind": "table", "model": "logistic", "task": "classification", "max_upload_mb": 0.05}
    assert tables.get("/health").json().items() >= (health | {"columns": ["age", "region"]}).items()
    operation = tables.get("/openapi.json").json()["paths"]["/predict"]["post"]
    assert operation["requestBody"]["content"].keys() == {"application/json", "multipart/form-data", "text/csv"}
    assert "0.05 MB" in operation["responses"]["413"]["description"]
    page = tables.get("/").text
    assert "&lt;b&gt;run" in page and "<b>" not in page and "Drop a CSV file" in page


def test_what_cannot_be_served_is_refused_at_the_start(cli, table_run):
    with pytest.raises(InputError, match="images and tables"):
        create_app(Path(__file__).parents[1] / "saved_runs/format-1/sequences-gru-classification/run")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert cli("serve", table_run.path, "--port", taken.getsockname()[1]).refused("--port")
    assert cli("serve", "absent", "--port", 0).refused("absent")
    assert cli("serve", table_run.path, "--allow-host", "*.example.org").refused("one whole name")
    with pytest.raises(InputError, match="threshold"):
        create_app(table_run, threshold="often")


def test_requests_that_wait_together_get_their_own_answers_warnings_and_errors(table_run, monkeypatch):
    parts = [INPUTS.dropna()[start::6] for start in range(6)]
    run, calls = thetakit.load(table_run.path), []

    def predict(rows, **options):
        """The first call is slow, so that the other requests queue up behind it."""
        calls.append(len(rows))
        time.sleep(0.3 if len(calls) == 1 else 0)
        return table_run.predict(rows, **options)

    monkeypatch.setattr(run, "predict", predict)
    for odd in ([], [[ROW | {"age": 40.5, "region": "moon"}]], [[ROW | {"age": 1e200}]]):
        calls.clear()
        with TestClient(create_app(run)) as client, ThreadPoolExecutor(7) as pool:
            answers = list(
                pool.map(lambda rows: client.post("/predict", json={"rows": rows}), [*map(as_rows, parts), *odd])
            )
        assert max(calls) > len(parts[0])
        for answer, part in zip(answers, parts, strict=False):
            assert_same(answer, table_run.predict(part.reset_index(drop=True)))
            assert [row["id"] for row in answer.json()["predictions"]] == list(range(len(part)))
            assert "warnings" not in answer.json()
        assert not odd or "moon" in answers[-1].text or "row 0" in answers[-1].json()["detail"]


def test_a_missing_column_is_told_with_all_that_the_model_needs(tables):
    detail = tables.post("/predict", json={"rows": [{"agee": 40, "colour": "red"}]}).json()["detail"]
    assert "no columns 'age', 'region'" in detail and "needs 'age', 'region'" in detail
    assert "'agee'" in detail and "colour" not in detail


OWN_IDS = "ID,age,region,note,prediction\n007,40,north,=1+1,a\n008,50,east,,b\n"


def test_the_ids_of_a_table_come_back_and_row_numbers_do_not_pass_for_them(tables, table_run, tmp_path):
    (tmp_path / "new.csv").write_text(OWN_IDS)
    for table in (table_run.predict(tmp_path / "new.csv"), table_run.explain(tmp_path / "new.csv")):
        assert table["id"].tolist() == ["007", "008"] and table["row"].tolist() == [2, 3]
    rows = tables.post("/predict", json={"rows": [ROW | {"id": 5}, ROW | {"id": 9}]}).json()["predictions"]
    assert [(row["id"], row["row"]) for row in rows] == [(5, 0), (9, 1)]


def test_a_column_that_named_the_rows_in_training_comes_back_under_its_own_name(tmp_path, no_reports):
    customers = POLICIES.assign(customer_id=np.arange(len(POLICIES)) + 1000)
    run = thetakit.train_table(customers, "renewed", model="logistic", out=tmp_path / "run")
    assert run.predict(customers[:2])["customer_id"].tolist() == [1000, 1001]


def test_predictions_come_beside_the_inputs_as_json_or_as_csv_that_runs_no_formula(tables):
    request = {"content": OWN_IDS, "headers": {"content-type": "text/csv"}}
    answer = tables.post("/predict?inputs=true", **request).json()
    assert answer["columns"][:2] == ["id", "prediction"]
    assert answer["columns"][-5:] == ["row", "age", "region", "note", "prediction (input)"]
    assert [row["note"] for row in answer["predictions"]] == ["=1+1", None]
    download = tables.post("/predict?inputs=true&format=csv", **request).text.splitlines()
    assert download[0].split(",") == answer["columns"]
    assert download[1].startswith("007,") and download[1].endswith(",2,40,north,'=1+1,a")
    assert tables.post("/predict?inputs=true", json={"rows": [ROW]}).json()["columns"][0] == "row"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_is_read_as_powershell_saves_it(tables, encoding):
    answer = tables.post("/predict", content=json.dumps({"rows": [ROW]}).encode(encoding), headers=JSON)
    assert answer.json() == tables.post("/predict", json={"rows": [ROW]}).json()


def test_a_picture_may_be_the_body_itself(pictures, image_run, photos):
    path = next(photos.glob("*/*.png"))
    answer = pictures.post("/predict", content=path.read_bytes(), headers={"content-type": "image/png"})
    assert_same(answer, image_run.predict([path]))


def test_the_map_is_the_one_that_explain_draws(pictures, image_run, photos, tmp_path):
    path = next(photos.glob("*/*.png"))
    answer = pictures.post("/explain", files={"file": ("a.png", path.read_bytes())})
    assert answer.headers["content-type"] == "image/png"
    image_run.explain(path, tmp_path / "why.png")
    sheet = Image.open(tmp_path / "why.png").tobytes()
    served = np.asarray(Image.open(io.BytesIO(answer.content)))
    assert served.std() > 0 and all(row.tobytes() in sheet for row in served)
    assert "'a.png'" in pictures.post("/explain", files={"file": ("a.png", b"no")}).json()["detail"]
    assert "one picture at a time" in pictures.post("/explain", files=[blank(8), blank(8)]).json()["detail"]


def blank(side):
    Image.new("RGB", (side, side), (side % 256, 0, 0)).save(content := io.BytesIO(), "PNG")
    return "file", (f"{side}.png", content.getvalue())


def test_pixels_are_limited_for_a_picture_for_a_request_and_at_one_time(image_run, pictures, monkeypatch):
    limited = TestClient(create_app(image_run, max_megapixels=0.01))
    for files, phrase in (([blank(8), blank(101)], "'101.png' is larger"), ([blank(100)] * 5, "may have 0.04")):
        refused = limited.post("/predict", files=files)
        assert refused.status_code == 413 and phrase in refused.json()["detail"]
    files = [blank(100), ("file", ("cut.png", blank(90)[1][1][:80])), blank(80), blank(50)]
    expected = pictures.post("/predict", files=files).json()["predictions"]
    counts, predict = [], image_run.predict
    monkeypatch.setattr(
        image_run, "predict", lambda data, **options: counts.append(len(data)) or predict(data, **options)
    )
    found = limited.post("/predict", files=files).json()["predictions"]
    assert counts == [1, 1, 2]
    assert [(row["id"], row["prediction"], bool(row["reason"])) for row in found] == [
        (row["id"], row["prediction"], bool(row["reason"])) for row in expected
    ]
