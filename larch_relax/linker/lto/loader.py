"""Loading the inputs of a link that has bytecode, and putting the generated objects in its place."""

import itertools
import os
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing
from copy import copy

from larch_relax.elf import constants as elf
from larch_relax.elf.archive import Archive, Member, is_archive
from larch_relax.elf.header import LTO_ADVICE, read_header
from larch_relax.errors import Diagnostic, error, raise_any
from larch_relax.files import FileData
from larch_relax.linker.input.archives import ArchiveFile
from larch_relax.linker.input.extraction import Extractor
from larch_relax.linker.input.files import InputFiles, ParsedFile
from larch_relax.linker.input.loader import Inputs, Loader
from larch_relax.linker.input.objects import ObjectFile, OnlyBytecode, is_bitcode
from larch_relax.linker.input.shared import SharedFile
from larch_relax.linker.lto.bytecode import (
    VISIBILITIES,
    AnyObject,
    BytecodeArchive,
    BytecodeFile,
    symbols_as_object,
)
from larch_relax.linker.lto.plugin import (
    Extent,
    Generated,
    Kind,
    PluginFailure,
    PluginProcess,
    PluginSymbol,
    PluginUnavailable,
)
from larch_relax.linker.lto.resolutions import Unit, resolve_bytecode
from larch_relax.linker.options.model import Input, InputFile, InputMode, Options, Plugin
from larch_relax.linker.script.names import assignments_in

_OBJECT_ONLY = b".gnu_object_only"
_GCC_MACHINE_CODE = ("-linker-output-known", "-flinker-output=nolto-rel")


def load_and_compile(options: Options, files: InputFiles) -> Inputs:
    """As `load_inputs`, with machine code for all bytecode."""
    with ExitStack() as cleanup:
        loader = _BytecodeLoader(options, files, cleanup)
        try:
            inputs = loader.load()
            if any(isinstance(file, BytecodeFile) for file in inputs.objects):
                inputs = loader.compile(inputs)
        except PluginFailure as failure:
            raise failure.error from None
        except PluginUnavailable as cause:
            raise error("", f"the LTO plugin cannot be loaded a second time: {cause}") from None
    return inputs._replace(warnings=tuple(dict.fromkeys(loader.diagnostics)))


def _supplies(library: Extractor | SharedFile, name: bytes) -> bool:
    return name in library.exports if isinstance(library, SharedFile) else library.extract_definition(name)


class _BytecodeLoader(Loader):
    def __init__(self, options: Options, files: InputFiles, cleanup: ExitStack) -> None:
        super().__init__(options, files)
        self.stops_at_bytecode = False
        self.cleanup = cleanup
        self.diagnostics: list[Diagnostic] = []
        self.readers: dict[Plugin, PluginProcess] = {}
        """The processes that list the symbols of bytecode, including members that may not be linked."""
        self.unavailable: dict[Plugin, str] = {}
        self.claims_fat_objects = True
        self.archive_ends: dict[Extractor, int] = {}
        """How many objects were linked when each archive was last named."""
        self.last_mode = InputMode()
        self.libraries_in_order: list[Extractor | SharedFile] = []

    def compile(self, inputs: Inputs) -> Inputs:
        """Code generation adds calls, to `memcpy` or `__divti3` say, that the bytecode did not list.

        Archives are searched again for those. If the definition is itself bytecode, and was dropped as
        unused or not yet extracted, everything is compiled again with it.
        """
        keep: set[bytes] = set()
        self.claims_fat_objects = False
        while True:
            resolved = resolve_bytecode(self.options, self._with_late_inputs(inputs), keep)
            results = self._compile_units(resolved.units)
            by_unit, count = self._name_objects(results), len(self.objects)
            generated = [file for files in by_unit for file in files]
            self._extract_ahead_of_libraries(generated)
            for file in generated:
                self.names.add_object(file)
            self._add_support_libraries(results)
            defined, referenced = self._defined_and_referenced(generated)
            missing = (referenced & resolved.droppable) - defined
            if not missing and not any(isinstance(file, BytecodeFile) for file in self.objects[count:]):
                break
            keep |= referenced

        if not self.options.relocatable and (hidden := sorted(resolved.hidden & defined)):
            visibility = VISIBILITIES.index(elf.STV_HIDDEN)
            mentions = [PluginSymbol(name, Kind.WEAK_UNDEFINED, visibility=visibility) for name in hidden]
            by_unit[0].append(ObjectFile("<LTO>", symbols_as_object(mentions, self.layouts)))
        inputs = self._with_late_inputs(inputs)
        # As in GNU ld, a unit's code goes where its first file was, which is between crtbegin and crtend.
        code = {unit.files[0]: files for unit, files in zip(resolved.units, by_unit, strict=True)}
        parts = (code.get(file, []) if isinstance(file, BytecodeFile) else [file] for file in inputs.objects)
        return inputs._replace(
            objects=list(itertools.chain.from_iterable(parts)), preempted_groups=resolved.preempted_groups
        )

    def _with_late_inputs(self, inputs: Inputs) -> Inputs:
        """A member that was extracted after the command line was read joins the others of its archive."""
        ends = {
            archive.file.member(offset): end
            for archive, end in self.archive_ends.items()
            for offset in archive.taken
        }

        def position(number: int) -> float:
            return min(number, ends.get(self.objects[number], number + 1) - 0.5)

        objects = [self.objects[number] for number in sorted(range(len(self.objects)), key=position)]
        return inputs._replace(objects=objects, libraries=list(self.libraries.values()))

    def _compile_units(self, units: list[Unit]) -> list[Generated]:
        # Under -r GCC writes bytecode again. Beside machine code, a later link would see only the bytecode.
        is_mixed = len(units) > 1 or len(units[0].files) < len(self.objects)
        results = []
        for unit in units:
            plugin, options = unit.files[0].plugin, copy(self.options)
            process = self.readers.pop(plugin, None)
            options.relocatable |= unit.is_apart
            if options.relocatable and is_mixed and unit.files[0].is_from_gcc:
                plugin = plugin._replace(options=(*plugin.options, *_GCC_MACHINE_CODE))
            # A plugin compiles all that it has claimed, so a reader serves only if that is just this unit.
            claimed = list(map(id, process.claimed)) if process and process.plugin == plugin else []
            if not process or unit.is_apart or claimed != [id(file.extent) for file in unit.files]:
                if process:
                    process.close()
                process = self._start(plugin, options)
                for file in unit.files:
                    if process.claim(file.name, file.extent) != file.plugin_symbols:
                        raise error(file.name, "the file changed while it was being read")
            results.append(process.compile(unit.resolutions))
        return results

    def _name_objects(self, results: list[Generated]) -> list[list[ObjectFile]]:
        """Random temporary names would reach the map. Scripts may match GCC's `.ltrans0.ltrans.o`."""
        output, numbers = os.path.basename(self.options.output or "a.out"), itertools.count()
        has_machine_code = len(results) > 1 or not all(isinstance(f, BytecodeFile) for f in self.objects)
        parse = AnyObject if self.options.relocatable and not has_machine_code else ObjectFile

        def name(path: str) -> str:
            return f"{output}.lto{next(numbers)}.{os.path.basename(path).partition('.')[2] or 'o'}"

        return [[parse(name(path), contents) for path, contents in result.objects] for result in results]

    def _extract_ahead_of_libraries(self, generated: list[ObjectFile]) -> None:
        """A new call goes to the first library on the command line that has it, as it would without LTO.

        An ordinary search would by now count every name of every shared library as defined.
        """
        known = {name for file in self.objects for name in file.wrapped_names(self.wraps)}
        known.update(name for file in generated for name in self._names(file, undefined=False))
        known.update(assignment.name for assignment in assignments_in(self.script.statements))
        pending = deque(generated)
        while pending:
            for name in self._names(pending.popleft(), undefined=True, weak=False):
                count = len(self.objects)
                for library in self.libraries_in_order if name not in known else ():
                    if _supplies(library, name):
                        break
                for member in self.objects[count:]:
                    known.update(self._names(member, undefined=False))
                    pending.append(member)
                known.add(name)

    def _names(self, file: ObjectFile, *, undefined: bool, weak: bool = True) -> Iterator[bytes]:
        for name, (_, info, shndx) in zip(file.wrapped_names(self.wraps), file.globals, strict=True):
            if (shndx == elf.SHN_UNDEF) == undefined and (weak or info >> 4 != elf.STB_WEAK):
                yield name

    def _add_support_libraries(self, results: list[Generated]) -> None:
        mode = InputMode(static=self.last_mode.static, as_needed=True)
        named: list[Input] = []
        # GCC names its libraries under -r too, but they are for the final link.
        for result in results if not self.options.relocatable else ():
            self.script.search_paths += result.library_paths
            named += [InputFile(path, mode) for path in result.files]
            named += [InputFile(name, mode, is_library=True) for name in dict.fromkeys(result.libraries)]
        archive_ends = self.archive_ends.copy()
        self._search_repeatedly(list(self.archives.values()))
        self.add_all(named)
        self._search_repeatedly(list(self.archives.values()))
        self.archive_ends |= archive_ends
        raise_any(dict.fromkeys(self.problems))

    def _defined_and_referenced(self, generated: list[ObjectFile]) -> tuple[set[bytes], set[bytes]]:
        """By machine code."""
        defined, referenced = set[bytes](), set[bytes]()
        for file in (*generated, *self.objects):
            if not isinstance(file, BytecodeFile):
                defined.update(self._names(file, undefined=False))
                referenced.update(self._names(file, undefined=True))
        return defined, referenced

    # The steps of `Loader` that bytecode changes.

    def _parse(self, path: str, data: FileData) -> ParsedFile:
        if is_archive(data):
            return self._index(self.files.archive(path, data))
        if not is_bitcode(data) and read_header(path, data).type == elf.ET_DYN:
            return super()._parse(path, data)
        return self._read(Member(path, path, data, 0, len(data), path), "")

    def _index(self, archive: Archive) -> ArchiveFile:
        return BytecodeArchive(archive, lambda member: self._read(member, archive.path))

    def _add_file(self, file: InputFile) -> None:
        self.last_mode = file.mode
        super()._add_file(file)

    def _add_archive(self, archive: Extractor, mode: InputMode) -> None:
        super()._add_archive(archive, mode)
        self.archive_ends[archive] = len(self.objects)
        self.libraries_in_order.append(archive)

    def _add_library(self, file: SharedFile, named: InputFile) -> None:
        super()._add_library(file, named)
        self.libraries_in_order.append(file)

    def _search_group(self, archives: list[Extractor]) -> None:
        super()._search_group(archives)
        self.archive_ends |= dict.fromkeys(archives, len(self.objects))

    def _add_object(self, file: ObjectFile) -> None:
        super()._add_object(file)
        # GNU ld -r keeps the machine code of a mixed link as an object inside a section.
        outer = file.container if isinstance(file, BytecodeFile) else None
        if outer and outer.has_section_name(_OBJECT_ONLY) and _OBJECT_ONLY in outer.section_names:
            inner = outer.contents(outer.section_names.index(_OBJECT_ONLY))
            self._add_object(ObjectFile(file.name, inner, archive=file.archive))

    def _read(self, member: Member, archive: str) -> ObjectFile:
        try:
            file = ObjectFile(member.label, member.contents, archive=archive, member=member.name)
        except OnlyBytecode:
            file = None
        if file and not (file.has_bytecode and self.claims_fat_objects):
            return file
        extent = Extent(member.path if self._is_on_disk(member.path) else None, member.start, member.contents)
        for plugin in self.options.plugins:
            reader = self._reader(plugin)
            if reader and (symbols := reader.claim(member.label, extent)) is not None:
                is_elf = not is_bitcode(member.contents)
                layouts = read_header(member.label, member.contents).layouts if is_elf else self.layouts
                return BytecodeFile(member.label, extent, plugin, symbols, layouts, archive)
        causes = tuple(f"  {cause}" for cause in self.unavailable.values())
        if file is None:
            reason = "cannot be loaded" if causes else "is another compiler's"
            raise error(member.label, f"the LTO plugin {reason}, and this file {LTO_ADVICE}", *causes)
        if causes:
            message = "the LTO plugin cannot be loaded, so fat objects are linked without LTO"
            self.diagnostics.append(Diagnostic("", message, causes, "warning"))
        return file

    def _is_on_disk(self, path: str) -> bool:
        """/dev/stdin and its like would be other files in the plugin's process."""
        is_descriptor = os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))
        return path in self.files.opened and os.path.isfile(path) and not is_descriptor

    def _reader(self, plugin: Plugin) -> PluginProcess | None:
        if plugin not in self.readers and plugin not in self.unavailable:
            try:
                self.readers[plugin] = self._start(plugin, self.options)
            except PluginUnavailable as cause:
                self.unavailable[plugin] = str(cause)
        return self.readers.get(plugin)

    def _start(self, plugin: Plugin, options: Options) -> PluginProcess:
        return self.cleanup.enter_context(closing(PluginProcess(plugin, options, self.diagnostics)))
