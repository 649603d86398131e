"""Pictures that a label table lists more than once."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from thetakit.core.errors import InputError, listing, warn
from thetakit.core.progress import say
from thetakit.io.images.picture import objects
from thetakit.io.images.request import Request
from thetakit.io.images.source import ImageSource

# With fewer pictures than this under several labels, the rows contradict each other by mistake.
_LEAST_SHARE_WITH_SEVERAL_ROWS = 0.1


def without_repeats(source: ImageSource, request: Request) -> ImageSource:
    """A picture counts once on each side of a given split, however many rows it has."""
    found = source.found
    rows_of = defaultdict(list)
    sides = np.zeros(len(found)) if found.parts is None else found.parts
    for row, key in enumerate(zip(found.ids, sides.tolist(), strict=True)):
        rows_of[key].append(row)
    repeated = [rows for rows in rows_of.values() if len(rows) > 1]
    long_form = request.options.label_separator == "rows"
    if not repeated and not long_form:
        return source
    firsts = np.array([rows[0] for rows in rows_of.values()])
    labels = [[found.y[row] for row in rows] for rows in rows_of.values()]
    conflicts = np.array([len(set(each)) > 1 for each in labels])
    ids, kept = found.ids[firsts[conflicts]].tolist(), source.take(firsts)
    lists = (
        f"{source.name} lists {len(ids):,} of its {len(firsts):,} pictures with different labels: {listing(ids, 3)}."
    )
    if not ids and not long_form:
        again = [found.ids[rows[0]] for rows in repeated]
        say(f"{source.name} lists {listing(again, 3)} more than once. Each picture counts once.")
        return kept
    if found.y.dtype.kind == "f":
        warn("repeated-rows", f"{lists} Each gets the mean of its numbers.", ids=ids)
        return kept.with_fields(targets=np.array([np.mean(each) for each in labels]))
    if not long_form and (request.options.label_separator == "none" or not isinstance(found.y[0], tuple)):
        if conflicts.mean() < _LEAST_SHARE_WITH_SEVERAL_ROWS or request.options.label_separator == "none":
            advice = "Correct those rows, or, if a picture may have several labels, use --label-separator rows."
            warn("repeated-rows", f"{lists} They were left out. {advice}", ids=ids)
            return kept.take(np.flatnonzero(~conflicts))
        # A table with a row for each label has no cause to repeat a row. One with a row for each opinion does.
        if any(len(set(each)) < len(each) for each in labels) or conflicts.sum() < 3:
            raise InputError(
                f"{lists} If a picture has all of its rows' labels, use --label-separator rows. "
                "To leave those pictures out, use --label-separator none."
            )
    if not long_form:
        warn(
            "repeated-rows", f"{lists} Each has the labels of all its rows; --label-separator none would leave it out."
        )
    merged = [{name for label in each for name in (label if isinstance(label, tuple) else [label])} for each in labels]
    targets = objects([tuple(sorted(names)) for names in merged])
    return replace(kept, found=replace(kept.found, targets=targets, label_type="text"))
