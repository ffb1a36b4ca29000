"""Taking from an archive the members that GNU ld would, in the same order."""

import heapq
from collections.abc import Callable, Iterable

from larch_relax.elf import constants as elf
from larch_relax.elf.archive import Archive, Member
from larch_relax.elf.header import read_header
from larch_relax.linker.load.objects import ObjectFile, Origin


class Demand:
    """Which names are defined so far, and which are still wanted."""

    def __init__(self) -> None:
        self.defined: set[bytes] = set()
        self.wanted: set[bytes] = set()
        self.common: set[bytes] = set()
        self.history: list[bytes] = []
        """Each name as it became wanted or common, so that an archive sees only the news."""

    def define(self, names: Iterable[bytes]) -> None:
        names = set(names)
        self.defined |= names
        self.wanted -= names
        self.common -= names

    def want(self, names: Iterable[bytes]) -> None:
        fresh = set(names) - self.defined - self.wanted
        self.wanted |= fresh
        self.history += fresh

    def add_object(self, file: ObjectFile) -> None:
        definitions, references = [], []
        for name, (_, info, section) in zip(file.global_names, file.globals, strict=True):
            if section == elf.SHN_UNDEF:
                if info >> 4 != elf.STB_WEAK:
                    references.append(name)
            elif section == elf.SHN_COMMON and (name not in self.defined or name in self.common):
                self.define([name])
                self.common.add(name)
                self.history.append(name)
            else:
                definitions.append(name)
        self.define(_with_version_aliases(definitions))
        self.want(references)


def _aliases(name: bytes) -> tuple[bytes, bytes]:
    """`f@@V` also answers to `f` and `f@V`."""
    return name.partition(b"@@")[0], name.replace(b"@@", b"@")


def _with_version_aliases(names: list[bytes]) -> list[bytes]:
    if b"@@" not in b"".join(names):
        return names
    return [alias for name in names for alias in _aliases(name)]


def open_member(archive: Archive, member: Member) -> ObjectFile:
    view = memoryview(member.data)[member.start : member.end]
    return ObjectFile(Origin(member.label, member.name, archive.path), view, read_header(member.label, view))


class ArchiveSearch:
    def __init__(self, archive: Archive, demand: Demand) -> None:
        self.archive = archive
        self.demand = demand
        self.names, self.offsets = archive.symbol_index() or self._build_index()
        self.positions = dict(zip(reversed(self.names), range(len(self.names) - 1, -1, -1), strict=True))
        if b"@@" in b"".join(self.names):
            for position, name in enumerate(self.names):
                self.positions |= {alias: position for alias in _aliases(name) if alias not in self.positions}
        self.taken: set[int] = set()
        self.history_seen = 0

    def take_all(self, add: Callable[[ObjectFile], None]) -> None:
        for offset in self.archive.member_offsets():
            if offset not in self.taken:
                self.taken.add(offset)
                add(self._open(offset))

    def take_wanted(self, add: Callable[[ObjectFile], None]) -> bool:
        """GNU ld sweeps the index until nothing changes. A heap gives that order without the sweeps."""
        queue: list[tuple[int, int, bytes]] = []
        taken_before = len(self.taken)
        sweep, cursor = 0, -1
        while True:
            for name in self._news():
                position = self.positions[name]
                heapq.heappush(queue, (sweep + (position <= cursor), position, name))
            if not queue:
                return len(self.taken) > taken_before
            sweep, cursor, name = heapq.heappop(queue)
            if self.offsets[cursor] not in self.taken and self._is_needed(name, self.offsets[cursor]):
                self.taken.add(self.offsets[cursor])
                add(self._open(self.offsets[cursor]))

    def _news(self) -> set[bytes]:
        history, seen = self.demand.history, self.history_seen
        self.history_seen = len(history)
        if len(history) - seen > len(self.positions):
            return {
                name for name in self.positions if name in self.demand.wanted or name in self.demand.common
            }
        return {name for name in history[seen:] if name in self.positions}

    def _is_needed(self, name: bytes, offset: int) -> bool:
        if name not in self.demand.common:
            return name in self.demand.wanted
        # A common symbol gives way only to initialised data.
        member = self._open(offset)
        _, info, section = dict(zip(member.global_names, member.globals, strict=True)).get(name, (0, 0, 0))
        is_data = info >> 4 == elf.STB_GLOBAL and info & 0xF != elf.STT_FUNC
        return is_data and section not in (elf.SHN_UNDEF, elf.SHN_COMMON)

    def _open(self, offset: int) -> ObjectFile:
        return open_member(self.archive, self.archive.member_at(offset))

    def _build_index(self) -> tuple[list[bytes], tuple[int, ...]]:
        names, offsets = [], []
        for offset in self.archive.member_offsets():
            member = self._open(offset)
            for name, (_, _, section) in zip(member.global_names, member.globals, strict=True):
                if section != elf.SHN_UNDEF:
                    names.append(name)
                    offsets.append(offset)
        return names, tuple(offsets)
