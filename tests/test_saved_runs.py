"""Runs that earlier versions saved still open, and predict what they did."""

import io

import pandas as pd
import pytest

import thetakit
from tests.cases import CASES
from tests.make_saved_runs import SAVED_RUNS
from thetakit.api.run import contents
from thetakit.kinds import kind_named
from thetakit.pipeline.saving import write_report
from thetakit.runs.folder import FORMAT_VERSION


@pytest.mark.parametrize("folder", sorted(SAVED_RUNS.glob("*/*")), ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_saved_run_opens_whole(folder, tmp_path):
    run, (data,) = thetakit.load(folder / "run"), folder.glob("data.*")
    predicted = pd.read_csv(io.StringIO(run.predict(data).to_csv(index=False)))
    expected = pd.read_csv(folder / "expected.csv")
    pd.testing.assert_frame_equal(predicted[expected.columns], expected, rtol=1e-3, atol=1e-4)
    write_report(kind_named(run.kind), contents(run), tmp_path / "report.html")
    assert "Verdict" in (tmp_path / "report.html").read_text()


def test_every_model_has_a_saved_run():
    assert {str(case) for case in CASES} <= {path.name for path in (SAVED_RUNS / f"format-{FORMAT_VERSION}").iterdir()}
