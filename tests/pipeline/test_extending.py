"""A new kind of data is one module, and a new image model is one ModelSpec. This is that module."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from scipy import special
from sklearn.base import BaseEstimator

import thetakit
from tests.samples import write_class_folders
from thetakit.api.training import train
from thetakit.core.state import Stateful
from thetakit.data.dataset import Dataset
from thetakit.evaluation.classes import ClassEvaluator
from thetakit.evaluation.models import Abilities, ModelSpec
from thetakit.evaluation.predictions import prediction_table
from thetakit.kinds import KINDS, kind_named
from thetakit.pipeline.job import Candidate, Job, Plan
from thetakit.pipeline.kind import Kind
from thetakit.pipeline.scoring import class_evaluator, rescore
from thetakit.report import classification
from thetakit.report.blocks import Section, Text


class NearestMean(Stateful, BaseEstimator):
    saved_attributes = ("classes_", "means_")

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.means_ = np.array([np.reshape(X, (len(y), -1))[y == name].mean(axis=0) for name in self.classes_])
        return self

    def predict_proba(self, X):
        distances = np.linalg.norm(np.reshape(X, (len(X), 1, -1)) - self.means_, axis=2)
        return special.softmax(-distances / self.means_.std(), axis=1)

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


NEAREST_MEAN = ModelSpec("nearest", "The class whose mean is nearest.", {"classification": NearestMean})


@dataclass(frozen=True)
class WordDetails:
    letters: str


@dataclass(frozen=True)
class WordArtefacts:
    lengths: np.ndarray | None = None


def read_words(path, letters):
    words, labels = np.array([line.split() for line in Path(path).read_text().splitlines()], object).T
    counts = np.array([[word.count(letter) for letter in letters] for word in words], float)
    return Dataset(counts, words, labels)


@dataclass(eq=False, kw_only=True)
class WordJob(Job):
    letters: str

    def plan(self, split):
        evaluator = ClassEvaluator.for_training(self.dataset.y[split.development], None, None)
        candidate = Candidate(NEAREST_MEAN, NEAREST_MEAN.build(self.task))
        return Plan([candidate], evaluator, WordDetails(self.letters), WordArtefacts(self.dataset.inputs.sum(axis=1)))


class WordKind(Kind):
    name, details_type, artefacts_type = "words", WordDetails, WordArtefacts
    models, commands = {"nearest": NEAREST_MEAN}, {"predict": (), "evaluate": ()}

    def read(self, data, request, options):
        return WordJob(task="classification", dataset=read_words(data, request), letters=request)

    def evaluator(self, record):
        return class_evaluator(record)

    def predict(self, run, data, reading):
        words = read_words(data, run.details.letters)
        return [prediction_table(words.ids, run.model.predict(words))]

    def evaluate(self, run, data, reading, *, report):
        return rescore(run, self.evaluator(run.record), read_words(data, run.details.letters))

    def sections(self, run):
        longest = Text(f"The longest word has {run.artefacts.lengths.max():.0f} letters.")
        return [Section("Words", [longest]), classification.confusion(run.samples.test)]


def test_a_kind_of_data_from_one_module(monkeypatch, cli):
    monkeypatch.setitem(KINDS, "words", WordKind)
    lines = [f"{main * (4 + n % 5)}{other * (n % 3)} {main}" for main, other in ("ab", "ba") for n in range(30)]
    Path("words.txt").write_text("\n".join(lines))
    train("words", "words.txt", "ab", {"out": "run", "cv": 3})
    run = thetakit.load("run")
    assert run.kind == "words" and run.metrics["accuracy"]["value"] == 1
    assert run.predict("words.txt")["prediction"].tolist() == ["a"] * 30 + ["b"] * 30
    assert "The longest word has 10 letters." in run.report_path.read_text()
    assert cli("evaluate", "run", "words.txt", "--json").json["rows"]["test"] == 60
    with pytest.raises(thetakit.InputError, match="`recommend` does not apply"):
        run.recommend()


def test_an_image_model_from_one_spec(monkeypatch, cli):
    monkeypatch.setitem(kind_named("images").models, "nearest", NEAREST_MEAN)
    write_class_folders(Path("photos"), 45, side=8)
    assert cli("train", "images", "photos", "--model", "nearest", "--out", "run", "--json").json["model"] == "nearest"
    predictions = thetakit.load("run").predict("photos")
    assert (predictions["prediction"] == predictions["id"].str.split("/").str[0]).mean() > 0.9
    assert "Confusion matrix" in Path("run/report.html").read_text()
    assert "nearest" in cli("models").stdout


class CrossValidatedNearestMean(NearestMean):
    def fit(self, X, y, folds):
        self.out_of_fold_ = np.empty((len(y), len(set(y))))
        for kept, held in folds:
            self.out_of_fold_[held] = NearestMean().fit(X[kept], y[kept]).predict_proba(X[held])
        return super().fit(X, y)


@pytest.mark.usefixtures("no_reports")
@pytest.mark.parametrize("rival_has_folds", [True, False])
def test_a_later_candidate_with_its_own_inputs_wins_only_by_a_gain(monkeypatch, rival_has_folds):
    abilities = Abilities(folds=5, out_of_fold=True)
    folded = ModelSpec("nearest", "", {"classification": CrossValidatedNearestMean}, abilities)
    rival = folded if rival_has_folds else NEAREST_MEAN

    def plan(job, split):
        def challenge(selector):
            assert selector.leader.mean < 0.7
            for label in ("both letters", "both letters again"):
                candidate = Candidate(rival, rival.build(job.task), label=label, inputs=job.dataset.inputs)
                if selector.screen(candidate, selector.sample(30)).mean > 0.7:
                    selector.enter(candidate)

        noise = np.random.default_rng(0).normal(size=job.dataset.inputs.shape)
        first = Candidate(folded, folded.build(job.task), inputs=noise)
        return replace(
            usual_plan(job, split), candidates=[first], challenge=challenge, own_folds=True, nested_folds=True
        )

    usual_plan = WordJob.plan
    monkeypatch.setattr(WordJob, "plan", plan)
    monkeypatch.setitem(KINDS, "words", WordKind)
    lines = [f"{main * (4 + n % 9)}{other * (n % 3)} {main}" for main, other in ("ab", "ba") for n in range(60)]
    Path("words.txt").write_text("\n".join(lines))
    train("words", "words.txt", "ab", {"out": "run"})
    record = json.loads(Path("run/run.json").read_text())
    selection = record["selection"]
    assert [trial["label"] for trial in selection["trials"]] == [None, "both letters", "both letters again"]
    assert selection["best"] == 1 and [trial["sample"] for trial in selection["screened"]] == [30, 30]
    assert selection["final"] == (None if rival_has_folds else "refit")
    assert record["cross_validated"]["score"]["value"] == 1
    assert record["rows"]["validation"] == 0 and record["scores"]["metrics"]["accuracy"]["value"] == 1
