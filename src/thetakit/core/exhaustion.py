"""Recognising a full disk and too little memory, which each library reports in its own way."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

MOVE_THE_CACHE = "Free some space there, or set THETAKIT_CACHE to another folder."
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SHORT_WRITE_OF_NUMPY = re.compile(r"\d+ requested and \d+ written")
_NO_GPU_MEMORY = re.compile(
    r"(CUDA|HIP|XPU|MPS backend)( error:)? out of memory|CU(BLAS|DNN|SOLVER)_STATUS_\w*ALLOC\w*_FAILED"
)
_NO_MEMORY = re.compile(
    r"DefaultCPUAllocator: (can't allocate|not enough) memory"  # torch
    r"|^Out of Memory Error"  # DuckDB
    r"|Failed to allocate memory"  # ONNX Runtime
    r"|std::bad_alloc|bad allocation"  # Any library in C++
    r"|Cannot allocate memory|paging file is too small"  # The system
    r"|failed to map segment from shared object|cannot map zero-fill pages"  # An import
)


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and (error.errno in _NO_ROOM or bool(_SHORT_WRITE_OF_NUMPY.search(str(error))))


@contextmanager
def writing_to(
    place: str | os.PathLike[str], fix: str = "Free some space there, or write elsewhere."
) -> Iterator[None]:
    """Name `place` if its disk fills up. The error of a failed write names no file, and a draft's name tells little."""
    try:
        yield
    except OSError as error:
        if not is_disk_full(error) or not (error.filename is None or _is_draft(error.filename)):
            raise
        code = error.errno or errno.ENOSPC
        named = OSError(code, os.strerror(code), os.fspath(place))
        named.add_note(fix)
        raise named from error


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, OSError) and error.errno == errno.ENOMEM:
        return True
    return isinstance(error, MemoryError) or is_out_of_gpu_memory(error) or bool(_NO_MEMORY.search(str(error)))


def is_out_of_gpu_memory(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and bool(_NO_GPU_MEMORY.search(str(error)))


def raise_if_out_of_memory(error: BaseException) -> None:
    """For a handler that would otherwise blame the input."""
    if is_out_of_memory(error):
        raise error


def _is_draft(filename: object) -> bool:
    return ".thetakit-" in str(filename)
