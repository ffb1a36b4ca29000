"""The program that loads a linker plugin, and speaks the C interface of GCC's `plugin-api.h` to it.

A plugin keeps C state, calls `exit` and may crash, so it gets a process of its own. This file runs as a
script, and imports only the standard library. It reads marshalled requests, `(method of Host, arguments)`,
from standard input, and answers each with `(succeeded, result, messages)` on standard output.

The process forks first. The child hosts the plugin. The parent waits until the linker is done or dead, then
ends the child and the compilers that it started, and removes their temporary files.
"""

import ctypes
import marshal
import os
import select
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_size_t, c_uint8, c_uint64, c_void_p
from enum import IntEnum
from typing import Any, BinaryIO, NoReturn

OK = 0
ERROR, FATAL = 2, 3
_GNU_LD_VERSION = 244
_MAX_MESSAGE_ARGUMENTS = 12
_GRACE_SECONDS = 1.0
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)


class Tag(IntEnum):
    NULL = 0
    API_VERSION = 1
    LINKER_OUTPUT = 3
    OPTION = 4
    REGISTER_CLAIM_FILE_HOOK = 5
    REGISTER_ALL_SYMBOLS_READ_HOOK = 6
    REGISTER_CLEANUP_HOOK = 7
    ADD_SYMBOLS = 8
    GET_SYMBOLS = 9
    ADD_INPUT_FILE = 10
    MESSAGE = 11
    GET_INPUT_FILE = 12
    RELEASE_INPUT_FILE = 13
    ADD_INPUT_LIBRARY = 14
    OUTPUT_NAME = 15
    SET_EXTRA_LIBRARY_PATH = 16
    GNU_LD_VERSION = 17
    GET_VIEW = 18
    GET_SYMBOLS_V2 = 25
    ADD_SYMBOLS_V2 = 33


class _Transfer(ctypes.Structure):
    _fields_ = (("tag", c_int), ("value", c_void_p))


class _InputFile(ctypes.Structure):
    _fields_ = (
        *(("name", c_char_p), ("descriptor", c_int)),
        *(("offset", c_int64), ("size", c_int64), ("handle", c_size_t)),
    )


class _Symbol(ctypes.Structure):
    _fields_ = (
        *(("name", c_char_p), ("version", c_char_p)),
        *(("kind", c_uint8), ("type", c_uint8), ("section_kind", c_uint8), ("unused", c_uint8)),
        *(("visibility", c_int), ("size", c_uint64), ("comdat_key", c_char_p), ("resolution", c_int)),
    )


class Host:
    """A file's handle is its position in `files`, from 1."""

    def __init__(self, folder: str, replies: BinaryIO) -> None:
        self.folder, self.replies = folder, replies
        self.messages: list[tuple[int, bytes]] = []
        self.hooks: dict[Tag, int] = {}
        self.files: dict[int, _InputFile] = {}
        self.views: dict[int, bytes] = {}
        self.symbols: list[tuple[Any, ...]] = []
        self.resolutions: dict[int, list[int]] = {}
        self.claimed: list[int] = []
        self.added: list[bytes] = []
        self.libraries: list[bytes] = []
        self.library_paths: list[bytes] = []
        self.referenced_from_c: list[object] = []

    # Requests.

    def load(self, path: bytes, options: list[bytes], output: bytes, output_kind: int) -> str | None:
        """Gives the reason if the plugin cannot be loaded."""
        try:
            onload = ctypes.CDLL(os.fsdecode(path)).onload
        except (OSError, AttributeError) as cause:
            return str(cause)
        # LLVM's plugin reports a bad option at once, so it must know how by then.
        values: list[tuple[Tag, Any]] = [
            *self._callbacks().items(),
            *((Tag.API_VERSION, 1), (Tag.GNU_LD_VERSION, _GNU_LD_VERSION), (Tag.LINKER_OUTPUT, output_kind)),
            (Tag.OUTPUT_NAME, output),
            *((Tag.OPTION, option) for option in options),
            (Tag.NULL, 0),
        ]
        entries = [_Transfer(tag, ctypes.cast(value, c_void_p)) for tag, value in values]
        vector = (_Transfer * len(entries))(*entries)
        self.referenced_from_c += [values, vector]
        self._check(onload(vector), "the plugin failed to start")
        return None

    def claim(self, path: bytes, offset: int, size: int, contents: bytes | None) -> object:
        """Gives the file's symbols, or None if the plugin leaves it to the linker."""
        handle, is_claimed, self.symbols = len(self.files) + 1, c_int(), []
        if contents is not None:
            path, offset = os.fsencode(f"{self.folder}/input{handle}.o"), 0
            with open(path, "wb") as copy:
                copy.write(contents)
        file = self.files[handle] = _InputFile(path, os.open(path, os.O_RDONLY), offset, size, handle)
        status = self._call(Tag.REGISTER_CLAIM_FILE_HOOK, ctypes.byref(file), ctypes.byref(is_claimed))
        self._release_input_file(handle)
        self._check(status, "the plugin cannot read this file")
        if not is_claimed:
            return None
        self.claimed.append(handle)
        return self.symbols

    def compile(self, resolutions: list[list[int]]) -> object:
        """Takes a list for each claimed file. Gives the files, libraries and folders that the plugin adds."""
        self.resolutions = dict(zip(self.claimed, resolutions, strict=True))
        self._check(self._call(Tag.REGISTER_ALL_SYMBOLS_READ_HOOK), "the plugin failed to generate code")
        added = [(path, _read_if_object(path)) for path in self.added]
        self._call(Tag.REGISTER_CLEANUP_HOOK)
        return added, self.libraries, self.library_paths

    def reply(self, succeeded: bool, result: Any) -> None:
        messages, self.messages = self.messages, []
        with suppress(BrokenPipeError):
            self.replies.write(marshal.dumps((succeeded, result, messages)))
            self.replies.flush()

    def fail(self, cause: str) -> NoReturn:
        self.reply(False, cause)
        os._exit(1)

    def _call(self, hook: Tag, *arguments: object) -> int:
        signature = CFUNCTYPE(c_int, *[c_void_p] * len(arguments))
        return int(signature(self.hooks[hook])(*arguments)) if hook in self.hooks else OK

    def _check(self, status: int, cause: str) -> None:
        if status != OK or any(level >= ERROR for level, _ in self.messages):
            self.fail(cause)

    # What the plugin calls.

    def _callbacks(self) -> dict[Tag, object]:
        def callback(function: Callable[..., object], *types: Any) -> object:
            def guarded(*arguments: object) -> int:
                # ctypes would print the exception, and let the plugin go on.
                try:
                    function(*arguments)
                except (OSError, LookupError, ValueError) as cause:
                    self.fail(f"cannot serve the plugin: {cause}")
                return OK

            return CFUNCTYPE(c_int, *types)(guarded)

        def register(tag: Tag) -> object:
            return callback(lambda hook: self.hooks.update({tag: hook}), c_void_p)

        hooks = (Tag.REGISTER_CLAIM_FILE_HOOK, Tag.REGISTER_ALL_SYMBOLS_READ_HOOK, Tag.REGISTER_CLEANUP_HOOK)
        symbols = (c_size_t, c_int, POINTER(_Symbol))
        return {
            Tag.MESSAGE: callback(self._message, c_int, c_char_p, *[c_void_p] * _MAX_MESSAGE_ARGUMENTS),
            **{tag: register(tag) for tag in hooks},
            Tag.ADD_SYMBOLS: callback(self._add_symbols, *symbols),
            Tag.ADD_SYMBOLS_V2: callback(self._add_symbols, *symbols),
            Tag.GET_SYMBOLS: callback(self._get_symbols, *symbols),
            Tag.GET_SYMBOLS_V2: callback(self._get_symbols, *symbols),
            Tag.GET_INPUT_FILE: callback(self._get_input_file, c_size_t, POINTER(_InputFile)),
            Tag.RELEASE_INPUT_FILE: callback(self._release_input_file, c_size_t),
            Tag.GET_VIEW: callback(self._get_view, c_size_t, POINTER(c_char_p)),
            Tag.ADD_INPUT_FILE: callback(self.added.append, c_char_p),
            Tag.ADD_INPUT_LIBRARY: callback(self.libraries.append, c_char_p),
            Tag.SET_EXTRA_LIBRARY_PATH: callback(self.library_paths.append, c_char_p),
        }

    def _message(self, level: int, template: bytes, *words: int | None) -> None:
        """ctypes has no variadic callbacks. Linux passes variadic integers and pointers like named ones, so
        this takes more words than any message has, and `snprintf` reads those that the template names."""
        snprintf, arguments = ctypes.CDLL(None).snprintf, (template, *map(c_void_p, words))
        text = ctypes.create_string_buffer(max(snprintf(None, c_size_t(0), *arguments), 0) + 1)
        snprintf(text, c_size_t(len(text)), *arguments)
        self.messages.append((level, text.value))
        if level == FATAL:
            self.fail("")

    def _add_symbols(self, handle: int, count: int, symbols: Any) -> None:
        for symbol in symbols[:count]:
            name = symbol.name + b"@" + symbol.version if symbol.version else symbol.name
            self.symbols.append(
                (name, symbol.kind, symbol.type, symbol.visibility, symbol.size, symbol.comdat_key or b"")
            )

    def _get_symbols(self, handle: int, count: int, symbols: Any) -> None:
        for index in range(count):
            symbols[index].resolution = self.resolutions[handle][index]

    def _get_input_file(self, handle: int, result: Any) -> None:
        file = self.files[handle]
        if file.descriptor < 0:
            file.descriptor = os.open(file.name, os.O_RDONLY)
        result[0] = file

    def _release_input_file(self, handle: int) -> None:
        """A link may have more files than a process has descriptors."""
        file = self.files[handle]
        if file.descriptor >= 0:
            os.close(file.descriptor)
            file.descriptor = -1

    def _get_view(self, handle: int, result: Any) -> None:
        if handle not in self.views:
            with open(self.files[handle].name, "rb") as file:
                file.seek(self.files[handle].offset)
                self.views[handle] = file.read(self.files[handle].size)
            if len(self.views[handle]) != self.files[handle].size:
                raise ValueError("the file changed while it was being read")
        result[0] = self.views[handle]


def _read_if_object(path: bytes) -> bytes | None:
    """An object is about to be deleted. Anything else is a library, which the linker can read itself."""
    with open(path, "rb") as file:
        start = file.read(18)
        return start + file.read() if start.startswith(b"\x7fELF") and start.endswith(b"\1\0") else None


def _serve(folder: str) -> NoReturn:
    # What the plugin and its compilers read or print must not touch the exchange with the linker.
    with open(os.dup(0), "rb") as requests, open(os.dup(1), "wb") as replies:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        os.environ["TMPDIR"] = folder
        host = Host(folder, replies)
        while True:
            try:
                method, arguments = marshal.load(requests)
                host.reply(True, getattr(host, method)(*arguments))
            except EOFError:
                os._exit(0)
            except OSError as cause:
                host.fail(f"cannot serve the plugin: {cause}")


def _end_group(leader: int) -> int:
    """Gives the leader's wait status. SIGTERM comes first, so that make can return its job tokens."""
    deadline, status = time.monotonic() + _GRACE_SECONDS, None
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGTERM)
        while time.monotonic() < deadline:
            if status is None and (ended := os.waitpid(leader, os.WNOHANG))[0]:
                status = ended[1]
            os.killpg(leader, 0)
            time.sleep(0.001)
        os.killpg(leader, signal.SIGKILL)
    return os.waitpid(leader, 0)[1] if status is None else status


def main() -> None:
    """Exits with the child's status, or 128 plus its signal."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING_SIGNALS)
    try:
        folder = tempfile.mkdtemp(prefix="larch-lto-")
    except OSError as cause:
        Host("", sys.stdout.buffer).fail(f"cannot make a temporary folder: {cause.strerror}")
    if not (child := os.fork()):
        os.setpgid(0, 0)
        for number in (*_ENDING_SIGNALS, signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        _serve(folder)
    with suppress(OSError):
        os.setpgid(child, child)
    os.close(1)
    signals, wake = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wake)
    for number in _ENDING_SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    events = select.poll()
    events.register(0, select.POLLHUP)
    events.register(signals, select.POLLIN)
    events.poll()
    status = os.waitstatus_to_exitcode(_end_group(child))
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(status if status >= 0 else 128 - status)


if __name__ == "__main__":
    main()
