"""Extracting from an archive the members that GNU ld would, in the same order."""

import heapq
from collections.abc import Callable, Iterable
from itertools import chain, compress, filterfalse, repeat
from operator import contains, gt

from larch_relax.elf import constants as elf
from larch_relax.linker.input.archives import ArchiveFile, with_version_aliases
from larch_relax.linker.input.name_table import NO_NAME, NameTable
from larch_relax.linker.input.objects import ObjectFile
from larch_relax.linker.input.shared import SharedFile
from larch_relax.linker.names import AT_SIGN

_FULL_SWEEPS = 3
"""Most groups need no more, and are spared an index of all their names."""
_VISIBILITY = bytes(other & 3 for other in range(256))
_IS_STRONG = bytes(info >> 4 != elf.STB_WEAK for info in range(256))
"""For `translate`, by `st_other` and by `st_info`. On a few symbols that is quicker than NumPy."""


class NameStates:
    """Which names are defined, undefined or common at this point of the command line."""

    def __init__(self, table: NameTable) -> None:
        self.table = table
        self.undefined: set[bytes] = set()
        """What no object defines. `is_missing` tells whether a library does."""
        self.common: set[bytes] = set()
        self.log: list[bytes] = []
        """Each name as it became undefined or common. An archive searched again reads only new ones."""
        self._is_defined, self._is_restricted = bytearray(), bytearray()
        """By number. A name is restricted if an object gives it a visibility that rules libraries out."""
        self._libraries: list[SharedFile] = []
        self._exports: list[dict[bytes, int]] = []
        self._imported: set[bytes] = set()
        """The undefined names that were looked for in the libraries, and found."""
        self._commons_extract = True

    def is_defined(self, name: bytes) -> bool:
        number = self.table.number_of(name, len(self._is_defined))
        return number < len(self._is_defined) and bool(self._is_defined[number])

    def is_missing(self, name: bytes) -> bool:
        """Whether something needs the name, and neither an object nor a library has it so far."""
        if name not in self.undefined:
            return False
        if not self._libraries or not self._is_importable(name):
            return True
        if name not in self._imported and self._is_in_a_library(name):
            self._imported.add(name)
        return name not in self._imported

    def define(self, names: Iterable[bytes]) -> None:
        names = list(names)
        self._define(names, self._numbers_of(names))

    def reference(self, names: list[bytes]) -> None:
        self._reference(zip(names, self._numbers_of(names), strict=True))

    def add_object(self, file: ObjectFile) -> None:
        (names, numbers), records = self.table.add_file(file), file.global_records
        self._make_room()
        sections = records["st_shndx"].tolist()
        is_definition = sections
        if elf.SHN_COMMON in sections:
            commons = {name for name, shndx in zip(names, sections, strict=True) if shndx == elf.SHN_COMMON}
            is_definition = [
                shndx and name not in commons for name, shndx in zip(names, sections, strict=True)
            ]
            self._add_commons(commons)
        if file.may_have_versions:
            self.define(with_version_aliases(list(compress(names, is_definition))))
        else:
            self._define(compress(names, is_definition), compress(numbers, is_definition))
        if any(visibilities := records["st_other"].tobytes().translate(_VISIBILITY)):
            self._restrict(compress(names, visibilities), compress(numbers, visibilities))
        if elf.SHN_UNDEF in sections:
            is_strong = records["st_info"].tobytes().translate(_IS_STRONG)
            is_reference = map(gt, is_strong, sections)  # Strong, and in section 0.
            self._reference(compress(zip(names, numbers, strict=True), is_reference))

    def add_library(self, file: SharedFile, as_needed: bool) -> bool:
        """Says whether the library is needed so far."""
        overridden = {
            name
            for name in file.exports.keys() & self.common
            if self._is_importable(name) and file.overrides_common(name)
        }
        self.common -= overridden
        is_used = not as_needed or bool(overridden) or self._supplies_a_missing_name(file)
        self._libraries.append(file)
        self._exports.append(file.exports)
        if is_used:
            self.reference(file.required_imports)
        return is_used

    def settle_commons(self) -> None:
        """From here on, no member is extracted for a common symbol."""
        self.common.clear()
        self._commons_extract = False

    def _numbers_of(self, names: list[bytes]) -> list[int]:
        numbers = self.table.add_list(names)
        self._make_room()
        return numbers

    def _make_room(self) -> None:
        if len(self.table) > len(self._is_defined):
            self._is_defined += bytes(len(self.table))
            self._is_restricted += bytes(len(self.table))

    def _define(self, names: Iterable[bytes], numbers: Iterable[int]) -> None:
        is_defined = self._is_defined
        for number in numbers:
            is_defined[number] = True
        if self.common:
            self.common.difference_update(names := list(names))
        if self.undefined:
            self.undefined.difference_update(names)

    def _reference(self, mentions: Iterable[tuple[bytes, int]]) -> None:
        is_defined, undefined = self._is_defined, self.undefined
        fresh = [name for name, number in mentions if not is_defined[number] and name not in undefined]
        undefined.update(fresh)
        self.log += fresh

    def _restrict(self, names: Iterable[bytes], numbers: Iterable[int]) -> None:
        is_restricted = self._is_restricted
        for number in numbers:
            is_restricted[number] = True
        # Archives that passed over such a name must look again.
        if self._imported and (lost := self._imported.intersection(names)):
            self._imported -= lost
            self.log += lost

    def _add_commons(self, names: set[bytes]) -> None:
        fresh = set(filterfalse(self.is_defined, names))
        self.define(fresh)
        if self._commons_extract:
            self.common |= fresh
            self.log += fresh

    def _is_importable(self, name: bytes) -> bool:
        return not self._is_restricted[self.table.number_of(name, NO_NAME)]

    def _is_in_a_library(self, name: bytes) -> bool:
        is_exported = any(map(contains, self._exports, repeat(name)))
        return is_exported or (
            AT_SIGN in name and any(file.find(name) is not None for file in self._libraries)
        )

    def _supplies_a_missing_name(self, file: SharedFile) -> bool:
        versioned = self.table.versioned.keys() & self.undefined
        fewer, more = sorted([file.exports.keys(), self.undefined], key=len)
        offered = chain(
            filter(more.__contains__, fewer),
            (name for name in versioned if file.find(name) is not None),
        )
        return any(self._is_importable(name) and self.is_missing(name) for name in offered)


class Extractor:
    """Remembers which members of one archive a link has taken."""

    def __init__(self, file: ArchiveFile, names: NameStates, add: Callable[[ObjectFile], None]) -> None:
        self.file, self.names, self.add = file, names, add
        self.taken: set[int] = set()
        self.log_seen = 0

    def extract_all(self) -> None:
        for offset in self.file.archive.member_offsets():
            if offset not in self.taken:
                self._extract(offset)

    def extract_definition(self, name: bytes) -> bool:
        """Takes the member that defines the name, whoever else does. Says whether there is one."""
        position = self.file.positions.get(name)
        if position is not None and self.file.offsets[position] not in self.taken:
            self._extract(self.file.offsets[position])
        return position is not None

    def extract_needed(self) -> bool:
        """GNU ld sweeps the index until nothing changes. A heap gives that order without the sweeps."""
        queue: list[tuple[int, int, bytes]] = []
        positions, offsets, taken = self.file.positions, self.file.offsets, self.taken
        taken_before, sweep, cursor = len(taken), 0, -1
        while True:
            for name in self._new_names():
                if offsets[position := positions[name]] not in taken:
                    heapq.heappush(queue, (sweep + (position <= cursor), position, name))
            while queue:
                sweep, cursor, name = heapq.heappop(queue)
                if offsets[cursor] not in taken and self._is_needed(name, offsets[cursor]):
                    self._extract(offsets[cursor])
                    break
            else:
                return len(taken) > taken_before

    def _extract(self, offset: int) -> None:
        self.taken.add(offset)
        self.add(self.file.member(offset))

    def _new_names(self) -> set[bytes]:
        """The names in the index that have become undefined or common since the last call."""
        names, index, seen = self.names, self.file.positions, self.log_seen
        self.log_seen = len(names.log)
        if len(names.log) - seen > len(index):
            return index.keys() & names.undefined | index.keys() & names.common
        return index.keys() & names.log[seen:]

    def _is_needed(self, name: bytes, offset: int) -> bool:
        if name not in self.names.common:
            return self.names.is_missing(name)
        # A common symbol gives way only to initialised data.
        member = self.file.member(offset)
        _, info, shndx = member.globals_by_name.get(name, (0, 0, 0))
        is_data = info >> 4 != elf.STB_WEAK and info & 0xF != elf.STT_FUNC
        return is_data and shndx not in (elf.SHN_UNDEF, elf.SHN_COMMON)


def search_repeatedly(archives: list[Extractor], names: NameStates) -> None:
    """As sweeping over the archives until none gives a member, but it skips those that can have none."""
    for _ in range(_FULL_SWEEPS):
        if not sum(archive.extract_needed() for archive in archives):
            return
    first_home, other_homes = _archives_by_name(archives)
    queue = [(0, number) for number in range(len(archives))]
    queued = set(range(len(archives)))
    while queue:
        (sweep, current), seen = heapq.heappop(queue), len(names.log)
        archives[current].extract_needed()
        wanted = names.log[seen:]
        homes = set(map(first_home.get, wanted, repeat(current)))
        for name in other_homes.keys() & wanted:
            homes.update(other_homes[name])
        for number in homes - queued:
            heapq.heappush(queue, (sweep + (number < current), number))
            queued.add(number)
        queued.remove(current)


def _archives_by_name(archives: list[Extractor]) -> tuple[dict[bytes, int], dict[bytes, list[int]]]:
    """The first that has each name, and for the few names that are in several, the others."""
    first, others = dict[bytes, int](), dict[bytes, list[int]]()
    for number, archive in enumerate(archives):
        names = archive.file.positions
        for name in compress(names, map(number.__ne__, map(first.setdefault, names, repeat(number)))):
            others.setdefault(name, []).append(number)
    return first, others
