"""The hash tables by which a loader finds dynamic symbols."""

import numpy as np

from larch_relax.columns import (
    Column,
    NDArray,
    batch_bounds,
    column,
    flatnonzero,
    running_total,
    steps_from,
    steps_to,
)

_BLOOM_SHIFT = 26
_GNU_BATCH = 1 << 17
_SYSV_BATCH, _MAX_SYSV_NAMES = 1 << 24, 1 << 13
"""In letters, and in names: few enough that one letter of each stays in the processor's cache."""


def _lengths(names: list[bytes]) -> Column:
    return np.fromiter(map(len, names), np.int64, len(names))


def _powers(base: int, count: int) -> NDArray[np.uint32]:
    """From the first on, modulo 2^32."""
    return np.cumprod(np.full(count, base, np.uint32), dtype=np.uint32)


def gnu_hashes(names: list[bytes]) -> Column:
    """h = h * 33 + letter, from 5381, modulo 2^32.

    33 has an inverse there. So each letter of a batch is divided by the power for its place, and then the
    sum of a name is multiplied by the power for its end.
    """
    sizes, hashes = _lengths(names) + 1, np.empty(len(names), np.int64)
    batches = [slice(*bounds) for bounds in batch_bounds(sizes, _GNU_BATCH)]
    longest = max((int(sizes[batch].sum()) for batch in batches), default=0)
    powers, inverses = _powers(33, longest), _powers(pow(33, -1, 1 << 32), longest)
    for batch in batches:
        # The NUL before each name stands for its first value.
        letters, bounds = (
            np.frombuffer(b"\0".join([b"", *names[batch]]), np.uint8),
            running_total(sizes[batch]),
        )
        sums = np.add.reduceat(letters * inverses[: len(letters)], bounds[:-1], dtype=np.uint32)
        hashes[batch] = (sums + 5381 * inverses[bounds[:-1]]) * powers[bounds[1:] - 1]
    return hashes


def sysv_hashes(names: list[bytes]) -> Column:
    """Names of about one length make a matrix, which is hashed a column at a time."""
    lengths, hashes, first = _lengths(names), np.empty(len(names), np.int64), 0
    longest_first, texts = np.argsort(-lengths, kind="stable"), np.array(names, object)
    # NumPy would convert Python's numbers again for each letter.
    digit, fold, folded_bits = (np.array(number, np.uint32) for number in (4, 24, 0xF0))
    while first < len(names):
        width = max(int(lengths[longest_first[first]]), 1)
        rows = longest_first[first:][: min(_SYSV_BATCH // width + 1, _MAX_SYSV_NAMES)]
        letters = texts[rows].astype(f"S{width}").view(np.uint8).reshape(-1, width)
        mixed = np.zeros(len(rows), np.uint32)
        for index, count in enumerate(np.searchsorted(-lengths[rows], -np.arange(width)).tolist()):
            going = mixed[:count]
            going <<= digit
            going += letters[:count, index]
            going ^= going >> fold & folded_bits
        hashes[rows] = mixed & 0x0FFFFFFF
        first += len(rows)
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
    firsts = flatnonzero(steps_from(-1, bucket_of))
    buckets = np.zeros(bucket_count, np.int64)
    buckets[bucket_of[firsts]] = first_symbol + firsts
    chains = hashes & ~1 | (steps_to(bucket_of, -1) != 0)
    header = column([bucket_count, first_symbol, len(bloom), _BLOOM_SHIFT])
    return b"".join(
        part.astype(f"<u{size}").tobytes()
        for part, size in ((header, 4), (bloom, bits // 8), (buckets, 4), (chains, 4))
    )


def sysv_table(hashes: Column) -> bytes:
    """For the symbols behind the null one. A chain leads from a bucket's last symbol to its first."""
    buckets, chains = np.zeros((len(hashes) + 1) | 1, np.int64), np.zeros(len(hashes) + 1, np.int64)
    bucket_of, symbols = np.divmod(
        np.sort(hashes % len(buckets) * len(chains) + np.arange(1, len(chains))), len(chains)
    )
    is_last = steps_to(bucket_of, -1) != 0
    buckets[bucket_of[is_last]] = symbols[is_last]
    chains[symbols[1:]] = np.where(is_last, 0, symbols)[:-1]
    return np.concatenate([[len(buckets), len(chains)], buckets, chains]).astype("<u4").tobytes()
