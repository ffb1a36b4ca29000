"""A linked file as the loader leaves it in memory."""

from bisect import bisect_right
from functools import cached_property

import numpy as np
from elftools.elf.enums import ENUM_D_TAG_COMMON, ENUM_DT_FLAGS_1

from larch_relax.arch import relocations as r
from larch_relax.arch.fields import Number, sign_extend
from larch_relax.columns import Column, Mask, join, row_count, rows_of, take
from larch_relax.elf import constants as elf
from larch_relax.elf.reader import ElfFile
from larch_relax.elf.tables import Relocations
from larch_relax.errors import error
from larch_relax.inspect.linked.values import UNKNOWN, Kind, RuntimeValue
from larch_relax.relax.patching import read_words, write_words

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


class Image:
    """`data` holds each section at `starts[section]`, inflated, and relocated for a load address of 0."""

    def __init__(self, file: ElfFile) -> None:
        if file.header.type not in (elf.ET_EXEC, elf.ET_DYN):
            raise error(file.name, "this is not an executable or a shared library")
        if not row_count(file.sections):
            raise error(file.name, "this file has no section table, so its inputs cannot be found in it")
        self.file = file
        self.sections = file.sections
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
        self._relative, self.dynamic_relocs = self._relocate()
        """`dynamic_relocs`: what the loader stores at each address, but for relative relocations."""

    def wrap(self, number: Number) -> Number:
        """As a register holds it. Columns wrap at 64 bits by themselves."""
        if self.word_size == 4:
            return number & 0xFFFFFFFF
        return sign_extend(number, 64) if isinstance(number, int) else number

    @cached_property
    def is_library(self) -> bool:
        """Whether its thread-local block is at an offset that only the loader knows."""
        index = self.file.find_section(elf.SHT_DYNAMIC)
        if not self.is_pic or not index:
            return False
        entries = self.file.records(index, self.file.layouts.record("Dyn"))
        flags = entries["d_val"][entries["d_tag"] == ENUM_D_TAG_COMMON["DT_FLAGS_1"]]
        has_loader = (self.file.segments.type == elf.PT_INTERP).any()
        return not has_loader and not (flags & ENUM_DT_FLAGS_1["DF_1_PIE"]).any()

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
        return np.isin(addresses, self._relative)

    def read(self, address: int, size: int, non_alloc_section: int = 0) -> bytes:
        """Fewer bytes than asked for, or none, where the file has none."""
        if non_alloc_section:
            return (
                bytes(self.file.contents(non_alloc_section)[address : address + size])
                if address >= 0
                else b""
            )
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
        return set(self._relative.tolist())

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
        return join([relative.offset, *packed]), self._dynamic_relocs_of(others)

    def _dynamic_relocs_of(self, rows: Relocations) -> dict[int, RuntimeValue]:
        dynamic_relocs = {}
        # The start-up code of a static program applies only IRELATIVE.
        has_loader = (self.file.segments.type == elf.PT_DYNAMIC).any()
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
