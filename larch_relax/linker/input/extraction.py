"""Extracting from an archive the members that GNU ld would, in the same order."""

import heapq
from collections.abc import Callable, Iterable
from itertools import compress, filterfalse, repeat
from operator import not_

from larch_relax.elf import constants as elf
from larch_relax.linker.input.archives import ArchiveFile, with_version_aliases
from larch_relax.linker.input.objects import ObjectFile
from larch_relax.linker.input.shared import SharedFile
from larch_relax.linker.names import versioned_names

_FULL_SWEEPS = 3
"""Most groups need no more, and are spared an index of all their names."""


class NameStates:
    """Which names are defined, undefined or common at this point of the command line."""

    def __init__(self) -> None:
        self.defined: set[bytes] = set()
        self.undefined: set[bytes] = set()
        self.common: set[bytes] = set()
        self.log: list[bytes] = []
        """Each name as it became undefined or common. An archive searched again reads only new ones."""
        self._shared: set[bytes] = set()
        """What libraries define, unless an object gives the name a visibility that rules them out."""
        self._imported: set[bytes] = set()
        """Those of them that are referenced."""
        self._not_importable: set[bytes] = set()
        self._libraries: list[SharedFile] = []
        self._before_libraries: list[tuple[ObjectFile, list[bytes]]] | None = []
        self._versioned: set[bytes] = set()
        """The names with an `@` among the first `_log_seen` of the log."""
        self._log_seen = 0
        self._commons_extract = True

    def define(self, names: Iterable[bytes]) -> None:
        names = set(names)
        self.defined |= names
        self.undefined -= self.undefined & names
        if self.common:
            self.common -= names

    def reference(self, names: Iterable[bytes]) -> None:
        fresh = set(names) - self.defined - self.undefined
        if self._libraries:
            self._shared |= _versions_in(self._libraries, versioned_names(list(fresh))) - self._not_importable
            self._imported |= fresh & self._shared
            fresh -= self._shared
        self.undefined |= fresh
        self.log += fresh

    def add_object(self, file: ObjectFile, names: list[bytes]) -> None:
        sections = file.global_records["st_shndx"].tolist()
        definitions = list(compress(names, sections))
        if elf.SHN_COMMON in sections:
            commons = {name for name, shndx in zip(names, sections, strict=True) if shndx == elf.SHN_COMMON}
            definitions = [name for name in definitions if name not in commons]
            self._add_commons(commons)
        self.define(with_version_aliases(definitions))
        if self._before_libraries is None:
            self._note_visibility(file, names)
        else:
            self._before_libraries.append((file, names))
        if elf.SHN_UNDEF in sections:
            entries = zip(names, file.global_records["st_info"].tolist(), strict=True)
            undefined = compress(entries, map(not_, sections))
            self.reference([name for name, info in undefined if info >> 4 != elf.STB_WEAK])

    def _add_commons(self, names: set[bytes]) -> None:
        fresh = names - self.defined
        self.define(fresh)
        if self._commons_extract:
            self.common |= fresh
            self.log += fresh

    def add_library(self, file: SharedFile, as_needed: bool) -> bool:
        """Says whether the library is needed so far."""
        for earlier in self._before_libraries or ():
            self._note_visibility(*earlier)
        self._before_libraries = None
        self._libraries.append(file)
        self._versioned.update(versioned_names(self.log[self._log_seen :]))
        self._log_seen = len(self.log)
        versions, exports = _versions_in([file], self._versioned & self.undefined), file.exports.keys()
        used = (exports & self.undefined | versions) - self._not_importable
        self._shared.update(file.exports, used)
        self._shared -= exports & self._not_importable
        self._imported |= used
        self.undefined -= used
        overridden = {
            name for name in (exports & self.common) - self._not_importable if file.overrides_common(name)
        }
        self.common -= overridden
        is_used = bool(used or overridden or not as_needed)
        self.reference(file.required_imports if is_used else ())
        return is_used

    def settle_commons(self) -> None:
        """From here on, no member is extracted for a common symbol."""
        self.common.clear()
        self._commons_extract = False

    def _note_visibility(self, file: ObjectFile, names: list[bytes]) -> None:
        if restricted := set(compress(names, file.global_visibilities)):
            self._not_importable |= restricted
            self._shared -= restricted
            self.reference(restricted & self._imported)


def _versions_in(libraries: list[SharedFile], names: Iterable[bytes]) -> set[bytes]:
    """Of names of the form f@V, those that one of the libraries defines."""
    return {name for name in names if any(file.find(name) is not None for file in libraries)}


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
        taken_before = len(self.taken)
        sweep, cursor = 0, -1
        while True:
            for name in self._new_names():
                position = self.file.positions[name]
                heapq.heappush(queue, (sweep + (position <= cursor), position, name))
            if not queue:
                return len(self.taken) > taken_before
            sweep, cursor, name = heapq.heappop(queue)
            offset = self.file.offsets[cursor]
            if offset not in self.taken and self._is_needed(name, offset):
                self._extract(offset)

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
            return name in self.names.undefined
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
    homes = _archives_by_name(archives, names.defined)
    queue = [(0, number) for number in range(len(archives))]
    queued = set(range(len(archives)))
    while queue:
        (sweep, current), seen = heapq.heappop(queue), len(names.log)
        archives[current].extract_needed()
        for number in {number for name in names.log[seen:] for number in homes.get(name, ())} - queued:
            heapq.heappush(queue, (sweep + (number < current), number))
            queued.add(number)
        queued.remove(current)


def _archives_by_name(archives: list[Extractor], defined: set[bytes]) -> dict[bytes, list[int]]:
    """Most names are in one archive, and share one list with its others."""
    homes: dict[bytes, list[int]] = {}
    for number, archive in enumerate(archives):
        own = dict(zip(filterfalse(defined.__contains__, archive.file.positions), repeat([number])))
        for name in own.keys() & homes.keys():
            own[name] = homes[name] if len(homes[name]) > 1 else homes[name].copy()
            own[name].append(number)
        homes |= own
    return homes
