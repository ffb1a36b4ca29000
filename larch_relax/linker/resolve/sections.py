"""The section headers of all inputs, as one table. A row's number names the section for the whole link."""

import os
from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from larch_relax.columns import Column, Mask, column, join, mask_of, rows_of, running_total
from larch_relax.elf import constants as elf
from larch_relax.elf.layouts import Layouts
from larch_relax.errors import LarchError, error
from larch_relax.files import Buffer
from larch_relax.linker.load.objects import ObjectFile
from larch_relax.linker.resolve.globs import NameIndex
from larch_relax.linker.resolve.synthetic import Made, Template, templates

MAX_SECTION_SIZE = 1 << 40
MAX_ALIGNMENT = 1 << 32
NO_FILE = -1
COMMON_NAME, THREAD_COMMON_NAME = b"COMMON", b".tcommon"
_SHT_LLVM_ADDRSIG, _SHT_LLVM_CALL_GRAPH, _SHT_LLVM_DEPENDENT_LIBRARIES = 0x6FFF4C03, 0x6FFF4C09, 0x6FFF4C04
_DESCRIBE_THE_OBJECT = (
    *(elf.SHT_NULL, elf.SHT_SYMTAB, elf.SHT_STRTAB, elf.SHT_RELA, elf.SHT_GROUP, elf.SHT_SYMTAB_SHNDX),
    *(_SHT_LLVM_ADDRSIG, _SHT_LLVM_CALL_GRAPH, _SHT_LLVM_DEPENDENT_LIBRARIES),
)
_SHT_CREL = 0x40000014


class Sections:
    """Each object's null section stands for its absolute symbol 0. `link` and `info` are as in the file."""

    def __init__(self, objects: list[ObjectFile], layouts: Layouts) -> None:
        self.objects = objects
        self.layouts = layouts
        made = templates(layouts)
        self.counts = column([file.header.section_count for file in objects])
        self.first_of_file = running_total(self.counts) + len(made)
        tables: list[Buffer] = [
            bytes(layouts.section.size * len(made)),
            *(file.section_table for file in objects),
        ]
        records: NDArray[Any] = np.frombuffer(bytearray().join(tables), layouts.section.dtype)
        records[self.first_of_file[:-1]] = 0
        self.file = join([np.full(len(made), NO_FILE), np.repeat(np.arange(len(objects)), self.counts)])
        self.type, self.flags = column(records["sh_type"]), column(records["sh_flags"])
        self.offset, self.size = column(records["sh_offset"]), column(records["sh_size"])
        self.link, self.info = column(records["sh_link"]), column(records["sh_info"])
        self.align, self.entry_size = column(records["sh_addralign"]), column(records["sh_entsize"])
        self._describe(0, made)
        self._check()
        np.maximum(self.align, 1, out=self.align)

        self.has_contents: Mask = np.ones(len(self), bool)
        """Whether the output may hold the section, as opposed to the object's own bookkeeping."""
        for kind in _DESCRIBE_THE_OBJECT:
            self.has_contents &= self.type != kind
        self.has_contents[Made.INTERP : len(made)] = True
        self.names = self._read_names(records["sh_name"], [template.name for template in made])
        self.by_name: dict[bytes, list[int]] = {COMMON_NAME: [], THREAD_COMMON_NAME: []}
        for index in np.flatnonzero(self.has_contents).tolist():
            self.by_name.setdefault(self.names[index], []).append(index)
        self.name_index = NameIndex(self.by_name)
        self._inflated: dict[int, bytes] = {}

    def __len__(self) -> int:
        return len(self.file)

    def flagged(self, flags: int) -> Mask:
        has_all: Mask = self.flags & flags == flags
        return has_all

    def named(self, *names: bytes) -> Mask:
        return mask_of(len(self), [index for name in names for index in self.by_name.get(name, ())])

    @cached_property
    def stored_size(self) -> Column:
        return np.where(self.type == elf.SHT_NOBITS, 0, self.size)

    @cached_property
    def is_frame(self) -> Mask:
        return self.named(b".eh_frame")

    def named_like(self, *prefixes: bytes) -> Mask:
        return self.named(*(name for prefix in prefixes for name in self.name_index.matching(prefix + b"*")))

    def contents(self, indices: Column) -> list[Buffer]:
        starts, objects = self.offset[indices], self.objects
        extents = rows_of(self.file[indices], starts, starts + self.size[indices])
        pieces: list[Buffer] = [objects[file].view[start:end] for file, start, end in extents]
        return list(map(self._inflated.get, indices.tolist(), pieces)) if self._inflated else pieces

    def inflate(self, wanted: Mask) -> None:
        """From here on, these sections are as if they had never been compressed."""
        indices = np.flatnonzero(wanted & self.flagged(elf.SHF_COMPRESSED))
        if not len(indices):
            return
        from larch_relax.elf.compression import Inflater

        inflaters = [Inflater(self.layouts, len(file.view)) for file in self.objects]
        for index, stored in zip(indices.tolist(), self.contents(indices), strict=True):
            data, align = inflaters[self.file[index]].inflate(self.place(index), stored)
            self._inflated[index] = data
            self.size[index], self.align[index] = len(data), min(align, MAX_ALIGNMENT)
            self.flags[index] &= ~elf.SHF_COMPRESSED

    def in_same_file(self, sections: Column, local_indices: Column) -> Column:
        """Turns `link`, `info` or a group's members into rows."""
        files = self.file[sections]
        self.refuse(sections[local_indices >= self.counts[files]], "it names a section that does not exist")
        rows: Column = self.first_of_file[files] + local_indices
        return rows

    def extended(self, extra: Sequence[Template], files: Sequence[int], sizes: Sequence[int]) -> Self:
        """A table with more rows, for sections that hold no bytes of a file."""
        table, zeros = copy(self), np.zeros(len(extra), np.int64)
        for name in ("type", "flags", "offset", "link", "info", "align", "entry_size"):
            setattr(table, name, join([getattr(self, name), zeros]))
        table.file, table.size = join([self.file, column(files)]), join([self.size, column(sizes)])
        table._describe(len(self), extra)
        table.has_contents = np.append(self.has_contents, table.type[len(self) :] != elf.SHT_NULL)
        table.names = self.names + [template.name for template in extra]
        table.by_name = dict(self.by_name)
        added: dict[bytes, list[int]] = {}
        for index in (np.flatnonzero(table.has_contents[len(self) :]) + len(self)).tolist():
            added.setdefault(table.names[index], []).append(index)
        table.by_name |= {name: self.by_name.get(name, []) + indices for name, indices in added.items()}
        return table

    def file_label(self, index: int) -> str:
        return self.objects[self.file[index]].label if self.file[index] != NO_FILE else "<linker>"

    def place(self, index: int, offset: int | None = None) -> str:
        """For a message: `a.o:(.text+0x10)`."""
        suffix = "" if offset is None else f"{offset:+#x}"
        return f"{self.file_label(index)}:({os.fsdecode(self.names[index])}{suffix})"

    def refuse(self, faulty: Column, cause: str) -> None:
        if len(faulty):
            raise self._damaged(int(faulty[0]), cause)

    def _damaged(self, index: int, cause: str) -> LarchError:
        number = index - self.first_of_file[self.file[index]]
        return error(self.file_label(index), f"section {number} is damaged: {cause}")

    def _describe(self, first: int, rows: Sequence[Template]) -> None:
        for name in ("type", "flags", "align", "entry_size"):
            getattr(self, name)[first : first + len(rows)] = [getattr(row, name) for row in rows]

    def _check(self) -> None:
        file_sizes = column([len(file.view) for file in self.objects] + [0])[self.file]
        stored = (self.type != elf.SHT_NOBITS) & (self.type != elf.SHT_NULL)
        claimed = np.bincount(self.file + 1, np.where(stored, self.size, 0))[self.file + 1]
        outside = (self.offset < 0) | (self.offset > file_sizes - self.size)
        faults = {
            "its size is over 2^40": (self.size < 0) | (self.size > MAX_SECTION_SIZE),
            "it lies past the end of the file; is the file cut short?": stored & outside & (self.size > 0),
            "the sections claim more bytes than the file has": stored & (claimed > file_sizes),
            "its alignment is not a power of two": self.align & (self.align - 1) != 0,
            "its alignment is over 2^32": (self.align < 0) | (self.align > MAX_ALIGNMENT),
            "LoongArch has no relocations without addends": self.type == elf.SHT_REL,
            "compact relocations (CREL) are not supported; assemble without them": self.type == _SHT_CREL,
            "it ends inside a relocation": (self.type == elf.SHT_RELA)
            & (self.size % self.layouts.rela.size != 0),
            "only sections that are not loaded can be compressed": self.flagged(elf.SHF_COMPRESSED)
            & (self.flagged(elf.SHF_ALLOC) | ~stored),
        }
        for cause, faulty in faults.items():
            self.refuse(np.flatnonzero(faulty), cause)

    def _read_names(self, offsets: NDArray[Any], made: list[bytes]) -> list[bytes]:
        """Only sections with contents, and groups, get their names."""
        text = b"".join(file.section_names for file in self.objects)
        bases = running_total(column([len(file.section_names) for file in self.objects]))
        rows = np.flatnonzero(self.has_contents & (self.file != NO_FILE))
        starts = bases[self.file[rows]] + offsets[rows]
        self.refuse(rows[starts >= bases[self.file[rows] + 1]], "its name lies outside the string table")
        names = made + [b""] * (len(self) - len(made))
        find = text.find
        for row, start in rows_of(rows, starts):
            names[row] = text[start : find(0, start)]
        return names
