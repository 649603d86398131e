"""Tables that are read in batches give what the same rows give in memory."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import thetakit
from tests.samples import policies, write_parquet_parts
from thetakit.io.tabular import batches as table_batches
from thetakit.io.tabular import parquet
from thetakit.kinds.table import stream as table_stream


@pytest.fixture(autouse=True)
def small_batches(monkeypatch, no_reports):
    monkeypatch.setattr(table_stream, "_SAMPLE_ROWS", 600)
    monkeypatch.setattr(parquet, "_CELLS_A_BATCH", 1)


def coefficients(run):
    table = pd.DataFrame(run.summary()["coefficients"])
    return table.set_index(list(table.columns.intersection(["class", "term"]))).sort_index()


def codes(run):
    return {warning["code"] for warning in run.summary()["warnings"]}


def test_a_streamed_fit_is_that_of_statsmodels(tmp_path):
    frame = policies()[["claims", "years", "power", "region"]]
    folder = write_parquet_parts(frame, tmp_path / "parts")
    run = thetakit.train_table(
        folder, "claims", exposure="years", model="poisson", test_fraction=0, out=tmp_path / "run"
    )
    theirs = smf.glm("claims ~ power + region", frame, family=sm.families.Poisson(), exposure=frame["years"]).fit(
        tol=1e-12
    )
    ours = coefficients(run).loc[theirs.params.index.str.replace("T.", "").str.replace("Intercept", "(Intercept)")]
    np.testing.assert_allclose(ours[["estimate", "std_error"]], np.c_[theirs.params, theirs.bse], rtol=1e-6)
    assert run.summary()["statistics"]["aic"] == pytest.approx(theirs.aic)
    assert run.summary()["rows"] == {"train": len(frame), "validation": 0, "test": 0}


@pytest.mark.parametrize(
    "options",
    [
        {"target": "claims", "model": "poisson", "exposure": "years", "settings": {"covariance": "robust"}},
        {"target": "cost", "model": "linear", "weight": "years"},
        {"target": "cost", "model": "glm", "offset": "years", "settings": {"family": "gamma"}},
        {"target": "claims", "model": "poisson", "settings": {"alpha": 0.01, "l1_ratio": 0.5, "scale": "standard"}},
        {"target": "renewed", "model": "logistic", "drop": "age", "settings": {"class_weight": "balanced"}},
        {"target": "region", "model": "logistic", "settings": {"alpha": 0.001}},
    ],
    ids=lambda options: f"{options['model']}-{options['target']}",
)
def test_streamed_and_in_memory_fits_agree(options, tmp_path):
    frame = policies()
    sources = {"streamed": write_parquet_parts(frame, tmp_path / "parts"), "whole": frame}
    runs = [
        thetakit.train_table(data, test_fraction=0, out=tmp_path / name, **options) for name, data in sources.items()
    ]
    streamed, whole = (coefficients(run)[["estimate", "std_error"]].astype(float) for run in runs)
    pd.testing.assert_frame_equal(streamed, whole, rtol=1e-5, atol=1e-8)
    assert runs[0].summary()["statistics"] | {"iterations": 0} == pytest.approx(
        runs[1].summary()["statistics"] | {"iterations": 0}
    )
    assert codes(runs[0]) == codes(runs[1])


def test_what_the_sample_misses_is_still_found(tmp_path):
    frame = policies().assign(twice=lambda frame: 2 * frame["power"])
    frame.loc[[10, 4000], ["region", "claims"]] = [["island", 0], ["Island ", 0]]
    frame.loc[:1100, "claims"] = np.nan
    frame.loc[10, "claims"] = 0
    folder = write_parquet_parts(frame, tmp_path / "parts")
    run = thetakit.train_table(folder, "claims", model="poisson", test_fraction=0, out=tmp_path / "run")
    notes = coefficients(run)["note"].rename(str.lower)
    assert (notes["region[island]"], notes["twice"]) == ("separated", "aliased")
    assert run.summary()["rows"]["train"] == len(frame) - 1100


def test_held_out_rows_are_not_learnt_from_and_groups_stay_whole(tmp_path):
    frame = policies().assign(customer=lambda frame: frame.index // 7)
    folder = write_parquet_parts(frame, tmp_path / "parts")
    run = thetakit.train_table(folder, "cost", model="linear", group="customer", out=tmp_path / "run")
    held = pd.read_csv(run.path / "predictions.csv")
    rest = frame.drop(index=held["id"] - 1)
    assert coefficients(run)["std_error"].isna().all()
    assert len(held) == pytest.approx(0.2 * len(frame), rel=0.2)
    assert not rest["customer"].isin(frame["customer"][held["id"] - 1]).any()
    again = thetakit.train_table(rest, "cost", model="linear", drop="customer", test_fraction=0, out=tmp_path / "again")
    np.testing.assert_allclose(again.predict(frame.loc[held["id"] - 1])["prediction"], held["prediction"])
    np.testing.assert_allclose(run.predict(folder).set_index("id")["prediction"][held["id"]], held["prediction"])


def test_a_given_test_set_is_checked_for_copies(tmp_path):
    frame = policies()
    folder = write_parquet_parts(frame[:4000], tmp_path / "parts")
    run = thetakit.train_table(folder, "renewed", test=frame[3998:], out=tmp_path / "run")
    assert [warning["ids"] for warning in run.summary()["warnings"] if warning["code"] == "leak"] == [[3998, 3999]]
    assert run.summary()["rows"]["train"] == 3998
    with pytest.raises(thetakit.InputError, match="learnt from some of these rows"):
        run.evaluate(frame)


def test_partitions_are_columns_and_other_models_read_the_folder_whole(tmp_path):
    policies().to_parquet(tmp_path / "parts", partition_cols=["region"])
    for model in ("logistic", "hinge"):
        run = thetakit.train_table(tmp_path / "parts", "renewed", model=model, out=tmp_path / model)
        assert "region[west]" in run.estimator.terms_


def test_bad_parts_are_named(cli, tmp_path):
    frame = policies()
    frame.loc[4990, "claims"] = -1
    folder = write_parquet_parts(frame, tmp_path / "parts")
    train = ("train", "table", folder, "--target", "claims", "--model", "poisson")
    assert cli(*train).refused("2.parquet, row 991", "zero or more")
    frame.drop(columns="age").to_parquet(folder / "3.parquet")
    assert cli(*train).refused("3.parquet", "'age'")
    (folder / "3.parquet").write_bytes(b"PAR1 cut short")
    assert cli(*train).refused("3.parquet", "damaged")


@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}])
def test_a_large_text_table_is_predicted_in_batches(style, tmp_path, monkeypatch):
    frame = policies()[:900]
    run = thetakit.train_table(frame, "cost", model="linear", out=tmp_path / "run")
    frame = frame.assign(note=np.where(frame.index % 3, "plain", 'two\nlines, "quoted"'))
    frame.loc[::100, "region"] = "moon"
    lines = frame.to_csv(index=False, **style)
    (tmp_path / "new.csv").write_text("Policies\n\n" + lines.replace("plain\n", "plain\n\n", 300))
    whole = run.predict(tmp_path / "new.csv")
    monkeypatch.setattr(table_batches, "_CHARACTERS_A_BATCH", 5000)
    with pytest.warns(thetakit.ThetakitWarning) as said:
        batches = list(run.predict_batches(tmp_path / "new.csv"))
    assert len(batches) > 10
    pd.testing.assert_frame_equal(pd.concat(batches, ignore_index=True), whole)
    assert [w.message.details["count"] for w in said if getattr(w.message, "code", "") == "unseen-level"] == [1, 8]
