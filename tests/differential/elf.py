"""A small ELF64 reader. It shares nothing with the linker under test, and is much quicker than pyelftools."""

import struct
from collections import namedtuple
from functools import cached_property

SHT_SYMTAB, SHT_RELA, SHT_DYNAMIC, SHT_NOTE, SHT_NOBITS, SHT_DYNSYM = 2, 4, 6, 7, 8, 11
SHT_GROUP, SHT_RELR = 17, 19
SHT_VERDEF, SHT_VERNEED, SHT_VERSYM = 0x6FFFFFFD, 0x6FFFFFFE, 0x6FFFFFFF
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR, SHF_LINK_ORDER, SHF_TLS = 1, 2, 4, 0x80, 0x400
SHN_UNDEF, SHN_ABS, SHN_COMMON = 0, 0xFFF1, 0xFFF2
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_PHDR, PT_TLS = 1, 2, 3, 4, 6, 7
PT_GNU_EH_FRAME, PT_GNU_STACK, PT_GNU_RELRO = 0x6474E550, 0x6474E551, 0x6474E552
PF_X, PF_W, PF_R = 1, 2, 4
DT_NEEDED, DT_RELA, DT_RELASZ, DT_TEXTREL, DT_FLAGS, DT_RELRSZ, DT_RELR = 1, 7, 8, 22, 30, 35, 36
R_LARCH_RELATIVE = 3
BINDINGS = {0: "local", 1: "global", 2: "weak", 10: "unique"}
TYPES = {0: "notype", 1: "object", 2: "func", 3: "section", 4: "file", 5: "common", 6: "tls", 10: "ifunc"}
VISIBILITIES = ["default", "internal", "hidden", "protected"]

Section = namedtuple("Section", "name type flags address offset size link info align entsize")
Segment = namedtuple("Segment", "type flags offset address load_address file_size size align")
Symbol = namedtuple("Symbol", "name binding type visibility section value size")
Relocation = namedtuple("Relocation", "address type symbol addend")


class Elf:
    def __init__(self, image):
        self.image = image
        self.entry, phoff, shoff, _, _, _, phnum, _, shnum, names = struct.unpack_from("<3QI6H", image, 24)
        self.segments = [Segment(*struct.unpack_from("<II6Q", image, phoff + 56 * n)) for n in range(phnum)]
        rows = [Section(*struct.unpack_from("<II4QIIQQ", image, shoff + 64 * n)) for n in range(shnum)]
        self.sections = [row._replace(name=self.string(rows[names], row.name)) for row in rows]

    def string(self, table, offset):
        start = table.offset + offset
        return self.image[start : self.image.index(0, start)].decode("latin-1")

    def contents(self, section):
        if section.type == SHT_NOBITS:
            return bytes(section.size)
        return self.image[section.offset : section.offset + section.size]

    def sections_of(self, kind):
        return [section for section in self.sections if section.type == kind]

    def segments_of(self, kind):
        return [segment for segment in self.segments if segment.type == kind]

    def section(self, name):
        return next((section for section in self.sections if section.name == name), None)

    def rows(self, kind, layout):
        """Each entry of the sections of one type, behind its section."""
        for section in self.sections_of(kind):
            for row in struct.iter_unpack(layout, self.contents(section)):
                yield section, *row

    def _symbols(self, kind):
        return [
            Symbol(
                self.string(self.sections[table.link], name),
                BINDINGS[info >> 4],
                TYPES[info & 15],
                VISIBILITIES[other & 3],
                *rest,
            )
            for table, name, info, other, *rest in self.rows(kind, "<IBBHQQ")
        ]

    @cached_property
    def symbols(self):
        return self._symbols(SHT_SYMTAB)

    @cached_property
    def dynamic_symbols(self):
        """With the version in the name, as in `x@V1` and `x@@V1`."""
        symbols, defined, needed = self._symbols(SHT_DYNSYM), {}, {}
        for table in self.sections_of(SHT_VERDEF):
            at = table.offset
            for _ in range(table.info):
                index, first, step = struct.unpack_from("<4xH6xII", self.image, at)
                (name,) = struct.unpack_from("<I", self.image, at + first)
                defined[index] = self.string(self.sections[table.link], name)
                at += step
        for table in self.sections_of(SHT_VERNEED):
            at = table.offset
            for _ in range(table.info):
                count, first, step = struct.unpack_from("<2xH4xII", self.image, at)
                entry = at + first
                for _ in range(count):
                    index, name, following = struct.unpack_from("<6xHII", self.image, entry)
                    needed[index] = self.string(self.sections[table.link], name)
                    entry += following
                at += step
        for n, (_, word) in enumerate(self.rows(SHT_VERSYM, "<H")):
            index, hidden = word & 0x7FFF, word >> 15
            if index > 1:
                mark = "@" if hidden or index in needed else "@@"
                symbols[n] = symbols[n]._replace(name=symbols[n].name + mark + (defined | needed)[index])
        return symbols

    @cached_property
    def tags(self):
        return {tag: value for _, tag, value in self.rows(SHT_DYNAMIC, "<QQ")}

    @property
    def needed(self):
        rows = self.rows(SHT_DYNAMIC, "<QQ")
        return [self.string(self.sections[table.link], name) for table, tag, name in rows if tag == DT_NEEDED]

    @cached_property
    def dynamic_relocations(self):
        return [Relocation(*row) for table, *row in self.rows(SHT_RELA, "<QIIq") if table.flags & SHF_ALLOC]

    @cached_property
    def packed_relocations(self):
        """The addresses that DT_RELR relocates."""
        addresses, base = set(), 0
        for _, word in self.rows(SHT_RELR, "<Q"):
            if word & 1:
                addresses.update(base + 8 * bit for bit in range(63) if word >> bit + 1 & 1)
                base += 8 * 63
            else:
                addresses.add(word)
                base = word + 8
        return addresses
