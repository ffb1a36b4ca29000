"""Putting finished sections, groups, relocations and symbols together as an ELF object."""

from librt.strings import BytesWriter

from larch_relax.assembler import kinds
from larch_relax.assembler.directives.sections import SHF_GNU_MBIND
from larch_relax.assembler.encoding import encode, write_word
from larch_relax.assembler.evaluator import Evaluator
from larch_relax.assembler.model import Section, Symbol, Value
from larch_relax.assembler.options import ABI_FLAGS, Options
from larch_relax.assembler.problems import Problem, quoted
from larch_relax.assembler.records import Table
from larch_relax.assembler.symtab import SymbolWriter
from larch_relax.assembler.unit import Unit
from larch_relax.elf import constants as elf
from larch_relax.elf import writer
from larch_relax.elf.layouts import Layouts, layouts_for
from larch_relax.files import Buffer


class _RelocationTable(Table):
    def __init__(self, layouts: Layouts) -> None:
        super().__init__(layouts.rela)
        self.symbol_shift: int = layouts.symbol_shift
        self.offset = self.members["r_offset"]
        self.info = self.members["r_info"]
        self.addend = self.members["r_addend"]

    def add(self, offset: int, type: int, symbol: Symbol | None, addend: int) -> None:
        self.offset.value = offset
        self.info.value = (0 if symbol is None else symbol.index) << self.symbol_shift | type
        self.addend.value = addend
        self.add_record()


class ObjectWriter:
    def __init__(self, unit: Unit, evaluator: Evaluator, symbols: SymbolWriter, options: Options) -> None:
        self.unit = unit
        self.evaluator = evaluator
        self.symbols = symbols
        self.options = options
        self.layouts = layouts_for(options.bits)
        self.word_size = unit.word_size
        self.symtab_index = 0

    def write(self) -> list[Buffer]:
        sections = list(self.unit.sections.values())
        groups: dict[str, list[Section]] = {}
        for section in sections:
            if section.group:
                groups.setdefault(section.group, []).append(section)
        # A group comes before its members, and a section's relocations right behind it.
        index = len(groups) + 1
        for section in sections:
            section.index = index
            index += 2 if section.relocations else 1
        self.symtab_index = index
        signatures = [self._signature(name, index) for index, name in enumerate(groups, start=1)]
        self.symbols.write()

        written = [self._group(*pair) for pair in zip(signatures, groups.values(), strict=True)]
        for section in sections:
            written.append(self._section(section))
            if section.relocations:
                written.append(self._relocations(section))
        gnu_flags = elf.SHF_GNU_RETAIN | SHF_GNU_MBIND
        is_gnu = self.symbols.needs_gnu_abi or any(section.flags & gnu_flags for section in written)
        header = writer.FileHeader(ABI_FLAGS[self.options.abi], os_abi=elf.ELFOSABI_GNU if is_gnu else 0)
        return writer.write_elf(self.layouts, header, written + self._symbol_sections())

    def _signature(self, name: str, group_index: int) -> Symbol:
        """A name that is no symbol otherwise becomes a label in the group's own section."""
        symbol = self.unit.symbols.find(name)
        if symbol is None or symbol.formula is not None or not (symbol.is_defined() or symbol.used):
            group, symbol = Section(".group", elf.SHT_GROUP, 0, 0), Symbol(name)
            group.index = group_index
            symbol.place(group.part(0), 0)
        return self.symbols.keep(symbol)

    def _group(self, signature: Symbol, members: list[Section]) -> writer.Section:
        out = BytesWriter()
        write_word(out, elf.GRP_COMDAT if any(member.comdat for member in members) else 0, 4)
        for member in members:
            write_word(out, member.index, 4)
            if member.relocations:
                write_word(out, member.index + 1, 4)
        return writer.Section(
            b".group",
            elf.SHT_GROUP,
            out.getvalue(),
            align=4,
            link=self.symtab_index,
            info=signature.index,
            entry_size=4,
        )

    def _section(self, section: Section) -> writer.Section:
        data = section.contents
        if section.flags & (elf.SHF_MERGE | elf.SHF_STRINGS) and section.entry_size:
            # Linkers refuse a part of an entry.
            data += bytes(-len(data) % min(section.entry_size & -section.entry_size, 1 << 16))
        flags, alignment = section.flags, max(section.alignment, 4 if section.is_code and data else 1)
        method = self.options.compress_debug_sections
        if method != "none" and section.name.startswith(".debug_") and not flags & elf.SHF_ALLOC:
            from larch_relax.elf.compression import METHODS, compress

            packed = compress(self.layouts, METHODS[method], data, alignment)
            if len(packed) < len(data):
                data, flags, alignment = packed, flags | elf.SHF_COMPRESSED, self.word_size
        return writer.Section(
            encode(section.name),
            section.type,
            data,
            flags,
            alignment,
            link=self._linked_index(section),
            info=section.info,
            entry_size=section.entry_size,
            nobits_size=section.size(),
        )

    def _linked_index(self, section: Section) -> int:
        name = section.linked_to
        if name in ("", "0"):
            return 0
        try:
            label = self.evaluator.resolve(Value(self.unit.symbols.get(name), None, 0)).plus
            if label is not None and label.part is not None:
                return label.part.section.index
            raise Problem(f"the section is to follow {quoted(name)}, which is not defined")
        except Problem as problem:
            self.unit.reader.report.error(section.location, problem)
            return 0

    def _relocations(self, section: Section) -> writer.Section:
        table = _RelocationTable(self.layouts)
        for fixup in section.relocations:
            table.add(fixup.offset, fixup.kind.type, fixup.plus, fixup.addend)
            if fixup.minus is not None:
                table.add(fixup.offset, fixup.kind.minus_type, fixup.minus, 0)
            if fixup.marked:
                table.add(fixup.offset, kinds.RELAX.type, None, 0)
        return writer.Section(
            b".rela" + encode(section.name),
            elf.SHT_RELA,
            table.data.getvalue(),
            elf.SHF_INFO_LINK | section.flags & elf.SHF_GROUP,
            self.word_size,
            link=self.symtab_index,
            info=section.index,
            entry_size=self.layouts.rela.size,
        )

    def _symbol_sections(self) -> list[writer.Section]:
        symbols, index = self.symbols, self.symtab_index
        sections = [
            writer.Section(
                b".symtab",
                elf.SHT_SYMTAB,
                symbols.table.data.getvalue(),
                align=self.word_size,
                link=index + 1,
                info=symbols.first_global,
                entry_size=self.layouts.symbol.size,
            ),
            writer.Section(b".strtab", elf.SHT_STRTAB, symbols.strings.getvalue()),
        ]
        if symbols.needs_extended_indices:
            indices = symbols.extended_indices.getvalue()
            sections.append(
                writer.Section(
                    b".symtab_shndx", elf.SHT_SYMTAB_SHNDX, indices, align=4, link=index, entry_size=4
                )
            )
        return sections
