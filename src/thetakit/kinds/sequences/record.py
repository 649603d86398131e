"""What a person asks of a job on sequences, and what its run keeps."""

from collections.abc import Sequence
from dataclasses import dataclass

from thetakit.io.sequences.roles import Roles
from thetakit.io.sequences.table import SequenceSchema
from thetakit.pipeline.kind import OpenRun
from thetakit.runs.record import SavedRun


@dataclass(frozen=True)
class SequenceRequest:
    roles: Roles
    positive: str | None = None


@dataclass(frozen=True)
class SequenceDetails:
    schema: SequenceSchema


@dataclass(frozen=True)
class Mistake:
    id: str
    # The start of a text, or the length of a recording.
    content: str
    truth: str
    predicted: str
    confidence: float


@dataclass(frozen=True)
class SequenceArtefacts:
    # The most confident ones.
    mistakes: Sequence[Mistake] = ()


SavedSequenceRun = SavedRun[SequenceDetails, SequenceArtefacts]
OpenSequenceRun = OpenRun[SequenceDetails, SequenceArtefacts]
