"""Matching many wildcard patterns against many names, without trying each on each."""

from bisect import bisect_left
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cached_property

_WILDCARDS = bytes.maketrans(b"?[]", b"***")


class NameIndex:
    def __init__(self, names: Iterable[bytes]) -> None:
        self.names = dict.fromkeys(names)

    @cached_property
    def _forwards(self) -> list[bytes]:
        return sorted(self.names)

    @cached_property
    def _backwards(self) -> list[bytes]:
        return sorted(name[::-1] for name in self.names)

    def matching(self, glob: bytes) -> list[bytes]:
        literals = glob.translate(_WILDCARDS).split(b"*")
        if len(literals) == 1:
            return [glob] if glob in self.names else []
        prefix, suffix = literals[0], literals[-1]
        if len(prefix) >= len(suffix):
            candidates = _starting_with(self._forwards, prefix)
        else:
            candidates = [name[::-1] for name in _starting_with(self._backwards, suffix[::-1])]
        if glob in (prefix + b"*", b"*" + suffix):
            return candidates
        return [name for name in candidates if matches(name, glob)]


def matches(name: bytes, glob: bytes) -> bool:
    return glob == b"*" or fnmatchcase(name, glob.replace(b"[^", b"[!"))


def _starting_with(ordered: list[bytes], prefix: bytes) -> list[bytes]:
    first = bisect_left(ordered, prefix)
    return ordered[first : bisect_left(ordered, True, first, key=lambda name: not name.startswith(prefix))]
