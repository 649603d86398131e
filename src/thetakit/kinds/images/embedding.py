"""The backbone's pass over all pictures before the split. Its vectors show related pictures and train the head."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from thetakit.core import ranks
from thetakit.core.progress import say
from thetakit.data.dataset import TEST
from thetakit.io.images.lazy import lazy_pictures
from thetakit.io.images.source import ImageSource
from thetakit.vision.embedding import Embedding, View, embedding_device, load_encoder
from thetakit.vision.planning import MOST_PICTURES_FOR_TAPS, SHARE_FOR_EMBEDDING, Pace, measure_pace, plan
from thetakit.vision.settings import parsed_views

# Fewer take no time worth announcing.
_MANY_PICTURES = 2000


@dataclass(frozen=True, eq=False)
class FirstPass:
    # Lazy pictures, one for each of the source's.
    pictures: np.ndarray
    embedding: Embedding
    # Why it has that shape. None if the person chose the views.
    framing: str | None
    # Whether every picture holds its vector. A short time budget does not allow that.
    complete: bool
    # None where it was not worth measuring.
    pace: Pace | None
    seconds: float

    def vectors(self) -> np.ndarray | None:
        """The backbone's usual vectors of all pictures, as they are cached, if the pass was complete."""
        if not self.complete:
            return None
        return self.embedding.vectors(self.pictures, self.embedding.encoder.plain_width, self.embedding.engine.dtype)


def first_pass(
    source: ImageSource,
    classes: int = 1,
    settings: Mapping[str, Any] | None = None,
    time_budget: float | None = None,
    *,
    embed: bool = True,
) -> FirstPass:
    """For readable pictures, with the pretrained model's `settings`. Without `embed` it only chooses the shape."""
    settings = settings or {}
    encoder, device = load_encoder(settings.get("backbone")), embedding_device(settings.get("device", "auto"))
    started, pictures, parts = (
        time.perf_counter(),
        lazy_pictures(source.found.inputs, source.decoding),
        source.found.parts,
    )
    known = pictures if parts is None or (parts == TEST).all() else pictures[parts != TEST]
    pace = None
    if time_budget is not None or len(pictures) >= _MANY_PICTURES:
        pace = measure_pace(encoder, known, device)
    if settings.get("views") is None:
        budget = None if time_budget is None or pace is None else (time_budget, pace)
        chosen = plan(encoder.layout, known, classes, settings.get("image_size"), settings.get("resize"), budget)
        view, framing = View(chosen.shape), chosen.reason
        say(framing)
    else:
        view, framing = parsed_views(settings["views"], settings.get("resize") or "crop", encoder.layout)[0], None
    # With so many, even half of them are too many for a head that reads the earlier block.
    held_width = encoder.nested_widths[0] if len(pictures) > 2 * MOST_PICTURES_FOR_TAPS else None
    embedding = Embedding(encoder, view, device, held_width=held_width)
    seconds = 0 if pace is None else pace.seconds(view.shape, len(pictures))
    complete = embed and (time_budget is None or seconds < SHARE_FOR_EMBEDDING * time_budget)
    if complete:
        if len(pictures) >= _MANY_PICTURES:
            say(f"Embedding {len(pictures):,} pictures takes about {duration(seconds)}, less any that are cached.")
        embedding.share(pictures)
    return FirstPass(pictures, embedding, framing, complete, pace, ranks.broadcast(time.perf_counter() - started))


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} minutes"
