"""The options that every kind of training takes."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from itertools import count
from pathlib import Path
from typing import Any

from thetakit.core.checks import check_choice, check_number
from thetakit.core.errors import InputError, unknown_name
from thetakit.core.seeds import MAX_SEED
from thetakit.evaluation.decision import ThresholdRule
from thetakit.io.options import ReadOptions
from thetakit.runs.codec import as_json
from thetakit.runs.portable import without_folders
from thetakit.runs.record import Options
from thetakit.runs.unfinished import is_taken

MAX_FITS = 2000
MAX_TIME_BUDGET = 7 * 24 * 3600


@dataclass(frozen=True)
class TrainOptions(Options):
    """Beside the options that a run records, those that name files or hold only for this call."""

    out: str | os.PathLike[str] | None = None
    test: object = None
    resume: bool = False
    overwrite: bool = False
    reading: ReadOptions = field(default_factory=ReadOptions)

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "TrainOptions":
        """From the keywords of a `train_` function, among which are those of ReadOptions."""
        reading, others = ReadOptions.split_from(keywords)
        known = [field.name for field in fields(cls) if field.name != "reading"]
        if unknown := [name for name in others if name not in known]:
            setting = f'A setting of the model goes in settings, as in settings={{"{unknown[0]}": ...}}.'
            raise InputError(f"{unknown_name('option', unknown[0], known).message} {setting}")
        return cls(**others, reading=reading)

    def __post_init__(self) -> None:
        check_number("--test-fraction", self.test_fraction, at_least=0, below=1, optional=True)
        check_number("--validation-fraction", self.validation_fraction, at_least=0, below=1, optional=True)
        check_number("--cv", self.cv, at_least=2, at_most=MAX_FITS, whole=True, optional=True)
        check_number("--repeats", self.repeats, at_least=1, at_most=MAX_FITS // (self.cv or 1), whole=True)
        check_number("--time-budget", self.time_budget, above=0, at_most=MAX_TIME_BUDGET, optional=True)
        check_number("--seed", self.seed, at_least=0, at_most=MAX_SEED, whole=True)
        check_choice("--device", self.device, ("auto", "cpu", "cuda", "mps"))
        if self.final is not None:
            check_choice("--final", self.final, ("refit", "average"))
        if self.threshold is not None:
            ThresholdRule.parse(self.threshold)
        self._check_combinations()
        self._check_settings()

    def _check_combinations(self) -> None:
        if self.test is not None and self.test_fraction is not None:
            raise InputError("--test and --test-fraction both choose the test set. Give only one.")
        if self.cv is None and (self.repeats > 1 or self.final == "average"):
            raise InputError("--repeats and --final average work on folds. Add --cv, for example --cv 5.")
        if self.cv is not None and self.validation_fraction is not None:
            raise InputError("With --cv the folds are the validation data. Leave out --validation-fraction.")

    def _check_settings(self) -> None:
        for name, values in self.search.items():
            if name in self.settings:
                raise InputError(f"{name} is given to both --set and --search. Give it to only one.")
            if not isinstance(values, list | tuple) or not values:
                raise InputError(f"--search {name} needs a list of values, not {values!r}.")
        if math.prod(map(len, self.search.values())) > MAX_FITS:
            raise InputError(f"--search asks for more than {MAX_FITS:,} combinations. Search fewer values.")
        try:
            json.dumps(as_json([dict(self.settings), dict(self.search)]))
        except TypeError as error:
            raise InputError(f"A run can only record settings made of numbers, text and lists. {error}.") from None

    def destination(self, data: object) -> Path:
        """`out`, or the first free folder runs/NAME, runs/NAME-2, ... named after the data.

        A folder that an unfinished job is aimed at is free only for resuming.
        """
        if self.out is not None:
            return Path(self.out)
        name = Path(data).resolve().name.split(".")[0] if isinstance(data, str | os.PathLike) else ""
        stem = name.lstrip("-") or "run"
        folders = (Path("runs", stem if number == 1 else f"{stem}-{number}") for number in count(1))
        free = (folder for folder in folders if not folder.exists())
        return next(folder for folder in free if self.resume or not is_taken(folder))

    def recorded(self) -> Options:
        return Options(**{field.name: without_folders(getattr(self, field.name)) for field in fields(Options)})
