"""Whether a loader finds every exported symbol through `.hash` and through `.gnu.hash`."""

from collections.abc import Callable, Iterator

import numpy as np

from larch_relax.columns import Column, Mask, column, starts_of
from larch_relax.elf import constants as elf
from larch_relax.elf.tables import as_text
from larch_relax.inspect.linked.image import Image
from larch_relax.objects.findings import Finding

KIND = "bad-hash"
_GNU_HEADER_SIZE = 16


class _Damaged(Exception):
    pass


def sysv_hashes(names: list[bytes]) -> Column:
    def step(hashes: Column, letters: Column) -> Column:
        hashes = (hashes << 4) + letters
        return (hashes ^ hashes >> 24 & 0xF0) & 0x0FFFFFFF

    return _fold(names, 0, step)


def gnu_hashes(names: list[bytes]) -> Column:
    return _fold(names, 5381, lambda hashes, letters: (hashes * 33 + letters) & 0xFFFFFFFF)


def _fold(names: list[bytes], seed: int, step: Callable[[Column, Column], Column]) -> Column:
    """Takes the first letter of all names at once, then the second of those that have one, and so on."""
    lengths, text = column(list(map(len, names))), np.frombuffer(b"".join(names), np.uint8)
    order = np.argsort(-lengths, kind="stable")
    starts, hashes = starts_of(lengths)[order], np.full(len(names), seed)
    counts = np.searchsorted(-lengths[order], -np.arange(lengths.max(initial=0)))
    for offset, count in enumerate(counts.tolist()):
        hashes[:count] = step(hashes[:count], text[starts[:count] + offset].astype(np.int64))
    return hashes[np.argsort(order)]


def canonical_plt_entries(image: Image) -> Mask:
    """The undefined dynamic symbols whose value all modules are to use as the function's address.

    GNU ld gives a value to others too, and keeps those out of `.gnu.hash`.
    """
    symbols, table = (
        image.file.dynamic_symbols,
        image.file.stored_bytes(image.file.find_section(elf.SHT_GNU_HASH)),
    )
    first_hashed = int.from_bytes(table[4:8], "little")
    if len(table) == _GNU_HEADER_SIZE + image.word_size + 4:
        # One word of the Bloom filter and one bucket, but no chains.
        first_hashed = len(symbols)
    is_canonical: Mask = (
        (symbols.section == 0) & (symbols.value != 0) & (np.arange(len(symbols)) >= first_hashed)
    )
    return is_canonical


def hash_findings(image: Image) -> Iterator[Finding]:
    symbols = image.file.dynamic_symbols
    is_exported = (symbols.binding != elf.STB_LOCAL) & ((symbols.section != 0) | canonical_plt_entries(image))
    names = symbols.names()
    for kind, look_up in ((elf.SHT_HASH, _found_by_sysv), (elf.SHT_GNU_HASH, _found_by_gnu)):
        if (index := image.file.find_section(kind)) and is_exported.any():
            data = image.file.stored_bytes(index)
            words = np.frombuffer(data, "<u4", len(data) // 4).astype(np.int64)
            try:
                missed = np.flatnonzero(is_exported & ~look_up(words, names, image.word_size))
            except _Damaged as cause:
                yield image.finding(KIND, index, str(cause))
                continue
            if len(missed):
                others = f" and {len(missed) - 1} more" if len(missed) > 1 else ""
                yield image.finding(
                    KIND, index, f"a loader will not find {as_text(names[missed[0]])}{others}"
                )
    if is_exported.any() and not {"DT_HASH", "DT_GNU_HASH"} & image.tags.keys():
        yield image.finding(KIND, 0, "it exports symbols, but has no hash table")


def _found_by_sysv(words: Column, names: list[bytes], word_size: int) -> Mask:
    if len(words) < 2 or len(words) < 2 + words[0] + words[1] or not words[0]:
        raise _Damaged("its header does not match its size")
    bucket_count, chain_count = words[:2].tolist()
    if chain_count != len(names):
        raise _Damaged(f"it is for {chain_count} symbols, but there are {len(names)}")
    buckets, chains = words[2 : 2 + bucket_count].tolist(), words[2 + bucket_count :].tolist()
    bucket_of = [-1] * len(names)
    for bucket, symbol in enumerate(buckets):
        while symbol:
            if symbol >= len(names) or bucket_of[symbol] >= 0:
                raise _Damaged("a chain leaves the table, or runs into itself or another")
            bucket_of[symbol], symbol = bucket, chains[symbol]
    found: Mask = column(bucket_of) == sysv_hashes(names) % bucket_count
    return found


def _found_by_gnu(words: Column, names: list[bytes], word_size: int) -> Mask:
    bucket_count, first, bloom_count, shift = np.append(words[:4], [0] * 4)[:4].tolist()
    bloom_end = 4 + bloom_count * word_size // 4
    bloom, buckets, chains = np.split(words, [4, bloom_end, bloom_end + bucket_count])[1:]
    if not bucket_count or len(buckets) < bucket_count or bloom_count.bit_count() != 1 or shift >= 32:
        raise _Damaged("its header does not match its size")
    found = np.zeros(len(names), bool)
    if not buckets.any():
        return found
    chains = chains[: max(len(names) - first, 0)]
    ends = first + np.flatnonzero(chains & 1)
    if (buckets[buckets > 0] < first).any() or not len(ends) or buckets.max() > ends[-1]:
        raise _Damaged("a chain leaves the table")
    symbols = first + np.arange(len(chains))
    hashes, bits = gnu_hashes(names[first : first + len(chains)]), 8 * word_size
    start = buckets[hashes % bucket_count]
    passes = (start > 0) & (start <= symbols) & (symbols <= ends[np.searchsorted(ends, start)])
    for bit in (hashes % bits, (hashes >> shift) % bits):
        bit = bit + hashes // bits % bloom_count * bits
        passes &= bloom[bit >> 5] >> (bit & 31) & 1 > 0
    found[symbols] = passes & (chains | 1 == hashes | 1)
    return found
