"""Bytecode as the rest of the linker sees it: an object with the plugin's symbols, and no contents."""

from collections.abc import Callable

from larch_relax.elf import constants as elf
from larch_relax.elf.archive import Archive, Member
from larch_relax.elf.header import GCC_LTO_SECTIONS
from larch_relax.elf.layouts import Layouts
from larch_relax.elf.writer import FileHeader, Section, StringTable, write_elf
from larch_relax.linker.input.archives import ArchiveFile
from larch_relax.linker.input.objects import SLIM_MARKER, ObjectFile, is_bitcode
from larch_relax.linker.lto.plugin import Extent, Kind, PluginSymbol
from larch_relax.linker.options.model import Plugin

VISIBILITIES = (elf.STV_DEFAULT, elf.STV_PROTECTED, elf.STV_INTERNAL, elf.STV_HIDDEN)
_TYPES = {1: elf.STT_FUNC, 2: elf.STT_OBJECT}
_SECTIONS: dict[int, int] = {Kind.DEFINED: 1, Kind.WEAK_DEFINED: 1, Kind.COMMON: elf.SHN_COMMON}


class AnyObject(ObjectFile):
    """An ELF object, which may hold only bytecode."""

    may_be_slim = True


class BytecodeFile(ObjectFile):
    """Stands in for a claimed file until its code is generated. Its globals are `plugin_symbols`."""

    def __init__(
        self,
        name: str,
        extent: Extent,
        plugin: Plugin,
        symbols: list[PluginSymbol],
        layouts: Layouts,
        archive: str = "",
    ) -> None:
        super().__init__(name, symbols_as_object(symbols, layouts), archive=archive)
        self.extent, self.plugin, self.plugin_symbols = extent, plugin, symbols
        self.container = None if is_bitcode(extent.contents) else AnyObject(name, extent.contents)
        """The ELF file that holds the bytecode, if there is one."""
        self.is_from_gcc = bool(self.container and self.container.has_section_name(GCC_LTO_SECTIONS))


class BytecodeArchive(ArchiveFile):
    """An archive whose members may be bytecode. `read` parses a member, or has the plugin do so."""

    def __init__(self, archive: Archive, read: Callable[[Member], ObjectFile]) -> None:
        self._read = read
        super().__init__(archive)

    def _parse_member(self, offset: int) -> ObjectFile:
        return self._read(self.archive.member_at(offset))

    def _read_index(self) -> tuple[list[bytes], tuple[int, ...]]:
        """An `ar` without the plugin lists only a marker for GCC's bytecode, and nothing for LLVM's."""
        index = self.archive.symbol_index()
        if index and SLIM_MARKER not in index[0]:
            unlisted = map(self.archive.member_at, set(self.archive.member_offsets()) - set(index[1]))
            if not any(is_bitcode(member.contents) for member in unlisted):
                return index
        return self._build_index()


def symbols_as_object(symbols: list[PluginSymbol], layouts: Layouts) -> bytes:
    names, pack = StringTable(), layouts.symbol.pack
    records = [
        pack(
            st_name=names.add(symbol.name),
            st_info=_binding(symbol) << 4 | _TYPES.get(symbol.type, elf.STT_NOTYPE),
            st_other=VISIBILITIES[symbol.visibility & 3],
            st_shndx=_SECTIONS.get(symbol.kind, elf.SHN_UNDEF),
            st_size=symbol.size,
        )
        for symbol in symbols
    ]
    # Messages name a definition's section.
    has_definitions = any(_SECTIONS.get(symbol.kind) == 1 for symbol in symbols)
    sections = [Section(b"bytecode", elf.SHT_PROGBITS)] * has_definitions
    sections += [
        Section(b".symtab", elf.SHT_SYMTAB, pack() + b"".join(records), link=len(sections) + 2, info=1),
        Section(b".strtab", elf.SHT_STRTAB, names.data),
    ]
    return b"".join(write_elf(layouts, FileHeader(flags=0), sections))


def _binding(symbol: PluginSymbol) -> int:
    return int(elf.STB_WEAK if symbol.kind in (Kind.WEAK_DEFINED, Kind.WEAK_UNDEFINED) else elf.STB_GLOBAL)
