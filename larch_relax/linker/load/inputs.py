"""Walking the command line: reading scripts, and choosing the objects and libraries to link."""

import os
from typing import TYPE_CHECKING, NamedTuple

from larch_relax.elf import constants as elf
from larch_relax.elf.archive import Archive, is_archive
from larch_relax.elf.header import read_header
from larch_relax.elf.layouts import Layouts, layouts_for
from larch_relax.errors import Diagnostic, LarchError, error, raise_any
from larch_relax.files import FileData
from larch_relax.linker.command.options import (
    Input,
    InputFile,
    InputGroup,
    InputMode,
    Options,
    ScriptFile,
    SymbolsFile,
)
from larch_relax.linker.load.archives import ArchiveSearch, Demand
from larch_relax.linker.load.formats import is_for_another_machine, is_script
from larch_relax.linker.load.objects import ObjectFile, Origin, wrap_binary
from larch_relax.linker.load.search import FileSearch
from larch_relax.linker.script.default import default_script
from larch_relax.linker.script.names import assignments_in, names_in
from larch_relax.linker.script.parser import ScriptParser
from larch_relax.linker.script.scanner import Scanner
from larch_relax.linker.script.sections import parse_assignment
from larch_relax.linker.script.syntax import DOT, InputRule, Script, SectionDescription, Statement

if TYPE_CHECKING:
    from larch_relax.linker.load.libraries import SharedLibrary

MAX_SCRIPT_NESTING = 16
MAX_SCRIPTS = 10_000


class Inputs(NamedTuple):
    objects: list[ObjectFile]
    libraries: list["SharedLibrary"]
    script: Script
    """Complete: with the default layout, unless a script replaces it."""
    layouts: Layouts
    entry: bytes
    roots: list[bytes]
    """The symbols that options and scripts ask for."""
    search: FileSearch


def load(options: Options) -> Inputs:
    loader = _Loader(options)
    loader.add_all(options.inputs)
    loader.finish()
    script = loader.script
    if not script.replaces_default and not options.relocatable:
        _add_default_layout(script, options, loader.layouts)
    _apply_insertions(script)
    entry = os.fsencode(options.entry) if options.entry else script.entry or b"_start"
    return Inputs(
        loader.objects, loader.libraries, script, loader.layouts, entry, loader.roots, loader.search
    )


class _Loader:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.script = Script()
        self.search = FileSearch(options, self.script.search_paths)
        self.objects: list[ObjectFile] = []
        self.libraries: list[SharedLibrary] = []
        self.archives: dict[str, ArchiveSearch] = {}
        self.searched: list[ArchiveSearch] = []
        self.problems: list[Diagnostic] = []
        self.linked_once: set[str] = set()
        self.script_depth = self.script_count = 0
        self.demand = Demand()
        self.roots: list[bytes] = []
        self._add_roots([os.fsencode(name) for name in (*options.undefined, *options.required)])
        self._add_roots([os.fsencode(options.entry)] if options.entry else [])
        wrapped = [os.fsencode(name) for name in options.wrapped]
        self.renames = {name: b"__wrap_" + name for name in wrapped} | {b"__real_" + n: n for n in wrapped}

    @property
    def layouts(self) -> Layouts:
        return self.objects[0].header.layouts if self.objects else layouts_for(self.options.bits or 64)

    def add_all(self, items: list[Input]) -> None:
        for item in items:
            try:
                self._add(item)
            except LarchError as failure:
                self.problems += failure.diagnostics

    def finish(self) -> None:
        raise_any(list(dict.fromkeys(self.problems)))
        if not (self.options.shared or self.options.relocatable or self.options.entry or self.script.entry):
            self.demand.want([b"_start"])
        # GNU ld would now report what only an earlier archive defines. Taking it harms no link.
        self._search_repeatedly(list(self.archives.values()))
        if not self.objects and not self.options.shared:
            raise error("", "nothing to link: no object was given, and no archive member is needed")

    def _add(self, item: Input) -> None:
        if isinstance(item, InputFile):
            self._add_file(item)
        elif isinstance(item, InputGroup):
            first = len(self.searched)
            self.add_all(item.files)
            self._search_repeatedly(self.searched[first:])
        elif isinstance(item, ScriptFile):
            self.script.replaces_default |= self._add_script(
                *self.search.required_script(item.name), item.mode
            )
        elif isinstance(item, SymbolsFile):
            from larch_relax.linker.load.borrowed import borrowed_symbols

            borrowed = borrowed_symbols(item.name, self.search.open(item.name))
            self.script.statements += borrowed
            self.demand.define(assignment.name for assignment in assignments_in(borrowed))
        else:
            scanner = Scanner("--defsym", os.fsencode(item.text))
            self.script.statements.append(parse_assignment(scanner))
            if not scanner.at_end:
                raise scanner.expected("the end of the expression")
            self._note_assignments(self.script.statements[-1:])

    def _search_repeatedly(self, archives: list[ArchiveSearch]) -> None:
        while sum(archive.take_wanted(self._add_object) for archive in archives):
            pass

    def _add_file(self, file: InputFile) -> None:
        if file.name in self.linked_once and file.name in self.search.opened:
            return
        path, data = (file.name, file.contents) if file.contents is not None else self._find(file)
        if file.mode.raw_binary:
            data = wrap_binary(path, data[:], self.layouts)
        if is_archive(data):
            if path not in self.archives:
                self.archives[path] = ArchiveSearch(Archive(path, data), self.demand)
            self.searched.append(archive := self.archives[path])
            (archive.take_all if file.mode.whole_archive else archive.take_wanted)(self._add_object)
        elif is_script(path, data):
            self._add_implicit_script(path, data[:], file.mode)
        elif (header := read_header(path, data)).type == elf.ET_DYN:
            self._add_library(path, data, file)
        else:
            self._add_object(ObjectFile(Origin(path, path), memoryview(data), header))

    def _find(self, file: InputFile) -> tuple[str, FileData]:
        if not (file.is_library or file.named_by):
            path = self.search.in_sysroot(file.name)
            return path, self.search.open(path)
        skipped = []
        for path in self.search.candidates(file):
            data, bits = self.search.open(path), self.layouts.bits if self.objects else self.options.bits
            if not (file.is_library and is_for_another_machine(path, data, bits)):
                return path, data
            skipped.append(path)
        raise self.search.not_found(file, skipped)

    def _add_object(self, file: ObjectFile) -> None:
        if file.header.type != elf.ET_REL:
            raise error(file.label, "this is a linked program, not an object or a library")
        if not self.renames.keys().isdisjoint(file.global_names):
            for index, (_, _, section) in enumerate(file.globals):
                if section == elf.SHN_UNDEF:
                    name = file.global_names[index]
                    file.global_names[index] = self.renames.get(name, name)
        self.objects.append(file)
        self.demand.add_object(file)

    def _add_library(self, path: str, data: FileData, file: InputFile) -> None:
        from larch_relax.linker.load.libraries import SharedLibrary

        if self.options.relocatable or (file.mode.static and not self.options.shared):
            raise error(
                path, f"a shared library cannot be part of a {'static' if file.mode.static else '-r'} link"
            )
        name = os.path.basename(path) if file.is_library else path
        library = SharedLibrary(path, memoryview(data), os.fsencode(name), file.mode.as_needed)
        for earlier in self.libraries:
            if earlier.soname == library.soname:
                earlier.as_needed &= library.as_needed
                return
        self.libraries.append(library)
        is_used = not library.as_needed or not self.demand.wanted.isdisjoint(library.exports)
        self.demand.define(library.exports)
        self.demand.want(library.required_imports if is_used else ())

    def _add_implicit_script(self, path: str, text: bytes, mode: InputMode) -> None:
        try:
            self._add_script(path, text, mode)
        except LarchError as failure:
            note = Diagnostic(
                path, "not an ELF file or an archive, so it was read as a linker script", (), "note"
            )
            raise LarchError([*failure.diagnostics, note]) from None

    def _add_script(self, path: str, text: bytes, mode: InputMode) -> bool:
        self.script_count += 1
        if self.script_depth == MAX_SCRIPT_NESTING or self.script_count > MAX_SCRIPTS:
            raise error(path, "scripts name each other as inputs without end")
        script = self.script
        first_statement, first_insertion = len(script.statements), len(script.insertions)
        has_sections = ScriptParser(script, self.search.script, mode).parse(path, text)
        self._note_assignments(script.statements[first_statement:])
        for insertion in script.insertions[first_insertion:]:
            self._note_assignments(insertion.statements)
        self._add_roots([*script.externs, *([script.entry] if script.entry else [])])
        named, script.inputs, script.externs = script.inputs, [], []
        named += self._files_in_rules(script.statements[first_statement:], mode)
        self.script_depth += 1
        self.add_all(named)
        self.script_depth -= 1
        return has_sections

    def _files_in_rules(self, statements: list[Statement], mode: InputMode) -> list[Input]:
        """As in GNU ld, `start.o(.text)` links start.o, whether or not the command line names it too."""
        rules = (rule for item in statements if isinstance(item, SectionDescription) for rule in item.body)
        names = (os.fsdecode(rule.files.glob) for rule in rules if isinstance(rule, InputRule))
        paths = [name for name in dict.fromkeys(names) if name.endswith(".o") and os.path.isfile(name)]
        self.linked_once.update(paths)
        return [InputFile(path, mode) for path in paths]

    def _note_assignments(self, statements: list[Statement]) -> None:
        for assignment in assignments_in(statements):
            if not assignment.provide:
                self._add_roots([name for name in names_in(assignment.value) if name != DOT])
                self.demand.define([assignment.name])

    def _add_roots(self, names: list[bytes]) -> None:
        self.roots += names
        self.demand.want(names)


def _add_default_layout(script: Script, options: Options, layouts: Layouts) -> None:
    extra, script.statements = script.statements, []
    text = default_script(options, layouts.bits, script.output_format)
    ScriptParser(script, lambda _: None, InputMode()).parse("default script", text.encode())
    script.statements += extra


def _apply_insertions(script: Script) -> None:
    for insertion in script.insertions:
        for index, statement in enumerate(script.statements):
            if isinstance(statement, SectionDescription) and statement.name == insertion.anchor:
                at = index + insertion.after
                script.statements[at:at] = insertion.statements
                break
        else:
            raise error(
                insertion.place, f"INSERT names {os.fsdecode(insertion.anchor)}, which is no output section"
            )
