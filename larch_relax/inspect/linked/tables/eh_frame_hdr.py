"""Whether an unwinder finds the right FDE for every function by searching `.eh_frame_hdr`."""

import struct
from collections.abc import Iterator

import numpy as np

from larch_relax.arch import opcodes as op
from larch_relax.columns import Column, find_sorted, rows_of
from larch_relax.elf import constants as elf
from larch_relax.inspect.linked.frame_records import EH_FRAME, PCREL_SDATA4, LinkedFde
from larch_relax.inspect.linked.image import Image
from larch_relax.inspect.linked.values import hex_address
from larch_relax.objects.findings import Finding

KIND = "bad-eh-frame-hdr"
HIDDEN_LEAF = "hidden-leaf-fde"
"""Only a warning, since no exception passes through a function that makes no call."""
EH_FRAME_HDR = b".eh_frame_hdr"
_HEADER = struct.Struct("<BBBBi")
_COUNT = struct.Struct("<I")
_UDATA4, _DATAREL_SDATA4, _OMITTED = 0x03, 0x3B, 0xFF
_WIDE_ENCODINGS = (0x1C, 0x3C)


class _Damaged(Exception):
    pass


def eh_frame_hdr_findings(image: Image, fdes: list[LinkedFde]) -> Iterator[Finding]:
    index, segments = image.section_named(EH_FRAME_HDR), image.file.segments
    pointers = segments.address[segments.type == elf.PT_GNU_EH_FRAME]
    if (pointers != image.addresses[index]).any() or (not len(pointers) and image.has_segment(elf.PT_INTERP)):
        yield image.finding(KIND, index, "PT_GNU_EH_FRAME does not point to it")
    try:
        table = _read_table(image, index, has_fdes=bool(fdes))
        missed = list(_search_all(image, *table, fdes)) if table else []
    except _Damaged as cause:
        yield image.finding(KIND, index, str(cause))
        return
    for kind in (KIND, HIDDEN_LEAF):
        if functions := [function for each, function in missed if each == kind]:
            first, others = (
                hex_address(functions[0]),
                f" and {len(functions) - 1} more" * (len(functions) > 1),
            )
            yield image.finding(
                kind, index, f"an unwinder will not find the FDE of the function at {first}{others}"
            )


def _read_table(image: Image, index: int, *, has_fdes: bool) -> tuple[Column, Column] | None:
    """The address of each function and of its FDE. Without a table an unwinder reads all of `.eh_frame`."""
    data, base = image.file.stored_bytes(index), int(image.addresses[index])
    if len(data) < _HEADER.size:
        raise _Damaged("it is too short for its header")
    version, pointer_encoding, count_encoding, table_encoding, pointer = _HEADER.unpack_from(data)
    if pointer_encoding in _WIDE_ENCODINGS or table_encoding in _WIDE_ENCODINGS:
        return None
    if version != 1 or pointer_encoding != PCREL_SDATA4:
        raise _Damaged("its header is not that of version 1")
    if has_fdes and image.wrap(base + 4 + pointer) != image.addresses[image.section_named(EH_FRAME)]:
        raise _Damaged("its header does not point to `.eh_frame`")
    if _OMITTED in (count_encoding, table_encoding):
        return None
    start = _HEADER.size + _COUNT.size
    count = _COUNT.unpack_from(data, _HEADER.size)[0] if len(data) >= start else 1
    if (count_encoding, table_encoding) != (_UDATA4, _DATAREL_SDATA4) or start + 8 * count > len(data):
        raise _Damaged("its header does not describe its table")
    starts, addresses = np.frombuffer(data, "<i4", 2 * count, start).astype(np.int64).reshape(-1, 2).T
    return image.wrap(starts + base), image.wrap(addresses + base)


def _search_all(
    image: Image, starts: Column, addresses: Column, fdes: list[LinkedFde]
) -> Iterator[tuple[str, int]]:
    """Gives the kind of finding and the address, for each function whose FDE the search misses."""
    function, length, address = np.array([fde[:3] for fde in fdes], np.int64).reshape(-1, 3).T
    if (np.diff(starts) < 0).any():
        raise _Damaged("its table is not sorted")
    listed = find_sorted(address, addresses)
    is_wrong = (listed < 0) | (np.append(function, 0)[listed] != starts)
    if is_wrong.any():
        raise _Damaged(
            f"the entry for {hex_address(starts[is_wrong][0])} does not point to that function's FDE"
        )
    ends = np.append(starts + length[listed], 0)
    is_missed = np.zeros(len(function), bool)
    for probe in (function, function + length - 1):
        # The search takes the last entry at or below an address, so of two at one address, the second.
        entry = np.searchsorted(starts, probe, "right") - 1
        is_missed |= (entry < 0) | (probe >= ends[entry])
    is_missed &= (length > 0) & image.sections.flagged(elf.SHF_EXECINSTR)[image.sections.containing(function)]
    empty = set(function[length == 0].tolist())
    for start, size in rows_of(function, length, where=is_missed):
        yield HIDDEN_LEAF if start in empty and not _makes_calls(image.read(start, size)) else KIND, start


def _makes_calls(code: bytes) -> bool:
    words = np.frombuffer(code, "<u4", len(code) // 4).astype(np.int64)
    return bool((op.BL.matches(words) | (op.JIRL.matches(words) & (op.rd(words) != op.ZERO))).any())
