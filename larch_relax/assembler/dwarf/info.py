"""The line table as a whole, and the compilation unit that leads to it when the source has none."""

import os
from collections.abc import Mapping
from typing import Final

from elftools.dwarf import enums

from larch_relax import __version__
from larch_relax.assembler.dwarf import codes
from larch_relax.assembler.dwarf.lines import Sequence, write_header
from larch_relax.assembler.dwarf.loc import LineFile, LineRows, Run
from larch_relax.assembler.dwarf.output import Output
from larch_relax.assembler.encoding import leb
from larch_relax.assembler.model import Section, Symbol, Value
from larch_relax.assembler.options import Options
from larch_relax.assembler.unit import Unit
from larch_relax.elf import constants as elf

_DEFAULT_VERSION: Final = 4


def write_debug_sections(unit: Unit, rows: LineRows, options: Options) -> None:
    by_section: dict[Section, list[Run]] = {}
    for run in rows.runs.values():
        if run.part.section.is_code and run.part.section.flags & elf.SHF_ALLOC:
            by_section.setdefault(run.part.section, []).append(run)
    has_unit = unit.has_contents(".debug_info")
    if not by_section and (not has_unit or unit.has_contents(".debug_line")):
        return
    if rows.automatic and has_unit and unit.has_contents(".debug_line"):
        return
    needs_5 = 0 in rows.files or any(file.md5 for file in rows.files.values())
    version = 5 if needs_5 else options.dwarf_version or _DEFAULT_VERSION
    files = _numbered_files(rows.files, options.debug_prefix_map)

    out = _output(unit, ".debug_line")
    table, length = out.here(), out.open_length()
    strings = _output(unit, ".debug_line_str", elf.SHF_MERGE | elf.SHF_STRINGS, 1) if version == 5 else None
    write_header(out, strings, version, files)
    for section, runs in by_section.items():
        Sequence(out, section).write(sorted(runs, key=lambda run: run.part.number))
    out.close_length(length)
    if not has_unit:
        _UnitWriter(unit, version).write(list(by_section), table, files[0])


def _output(unit: Unit, name: str, flags: int = 0, entry_size: int = 0) -> Output:
    return Output(unit.section(name, flags, entry_size), unit.word_size, 0)


def _numbered_files(files: dict[int, LineFile], prefixes: Mapping[str, str]) -> list[LineFile]:
    unnamed = LineFile("", "")
    listed = [files.get(index, unnamed) for index in range(max(files, default=0) + 1)]
    first = files.get(0) or files.get(1) or unnamed
    if 0 not in files and first.folder:
        first = first.moved("", f"{first.folder}/{first.name}")
    listed[0] = first.moved(first.folder or os.getcwd(), first.name)
    return [file.moved(_remapped(file.folder, prefixes), _remapped(file.name, prefixes)) for file in listed]


def _remapped(path: str, prefixes: Mapping[str, str]) -> str:
    """As in GCC, the last prefix that matches wins."""
    for old in reversed(list(prefixes)):
        if path and path.startswith(old):
            return prefixes[old] + path[len(old) :]
    return path


class _UnitWriter:
    def __init__(self, unit: Unit, version: int) -> None:
        self.unit = unit
        self.version = version
        self.info = _output(unit, ".debug_info")
        self.abbreviations = _output(unit, ".debug_abbrev")
        self.offset_form = "sec_offset" if version >= 4 else "data4"

    def write(self, sections: list[Section], table: Symbol, source: LineFile) -> None:
        info, start = self.info, self.info.here()
        length = info.open_length()
        info.integer(self.version, 2)
        if self.version >= 5:
            info.data.write(bytes([codes.DW_UT_compile, info.word_size]))
        info.offset(self.abbreviations.here())
        if self.version < 5:
            info.byte(info.word_size)
        functions = self._functions(set(sections))
        self._write_unit_entry(sections, table, source, bool(functions))
        self._write_functions(functions)
        self.abbreviations.byte(0)
        info.close_length(length)
        self._write_address_table(sections, start)

    def _abbreviate(self, code: int, tag: str, has_children: bool, attributes: list[tuple[str, str]]) -> None:
        numbers = [code, enums.ENUM_DW_TAG[f"DW_TAG_{tag}"], has_children]
        for name, form in attributes:
            numbers += [enums.ENUM_DW_AT[f"DW_AT_{name}"], enums.ENUM_DW_FORM[f"DW_FORM_{form}"]]
        self.abbreviations.data.write(b"".join([leb(int(value)) for value in numbers]) + b"\0\0")

    def _write_unit_entry(
        self, sections: list[Section], table: Symbol, source: LineFile, has_children: bool
    ) -> None:
        info = self.info
        info.byte(1)
        info.offset(table)
        attributes = [("stmt_list", self.offset_form), ("low_pc", "addr")]
        if len(sections) == 1:
            attributes.append(("high_pc", "addr"))
            info.address(sections[0].part(0).label(0))
            info.address(_end_of(sections[0]))
        else:
            attributes.append(("ranges", self.offset_form))
            info.integer(0, info.word_size)
            info.offset(self._write_ranges(sections))
        for name, text in (
            ("name", source.name),
            ("comp_dir", source.folder),
            ("producer", f"larch-relax {__version__}"),
        ):
            attributes.append((name, "string"))
            info.string(text)
        info.integer(codes.DW_LANG_Mips_Assembler, 2)
        self._abbreviate(1, "compile_unit", has_children, [*attributes, ("language", "data2")])

    def _functions(self, sections: set[Section]) -> list[tuple[Symbol, Value]]:
        """Each function's label and its size, where that is the distance to another label."""
        functions: list[tuple[Symbol, Value]] = []
        for symbol in self.unit.symbols.named:
            traits = symbol.traits
            is_listed = symbol.part is not None and symbol.part.section in sections
            if (
                is_listed
                and traits
                and traits.type == elf.STT_FUNC
                and traits.size
                and traits.size.minus is symbol
            ):
                functions.append((symbol, traits.size))
        return functions

    def _write_functions(self, functions: list[tuple[Symbol, Value]]) -> None:
        info = self.info
        for symbol, size in functions:
            assert symbol.part is not None
            info.byte(2)
            info.string(symbol.name)
            info.byte(int(symbol.is_exported()))
            info.address(symbol.part.label(symbol.position))
            info.value(Value(size.plus, None, size.addend), info.word_size)
        if functions:
            attributes = [("name", "string"), ("external", "flag"), ("low_pc", "addr"), ("high_pc", "addr")]
            self._abbreviate(2, "subprogram", False, attributes)
            info.byte(0)

    def _write_ranges(self, sections: list[Section]) -> Symbol:
        is_list = self.version >= 5
        out = _output(self.unit, ".debug_rnglists" if is_list else ".debug_ranges")
        length = out.open_length() if is_list else 0
        if is_list:
            out.data.write(bytes([5, 0, out.word_size, 0, 0, 0, 0, 0]))
        start = out.here()
        for section in sections:
            if is_list:
                out.byte(codes.DW_RLE_start_end)
            out.address(section.part(0).label(0))
            out.address(_end_of(section))
        out.integer(0, 1 if is_list else 2 * out.word_size)
        if is_list:
            out.close_length(length)
        return start

    def _write_address_table(self, sections: list[Section], unit_start: Symbol) -> None:
        out = _output(self.unit, ".debug_aranges")
        length = out.open_length()
        out.integer(2, 2)
        out.offset(unit_start)
        out.data.write(bytes([out.word_size, 0, 0, 0, 0, 0]))
        for section in sections:
            start = section.part(0).label(0)
            out.address(start)
            out.value(Value(_end_of(section), start, 0), out.word_size)
        out.integer(0, 2 * out.word_size)
        out.close_length(length)


def _end_of(section: Section) -> Symbol:
    part = section.last_part()
    return part.label(len(part.data))
