"""The run's own `predict`, for what a request holds."""

import io
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from thetakit.api.run import Run, settled_options
from thetakit.core.errors import InputError, ThetakitWarning, listing, warnings_to
from thetakit.core.scratch import temporary_folder
from thetakit.runs.codec import as_json
from thetakit.serve._requests import Upload

SERVED_KINDS = ("images", "table")

Answer = dict[str, list[dict[str, Any]]]


class Predictor:
    def __init__(self, run: Run, options: Mapping[str, Any]) -> None:
        if run.kind not in SERVED_KINDS:
            raise InputError(f"Only runs on images and tables can be served, and {run.path} is a run on {run.kind}.")
        self.run, self.options = run, settled_options(run, dict(options))
        # One prediction uses every core, and thread limits belong to the whole process, so requests take turns.
        self._turn = threading.Lock()

    @property
    def takes_pictures(self) -> bool:
        return self.run.kind == "images"

    def warm_up(self) -> None:
        """Load a backbone now, so that the first client does not wait for it or learn that it is missing."""
        if self.takes_pictures:
            Image.new("RGB", (64, 64), "gray").save(picture := io.BytesIO(), "PNG")
            self.files([Upload("", picture.getvalue())])

    def rows(self, rows: pd.DataFrame) -> Answer:
        return _answer(*self._predict(rows))

    def files(self, uploads: Sequence[Upload]) -> Answer:
        if self.takes_pictures:
            return self._pictures(uploads)
        if len(uploads) > 1:
            raise InputError("Upload one table at a time.")
        return self._table(uploads[0])

    def _pictures(self, uploads: Sequence[Upload]) -> Answer:
        try:
            table, warnings = self._predict([upload.content for upload in uploads])
        except InputError as error:
            raise InputError(f"{listing((upload.name for upload in uploads), most=3)}: {error.message}") from None
        return _answer(table.assign(id=[upload.name for upload in uploads]), warnings)

    def _table(self, upload: Upload) -> Answer:
        if not _is_text(upload.content):
            # A workbook, Parquet or gzip file may unpack to far more than the limit on uploads.
            raise InputError(f"{upload.name} is not a table in UTF-8 text. Save it as CSV in UTF-8.")
        with temporary_folder() as folder:
            (path := folder / "upload.csv").write_bytes(upload.content)
            try:
                table, warnings = self._predict(path)
            except InputError as error:
                raise InputError(error.message.replace(str(path), upload.name)) from None
        renamed = [ThetakitWarning(str(each).replace(str(path), upload.name), each.code) for each in warnings]
        return _answer(table, renamed)

    def _predict(self, data: Path | pd.DataFrame | list[bytes]) -> tuple[pd.DataFrame, list[ThetakitWarning]]:
        warnings: list[ThetakitWarning] = []
        with self._turn, warnings_to(warnings.append):
            return self.run.predict(data, **self.options), warnings


def _is_text(content: bytes) -> bool:
    try:
        return "\0" not in content.decode()
    except UnicodeDecodeError:
        return False


def _json_values(column: pd.Series) -> list[Any]:
    """Python's own numbers and texts, with None where a value is missing."""
    values = column.to_numpy()
    if values.dtype.kind in "biuf" and isinstance(column.dtype, np.dtype) and np.isfinite(values).all():
        return values.tolist()
    cells = column.to_numpy(object, na_value=None).tolist()
    return [cell if cell is None or isinstance(cell, str) else as_json(cell) for cell in cells]


def _answer(table: pd.DataFrame, warnings: Sequence[ThetakitWarning]) -> Answer:
    names, columns = list(table.columns), [_json_values(column) for _, column in table.items()]
    answer = {"predictions": [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]}
    if warnings:
        answer["warnings"] = [{"code": warning.code, "message": str(warning)} for warning in warnings]
    return answer
