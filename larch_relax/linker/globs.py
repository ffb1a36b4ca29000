"""Matching many wildcard patterns against many names, without trying each on each."""

import re
from bisect import bisect_left
from collections.abc import Callable, Mapping
from fnmatch import translate
from functools import cached_property, lru_cache

_WILDCARD = re.compile(rb"[*?]|\[.*\]|[][]", re.DOTALL)
"""All from the first bracket to the last counts as one, which errs on the safe side."""
_NAMES_PER_CANDIDATE = 8
"""Searching the text of that many names takes as long as trying a pattern on one."""
_FEW = 64


class NameIndex:
    def __init__(self, names: Mapping[bytes, object]) -> None:
        self.names = names

    @cached_property
    def _forwards(self) -> list[bytes]:
        return sorted(self.names)

    @cached_property
    def _backwards(self) -> list[bytes]:
        return sorted(name[::-1] for name in self.names)

    @cached_property
    def _text(self) -> bytes:
        return b"\0".join([b"", *self.names, b""])

    def matching(self, glob: bytes) -> list[bytes]:
        prefix, *rest = _WILDCARD.split(glob)
        if not rest:
            return [glob] if glob in self.names else []
        if glob == b"*":
            return list(self.names)
        *inner, suffix = rest
        if glob == b"*" + suffix:
            return [name[::-1] for name in _starting_with(self._backwards, suffix[::-1])]
        candidates = _starting_with(self._forwards, prefix) if prefix else None
        if candidates is not None and glob == prefix + b"*":
            return candidates
        if candidates is None or len(candidates) > max(_FEW, len(self.names) // _NAMES_PER_CANDIDATE):
            candidates = self._containing(max([*inner, suffix + b"\0", b"\0" + prefix], key=len))
        return list(filter(_compiled(glob), candidates)) if candidates else []

    def _containing(self, literal: bytes) -> list[bytes]:
        """A NUL at either end of it stands for that end of the name."""
        if literal == b"\0":
            return list(self.names)
        found, text, end = [], self._text, 0
        while (at := text.find(literal, end)) >= 0:
            end = text.index(0, at + 1)
            found.append(text[text.rindex(0, 0, at + 1) + 1 : end])
        return found


def matches(name: bytes, glob: bytes) -> bool:
    return glob == b"*" or bool(_compiled(glob)(name))


@lru_cache(maxsize=4096)
def _compiled(glob: bytes) -> Callable[[bytes], object]:
    return re.compile(translate(glob.replace(b"[^", b"[!").decode("latin-1")).encode("latin-1")).match


def _starting_with(ordered: list[bytes], prefix: bytes) -> list[bytes]:
    first = bisect_left(ordered, prefix)
    return ordered[first : bisect_left(ordered, True, first, key=lambda name: not name.startswith(prefix))]
