"""The section headers of all objects as one table, whose row numbers are the section ids of the link."""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import cached_property
from operator import attrgetter
from typing import Self

import numpy as np

from larch_relax.columns import (
    NO_ROWS,
    Column,
    Mask,
    batch_bounds,
    column,
    is_any,
    join,
    mask_of,
    rows_of,
    running_total,
)
from larch_relax.elf import constants as elf
from larch_relax.elf.layouts import Layouts
from larch_relax.elf.reader import MAX_NAME_SHARING
from larch_relax.elf.sections import SectionReader, damaged_section
from larch_relax.files import Buffer, decode_name
from larch_relax.linker.globs import NameIndex
from larch_relax.linker.input.objects import ObjectFile
from larch_relax.linker.input.pages import release_pages
from larch_relax.linker.section_ids import NO_FILE, NewSection, standard_sections
from larch_relax.strings import Strings

MAX_SECTION_SIZE = 1 << 40
MAX_ALIGNMENT = 1 << 32
_METADATA_TYPES = (
    *(elf.SHT_NULL, elf.SHT_SYMTAB, elf.SHT_STRTAB, elf.SHT_RELA, elf.SHT_REL, elf.SHT_GROUP),
    *(
        elf.SHT_SYMTAB_SHNDX,
        elf.SHT_LLVM_ADDRSIG,
        elf.SHT_LLVM_CALL_GRAPH_PROFILE,
        elf.SHT_LLVM_DEPENDENT_LIBRARIES,
    ),
)
_STORED = ("type", "flags", "offset", "size", "link", "info", "align", "entry_size")
_COLUMNS = (*_STORED, "file", "group", "folded_into")
_MASKS = ("has_contents", "live")
_HEADERS_AT_ONCE = 1 << 14


class InputSections:
    """`link` and `info` are as in the file. An object's null section is the section of its symbol 0, at 0.

    A table never changes: `updated` and `appended` give a new one.
    """

    def __init__(self, objects: list[ObjectFile], layouts: Layouts) -> None:
        self.objects, self.layouts = objects, layouts
        standard = standard_sections(layouts)
        self.counts = column([file.header.section_count for file in objects])
        self.first_of_file = running_total(self.counts) + len(standard)
        headers = _read_headers(objects, layouts, self.counts, standard)
        self.file = np.repeat(np.arange(NO_FILE, len(objects)), np.append(len(standard), self.counts))
        self.type, self.flags, self.offset, self.size = (headers[name] for name in _STORED[:4])
        self.link, self.info, self.entry_size = headers["link"], headers["info"], headers["entry_size"]
        self.align = np.maximum(headers["align"], 1, out=headers["align"])
        self.group = np.zeros(len(self), np.int64)
        """The SHT_GROUP section that lists the section, or 0."""
        self.folded_into = np.zeros(len(self), np.int64)
        """The identical section that --icf keeps in its place, or 0."""
        self.has_contents: Mask = ~is_any(self.type, *_METADATA_TYPES)
        self.has_contents[: len(standard)] = self.type[: len(standard)] != elf.SHT_NULL
        """Whether the output could hold the section, as opposed to symbol tables and the like."""
        self.live = self.has_contents
        """Whether it goes into the output. Each pass that drops sections narrows this."""
        self.inflated: dict[int, bytes] = {}
        """The contents of the sections that were compressed."""
        self.kept_copies = NO_ROWS
        """For a section without SHF_ALLOC in a COMDAT group that lost, its twin in the one that won; else 0.

        It is empty if no such group lost. Its last row stands for the sections that are added later.
        """
        self.refuse(np.flatnonzero(self.size > MAX_SECTION_SIZE), "its size is over 2^40")
        self.refuse(np.flatnonzero(self.align > MAX_ALIGNMENT), "its alignment is over 2^32")
        self.names = self._read_names(headers["name"], standard)
        """Empty for the objects' sections that have no contents."""
        self.name_index = NameIndex(self.names, np.flatnonzero(self.has_contents))

    def __len__(self) -> int:
        return len(self.file)

    def updated(self, **members: object) -> Self:
        table = copy(self)
        vars(table).update(members)
        return table

    def renamed(self, ids: Column, names: list[bytes]) -> Self:
        renamed = self.names.replaced(ids, names)
        return self.updated(names=renamed, name_index=NameIndex(renamed, self.name_index.rows))

    def appended(self, models: Sequence[NewSection], kinds: Column, **members: Column) -> Self:
        """Adds a model for each of `kinds`, with `members` changed. The first new id is `len(self)`."""
        if not len(kinds):
            return self
        added = {name: _member(models, name)[kinds] for name in _COLUMNS} | members
        columns = {name: join([getattr(self, name), added[name]]) for name in _COLUMNS}
        masks = {name: np.append(getattr(self, name), added["type"] != elf.SHT_NULL) for name in _MASKS}
        names = self.names.followed_by(Strings.of([model.name for model in models]).take(kinds))
        index = self.name_index
        if added["type"].any():
            index = NameIndex(names, np.flatnonzero(masks["has_contents"]))
        table = self.updated(**columns, **masks, names=names, name_index=index)
        vars(table).pop("is_eh_frame", None)
        return table

    def flagged(self, flags: int) -> Mask:
        has_all: Mask = self.flags & flags == flags
        return has_all

    def ids_named(self, name: bytes) -> Column:
        return np.sort(self.name_index.equal_to(name))

    def named(self, *names: bytes) -> Mask:
        return mask_of(len(self), join(map(self.name_index.equal_to, names)))

    def named_like(self, *prefixes: bytes) -> Mask:
        return mask_of(len(self), join(map(self.name_index.starting_with, prefixes)))

    def matching(self, *globs: bytes) -> Mask:
        return mask_of(len(self), join(map(self.name_index.matching, globs)))

    def undotted_names(self, chosen: Mask) -> set[bytes]:
        """Only these can be C identifiers."""
        return set(self.names.take(chosen & self.has_contents & ~self.named_like(b".")))

    @property
    def is_synthetic(self) -> Mask:
        synthetic: Mask = self.file == NO_FILE
        return synthetic

    @cached_property
    def is_eh_frame(self) -> Mask:
        return self.named(b".eh_frame")

    @property
    def stored_size(self) -> Column:
        return np.where(self.type == elf.SHT_NOBITS, 0, self.size)

    @property
    def dead(self) -> Mask:
        """The objects' sections that have contents, but are not in the output."""
        return self.has_contents & ~self.live & ~self.is_synthetic

    def after_folding(self, ids: Column) -> Column:
        """The section that has the code of each."""
        leaders = self.folded_into.take(ids)
        return np.where((leaders > 0) & (ids > 0), leaders, ids)

    @property
    def followers(self) -> Column:
        """The SHF_LINK_ORDER sections that name a section to follow."""
        return np.flatnonzero(self.flagged(elf.SHF_LINK_ORDER) & (self.link != 0))

    def without_stranded_followers(self) -> Self:
        """A SHF_LINK_ORDER section describes another, and is dropped with it."""
        followers = self.followers
        leaders, table = self.in_same_file(followers, self.link[followers]), self
        while len(stranded := followers[table.live[followers] & table.dead[leaders]]):
            table = table.updated(live=table.live & ~mask_of(len(self), stranded))
        return table

    def contents(self, ids: Column) -> list[Buffer]:
        return list(self.each_content(ids))

    def each_content(self, ids: Column) -> Iterator[Buffer]:
        starts, objects = self.offset[ids], self.objects
        extents = rows_of(self.file[ids], starts, starts + self.size[ids])
        pieces = (objects[file].view[start:end] for file, start, end in extents)
        return map(self.inflated.get, ids.tolist(), pieces) if self.inflated else pieces

    def joined_contents(self, ids: Column) -> bytes:
        if self.inflated:
            return b"".join(self.contents(ids))
        return b"".join(self.file_bytes(self.file[ids], self.offset[ids], self.size[ids]))

    def file_bytes(self, files: Column, starts: Column, sizes: Column) -> list[memoryview]:
        """Those stretches of the objects, with neighbours as one piece."""
        ends, objects = starts + sizes, self.objects
        is_first = np.ones(len(files) + 1, bool)
        is_first[1:-1] = (files[1:] != files[:-1]) | (starts[1:] != ends[:-1])
        extents = rows_of(files[is_first[:-1]], starts[is_first[:-1]], ends[is_first[1:]])
        return [objects[file].view[start:end] for file, start, end in extents]

    def in_same_file(self, ids: Column, indices: Column) -> Column:
        """Turns section indices, such as the `link` of each of `ids`, into ids."""
        files = self.file[ids]
        self.refuse(ids[indices >= self.counts[files]], "it names a section that does not exist")
        found: Column = self.first_of_file[files] + indices
        return found

    def index_in_file(self, section: int) -> int:
        return int(section - self.first_of_file[self.file[section]])

    def file_name(self, section: int) -> str:
        return self.objects[self.file[section]].name if self.file[section] != NO_FILE else "<linker>"

    def place(self, section: int, offset: int | None = None) -> str:
        """For a message: `a.o:(.text+0x10)`."""
        suffix = "" if offset is None else f"{offset:+#x}"
        return f"{self.file_name(section)}:({decode_name(self.names[section])}{suffix})"

    def refuse(self, damaged: Column, cause: str) -> None:
        if len(damaged):
            raise damaged_section(self.file_name(damaged[0]), self.index_in_file(damaged[0]), cause)

    def _read_names(self, offsets: Column, standard: list[NewSection]) -> Strings:
        """The standard sections' names are a table of their own, which goes first."""
        own, offsets[: len(standard)] = Strings.of([section.name for section in standard]).terminated()
        tables = [own.data, *(file.section_name_table for file in self.objects)]
        is_named = self.has_contents | self.is_synthetic
        rows = np.flatnonzero(is_named)
        table, starts = self.file[rows] + 1, offsets[rows]
        is_outside = starts >= column(list(map(len, tables)))[table]
        self.refuse(rows[is_outside], "its name lies outside the string table")
        for number in np.flatnonzero(self.counts > MAX_NAME_SHARING).tolist():
            file, (first, end) = self.objects[number], table.searchsorted([number + 1, number + 2])
            file.check_name_sharing(file.header.names_index, tables[number + 1], starts[first:end])
        names = Strings.in_tables(tables, table, starts).spread(is_named)
        for copied in tables[1:]:
            release_pages(copied)
        return names


def _read_headers(
    objects: list[ObjectFile], layouts: Layouts, counts: Column, standard: list[NewSection]
) -> dict[str, Column]:
    """A few files at a time, so that they are checked within the processor's cache."""
    headers = {name: np.empty(len(standard) + counts.sum(), np.int64) for name in (*_STORED, "name")}
    for name in _STORED:
        headers[name][: len(standard)] = _member(standard, name)
    row = len(standard)
    for first, end in batch_bounds(counts, _HEADERS_AT_ONCE):
        reader = SectionReader(layouts, objects[first:end])
        reader.check_relocation_tables()
        for name, values in headers.items():
            values[row : row + len(reader.file)] = getattr(reader.headers, name)
        row += len(reader.file)
    return headers


def _member(sections: Sequence[NewSection], name: str) -> Column:
    if name not in NewSection._fields:
        return np.zeros(len(sections), np.int64)
    return np.fromiter(map(attrgetter(name), sections), np.int64, len(sections))
