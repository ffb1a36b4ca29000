"""Writing ELF headers, and whole relocatable objects."""

from collections.abc import Sequence

from larch_relax.elf import constants as elf
from larch_relax.elf.layouts import Layouts
from larch_relax.files import Buffer
from larch_relax.tuples import NamedTuple

MAX_FILE_ALIGNMENT = 64
"""Only a loaded file needs its offsets to follow a large alignment."""
_JOINED_AT_ONCE = 512


class StringTable:
    def __init__(self) -> None:
        self.size = 1
        self._offsets, self._texts = {b"": 0}, [b""]

    def add(self, text: bytes) -> int:
        offset = self._offsets.setdefault(text, self.size)
        if offset == self.size:
            self.size += len(text) + 1
            self._texts.append(text)
        return offset

    def add_unshared(self, texts: list[bytes], size: int) -> None:
        """Without looking for equal ones. `size` counts their NULs too."""
        self.size += size
        self._texts += texts

    @property
    def data(self) -> bytearray:
        append_terminated(data := bytearray(), self._texts)
        return data


def append_terminated(data: bytearray, texts: Sequence[bytes]) -> None:
    """Each with a NUL behind it. `join` needs 80 bytes for each item, so it gets a few at a time."""
    for first in range(0, len(texts), _JOINED_AT_ONCE):
        data += b"\0".join(texts[first : first + _JOINED_AT_ONCE])
        data.append(0)


class Section(NamedTuple):
    """`data` is a buffer of single bytes; a NOBITS section gives `nobits_size` instead."""

    name: bytes
    type: int
    data: Buffer = b""
    flags: int = 0
    align: int = 1
    link: int = 0
    info: int = 0
    entry_size: int = 0
    nobits_size: int = 0
    address: int = 0

    @property
    def size(self) -> int:
        return self.nobits_size if self.type == elf.SHT_NOBITS else len(self.data)


class FileHeader(NamedTuple):
    flags: int
    type: int = elf.ET_REL
    os_abi: int = 0
    entry: int = 0


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int = 0
    address: int = 0
    load_address: int = 0
    file_size: int = 0
    memory_size: int = 0
    align: int = 1


def file_end(segment: Segment) -> int:
    """A kernel cannot clear the rest of a page that is not writable, so the file must have those zeros."""
    end = segment.offset + segment.file_size
    if segment.type != elf.PT_LOAD or segment.flags & elf.PF_W or not segment.file_size:
        return end
    return min(segment.offset + segment.memory_size, end + -end % max(segment.align, 1))


def write_elf(layouts: Layouts, header: FileHeader, sections: Sequence[Section]) -> list[Buffer]:
    """Gives an object in pieces. `sections` take indices from 1, and .shstrtab follows them."""
    names = StringTable()
    name_offsets = [names.add(section.name) for section in sections] + [names.add(b".shstrtab")]
    sections = [*sections, Section(b".shstrtab", elf.SHT_STRTAB, names.data)]
    contents: list[Buffer] = []
    count, end = len(sections) + 1, layouts.header.size
    headers = [null_section(layouts, count)]
    for section, name_offset in zip(sections, name_offsets, strict=True):
        padding = -end % min(section.align or 1, MAX_FILE_ALIGNMENT)
        headers.append(_section_header(layouts, section, name_offset, end + padding))
        contents += (bytes(padding), section.data)
        end += padding + len(section.data)
    padding = -end % layouts.word_size
    return [file_header(layouts, header, 0, end + padding, count), *contents, bytes(padding), *headers]


def file_header(
    layouts: Layouts, header: FileHeader, segment_count: int, table_offset: int, count: int
) -> bytes:
    identity = elf.MAGIC + bytes([layouts.bits // 32, 1, 1, header.os_abi])
    return layouts.header.pack(
        e_ident=identity,
        e_type=header.type,
        e_machine=elf.EM_LOONGARCH,
        e_version=1,
        e_entry=header.entry,
        e_phoff=layouts.header.size if segment_count else 0,
        e_shoff=table_offset,
        e_flags=header.flags,
        e_ehsize=layouts.header.size,
        e_phentsize=layouts.segment.size if segment_count else 0,
        e_phnum=segment_count,
        e_shentsize=layouts.section.size if count else 0,
        e_shnum=count if count < elf.SHN_LORESERVE else 0,
        e_shstrndx=max(count - 1, 0) if count <= elf.SHN_LORESERVE else elf.SHN_XINDEX,
    )


def program_header(layouts: Layouts, segment: Segment) -> bytes:
    members = ("p_type", "p_flags", "p_offset", "p_vaddr", "p_paddr", "p_filesz", "p_memsz", "p_align")
    return layouts.segment.pack(**dict(zip(members, segment, strict=True)))


def null_section(layouts: Layouts, count: int) -> bytes:
    """Holds the section count and the index of .shstrtab when the file header cannot."""
    return layouts.section.pack(
        sh_size=count if count >= elf.SHN_LORESERVE else 0,
        sh_link=count - 1 if count > elf.SHN_LORESERVE else 0,
    )


def _section_header(layouts: Layouts, section: Section, name_offset: int, offset: int) -> bytes:
    """Both classes have their members in this order."""
    _, kind, _, flags, align, link, info, entry_size, _, address = section
    mask = (1 << layouts.bits) - 1
    return layouts.section.codec.pack(
        name_offset, kind, flags & mask, address & mask, offset & mask, section.size & mask,
        link, info, align & mask, entry_size & mask,
    )  # fmt: skip
