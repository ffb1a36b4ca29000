"""What only large inputs reach: indexes and batches. Each is held against the plain rule."""

import random
from fnmatch import fnmatchcase

import numpy as np
import pytest
from elftools.elf.hash import ELFHashTable, GNUHashTable

from larch_relax.columns import rows_of
from larch_relax.elf import constants as elf
from larch_relax.elf.archive_writer import NewMember, write_archive
from larch_relax.elf.layouts import layouts_for
from larch_relax.elf.writer import FileHeader, Section, write_elf
from larch_relax.linker import parallel
from larch_relax.linker.globs import NameIndex
from larch_relax.linker.input import extraction, sections, symbols
from larch_relax.linker.synthetic import hashes
from larch_relax.strings import Strings
from tests.linker.linking import START, failure, link, obj


def words(rng, pieces, count, longest):
    return [b"".join(rng.choices(pieces, k=rng.randrange(longest))) for _ in range(count)]


def test_the_index_of_names_agrees_with_fnmatch():
    rng = random.Random(1)
    names = words(rng, [b"a", b"b", b".", b"]", b"\xe9", b"abababab"], 3000, 8)
    index = NameIndex(Strings.of(names))
    for glob in words(
        rng,
        [b"a", b"b", b".", b"\xe9", b"abababab", b"abababab", b"*", b"*", b"?", b"[ab]", b"[!a]", b"]", b"["],
        600,
        6,
    ):
        expected = [row for row, name in enumerate(names) if fnmatchcase(name, glob)]
        assert sorted(index.matching(glob)) == expected, glob


def test_hashes_do_not_depend_on_the_batches(monkeypatch):
    monkeypatch.setattr(hashes, "_GNU_BATCH", 50)
    monkeypatch.setattr(hashes, "_SYSV_BATCH", 200)
    names = words(random.Random(2), [b"a", b"_Z", b"9", b"~"], 200, 70)
    assert hashes.gnu_hashes(names).tolist() == [GNUHashTable.gnu_hash(name) for name in names]
    assert hashes.sysv_hashes(names).tolist() == [ELFHashTable.elf_hash(name) for name in names]


def test_rows_of_a_long_table():
    numbers = np.arange(20_000)
    assert list(rows_of(numbers, -numbers)) == [(number, -number) for number in range(20_000)]


@pytest.mark.parametrize("options", ["--eh-frame-hdr", "-r", "-shared -z unique-symbol --emit-relocs"])
def test_symbols_and_unwind_records_are_read_alike_in_batches(monkeypatch, options):
    piece = ".cfi_startproc\n{0}: call36 local0\n.cfi_endproc\n.globl {1}\n{1}: ret\n"
    sources = [
        "".join(piece.format(f"local{n}", f"f{count}_{n}") for n in range(count)) for count in (1, 50, 2, 9)
    ]
    whole = link(START, *sources, options=options).image
    monkeypatch.setattr(parallel, "ROWS_AT_ONCE", 3)
    monkeypatch.setattr(symbols, "_TABLE_BYTES_AT_ONCE", 40)
    monkeypatch.setattr(sections, "_HEADERS_AT_ONCE", 10)
    assert link(START, *sources, options=options).image == whole


def names_that_share_a_string(kind, count):
    layouts, name = layouts_for(64), b"a" * 50_000
    binding, repeats = int(kind == "globals") * elf.STB_WEAK, 1 if kind == "sections" else count
    table = layouts.symbol.pack() + layouts.symbol.pack(st_name=1, st_shndx=3, st_info=binding << 4) * repeats
    parts = [
        Section(b".symtab", elf.SHT_SYMTAB, table, link=2, info=1 if binding else 1 + repeats),
        Section(b".strtab", elf.SHT_STRTAB, b"\0" + name + b"\0"),
        *[Section(name, elf.SHT_PROGBITS, b"x", elf.SHF_ALLOC)] * (count if kind == "sections" else 1),
    ]
    return b"".join(write_elf(layouts, FileHeader(flags=0x43), parts))


@pytest.mark.parametrize("kind", ["sections", "globals", "locals"])
def test_names_may_share_a_long_string_only_so_often(kind):
    assert link(START + "ret", names_that_share_a_string(kind, 300), verify=False).section("a" * 50_000)
    refusal = failure(START, names_that_share_a_string(kind, 3000), verify=False)
    assert "too many names share its bytes" in refusal


def test_relocations_are_read_alike_in_batches(monkeypatch):
    piece = '.section .text.{0}, "ax"\nf{0}: call36 f{1}\nla.pcrel $a0, f{1}\n.data\n.dword f{0}\n'
    source = ".globl _start\n_start: ret\n" + "".join(piece.format(n, n // 2) for n in range(20))
    whole = link(source).image
    monkeypatch.setattr(parallel, "ROWS_AT_ONCE", 9)
    assert link(source).image == whole


@pytest.mark.parametrize("seed", range(3))
def test_a_group_gives_its_members_in_the_order_of_full_sweeps(tmp_path, monkeypatch, seed):
    rng, paths = random.Random(seed), [tmp_path / f"{number}.a" for number in range(12)]
    members = {path: [] for path in paths}
    for number in range(60):
        calls = f"bl f{(number + 1) % 60}\nbl f{rng.randrange(min(number + 4, 60))}"
        for path in rng.sample(paths, 2):
            data = obj(f".globl f{number}\nf{number}: {calls}\nli.w $a0, {path.stem}")
            members[path].append(NewMember(b"%d.o" % number, data, [b"f%d" % number]))
    for path, own in members.items():
        path.write_bytes(write_archive(own))
    options = ["--start-group", *paths, "--end-group"]
    monkeypatch.setattr(extraction, "_FULL_SWEEPS", 0)
    indexed = link(".globl _start\n_start: bl f0", options=options, verify=False).image
    monkeypatch.setattr(extraction, "_FULL_SWEEPS", 100)
    assert link(".globl _start\n_start: bl f0", options=options, verify=False).image == indexed
