"""Parsed libraries that one process keeps from link to link. Only a resident worker gives it any room.

No size or time stamp is trusted. What is kept was parsed from a private copy, and is used again only if
every byte of the file still equals that copy. For large archives, another core compares while the link
goes ahead.
"""

from collections import OrderedDict
from collections.abc import Callable
from threading import Thread
from typing import Any, TypeVar

import numpy as np

from larch_relax.elf.archive import MAGIC
from larch_relax.files import FileData
from larch_relax.tuples import NamedTuple

Parsed = TypeVar("Parsed")
Result = TypeVar("Result")

_MAX_FILES = 4096
_BYTES_WORTH_A_THREAD = 8 << 20


class _Entry(NamedTuple):
    contents: bytes
    parsed: Any


class _Comparison(Thread):
    """Of two files of one size. It goes through ctypes, which releases the interpreter's lock."""

    def __init__(self, path: str, kept: bytes, data: FileData) -> None:
        super().__init__()
        self.path, self.kept, self.data, self.is_equal = path, kept, data, False

    def run(self) -> None:
        import ctypes

        current, size = np.frombuffer(self.data, np.uint8), ctypes.c_size_t(len(self.kept))
        self.is_equal = ctypes.CDLL(None).memcmp(self.kept, current.ctypes, size) == 0


class FileCache:
    def __init__(self, max_bytes: int = 0) -> None:
        self.max_bytes = max_bytes
        self._bytes = 0
        self._entries = OrderedDict[str, _Entry | None]()
        """The least recently used first. None stands for a file that was seen, but not kept."""
        self._comparisons: list[_Comparison] | None = None

    def speculate(self, load: Callable[[], Result]) -> Result:
        """Lets `load` use large archives before they are compared, and repeats it if one has changed."""
        if not self.max_bytes:
            return load()
        self._comparisons = []
        try:
            result = load()
        except Exception:
            if self._confirm():
                raise
        else:
            if self._confirm():
                return result
        return load()

    def _confirm(self) -> bool:
        comparisons, self._comparisons = self._comparisons or [], None
        for comparison in comparisons:
            comparison.join()
            if not comparison.is_equal:
                self._remove(comparison.path)
        return all(comparison.is_equal for comparison in comparisons)

    def _may_use(self, path: str, kept: bytes, data: FileData) -> bool:
        if len(kept) != len(data):
            return False
        # A shared library names other files, which a link would open in vain.
        if self._comparisons is None or len(kept) < _BYTES_WORTH_A_THREAD or not kept.startswith(MAGIC):
            return kept.startswith(data)  # Unlike `==`, it takes a mapped file.
        comparison = _Comparison(path, kept, data)
        comparison.start()
        self._comparisons.append(comparison)
        return True

    def parse(self, path: str, data: FileData, parser: Callable[[str, FileData], Parsed]) -> Parsed:
        """A file is kept from its second use on, since most that a build makes are linked only once."""
        if len(data) * 4 >= self.max_bytes:
            return parser(path, data)
        is_repeat = path in self._entries
        entry = self._remove(path)
        if entry and not self._may_use(path, entry.contents, data):
            entry, is_repeat = None, False
        if is_repeat and not entry:
            entry = _Entry(contents := data[:], parser(path, contents))
        self._entries[path] = entry
        self._bytes += len(entry.contents) if entry else 0
        while self._bytes > self.max_bytes or len(self._entries) > _MAX_FILES:
            self._remove(next(iter(self._entries)))
        return entry.parsed if entry else parser(path, data)

    def _remove(self, path: str) -> _Entry | None:
        entry = self._entries.pop(path, None)
        self._bytes -= len(entry.contents) if entry else 0
        return entry


LIBRARIES = FileCache()
