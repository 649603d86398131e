"""The pictures that a page shows: which they are, and their pixels as a person sees them."""

import io
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
from PIL import Image

from thetakit.core.threads import parallel_map
from thetakit.data.split import Split
from thetakit.evaluation.predictions import HeldOut, label_text
from thetakit.io.images.picture import UnreadablePicture, decode, read_picture
from thetakit.io.images.source import ImageSource
from thetakit.kinds.images.review.inspected import Inspected
from thetakit.kinds.images.review.record import ConfusedPair, Example, Examples, Filters, Suspects
from thetakit.vision.label_errors import LIKELY_WRONG, class_errors, multilabel_errors, number_errors
from thetakit.vision.saliency import common_scale, glowing

LARGE, SMALL = 512, 256
# Below this side, JPEG's blocks would be as large as the subject.
_SMALLEST_JPEG = 96
_PLACEHOLDER = np.full((8, 8, 3), 200, np.uint8)
_SAMPLES = 6
_MISTAKES_SHOWN, MAPS_SHOWN = 12, 6
_PAIRS_SHOWN, _PICTURES_A_PAIR = 3, 7
_LEAKS_SHOWN = 12
_FILTERS_SHOWN = 32


def shown_pixels(source: ImageSource, row: int, side: int = LARGE) -> np.ndarray:
    """H×W×3, no larger than `side`. A file that has gone since it was read is a grey square."""
    try:
        decoded = decode(source.found.inputs[row], side, source.decoding)
    except UnreadablePicture:
        return _PLACEHOLDER
    image = decoded if isinstance(decoded, Image.Image) else read_picture(viewable(decoded))
    image = image.convert("RGB")
    image.thumbnail((side, side))
    return np.asarray(image)


def viewable(pixels: np.ndarray) -> np.ndarray:
    """Of any number of channels, the first three or the first."""
    return np.ascontiguousarray(pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1])


def packed(pixels: np.ndarray) -> np.ndarray:
    """The bytes of a picture file, a twentieth the size of the pixels."""
    pixels, buffer = viewable(pixels), io.BytesIO()
    image = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
    image.save(buffer, "PNG" if max(image.size) < _SMALLEST_JPEG else "JPEG", quality=92)
    return np.frombuffer(buffer.getvalue(), np.uint8)


def unpacked(content: np.ndarray) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(content.tobytes()), formats=("JPEG", "PNG")).convert("RGB"))


def place(sample_id: object) -> str:
    return sample_id if isinstance(sample_id, str) else f"row {sample_id}"


def label_name(label: object) -> str:
    return f"{label:.4g}" if isinstance(label, float | np.floating) else str(label) or "(no label)"


def example(
    source: ImageSource, row: int, label: object, said: object, score: float | None = None, side: int = LARGE
) -> Example:
    content = packed(shown_pixels(source, row, side))
    return Example(place(source.found.ids[row]), content, label_name(label), label_name(said), score)


def find_suspects(
    source: ImageSource,
    vectors: np.ndarray,
    groups: np.ndarray | None,
    train_rows: np.ndarray | None = None,
    predicted: np.ndarray | None = None,
    most_shown: int = 12,
) -> Suspects:
    """Of every picture of `source`. Only the rows `train_rows`, by default all, are learnt from.

    `predicted` is as `vision.label_errors` takes it.
    """
    targets, names = source.found.y, source.found.label_names
    if targets.ndim == 2:
        errors = multilabel_errors(vectors, targets, train_rows, groups, predicted)
        suggested = label_text(errors.suggested, names)
    elif targets.dtype.kind == "f":
        errors = number_errors(vectors, targets, train_rows, groups, predicted)
        suggested = errors.suggested
    else:
        codes, classes = pd.factorize(targets, sort=True)
        errors = class_errors(vectors, codes, train_rows, groups, predicted)
        suggested = classes[errors.suggested]
    labels, scores = label_text(targets, names), errors.score
    order = np.argsort(-scores, kind="stable")
    count = min((scores >= LIKELY_WRONG).sum(), most_shown)
    shown = parallel_map(
        lambda row: example(source, row, labels[row], suggested[row], float(scores[row])), order[:count]
    )
    return Suspects(source.found.ids[order], labels[order], suggested[order], scores[order], shown)


def mistakes(test: HeldOut, source: ImageSource, inspected: Inspected, map_scale: float | None) -> Examples:
    """The most confident mistakes, or the largest misses. The first get a map of their evidence, if it has a scale."""
    wrong = worst_first(test)

    def shown(rank: int) -> Example:
        row = wrong[[rank]]
        pixels = shown_pixels(source, row[0])
        mistake = _mistake(test, source, row[0], pixels)
        if map_scale is None or rank >= MAPS_SHOWN:
            return mistake
        heat = inspected.heat(inspected.inputs(source.take(row)), test.predictions.take(row), *pixels.shape[:2])
        return replace(mistake, evidence=packed(glowing(pixels, heat, map_scale)))

    return Examples(len(wrong), inspected.side_by_side(shown, range(min(len(wrong), _MISTAKES_SHOWN))))


def confused_pairs(test: HeldOut, source: ImageSource) -> list[ConfusedPair]:
    """Examples of the pairs of classes that are mixed up most, where the mistakes are too many to show them all."""
    wrong = worst_first(test)
    if test.predictions.classes is None or len(wrong) <= _MISTAKES_SHOWN:
        return []
    truth, predicted = (label_text(its, test.predictions.classes) for its in (test.truth, test.predictions.predicted))
    pairs = []
    for (true, taken), count in Counter(zip(truth[wrong], predicted[wrong], strict=True)).most_common(_PAIRS_SHOWN):
        rows = wrong[(truth[wrong] == true) & (predicted[wrong] == taken)][:_PICTURES_A_PAIR]
        shown = [_mistake(test, source, row, shown_pixels(source, row, SMALL)) for row in rows]
        pairs.append(ConfusedPair(int((truth == true).sum()), Examples(count, shown)))
    return pairs


def leaked_pairs(source: ImageSource, split: Split) -> Examples | None:
    """Test pictures, each followed by a copy or relative that would have been trained on."""
    copies = split.splitter.copies
    if copies is None:
        return None
    others = np.setdiff1d(np.arange(len(copies)), split.test)
    leaked = split.test[np.isin(copies[split.test], copies[others])]
    if not len(leaked):
        return None
    rows = [row for held in leaked[:_LEAKS_SHOWN] for row in (held, others[np.argmax(copies[others] == copies[held])])]
    return Examples(len(leaked), [example(source, row, "", "", side=SMALL) for row in rows])


def sample_rows(source: ImageSource, split: Split) -> np.ndarray:
    """A few test pictures, or without a test set training pictures, with each label in turn."""
    rows = split.test if len(split.test) else split.development
    labels = label_text(source.found.y[rows], source.found.label_names)
    turns = pd.Series(rows).groupby(labels).cumcount().to_numpy()
    return rows[np.argsort(turns, kind="stable")[:_SAMPLES]]


def files_of(source: ImageSource) -> list[np.ndarray]:
    return parallel_map(lambda row: packed(shown_pixels(source, row, SMALL)), range(len(source)))


def map_scale(source: ImageSource, inspected: Inspected) -> float:
    inputs, shape = inspected.inputs(source), inspected.shape
    predictions = inspected.predict(inputs)

    def heat(row: int) -> np.ndarray:
        return inspected.heat(inputs[[row]], predictions.take(np.array([row])), shape.height, shape.width)

    return common_scale(inspected.side_by_side(heat, range(len(inputs))))


def filters(inspected: Inspected) -> Filters | None:
    if inspected.network is None:
        return None
    from thetakit.neural.interpretation import first_filters

    shape = inspected.shape
    weights = first_filters(inspected.network, (shape.height, shape.width, shape.channels))
    if weights is None:
        return None
    strongest = np.argsort(-weights.std(axis=(1, 2, 3)), kind="stable")[:_FILTERS_SHOWN]
    return Filters(weights[np.sort(strongest)], len(weights))


def worst_first(test: HeldOut) -> np.ndarray:
    predictions = test.predictions
    wrong = np.flatnonzero((test.truth != predictions.predicted).reshape(len(test), -1).any(axis=1))
    badness = np.abs(test.truth - predictions.predicted) if predictions.classes is None else predictions.confidence()
    return wrong[np.argsort(-badness[wrong], kind="stable")]


def _mistake(test: HeldOut, source: ImageSource, row: int, pixels: np.ndarray) -> Example:
    prediction = test.predictions.take(np.array([row]))
    truth, said = (label_text(its, prediction.classes)[0] for its in (test.truth[[row]], prediction.predicted))
    confidence = None if prediction.classes is None else float(prediction.confidence()[0])
    return Example(place(source.found.ids[row]), packed(pixels), label_name(truth), label_name(said), confidence)
