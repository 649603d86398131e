"""A first look at pictures in batches, which finds the unreadable ones and holds few pixels at a time."""

from collections.abc import Iterator

from thetakit.core.errors import InputError
from thetakit.io.images.picture import Shape
from thetakit.io.images.source import Decoded, ImageSource, warn_of_unreadable


def readable_batches(source: ImageSource, shape: Shape) -> Iterator[Decoded]:
    """The others are named in a warning at the end. It is an error if no picture can be read."""
    causes: dict[str, str] = {}
    first_failure, any_read = "", False
    for batch in source.batches(shape):
        decoded = batch.read(shape)
        for row, failure in decoded.failures.items():
            causes[batch.found.ids[row]] = failure.cause
            first_failure = first_failure or failure.message
        if len(decoded.dataset):
            any_read = True
            yield decoded
    if not any_read:
        raise InputError(f"{source.name} holds no readable picture. {first_failure}")
    warn_of_unreadable(causes)
