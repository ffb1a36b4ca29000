"""Reading and checking section headers, of one file or of all a link's objects at once."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from larch_relax.columns import Column, Mask, column, columns_of, flatnonzero, is_any, running_total
from larch_relax.elf import constants as elf
from larch_relax.elf.header import Header
from larch_relax.elf.layouts import Layouts
from larch_relax.elf.tables import SectionHeaders
from larch_relax.errors import LarchError, error

MAX_SECTION_SIZE = 1 << 48
MAX_ALIGNMENT = 1 << 40
_PACKED_RELOCATION_TYPES = (elf.SHT_CREL, 0x60000001, 0x60000002)
_MEMBERS = ("name", "type", "flags", "addr", "offset", "size", "link", "info", "addralign", "entsize")


class File(Protocol):
    name: str
    view: memoryview
    header: Header


def damaged_section(file_name: str, index: int, cause: str) -> LarchError:
    return error(file_name, f"section {index} is damaged: {cause}")


def lies_outside(offsets: Column, sizes: Column, file_sizes: Column | int) -> Mask:
    return (offsets < 0) | (sizes < 0) | (offsets > file_sizes - sizes)


class SectionReader:
    """The rows of `headers` are the sections of one file after another."""

    def __init__(self, layouts: Layouts, files: Sequence[File]) -> None:
        self.layouts, self.files, size = layouts, files, layouts.section.size
        self.counts = column([file.header.section_count for file in files])
        self.firsts = running_total(self.counts)
        self.file = np.repeat(np.arange(len(files)), self.counts)
        tables = (
            file.view[file.header.section_offset :][: file.header.section_count * size] for file in files
        )
        records = np.frombuffer(bytearray().join(tables), layouts.section.dtype)
        # A null section's members hold overflow from the file header, which is read already.
        records[self.firsts[:-1][self.counts > 0]] = 0
        self.headers = SectionHeaders(*columns_of(records, *(f"sh_{member}" for member in _MEMBERS)))
        self._check_extents()
        self.headers.offset[self.headers.size == 0] = 0

    def check_relocation_tables(self) -> None:
        """After this, each SHT_RELA section has whole records, and its `link` and `info` can be followed."""
        headers, first, count = self.headers, self.firsts[self.file], self.counts[self.file]
        linked, described = (
            headers.type.take(first + at, mode="clip") for at in (headers.link, headers.info)
        )
        is_rela = headers.type == elf.SHT_RELA
        in_object = (
            is_rela & np.array([file.header.type == elf.ET_REL for file in self.files], bool)[self.file]
        )
        symtabs = np.bincount(self.file[headers.type == elf.SHT_SYMTAB], minlength=len(self.files))[self.file]
        # LLVM lists the functions of a call graph profile in a SHT_REL table, which patches nothing.
        is_rel = (headers.type == elf.SHT_REL) & (described != elf.SHT_LLVM_CALL_GRAPH_PROFILE)
        self._refuse(is_rel, "LoongArch has no relocations without addends")
        if (packed := is_any(headers.type, *_PACKED_RELOCATION_TYPES)).any():
            name = self.files[self.file[packed.argmax()]].name
            raise error(
                name, "its relocations are in Android's format or dynamic CREL, which is not supported"
            )
        self._refuse(is_rela & (headers.size % self.layouts.rela.size != 0), "it ends inside a relocation")
        self._refuse(is_rela & (np.maximum(headers.info, headers.link) >= count), "it names no section")
        names_symbols = is_any(linked, elf.SHT_SYMTAB, elf.SHT_DYNSYM)
        self._refuse(is_rela & (headers.link != 0) & ~names_symbols, "it names no symbol table")
        self._refuse(in_object & (headers.info == 0), "it does not say which section it is for")
        is_foreign = np.where(symtabs == 1, linked != elf.SHT_SYMTAB, headers.link != 0)
        self._refuse(in_object & is_foreign, "it does not use the object's symbol table")

    def _check_extents(self) -> None:
        size, align, stored = self.headers.size, self.headers.align, self.headers.stored
        file_sizes = column([len(file.view) for file in self.files])
        outside = stored & (size != 0) & lies_outside(self.headers.offset, size, file_sizes[self.file])
        self._refuse(outside, "it lies past the end of the file; is the file cut short?")
        self._refuse((size < 0) | (size > MAX_SECTION_SIZE), "its size is over 2^48")
        self._refuse(align & (align - 1) != 0, "its alignment is not a power of two")
        self._refuse((align < 0) | (align > MAX_ALIGNMENT), "its alignment is over 2^40")
        for file in flatnonzero(np.bincount(self.file, size * stored, len(self.files)) > file_sizes).tolist():
            raise error(self.files[file].name, "the sections claim more bytes than the file has")

    def _refuse(self, damaged: Mask, cause: str) -> None:
        if damaged.any():
            row = int(damaged.argmax())
            raise damaged_section(self.files[self.file[row]].name, row - self.firsts[self.file[row]], cause)
