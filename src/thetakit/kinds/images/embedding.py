"""The backbone's pass over all pictures before the split, whose vectors show which of them are related."""

import time
from dataclasses import dataclass

import numpy as np

from thetakit.core import ranks
from thetakit.core.progress import say
from thetakit.data.dataset import TEST
from thetakit.io.images.picture import sample_of
from thetakit.vision.budget import Pace
from thetakit.vision.embedding import Embedding, View, embedding_device
from thetakit.vision.encoder import load_encoder
from thetakit.vision.framing import PictureSet, shapes_by_cost
from thetakit.vision.hub import is_folder

# Fewer take no time worth announcing.
_MANY_PICTURES = 2000
# More are compared at the backbone's smallest size, since a time budget or --image-size may ask for no larger one.
_MOST_AT_THE_STANDARD_SIZE = 5000


@dataclass(frozen=True, eq=False)
class GroupingPass:
    # Of the pictures outside a given test set.
    picture_set: PictureSet
    embedding: Embedding
    # None for many thumbnails, whose pixels say as much.
    vectors: np.ndarray | None
    seconds: float


def grouping_pass(
    pictures: np.ndarray, parts: np.ndarray | None = None, backbone: str | None = None, device: str = "auto"
) -> GroupingPass:
    """With the default backbone, whichever one is to learn. Only a folder stands in for it, as the way to work offline.

    A job with no settings learns from this same pass, through the cache.
    """
    encoder = load_encoder(backbone if backbone is not None and is_folder(str(backbone)) else None)
    started = time.perf_counter()
    picture_set = PictureSet.of(pictures if parts is None or (parts == TEST).all() else pictures[parts != TEST])
    shapes = shapes_by_cost(encoder.layout, picture_set)
    shape = shapes[0] if len(pictures) <= _MOST_AT_THE_STANDARD_SIZE else shapes[-1]
    embedding, vectors = Embedding(encoder, View(shape), embedding_device(device)), None
    if not picture_set.is_many_thumbnails:
        announce("Embedding", [embedding], pictures)
        vectors = embedding.shared(pictures, columns=embedding.plain_columns).pooled
    return GroupingPass(picture_set, embedding, vectors, ranks.broadcast(time.perf_counter() - started))


def announce(work: str, embeddings: list[Embedding], pictures: np.ndarray) -> None:
    """Say how long many lazy `pictures` will take. Every rank must call it."""
    if len(pictures) < _MANY_PICTURES:
        return
    new = [each for each in embeddings if ranks.broadcast(each.is_cached(sample_of(pictures)).mean() < 0.5)]
    if seconds := sum(Pace.measured(each, pictures).seconds(each.view.shape, len(pictures)) for each in new):
        duration = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} minutes"
        say(f"{work} {len(pictures):,} pictures takes about {duration}.")
