"""An archive, with its symbol index as a dictionary."""

from array import array
from collections.abc import Iterator

from larch_relax.elf import constants as elf
from larch_relax.elf.archive import MAGIC, Archive, Member
from larch_relax.files import FileData
from larch_relax.linker.input.objects import ObjectFile, is_bitcode
from larch_relax.linker.names import versioned_names


def with_version_aliases(names: list[bytes]) -> list[bytes]:
    """A definition of `f@@V` also satisfies references to `f` and `f@V`."""
    if not versioned_names(names):
        return names
    return [alias for name in names for alias in (name.partition(b"@@")[0], name.replace(b"@@", b"@"))]


class LooseObjects(Archive):
    """The objects between --start-lib and --end-lib, as an archive with no name and no index."""

    def __init__(self, files: list[tuple[str, FileData]]) -> None:
        super().__init__("", MAGIC)
        self._members = [Member(path, path, data, 0, len(data), path) for path, data in files]

    def member_offsets(self) -> Iterator[int]:
        return iter(range(len(self._members)))

    def member_at(self, offset: int) -> Member:
        return self._members[offset]


class ArchiveFile:
    def __init__(self, archive: Archive, *, is_kept: bool = False) -> None:
        """`is_kept` says that later links will use it too."""
        self.archive, self.is_kept = archive, is_kept
        self._members: dict[int, ObjectFile] = {}
        names, offsets = self._read_index()
        self.offsets = array("Q", offsets)
        self.positions = dict(zip(reversed(names), range(len(names) - 1, -1, -1), strict=True))
        """Each name's first entry in the index. `offsets` gives that entry's member."""
        for position, name in enumerate(names) if versioned_names(names) else ():
            for alias in with_version_aliases([name]):
                self.positions.setdefault(alias, position)

    def member(self, offset: int) -> ObjectFile:
        if offset not in self._members:
            self._members[offset] = self._parse_member(offset)
            self._members[offset].keeps_names = self.is_kept
        return self._members[offset]

    def _parse_member(self, offset: int) -> ObjectFile:
        member = self.archive.member_at(offset)
        return ObjectFile(member.label, member.contents, archive=self.archive.path, member=member.name)

    def _read_index(self) -> tuple[list[bytes], tuple[int, ...]]:
        index = self.archive.symbol_index()
        # An `ar` that cannot read LLVM's bytecode leaves the index empty.
        if index and (index[0] or not any(is_bitcode(member.contents) for member in self.archive.members())):
            return index
        return self._build_index()

    def _build_index(self) -> tuple[list[bytes], tuple[int, ...]]:
        names, offsets = [], []
        for offset in self.archive.member_offsets():
            member = self.member(offset)
            for name, (_, _, shndx) in zip(member.global_names, member.globals, strict=True):
                if shndx != elf.SHN_UNDEF:
                    names.append(name)
                    offsets.append(offset)
        return names, tuple(offsets)
