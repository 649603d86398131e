"""The run's own `predict`, for the pictures or the rows that a request holds."""

import asyncio
import io
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import pandas as pd
from PIL import Image
from starlette.exceptions import HTTPException

from thetakit.api.run import Run, contents, open_run
from thetakit.core.errors import InputError, ThetakitWarning, listing, warnings_to
from thetakit.core.scratch import temporary_folder
from thetakit.core.threads import thread_budget
from thetakit.data.schema import Schema
from thetakit.io.images.decoder import MAX_PICTURE_PIXELS, read_header
from thetakit.io.options import ReadOptions
from thetakit.io.tabular.own_ids import beside_inputs
from thetakit.io.tabular.table import needed_columns, read_like
from thetakit.serve._answers import Answer
from thetakit.serve._json_rows import parse_rows
from thetakit.serve._requests import Upload

Result = TypeVar("Result")

# A request may hold this many pictures of the largest size.
_LARGEST_PICTURES_A_REQUEST = 4
_MOST_BYTES_TOGETHER = 20_000_000


class Predictor:
    def __init__(self, run: Run, min_confidence: float | None, threads: int | None) -> None:
        self.run = run
        self._threads = threads
        self._options = {"threads": threads} | ({} if min_confidence is None else {"min_confidence": min_confidence})
        self._worker = ThreadPoolExecutor(1)

    async def in_turn(self, work: Callable[[], Result]) -> Result:
        """One prediction uses every core, and may use much memory, so requests queue for one thread."""
        return await asyncio.get_running_loop().run_in_executor(self._worker, work)

    def _predict(self, data: Path | pd.DataFrame | list[bytes]) -> Answer:
        warnings: list[ThetakitWarning] = []
        with warnings_to(warnings.append):
            return Answer(self.run.predict(data, **self._options), warnings)


class PicturePredictor(Predictor):
    """No more than `max_megapixels` are decoded at once, however many cores there are."""

    def __init__(self, run: Run, min_confidence: float | None, threads: int | None, max_megapixels: float) -> None:
        super().__init__(run, min_confidence, threads)
        self._most_pixels = 1e6 * max_megapixels
        # A backbone loads now, so that the first client does not wait for it or learn that it is missing.
        Image.new("RGB", (64, 64), "gray").save(grey := io.BytesIO(), "PNG")
        self._predict([grey.getvalue()])

    def files(self, uploads: Sequence[Upload]) -> Answer:
        parts = self._parts(uploads)
        answers: list[Answer] = []
        errors: list[InputError] = []
        for part in parts:
            try:
                answers.append(self._predict([upload.content for upload in part]))
            except InputError as error:
                errors.append(error)
                answers.append(Answer(pd.DataFrame({"reason": [f"unreadable: {error.message}"] * len(part)})))
        names = [upload.name for upload in uploads]
        if len(errors) == len(parts):
            raise InputError(f"{listing(names, most=3)}: {errors[0].message}")
        return Answer.joined(answers).with_ids(names)

    def evidence(self, upload: Upload) -> bytes:
        """The picture under the map of `explain`, as PNG."""
        # It brings the report's code with it, which a server that only predicts does without.
        from thetakit.kinds.images.explaining import explained

        self._checked_pixels(upload)
        # /predict gives the same warnings, and a picture has no place for them.
        with warnings_to(lambda warning: None), thread_budget(self._threads):
            try:
                (explanation,) = explained(open_run(self.run), [upload.content], ReadOptions())
            except InputError as error:
                raise InputError(f"{upload.name!r}: {error.message}") from None
        Image.fromarray(explanation.evidence).save(content := io.BytesIO(), "PNG", compress_level=1)
        return content.getvalue()

    def _parts(self, uploads: Sequence[Upload]) -> list[list[Upload]]:
        sizes = [self._checked_pixels(upload) for upload in uploads]
        if sum(sizes) > (limit := _LARGEST_PICTURES_A_REQUEST * self._most_pixels):
            problem = f"The pictures have {sum(sizes) / 1e6:,.4g} megapixels in all"
            raise HTTPException(413, f"{problem}, and a request may have {limit / 1e6:,g}. Send fewer at a time.")
        parts: list[list[Upload]] = []
        room = -1.0
        for upload, size in zip(uploads, sizes, strict=True):
            if size > room:
                parts.append([])
                room = self._most_pixels
            parts[-1].append(upload)
            room -= size
        return parts

    def _checked_pixels(self, upload: Upload) -> int:
        """Only the header is read: a small file can unpack to gigabytes."""
        try:
            header = read_header(upload.content)
            pixels = 0 if header is None else header.height * header.width * header.pages
        except InputError:
            pixels = MAX_PICTURE_PIXELS + 1
        if pixels > self._most_pixels:
            limit = f"this server's limit of {self._most_pixels / 1e6:g} megapixels"
            raise HTTPException(413, f"{upload.name!r} is larger than {limit}. Scale it down.")
        return pixels


class RowPredictor(Predictor):
    """For JSON rows or a CSV file. By itself it serves a forecaster, whose answer has other rows than the request."""

    def queued(self, body: bytes, with_inputs: bool) -> Callable[[], Answer]:
        """Gives the work that answers JSON rows, for `in_turn`."""
        return lambda: self._predict(parse_rows(body))

    def file(self, upload: Upload, with_inputs: bool) -> Answer:
        if not _is_text(upload.content):
            # A workbook, Parquet or gzip file may unpack to far more than the limit on uploads.
            raise InputError(f"{upload.name} is not a table in UTF-8 text. Save it as CSV in UTF-8.")
        with temporary_folder() as folder:
            (path := folder / "upload.csv").write_bytes(upload.content)
            try:
                answer = self._predict(path)
            except InputError as error:
                raise InputError(error.message.replace(str(path), upload.name)) from None
            table = self._beside_file(answer.table, path) if with_inputs else answer.table
        renamed = [ThetakitWarning(str(each).replace(str(path), upload.name), each.code) for each in answer.warnings]
        return Answer(table, renamed)

    def _beside_file(self, table: pd.DataFrame, path: Path) -> pd.DataFrame:
        return table


@dataclass(eq=False)
class _JsonRequest:
    body: bytes
    answer: Answer | None = None

    @cached_property
    def rows(self) -> pd.DataFrame:
        return parse_rows(self.body)


class TablePredictor(RowPredictor):
    """`predict` takes little longer for ten requests' rows than for one's, so those that wait go together."""

    def __init__(self, run: Run, min_confidence: float | None, threads: int | None) -> None:
        super().__init__(run, min_confidence, threads)
        self._schema: Schema = contents(run).record.details.schema
        self.columns = needed_columns(self._schema)
        categories = {column.name for column in self._schema.features if column.kind == "category"}
        self._other_columns = set(self.columns) - categories
        self._waiting: deque[_JsonRequest] = deque()

    def queued(self, body: bytes, with_inputs: bool) -> Callable[[], Answer]:
        """Gives the work that answers JSON rows, for `in_turn`. An earlier request's turn may do most of it."""
        self._waiting.append(request := _JsonRequest(body))

        def answer() -> Answer:
            if request.answer is None:
                for alike in self._take_waiting():
                    self._answer_together(alike)
            own = request.answer or self._predict(request.rows)
            return Answer(beside_inputs(own.table, request.rows), own.warnings) if with_inputs else own

        return answer

    def _beside_file(self, table: pd.DataFrame, path: Path) -> pd.DataFrame:
        # `predict` has read the file once, and warned of it.
        with warnings_to(lambda warning: None):
            cells = read_like(path, self._schema, ReadOptions())
        return beside_inputs(table, cells) if isinstance(cells, pd.DataFrame) else table

    def _may_share(self, rows: pd.DataFrame) -> bool:
        """How numbers and dates in text are read may depend on the other rows, and so on another client's."""
        types = dict(zip(rows.columns, rows.dtypes, strict=True))
        return all(name in types and types[name].kind in "fib" for name in self._other_columns)

    def _take_waiting(self) -> Iterator[list[_JsonRequest]]:
        """In groups with the same columns and types. A request that is alone in its group answers itself."""
        groups: dict[tuple[object, ...], list[_JsonRequest]] = {}
        taken = 0
        while self._waiting and taken < _MOST_BYTES_TOGETHER:
            request = self._waiting.popleft()
            taken += len(request.body)
            # A body that cannot be read is refused in its own turn.
            with suppress(HTTPException):
                if self._may_share(request.rows):
                    groups.setdefault((*request.rows.columns, *request.rows.dtypes), []).append(request)
        return (group for group in groups.values() if len(group) > 1)

    def _answer_together(self, requests: Sequence[_JsonRequest]) -> None:
        """An error or a warning is one client's own. Then none is answered, and each asks again alone."""
        try:
            answer = self._predict(pd.concat([request.rows for request in requests]))
        except InputError:
            return
        if answer.warnings:
            return
        start = 0
        for request in requests:
            request.answer = Answer(answer.table.iloc[start : start + len(request.rows)])
            start += len(request.rows)


def _is_text(content: bytes) -> bool:
    try:
        return "\0" not in content.decode()
    except UnicodeDecodeError:
        return False
