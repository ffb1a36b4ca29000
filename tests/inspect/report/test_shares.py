"""What the report says of each function and object, and of folding, dropped padding and islands."""

import json

import pytest

from larch_relax.inspect.report.paths import short_names
from tests.inspect.report.builds import MANGLED, SOURCES, TWIN, TWINS, function, link_files
from tests.linker.linking import START, link
from tests.linker.test_islands import bridge


def named(report, name):
    return [row for row in report.functions() if row["name"] == name]


@pytest.mark.parametrize("options", [[], ["--no-relax"], ["--drop-padding"], ["--icf=all"]])
def test_functions_and_objects_add_up_to_the_output(options, tmp_path):
    program = link_files(tmp_path, SOURCES, *options)
    document = json.loads(program.result.report.to_json())
    totals = document["totals"]
    for rows in (document["functions"], document["objects"]):
        assert sum(row["size"] + row["gap_bytes"] for row in rows) == program.section(".text")["sh_size"]
        assert sum(row["saved_bytes"] for row in rows) == totals["deleted_bytes"]
        assert sum(row["left_long"] for row in rows) == sum(totals["left_long"].values())
        for key in ("padding_kept", "padding_reserved", "gap_bytes", "sites"):
            assert sum(row[key] for row in rows) == totals[key]
    symbols = program.symbols()
    for row in document["functions"]:
        if row["name"] not in ("_start", "helper"):
            assert (row["address"], row["size"]) == (
                symbols[row["name"]]["st_value"],
                symbols[row["name"]]["st_size"],
            )


def test_a_function_has_all_its_names_and_the_best_known_first(tmp_path):
    report = link_files(tmp_path, SOURCES).result.report
    [malloc] = named(report, "malloc")
    assert malloc["aliases"] == ["__malloc", "__libc_malloc"]
    index = report.functions().index(malloc)
    assert [site.symbol for site in report.sites() if site.function_index == index] == ["free", "first"]


def test_static_functions_of_one_name_stay_apart(tmp_path):
    report = link_files(tmp_path, SOURCES).result.report
    assert [row["saved_bytes"] for row in named(report, "helper")] == [4, 8]
    assert [total.bytes for total in report.totals.by_function if total.name == "helper"] == [12]
    assert "helper in malloc.o" in report.summary()


def test_padding_and_gaps_belong_to_the_function_behind_them():
    first = f"nop\n{START}.type _start, @function\nret\n.p2align 4\n" + function("f")
    report = link(first, ".option norelax\n.p2align 5\n" + function("g")).result.report
    assert [
        (row["name"], row["size"], row["padding_kept"], row["gap_bytes"]) for row in report.functions()
    ] == [
        ("(no function)", 4, 0, 0),
        ("_start", 4, 0, 0),
        ("f", 12, 8, 0),
        ("g", 4, 0, (report.functions()[3]["address"] - report.functions()[2]["address"]) - 4),
    ]
    assert report.functions()[3]["gap_bytes"] > 0


def test_summary_answers_the_common_questions(tmp_path):
    report = link_files(tmp_path, SOURCES, "-o", tmp_path / "vmlinux").result.report
    tables = {
        part.splitlines()[0].split("  ")[-1]: part.splitlines()[1:] for part in report.summary().split("\n\n")
    }
    assert "vmlinux: 118, of which 114 relaxed and 4 left long. Alignments: 2." in report.summary()
    assert tables["By rule"][-1].split()[:2] == ["118", "2"]
    assert tables["Most padding, by object"][0].endswith("  one/pad.o")
    assert tables["Most padding, by function"][0].endswith("  roomy in one/pad.o")
    misses = [int(line.split()[0].replace(",", "")) for line in tables["Nearest misses"]]
    assert misses == sorted(site.out_of_range_by for site in report.sites() if site.reason)
    assert "std::__cxx11::money_get<char" in report.summary()
    assert MANGLED not in report.summary()
    assert MANGLED in link_files(tmp_path, SOURCES, "--no-demangle").result.report.summary()


def test_a_folded_function_is_listed_under_its_own_object():
    sources = [function(name, TWIN, section=f".text.{name}") for name in "fg"]
    program = link(TWINS, *sources, options="--icf=all")
    report = program.result.report
    [f], [g] = named(report, "f"), named(report, "g")
    assert (f["aliases"], f["folded_into"]) == ([], None)
    assert (g["object"], g["size"], g["folded_bytes"]) == ("<input 3>", 0, 16)
    assert (report.functions()[g["folded_into"]], g["address"]) == (f, program.address("g"))
    assert {site.function for site in report.sites()} == {"f"}
    assert report.address_of("<input 3>", ".text.g", 8) == program.address("g") + 4
    assert "--icf folded 1 sections, with 16 bytes of code." in report.summary()


def test_nops_in_front_of_a_folded_function_make_no_function_of_their_own():
    nops = ".reloc ., R_LARCH_ALIGN, 12\n" + "nop\n" * 3
    sources = [
        f'.section .text.{name},"ax"\n{nops}' + function(name, section=f".text.{name}") for name in "fg"
    ]
    report = link(TWINS, *sources, options="--icf=all").result.report
    assert [(row["name"], row["folded_bytes"]) for row in report.functions()] == [
        ("_start", 0),
        ("f", 0),
        ("g", 4),
    ]


def test_dropped_alignments_are_marked():
    report = link(TWINS, function("f", TWIN), function("g"), options="--drop-padding").result.report
    document = json.loads(report.to_json())
    assert [(row["dropped"], row["kept"]) for row in document["alignments"]] == [(True, 0)]
    assert document["totals"]["alignments_dropped"] == 1
    assert "align to 16: dropped all of 12 bytes" in report.summary()


def test_islands_are_counted_in_their_section_and_are_no_gap(tmp_path):
    report = bridge(tmp_path, "ret").result.report
    assert [output.island_bytes for output in report.outputs] == [0, 4, 0]
    assert sum(row["gap_bytes"] for row in report.objects()) == 0


def test_objects_keep_only_the_folders_that_tell_them_apart():
    names = {
        "/usr/lib (old)/libc.a(sub/malloc.o)": "libc.a(sub/malloc.o)",
        "linux/fs/inode.o": "fs/inode.o",
        "linux/fs/ext4/inode.o": "ext4/inode.o",
        "inode.o": "inode.o",
        "a (copy)/b\x1b.o": "b\\x1b.o",
    }
    assert short_names(names) == names
