"""How one output reaches its place. `files.py` decides whether it may."""

import errno
import io
import mmap
import os
import re
import signal
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

Buffer = bytes | bytearray | memoryview
Identity = tuple[int, int]

_MAX_LINKS = 40
_WRITTEN_AT_ONCE = 1 << 18
"""For more, Linux caches the file in large blocks of memory, which a virtual machine is slow to supply."""
_OWN_DESCRIPTORS = "/proc/self/fd"
_DESCRIPTOR = r"(?:/dev|(?P<process>/proc/\d+)(?:/task/\d+)?)/fd/(?P<number>\d{1,9})"
_ENDING_SIGNALS = ("HUP", "INT", "QUIT", "TERM", "ALRM", "USR1", "USR2", "XCPU", "VTALRM", "PROF", "PIPE")


def identity(status: os.stat_result) -> Identity:
    return status.st_dev, status.st_ino


@contextmanager
def holding_signals() -> Iterator[None]:
    """A signal that would end the process waits for the end of the block."""
    with ExitStack() as cleanup:
        if sys.platform != "win32":
            before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
            cleanup.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.Signals[f"SIG{n}"] for n in _ENDING_SIGNALS])
        yield


class BlockingFile(io.FileIO):
    """Waits even if another program has made the shared pipe or terminal non-blocking."""

    def write(self, data: "ReadableBuffer", /) -> int:
        while (count := super().write(data)) is None:
            import select

            select.select([], [self], [])
        return count


class Destination:
    """Where an output's name leads."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.path, link = _follow_links(name)
        is_ours = link and link["process"] in (None, os.path.realpath("/proc/self"))
        self.descriptor = int(link["number"]) if link and is_ours else None
        try:
            self.status: os.stat_result | None = os.stat(name)
        except FileNotFoundError:
            if link or not name:
                raise
            self.status = None
        if self.status and stat.S_ISDIR(self.status.st_mode):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        self.is_file = not self.status or stat.S_ISREG(self.status.st_mode)
        self.is_replaced = self.is_file and not link

        # Two outputs clash if one's `conflicts` meet the other's `claims`. Streams may be shared.
        self.claims: list[object] = []
        self.conflicts: list[object] = []
        if self.is_replaced:
            folder, base = os.path.split(self.path)
            self.claims = [(identity(os.stat(folder or ".")), os.path.normcase(base))]
            self.conflicts = self.claims.copy()
        if self.status and self.is_file:
            self.claims.append((identity(self.status), self.is_replaced))
            self.conflicts.append((identity(self.status), not self.is_replaced))

    def write_through(self, chunks: Iterable[Buffer], executable: bool) -> None:
        """A descriptor is written where it stands: to open its file again would empty a log behind it."""
        target = self.name if self.descriptor is None else os.dup(self.descriptor)
        with io.BufferedWriter(BlockingFile(target, "w")) as file:
            file.writelines(chunks)
            if executable and self.status and self.is_file:
                mode = stat.S_IMODE(self.status.st_mode)
                with suppress(PermissionError):
                    os.chmod(file.fileno(), mode | (mode & 0o444) >> 2)


def _follow_links(path: str) -> tuple[str, re.Match[str] | None]:
    """Stops at a link that stands for an open descriptor, as /dev/stdout does."""
    for _ in range(_MAX_LINKS):
        folder, base = os.path.split(path)
        if base.isdigit():
            with suppress(FileNotFoundError):
                if link := re.fullmatch(_DESCRIPTOR, os.path.join(os.path.realpath(folder), base)):
                    return path, link
        if not os.path.islink(path):
            return path, None
        path = os.path.join(folder, os.readlink(path))
    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))


class Draft:
    """A new file that takes the place of `path` on `commit`.

    Where the file system allows, it has no name until then, so that even SIGKILL leaves nothing behind.
    Elsewhere, signals wait until it is renamed or removed.
    """

    def __init__(self, path: str, executable: bool) -> None:
        self._path = path
        self._mode = 0o777 if executable else 0o666
        self._temporary = os.path.join(os.path.dirname(path), f".larch-{os.urandom(6).hex()}.tmp")
        self._cleanup = ExitStack()
        self._unnamed: int | None = None
        self._written_ahead: mmap.mmap | None = None

    def open_ahead(self, size: int) -> memoryview | None:
        """A view of the first `size` bytes, if parts of them can be written before the rest is known.

        `write` takes a slice of this view to be in its place already.
        """
        if (unnamed := self._create_unnamed()) is None:
            return None
        # No program can be started while it is open for writing, and a mapping keeps its file open.
        with suppress(OSError), open(f"{_OWN_DESCRIPTORS}/{unnamed}", "rb", buffering=0) as reader:
            self._reserve(size)
            os.ftruncate(unnamed, size)
            self._written_ahead = mmap.mmap(reader.fileno(), size, access=mmap.ACCESS_READ)
            return memoryview(self._written_ahead)
        return None

    def write_ahead(self, offset: int, data: memoryview) -> None:
        assert self._unnamed is not None
        while data:
            count = os.pwrite(self._unnamed, data[:_WRITTEN_AT_ONCE], offset)
            offset, data = offset + count, data[count:]

    def write(self, chunks: Iterable[Buffer], like: os.stat_result | None) -> None:
        """`like` is a file whose permissions to take."""
        with self._open() as file:
            if like:
                os.chmod(self._temporary if self._unnamed is None else self._unnamed, like.st_mode & 0o7777)
            if isinstance(chunks, list):
                self._reserve(sum(memoryview(chunk).nbytes for chunk in chunks))
            for chunk in chunks:
                view = memoryview(chunk)
                if view.obj is self._written_ahead:
                    file.seek(len(view), os.SEEK_CUR)
                else:
                    for start in range(0, len(view), _WRITTEN_AT_ONCE):
                        file.write(view[start : start + _WRITTEN_AT_ONCE])

    def _reserve(self, size: int) -> None:
        """Without this, ext4 starts writing to the disk before it lets a rename replace a file."""
        if self._unnamed is not None:
            with suppress(OSError):
                os.posix_fallocate(self._unnamed, 0, size)

    def _create_unnamed(self) -> int | None:
        if self._unnamed is None:
            self._unnamed = self._open_unnamed()
            if self._unnamed is not None:
                self._cleanup.callback(os.close, self._unnamed)
        return self._unnamed

    def _open(self) -> BinaryIO:
        if (unnamed := self._create_unnamed()) is not None:
            return open(unnamed, "wb", closefd=False)
        self._cleanup.enter_context(holding_signals())
        self._cleanup.callback(self._remove)
        return open(self._temporary, "xb", opener=lambda name, flags: os.open(name, flags, self._mode))

    def _open_unnamed(self) -> int | None:
        if sys.platform == "linux" and os.path.isdir(_OWN_DESCRIPTORS):
            with suppress(OSError):
                return os.open(os.path.dirname(self._path) or ".", os.O_TMPFILE | os.O_WRONLY, self._mode)
        return None

    def commit(self, close_later: Callable[[int], object] | None) -> None:
        try:
            if self._unnamed is not None:
                if close_later and sys.platform == "linux":
                    with suppress(OSError):
                        close_later(os.open(self._path, os.O_PATH))
                # Python follows the link only if it is given some `src_dir_fd`, which goes unused.
                os.link(f"{_OWN_DESCRIPTORS}/{self._unnamed}", self._temporary, src_dir_fd=self._unnamed)
            os.replace(self._temporary, self._path)
        except BaseException:
            self._remove()
            raise

    def _remove(self) -> None:
        with suppress(OSError):
            os.unlink(self._temporary)

    def close(self) -> None:
        self._cleanup.close()
