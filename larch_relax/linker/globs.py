"""Matching many wildcard patterns against many names, without trying each on each."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from fnmatch import translate
from functools import cached_property, lru_cache
from itertools import compress

import numpy as np

from larch_relax.columns import NO_ROWS, Column, column
from larch_relax.strings import Strings

_WILDCARD = re.compile(rb"[*?]|\[.*\]|[][]", re.DOTALL)
"""All from the first bracket to the last counts as one, which errs on the safe side."""
_NAMES_PER_CANDIDATE = 8
"""Searching the text of that many names takes as long as trying a pattern on one."""
_FEW = 16


class NameIndex:
    """Covers the given rows of `names`, or all. Names may repeat, but hold no NUL."""

    def __init__(self, names: Strings, rows: Column | None = None) -> None:
        self.names, self.rows = names, np.arange(len(names)) if rows is None else rows

    @cached_property
    def _forwards(self) -> "_Trie":
        return _Trie(self.names, self.rows, backwards=False)

    @cached_property
    def _backwards(self) -> "_Trie":
        return _Trie(self.names, self.rows, backwards=True)

    @cached_property
    def _text(self) -> tuple[bytes, Column]:
        table, starts = self.names.take(self.rows).terminated()
        return table.tobytes(), starts

    def equal_to(self, name: bytes) -> Column:
        """The rows, in no order."""
        return NO_ROWS if 0 in name else self._forwards.starting_with(name + b"\0")

    def starting_with(self, prefix: bytes) -> Column:
        """The rows, in no order."""
        return self._forwards.starting_with(prefix) if prefix else self.rows

    def matching(self, glob: bytes) -> Column:
        """The rows, in no order."""
        prefix, *rest = _WILDCARD.split(glob)
        if not rest or 0 in glob:
            return self.equal_to(glob)
        *inner, suffix = rest
        rows = self.starting_with(prefix)
        if glob == prefix + b"*" or not len(rows):
            return rows
        if suffix:
            ending = self._backwards.starting_with(suffix[::-1])
            if glob == b"*" + suffix:
                return ending
            rows = min(rows, ending, key=len)
        if any(inner) and len(rows) > max(_FEW, len(self.rows) // _NAMES_PER_CANDIDATE):
            rows = min(rows, self._containing(max(inner, key=len)), key=len)
        return _passing(self.names, rows, _compiled(glob)) if len(rows) else rows

    def _containing(self, literal: bytes) -> Column:
        (text, starts), places, end = self._text, [], 0
        while (at := text.find(literal, end)) >= 0:
            places.append(at)
            end = text.index(0, at)
        return self.rows[starts.searchsorted(column(places), "right") - 1]


class _Trie:
    """Rows sorted by 8 bytes of their names. Ties are sorted by the next 8 only once a search needs that."""

    def __init__(self, names: Strings, rows: Column, backwards: bool, depth: int = 0) -> None:
        words = names.take(rows).words(depth, backwards=backwards)
        order = words.argsort()
        self.names, self.backwards = names, backwards
        self.rows, self.words = rows[order], words[order].data
        self.children: dict[int, _Trie] = {}

    def starting_with(self, prefix: bytes) -> Column:
        """A NUL stands for the end of a name."""
        node, depth = self, 0
        while True:
            piece, depth = prefix[depth : depth + 8], depth + 8
            low, high = int.from_bytes(piece.ljust(8, b"\0")), int.from_bytes(piece.ljust(8, b"\xff"))
            first = bisect_left(node.words, low)
            end = bisect_right(node.words, high, first)
            if first == end:
                return NO_ROWS
            rows = node.rows[first:end]
            if depth >= len(prefix):
                return rows
            if len(rows) <= _FEW:
                break
            if low not in node.children:
                node.children[low] = _Trie(self.names, rows, self.backwards, depth)
            node = node.children[low]
        step = -1 if self.backwards else 1
        return _passing(self.names, rows, lambda name: (name[::step] + b"\0").startswith(prefix))


def _passing(names: Strings, rows: Column, test: Callable[[bytes], object]) -> Column:
    return column(list(compress(rows.data, map(test, names.take(rows)))))


def matches(name: bytes, glob: bytes) -> bool:
    return glob == b"*" or bool(_compiled(glob)(name))


@lru_cache(maxsize=4096)
def _compiled(glob: bytes) -> Callable[[bytes], object]:
    return re.compile(translate(glob.replace(b"[^", b"[!").decode("latin-1")).encode("latin-1")).match
