"""Reading inputs, and replacing an output whole or not at all."""

import mmap
import os
import stat
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from larch_relax.errors import error

StrPath = str | os.PathLike[str]
Source = bytes | StrPath
"""What the Python API takes as an input: a file's contents, or its path."""
FileData = bytes | mmap.mmap
Buffer = bytes | bytearray | memoryview

_MAX_MAPPED_FILES = 128
_SMALLEST_MAPPED = 1 << 16
_mapped = weakref.WeakSet[mmap.mmap]()
"""Each holds a file descriptor, and a link may have more inputs than a process has descriptors."""


def map_file(path: StrPath) -> FileData:
    try:
        with open(path, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            is_large = stat.S_ISREG(status.st_mode) and status.st_size >= _SMALLEST_MAPPED
            if not is_large or len(_mapped) >= _MAX_MAPPED_FILES:
                return file.read()
            _mapped.add(data := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            return data
    except OSError as cause:
        raise error(os.fspath(path), f"cannot read: {cause.strerror}") from None
    except ValueError:
        raise error(os.fspath(path), "cannot read: a file name cannot hold a NUL byte") from None


def open_source(source: Source) -> tuple[str, FileData]:
    """Gives the name to use in messages, and the contents."""
    if isinstance(source, bytes):
        return "<bytes>", source
    return os.fspath(source), map_file(source)


def refuse_overwrite(output: StrPath, inputs: Iterable[StrPath]) -> None:
    if not os.path.isfile(output):
        return
    for path in inputs:
        if os.path.exists(path) and os.path.samefile(output, path):
            raise error(os.fspath(output), f"the output would overwrite the input {os.fspath(path)}")


@contextmanager
def replacing(path: StrPath, *, executable: bool = False) -> Iterator[BinaryIO]:
    """Yields a file that takes the place of `path` on success. A device or pipe is written to."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as device:
                yield device
            return
        target = os.path.realpath(path)
        draft = os.path.join(os.path.dirname(target), f".larch-{os.urandom(6).hex()}.tmp")
        mode = 0o777 if executable else 0o666
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                yield file
            os.replace(draft, target)
        finally:
            with suppress(OSError):
                os.unlink(draft)
    except OSError as cause:
        raise error(os.fspath(path), f"cannot write: {cause.strerror}") from None


def write_file(path: StrPath, chunks: Iterable[Buffer], *, executable: bool = False) -> None:
    with replacing(path, executable=executable) as file:
        file.writelines(chunks)


def make_rule(target: str, paths: list[str]) -> bytes:
    """Each input also gets an empty rule, so that make goes on when one is deleted."""

    def escaped(path: str) -> str:
        return path.replace("$", "$$").replace("#", "\\#").replace(" ", "\\ ")

    rule = " \\\n  ".join([f"{escaped(target)}:", *map(escaped, paths)])
    return os.fsencode("\n\n".join([rule, *(f"{escaped(path)}:" for path in paths)]) + "\n")
