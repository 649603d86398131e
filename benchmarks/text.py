"""A table with a column of text, beside TF-IDF and a logistic regression whose penalty is tuned."""

import tempfile
from functools import partial

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import thetakit
from benchmarks.harness import more_data_path, peer, show, timed
from thetakit.core.threads import thread_budget

_INPUTS, _TARGET = ["text", "airline", "retweet_count"], "airline_sentiment"
_SPLITS = 3


def _tuned_script(X: pd.DataFrame, y: pd.Series, *, characters: bool) -> Pipeline:
    """The texts are vectorised once, and each penalty starts from the last one's fit and is scored on one fifth."""
    vectorisers = [TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)]
    if characters:
        vectorisers.append(TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), min_df=2, sublinear_tf=True))
    columns = make_column_transformer(
        *((vectoriser, "text") for vectoriser in vectorisers),
        (OneHotEncoder(), ["airline"]),
        (FunctionTransformer(np.log1p), ["retweet_count"]),
    )
    features = columns.fit_transform(X)
    train, held, train_y, held_y = train_test_split(features, y, test_size=0.2, stratify=y, random_state=0)
    model, losses = LogisticRegression(max_iter=1000, warm_start=True), {}
    for inverse_penalty in (0.3, 1, 3, 10, 30):
        model.set_params(C=inverse_penalty).fit(train, train_y)
        losses[inverse_penalty] = log_loss(held_y, model.predict_proba(held))
    return make_pipeline(columns, model.set_params(C=min(losses, key=losses.__getitem__)).fit(features, y))


def tweets() -> None:
    """On one thread. Our time covers every model that `auto` tries."""
    table = pd.read_csv(more_data_path("tables/Tweets.csv"), usecols=[*_INPUTS, _TARGET])
    ours, theirs = [], {"words": [], "words and characters": []}
    for seed in range(_SPLITS):
        with tempfile.TemporaryDirectory() as folder:
            run = thetakit.train_table(table, _TARGET, out=f"{folder}/run", seed=seed, threads=1)
            is_test = (pd.read_csv(run.path / "split.csv")["side"] == "test").to_numpy()
        ours.append((run.metrics["accuracy"]["value"], run.summary()["fit_seconds"]))
        train, test = table[~is_test], table[is_test]
        for name, results in theirs.items():
            with thread_budget(1):
                fit = partial(_tuned_script, train[_INPUTS], train[_TARGET], characters=name != "words")
                seconds, script = timed(fit)
            results.append((script.score(test[_INPUTS], test[_TARGET]), seconds))
    accuracy, seconds = np.mean(ours, axis=0)
    for name, results in theirs.items():
        their_accuracy, their_seconds = np.mean(results, axis=0)
        measured = (
            f"auto ({run.model}) {accuracy:.2%} in {seconds:.1f} s; "
            f"{peer('scikit-learn')} on {name} {their_accuracy:.2%} in {their_seconds:.1f} s"
        )
        met = accuracy >= their_accuracy and seconds <= their_seconds
        show(f"Airline tweets, mean of {_SPLITS} splits", measured, "no worse, and no slower", met)


BENCHMARKS = [tweets]
