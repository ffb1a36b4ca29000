"""A linked file as the loader leaves it in memory."""

from bisect import bisect_right
from copy import copy
from functools import cached_property

import numpy as np
from elftools.elf.enums import ENUM_D_TAG_COMMON

from larch_relax.arch import relocations as r
from larch_relax.arch.fields import Number, sign_extend
from larch_relax.columns import Column, Mask, find_sorted, join, row_count, rows_of, take
from larch_relax.elf import constants as elf
from larch_relax.elf.reader import ElfFile
from larch_relax.elf.tables import ABSOLUTE, Relocations, as_text
from larch_relax.errors import error
from larch_relax.inspect.linked.values import UNKNOWN, Kind, RuntimeValue
from larch_relax.objects.findings import Finding
from larch_relax.relax.patching import read_words, write_words

_LOWEST = -(1 << 63)
_RANGE_LIMITS = ("DT_ENCODING", "DT_LOOS", "DT_HIOS", "DT_LOPROC", "DT_HIPROC", "_default_")
_TAG_NAMES = {number: name for name, number in ENUM_D_TAG_COMMON.items() if name not in _RANGE_LIMITS}
_DYNAMIC_KINDS = {
    row.number: kind
    for kind, rows in {
        Kind.SYMBOL: (r.ABS_32, r.ABS_64, r.JUMP_SLOT),
        Kind.RESOLVED: (r.IRELATIVE,),
        Kind.MODULE: (r.TLS_DTPMOD32, r.TLS_DTPMOD64),
        Kind.MODULE_OFFSET: (r.TLS_DTPREL32, r.TLS_DTPREL64),
        Kind.THREAD_OFFSET: (r.TLS_TPREL32, r.TLS_TPREL64),
        Kind.DESCRIPTOR: (r.TLS_DESC32, r.TLS_DESC64),
        Kind.COPY: (r.COPY,),
    }.items()
    for row in rows
}


def dynamic_tags(file: ElfFile) -> dict[str, list[int]]:
    """The values of each tag in `.dynamic`, by the tag's name, up to and with DT_NULL."""
    tags: dict[str, list[int]] = {}
    if index := file.find_section(elf.SHT_DYNAMIC):
        entries = file.records(index, file.layouts.record("Dyn"))
        for tag, value in rows_of(entries["d_tag"], entries["d_val"]):
            tags.setdefault(_TAG_NAMES.get(tag, hex(tag)), []).append(value)
            if not tag:
                break
    return tags


def _layout(file: ElfFile) -> list[tuple[int, ...]]:
    sections = file.sections
    columns = (np.arange(row_count(sections)), sections.address, sections.size)
    return list(rows_of(*columns, where=sections.flagged(elf.SHF_ALLOC)))


class Image:
    """`data` holds each section at `starts[section]`, inflated, and relocated for a load address of 0.

    `unstripped` is the same link without `-s`. Its symbols are used if it has the same layout.
    """

    def __init__(self, file: ElfFile, unstripped: ElfFile | None = None) -> None:
        if file.header.type not in (elf.ET_EXEC, elf.ET_DYN):
            raise error(file.name, "this is not an executable or a shared library")
        if not row_count(file.sections):
            raise error(file.name, "this file has no section table, so its inputs cannot be found in it")
        self.file = file
        self.sections = file.sections
        self.symbols = file.symbols if len(file.symbols) > 1 else file.dynamic_symbols
        if unstripped and _layout(unstripped) == _layout(file):
            section = unstripped.symbols.section
            # A linker may put its own symbols in a section that `-s` removes.
            section = np.where(section < row_count(file.sections), section, ABSOLUTE)
            self.symbols = copy(unstripped.symbols)
            self.symbols.section = section
        self.is_stored = file.sections.stored
        self.word_size = file.layouts.word_size
        self.is_pic = file.header.type == elf.ET_DYN
        self.bytes = bytearray(file.view)
        self.starts, self.sizes = file.sections.offset.copy(), file.sections.size.copy()
        for index in np.flatnonzero(file.compressed).tolist():
            self.starts[index], self.sizes[index] = len(self.bytes), len(file.contents(index))
            self.bytes += file.contents(index)
        self.data = np.frombuffer(self.bytes, np.uint8)
        self.addresses = file.sections.address * file.sections.flagged(elf.SHF_ALLOC)
        thread_segments = file.segments.address[file.segments.type == elf.PT_TLS]
        self.thread_start = int(thread_segments[0]) if len(thread_segments) else 0
        self.relative_places, self.dynamic_relocs = self._relocate()
        """`dynamic_relocs`: what the loader stores at each address, but for relative relocations."""

    def wrap(self, number: Number) -> Number:
        """As a register holds it. Columns wrap at 64 bits by themselves."""
        if self.word_size == 4:
            return number & 0xFFFFFFFF
        is_too_wide = isinstance(number, int) and not _LOWEST <= number < -_LOWEST
        return sign_extend(number, 64) if is_too_wide else number

    @cached_property
    def is_library(self) -> bool:
        """Whether its thread-local block is at an offset that only the loader knows."""
        if not self.is_pic or not self.tags:
            return False
        return not (self.tag("DT_FLAGS_1") & elf.DF_1_PIE or self.has_segment(elf.PT_INTERP))

    @cached_property
    def is_hosted(self) -> bool:
        """Whether an operating system maps it. Firmware is copied into place, in its own ways."""
        file = self.file
        headers = np.frombuffer(
            file.view[file.header.segment_offset :], file.layouts.segment.dtype, row_count(file.segments)
        )
        is_copied = (headers["p_paddr"] != headers["p_vaddr"])[file.segments.type == elf.PT_LOAD].any()
        has_loader_data = self.has_segment(elf.PT_DYNAMIC) or self.has_segment(elf.PT_TLS)
        return self.has_libc or (has_loader_data and not is_copied)

    @cached_property
    def has_libc(self) -> bool:
        """Whether a C library's loader or start-up code takes part in starting it."""
        return (
            self.is_library or self.has_segment(elf.PT_INTERP) or bool(self.section_named(b".note.ABI-tag"))
        )

    @cached_property
    def tags(self) -> dict[str, list[int]]:
        return dynamic_tags(self.file)

    def tag(self, name: str) -> int:
        """The value that a loader uses, which is the last. 0 if there is none."""
        return self.tags.get(name, [0])[-1]

    def has_segment(self, kind: int) -> bool:
        return bool((self.file.segments.type == kind).any())

    def finding(self, kind: str, section: int, message: str) -> Finding:
        """About a section of the image itself, or with 0 about all of it."""
        name = as_text(self.file.section_names[section]) if section else None
        return Finding(kind, self.file.name, name, None, message)

    @cached_property
    def _by_name(self) -> dict[bytes, int]:
        return {name: index for index, name in enumerate(self.file.section_names)}

    @cached_property
    def copies(self) -> dict[bytes, int]:
        """Where the loader puts the variables that it copies from shared libraries."""
        return {
            value.name: address for address, value in self.dynamic_relocs.items() if value.kind is Kind.COPY
        }

    def section_named(self, name: bytes) -> int:
        return self._by_name.get(name, 0)

    def words(self, indices: Column) -> Column:
        """Of the data. An index too near the end gives the last word."""
        return read_words(self.data, np.minimum(indices, len(self.data) - 4))

    def is_relative(self, addresses: Column) -> Mask:
        """Which words the loader moves with the program."""
        return find_sorted(self.relative_places, addresses) >= 0

    def read(self, address: int, size: int) -> bytes:
        """Fewer bytes than asked for, or none, where the file has none."""
        addresses, spans = self._loaded_spans
        found = bisect_right(addresses, address) - 1
        if found < 0:
            return b""
        start, end = spans[found]
        start += address - addresses[found]
        return bytes(self.bytes[start : min(start + size, end)])

    def load(self, address: int) -> RuntimeValue:
        """The word at that address."""
        if address in self.dynamic_relocs:
            return self.dynamic_relocs[address]
        word = self.read(address, self.word_size)
        if len(word) < self.word_size:
            return UNKNOWN
        kind = Kind.ADDRESS if address in self._relative_set else Kind.CONSTANT
        return RuntimeValue(kind, self.wrap(int.from_bytes(word, "little")))

    @cached_property
    def _relative_set(self) -> set[int]:
        return set(self.relative_places.tolist())

    @cached_property
    def _loaded_spans(self) -> tuple[list[int], list[tuple[int, int]]]:
        loaded = np.flatnonzero(
            self.sections.flagged(elf.SHF_ALLOC) & self.sections.stored & (self.sizes > 0)
        )
        loaded = loaded[np.argsort(self.addresses[loaded], kind="stable")]
        starts, ends = self.starts[loaded], (self.starts + self.sizes)[loaded]
        return self.addresses[loaded].tolist(), list(rows_of(starts, ends))

    def _relocate(self) -> tuple[Column, dict[int, RuntimeValue]]:
        file, sections = self.file, self.sections
        tables = file.relocation_tables
        rows = file.relocations(tables[sections.flagged(elf.SHF_ALLOC)[tables]])
        is_relative = rows.type == r.RELATIVE.number
        relative = take(rows, is_relative)
        section = sections.containing(relative.offset)
        offsets = relative.offset - self.addresses[section]
        stored = sections.stored[section] & (offsets + self.word_size <= self.sizes[section])
        places = (self.starts[section] + offsets)[stored]
        write_words(self.data, places, relative.addend[stored], self.word_size)
        packed = map(file.packed_relative_places, np.flatnonzero(sections.type == elf.SHT_RELR).tolist())
        others = take(rows, ~is_relative & (rows.type != r.NONE.number))
        return np.sort(join([relative.offset, *packed])), self._dynamic_relocs_of(others)

    def _dynamic_relocs_of(self, rows: Relocations) -> dict[int, RuntimeValue]:
        dynamic_relocs = {}
        # The start-up code of a static program applies only IRELATIVE.
        has_loader = self.has_segment(elf.PT_DYNAMIC)
        members = (rows.offset, rows.type, rows.symbol, rows.addend, self.sections.link[rows.table])
        for address, number, symbol, addend, table in rows_of(*members):
            kind = _DYNAMIC_KINDS.get(number, Kind.UNKNOWN)
            name = self.file.symbol_table(table).name_of(symbol)
            if not has_loader and kind is not Kind.RESOLVED:
                kind = Kind.UNKNOWN
            if kind is Kind.SYMBOL and not symbol:
                kind = Kind.CONSTANT
            dynamic_relocs[address] = RuntimeValue(kind, addend if name else self.wrap(addend), name)
        return dynamic_relocs
