"""The text of the source lines that a line table names."""

import codecs
import ntpath
import os
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from larch_relax.columns import Column, rows_of
from larch_relax.errors import LarchError
from larch_relax.files import decode_name, map_file
from larch_relax.inspect.dump.cells import Cells, texts
from larch_relax.inspect.dump.source_lines import SourceFile, SourceLines

MAX_LINE_BYTES = 400
"""Generated code may have all of a program on one line, to which each instruction then points."""


class SourceText:
    def __init__(self, lines: SourceLines, folders: Sequence[str]) -> None:
        self._lines, self._folders = lines, folders
        self._files: dict[int, list[bytes]] = {0: []}
        self.missing: list[bytes] = []
        """The files that were wanted so far, and not found."""

    def of_rows(self, rows: Column, escape: Callable[[bytes], str]) -> Cells:
        """For rows of the line table. Empty where the file or the line is not there."""
        used, which = np.unique(rows, return_inverse=True)
        places = rows_of(self._lines.file[used], self._lines.line[used])
        return texts(escape(self._line(file, line)) for file, line in places).take(which)

    def _line(self, file: int, line: int) -> bytes:
        if file not in self._files:
            self._files[file] = self._read(self._lines.files[file])
        if not 0 < line <= len(self._files[file]):
            return b""
        text = self._files[file][line - 1]
        return text[:MAX_LINE_BYTES].strip().expandtabs() + b"..." * (len(text) > MAX_LINE_BYTES)

    def _read(self, file: SourceFile) -> list[bytes]:
        with suppress(LarchError):
            name = decode_name(file.path)
            moved = (
                os.path.join(folder, part)
                for folder in self._folders
                for part in (name, ntpath.basename(name))
            )
            for path in (*moved, os.path.join(decode_name(file.folder), name), name):
                # A device or a pipe might never end.
                if os.path.isfile(path):
                    return map_file(path)[:].removeprefix(codecs.BOM_UTF8).splitlines()
        self.missing.append(file.path)
        return []
