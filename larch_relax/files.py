"""Every file that a run reads or writes goes through here.

A *run* is one command, or one call of the API under `@recording()`. It records the identity (device and
inode) of each file that it reads, and each write is checked against that record, so no caller has to list
its inputs.

- Read with `map_file` (whole) or `open_input` (piece by piece); the command's `sys.stdin` records itself.
  Name a file that another program read for the run with `note_input`. Under the API, a thread joins the
  run through `contextvars.copy_context`.
- Write all the outputs of a job with one `write_files`. Nothing is replaced if one of them is an input or
  another output, if one cannot be written, or if an input changed while it was in use.
  `start_output` lets parts of a large output go ahead of it.

Only the command, which calls `own_process`, maps files: a mapped file that is cut short raises SIGBUS.
The API reads copies.
"""

import io
import mmap
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import BinaryIO, NoReturn
from weakref import WeakValueDictionary

from larch_relax.drafts import Buffer as Buffer
from larch_relax.drafts import Destination, Draft, Identity, holding_signals, identity
from larch_relax.errors import LarchError, error
from larch_relax.tuples import NamedTuple

StrPath = str | os.PathLike[str]
Source = bytes | StrPath
"""What the Python API takes as an input: a file's contents, or its path."""
FileData = bytes | mmap.mmap

MAX_STREAM_BYTES = 2 << 30
_STREAM_PIECE = 1 << 16
_SMALLEST_MAPPED = 1 << 16
_MAX_MAPPED_FILES = 16_384
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_CHANGED = "the file changed while it was being read"


class Output(NamedTuple):
    path: StrPath
    chunks: Iterable[Buffer]
    executable: bool = False
    in_place: bool = False
    """The user asked for this input to be replaced. It keeps its permissions."""


class Owner(NamedTuple):
    """What a command, which has a process to itself, wants to be told."""

    abort: Callable[[LarchError], NoReturn]
    """Ends the process when a mapped file is cut short."""
    before_stream_use: Callable[[], object] | None = None
    """Called before a pipe or device is read or written, after which the run cannot be repeated."""
    close_later: Callable[[int], object] | None = None
    """Takes a descriptor of a file that was replaced. The last close frees its blocks, which is slow."""


class _Run:
    def __init__(self, owner: Owner | None = None) -> None:
        self.owner = owner
        self.inputs: dict[Identity, str] = {}
        self.outputs: dict[object, str] = {}
        self.started: dict[str, Draft] = {}
        """The drafts of `start_output`, until `write_files` takes them."""
        self.in_use: dict[str, os.stat_result] = {}
        """Files that are mapped or read piece by piece, as they were when opened."""
        self.large_files = WeakValueDictionary[tuple[Identity, int, int], mmap.mmap]()

    def record(self, name: str, status: os.stat_result) -> None:
        if stat.S_ISREG(status.st_mode) or stat.S_ISBLK(status.st_mode):
            self.inputs.setdefault(identity(status), name)

    def refuse_input(self, output: str, status: os.stat_result | None) -> None:
        if status and identity(status) in self.inputs:
            raise error(output, f"the output would overwrite the input {self.inputs[identity(status)]}")

    def claim(self, destination: Destination) -> None:
        self.refuse_input(destination.name, destination.status)
        for key in destination.conflicts:
            if key in self.outputs:
                raise error(destination.name, f"the output would overwrite the output {self.outputs[key]}")
        self.outputs.update(dict.fromkeys(destination.claims, destination.name))

    def before_using_stream(self) -> None:
        if self.owner and self.owner.before_stream_use:
            self.owner.before_stream_use()

    def before_reading_stream(self, descriptor: int) -> None:
        """A run that only waits for its input can still be repeated."""
        if self.owner and self.owner.before_stream_use:
            import select

            waiting = select.poll()
            waiting.register(descriptor, select.POLLIN)
            waiting.poll()
            self.owner.before_stream_use()

    def find_change(self) -> LarchError | None:
        """Each file is looked at once. One that was deleted or renamed over still has its old contents."""
        in_use, self.in_use = self.in_use, {}
        for name, before in in_use.items():
            with suppress(OSError):
                now = os.stat(name)
                if identity(now) == identity(before) and _version(now) != _version(before):
                    return error(name, _CHANGED)
        return None

    @contextmanager
    def watching(self) -> Iterator[None]:
        """A changed input is the cause of whatever else went wrong."""
        try:
            yield
        except Exception:
            if change := self.find_change():
                raise change from None
            raise
        if change := self.find_change():
            raise change


_process_run: _Run | None = None
_call_run: ContextVar[_Run | None] = ContextVar("run", default=None)


def _run() -> _Run:
    return _call_run.get() or _process_run or _Run()


def _version(status: os.stat_result) -> tuple[Identity, int, int]:
    return identity(status), status.st_size, status.st_mtime_ns


def own_process(owner: Owner) -> None:
    """Starts a run that takes in all threads of this process, and may map files."""
    global _process_run
    _process_run = _Run(owner)


@contextmanager
def recording() -> Iterator[None]:
    """Makes the block, or the decorated function, one run. Inside another run, it is part of that one."""
    run = _run()
    token, outer = _call_run.set(run), set(run.started)
    try:
        with run.watching():
            yield
    finally:
        _call_run.reset(token)
        for name in run.started.keys() - outer:
            run.started.pop(name).close()


class _explaining:
    """Turns an OSError into a message. A generator would take as long as reading a small file."""

    def __init__(self, name: str, verb: str) -> None:
        self._name, self._verb = name, verb

    def __enter__(self) -> None:
        if "\0" in self._name:
            raise error(self._name, f"cannot {self._verb}: a file name cannot hold a NUL byte")

    def __exit__(self, kind: object, cause: BaseException | None, traceback: object) -> None:
        if isinstance(cause, OSError):
            raise error(self._name, f"cannot {self._verb}: {cause.strerror}") from None


def _record_open(run: _Run, name: str, descriptor: int) -> os.stat_result:
    status = os.fstat(descriptor)
    run.record(name, status)
    if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
        run.before_reading_stream(descriptor)
    return status


def map_file(path: StrPath) -> FileData:
    """The whole contents, which are not to be written to."""
    name = os.fspath(path)
    with _explaining(name, "read"):
        # A file object would double the system calls that a small file takes.
        descriptor = os.open(name, _READ_FLAGS)
        try:
            return _contents(_run(), name, descriptor)
        finally:
            os.close(descriptor)


def _contents(run: _Run, name: str, descriptor: int) -> FileData:
    status = _record_open(run, name, descriptor)
    if not stat.S_ISREG(status.st_mode):
        return read_stream(name, descriptor)
    if status.st_size < _SMALLEST_MAPPED:
        start = os.read(descriptor, status.st_size + 1)
        # Files such as those in /proc do not know their size.
        return start if len(start) == status.st_size else start + read_stream(name, descriptor)
    data = run.large_files.get(_version(status))
    if data is None:
        if run.owner and _can_spare(descriptor):
            _catch_bus_errors()
            run.in_use[name] = status
            data = _map(name, descriptor, status.st_size)
        else:
            data = _copy(name, descriptor, status)
        run.large_files[_version(status)] = data
    return data


def read_stream(name: str, descriptor: int) -> bytes:
    """To the very end, even if another program has made the pipe non-blocking."""
    contents = io.BytesIO()
    while contents.tell() <= MAX_STREAM_BYTES:
        try:
            if not contents.write(os.read(descriptor, _STREAM_PIECE)):
                return contents.getvalue()
        except BlockingIOError:
            import select

            select.select([descriptor], [], [])
    raise error(
        name, f"longer than the limit of {MAX_STREAM_BYTES:,} bytes for a pipe or device; name a file"
    )


def _can_spare(descriptor: int) -> bool:
    """A mapping holds a descriptor. The system gives out the lowest free one, so this counts those in use."""
    os.close(lowest_free := os.dup(descriptor))
    return os.name == "posix" and lowest_free < min(os.sysconf("SC_OPEN_MAX") // 2 - 8, _MAX_MAPPED_FILES)


def _map(name: str, descriptor: int, size: int) -> mmap.mmap:
    try:
        return mmap.mmap(descriptor, size, access=mmap.ACCESS_READ)
    except ValueError:
        raise error(name, _CHANGED) from None


def _copy(name: str, descriptor: int, status: os.stat_result) -> mmap.mmap:
    data = mmap.mmap(-1, status.st_size, access=mmap.ACCESS_COPY)
    if sys.platform == "linux":
        with suppress(OSError):
            data.madvise(mmap.MADV_HUGEPAGE)
    with open(descriptor, "rb", closefd=False) as file:
        if file.readinto(data) != len(data) or _version(os.fstat(descriptor)) != _version(status):
            raise error(name, _CHANGED)
    return data


@cache
def _catch_bus_errors() -> object:
    """A handler set with `signal` only runs once the faulting instruction is done, which is never.

    The cache keeps the callback alive.
    """
    import ctypes
    from signal import SIGBUS
    from threading import Lock

    first_thread = Lock()

    def handle(number: int) -> None:
        first_thread.acquire()
        run = _run()
        assert run.owner
        run.owner.abort(run.find_change() or error("", "an input was cut short, or its disk failed"))

    callback = ctypes.CFUNCTYPE(None, ctypes.c_int)(handle)
    ctypes.CDLL(None).signal(int(SIGBUS), callback)
    return callback


def decode_name(name: bytes) -> str:
    """As `os.fsdecode`, which on Windows raises for bytes that are not UTF-8."""
    return name.decode(sys.getfilesystemencoding(), "surrogateescape")


def encode_name(name: str) -> bytes:
    """Undoes `decode_name`."""
    return name.encode(sys.getfilesystemencoding(), "surrogateescape")


def with_slashes(path: str) -> str:
    """Windows takes either separator, and linker scripts are written with this one."""
    return path.replace(os.sep, "/")


def open_source(source: Source) -> tuple[str, FileData]:
    """Gives the name to use in messages, and the contents."""
    if isinstance(source, bytes):
        return "<bytes>", source
    return os.fspath(source), map_file(source)


def open_input(path: StrPath) -> BinaryIO:
    """As `open(path, "rb")`, OSError included."""
    name, run = os.fspath(path), _run()
    file = open(name, "rb")  # noqa: SIM115 - the caller closes it
    status = _record_open(run, name, file.fileno())
    if stat.S_ISREG(status.st_mode):
        run.in_use.setdefault(name, status)
    return file


def note_input(path: StrPath) -> None:
    """Protects a file that the run reads by other means, or has yet to read."""
    with suppress(OSError, ValueError):
        _run().record(os.fspath(path), os.stat(path))


def note_stream_use(name: str, descriptor: int, *, is_output: bool) -> None:
    """For the standard streams, which may be redirected to files of the run."""
    run, status = _run(), os.fstat(descriptor)
    if is_output:
        run.refuse_input(name, status)
        run.before_using_stream()
    else:
        run.record(name, status)
        run.before_reading_stream(descriptor)


def peek(path: StrPath, size: int) -> bytes:
    """The start of a file that is about to be replaced, and is no input. Empty unless it is a plain file."""
    if not os.path.isfile(path):
        return b""
    with _explaining(os.fspath(path), "read"), open(path, "rb") as file:
        return file.read(size)


def refuse_overwrite(output: StrPath, inputs: Iterable[StrPath] = ()) -> None:
    """Fails early, where `write_files` would fail after the work is done."""
    if os.path.isfile(output):
        run = _run()
        for path in inputs:
            with suppress(OSError, ValueError):
                run.record(os.fspath(path), os.stat(path))
        with _explaining(os.fspath(output), "write"):
            run.refuse_input(os.fspath(output), os.stat(output))


class EarlyOutput(NamedTuple):
    """The start of an output, of which any thread may write any part."""

    name: str
    draft: Draft
    view: memoryview
    """Of what has been written. A slice may be a chunk of the output, at the same offset."""

    def write(self, offset: int, data: memoryview) -> None:
        with _explaining(self.name, "write"):
            self.draft.write_ahead(offset, data)


def start_output(name: str, size: int, *, executable: bool) -> EarlyOutput | None:
    """Only a command can, and only for a file that it can map and that has no name until `write_files`."""
    run = _run()
    # Whatever is wrong with the name, `write_files` will say.
    with suppress(OSError, ValueError):
        if run.owner and (destination := Destination(name)).is_replaced:
            draft = Draft(destination.path, executable)
            if view := draft.open_ahead(size):
                run.started[name] = draft
                return EarlyOutput(name, draft, view)
            draft.close()
    return None


def write_files(outputs: Iterable[Output]) -> None:
    """Replaces each file whole, once all are ready. A device, a pipe or an open descriptor is written to."""
    run = _run()
    planned: list[tuple[Destination, Output]] = []
    for output in outputs:
        with _explaining(name := os.fspath(output.path), "write"):
            planned.append((Destination(name), output))
        if not output.in_place:
            run.claim(planned[-1][0])
    with ExitStack() as cleanup:
        drafts: dict[str, Draft] = {}
        with run.watching():
            for destination, output in planned:
                if destination.is_replaced:
                    with _explaining(destination.name, "write"):
                        started = run.started.pop(destination.name, None)
                        drafts[destination.name] = draft = started or Draft(
                            destination.path, output.executable
                        )
                        cleanup.callback(draft.close)
                        draft.write(output.chunks, like=destination.status if output.in_place else None)
            for destination, output in planned:
                if not destination.is_replaced:
                    run.before_using_stream()
                    with _explaining(destination.name, "write"):
                        destination.write_through(output.chunks, output.executable)
        with holding_signals():
            for name, draft in drafts.items():
                with _explaining(name, "write"):
                    draft.commit(run.owner.close_later if run.owner else None)


def write_file(path: StrPath, chunks: Iterable[Buffer], *, executable: bool = False) -> None:
    write_files([Output(path, chunks, executable)])


def make_rule(target: str, paths: list[str]) -> bytes:
    """Each input also gets an empty rule, so that make goes on when one is deleted."""

    def escaped(path: str) -> str:
        return path.replace("$", "$$").replace("#", "\\#").replace(" ", "\\ ")

    rule = " \\\n  ".join([f"{escaped(target)}:", *map(escaped, paths)])
    return os.fsencode("\n\n".join([rule, *(f"{escaped(path)}:" for path in paths)]) + "\n")
