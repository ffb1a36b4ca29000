"""What `dump -d` says about linked files, data and sources, and the joining of small objects."""

import json
import os
import re
from collections import Counter
from pathlib import Path

import pytest
from click.testing import CliRunner

from larch_relax import link
from larch_relax.cli.main import main
from larch_relax.elf.archive_writer import NewMember, write_archive
from larch_relax.inspect.dump.groups import open_listings
from larch_relax.inspect.dump.listing import Options
from tests.inspect.programs import (
    CLANG,
    GCC,
    LINKERS,
    drive,
    edited,
    linked_sample,
    parse,
    sample,
    save,
    text,
    with_header,
)
from tests.tools import TRIPLE, run

CXX = """#include <cstdio>
namespace space { int table[9] = {1}; [[gnu::noinline]] int get(int n) { return table[3] + n; } }
int main(int count, char **) { puts("hello"); fputs("bye", stderr); return space::get(count); }
"""


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dump(*arguments, status=0):
    result = CliRunner().invoke(main, ["dump", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return json.loads(result.stdout)["files"] if "--json" in arguments else result.stdout


def comments(source, abi="lp64d"):
    data = ".data; .space 0x900; near: .word 1, 2; .size near, 8; .word 3; "
    data += ".bss; zeroed: .space 4; .set UART, 0x1fe001e0"
    options = [
        "--no-relax",
        "-Ttext=0x1c000000",
        "-Tdata=0x7000" if abi == "lp64d" else "-Tdata=0x90007000",
        "-e0",
    ]
    link([text(f"{source}; {data}", abi=abi)], options=options, output="a")
    return re.findall(r"  # (0x.*)", dump("-d", "a"))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            "la.pcrel $a0, near; ld.w $a1, $a0, 4; ldptr.w $a1, $a0, 8",
            ["0x7900 <near>", "0x7904 <near+0x4>", "0x7908 <.data+0x908>"],
        ),
        ("la.pcrel $a0, $t0, zeroed", ["0x790c <zeroed>"]),
        ("la.abs $a0, near", ["0x7900 <near>"]),
        ("li.w $a0, UART; st.b $a1, $a0, 1", ["0x1fe001e0 <UART>", "0x1fe001e1"]),
        ("li.d $a0, 0x123456789abcdef0; li.w $a1, 5", ["0x123456789abcdef0"]),
        ("f: call36 f", ["0x1c000000 <f>"]),
        (".globl near; la.got $a0, near", ["<near@got>"]),
    ],
)
def test_addresses_are_named(source, expected):
    found = comments(source)
    assert len(found) == len(expected) and all(map(str.endswith, found, expected)), found


def test_addresses_of_la32_wrap():
    assert comments("la.pcrel $a0, near; la.abs $a1, near", abi="ilp32s") == ["0x90007900 <near>"] * 2


@pytest.mark.parametrize(
    ("between", "is_known"),
    [
        ("add.d $a1, $a0, $a0; st.d $a0, $sp, 0; fld.d $fa4, $sp, 0; beqz $a0, .+64", True),
        ("move $a0, $a1", False),
        ("ld.d $a0, $sp, 0", False),
        ("rdtimel.w $zero, $a0", False),
        ("bl .+64", False),
        ("syscall 0", False),
        ("entry:", False),
        ("1: addi.d $a1, $a1, 1; bnez $a1, 1b", False),
    ],
)
def test_a_pair_is_followed_only_while_its_register_is_sure(between, is_known):
    found = comments(f"pcalau12i $a0, %pc_hi20(near); {between}; ld.w $a2, $a0, %pc_lo12(near)")
    assert ("0x7900 <near>" in found) == is_known


def test_addresses_in_glibc_agree_with_the_relocations_that_gnu_ld_keeps():
    Path("a.c").write_text('#include <stdio.h>\nint main(int n) { return printf("%d", n); }')
    run(*GCC, "-O2", "-mcmodel=medium", "-static", "-Wl,-q,--no-relax", "a.c", "-o", "a")
    [file] = dump("-dsr", "--json", "-j", ".text", "-j", ".rodata", "-j", ".data", "-j", ".bss", "a")
    values = {row["offset"]: row.get("value") for row in file["instructions"]}
    symbols = {row["name"]: row["value"] for row in file["symbols"]}
    counts = Counter(row["name"] for row in file["symbols"] if row["type"] != "IFUNC")
    pairs = [
        (values[row["offset"] + 4 * ("CALL36" in row["type"])], symbols[row["symbol"]] + row["addend"])
        for row in file["relocations"]
        if row["type"] in ("R_LARCH_PCALA_LO12", "R_LARCH_CALL36") and counts[row["symbol"]] == 1
    ]
    shown = [pair for pair in pairs if pair[0] is not None]
    assert len(shown) > 0.9 * len(pairs) > 100
    assert [(ours, right) for ours, right in shown if ours != right] == []


@pytest.mark.parametrize("linker", LINKERS)
def test_calls_through_the_plt_and_cxx_names(linker, tmp_path):
    Path("a.cc").write_text(CXX)
    run(f"{TRIPLE}-g++", "-O2", "-c", "a.cc")
    listing = dump("-d", drive(linker, tmp_path / "a", "a.o"))
    for part in ("<puts@plt>", "\nputs@plt:\n", "<stderr@got>", "<space::table+0xc>", "\nspace::get(int):\n"):
        assert part in listing
    assert "<puts@plt>" in dump("-d", "-j", ".text", "a")
    assert "_ZN5space3getEi:" in dump("-d", "--no-demangle", "a")
    assert "space::get(int)" in dump("-sC", "a")
    assert "space::" not in dump("-s", "a") + str(dump("-ds", "--json", "a"))


def test_a_name_that_nests_without_end_stays_mangled():
    name = f"_Z1f{'P' * 200_000}i"
    assert name in dump("-d", save(Path("a.o"), text(f"{name}: nop")))


def test_data():
    source = '.data; a: .ascii "Hi\\n"; b: .fill 14, 1, 0x41; .space 63; c: .space 4; d:'
    source += '; .bss; e: .space 9; .ident "me"'
    save(Path("a.o"), text(source))
    assert dump("-d", "a.o").splitlines()[2:] == [
        "Contents of .data",
        "a:",
        "  00000000  48 69 0a                                         Hi.",
        "b:",
        "  00000003  41 41 41 41 41 41 41 41 41 41 41 41 41           AAAAAAAAAAAAA",
        "  00000010  41 00 00 00 00 00 00 00 00 00 00 00 00 00 00 00  A...............",
        "  00000020  00 x 48  # zeros",
        "c:",
        "  00000050  00 00 00 00                                      ....",
        "d:",
    ]
    assert ".me." in dump("-d", "-j", ".comment", "a.o")


def test_long_data_is_whole_and_each_label_stands_once():
    save(Path("a.o"), text(".data; .macro m; v\\@: .fill 3, 4, \\@; .endm; .rept 20000; m; .endr; .space 99"))
    rows = dump("-d", "--json", "a.o")[0]["data"]
    shown = b"".join(bytes.fromhex(row.get("bytes", "00" * row["size"])) for row in rows)
    assert shown == parse(Path("a.o").read_bytes()).get_section_by_name(".data").data()
    labels = re.findall(r"^v(\d+):\n  (\w+)", dump("-d", "a.o"), re.MULTILINE)
    assert [(int(number), int(at, 16)) for number, at in labels] == [(n, 12 * n) for n in range(20000)]


@pytest.mark.parametrize(
    "compiler", [[*GCC, "-g"], [*GCC, "-gdwarf-4"], [*CLANG, "-gdwarf-4"]], ids=["5", "4", "clang"]
)
def test_source_is_found_where_it_was_compiled(compiler):
    Path("built/src").mkdir(parents=True)
    Path("built/src/a.c").write_bytes(b"\xef\xbb\xbfint f(int n) {\r\n\treturn n; /* \x1b\xff */\r\n}\r\n")
    run(*compiler, "-c", "src/a.c", "-o", "../a.o", cwd="built")
    link(["a.o"], options=["-ef"], output="a")
    for name in ("a.o", "a"):
        listing = dump("--source", name)
        assert "# src/a.c:1: int f(int n) {\n" in listing
        assert "# src/a.c:2: return n; /* \\x1b\\xff */\n" in listing
    assert dump("--source", "--json", "a")[0]["instructions"][0]["source_text"] == "int f(int n) {"
    os.rename("built", "moved")
    assert "src/a.c cannot be read" in dump("--source", "a")
    assert dump("--source", "-I", "moved", "a") == dump("--source", "-I", "moved/src", "a") == listing


def test_source_says_what_is_lacking():
    assert "compile with -g" in dump("--source", save(Path("a.o"), sample()))
    assert "/dev/zero cannot be read" in dump(
        "--source", save(Path("a.o"), text('.file 1 "/dev/zero"; .loc 1 1; nop'))
    )


def assorted_files():
    plain = sample()
    symbols = parse(plain).get_section_by_name(".symtab")
    good = [
        plain,
        text(""),
        sample(debug=True),
        text(".set k, -1; .comm c, 4; b .+8; .data; .byte 1"),
        text(".p2align 4; nop"),
    ]
    unusual = [sample("la32.s", abi="ilp32d"), linked_sample("-pie"), text(".bss; .space 1 << 33")]
    # Each of these would be right if it were about the next file's tables.
    damaged = [
        edited(
            plain,
            symbols["sh_offset"] + 24,
            (parse(plain).get_section_by_name(".strtab")["sh_size"]).to_bytes(4, "little"),
        ),
        edited(plain, symbols["sh_offset"] + 30, bytes([parse(plain).num_sections() + 1])),
        with_header(plain, ".symtab", sh_link=parse(plain).num_sections() + symbols["sh_link"]),
        with_header(plain, ".text", sh_size=len(plain)),
        edited(plain, 60, bytes(2)),
    ]
    return [*good, *unusual, *good, *(file for bad in damaged for file in (bad, plain)), *good]


@pytest.mark.parametrize("options", ["", "-Ssr", "-d", "-ds -j .data", "-t ALIGN --at 0x1004", "-dl"])
def test_many_files_give_what_each_gives_alone(options):
    names = [str(save(Path(f"{number}.o"), data)) for number, data in enumerate(assorted_files())]

    def invoke(*arguments):
        return CliRunner().invoke(main, ["dump", *options.split(), *arguments], catch_exceptions=False)

    together, alone = invoke(*names), [invoke(name) for name in names]
    assert together.stdout == "\n".join(result.stdout for result in alone if result.stdout)
    assert together.stderr == "".join(result.stderr for result in alone)
    assert together.stderr.count("error") >= 4
    entries = [entry for name in names for entry in json.loads(invoke("--json", name).stdout)["files"]]
    assert json.loads(invoke("--json", *names).stdout)["files"] == entries


def test_members_of_an_archive_share_a_listing():
    archive = write_archive([NewMember(b"%d.o" % n, (sample(), text(""))[n % 2], []) for n in range(50)])
    assert [len(listing.members.files) for listing in open_listings([archive], Options(), [])] == [50]
