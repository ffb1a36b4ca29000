"""Whether the dynamic tags describe the tables that are in the file, and the loader can apply them."""

from collections.abc import Iterator

import numpy as np
from elftools.elf.enums import ENUM_D_TAG_COMMON, ENUM_DT_FLAGS, ENUM_DT_FLAGS_1

from larch_relax.arch import relocations as r
from larch_relax.columns import Column, join, rows_of, take
from larch_relax.elf import constants as elf
from larch_relax.elf.tables import Relocations
from larch_relax.inspect.linked.emulator import follow_plt
from larch_relax.inspect.linked.image import Image
from larch_relax.inspect.linked.values import Kind, RuntimeValue, hex_address
from larch_relax.objects.findings import Finding
from larch_relax.objects.model import per_type
from larch_relax.tuples import NamedTuple

KIND = "bad-dynamic"
_PLT_HEADER_SIZE, _PLT_ENTRY_SIZE = 32, 16
_NAME_TAGS = ("DT_NEEDED", "DT_SONAME", "DT_RPATH", "DT_RUNPATH")
_DATA_WORDS = (r.NONE, r.ABS_32, r.ABS_64, r.TLS_DTPREL32, r.TLS_DTPREL64)
_is_for_loader = per_type(lambda row: row.use is r.Use.LOADER or row in _DATA_WORDS)


class _Table(NamedTuple):
    tag: str
    name: bytes
    size_tag: str = ""


_TABLES = (
    _Table("DT_SYMTAB", b".dynsym"),
    _Table("DT_STRTAB", b".dynstr", "DT_STRSZ"),
    _Table("DT_HASH", b".hash"),
    _Table("DT_GNU_HASH", b".gnu.hash"),
    _Table("DT_VERSYM", b".gnu.version"),
    _Table("DT_VERDEF", b".gnu.version_d"),
    _Table("DT_VERNEED", b".gnu.version_r"),
    _Table("DT_RELR", b".relr.dyn", "DT_RELRSZ"),
    _Table("DT_PREINIT_ARRAY", b".preinit_array", "DT_PREINIT_ARRAYSZ"),
    _Table("DT_INIT_ARRAY", b".init_array", "DT_INIT_ARRAYSZ"),
    _Table("DT_FINI_ARRAY", b".fini_array", "DT_FINI_ARRAYSZ"),
)


def dynamic_findings(image: Image) -> Iterator[Finding]:
    index = image.file.find_section(elf.SHT_DYNAMIC)
    checks = (_header, _table_tags, _constant_tags, _relocation_ranges, _relocations, _lazy_binding)
    return (image.finding(KIND, index, message) for check in checks for message in check(image))


def binds_lazily(image: Image) -> bool:
    return not (
        "DT_BIND_NOW" in image.tags
        or image.tag("DT_FLAGS") & ENUM_DT_FLAGS["DF_BIND_NOW"]
        or image.tag("DT_FLAGS_1") & ENUM_DT_FLAGS_1["DF_1_NOW"]
    )


def loaded_relocations(image: Image) -> tuple[Relocations, Column]:
    """The rows of all loaded SHT_RELA sections, and the address of each row."""
    file, sections = image.file, image.sections
    tables = file.relocation_tables[sections.flagged(elf.SHF_ALLOC)[file.relocation_tables]]
    extents = rows_of(sections.address[tables], sections.size[tables])
    addresses = join(start + np.arange(0, size, file.layouts.rela.size) for start, size in extents)
    return file.relocations(tables), addresses


def _header(image: Image) -> Iterator[str]:
    segments, address = image.file.segments, image.addresses[image.file.find_section(elf.SHT_DYNAMIC)]
    if (segments.address[segments.type == elf.PT_DYNAMIC] != address).any():
        yield "PT_DYNAMIC points somewhere else"
    if "DT_NULL" not in image.tags:
        yield "it does not end with DT_NULL"


def _table_tags(image: Image) -> Iterator[str]:
    for tag, name, size_tag in _TABLES:
        index, address = image.section_named(name), image.tag(tag)
        size = int(image.sizes[index])
        if not index:
            # A script may have put the table inside another section.
            is_empty = size_tag in image.tags and not image.tag(size_tag)
            if address and not is_empty and not image.read(address, 1):
                yield f"{tag} is {hex_address(address)}, which is in no section"
        elif tag not in image.tags:
            # GNU ld leaves `.gnu.version` in a file that has no versions.
            if size and tag != "DT_VERSYM":
                yield f"there is no {tag} for {name.decode()}"
        elif address != image.addresses[index] and size:
            right = hex_address(image.addresses[index])
            yield f"{tag} is {hex_address(address)}, but {name.decode()} is at {right}"
        elif size_tag and image.tag(size_tag) != size:
            yield f"{size_tag} is {image.tag(size_tag)}, but {name.decode()} has {size} bytes"
    for tag in ("DT_INIT", "DT_FINI"):
        if image.tag(tag) and not _is_code(image, image.tag(tag)):
            yield f"{tag} is {hex_address(image.tag(tag))}, which is not in code"


def _constant_tags(image: Image) -> Iterator[str]:
    layouts = image.file.layouts
    for owner, tag, wanted in (
        ("DT_SYMTAB", "DT_SYMENT", layouts.symbol.size),
        ("DT_RELASZ", "DT_RELAENT", layouts.rela.size),
        ("DT_RELRSZ", "DT_RELRENT", layouts.word_size),
        ("DT_PLTRELSZ", "DT_PLTREL", ENUM_D_TAG_COMMON["DT_RELA"]),
    ):
        if image.tag(owner) and image.tag(tag) != wanted:
            yield f"{tag} is {image.tag(tag)}, not {wanted}"
    strings, start = image.tag("DT_STRSZ"), image.tag("DT_STRTAB")
    for tag in _NAME_TAGS:
        for offset in image.tags.get(tag, ()):
            if not 0 <= offset < strings:
                yield f"{tag} lies outside the string table"
            elif tag == "DT_NEEDED" and image.read(start + offset, 1) == b"\0":
                yield "a DT_NEEDED names no library"


def _relocation_ranges(image: Image) -> Iterator[str]:
    rows, addresses = loaded_relocations(image)
    is_listed = rows.type == r.NONE.number
    if not (image.is_pic or image.has_segment(elf.PT_INTERP) or "DT_NEEDED" in image.tags):
        # A static program's own start-up code applies these, even if it exports symbols.
        is_listed |= rows.type == r.IRELATIVE.number
    for tag, size_tag in (("DT_RELA", "DT_RELASZ"), ("DT_JMPREL", "DT_PLTRELSZ")):
        offsets, size = addresses - image.tag(tag), image.tag(size_tag)
        is_inside = (offsets >= 0) & (offsets < size)
        is_listed |= is_inside
        is_whole = np.count_nonzero(is_inside) * image.file.layouts.rela.size == size and 0 in offsets
        if size and not is_whole and (len(addresses) or len(image.read(image.tag(tag), size)) != size):
            yield f"{tag} and {size_tag} do not describe a table of relocations"
    end, plt_start = image.tag("DT_RELA") + image.tag("DT_RELASZ"), image.tag("DT_JMPREL")
    if image.tag("DT_RELA") < plt_start < end != plt_start + image.tag("DT_PLTRELSZ"):
        yield "DT_RELA overlaps a part of DT_JMPREL"
    if missed := np.count_nonzero(~is_listed):
        yield f"DT_RELA and DT_JMPREL leave out {missed} of the dynamic relocations"
    relative = rows.type[addresses >= image.tag("DT_RELA")] == r.RELATIVE.number
    count = image.tag("DT_RELACOUNT")
    if len(addresses) and np.count_nonzero(relative[:count]) != count:
        yield f"DT_RELACOUNT is {count}, but fewer R_LARCH_RELATIVE come first"


def _relocations(image: Image) -> Iterator[str]:
    rows, _ = loaded_relocations(image)
    for number in sorted(set(rows.type[_is_for_loader(rows.type) == 0].tolist())):
        yield f"no loader applies {r.type_name(number)}"
    rows, segments = take(rows, rows.type != r.NONE.number), image.file.segments
    may_patch_text = "DT_TEXTREL" in image.tags or image.tag("DT_FLAGS") & ENUM_DT_FLAGS["DF_TEXTREL"]
    places = join([rows.offset, image.relative_places])
    is_writable = np.zeros(len(places), bool)
    chosen = (segments.type == elf.PT_LOAD) & ((segments.flags & elf.PF_W > 0) | bool(may_patch_text))
    for start, size in rows_of(segments.address, segments.memory_size, where=chosen):
        is_writable |= (places - start >= 0) & (places - start < size)
    if not is_writable.all():
        place = hex_address(places[~is_writable][0])
        yield f"a dynamic relocation patches {place}, which is in no writable segment"


def _lazy_binding(image: Image) -> Iterator[str]:
    """A slot starts out pointing at the PLT's header, which finds its relocation by the entry's number."""
    rows, addresses = loaded_relocations(image)
    offsets = addresses - image.tag("DT_JMPREL")
    is_lazy = (rows.type == r.JUMP_SLOT.number) & (offsets >= 0) & (offsets < image.tag("DT_PLTRELSZ"))
    if not is_lazy.any() or not binds_lazily(image):
        return
    if not image.read(image.tag("DT_PLTGOT"), 1) or "DT_PLTGOT" not in image.tags:
        yield "lazy binding needs a DT_PLTGOT"
    elif (got_plt := image.section_named(b".got.plt")) and image.tag("DT_PLTGOT") != image.addresses[got_plt]:
        yield "DT_PLTGOT does not point to `.got.plt`"
    for slot, number in rows_of(rows.offset, offsets // image.file.layouts.rela.size, where=is_lazy):
        header = int.from_bytes(image.read(slot, image.word_size), "little")
        entry = RuntimeValue(Kind.ADDRESS, image.wrap(header + _PLT_HEADER_SIZE + number * _PLT_ENTRY_SIZE))
        if follow_plt(image, entry) != image.load(slot):
            yield f"lazy binding will not find the relocation for {image.load(slot)}"
            return


def _is_code(image: Image, address: int) -> bool:
    section = image.sections.containing(np.array([image.wrap(address)]))[0]
    return bool(image.sections.flags[section] & elf.SHF_EXECINSTR)
