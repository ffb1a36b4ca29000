"""The source line of each position in the code, from `.debug_line`.

pyelftools reads each unit's header. Its line programs are run here: it takes ten times as long over them,
and in an object it cannot tell which section an address is in.
"""

import io
import posixpath
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from inspect import signature
from itertools import islice
from typing import Any

import numpy as np
from elftools.common.exceptions import DWARFError, ELFError
from elftools.construct import ConstructError
from elftools.dwarf.constants import DW_LNE, DW_LNS
from elftools.dwarf.structs import DWARFStructs

from larch_relax.arch import relocations as r
from larch_relax.columns import Column, distinct
from larch_relax.elf import constants as elf
from larch_relax.elf.tables import string_at
from larch_relax.errors import error
from larch_relax.inspect.dump.cells import Cells, decimal, join, texts
from larch_relax.inspect.dump.listing import Listing
from larch_relax.relax.patching import patch
from larch_relax.tuples import NamedTuple

_STRING_SECTIONS = {"DW_FORM_line_strp": b".debug_line_str", "DW_FORM_strp": b".debug_str"}
_SIGNS_OF_DAMAGE = (ConstructError, DWARFError, LookupError, ValueError, TypeError, ArithmeticError)


class SourceFile(NamedTuple):
    """`folder` is where the compiler ran, if that is known."""

    path: bytes
    folder: bytes


class SourceLines(NamedTuple):
    """A row holds from its position until the next. Line 0 is no line. `file` is an index into `files`."""

    position: Column
    file: Column
    line: Column
    files: list[SourceFile]

    def rows_at(self, positions: Column) -> Column:
        return np.searchsorted(self.position, positions, "right") - 1

    def spelled(self, rows: Column, escape: Callable[[bytes], str]) -> Cells:
        """As `file:line`."""
        return join(
            texts(escape(file.path) for file in self.files).take(self.file[rows]),
            ":",
            decimal(self.line[rows]),
        )


def read_source_lines(listing: Listing) -> SourceLines:
    file = listing.file
    rows: list[int] = []
    files = {SourceFile(b"", b""): 0}
    if b".debug_line" in file.section_names:
        index = file.section_names.index(b".debug_line")
        try:
            _read_units(listing, _relocated(listing, index), rows, files)
            table = np.array(rows, np.uint64).view(np.int64)
        except _SIGNS_OF_DAMAGE:
            raise error(file.place(index), "the line table is damaged") from None
    else:
        table = np.zeros(0, np.int64)
    address, file_number, line = table.reshape(-1, 3).T
    if not file.is_object:
        # The end of a sequence may be the end of its section.
        section = file.sections.containing(address - (line == 0))
        address = np.where(section > 0, listing.positions(section, address), 0)
    # Position 0 is where the lines of discarded code end up.
    order = np.lexsort((line > 0, address))
    order = order[address[order] > 0]
    position, file_number, line = (np.append(0, column[order]) for column in (address, file_number, line))
    return SourceLines(position, file_number, line, list(files))


def _relocated(listing: Listing, index: int) -> bytes:
    """In an object, each address of code becomes a position."""
    file = listing.file
    data = np.frombuffer(file.contents(index), np.uint8).copy()
    if file.is_object:
        rows, symbols = listing.relocations_of(np.array([index])), file.symbols
        bases = listing.bases * file.sections.flagged(elf.SHF_ALLOC)
        values = bases[np.maximum(symbols.section[rows.symbol], 0)] + symbols.value[rows.symbol] + rows.addend
        if (rows.offset < 0).any():
            raise IndexError
        for number in distinct(rows.type).tolist():
            row, chosen = r.BY_NUMBER[number], rows.type == number
            patch(data, row, rows.offset[chosen], row.value(values[chosen], 0))
    return data.tobytes()


def _read_units(listing: Listing, data: bytes, rows: list[int], files: dict[SourceFile, int]) -> None:
    names = listing.file.section_names
    strings = {
        form: bytes(listing.file.contents(names.index(name)))
        for form, name in _STRING_SECTIONS.items()
        if name in names
    }
    stream, start = io.BytesIO(data), 0
    folders = cache(lambda: _compilation_folders(listing))
    while start < len(data):
        width = 64 if data[start : start + 4] == b"\xff" * 4 else 32
        structs = DWARFStructs(
            little_endian=True, dwarf_format=width, address_size=listing.file.layouts.word_size
        )
        stream.seek(start)
        header = structs.Dwarf_lineprog_header.parse_stream(stream)
        folder, paths = _paths(header, strings)
        if header.version < 5 and listing.options.source_text:
            folder = folders().get(start, b"")
        start += structs.initial_length_field_size() + header.unit_length
        numbers = [files.setdefault(SourceFile(path, folder), len(files)) for path in paths]
        _run_program(header, iter(data[stream.tell() : start]), numbers, rows)


def _paths(header: Any, strings: dict[str, bytes]) -> tuple[bytes, list[bytes]]:
    """The folder of the compilation, and paths from there by the numbers that the program uses."""
    if header.version < 5:
        directories = [b"", *header.include_directory]
        return b"", [
            b"",
            *(posixpath.join(directories[entry.dir_index], entry.name) for entry in header.file_entry),
        ]

    def path_of(entry: Any, layout: Any) -> bytes:
        form = {member.content_type: member.form for member in layout}["DW_LNCT_path"]
        return (
            bytes(entry.DW_LNCT_path)
            if form == "DW_FORM_string"
            else string_at(strings[form], entry.DW_LNCT_path)
        )

    directories = [b"", *(path_of(entry, header.directory_entry_format) for entry in header.directories[1:])]
    return b"".join(path_of(entry, header.directory_entry_format) for entry in header.directories[:1]), [
        posixpath.join(
            directories[entry.get("DW_LNCT_directory_index", 0)],
            path_of(entry, header.file_name_entry_format),
        )
        for entry in header.file_names
    ]


def _compilation_folders(listing: Listing) -> dict[int, bytes]:
    """By the offset of their line table. Before DWARF 5, only `.debug_info` has them."""
    from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

    names = listing.file.section_names
    arguments: dict[str, Any] = dict.fromkeys(signature(DWARFInfo).parameters)
    arguments["config"] = DwarfConfig(True, "LoongArch", listing.file.layouts.word_size)
    folders = {}
    # The sources may still be found without.
    with suppress(*_SIGNS_OF_DAMAGE, ELFError, AssertionError, AttributeError):
        for name in ("debug_info", "debug_abbrev", "debug_str"):
            if f".{name}".encode() in names:
                data = _relocated(listing, names.index(f".{name}".encode()))
                arguments[f"{name}_sec"] = DebugSectionDescriptor(io.BytesIO(data), name, 0, len(data), 0)
        for unit in DWARFInfo(**arguments).iter_CUs():
            attributes = unit.get_top_DIE().attributes
            if "DW_AT_stmt_list" in attributes and isinstance(
                folder := getattr(attributes.get("DW_AT_comp_dir"), "value", None), bytes
            ):
                folders[attributes["DW_AT_stmt_list"].value] = folder
    return folders


def _run_program(header: Any, program: Iterator[int], files: list[int], rows: list[int]) -> None:
    """Appends an address, a file and a line to `rows` for each row of the table."""
    step, first_special = header.minimum_instruction_length, header.opcode_base
    line_base, line_range, operand_counts = (
        header.line_base,
        header.line_range,
        header.standard_opcode_lengths,
    )
    address, file, line = 0, 1, 1
    for opcode in program:
        if opcode >= first_special:
            address += (opcode - first_special) // line_range * step
            line += (opcode - first_special) % line_range + line_base
            rows += address, files[file], line
        elif opcode == DW_LNS.fixed_advance_pc:
            address += next(program, 0) | next(program, 0) << 8
        elif opcode == DW_LNS.copy:
            rows += address, files[file], line
        elif opcode == DW_LNS.advance_line:
            line += _leb128(program, signed=True)
        elif opcode == DW_LNS.advance_pc:
            address += _leb128(program) * step
        elif opcode == DW_LNS.const_add_pc:
            address += (255 - first_special) // line_range * step
        elif opcode == DW_LNS.set_file:
            file = _leb128(program)
        elif opcode:
            for _ in range(operand_counts[opcode - 1]):
                _leb128(program)
        else:
            extended = bytes(islice(program, _leb128(program)))
            if extended[0] == DW_LNE.set_address:
                address = int.from_bytes(extended[1:], "little")
            elif extended[0] == DW_LNE.end_sequence:
                while rows and rows[-3] == address:
                    del rows[-3:]
                rows += address, 0, 0
                address, file, line = 0, 1, 1


def _leb128(program: Iterator[int], signed: bool = False) -> int:
    value = shift = 0
    for byte in program:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value - (1 << shift) if signed and byte & 0x40 else value
        if shift > 128:
            break
    raise ValueError("a number does not end")
