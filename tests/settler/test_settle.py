import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from larch_relax import LarchError, check_linked, link, read_relocations, settle
from tests.inspect.programs import (
    CLANG,
    GCC,
    PEERS,
    SAMPLES,
    drive,
    link_with,
    linked_sample,
    parse,
    sample,
    save,
    section_bytes,
    symbol,
    text,
    with_header,
)
from tests.tools import FIXTURES, qemu, run

NOP = bytes.fromhex("00004003")


def test_worked_example():
    source = """
        .globl f; f: break 1; beqz $a0, .Lend; .p2align 4; .Lend: la.pcrel $a0, x; .size f, . - f
        .data; .word .Lend - f"""
    settled = settle(with_header(text(source), ".text", sh_addralign=4))
    assert settled[1:5] == (
        4,
        1,
        {"R_LARCH_RELAX": 2, "R_LARCH_ADD32": 1, "R_LARCH_SUB32": 1, "R_LARCH_B21": 1, "R_LARCH_ALIGN": 1},
        {"R_LARCH_PCALA_HI20": 1, "R_LARCH_PCALA_LO12": 1},
    )
    assert section_bytes(settled.data, ".text") == section_bytes(text(source, relax=False), ".text")
    assert section_bytes(settled.data, ".data") == bytes([16, 0, 0, 0])
    assert symbol(settled.data, "f")["st_size"] == 24
    assert parse(settled.data).get_section_by_name(".text")["sh_addralign"] == 16
    assert [row.offset for row in read_relocations(settled.data)] == [16, 20]


@pytest.mark.parametrize("section", [".rodata", ".debug_info"])
@pytest.mark.parametrize("kind", ["32_PCREL", "64_PCREL", "64", "ADD64"])
@pytest.mark.parametrize("target", [".text+28", "_start+28"])
def test_an_addend_means_the_same_before_and_after_settling(section, kind, target):
    source = text(f"""
        .globl _start; _start: .rept 4; nop; .endr; .p2align 4; ret
        .section {section}; .reloc ., R_LARCH_{kind}, {target}; .dword 0""")
    direct, settled = (
        link([each], options=["-Ttext=0x10000"]).image for each in (source, settle(source).data)
    )
    assert section_bytes(direct, section) == section_bytes(settled, section)


STATEMENTS = st.one_of(
    st.sampled_from(
        ["break 1", "nop", "beq $a0, $a1, .Lend", "bnez $a0, .Lstart", "bl .Lend", "la.pcrel $a0, x"]
    ),
    st.builds(".p2align {}".format, st.integers(3, 7)),
    st.builds(".p2align {}, , {}".format, st.integers(3, 7), st.integers(4, 40)),
)


@settings(max_examples=60)
@given(
    st.lists(STATEMENTS, max_size=25),
    st.sampled_from(["plain", "packed"]),
    st.sampled_from(["lp64d", "ilp32d"]),
)
def test_gives_what_assembling_without_relaxation_gives(statements, encoding, abi):
    source = f".Lstart: {'; '.join(statements)}; .Lend: ret; .data; .half .Lend - .Lstart"
    settled, direct = (
        settle(text(source, align_encoding=encoding, abi=abi)).data,
        text(source, relax=False, abi=abi),
    )
    for name in (".text", ".data"):
        assert section_bytes(settled, name) == section_bytes(direct, name)
    assert settle(settled)[:4] == (settled, 0, 0, {})


@pytest.mark.parametrize(
    "source, remaining",
    [
        (".globl f; f: .p2align 4; bl f", {"R_LARCH_B26"}),
        (".globl f; .hidden f; f: .p2align 4; bl f", set()),
        (".weak f; .hidden f; f: .p2align 4; bl f", {"R_LARCH_B26"}),
        (".type f, @gnu_indirect_function; f: .p2align 4; bl f", {"R_LARCH_B26"}),
        ("f: .p2align 4; call36 f", set()),
        ('f: .p2align 4; .section .text.g, "ax"; bl f', {"R_LARCH_B26"}),
        ("f: .p2align 4; .data; .reloc ., R_LARCH_ADD32, f; .word 0", {"R_LARCH_ADD32"}),
        ("f: .p2align 4; .data; x: .half f - x", {"R_LARCH_ADD16", "R_LARCH_SUB16"}),
        ("f: .reloc ., R_LARCH_B16, f + 0x100000; beq $a0, $a1, 0", {"R_LARCH_B16"}),
        (
            '.section .rodata.str, "aMS", @progbits, 1; a: .string "x"; b: .string "x";'
            ".data; .reloc ., R_LARCH_ADD8, b; .reloc ., R_LARCH_SUB8, a; .byte 0",
            {"R_LARCH_ADD8", "R_LARCH_SUB8"},
        ),
    ],
)
def test_keeps_what_a_link_can_still_change(source, remaining):
    assert set(settle(text(source)).remaining) == remaining


def test_only_the_addend_of_a_section_symbol_follows_its_byte():
    source = (
        ".globl f; f: .reloc ., R_LARCH_ALIGN, 12; .fill 5, 4, 0x03400000;"
        ".data; .reloc ., R_LARCH_64, .text + 16; .dword 0, f + 16"
    )
    assert [row.addend for row in read_relocations(settle(text(source)).data)] == [4, 16]


def test_padding_behind_an_odd_number_of_bytes():
    source = ".fill 6; .reloc ., R_LARCH_ALIGN, 12; .fill 3, 4, 0x03400000; x: ret"
    settled = settle(text(source)).data
    assert symbol(settled, "x")["st_value"] == 16
    assert section_bytes(settled, ".text")[8:16] == NOP * 2


@pytest.mark.parametrize(
    "source, cause",
    [
        (".reloc ., R_LARCH_ALIGN, 8; nop; nop", "not a power of two"),
        (".reloc ., R_LARCH_ALIGN, 4; ret", "not all NOPs"),
        (".reloc ., R_LARCH_ALIGN, 4; .reloc ., R_LARCH_32, x; nop", "overlap"),
        (".byte 1; .reloc ., R_LARCH_ALIGN, 4; .word 0x03400000", "7 bytes away"),
        (".globl f; f: nop; .word 0x50001000; .p2align 4; ret", "has no relocation"),
        (".rept 30; .reloc ., R_LARCH_ALIGN, 4; ret; .endr", "and 10 more"),
    ],
)
def test_refuses_what_it_cannot_make_right(source, cause):
    with pytest.raises(LarchError, match=cause):
        settle(text(source))


def test_refuses_a_linked_file():
    with pytest.raises(LarchError, match="not a relocatable object"):
        settle(linked_sample())


@pytest.mark.parametrize(
    "name", ["align-max-bytes", "biased-addend", "eh-frame", "label-diff", "section-symbol-addend"]
)
def test_hazards_become_safe_for_every_peer(tmp_path, name):
    settled = save(tmp_path / "a.o", settle(text((FIXTURES / f"hazards/{name}.s").read_text())).data)
    for peer in PEERS:
        qemu(link_with(peer, tmp_path / peer, "--eh-frame-hdr", settled))


@pytest.mark.parametrize(
    "compiler", [[*GCC, "-gz"], [*CLANG, "-gz=zstd", "-ffunction-sections"]], ids=["gcc", "clang"]
)
@pytest.mark.parametrize("name", ["features.c", "copies.cc"])
def test_links_to_the_same_bytes_as_the_original(tmp_path, compiler, name):
    """With relaxation off, lld deletes the same NOPs. That covers groups, DWARF and unwind data."""
    original = tmp_path / "a.o"
    run(*compiler, "-O2", "-g", "-fPIC", '-DNAME="a"', "-DENTRY=first", "-c", SAMPLES / name, "-o", original)
    settled = settle(original)
    assert not {"R_LARCH_ALIGN", "R_LARCH_RELAX", "R_LARCH_B16", "R_LARCH_B21", "R_LARCH_ADD6"} & set(
        settled.remaining
    )
    assert parse(settled.data).get_section_by_name(".debug_info").compressed
    before, after = (
        link_with("lld", tmp_path / "a.so", "-shared", "--no-relax", "-X", path).read_bytes()
        for path in (original, save(tmp_path / "b.o", settled.data))
    )
    assert before == after


@pytest.mark.parametrize("flags", ["rc", "rcT"])
def test_archive_links_and_runs(tmp_path, flags):
    run(*GCC, "-O2", "-fPIC", "-c", SAMPLES / "features.c", SAMPLES / "library.c", cwd=tmp_path)
    run("llvm-ar-22", flags, "lib.a", "features.o", "library.o", cwd=tmp_path)
    expected = qemu(drive("lld", tmp_path / "a", tmp_path / "lib.a")).stdout
    settled = save(tmp_path / "settled.a", settle(tmp_path / "lib.a").data)
    assert settle(settled).data == settled.read_bytes()
    for peer in PEERS:
        program = drive(peer, tmp_path / peer, "-no-pie", settled)
        assert qemu(program).stdout == expected
        assert check_linked(program, settled).findings == []


def test_a_jit_loader_takes_it(tmp_path):
    source = text(
        ".globl f; f: la.pcrel $a0, x; .Lloop: .p2align 4; beqz $a0, .Lloop; ret; .data; x: .dword f"
    )
    for data, loads in ((source, False), (settle(source).data, True)):
        loader = run(
            "llvm-rtdyld-22",
            "-verify",
            "-triple=loongarch64",
            save(tmp_path / "a.o", data),
            check=False,
            cwd=tmp_path,
        )
        assert (loader.returncode == 0) == loads


def test_an_object_with_nothing_to_settle_is_unchanged():
    data = text("bl f", relax=False)
    assert settle(data).data == data


def test_is_a_right_link_of_the_original():
    assert check_linked(link([settle(sample(debug=True)).data]).image, sample(debug=True)).findings == []
