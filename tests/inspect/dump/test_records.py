import re

import pytest

from larch_relax import LarchError, read_relocations
from larch_relax.arch.align import Alignment
from tests.inspect.programs import CLANG, GCC, SAMPLES, drive, sample, save, text
from tests.tools import run

READOBJ_ROW = re.compile(r"^\s+0x(\w+) (R_LARCH_\w+) (.*) 0x(\w+)$", re.MULTILINE)


def assert_agrees_with_llvm(path, bits=64):
    theirs = [
        (int(offset, 16), kind, name.partition("@")[0].replace("<null>", "-"), int(addend, 16))
        for offset, kind, name, addend in READOBJ_ROW.findall(run("llvm-readobj-22", "-r", path).stdout)
    ]
    ours = [
        (row.offset, row.type, row.symbol or "-", row.addend % (1 << bits)) for row in read_relocations(path)
    ]
    assert ours == theirs != []


def test_alignments_are_decoded():
    rows = read_relocations(
        text(".p2align 4; nop; .p2align 4, , 11; .reloc ., R_LARCH_ALIGN, 5; nop; bl f - 8")
    )
    assert [(row.section, row.offset, row.type, row.addend, row.alignment) for row in rows] == [
        (".text", 0, "R_LARCH_ALIGN", 12, Alignment(16)),
        (".text", 16, "R_LARCH_ALIGN", 0xB04, Alignment(16, 11, packed=True)),
        (".text", 28, "R_LARCH_ALIGN", 5, None),
        (".text", 32, "R_LARCH_B26", -8, None),
    ]


@pytest.mark.parametrize("compiler", [GCC, CLANG])
def test_compiled_object(tmp_path, compiler):
    run(*compiler, "-O2", "-g", "-gz", "-c", SAMPLES / "features.c", "-o", tmp_path / "a.o")
    assert_agrees_with_llvm(tmp_path / "a.o")


def test_elf32(tmp_path):
    assert_agrees_with_llvm(save(tmp_path / "a.o", sample("la32.s", abi="ilp32d")), bits=32)


@pytest.mark.parametrize("flags", ["rc", "rcT"])
def test_archives(tmp_path, flags):
    members = save(tmp_path / "a.o", sample()), save(tmp_path / "b.o", text("bl elsewhere"))
    run("llvm-ar-22", flags, "lib.a", "a.o", "b.o", cwd=tmp_path)
    rows = read_relocations(tmp_path / "lib.a")
    assert [row[1:] for row in rows] == [row[1:] for member in members for row in read_relocations(member)]
    assert rows[-1].file == f"{tmp_path / 'lib.a'}(b.o)"


def test_linked_files(tmp_path):
    run(*GCC, "-O2", "-fPIC", "-c", SAMPLES / "features.c", "-o", tmp_path / "a.o")
    plain = drive("lld", tmp_path / "plain", "-shared", tmp_path / "a.o", "-Wl,--emit-relocs")
    assert_agrees_with_llvm(plain)
    packed = drive("lld", tmp_path / "packed", "-shared", tmp_path / "a.o", "-Wl,-z,pack-relative-relocs")
    listing = run("llvm-readobj-22", "-r", packed).stdout
    relative = [row for row in read_relocations(packed) if row.type == "R_LARCH_RELATIVE"]
    assert sorted(row.offset for row in relative) == sorted(
        int(at, 16) for at in re.findall(r"0x(\w+) R_LARCH_RELATIVE", listing)
    )
    assert all(row.addend for row in relative)
    assert {".init_array", ".data.rel"} & {row.section for row in relative}


def test_bad_input_raises():
    with pytest.raises(LarchError, match="this is text"):
        read_relocations(b"nop\n")
