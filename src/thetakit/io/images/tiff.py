"""The TIFF files of microscopes, scanners and satellites, which Pillow misreads or refuses. tifffile reads them."""

import io
import logging
import math
import zlib
from itertools import islice, takewhile
from typing import IO

import numpy as np
from PIL import Image
from PIL.TiffImagePlugin import ImageFileDirectory_v2
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

MAX_PAGES = 64
# GDAL's, which holds a number as text.
NO_DATA_TAG = 42113
_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_SENSOR_DATA = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_GREY_TYPES_OF_PILLOW = ("uint16", "int16", "int32", "float32")

# tifffile logs each damaged tag, which viewers pass over.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class Tiff:
    """The picture in an open file, and any further pages of its size. Nothing is decoded until it is asked for."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._pages = _main_pages(TiffFile(file))
        self._page = page = self._pages[0]
        self.width, self.height = page.imagewidth, page.imagelength
        self.deep = page.dtype is not None and page.dtype not in (np.uint8, bool)
        self.orientation = int(page.tags.valueof("Orientation", 1))
        self.info: dict[str, object] = {"icc_profile": page.iccprofile}
        self.bands = page.samplesperpixel
        self.no_data = page.tags.valueof(NO_DATA_TAG)

    @property
    def is_raw_photo(self) -> bool:
        return self._page.photometric in _SENSOR_DATA or self._page.is_dng

    @property
    def planes(self) -> int:
        """How many channels `stack` gives: the pages, or else the bands where there are more than a picture shows."""
        shown = 3 if self.bands >= 3 else 1
        has_more_bands = self._page.photometric != PHOTOMETRIC.SEPARATED and self.bands > shown + self._may_have_alpha
        return self.bands if len(self._pages) == 1 and has_more_bands else len(self._pages)

    @property
    def suits_pillow(self) -> bool:
        """Whether the first page is an ordinary picture, for which Pillow knows more kinds of compression."""
        page = self._page
        tiff = page.parent
        if page.offset != tiff.pages.first.offset or (tiff.is_bigtiff and tiff.byteorder == ">"):
            return False
        if page.photometric not in (*_GREY, PHOTOMETRIC.RGB) or page.compression == COMPRESSION.JPEG:
            return True
        if self.deep:
            is_grey = self.bands == 1 and page.photometric == PHOTOMETRIC.MINISBLACK
            return is_grey and str(page.dtype) in _GREY_TYPES_OF_PILLOW
        return self.bands == (1 if page.photometric in _GREY else 3) or page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,)

    def picture(self, *, invert: bool) -> tuple[np.ndarray, np.ndarray | None]:
        """H×W×1 or H×W×3 values, and any 8-bit opacity. `invert` honours a file in which 0 is white."""
        bands = self._bands(self._page)
        values, last = bands[..., : 3 if self.bands >= 3 else 1], bands[..., -1]
        if invert and self._page.photometric == PHOTOMETRIC.MINISWHITE and values.dtype.kind in "uf":
            white = 1 if values.dtype.kind == "f" else 2**self._page.bitspersample - 1
            values = white - values
        # Writers mark a fourth band as alpha by default, though it be infrared. Real alpha is mostly all or nothing.
        if self._may_have_alpha and 0 < np.count_nonzero(last) <= 2 * np.count_nonzero(last == last.max()):
            return values, np.rint(last * (255 / last.max())).astype(np.uint8)
        return values, None

    def stack(self) -> np.ndarray:
        """H×W×`planes` values."""
        if len(self._pages) == 1:
            return self._bands(self._page)
        return np.dstack([_grey(self._bands(page)) for page in self._pages])

    @property
    def _may_have_alpha(self) -> bool:
        return self.bands in (2, 4) and EXTRASAMPLE.UNSPECIFIED not in self._page.extrasamples

    def _bands(self, page: TiffPage) -> np.ndarray:
        if page.compression in (COMPRESSION.LZW, COMPRESSION.ZSTD):
            page = _deflated(self._file, page)
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        return np.concatenate(planes, axis=2)


def _main_pages(tiff: TiffFile) -> list[TiffPage]:
    """Up to one page past the limit. A camera or a slide scanner puts a preview first; a smaller page ends a stack."""
    pages = [page.aspage() for page in islice(tiff.pages, MAX_PAGES + 1)]
    if not pages:
        raise ValueError("it has no pages")
    hidden = [page.aspage() for page in islice(pages[0].pages or (), MAX_PAGES)]
    if pages[0].is_reduced or any(page.photometric in _SENSOR_DATA for page in hidden):
        return [max((*pages, *hidden), key=lambda page: page.imagewidth * page.imagelength)]
    return list(takewhile(lambda page: page.shaped[2:4] == pages[0].shaped[2:4], pages))


def _grey(bands: np.ndarray) -> np.ndarray:
    is_photo = bands.dtype == np.uint8 and bands.shape[2] >= 3
    return np.asarray(Image.fromarray(bands[..., :3]).convert("L")) if is_photo else bands[..., 0]


def _deflated(file: IO[bytes], page: TiffPage) -> TiffPage:
    """The page in a copy of the file, where its strips or tiles are packed as tifffile can unpack them.

    For LZW and Zstandard tifffile needs imagecodecs, which is 80 MB. Pillow has both, and is shown each strip as a
    grey picture of bytes.
    """
    file.seek(0)
    content = file.read()
    copy, offsets, sizes = io.BytesIO(content), [], []
    rows, width = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, page.imagewidth)
    row_bytes = math.ceil(width * page.shaped[4] * page.bitspersample / 8)
    for number, (offset, size) in enumerate(zip(page.dataoffsets, page.databytecounts, strict=True)):
        top = 0 if page.is_tiled else number % math.ceil(page.imagelength / rows) * rows
        height = rows if page.is_tiled else min(rows, page.imagelength - top)
        offsets.append(copy.seek(0, io.SEEK_END))
        strip = size and _unpacked(content[offset : offset + size], page.compression, row_bytes, height)
        sizes.append(copy.write(zlib.compress(strip, 0)) if strip else 0)
    copy.seek(0)
    tags = _page_at(copy, page.offset).tags
    segment = "Tile" if page.is_tiled else "Strip"
    tags["Compression"].overwrite(COMPRESSION.ADOBE_DEFLATE)
    tags[f"{segment}Offsets"].overwrite(offsets, dtype="I")
    tags[f"{segment}ByteCounts"].overwrite(sizes, dtype="I")
    return _page_at(copy, page.offset)


def _page_at(file: IO[bytes], offset: int) -> TiffPage:
    tiff = TiffFile(file, offset=0)
    tiff.filehandle.seek(offset)
    return TiffPage(tiff, index=0)


def _unpacked(strip: bytes, compression: int, width: int, height: int) -> bytes:
    tags, file = ImageFileDirectory_v2(), io.BytesIO()
    # Width, height, bits, compression, black as zero, and the one strip's place and length.
    tags.update({256: width, 257: height, 258: 8, 259: int(compression), 262: 1, 273: 0, 279: len(strip)})
    tags.save(file)
    file.write(strip)
    return Image.open(file, formats=["TIFF"]).tobytes()
