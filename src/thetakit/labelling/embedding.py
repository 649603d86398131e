"""Embedding and grouping the pictures behind the page. The vectors go through the cache that training reads."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from thetakit.core.errors import InputError, ignoring, listing, warn
from thetakit.core.seeds import generator
from thetakit.core.threads import thread_count
from thetakit.data.duplicates import image_copies
from thetakit.io.images.lazy import lazy_pictures
from thetakit.io.images.source import warn_of_unreadable
from thetakit.kinds.images.related import find_related, thumbnail_shape
from thetakit.labelling.background import in_background
from thetakit.labelling.features import Features, FeatureTable
from thetakit.labelling.session import Session
from thetakit.vision.embedding import standard_embedding
from thetakit.vision.out_of_distribution import outliers

_LEAST_BATCH, _PICTURES_A_THREAD = 32, 4
# A first screen of varied pictures is worth a short wait.
_SECONDS_FOR_A_START = 4
_SECONDS_TO_STOP = 10


@dataclass(frozen=True)
class Progress:
    stage: Literal["loading", "embedding", "grouping", "done", "failed"]
    done: int
    total: int


class BackgroundEmbedding:
    """Gives the session new `Features` after each batch of pictures."""

    def __init__(self, session: Session, backbone: str | None) -> None:
        self._session, self._source, self._backbone = session, session.pile.source, backbone
        self.progress = Progress("loading", 0, len(self._source))
        self.notices: list[str] = []
        self.ended = threading.Event()
        self._has_started, self._must_stop = threading.Event(), threading.Event()
        self._start_by = time.monotonic() + _SECONDS_FOR_A_START

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = in_background(self._run, self._fail)
        try:
            yield
        finally:
            self._must_stop.set()
            thread.join(_SECONDS_TO_STOP)

    def wait_for_a_start(self) -> None:
        self._has_started.wait(max(0, self._start_by - time.monotonic()))

    def _run(self) -> None:
        features = Features.none(len(self._source))
        for features in self._batches():
            self._session.take_features(features)
            if features.embedded.any():
                self._has_started.set()
            if self._must_stop.is_set():
                return
        self.progress = replace(self.progress, stage="grouping")
        self._session.take_features(self._grouped(features))
        # The next change will meet the same obstacle, and tell of it.
        with suppress(InputError, OSError):
            self._session.settle(write=self._session.pile.labels_file.exists())
        self._end("done")

    def _fail(self, problem: str) -> None:
        self.notices.append(f"You can label, but without proposals, a score or a review. {problem}")
        warn("no-embedding", self.notices[-1])
        self._end("failed")

    def _end(self, stage: Literal["done", "failed"]) -> None:
        self.progress = replace(self.progress, stage=stage)
        self._has_started.set()
        self.ended.set()

    def _batches(self) -> Iterator[Features]:
        source, count = self._source, len(self._source)
        pictures = lazy_pictures(source.found.inputs, source.decoding)
        embedding = standard_embedding(pictures, self._backbone)
        # Labelled pictures come first, so that yesterday's model is soon back. The rest come as a growing sample.
        order = generator(0, "embedding").permutation(count)
        order = order[np.argsort(~self._session.snapshot().labelled[order], kind="stable")]
        table = FeatureTable(count, embedding.encoder.layout.groups)
        causes: dict[str, str] = {}
        size = max(_LEAST_BATCH, _PICTURES_A_THREAD * thread_count())
        for start in range(0, count, size):
            rows = order[start : start + size]
            found = embedding.embed(pictures[rows], quietly=True, skip_unreadable=True)
            causes |= {self._session.pile.ids[rows[at]]: failure.cause for at, failure in found.failures.items()}
            is_read = ~np.isin(np.arange(len(rows)), list(found.failures))
            pooled, keys = found.pooled[is_read], [picture.key for picture in pictures[rows[is_read]]]
            self.progress = Progress("embedding", start + len(rows), count)
            table.add(rows[is_read], pooled, embedding.encoder.plain(pooled), keys)
            yield table.features(rows[~is_read], is_last=start + size >= count)
        warn_of_unreadable(causes)
        if causes:
            self.notices.append(f"Not readable, and left out ({len(causes):,}): {listing(causes, 3)}.")

    def _grouped(self, features: Features) -> Features:
        rows = np.flatnonzero(features.embedded)
        if len(rows) < 2:
            return replace(features, is_complete=True)
        source = self._source.take(rows)
        decoded = source.read(thumbnail_shape(source), cache=True)
        rows, thumbnails = rows[decoded.rows], decoded.dataset.inputs
        vectors = features.vectors if len(rows) == len(features.vectors) else features.vectors[rows]
        with ignoring("related"):
            groups = find_related(decoded.source, image_copies(thumbnails), vectors, thumbnails)
        related = len(features.related) + features.related
        related[rows] = groups
        return replace(features, related=related, outliers=rows[outliers(vectors, groups)], is_complete=True)
