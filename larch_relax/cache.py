"""Parsed libraries that one process keeps from link to link. Only a resident worker gives it any room.

No size or time stamp is trusted. What is kept was parsed from a private copy, and is used again only if
every byte of the file still equals that copy.
"""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from larch_relax.files import FileData

Parsed = TypeVar("Parsed")

_MAX_FILES = 4096


class _Entry(NamedTuple):
    contents: bytes
    parsed: Any


class FileCache:
    def __init__(self, max_bytes: int = 0) -> None:
        self.max_bytes = max_bytes
        self._bytes = 0
        self._entries = OrderedDict[str, _Entry | None]()
        """The least recently used first. None stands for a file that was seen, but not kept."""

    def parse(self, path: str, data: FileData, parser: Callable[[str, FileData], Parsed]) -> Parsed:
        """A file is kept from its second use on, since most that a build makes are linked only once."""
        if len(data) * 4 >= self.max_bytes:
            return parser(path, data)
        is_repeat = path in self._entries
        entry = self._remove(path)
        # `startswith` compares with a mapped file and makes no copy.
        if entry and not (len(entry.contents) == len(data) and entry.contents.startswith(data)):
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
