"""The files that another linker's command line names, found by our own linker's search."""

import os
from collections.abc import Iterator, Sequence

from larch_relax.elf import constants as elf
from larch_relax.elf.archive import is_archive
from larch_relax.errors import Diagnostic, LarchError, error
from larch_relax.files import FileData
from larch_relax.linker.input.files import InputFiles
from larch_relax.linker.input.search import FileSearch
from larch_relax.linker.options.model import Input, InputFile, InputGroup, InputMode, Options, ScriptFile
from larch_relax.linker.script.parser import ScriptParser
from larch_relax.linker.script.syntax import Script, SectionDescription

_MAX_SCRIPTS = 1000


class InputFinder:
    """Follows `-l` and scripts. What it cannot find or read goes to `failures`."""

    def __init__(self, options: Options, failures: list[Diagnostic]) -> None:
        self.options = options
        self.failures = failures
        self.script = Script()
        self.search = FileSearch(options, InputFiles(), self.script.search_paths)
        self._script_count = 0
        self._skipped_an_input = False
        self.has_layout = False
        """Whether a script has a SECTIONS command."""

    @property
    def may_define_symbols(self) -> bool:
        """Whether something other than the `binary_files`, such as a script or `--defsym`, may do so."""
        return self._skipped_an_input or bool(self.script.statements or self.script.insertions)

    @property
    def overrides_alignment(self) -> bool:
        return any(isinstance(item, SectionDescription) and item.subalign for item in self.script.statements)

    def binary_files(self) -> Iterator[tuple[str, FileData, bool]]:
        """Each path once, with its contents and whether `--whole-archive` ever applies to it."""
        found: dict[str, tuple[str, FileData, bool]] = {}
        for path, data, is_whole in self._expand(self.options.inputs_to_read):
            key = os.path.realpath(path)
            found[key] = path, data, is_whole or (key in found and found[key][2])
        return iter(found.values())

    def _expand(self, items: Sequence[Input]) -> Iterator[tuple[str, FileData, bool]]:
        for item in items:
            try:
                if isinstance(item, InputGroup):
                    yield from self._expand(item.files)
                elif isinstance(item, ScriptFile):
                    if os.path.exists(item.name) and not os.path.isfile(item.name):
                        raise error(item.name, "only the linker can read this, since it is no regular file")
                    yield from self._named_by(self.search.required_script(item.name), item.mode)
                elif isinstance(item, InputFile) and not item.mode.raw_binary:
                    path = self._find(item)
                    data = self.search.files.open(path)
                    if data[:4] == elf.MAGIC or is_archive(data) or b"\0" in data[:256]:
                        yield path, data, item.mode.whole_archive
                    else:
                        yield from self._named_by((path, data[:]), item.mode)
                else:
                    self._skipped_an_input = True
            except LarchError as failure:
                self.failures += failure.diagnostics

    def _find(self, file: InputFile) -> str:
        if file.is_library or file.named_by:
            paths = self.search.candidates(file)
        else:
            # A pipe's contents are the linker's to read.
            paths = filter(os.path.isfile, [self.search.in_sysroot(file.name)])
        for path in paths:
            if not (file.is_library and self.search.is_for_another_machine(path, self.options.bits)):
                return path
        raise error(f"-l{file.name}" if file.is_library else file.name, "no such regular file was found")

    def _named_by(self, script: tuple[str, bytes], mode: InputMode) -> Iterator[tuple[str, FileData, bool]]:
        self._script_count += 1
        if self._script_count > _MAX_SCRIPTS:
            raise error(script[0], "scripts name each other as inputs without end")
        try:
            self.has_layout |= ScriptParser(self.script, self.search.script, mode).parse(*script)
        except LarchError as failure:
            self.failures += failure.diagnostics
        named, self.script.inputs = self.script.inputs, []
        yield from self._expand(named)
