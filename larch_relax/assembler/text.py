"""Reading source text where it lies. To make a string of each line and word would take most of the time.

Beside a text stand its *codes*: one byte for each character, which compiled code reads much faster, and can
read eight at a time.
"""

import re
from typing import Final, Generic, TypeVar

from librt.strings import read_i64_le
from librt.vecs import vec
from mypy_extensions import i64

DOT: Final = ord(".")
NOT_ASCII: Final = 0x80
"""The code of all such characters."""
_ENDING: Final = b"\n" * 8
"""Stops every scan, and lets eight bytes be read from any character."""

_ASCII_BITS: Final = 0x7F7F7F7F7F7F7F7F
_MIXER: Final = 0x2545F4914F6CDD1D
_LOW_BYTES: Final = vec[i64]([(1 << 8 * count) - 1 for count in range(8)])
_FEWEST_SLOTS: Final = 64

T = TypeVar("T")


def codes_of(text: str) -> bytes:
    if text.isascii():
        return text.encode() + _ENDING
    return re.sub(r"[^\0-\x7f]", chr(NOT_ASCII), text).encode("latin-1") + _ENDING


class Span:
    """Stands for `text[start:end]`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.codes = codes_of(text)
        self.start: i64 = 0
        self.end: i64 = len(text)

    def string(self) -> str:
        return self.text[self.start : self.end]

    def is_dot(self) -> bool:
        return self.end == self.start + 1 and self.codes[self.start] == DOT


class TextCache(Generic[T]):
    """Like a dictionary whose keys are stretches of codes, but one that may forget.

    A key can be in one slot only, and displaces what was there. Keys that are not ASCII, or that have
    `8 * width` characters or more, are never kept.
    """

    def __init__(self, width: i64, most_slots: i64) -> None:
        """`most_slots` is a power of two, up to 65,536."""
        self._width = width
        self._too_long = 8 * width
        self._most_slots = most_slots
        self._values: list[T | None] = [None] * _FEWEST_SLOTS
        self._keys = vec[i64]([0] * (_FEWEST_SLOTS * width))
        """For each slot, `width` numbers: the key's tail, and then its characters by eights."""
        self._last_slot: i64 = _FEWEST_SLOTS - 1
        self._added: i64 = 0
        self._slot: i64 = 0
        self._tail: i64 = 0
        """Of the key that was looked for last: its length, and the characters behind its last eight."""

    def get(self, codes: bytes, start: i64, end: i64) -> T | None:
        length = end - start
        if length >= self._too_long:
            return None
        odd = length & 7
        end -= odd
        mixed = tail = self._tail = read_i64_le(codes, end) & _LOW_BYTES[odd] | length << 56
        position = start
        while position < end:
            mixed = mixed * _MIXER + read_i64_le(codes, position)
            position += 8
        slot = self._slot = mixed * _MIXER >> 48 & self._last_slot
        index = slot * self._width
        if self._keys[index] != tail:
            return None
        while start < end:
            index += 1
            if self._keys[index] != read_i64_le(codes, start):
                return None
            start += 8
        return self._values[slot]

    def put(self, codes: bytes, start: i64, end: i64, value: T) -> None:
        """For the key that `get` was asked for last."""
        if end - start >= self._too_long:
            return
        index = self._slot * self._width
        self._keys[index] = bits = self._tail
        while start + 8 <= end:
            index += 1
            self._keys[index] = eight = read_i64_le(codes, start)
            bits |= eight
            start += 8
        self._values[self._slot] = None if bits & ~_ASCII_BITS else value
        self._added += 1
        if 2 * self._added > self._last_slot and self._last_slot + 1 < self._most_slots:
            self._start_over(min(16 * (self._last_slot + 1), self._most_slots))

    def clear(self) -> None:
        self._start_over(_FEWEST_SLOTS)

    def _start_over(self, slots: i64) -> None:
        self._values = [None] * slots
        self._keys = vec[i64]([0] * (slots * self._width))
        self._last_slot, self._added, self._slot = slots - 1, 0, 0
