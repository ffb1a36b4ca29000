"""Walking the command line: reading scripts, and choosing the objects and libraries to link."""

import os
from contextlib import suppress

from larch_relax.elf import constants as elf
from larch_relax.elf.archive import Archive, is_archive
from larch_relax.elf.header import LLVM_BITCODE, read_header
from larch_relax.elf.layouts import Layouts, layouts_for
from larch_relax.errors import Diagnostic, LarchError, error, raise_any
from larch_relax.files import FileData, decode_name
from larch_relax.linker.globs import NameIndex, matches
from larch_relax.linker.input.archives import ArchiveFile, LooseObjects
from larch_relax.linker.input.binary import wrap_binary
from larch_relax.linker.input.cache import LIBRARIES
from larch_relax.linker.input.dependencies import find_dependency
from larch_relax.linker.input.extraction import Extractor, search_repeatedly
from larch_relax.linker.input.files import InputFiles, ParsedFile
from larch_relax.linker.input.just_symbols import read_just_symbols
from larch_relax.linker.input.name_states import NameStates
from larch_relax.linker.input.name_table import NameTable
from larch_relax.linker.input.objects import SLIM_MARKER, ObjectFile, OnlyBytecode, is_bitcode
from larch_relax.linker.input.search import FileSearch
from larch_relax.linker.input.shared import Library, SharedFile
from larch_relax.linker.options.model import (
    Input,
    InputFile,
    InputGroup,
    InputMode,
    Options,
    ScriptFile,
    SymbolsFile,
    scripts_in,
)
from larch_relax.linker.script.completion import complete_script
from larch_relax.linker.script.names import assignments_in, names_in
from larch_relax.linker.script.parser import ScriptParser
from larch_relax.linker.script.scanner import Scanner
from larch_relax.linker.script.sections import parse_assignment
from larch_relax.linker.script.syntax import (
    DOT,
    InputRule,
    Script,
    SectionDescription,
    Statement,
    Version,
)
from larch_relax.linker.script.versions import parse_version_script
from larch_relax.strings import Strings
from larch_relax.tuples import NamedTuple

MAX_SCRIPT_NESTING = 16
MAX_SCRIPTS = 10_000
_SOURCE_SUFFIXES = (".s", ".c", ".cc", ".cpp", ".cxx", ".h", ".i", ".asm", ".sx")


class Inputs(NamedTuple):
    objects: list[ObjectFile]
    libraries: list[Library]
    script: Script
    """All scripts as one, with the default layout unless a script replaces it."""
    layouts: Layouts
    roots: list[bytes]
    """The symbols that options and scripts refer to."""
    names: NameTable
    search: FileSearch
    load_order: list[str]
    """The files and groups as they were read, in the words of the map."""
    warnings: tuple[Diagnostic, ...] = ()
    preempted_groups: tuple[tuple[ObjectFile, int], ...] = ()
    """COMDAT groups that lost to bytecode, whose generated code need not be in a group."""

    def names_outside_objects(self) -> list[bytes]:
        """Names from scripts and libraries that need a symbol even if no object mentions them."""
        assigned = (assignment.name for assignment in assignments_in(self.script.statements))
        aliases = (name for library in self.libraries for name in library.file.aliased_variables)
        bounds = (name for library in self.libraries for name in library.file.imported_bounds)
        versions = (version.name for version in self.script.versions if version.name)
        return [*assigned, *aliases, *bounds, *versions]


def load_inputs(options: Options, files: InputFiles) -> Inputs | None:
    """Gives None at the first sign of bytecode, if there is a plugin for it: `lto/` then starts over."""

    def load() -> Inputs:
        inputs = (loader := Loader(options, files)).load()
        # They lead back to the loader, and a command collects no cycles.
        loader.archives.clear()
        loader.searched.clear()
        return inputs

    try:
        return LIBRARIES.speculate(load)
    except OnlyBytecode:
        if options.plugins:
            return None
        raise


class Loader:
    def __init__(self, options: Options, files: InputFiles) -> None:
        self.options, self.files = options, files
        self.stops_at_bytecode = bool(options.plugins)
        self.script = Script()
        self.search = FileSearch(options, files, self.script.search_paths)
        self.objects: list[ObjectFile] = []
        self.libraries: dict[bytes, Library] = {}
        self.archives: dict[str, Extractor] = {}
        self.searched: list[Extractor] = []
        self.load_order: list[str] = []
        self.passing_on: list[SharedFile] = []
        """The libraries under --copy-dt-needed-entries."""
        self.problems: list[Diagnostic] = []
        self.linked_once: set[str] = set()
        self.has_startup = False
        self.target_modes: dict[int, bool] = {}
        """Where a script's TARGET overrides -b: `raw_binary` by `formats_named`."""
        self.script_depth = self.script_count = 0
        self.wraps = {name: b"__wrap_" + name for name in options.wrapped}
        self.wraps |= {b"__real_" + name: name for name in options.wrapped}
        self.names = NameStates(NameTable(self.wraps))
        self.roots: list[bytes] = []
        self._add_roots([*options.undefined, *options.required, *filter(None, [options.entry])])

    @property
    def layouts(self) -> Layouts:
        return self.objects[0].layouts if self.objects else layouts_for(self.options.bits or 64)

    def load(self) -> Inputs:
        options, script = self.options, self.script
        items = options.inputs_to_read
        self.add_all([*self._find_startup(scripts_in(items)), *items])
        self.finish()
        complete_script(script, options, self.layouts)
        script.versions += self.read_versions(options.version_scripts)
        script.dynamic_lists += self.read_versions(options.dynamic_lists)
        libraries = list(self.libraries.values())
        return Inputs(
            self.objects,
            libraries,
            script,
            self.layouts,
            self.roots,
            self.names.table,
            self.search,
            self.load_order,
        )

    def _find_startup(self, scripts: list[ScriptFile]) -> list[Input]:
        """That file comes first, wherever its script stands. A script's errors are reported in its turn."""
        trial = Script()
        search = FileSearch(self.options, self.files, trial.search_paths)
        for item in scripts:
            with suppress(LarchError):
                path, text = search.required_script(item.name)
                if b"STARTUP" in text or b"INCLUDE" in text or b"SEARCH_DIR" in text:
                    ScriptParser(trial, search.script, item.mode).parse(path, text)
        if not trial.startup:
            return []
        self.has_startup = True
        self.script.search_paths += trial.search_paths
        return [trial.startup]

    def read_versions(self, paths: list[str]) -> list[Version]:
        return [
            version for path in paths for version in parse_version_script(*self.search.required_script(path))
        ]

    def add_all(self, items: list[Input]) -> None:
        for item in items:
            try:
                self._add(item)
            except LarchError as failure:
                if self.stops_at_bytecode and isinstance(failure, OnlyBytecode):
                    raise
                self.problems += failure.diagnostics

    def finish(self) -> None:
        raise_any(dict.fromkeys(self.problems))
        if not (self.options.shared or self.options.relocatable or self.options.entry or self.script.entry):
            self.names.reference([b"_start"])
        self._add_dependencies()
        self._add_roots(self._matching_undefined_globs())
        # Unlike GNU ld, search every archive again for what is still undefined, as lld would.
        self.names.settle_commons()
        self._search_repeatedly(list(self.archives.values()))
        if not self.objects and not self.options.shared:
            raise error("", "nothing to link: no object was given, and no archive member is needed")

    def _add_dependencies(self) -> None:
        for user in self.passing_on:
            for name in user.dependencies:
                if name not in self.libraries and (file := find_dependency(self.search, name, user)):
                    mode = InputMode(as_needed=True, with_dependencies=True)
                    self._add_library(file, InputFile(decode_name(name), mode, is_library=True))

    def _matching_undefined_globs(self) -> list[bytes]:
        if not self.options.undefined_globs:
            return []
        offered = (name for archive in self.archives.values() for name in archive.file.positions)
        defined = (name for file in self.objects for name in file.global_names if self.names.is_defined(name))
        index = NameIndex(names := Strings.of(list(dict.fromkeys([*offered, *defined]))))
        return [
            name for glob in self.options.undefined_globs for name in sorted(names.take(index.matching(glob)))
        ]

    def _add(self, item: Input) -> None:
        if isinstance(item, InputFile):
            if not item.named_by and item.mode.formats_named in self.target_modes:
                mode = item.mode._replace(raw_binary=self.target_modes[item.mode.formats_named])
                item = item._replace(mode=mode)
            self._add_file(item)
        elif isinstance(item, InputGroup):
            first = len(self.searched)
            self.load_order.append("START GROUP")
            (self._add_lib if item.is_lib else self.add_all)(item.files)
            self.load_order.append("END GROUP")
            self._search_group(self.searched[first:])
        elif isinstance(item, ScriptFile):
            self.script.replaces_default |= self._add_script(
                *self.search.required_script(item.name), item.mode
            )
        elif isinstance(item, SymbolsFile):
            statements = read_just_symbols(item.name, self.files.open(item.name))
            self.script.statements += statements
            self.names.define(assignment.name for assignment in assignments_in(statements))
        else:
            scanner = Scanner("--defsym", os.fsencode(item.text), wraps=self.wraps)
            self.script.statements.append(parse_assignment(scanner))
            if not scanner.at_end:
                raise scanner.expected("the end of the expression")
            self._note_assignments(self.script.statements[-1:])

    def _add_lib(self, items: list[Input]) -> None:
        """Whatever is not an object is added as usual, after the objects."""
        objects, others = [], []
        for item in items:
            if isinstance(item, InputFile) and not item.mode.raw_binary:
                path, data = self._open(item)
                if is_bitcode(data) or (data[:4] == elf.MAGIC and read_header(path, data).type == elf.ET_REL):
                    objects.append((path, data))
                    continue
            others.append(item)
        archive = Extractor(self._index(LooseObjects(objects)), self.names, self._add_object)
        self.archives[f"\0{len(self.archives)}"] = archive  # No path starts with a NUL.
        self._add_archive(archive, InputMode())
        self.add_all(others)

    def _index(self, archive: Archive) -> ArchiveFile:
        return ArchiveFile(archive)

    def _search_group(self, archives: list[Extractor]) -> None:
        self._search_repeatedly(archives)

    def _search_repeatedly(self, archives: list[Extractor]) -> None:
        search_repeatedly(archives, self.names)

    def _add_file(self, file: InputFile) -> None:
        if file.name in self.linked_once and file.name in self.files.opened:
            return
        path, data = self._open(file)
        if file.mode.remaps and path == os.devnull:
            return
        self.load_order.append(f"LOAD {path}")
        if file.mode.raw_binary:
            data = wrap_binary(path, data[:], self.layouts)
        if path in self.archives and is_archive(data):
            self._add_archive(self.archives[path], file.mode)
        elif _is_script(path, data):
            self._add_implicit_script(path, data[:], file.mode)
        elif isinstance(parsed := self._parse(path, data), ArchiveFile):
            if self.stops_at_bytecode and SLIM_MARKER in parsed.positions:
                raise OnlyBytecode(path)
            self.archives[path] = Extractor(parsed, self.names, self._add_object)
            self._add_archive(self.archives[path], file.mode)
        elif isinstance(parsed, SharedFile):
            self._add_library(parsed, file)
        else:
            self._add_object(parsed)

    def _parse(self, path: str, data: FileData) -> ParsedFile:
        return self.files.parse(path, data)

    def _open(self, file: InputFile) -> tuple[str, FileData]:
        if file.contents is not None:
            return file.name, file.contents
        if not (file.is_library or file.named_by):
            path = _remapped(self.search.in_sysroot(file.name), file.mode)
            return path, self.files.open(path)
        skipped, bits = list[str](), self.layouts.bits if self.objects else self.options.bits
        for path in self.search.candidates(file):
            if not (file.is_library and self.search.is_for_another_machine(path, bits)):
                self.search.skipped += skipped
                path = _remapped(path, file.mode)
                return path, self.files.open(path)
            skipped.append(path)
        raise self.search.not_found(file, skipped)

    def _add_archive(self, archive: Extractor, mode: InputMode) -> None:
        self.searched.append(archive)
        (archive.extract_all if mode.whole_archive else archive.extract_needed)()

    def _add_object(self, file: ObjectFile) -> None:
        if self.stops_at_bytecode and file.has_bytecode:
            raise OnlyBytecode(file.name)
        self.objects.append(file)
        self.names.add_object(file)

    def _add_library(self, file: SharedFile, named: InputFile) -> None:
        static, as_needed = named.mode.static, named.mode.as_needed
        if self.options.relocatable or (static and not self.options.shared):
            raise error(
                file.name, f"a shared library cannot be part of a {'static' if static else '-r'} link"
            )
        soname = file.soname or os.fsencode(os.path.basename(file.name) if named.is_library else file.name)
        if named.mode.with_dependencies and file not in self.passing_on:
            self.passing_on.append(file)
        if earlier := self.libraries.get(soname):
            self.libraries[soname] = earlier._replace(as_needed=earlier.as_needed and as_needed)
            return
        self.libraries[soname] = Library(file, soname, as_needed, self.names.add_library(file, as_needed))

    def _add_implicit_script(self, path: str, text: bytes, mode: InputMode) -> None:
        try:
            self._add_script(path, text, mode)
        except OnlyBytecode:
            raise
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
        parser = ScriptParser(script, self.search.script, mode)
        has_sections = parser.parse(path, text, self.wraps)
        self._note_assignments(script.statements[first_statement:])
        for insertion in script.insertions[first_insertion:]:
            self._note_assignments(insertion.statements)
        self._add_roots([*script.externs, *([script.entry] if script.entry else [])])
        named, script.inputs, script.externs = script.inputs, [], []
        if script.startup and not self.has_startup:
            named, self.has_startup = [script.startup, *named], True
        named += self._files_in_rules(script.statements[first_statement:], mode)
        self.script_depth += 1
        self.add_all(named)
        self.script_depth -= 1
        if parser.mode is not mode:
            self.target_modes[mode.formats_named] = parser.mode.raw_binary
        return has_sections

    def _files_in_rules(self, statements: list[Statement], mode: InputMode) -> list[Input]:
        """As in GNU ld, `start.o(.text)` links start.o, whether or not the command line names it too."""
        rules = (rule for item in statements if isinstance(item, SectionDescription) for rule in item.body)
        names = (decode_name(rule.files.glob) for rule in rules if isinstance(rule, InputRule))
        paths = [name for name in dict.fromkeys(names) if name.endswith(".o") and os.path.isfile(name)]
        self.linked_once.update(paths)
        return [InputFile(path, mode) for path in paths]

    def _note_assignments(self, statements: list[Statement]) -> None:
        if active := [assignment for assignment in assignments_in(statements) if not assignment.provide]:
            self.names.define([assignment.name for assignment in active])
            self._add_roots([name for each in active for name in names_in(each.value) if name != DOT])

    def _add_roots(self, names: list[bytes]) -> None:
        self.roots += names
        self.names.reference(names)


def _remapped(path: str, mode: InputMode) -> str:
    return next((other for glob, other in mode.remaps if matches(os.fsencode(path), os.fsencode(glob))), path)


def _is_script(path: str, data: FileData) -> bool:
    start = data[:256]
    is_text = bool(start) and b"\0" not in start and not start.startswith((elf.MAGIC, LLVM_BITCODE))
    return is_text and not is_archive(data) and not path.lower().endswith(_SOURCE_SUFFIXES)
