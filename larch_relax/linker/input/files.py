"""Opening and parsing input files. No other part of the linker reads a file.

What is parsed here depends on the file alone and never changes, so one link could reuse another's.
"""

from larch_relax.elf import constants as elf
from larch_relax.elf.archive import Archive, is_archive
from larch_relax.elf.header import read_header
from larch_relax.files import FileData, map_file
from larch_relax.linker.input.archives import ArchiveFile
from larch_relax.linker.input.objects import ObjectFile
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
        if is_archive(data):
            return ArchiveFile(self.archive(path, data))
        header = read_header(path, data)
        return (SharedFile if header.type == elf.ET_DYN else ObjectFile)(path, data, header)
