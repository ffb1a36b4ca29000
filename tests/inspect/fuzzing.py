"""Damaging ELF files and archives, and putting them through dump, check, settle and image.

For a long run: python -m tests.inspect.fuzzing dump|check|linked|settle|image SECONDS [FILE ...]
Further files are used as seeds. For `linked` they come in pairs: a program, then an object of it.
"""

import random
import struct
import sys
import time
import traceback
import warnings
from functools import cache
from itertools import count
from pathlib import Path

from larch_relax import LarchError, check, check_linked, image, link, read_relocations, settle
from larch_relax.columns import take
from larch_relax.elf.archive_writer import NewMember, write_archive
from larch_relax.elf.reader import ElfFile
from larch_relax.images.options import FORMATS
from larch_relax.inspect.dump.as_json import json_document
from larch_relax.inspect.dump.as_text import text_document
from larch_relax.inspect.dump.groups import open_listings
from larch_relax.inspect.dump.listing import Options
from tests.inspect.programs import linked_sample, sample

EDGES = [0, 1, 2, 3, 4, 8, 12, 28, 66, 71, 72, 100, 102, 107, 110, 0xB04, 0xFF00, 0xFFF1, 0xFFF2, 0xFFFF]
EDGES += [(1 << bits) - less for bits in (7, 8, 20, 31, 32, 40, 47, 63, 64) for less in (0, 1, 4)]


@cache
def objects():
    narrow = sample("la32.s", abi="ilp32d", debug=True)
    archive = write_archive(
        [NewMember(b"a.o", sample(), [b"_start"]), NewMember(b"a-rather-long-name.o", narrow, [])]
    )
    return [sample(), sample(debug=True), sample(debug=True, compress_debug_sections="zlib"), narrow, archive]


@cache
def links():
    narrow = sample("la32.s", abi="ilp32d")
    wide = [(linked_sample(*options), sample(debug=True)) for options in ((), ("-pie",))]
    return [*wide, (link([narrow], options=["-m", "elf32loongarch"]).image, narrow)]


@cache
def regions(data):
    """Ranges worth damaging. Tables come up more often than their size would make them."""
    if not data.startswith(b"\x7fELF"):
        members = [at - 60 for at in range(len(data)) if data.startswith(b"\x7fELF", at)]
        return [(0, len(data)), (0, 200), *((at, 124) for at in members)]
    file = ElfFile("seed", data)
    table = (file.header.section_offset, len(file.sections.type) * file.layouts.section.size)
    stored = take(file.sections, file.sections.stored & (file.sections.size > 0))
    sections = list(zip(stored.offset.tolist(), stored.size.tolist(), strict=True))
    tables = [span for span, size in zip(sections, stored.entry_size, strict=True) if size > 8]
    return [(0, 64), (64, 400), *[table] * 8, *sections, *tables * 3]


def damage(data, rng):
    damaged = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 3, 8))):
        start, size = rng.choice(regions(data))
        width = rng.choice((1, 2, 4, 4, 8, 8))
        at = start + rng.randrange(size) // width * width
        old = int.from_bytes(damaged[at : at + width], "little")
        other = start + rng.randrange(size) // width * width
        choices = (
            rng.choice(EDGES),
            old + rng.randint(-16, 16),
            old ^ 1 << rng.randrange(8 * width),
            rng.randrange(140),
        )
        new = rng.choice((*choices, int.from_bytes(data[other : other + width], "little")))
        damaged[at : at + width] = struct.pack("<Q", new % (1 << 64))[:width]
    return bytes(damaged[: rng.randrange(len(data))] if rng.random() < 0.02 else damaged)


def fuzz_dump(rng, seeds):
    data = damage(rng.choice([*objects(), *(program for program, _ in links()), *seeds]), rng)
    flags = (rng.random() < 0.6 for _ in range(4))
    options = Options(True, *flags, rng.choice(((), (".text*",))), address=rng.choice((None, None, 4)))
    options = options._replace(demangle=rng.random() < 0.5, source_text=options.source_lines)
    listings = open_listings([objects()[0], data][rng.randrange(2) :], options, [])
    b"".join(rng.choice((text_document, json_document))(listings)).decode()
    read_relocations(data)


def fuzz_image(rng, seeds):
    data = damage(rng.choice([*(program for program, _ in links()), *seeds]), rng)
    image(data, rng.choice(FORMATS), only=rng.choice(((), ".text")), gap_fill=rng.choice((None, 0xFF)))


def fuzz_check(rng, seeds):
    list(
        map(
            str, check(damage(rng.choice([*objects(), *seeds]), rng), peer=rng.choice(("gnu", "lld", "mold")))
        )
    )


def fuzz_linked(rng, seeds):
    program, source = rng.choice([*links(), *zip(seeds[::2], seeds[1::2], strict=True)])
    pair = (damage(program, rng), source) if rng.random() < 0.5 else (program, damage(source, rng))
    list(map(str, check_linked(*pair).findings))


def fuzz_settle(rng, seeds):
    settled = settle(damage(rng.choice([*objects(), *seeds]), rng)).data
    try:
        again = settle(settled)
    except LarchError as failure:
        raise AssertionError("settle refuses its own output") from failure
    assert again.data == settled


TARGETS = {
    "dump": fuzz_dump,
    "check": fuzz_check,
    "linked": fuzz_linked,
    "settle": fuzz_settle,
    "image": fuzz_image,
}


def attempt(target, seed, seeds=()):
    """Says whether the input was accepted. Anything but a clean refusal escapes, warnings too."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            TARGETS[target](random.Random(seed), seeds)
        except LarchError as failure:
            assert all(line.isprintable() for line in str(failure).split("\n"))
            return False
    return True


def main(target, seconds, *paths):
    seeds = [Path(path).read_bytes() for path in paths]
    first, deadline, accepted, seen = time.time_ns(), time.monotonic() + float(seconds), 0, set()
    for seed in count(first):
        started = time.monotonic()
        if started > deadline:
            break
        try:
            accepted += attempt(target, seed, seeds)
        except Exception as failure:  # noqa: BLE001
            place = tuple(traceback.extract_tb(failure.__traceback__)[-1])[:2]
            if place not in seen:
                seen.add(place)
                print(f"seed {seed}:", traceback.format_exc(limit=-3), flush=True)
        if time.monotonic() - started > 3:
            print(f"seed {seed}: slow", flush=True)
    print(f"{target}: {seed - first} inputs, {accepted} accepted, {len(seen)} faults")


if __name__ == "__main__":
    main(*sys.argv[1:])
