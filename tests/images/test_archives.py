"""An archive is unpacked whole, or refused."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thetakit import InputError
from thetakit.io.images.archives import unpacked

FILES = {f"{number}.png": np.random.default_rng(number).bytes(2000) for number in range(12)}
MEMBER_BYTES = 512 + 2048


def tar():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, content in FILES.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


@pytest.fixture(scope="module")
def unpack(tmp_path_factory):
    def write_and_unpack(name, content):
        (path := tmp_path_factory.mktemp("archive") / name).write_bytes(content)
        return {file.name: file.read_bytes() for file in unpacked(path).iterdir()}

    return write_and_unpack


@pytest.mark.parametrize(("suffix", "packer"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_several_streams_are_read_and_their_checksums_compared(unpack, suffix, packer):
    content = packer.compress(tar()[:9000]) + packer.compress(tar()[9000:])
    assert unpack(f"a.tar.{suffix}", content) == FILES
    for damaged in (content[:-6] + bytes([content[-6] ^ 1]) + content[-5:], content[:-3]):
        with pytest.raises(InputError, match=r"cut short or damaged|cannot be unpacked: Invalid data"):
            unpack(f"a.tar.{suffix}", damaged)


@given(st.integers(1, len(FILES) * MEMBER_BYTES) | st.integers(1, len(FILES)).map(lambda count: count * MEMBER_BYTES))
def test_a_tar_that_is_cut_anywhere_is_refused(unpack, length):
    with pytest.raises(InputError, match="cut short or damaged"):
        unpack("a.tar", tar()[:length])


@given(st.integers(1, len(FILES) - 1), st.sampled_from([b"\0", b"?"]), st.sampled_from([512, 100_000]))
def test_a_tar_with_a_lost_header_or_tail_is_refused(unpack, member, filler, length):
    content, start = bytearray(tar()), member * MEMBER_BYTES
    content[start : start + length] = filler * len(content[start : start + length])
    with pytest.raises(InputError, match="cut short or damaged"):
        unpack("a.tar", content)


@pytest.mark.parametrize("record", [512, 2**16, 2**20])
def test_a_tar_may_have_records_of_any_usual_size(unpack, record):
    content = tar()[: len(FILES) * MEMBER_BYTES + 1024]
    assert unpack("a.tar", content + bytes(-len(content) % record)) == FILES


def test_other_archives_are_refused_as_such(unpack):
    with pytest.raises(InputError, match=r"cannot read\. Unpack it"):
        unpack("a.7z", b"7z")


def test_a_zip_with_one_wrong_byte_is_refused(unpack):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a.png", b"the picture")
    with pytest.raises(InputError, match="cut short or damaged: Bad CRC"):
        unpack("a.zip", file.getvalue().replace(b"the picture", b"the fixture"))
