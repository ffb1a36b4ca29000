"""Standard streams whose failures are messages, whoever reads or prints."""

import errno
import io
import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from larch_relax.drafts import BlockingFile
from larch_relax.errors import LarchError, error
from larch_relax.files import note_stream_use, read_stream

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class _Input(io.FileIO):
    def readall(self) -> bytes:
        try:
            note_stream_use("standard input", 0, is_output=False)
            return read_stream("standard input", 0)
        except OSError as cause:
            raise error("standard input", f"cannot read: {cause.strerror}") from None


class _Output(BlockingFile):
    has_failed = False
    """From then on, what is still buffered is dropped, so that the failure is reported once."""

    def write(self, data: "ReadableBuffer", /) -> int:
        if self.has_failed:
            return memoryview(data).nbytes
        try:
            note_stream_use("standard output", 1, is_output=True)
            return super().write(data)
        except (OSError, LarchError) as cause:
            self.has_failed = True
            if sys.platform == "win32" and isinstance(cause, OSError) and cause.errno == errno.EINVAL:
                raise BrokenPipeError(errno.EPIPE, cause.strerror) from None
            # A closed pipe ends the command quietly.
            if isinstance(cause, BrokenPipeError | LarchError):
                raise
            raise error("standard output", f"cannot write: {cause.strerror}") from None


class _Messages(BlockingFile):
    def write(self, data: "ReadableBuffer", /) -> int:
        """There is nowhere to report a failure, and a lost warning is no reason to stop."""
        with suppress(OSError):
            return super().write(data)
        return memoryview(data).nbytes


def open_standard_streams() -> None:
    # The next file opened would take a closed stream's number, so fill it with one that fails alike.
    for descriptor, wrong_way in enumerate((os.O_WRONLY, os.O_RDONLY, os.O_RDONLY)):
        try:
            os.fstat(descriptor)
        except OSError:
            os.open(os.devnull, wrong_way)
    encoding = sys.__stdout__.encoding if sys.__stdout__ else None
    sys.stdin = io.TextIOWrapper(io.BufferedReader(_Input(0, "r", closefd=False)), encoding)
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.BufferedWriter(raw), encoding, "backslashreplace", line_buffering=True)
        for raw in (_Output(1, "w", closefd=False), _Messages(2, "w", closefd=False))
    )
    if sys.platform == "win32":
        # A console would read bytes in its own code page. Python's streams give it Unicode.
        if sys.__stdout__ and sys.__stdout__.isatty():
            sys.stdout = sys.__stdout__
        if sys.__stderr__ and sys.__stderr__.isatty():
            sys.stderr = sys.__stderr__
