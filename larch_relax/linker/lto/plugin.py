"""A running plugin, as the linker sees it: the other end of `host.py`."""

import marshal
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from enum import IntEnum
from typing import Any

from larch_relax.errors import Diagnostic, LarchError
from larch_relax.files import note_input
from larch_relax.linker.options.model import Options, Plugin
from larch_relax.tuples import NamedTuple

_HOST = os.path.join(os.path.dirname(__file__), "host.py")
_SEVERITIES = ("note", "warning", "error", "error")


class Kind(IntEnum):
    DEFINED = 0
    WEAK_DEFINED = 1
    UNDEFINED = 2
    WEAK_UNDEFINED = 3
    COMMON = 4


class PluginSymbol(NamedTuple):
    """In the plugin's numbers, not ELF's."""

    name: bytes
    kind: int
    type: int = 0
    visibility: int = 0
    size: int = 0
    comdat_key: bytes = b""

    @property
    def is_undefined(self) -> bool:
        return self.kind in (Kind.UNDEFINED, Kind.WEAK_UNDEFINED)


class Extent(NamedTuple):
    """Where a file or an archive member lies. With no `path`, another process could not open it."""

    path: str | None
    offset: int
    contents: memoryview


class Generated(NamedTuple):
    objects: list[tuple[str, bytes]]
    """The temporary name and the contents of each."""
    files: list[str]
    libraries: list[str]
    library_paths: list[str]
    """What the generated code may need, from GCC's -pass-through or LLVM's extra-library-path."""


class PluginUnavailable(Exception):
    """The plugin cannot be loaded on this machine. The argument says why."""


class PluginFailure(Exception):
    """No LarchError, since the loader would note one of those and go on to the next file."""

    def __init__(self, diagnostics: list[Diagnostic]) -> None:
        self.error = LarchError(diagnostics)


class PluginProcess:
    """Claims any number of files, and then compiles them once. Its messages go to `diagnostics`."""

    def __init__(self, plugin: Plugin, options: Options, diagnostics: list[Diagnostic]) -> None:
        self.plugin, self.diagnostics = plugin, diagnostics
        self.claimed: list[Extent] = []
        if sys.platform != "linux":
            raise PluginUnavailable("plugins are hosted only on Linux")
        note_input(plugin.path)
        with ExitStack() as cleanup:
            self._printed = None
            if not options.owns_streams:
                from tempfile import TemporaryFile

                self._printed = cleanup.enter_context(TemporaryFile())
            try:
                self._process = subprocess.Popen(
                    [sys.executable, "-I", "-S", _HOST],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._printed,
                    close_fds=False,  # make's jobserver is two inherited descriptors.
                    start_new_session=True,  # The host must outlive a killed linker, to clean up.
                )
            except OSError as cause:
                raise PluginUnavailable(f"cannot start {sys.executable}: {cause.strerror}") from None
            cleanup.callback(self._stop)
            output_kind = 0 if options.relocatable else 2 if options.shared else 3 if options.pie else 1
            arguments = list(map(os.fsencode, plugin.options))
            output = os.fsencode(options.output or "a.out")
            if cause_text := self._ask("", "load", os.fsencode(plugin.path), arguments, output, output_kind):
                raise PluginUnavailable(cause_text)
            self.close = cleanup.pop_all().close

    def claim(self, name: str, extent: Extent) -> list[PluginSymbol] | None:
        """The file's symbols, or None if the plugin does not know its kind of bytecode."""
        path, offset, contents = extent
        copy = bytes(contents) if path is None else None
        symbols = self._ask(name, "claim", os.fsencode(path or ""), offset, len(contents), copy)
        if symbols is None:
            return None
        self.claimed.append(extent)
        return list(map(PluginSymbol._make, symbols))

    def compile(self, resolutions: list[list[int]]) -> Generated:
        """Takes the resolution of each symbol of each claimed file."""
        added, libraries, folders = self._ask("", "compile", resolutions)
        self.close()
        return Generated(
            [(os.fsdecode(path), contents) for path, contents in added if contents is not None],
            [os.fsdecode(path) for path, contents in added if contents is None],
            list(map(os.fsdecode, libraries)),
            list(map(os.fsdecode, folders)),
        )

    def _ask(self, file_name: str, method: str, *arguments: Any) -> Any:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        place = file_name or os.path.basename(self.plugin.path)
        with suppress(BrokenPipeError):
            requests.write(marshal.dumps((method, arguments)))
            requests.flush()
        try:
            succeeded, result, messages = marshal.load(replies)
        except EOFError:
            succeeded, result, messages = False, _describe_exit(self._stop()), []
        if not succeeded:
            self._stop()
        for level, text in messages:
            self.diagnostics.append(_diagnostic(place, text, _SEVERITIES[min(level, 3)]))
        if succeeded:
            return result
        if not any(diagnostic.severity == "error" for diagnostic in self.diagnostics):
            self.diagnostics.append(Diagnostic(place, result))
        raise PluginFailure(self.diagnostics)

    def _stop(self) -> int:
        """Returns, with the host's status, once its processes and temporary files are gone."""
        if self._process.returncode is None:
            self._process.terminate()
            with suppress(BrokenPipeError), self._process:
                pass
            self._process.wait()
            if self._printed and self._printed.seek(0) == 0 and (text := self._printed.read()):
                self.diagnostics.append(_diagnostic("", text, severity=""))
        return self._process.wait()


def _diagnostic(place: str, text: bytes, severity: str) -> Diagnostic:
    headline, *details = os.fsdecode(text).rstrip().split("\n")
    return Diagnostic(place, headline, tuple(details), severity)


def _describe_exit(status: int) -> str:
    number = -status if status < 0 else status - 128
    if number in signal.valid_signals():
        return f"the plugin died: {signal.strsignal(number)}"
    return f"the plugin ended the link, with exit status {status}"
