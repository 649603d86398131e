"""The standard streams of a command: their encoding, and what happens when they cannot be written."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import TextIO, cast

# What a shell reports of a program that SIGPIPE ended.
_CLOSED_PIPE_CODE = 141
# Windows reports a closed pipe as EINVAL, and a terminal that has hung up gives EIO.
_READER_GONE = (errno.EPIPE, errno.EINVAL if sys.platform == "win32" else errno.EIO)


@contextmanager
def guarded_streams() -> Iterator[None]:
    """Without stderr a job goes on in silence. Without a reader of stdout it ends quietly."""
    with ExitStack() as stack:
        # A stream that was closed before the process started is None.
        results, remarks = (
            stream or stack.enter_context(open(os.devnull, "w", encoding="utf-8"))  # noqa: PTH123
            for stream in (sys.stdout, sys.stderr)
        )
        for stream in (results, remarks):
            if isinstance(stream, io.TextIOWrapper):
                # A file or a pipe gets UTF-8. A terminal keeps its own encoding, and what that lacks is spelt out.
                stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
        with redirect_stdout(cast(TextIO, _Results(results))), redirect_stderr(cast(TextIO, _Remarks(remarks))):
            yield


class _Remarks:
    """A stream that leads nowhere once a write has failed."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except OSError as error:
            self._give_up(error)
        return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        # Python flushes the stream again as it exits, and libraries write to its descriptor.
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, self._stream.fileno())
        os.close(nowhere)


class _Results(_Remarks):
    """A stream whose failure ends the command."""

    def _give_up(self, error: OSError) -> None:
        super()._give_up(error)
        if error.errno in _READER_GONE:
            sys.exit(_CLOSED_PIPE_CODE)
        raise OSError(error.errno, error.strerror, "standard output") from error
