"""Whether the symbol versions agree with each other, with the objects and with the libraries."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from larch_relax.columns import Mask, rows_of
from larch_relax.elf import constants as elf
from larch_relax.elf.reader import ElfFile
from larch_relax.elf.tables import as_text, string_at
from larch_relax.errors import LarchError, error
from larch_relax.inspect.linked.image import Image, dynamic_tags
from larch_relax.inspect.linked.tables.hashes import sysv_hashes
from larch_relax.objects.findings import Finding
from larch_relax.objects.model import Objects
from larch_relax.tuples import NamedTuple

KIND = "bad-version"
_HIDDEN = 0x8000
_UNVERSIONED = 1


class Version(NamedTuple):
    """`library` is the one that must define it, or empty for the file's own."""

    number: int
    name: bytes
    hash: int
    library: bytes = b""


class VersionedSymbol(NamedTuple):
    name: bytes
    number: int
    is_hidden: bool
    is_defined: bool


def version_findings(
    image: Image, objects: Objects, live: Mask, libraries: Sequence[ElfFile]
) -> Iterator[Finding]:
    index = image.file.find_section(elf.SHT_GNU_VERSYM)
    try:
        versions, symbols = _read_versions(image.file), _read_symbols(image.file)
    except LarchError as failure:
        yield image.finding(KIND, index, failure.diagnostics[0].message)
        return
    by_number = {version.number: version for version in versions}
    for messages in (
        _check_versions(image, versions),
        _check_symbols(image, symbols, by_number),
        _check_against_objects(symbols, by_number, objects, live),
        _check_against_libraries(symbols, by_number, libraries),
    ):
        yield from (image.finding(KIND, index, message) for message in messages)


def _check_versions(image: Image, versions: list[Version]) -> Iterator[str]:
    for version, wanted in zip(versions, sysv_hashes([v.name for v in versions]).tolist(), strict=True):
        if version.hash != wanted:
            yield f"the hash of version {as_text(version.name)} is wrong"
    if len({version.number for version in versions}) < len(versions):
        yield "two versions have one number"
    if versions and "DT_VERSYM" not in image.tags:
        yield "there are versions, but no DT_VERSYM"
    libraries = {version.library for version in versions if version.library}
    defined = sum(not version.library for version in versions)
    for tag, count in (("DT_VERDEFNUM", defined), ("DT_VERNEEDNUM", len(libraries))):
        if image.tag(tag) != count:
            yield f"{tag} is {image.tag(tag)}, but there are {count}"
    for library in sorted(libraries - set(_tag_strings(image.file, "DT_NEEDED"))):
        yield f"it needs versions of {as_text(library)}, which no DT_NEEDED names"


def _check_symbols(
    image: Image, symbols: list[VersionedSymbol], versions: dict[int, Version]
) -> Iterator[str]:
    for name, number, _, is_defined in symbols:
        if number <= _UNVERSIONED:
            continue
        if number not in versions:
            yield f"{as_text(name)} has version {number}, which does not exist"
        elif not is_defined and not versions[number].library:
            yield f"{as_text(name)} is undefined, but has one of this file's own versions"
    definitions = [symbol for symbol in symbols if symbol.is_defined]
    pairs = Counter((symbol.name, symbol.number) for symbol in definitions)
    defaults = Counter(
        symbol.name
        for symbol in definitions
        if not symbol.is_hidden and symbol.number in versions and not versions[symbol.number].library
        if symbol.number > _UNVERSIONED
    )
    yield from (f"{as_text(name)} is defined twice in one version" for (name, _), n in pairs.items() if n > 1)
    yield from (f"{as_text(name)} has two default versions" for name, n in defaults.items() if n > 1)


def _check_against_objects(
    symbols: list[VersionedSymbol], versions: dict[int, Version], objects: Objects, live: Mask
) -> Iterator[str]:
    """What `.symver` named `f@V` or `f@@V` has that version, if it is exported in that version at all."""
    own = {number: version.name for number, version in versions.items() if not version.library}
    if not own:
        return
    exported = {(s.name, own.get(s.number)): s.is_hidden for s in symbols if s.is_defined}
    table = objects.symbols
    spellings = set(
        table.names(
            (table.binding == elf.STB_GLOBAL) & (table.section > 0) & live[np.maximum(table.section, 0)]
        )
    )
    for spelling in sorted(name for name in spellings if b"@" in name):
        name, _, version = spelling.partition(b"@")
        is_default = version.startswith(b"@")
        has_both = not is_default and name + b"@@" + version in spellings
        if exported.get((name, version.lstrip(b"@"))) == is_default and not has_both:
            state = "hidden" if is_default else "the default version"
            yield f"the objects define {as_text(spelling)}, but it is exported as {state}"


def _check_against_libraries(
    symbols: list[VersionedSymbol], versions: dict[int, Version], libraries: Sequence[ElfFile]
) -> Iterator[str]:
    by_soname = {soname: file for file in reversed(libraries) for soname in _tag_strings(file, "DT_SONAME")}
    for soname in sorted({version.library for version in versions.values()} & by_soname.keys()):
        names = {v.number: v.name for v in _read_versions(by_soname[soname]) if not v.library}
        offered = {(s.name, names.get(s.number)) for s in _read_symbols(by_soname[soname]) if s.is_defined}
        for symbol in symbols:
            version = versions.get(symbol.number)
            if version and version.library == soname and (symbol.name, version.name) not in offered:
                yield f"it needs {as_text(symbol.name + b'@' + version.name)}, which {as_text(soname)} lacks"


def _read_symbols(file: ElfFile) -> list[VersionedSymbol]:
    symbols, index = file.dynamic_symbols, file.find_section(elf.SHT_GNU_VERSYM)
    data = file.stored_bytes(index)
    if index and len(data) != 2 * len(symbols):
        raise error(file.name, "the table of versions does not have one entry for each symbol")
    numbers = np.frombuffer(data, "<u2") if index else np.full(len(symbols), _UNVERSIONED)
    is_global = symbols.binding != elf.STB_LOCAL
    details = rows_of(numbers & _HIDDEN - 1, numbers >= _HIDDEN, symbols.section != 0, where=is_global)
    return [VersionedSymbol(name, *row) for name, row in zip(symbols.names(is_global), details, strict=True)]


def _read_versions(file: ElfFile) -> list[Version]:
    versions = []
    definitions, needs = (file.find_section(kind) for kind in (elf.SHT_GNU_VERDEF, elf.SHT_GNU_VERNEED))
    for offset, entry in _linked_list(file, definitions, "Verdef", "vd_next"):
        _, name = next(_linked_list(file, definitions, "Verdaux", "vda_next", offset + entry["vd_aux"]))
        versions.append(Version(entry["vd_ndx"], _string(file, name["vda_name"]), entry["vd_hash"]))
    seen = set()
    for offset, entry in _linked_list(file, needs, "Verneed", "vn_next"):
        library = _string(file, entry["vn_file"]) or b'""'
        for at, need in _linked_list(file, needs, "Vernaux", "vna_next", offset + entry["vn_aux"]):
            if at in seen:
                raise error(file.name, "two libraries share one list of versions")
            seen.add(at)
            number = need["vna_other"] & ~_HIDDEN
            versions.append(Version(number, _string(file, need["vna_name"]), need["vna_hash"], library))
    return versions


def _linked_list(
    file: ElfFile, section: int, kind: str, link: str, offset: int = 0
) -> Iterator[tuple[int, dict[str, Any]]]:
    data, record = file.stored_bytes(section), file.layouts.record(kind)
    while len(data):
        if offset + record.size > len(data):
            raise error(file.name, "a list of versions runs past the end of its section")
        entry = record.unpack(data, offset)
        yield offset, entry
        if not entry[link]:
            return
        offset += entry[link]


def _string(file: ElfFile, offset: int) -> bytes:
    strings = file.dynamic_symbols.strings
    if not 0 <= offset < len(strings):
        raise error(file.name, "the name of a version lies outside the string table")
    return string_at(strings, offset)


def _tag_strings(file: ElfFile, tag: str) -> list[bytes]:
    strings = file.dynamic_symbols.strings
    return [string_at(strings, at) for at in dynamic_tags(file).get(tag, ()) if 0 <= at < len(strings)]
