"""The inputs of a link, and which members of its archives can be in it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from larch_relax.elf import constants as elf
from larch_relax.elf.archive import Archive, is_archive
from larch_relax.elf.header import LLVM_BITCODE, LTO_SECTIONS
from larch_relax.elf.reader import ElfFile, collecting, open_member
from larch_relax.elf.tables import COMMON
from larch_relax.errors import Diagnostic
from larch_relax.files import FileData, Source, open_source


class LinkInputs:
    """Reading every member of libc.a would take longer than verifying those that are used.

    So a member is read only if it defines a name that is wanted, and that no object defines. Every member
    that defines such a name is read, whichever the linker chose: the verifier finds that out from the bytes.
    """

    def __init__(self) -> None:
        self.libraries: list[ElfFile] = []
        self.bitcode: list[str] = []
        """The names of LLVM bitcode files, which hold no machine code."""
        self.unread_members = 0
        self.is_complete = False
        """Whether every file of the command line was added, or is among the failures."""
        self.has_other_definitions = True
        """Whether a script or an option may define symbols too."""
        self._files: dict[tuple[int, int], ElfFile] = {}
        """By the number of the input, and the offset in it of a member."""
        self._archives: dict[int, Archive] = {}
        self._definers: dict[bytes, list[tuple[int, int]]] = defaultdict(list)
        self._definer_counts: Counter[bytes] = Counter()
        self._read: set[tuple[int, int]] = set()
        self._defined_by_objects: set[bytes] = set()
        self._defined: set[bytes] = set()
        self._strong_names: dict[ElfFile, list[bytes]] = {}
        """Of each member that an index led to."""
        self._pending: list[bytes] = []
        self.failures: list[Diagnostic] = []
        """What could not be read, and so is left out."""
        self._count = 0
        self._lacks_an_index = False

    @property
    def objects(self) -> list[ElfFile]:
        """In the order of the command line."""
        return [self._files[key] for key in sorted(self._files)]

    @property
    def has_lto_code(self) -> bool:
        return bool(self.bitcode) or any(map(has_lto_code, self._files.values()))

    @property
    def has_all_objects(self) -> bool:
        return self.is_complete and not self.failures and not self.has_lto_code

    def add_source(self, source: Source) -> None:
        with collecting(self.failures):
            self.add(*open_source(source))

    def add(self, name: str, data: FileData, *, whole_archive: bool = False) -> None:
        self._count += 1
        with collecting(self.failures):
            if is_archive(data):
                self._add_archive(Archive(name, data), whole_archive)
            elif data[:4] == LLVM_BITCODE:
                self.bitcode.append(name)
            elif (file := ElfFile(name, data)).header.type == elf.ET_DYN:
                self.libraries.append(file)
            else:
                self._add_object((self._count, 0), file)

    def select_members(self, names: Iterable[bytes] = ()) -> bool:
        """Reads the members that the objects need, or that define `names`. Says whether there were any."""
        count = len(self._read)
        self._pending += (self._definers.keys() & names) - self._defined
        while self._pending:
            name = self._pending.pop()
            if name in self._definers and name not in self._defined_by_objects:
                for key in self._definers.pop(name):
                    self._read_member(key)
        return len(self._read) > count

    def sole_definers(self, names: Iterable[bytes]) -> set[ElfFile]:
        """The members that must be in a link that defines these names, since no other input does."""
        if not self.has_all_objects or self.has_other_definitions or self._lacks_an_index:
            return set()
        unique = {name for name in names if self._definer_counts[name] == 1}
        return {file for file, defined in self._strong_names.items() if not unique.isdisjoint(defined)}

    def _add_archive(self, archive: Archive, whole_archive: bool) -> None:
        self._archives[self._count] = archive
        offsets, index = list(archive.member_offsets()), archive.symbol_index()
        self.unread_members += len(offsets)
        if index and index[0] and not whole_archive:
            names = list(_without_versions(index[0]))
            self._definer_counts.update(names)
            for name, offset in zip(names, index[1], strict=True):
                self._definers[name].append((self._count, offset))
        else:
            self._lacks_an_index |= bool(offsets) and not whole_archive
            for offset in offsets:
                self._read_member((self._count, offset), is_linked=whole_archive)

    def _read_member(self, key: tuple[int, int], *, is_linked: bool = False) -> None:
        if key in self._read:
            return
        self._read.add(key)
        self.unread_members -= 1
        with collecting(self.failures):
            member = self._archives[key[0]].member_at(key[1])
            if member.data[member.start : member.start + 4] == LLVM_BITCODE:
                self.bitcode.append(member.label)
            else:
                file = open_member(member)
                file.in_archive = not is_linked
                self._add_object(key, file)

    def _add_object(self, key: tuple[int, int], file: ElfFile) -> None:
        self._files[key] = file
        symbols = file.symbols
        is_defined = (symbols.section != 0) & (symbols.section != COMMON)
        defined = symbols.names((symbols.binding != elf.STB_LOCAL) & is_defined)
        self._defined.update(defined)
        if file.in_archive:
            is_strong = (symbols.binding == elf.STB_GLOBAL) & is_defined
            self._strong_names[file] = symbols.names(is_strong)
        else:
            self._defined_by_objects.update(defined)
            self._definer_counts.update(_without_versions(defined + symbols.names(symbols.section == COMMON)))
        self._pending += _without_versions(symbols.names((symbols.binding == elf.STB_GLOBAL) & ~is_defined))


def _without_versions(names: list[bytes]) -> Iterator[bytes]:
    return (name.partition(b"@")[0] for name in names)


def has_lto_code(file: ElfFile) -> bool:
    """Whether the linker's plugin may compile the object anew, and ignore any machine code in it."""
    return any(name.startswith(LTO_SECTIONS) for name in file.section_names)
