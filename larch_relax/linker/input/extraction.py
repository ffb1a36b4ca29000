"""Extracting from an archive the members that GNU ld would, in the same order."""

import heapq
from collections.abc import Callable
from itertools import repeat

from larch_relax.elf import constants as elf
from larch_relax.linker.input.archives import ArchiveFile
from larch_relax.linker.input.name_states import NameStates
from larch_relax.linker.input.objects import ObjectFile

_FULL_SWEEPS = 3
"""Most groups need no more, and are spared an index of all their names."""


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
            found = index.keys() & names.undefined
            return found | index.keys() & names.common if names.common else found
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
        # Dictionaries merge by the hashes that they hold, without reading the names.
        own = dict.fromkeys(archive.file.positions, number)
        for name in own.keys() & first.keys():
            others.setdefault(name, []).append(own.pop(name))
        first |= own
    return first, others
