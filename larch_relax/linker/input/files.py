"""Opening and parsing input files. No other part of the linker reads a file.

What is parsed here depends on the file alone and never changes, so one link can reuse another's.
"""

from larch_relax.elf import constants as elf
from larch_relax.elf.archive import MAGIC, THIN_MAGIC, Archive
from larch_relax.elf.header import read_header
from larch_relax.files import FileData, map_file
from larch_relax.linker.input.archives import ArchiveFile
from larch_relax.linker.input.cache import LIBRARIES
from larch_relax.linker.input.objects import ObjectFile, OnlyBytecode, is_bitcode
from larch_relax.linker.input.shared import SharedFile

ParsedFile = ObjectFile | ArchiveFile | SharedFile


class InputFiles:
    """The files that one link has opened, by path."""

    def __init__(self) -> None:
        self.opened: dict[str, FileData] = {}

    def open(self, path: str) -> FileData:
        if path not in self.opened:
            self.opened[path] = map_file(path)
        return self.opened[path]

    def archive(self, path: str, data: FileData) -> Archive:
        """The members of a thin archive are inputs too."""
        return Archive(path, data, self.open)

    def parse(self, path: str, data: FileData) -> ParsedFile:
        if data[:8] == THIN_MAGIC:
            return ArchiveFile(self.archive(path, data))
        if is_bitcode(data):
            raise OnlyBytecode(path)
        if data[:8] != MAGIC and (header := read_header(path, data)).type != elf.ET_DYN:
            return ObjectFile(path, data, header)
        return LIBRARIES.parse(path, data, _parse_library)


def _parse_library(path: str, data: FileData) -> ArchiveFile | SharedFile:
    if data[:8] != MAGIC:
        return SharedFile(path, data)
    return ArchiveFile(Archive(path, data), is_kept=LIBRARIES.max_bytes > 0)
