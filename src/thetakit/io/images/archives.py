"""Zip and tar archives, unpacked into a scratch folder that lasts as long as the process."""

import atexit
import gzip
import lzma
import math
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Self

from thetakit.core.errors import InputError, listing, warn
from thetakit.core.exhaustion import MOVE_THE_CACHE, is_disk_full, writing_to
from thetakit.core.memory import folder_with_room
from thetakit.core.progress import say
from thetakit.core.scratch import remove_abandoned, scratch_folder
from thetakit.io.images.source import shown

_NOT_UNPACKED = (".7z", ".rar", ".zst")
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tbz", ".tar.xz", ".txz", *_NOT_UNPACKED)
MAX_MEMBERS, MAX_UNPACKED_BYTES = 1_000_000, 100 * 10**9
# Pictures hardly shrink, so an archive that grows more than this, past the first 100 MB, holds something else.
MAX_GROWTH, _BYTES_ALWAYS_ALLOWED = 200, 10**8
_LARGEST_RECORD = 2**22
_unpacked: dict[tuple[str, int, int, str | None], Path] = {}

Member = tuple[str, int, IO[bytes] | None]


def unpacked(archive: Path, encoding: str | None = None) -> Path:
    """A folder with the archive's plain files. `encoding` is that of their names."""
    if archive.suffix.casefold() in _NOT_UNPACKED:
        raise InputError(f"{shown(archive)} is of a kind that thetakit cannot read. Unpack it, and give the folder.")
    status = archive.stat()
    key = (os.path.realpath(archive), status.st_size, status.st_mtime_ns, encoding)
    if key not in _unpacked or not _unpacked[key].is_dir():
        scratch = folder_with_room("scratch", status.st_size)
        remove_abandoned(scratch)
        say(f"Unpacking {shown(archive)}.")
        with writing_to(scratch, MOVE_THE_CACHE), ExitStack() as stack:
            folder = stack.enter_context(scratch_folder(scratch))
            _unpack(archive, folder, encoding)
            atexit.register(stack.pop_all().close)
        _unpacked[key] = folder
    return _unpacked[key]


def _unpack(archive: Path, folder: Path, encoding: str | None) -> None:
    total, skipped = 0, []
    with _reporting_damage(archive):
        members = _zip_members if archive.suffix.casefold() == ".zip" else _tar_members
        for count, (name, size, content) in enumerate(members(archive, encoding or "utf-8"), 1):
            total += size
            _check_limits(archive, count, total)
            names = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
            path = folder.joinpath(*names)
            if content is None or ".." in names or not path.is_relative_to(folder) or path.exists():
                skipped.append(shown(name))
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            with content, path.open("xb") as file:
                shutil.copyfileobj(content, file)
    if skipped:
        warn(
            "unreadable",
            f"Skipped {len(skipped):,} entries of {shown(archive)} that are links, repeat a name or lead out of the "
            f"archive: {listing(skipped, 3)}.",
            ids=skipped,
        )


def _zip_members(path: Path, encoding: str) -> Iterator[Member]:
    with zipfile.ZipFile(path, metadata_encoding=encoding) as archive:
        members = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
        _check_limits(path, len(members), sum(member.file_size for member in members))
        for member in members:
            if member.flag_bits & 1:
                raise InputError(f"{path} needs a password. Unpack it, and give the folder.")
            yield member.filename, member.file_size, archive.open(member)


def _tar_members(path: Path, encoding: str) -> Iterator[Member]:
    with tarfile.open(path, "r:*", encoding=encoding, tarinfo=_CheckedHeader) as archive:
        for count, member in enumerate(archive, 1):
            _check_limits(path, count, member.offset_data)
            if not member.isdir():
                yield member.name, member.size, archive.extractfile(member) if member.isfile() else None
        # Only at the very end of their stream do gzip, bzip2 and xz compare their checksums.
        assert archive.fileobj is not None
        rest = archive.fileobj.read(2 * _LARGEST_RECORD)
        # Two blocks of zeros end an archive, and more fill its last record: 10 kB as a rule, or else a power of two.
        length = archive.fileobj.tell()
        record = math.gcd(length, _LARGEST_RECORD) if length % tarfile.RECORDSIZE else tarfile.RECORDSIZE
        if any(rest) or len(rest) > record:
            raise tarfile.ReadError("it goes on past its last file")


class _CheckedHeader(tarfile.TarInfo):
    """Left to itself, tarfile takes any header that it cannot read for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(str(error)) from None


def _check_limits(archive: Path, count: int, size: int) -> None:
    if count > MAX_MEMBERS:
        raise InputError(
            f"{archive} holds more than the limit of {MAX_MEMBERS:,} files. Unpack it, and give the folder."
        )
    if size > _BYTES_ALWAYS_ALLOWED and size > min(MAX_UNPACKED_BYTES, MAX_GROWTH * archive.stat().st_size):
        raise InputError(
            f"{archive} would unpack past the limit of {MAX_UNPACKED_BYTES / 1e9:g} GB, or of {MAX_GROWTH} times its "
            "own size. Unpack it, and give the folder."
        )


@contextmanager
def _reporting_damage(archive: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError:
        raise InputError(
            f"The names in {archive} are not UTF-8. Name their encoding, as with --encoding cp437 or --encoding gbk."
        ) from None
    except (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise InputError(
            f"{archive} is cut short or damaged: {cause}. Copy or download it again. If another program unpacks all "
            "of it, give that folder."
        ) from None
    except (OSError, ValueError, LookupError, NotImplementedError) as error:
        if is_disk_full(error):
            raise
        raise InputError(f"{archive} cannot be unpacked: {error}. Unpack it yourself, and give the folder.") from None
