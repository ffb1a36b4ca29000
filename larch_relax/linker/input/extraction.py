"""Extracting from an archive the members that GNU ld would, in the same order."""

import heapq
from collections.abc import Callable, Iterable
from itertools import compress

from larch_relax.elf import constants as elf
from larch_relax.linker.input.archives import ArchiveFile, with_version_aliases
from larch_relax.linker.input.objects import ObjectFile
from larch_relax.linker.input.shared import SharedFile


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
        self._commons_extract = True

    def define(self, names: Iterable[bytes]) -> None:
        names = set(names)
        self.defined |= names
        self.undefined -= names
        self.common -= names

    def reference(self, names: Iterable[bytes]) -> None:
        fresh = set(names) - self.defined - self.undefined
        if self._libraries and b"@" in b"".join(fresh):
            self._shared |= _versions_in(self._libraries, fresh) - self._not_importable
        self._imported |= fresh & self._shared
        fresh -= self._shared
        self.undefined |= fresh
        self.log += fresh

    def add_object(self, file: ObjectFile, names: list[bytes]) -> None:
        definitions, references = [], []
        for name, (_, info, shndx) in zip(names, file.globals, strict=True):
            if shndx == elf.SHN_UNDEF:
                if info >> 4 != elf.STB_WEAK:
                    references.append(name)
            elif shndx == elf.SHN_COMMON and self._commons_extract and name not in self.defined:
                self.define([name])
                self.common.add(name)
                self.log.append(name)
            elif shndx != elf.SHN_COMMON or name not in self.common:
                definitions.append(name)
        self.define(with_version_aliases(definitions))
        if self._before_libraries is None:
            self._note_visibility(file, names)
        else:
            self._before_libraries.append((file, names))
        self.reference(references)

    def add_library(self, file: SharedFile, as_needed: bool) -> bool:
        """Says whether the library is needed so far."""
        for earlier in self._before_libraries or ():
            self._note_visibility(*earlier)
        self._before_libraries = None
        self._libraries.append(file)
        offered = (file.exports.keys() | _versions_in([file], self.undefined)) - self._not_importable
        used = self.undefined & offered
        self._shared |= offered
        self._imported |= used
        self.undefined -= used
        overridden = {name for name in self.common & offered if file.overrides_common(name)}
        self.common -= overridden
        is_used = bool(used or overridden or not as_needed)
        self.reference(file.required_imports if is_used else ())
        return is_used

    def settle_commons(self) -> None:
        """From here on, no member is extracted for a common symbol."""
        self.common.clear()
        self._commons_extract = False

    def _note_visibility(self, file: ObjectFile, names: list[bytes]) -> None:
        restricted = set(compress(names, file.global_visibilities))
        self._not_importable |= restricted
        self._shared -= restricted
        self.reference(restricted & self._imported)


def _versions_in(libraries: list[SharedFile], names: set[bytes]) -> set[bytes]:
    """The names of the form f@V that one of the libraries defines."""
    return {name for name in names if b"@" in name and any(file.find(name) is not None for file in libraries)}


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
            return {name for name in index if name in names.undefined or name in names.common}
        return {name for name in names.log[seen:] if name in index}

    def _is_needed(self, name: bytes, offset: int) -> bool:
        if name not in self.names.common:
            return name in self.names.undefined
        # A common symbol gives way only to initialised data.
        member = self.file.member(offset)
        _, info, shndx = dict(zip(member.global_names, member.globals, strict=True)).get(name, (0, 0, 0))
        is_data = info >> 4 != elf.STB_WEAK and info & 0xF != elf.STT_FUNC
        return is_data and shndx not in (elf.SHN_UNDEF, elf.SHN_COMMON)
