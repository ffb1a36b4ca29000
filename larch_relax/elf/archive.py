"""Reading `ar` archives in the GNU format, thin ones included."""

import os
import re
import struct
from collections.abc import Callable, Iterator
from functools import cached_property

from larch_relax.errors import error
from larch_relax.files import FileData, decode_name, map_file
from larch_relax.tuples import NamedTuple

MAGIC = b"!<arch>\n"
THIN_MAGIC = b"!<thin>\n"
MEMBER_HEADER = struct.Struct("16s32x10s2s")
_INDEX_WORDS = {b"/": "I", b"/SYM64/": "Q"}
_LONG_NAMES = b"//"
_LONG_NAME = re.compile(rb"/(?P<start>\d+)(?::(?P<inner_offset>\d+))?")
"""GNU ar may leave the end of a short name behind this."""


class Member(NamedTuple):
    """The member is `data[start:end]`; `label` is `archive(name)`, and `path` is the file of `data`."""

    name: str
    label: str
    data: FileData
    start: int
    end: int
    path: str

    @property
    def contents(self) -> memoryview:
        return memoryview(self.data)[self.start : self.end]


def is_archive(data: FileData) -> bool:
    return data[:8] in (MAGIC, THIN_MAGIC)


class Archive:
    def __init__(self, path: str, data: FileData, open_file: Callable[[str], FileData] = map_file) -> None:
        """`open_file` reads the members of a thin archive."""
        self.open_file = open_file
        self.path = path
        self.data = data
        self.thin = data[:8] == THIN_MAGIC

    def members(self) -> Iterator[Member]:
        return (
            self._member(offset, name, size) for offset, name, size in self._headers() if not _is_table(name)
        )

    def member_offsets(self) -> Iterator[int]:
        return (offset for offset, name, _ in self._headers() if not _is_table(name))

    def member_at(self, offset: int) -> Member:
        return self._member(offset, *self._header_at(offset))

    def _member(self, offset: int, raw_name: bytes, size: int) -> Member:
        name = decode_name(self._full_name(raw_name))
        label = f"{self.path}({name})"
        if self.thin:
            return self._outside_member(raw_name, name, label)
        start = offset + MEMBER_HEADER.size
        return Member(name, label, self.data, start, start + size, self.path)

    def symbol_index(self) -> tuple[list[bytes], tuple[int, ...]] | None:
        """The defined names, and the offset of the member that defines each."""
        for name, code in _INDEX_WORDS.items():
            if name in self._tables:
                table, width = self._tables[name], struct.calcsize(code)
                count = int.from_bytes(table[:width], "big")
                names = table[width * (count + 1) :].split(b"\0")
                if len(names) <= count:
                    raise error(self.path, "the archive's symbol index is damaged; run ranlib on it")
                return names[:count], struct.unpack_from(f">{count}{code}", table, width) if count else ()
        return None

    def _outside_member(self, raw_name: bytes, name: str, label: str) -> Member:
        """A thin archive names a file, or a member of an ordinary archive."""
        path = os.path.join(os.path.dirname(self.path), name)
        data, reference = self.open_file(path), _LONG_NAME.match(raw_name)
        if not (reference and reference["inner_offset"]):
            return Member(name, label, data, 0, len(data), path)
        if data[:8] != MAGIC:
            raise error(label, "this is no longer an ordinary archive; rebuild the thin one")
        return Archive(path, data).member_at(int(reference["inner_offset"]))

    @cached_property
    def _tables(self) -> dict[bytes, bytes]:
        tables = {}
        for offset, name, size in self._headers():
            if not _is_table(name):
                break
            start = offset + MEMBER_HEADER.size
            tables[name] = self.data[start : start + size]
        return tables

    def _headers(self) -> Iterator[tuple[int, bytes, int]]:
        offset = len(MAGIC)
        while offset < len(self.data):
            name, size = self._header_at(offset)
            yield offset, name, size
            offset += MEMBER_HEADER.size + (size + size % 2 if self._holds_contents(name) else 0)

    def _holds_contents(self, name: bytes) -> bool:
        return not self.thin or _is_table(name)

    def _header_at(self, offset: int) -> tuple[bytes, int]:
        room = len(self.data) - offset - MEMBER_HEADER.size
        if room < 0:
            raise error(self.path, f"the archive ends inside the member header at {offset:#x}")
        name, size, terminator = MEMBER_HEADER.unpack_from(self.data, offset)
        name = name.rstrip()
        if terminator != b"`\n" or not size.strip().isdigit():
            raise error(self.path, f"the member header at {offset:#x} is damaged")
        if int(size) > room and self._holds_contents(name):
            raise error(self.path, f"the archive ends inside the member at {offset:#x}")
        return name, int(size)

    def _full_name(self, name: bytes) -> bytes:
        if name.startswith(b"#1/"):
            raise error(self.path, "this is a BSD archive; rebuild it with `ar --format=gnu`")
        reference = _LONG_NAME.match(name)
        if not reference:
            return name.removesuffix(b"/")
        long_names, start = self._tables.get(_LONG_NAMES, b""), int(reference["start"])
        end = long_names.find(b"/\n", start)
        if end < 0:
            raise error(self.path, "a member's name is missing from the archive's table of long names")
        return long_names[start:end]


def _is_table(name: bytes) -> bool:
    return name in _INDEX_WORDS or name == _LONG_NAMES
