"""Picking the pictures that a report shows."""

from collections import Counter
from dataclasses import replace

import numpy as np

from thetakit.data.split import Split
from thetakit.evaluation.predictions import HeldOut, Predictions, label_text
from thetakit.io.images.picture import read_pixels
from thetakit.io.images.source import ImageSource
from thetakit.kinds.images.review.inspected import Inspected
from thetakit.kinds.images.review.maps import PASSES_A_MAP, glowing, heat_over
from thetakit.kinds.images.review.record import ConfusedPair, Exhibit, Exhibits, Filters
from thetakit.kinds.images.review.showing import LARGE, SMALL, label_name, packed, place, shown_pixels

_MISTAKES_SHOWN, _MAPS_SHOWN = 12, 6
_PAIRS_SHOWN, _PICTURES_A_PAIR = 3, 7
_LEAKS_SHOWN = 12
_FILTERS_SHOWN = 32


def exhibit(
    source: ImageSource, row: int, label: object, said: object, score: float | None = None, side: int = LARGE
) -> Exhibit:
    content = packed(shown_pixels(source, row, side))
    return Exhibit(place(source.found.ids[row]), content, label_name(label), label_name(said), score)


def mistakes(test: HeldOut, source: ImageSource, inspected: Inspected, passes: float) -> Exhibits:
    """The most confident mistakes, or the largest misses. Maps of their evidence may take `passes` predictions."""
    wrong, shown = _worst_first(test), []
    for rank, row in enumerate(wrong[:_MISTAKES_SHOWN]):
        shown.append(_mistake(test, source, row, LARGE))
        if rank < _MAPS_SHOWN:
            occlude = passes >= _MAPS_SHOWN * PASSES_A_MAP
            evidence = _evidence(source, row, test.predictions.take(np.array([row])), inspected, occlude)
            shown[-1] = replace(shown[-1], evidence=evidence)
    return Exhibits(len(wrong), shown)


def confused_pairs(test: HeldOut, source: ImageSource) -> list[ConfusedPair]:
    """Examples of the pairs of classes that are mixed up most, where the mistakes are too many to show them all."""
    wrong = _worst_first(test)
    if test.predictions.classes is None or len(wrong) <= _MISTAKES_SHOWN:
        return []
    truth, predicted = (label_text(its, test.predictions.classes) for its in (test.truth, test.predictions.predicted))
    pairs = []
    for (true, taken), count in Counter(zip(truth[wrong], predicted[wrong], strict=True)).most_common(_PAIRS_SHOWN):
        rows = wrong[(truth[wrong] == true) & (predicted[wrong] == taken)][:_PICTURES_A_PAIR]
        shown = [_mistake(test, source, row, SMALL) for row in rows]
        pairs.append(ConfusedPair(int((truth == true).sum()), Exhibits(count, shown)))
    return pairs


def leaked_pairs(source: ImageSource, split: Split) -> Exhibits | None:
    """Test pictures, each followed by a copy or relative that would have been trained on."""
    copies = split.splitter.copies
    if copies is None:
        return None
    others = np.setdiff1d(np.arange(len(copies)), split.test)
    leaked = split.test[np.isin(copies[split.test], copies[others])]
    if not len(leaked):
        return None
    rows = [row for held in leaked[:_LEAKS_SHOWN] for row in (held, others[np.argmax(copies[others] == copies[held])])]
    return Exhibits(len(leaked), [exhibit(source, row, "", "", side=SMALL) for row in rows])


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


def _worst_first(test: HeldOut) -> np.ndarray:
    predictions = test.predictions
    wrong = np.flatnonzero((test.truth != predictions.predicted).reshape(len(test), -1).any(axis=1))
    badness = np.abs(test.truth - predictions.predicted) if predictions.classes is None else predictions.confidence()
    return wrong[np.argsort(-badness[wrong], kind="stable")]


def _mistake(test: HeldOut, source: ImageSource, row: int, side: int) -> Exhibit:
    prediction = test.predictions.take(np.array([row]))
    truth, said = (label_text(its, prediction.classes)[0] for its in (test.truth[[row]], prediction.predicted))
    confidence = None if prediction.classes is None else float(prediction.confidence()[0])
    return exhibit(source, row, truth, said, confidence, side)


def _evidence(
    source: ImageSource, row: int, prediction: Predictions, inspected: Inspected, occlude: bool
) -> np.ndarray | None:
    if inspected.backbone is None and not occlude:
        return None
    seen = read_pixels(source.found.inputs[row], inspected.shape, source.decoding)[0]
    grid = inspected.evidence(seen, prediction) if occlude else inspected.patch_evidence(seen, prediction)
    if grid is None:
        return None
    whole = shown_pixels(source, row)
    return packed(glowing(whole, heat_over(grid, inspected.shape, *whole.shape[:2])))
