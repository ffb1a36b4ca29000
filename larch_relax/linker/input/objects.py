"""A relocatable object, parsed only as far as archive extraction needs: its global symbols."""

from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from larch_relax.columns import Bytes, Column, NDArray, column, join, running_total, starts_of
from larch_relax.elf import constants as elf
from larch_relax.elf.header import LLVM_BITCODE, LTO_ADVICE, LTO_SECTIONS, Header
from larch_relax.elf.reader import ElfFile
from larch_relax.errors import Diagnostic, LarchError, error
from larch_relax.files import Buffer, FileData
from larch_relax.linker.input.pages import release_pages
from larch_relax.linker.names import AT_SIGN

SLIM_MARKER = b"__gnu_lto_slim"
"""The one symbol of an object in which GCC put only bytecode."""
NOT_LINKABLE = "this is a linked program, not an object or a library"
_SMALL, _JOINED_AT_ONCE = 1 << 15, 64
"""Tables of fewer bytes are joined, which costs less than NumPy calls for each."""


class OnlyBytecode(LarchError):
    """The file has no machine code, so only a plugin can read it."""

    def __init__(self, name: str) -> None:
        super().__init__([Diagnostic(name, f"this file {LTO_ADVICE}")])


def is_bitcode(data: Buffer | FileData) -> bool:
    return data[:4] == LLVM_BITCODE


class ObjectFile(ElfFile):
    """Linker scripts match `archive`, and `member`: the name in that archive, or else the path."""

    may_be_slim = False
    keeps_names = False
    """Set for a file that later links will use too."""
    _has_bytecode: bool | None = None
    named_locals: tuple[Column, Column] | None = None

    def __init__(
        self,
        name: str,
        data: Buffer | FileData,
        header: Header | None = None,
        archive: str = "",
        member: str = "",
    ) -> None:
        if is_bitcode(data):
            raise OnlyBytecode(name)
        super().__init__(name, data, header)
        self.archive, self.member = archive, member or name
        if not self.is_object:
            raise error(name, NOT_LINKABLE)
        if not self.header.names_index:
            raise error(name, "the object has no table of section names")
        record = self.layouts.symbol
        table, self.first_global, self.strtab_index, self.strtab = self._find_symtab(record.size)
        # Unlike `frombuffer`, this makes no further view, which counts with many thousand objects.
        self.symtab: NDArray[Any] = np.ndarray(len(table) // record.size, record.opaque_dtype, table)
        self.symtab_bytes, self.global_count = table, len(self.symtab) - self.first_global
        self.may_have_versions = False
        """Whether a global name could hold an `@`."""
        self._names: list[bytes] | None = None
        if SLIM_MARKER in self.global_names and not self.may_be_slim:
            raise OnlyBytecode(name)

    @property
    def global_records(self) -> NDArray[Any]:
        record = self.layouts.symbol
        return np.ndarray(self.global_count, record.dtype, self.symtab_bytes, self.first_global * record.size)

    @property
    def global_names(self) -> list[bytes]:
        if self._names is None:
            self._names = self._read_global_names()
        return self._names

    def release_names(self) -> None:
        """Frees them once the link has numbered them. `global_names` reads them again if it is asked."""
        if not self.keeps_names:
            self._names = None
            release_pages(self.strtab)

    @cached_property
    def globals(self) -> list[tuple[int, int, int]]:
        """`st_name`, `st_info` and `st_shndx` of each."""
        return list(self.global_records[["st_name", "st_info", "st_shndx"]].tolist())

    @cached_property
    def globals_by_name(self) -> dict[bytes, tuple[int, int, int]]:
        return dict(zip(self.global_names, self.globals, strict=True))

    def has_section_name(self, text: bytes) -> bool:
        """Whether the table of section names holds `text` anywhere, which is quicker than reading them."""
        return text in bytes(self.section_name_table)

    @property
    def has_bytecode(self) -> bool:
        """A rare wrong yes costs only a question to the plugin."""
        if self._has_bytecode is None:
            self._has_bytecode = any(map(bytes(self.section_name_table).__contains__, LTO_SECTIONS))
        return self._has_bytecode

    @property
    def section_name_table(self) -> memoryview:
        return self.string_table(self.header.names_index)

    def wrapped_names(self, wraps: dict[bytes, bytes]) -> list[bytes]:
        """The global names, with the undefined ones renamed as --wrap asks."""
        if not wraps or wraps.keys().isdisjoint(self.global_names):
            return self.global_names
        symbols = zip(self.global_names, self.globals, strict=True)
        return [wraps.get(name, name) if shndx == elf.SHN_UNDEF else name for name, (_, _, shndx) in symbols]

    def _find_symtab(self, record_size: int) -> tuple[memoryview, int, int, memoryview]:
        """Its bytes and its first global symbol; the index and the bytes of its string table."""
        # Assemblers put it at the end.
        for index in range(self.header.section_count - 1, 0, -1):
            kind, table, link, first_global = self.section_at(index)
            if kind == elf.SHT_SYMTAB and len(table):
                if len(table) % record_size or not 0 < first_global * record_size <= len(table):
                    raise error(self.name, "the symbol table is damaged")
                return table, first_global, link, self.string_table(link)
        return memoryview(bytes(record_size)), 1, 0, memoryview(b"\0")

    def _read_global_names(self) -> list[bytes]:
        offsets = self.global_records["st_name"].tolist()
        if not offsets:
            return []
        if max(offsets) >= len(self.strtab):
            raise error(self.name, "a symbol's name lies outside the string table")
        self.check_name_sharing(self.strtab_index, self.strtab, offsets)
        # The names of the many local labels come first, and need no copy.
        base = min(offsets)
        text = bytes(self.strtab[base:])
        find, self.may_have_versions = text.find, AT_SIGN in text
        return [text[(start := offset - base) : find(0, start)] for offset in offsets]


def named_locals(objects: list[ObjectFile]) -> tuple[Column, Column]:
    """The local symbols that are no temporary labels, which are named .L... or, by GNU as, L0^A.

    Gives how many each object has, and their indices.
    """
    counts, indices = [], []
    for is_joined, neighbours in groupby(objects, _is_worth_joining):
        files, step = list(neighbours), _JOINED_AT_ONCE if is_joined else 1
        for first in range(0, len(files), step):
            file = files[first]
            found = file.named_locals or _find_named_locals(files[first : first + step])
            file.named_locals = found if file.keeps_names else None
            counts.append(found[0])
            indices.append(found[1])
    return join(counts), join(indices)


def _is_worth_joining(file: ObjectFile) -> bool:
    """An object that later links will use keeps its own answer."""
    return len(file.strtab) + file.symtab.nbytes < _SMALL and not file.keeps_names


def _find_named_locals(files: list[ObjectFile]) -> tuple[Column, Column]:
    counts, dtype = column([file.first_global for file in files]), files[0].layouts.symbol.dtype
    records = _as_one([file.symtab_bytes[: file.first_global * dtype.itemsize] for file in files]).view(dtype)
    names, text = column(records["st_name"]), _as_one([file.strtab for file in files])
    if len(files) > 1:
        sizes = column([len(file.strtab) for file in files])
        names = np.minimum(names, np.repeat(sizes - 1, counts)) + np.repeat(starts_of(sizes), counts)
    first, second, third = (text[min(at, len(text) - 1) :].take(names, mode="clip") for at in range(3))
    rows = np.flatnonzero(((first != ord(".")) | (second != ord("L"))) & (third != 1))
    starts = running_total(counts)
    bounds = rows.searchsorted(starts)
    found = bounds[1:] - bounds[:-1]
    return found, rows - starts[:-1].repeat(found)


def _as_one(pieces: list[Any]) -> Bytes:
    return np.frombuffer(pieces[0] if len(pieces) == 1 else b"".join(pieces), np.uint8)
