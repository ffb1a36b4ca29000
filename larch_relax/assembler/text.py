"""Reading source text where it lies. To make a string of each line and word would take most of the time.

Beside a text stand its *codes*: one byte for each character, which compiled code reads much faster, and can
read eight at a time.
"""

from typing import Final, Generic, TypeVar

from librt.strings import read_u64_le
from librt.vecs import vec
from mypy_extensions import i64, u64

DOT: Final = ord(".")
NOT_ASCII: Final = 0x80
"""The code of all such characters."""
ALL_CODES: Final = range(NOT_ASCII + 1)
_CODE_OF_BYTE: Final = bytes(min(byte, NOT_ASCII) for byte in range(256))
_CONTINUATION_BYTES: Final = bytes(range(0x80, 0xC0))
"""Without these, UTF-8 has one byte for each character."""
_ENDING: Final = b"\n" * 8
"""Stops every scan, and lets eight bytes be read from any character."""

_FILLERS: Final = vec[u64]([(1 << 64) - (1 << 8 * count) for count in range(8)])
"""By a count of characters: the rest of eight bytes, set to 0xFF, which is no character's code."""
_NOT_ASCII_BITS: Final[u64] = 0x8080808080808080
_SLOT_COUNTS: Final = [61, 1021, 16381]
"""Primes. The last is enough for the lines that come back often, and stays in the processor's cache."""

T = TypeVar("T")


def codes_of(text: str) -> bytes:
    if text.isascii():
        return text.encode() + _ENDING
    return text.encode("utf-8", "surrogatepass").translate(_CODE_OF_BYTE, _CONTINUATION_BYTES) + _ENDING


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

    def __init__(self, width: i64) -> None:
        self._width = width
        self._too_long = 8 * width
        self._slots: u64 = _SLOT_COUNTS[0]
        self._values: list[T | None] = [None] * _SLOT_COUNTS[0]
        self._keys = vec[u64]([0] * (_SLOT_COUNTS[0] * width))
        """For each slot, `width` numbers: the key's characters by eights, the last of them with a filler."""
        self._added: i64 = 0
        self._slot: i64 = 0
        """Of the key that was looked for last."""

    def get(self, codes: bytes, start: i64, end: i64) -> T | None:
        length = end - start
        if length >= self._too_long:
            return None
        rest = length & 7
        end -= rest
        mixed = last = read_u64_le(codes, end) | _FILLERS[rest]
        position = start
        while position < end:
            mixed = 31 * mixed + read_u64_le(codes, position)
            position += 8
        slot: int = mixed % self._slots
        self._slot = slot
        index = self._width * slot
        while start < end:
            if self._keys[index] != read_u64_le(codes, start):
                return None
            index += 1
            start += 8
        return self._values[slot] if self._keys[index] == last else None

    def put(self, codes: bytes, start: i64, end: i64, value: T) -> None:
        """For the key that `get` was asked for last."""
        if end - start >= self._too_long:
            return
        index = self._width * self._slot
        bits: u64 = 0
        while end - start >= 8:
            self._keys[index] = eight = read_u64_le(codes, start)
            bits |= eight
            index += 1
            start += 8
        filler = _FILLERS[end - start]
        self._keys[index] = last = read_u64_le(codes, start) | filler
        self._values[self._slot] = None if (bits | (last ^ filler)) & _NOT_ASCII_BITS else value
        self._added += 1
        if self._added == len(self._values) // 2 and len(self._values) < _SLOT_COUNTS[-1]:
            self._start_over(_SLOT_COUNTS[_SLOT_COUNTS.index(len(self._values)) + 1])

    def clear(self) -> None:
        self._start_over(_SLOT_COUNTS[0])

    def _start_over(self, slots: int) -> None:
        self._values = [None] * slots
        # A key that is left over has no value, and so does no harm.
        if len(self._keys) < slots * self._width:
            self._keys = vec[u64]([0] * (slots * self._width))
        self._slots, self._added, self._slot = slots, 0, 0
