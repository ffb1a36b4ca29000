import json
import os
import re
import subprocess

import pytest
from click.testing import CliRunner

from larch_relax import read_relocations
from larch_relax.cli.main import main
from larch_relax.elf.archive_writer import NewMember, write_archive
from tests.inspect.programs import (
    CLANG,
    GCC,
    SAMPLES,
    edited,
    link_with,
    linked_sample,
    parse,
    sample,
    save,
    text,
)
from tests.tools import LARCH_RELAX, run

EXAMPLE = """
.globl f; f: bl g - 8; .p2align 4; .Lloop: la.pcrel $a0, x; .p2align 5, , 8; b .Lloop
.data; x: .dword f + 4"""


@pytest.fixture
def dump(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(data, *options, status=0):
        save(tmp_path / "a.o", data)
        result = CliRunner().invoke(main, ["dump", "a.o", *options], catch_exceptions=False)
        assert result.exit_code == status, result.stderr
        return (
            json.loads(result.stdout)["files"]
            if "--json" in options
            else result.stderr
            if status
            else result.stdout
        )

    return invoke


def test_relocations(dump):
    assert dump(text(EXAMPLE)) == """\
a.o: ELF64 object, lp64d

Relocations in .rela.text
00000000  R_LARCH_B26            g-0x8
00000004  R_LARCH_ALIGN          0xc  # align to 16, no max, 3 NOPs reserved (12 bytes), plain form
00000010  R_LARCH_PCALA_HI20     x
00000010  R_LARCH_RELAX
00000014  R_LARCH_PCALA_LO12     x
00000014  R_LARCH_RELAX
00000018  R_LARCH_ALIGN          .Lla-relax-align0+0x805  # align to 32, max 8 bytes, 7 NOPs reserved (28 bytes), packed form
00000034  R_LARCH_B26            .Lloop

Relocations in .rela.data
00000000  R_LARCH_64             f+0x4
"""  # fmt: skip # noqa: E501


def test_disassembly(dump):
    assert dump(text(EXAMPLE + "; .text; .word -1; .byte 1, 2"), "-d", "-j", ".text", "-t", "b26") == """\
a.o: ELF64 object, lp64d

Disassembly of .text
f:
  00000000  54000000  bl          0
            00000000  R_LARCH_B26            g-0x8
  00000004  03400000  nop x 3  # padding, 12 bytes
.Lloop:
  00000010  1a000004  pcalau12i   $a0, 0
  00000014  02c00084  addi.d      $a0, $a0, 0
  00000018  03400000  nop x 7  # padding, 28 bytes
  00000034  50000000  b           0
            00000034  R_LARCH_B26            .Lloop
  00000038  ffffffff  .word       0xffffffff
  0000003c  00000201  .byte       0x1, 0x2
"""  # fmt: skip


def test_disassembly_of_a_program_names_targets(dump):
    listing = dump(linked_sample(), "-d")
    assert re.search(r"\n  00000001200\w+  \w+  bl  +\d+  # 0x1200\w+ <inline>\n", listing)
    assert "# padding" in listing


def test_mnemonics_and_targets_agree_with_llvm(dump):
    (file,) = dump(linked_sample(), "-d", "--json")
    listing = run("llvm-objdump-22", "-d", "--no-show-raw-insn", "a.o").stdout
    theirs = {
        int(at, 16): rest.split() for at, rest in re.findall(r"^\s*(\w+): +\t(.*)", listing, re.MULTILINE)
    }
    for row in file["instructions"]:
        words = [word for word in theirs[row["offset"]] if not word.startswith("<")]
        assert row["text"].split()[0] == words[0]
        if "target" in row and words[0] != "pcaddi":
            assert row["target"] == row["offset"] + int(words[-1])


@pytest.mark.parametrize(
    "address, first, second",
    [("0", (12, 0), (8, 20)), ("0x9000000000000004", (8, 4), (8, 20)), ("28", (0, 12), (0, 28))],
)
def test_at(dump, address, first, second):
    (file,) = dump(text(EXAMPLE), "--at", address, "--json", "-t", "ALIGN")
    placed = [row["placed"] for row in file["relocations"]]
    assert [(row["kept_bytes"], row["deleted_bytes"]) for row in placed] == [first, second]
    assert placed[0]["address"] == int(address, 0) + 4
    listing = dump(text(EXAMPLE), "--at", address)
    assert f"keeps {first[0] // 4}, deletes {first[1] // 4}" in listing
    assert f".text: 56 bytes become {56 - first[1] - second[1]}" in listing


def test_at_with_nothing_to_show(dump):
    assert "nothing would be deleted" in dump(text("nop"), "--at", "0")
    assert "linked already" in dump(linked_sample(), "--at", "0", status=1)
    assert "which NOPs cannot make" in dump(text(".byte 0; .reloc ., R_LARCH_ALIGN, 4; .word 0"), "--at", "0")


@pytest.mark.parametrize("options", [["--at", "2"], ["--at", "here"], ["--at", "-4"], ["-t", "ALIGNN"]])
def test_wrong_usage(dump, options):
    assert "Invalid value" in dump(text("nop"), *options, status=2)


def test_filters(dump):
    def types(*options):
        return {row["type"] for row in dump(sample(), "--json", *options)[0]["relocations"]}

    assert types("-t", "align,R_LARCH_64") == {"R_LARCH_ALIGN", "R_LARCH_64"}
    assert types("-t", "TLS_IE*") == {"R_LARCH_TLS_IE_PC_HI20", "R_LARCH_TLS_IE_PC_LO12"}
    assert types("-j", ".d*") == types("-j", ".rela.data") == {"R_LARCH_64"}
    assert dump(sample(), "-j", ".nothing").endswith("No relocations.\n")


def test_json_agrees_with_the_api(dump):
    (file,) = dump(sample(debug=True), "--json")
    assert (file["name"], file["bits"], file["type"], file["abi"]) == ("a.o", 64, "REL", "lp64d")
    assert [tuple(row.values())[:5] for row in file["relocations"]] == [
        row[1:6] for row in read_relocations("a.o")
    ]
    align = next(
        row["align"] for row in dump(text(EXAMPLE), "--json")[0]["relocations"][2:] if "align" in row
    )
    assert align == {"boundary": 32, "max_bytes": 8, "reserved_bytes": 28, "form": "packed"}


@pytest.mark.parametrize(
    "data", [sample(), sample("la32.s", abi="ilp32d"), linked_sample("-pie")], ids=["64", "32", "pie"]
)
def test_sections_and_symbols(dump, data):
    (file,), theirs = dump(data, "-S", "-s", "--json"), parse(data)
    assert "relocations" not in file
    assert [(row["name"], row["address"], row["size"]) for row in file["sections"]] == [
        (section.name, section["sh_addr"], section["sh_size"]) for section in theirs.iter_sections()
    ][1:]
    assert [
        (row["value"], row["size"], "STB_" + row["binding"])
        for row in file["symbols"]
        if row["table"] == ".symtab"
    ] == [
        (entry["st_value"], entry["st_size"], entry["st_info"]["bind"])
        for entry in theirs.get_section_by_name(".symtab").iter_symbols()
    ][1:]
    listing = dump(data, "-Ss", "-j", ".data")
    assert re.search(r"PROGBITS +WA +\.data\n", listing)
    assert re.search(r"GLOBAL +DEFAULT +\.data  number\n", listing)
    assert "_start" not in listing


@pytest.mark.parametrize(
    "compiler",
    [
        [*GCC, "-g", "-gz"],
        [*GCC, "-gdwarf-4", "-mno-relax"],
        [*CLANG, "-g", "-gdwarf64", "-ffunction-sections"],
    ],
    ids=["gcc", "dwarf4", "clang"],
)
def test_source_lines_agree_with_llvm(dump, tmp_path, compiler):
    source = tmp_path / "compiled.o"
    run(*compiler, "-O2", "-fPIC", "-c", "features.c", "-o", source, cwd=SAMPLES)
    library = link_with("lld", tmp_path / "a.so", "-shared", "--no-relax", source)

    def lines(path):
        rows = dump(path.read_bytes(), "-dl", "--json", "-j", ".text*")[0]["instructions"]
        return [
            (row["offset"], row.get("source"))
            for row in rows
            if row["text"] != "nop" and not row["text"].startswith("break")
        ]

    ours = lines(library)
    theirs = run(
        "llvm-addr2line-22", "--no-inlines", "-s", "-e", library, *(hex(at) for at, _ in ours)
    ).stdout
    assert [source for _, source in ours] == [
        None if line.endswith((":0", ":?")) else line for line in re.findall(r"^\S+", theirs, re.MULTILINE)
    ]
    assert [source for _, source in lines(source)] == [source for _, source in ours]


def test_source_lines_in_text(dump):
    assert re.search(r"\n# \S*sequences.s:6\n  00000000 ", dump(sample(debug=True), "-dl"))
    assert re.search(r"R_LARCH_PCALA_HI20 +number  \[\S*sequences.s:6\]\n", dump(sample(debug=True), "-l"))
    assert dump(sample(), "-l") == dump(sample())
    start = parse(sample(debug=True)).get_section_by_name(".debug_line")["sh_offset"]
    assert "line table is damaged" in dump(
        edited(sample(debug=True), start + 12, bytes([0xFF] * 30)), "-l", status=1
    )


def test_odd_names_stay_text(dump):
    data = text("bl plain_name; bl PLACEHOLDER").replace(b"PLACEHOLDER", b'\x1b[2J"\\\n\xff\xc3\xa9!')
    assert dump(data).endswith('\\x1b[2J"\\\\n\\xffé!\n')
    assert [row["symbol"] for row in dump(data, "--json")[0]["relocations"]] == [
        "plain_name",
        '\x1b[2J"\\\n\\xffé!',
    ]


def test_malformed_rows_are_shown(dump):
    data = text(".reloc ., R_LARCH_ALIGN, 5; nop; bl f")
    data = edited(data, parse(data).get_section_by_name(".rela.text")["sh_offset"] + 24 + 8, b"\xe8\3")
    assert "# malformed: addend 0x5 is not a power of two less 4" in dump(data)
    assert "unknown type 1000" in dump(data)
    assert "malformed" in dump(data, "--json")[0]["relocations"][0]


def test_a_bad_member_does_not_hide_the_others(dump, tmp_path):
    archive = write_archive(
        [NewMember(b"notes", b"hello", []), NewMember(b"b.o", sample(), []), NewMember(b"c.o", sample(), [])]
    )
    assert "a.o(notes): error: this is text" in dump(archive, status=1)
    assert [file["name"] for file in dump(archive, "--json", status=1)] == ["a.o(b.o)", "a.o(c.o)"]


def test_colour_only_when_asked_or_on_a_terminal(dump):
    assert "\x1b" not in dump(sample(), "-d")
    coloured = dump(sample(), "-d", "--color", "always")
    assert "\x1b[" in coloured
    assert re.sub("\x1b\\[\\d+m", "", coloured) == dump(sample(), "-d")


def test_closed_pipe_is_quiet(tmp_path):
    path = save(tmp_path / "a.o", text(".rept 20000; bl f; .endr"))
    with subprocess.Popen(
        [*LARCH_RELAX, "dump", path], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_full_disk_is_one_line(tmp_path, unbuffered):
    command = [*LARCH_RELAX, "dump", save(tmp_path / "a.o", sample())]
    with open("/dev/full", "wb") as full:
        result = subprocess.run(
            command, stdout=full, stderr=subprocess.PIPE, env=os.environ | {"PYTHONUNBUFFERED": unbuffered}
        )
    assert (result.returncode, result.stderr) == (
        1,
        b"standard output: error: cannot write: No space left on device\n",
    )
