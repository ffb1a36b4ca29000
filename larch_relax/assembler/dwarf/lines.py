"""Writing .debug_line."""

from typing import Final

from larch_relax.assembler import kinds
from larch_relax.assembler.dwarf import codes, loc
from larch_relax.assembler.dwarf.loc import LineFile, Row, Run
from larch_relax.assembler.dwarf.output import Output
from larch_relax.assembler.encoding import leb_size
from larch_relax.assembler.model import Part, Section, Symbol, Value

_LINE_BASE: Final = -5
_LINE_RANGE: Final = 14
_OPERAND_COUNTS: Final = bytes([0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1])
_FIRST_SPECIAL: Final = 13
_HALF_DIFFERENCE: Final = kinds.DIFFERENCE[2]


def write_header(out: Output, strings: Output | None, version: int, files: list[LineFile]) -> None:
    """`files` start from number 0, whose folder is that of the compilation. Version 5 needs `strings`."""
    out.integer(version, 2)
    if version >= 5:
        out.data.write(bytes([out.word_size, 0]))
    length = out.open_length()
    out.data.write(b"\1\1\1" if version >= 4 else b"\1\1")
    out.data.write(bytes([_LINE_BASE & 0xFF, _LINE_RANGE, _FIRST_SPECIAL]) + _OPERAND_COUNTS)
    files = [_split(file) for file in files]
    names = dict.fromkeys([files[0].folder, *[file.folder for file in files if file.folder]])
    folders = {name: index for index, name in enumerate(names)}
    if strings is None:
        _write_old_tables(out, folders, files)
    else:
        _write_tables(out, strings, folders, files)
    out.close_length(length)


def _split(file: LineFile) -> LineFile:
    if file.folder or "/" not in file.name[1:-1]:
        return file
    folder, _, name = file.name.rpartition("/")
    return file.moved(folder, name)


def _write_old_tables(out: Output, folders: dict[str, int], files: list[LineFile]) -> None:
    for folder in list(folders)[1:]:
        out.string(folder)
    out.byte(0)
    for file in files[1:]:
        out.string(file.name or "<unnamed>")
        out.uleb(folders.get(file.folder, 0))
        out.data.write(b"\0\0")
    out.byte(0)


def _write_tables(out: Output, strings: Output, folders: dict[str, int], files: list[LineFile]) -> None:
    out.data.write(bytes([1, codes.DW_LNCT_path, codes.DW_FORM_line_strp]))
    out.uleb(len(folders))
    for folder in folders:
        out.offset(strings.string(folder))
    has_md5, has_text = all(file.md5 for file in files if file.name), any(file.text for file in files)
    columns = [
        codes.DW_LNCT_path,
        codes.DW_FORM_line_strp,
        codes.DW_LNCT_directory_index,
        codes.DW_FORM_udata,
    ]
    columns += [codes.DW_LNCT_MD5, codes.DW_FORM_data16] if has_md5 else []
    columns += [codes.DW_LNCT_LLVM_source, codes.DW_FORM_line_strp] if has_text else []
    for number in (len(columns) // 2, *columns, len(files)):
        out.uleb(number)
    for file in files:
        out.offset(strings.string(file.name))
        out.uleb(folders.get(file.folder, 0))
        if has_md5:
            out.data.write(file.md5 or bytes(16))
        if has_text:
            out.offset(strings.string(file.text))


class Sequence:
    """The state machine, over the rows of one section."""

    def __init__(self, out: Output, section: Section) -> None:
        self.out = out
        self.section = section
        self.last = Row(0, 1, 1, 0, loc.IS_STATEMENT, 0)
        self.part = section.last_part()
        self.position = 0
        self.address = -1
        self.label: Symbol | None = None
        """For the present address, once a relocation has needed one."""

    def write(self, runs: list[Run]) -> None:
        for run in runs:
            run.settle_last_row()
            for row in run.rows:
                self._set_registers(row)
                self._add_row(row.line - self.last.line, self._move(run.part, row.position, row.flags))
                self.last = row
        part = self.section.last_part()
        self._advance(self._move(part, len(part.data), 0))
        self._extended(codes.DW_LNE_end_sequence, 0)

    def _set_registers(self, row: Row) -> None:
        out, last = self.out, self.last
        if row.file != last.file:
            out.byte(codes.DW_LNS_set_file)
            out.uleb(row.file)
        if row.column != last.column:
            out.byte(codes.DW_LNS_set_column)
            out.uleb(row.column)
        if row.discriminator:
            self._extended(codes.DW_LNE_set_discriminator, leb_size(row.discriminator, False))
            out.uleb(row.discriminator)
        if row.isa != last.isa:
            out.byte(codes.DW_LNS_set_isa)
            out.uleb(row.isa)
        if (row.flags ^ last.flags) & loc.IS_STATEMENT:
            out.byte(codes.DW_LNS_negate_stmt)
        if row.flags & loc.BASIC_BLOCK:
            out.byte(codes.DW_LNS_set_basic_block)
        if row.flags & loc.PROLOGUE_END:
            out.byte(codes.DW_LNS_set_prologue_end)
        if row.flags & loc.EPILOGUE_BEGIN:
            out.byte(codes.DW_LNS_set_epilogue_begin)

    def _move(self, part: Part, position: int, flags: int) -> int:
        """Goes by relocation where that is needed, and gives the fixed distance that is left to go."""
        out, address = self.out, part.address(position)
        distance, label = address - self.address, None
        variable = distance > 0 and self.section.may_shrink(self.address, address)
        if self.address < 0 or (variable and distance > 0xFFFF) or (flags & loc.RESETS_VIEW and not distance):
            label = part.label(position)
            self._extended(codes.DW_LNE_set_address, out.word_size)
            out.address(label)
        elif variable:
            label = part.label(position)
            out.byte(codes.DW_LNS_fixed_advance_pc)
            out.fixup(_HALF_DIFFERENCE, Value(label, self.label or self.part.label(self.position), 0))
            out.integer(0, 2)
        if distance or label is not None:
            self.part, self.position, self.address, self.label = part, position, address, label
        return distance if label is None else 0

    def _advance(self, distance: int) -> None:
        if distance:
            self.out.byte(codes.DW_LNS_advance_pc)
            self.out.uleb(distance)

    def _add_row(self, lines: int, distance: int) -> None:
        if not _LINE_BASE <= lines < _LINE_BASE + _LINE_RANGE:
            self.out.byte(codes.DW_LNS_advance_line)
            self.out.sleb(lines)
            lines = 0
        opcode = _FIRST_SPECIAL + lines - _LINE_BASE
        if opcode + distance * _LINE_RANGE > 0xFF:
            self._advance(distance)
            distance = 0
        self.out.byte(opcode + distance * _LINE_RANGE)

    def _extended(self, opcode: int, operand_size: int) -> None:
        self.out.byte(0)
        self.out.byte(1 + operand_size)
        self.out.byte(opcode)
