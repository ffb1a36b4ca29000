"""The hash tables by which a loader finds dynamic symbols."""

import numpy as np

from larch_relax.columns import Column, column, running_total, spans

_BLOOM_SHIFT = 26


def _letters(names: list[bytes]) -> tuple[Column, Column]:
    return column(np.frombuffer(b"".join(names), np.uint8)), column([len(name) for name in names])


def gnu_hashes(names: list[bytes]) -> Column:
    """h = h * 33 + letter, from 5381, as a sum of powers. Only the low 32 bits count, so it may wrap."""
    letters, lengths = _letters(names)
    powers = np.cumprod(np.concatenate([[1], np.full(lengths.max(initial=0), 33)]))
    sums = running_total(letters * powers[-spans(1 - lengths, lengths)])[running_total(lengths)]
    hashes: Column = (5381 * powers[lengths] + np.diff(sums)) & 0xFFFFFFFF
    return hashes


def sysv_hashes(names: list[bytes]) -> Column:
    letters, lengths = _letters(names)
    longest_first = np.argsort(-lengths, kind="stable")
    starts = running_total(lengths)[longest_first]
    still_going = np.searchsorted(-lengths[longest_first], -np.arange(lengths.max(initial=0)))
    ordered = np.zeros(len(names), np.int64)
    for index, count in enumerate(still_going.tolist()):
        mixed = (ordered[:count] << 4) + letters[starts[:count] + index]
        ordered[:count] = (mixed ^ (mixed >> 24 & 0xF0)) & 0x0FFFFFFF
    hashes = np.empty_like(ordered)
    hashes[longest_first] = ordered
    return hashes


def gnu_bucket_count(symbol_count: int) -> int:
    return symbol_count // 4 | 1


def gnu_table(hashes: Column, first_symbol: int, bits: int) -> bytes:
    """The hashes are those of the symbols from `first_symbol` on, which are sorted by bucket."""
    bucket_count = gnu_bucket_count(len(hashes))
    bloom = np.zeros(1 << (12 * len(hashes) // bits).bit_length(), np.int64)
    np.bitwise_or.at(
        bloom, hashes // bits % len(bloom), 1 << hashes % bits | 1 << (hashes >> _BLOOM_SHIFT) % bits
    )
    bucket_of = hashes % bucket_count
    firsts = np.flatnonzero(np.diff(bucket_of, prepend=-1))
    buckets = np.zeros(bucket_count, np.int64)
    buckets[bucket_of[firsts]] = first_symbol + firsts
    chains = hashes & ~1 | (np.diff(bucket_of, append=-1) != 0)
    header = column([bucket_count, first_symbol, len(bloom), _BLOOM_SHIFT])
    return b"".join(
        part.astype(f"<u{size}").tobytes()
        for part, size in ((header, 4), (bloom, bits // 8), (buckets, 4), (chains, 4))
    )


def sysv_table(names: list[bytes]) -> bytes:
    """`names` start with that of the null symbol."""
    buckets, chains = [0] * (len(names) | 1), [0] * len(names)
    for symbol, bucket in enumerate((sysv_hashes(names[1:]) % len(buckets)).tolist(), start=1):
        chains[symbol], buckets[bucket] = buckets[bucket], symbol
    return np.array([len(buckets), len(chains), *buckets, *chains], "<u4").tobytes()
