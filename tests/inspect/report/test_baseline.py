"""--report-baseline: what grew between two builds, and why."""

import json
from pathlib import Path

import pytest

from larch_relax import LarchError
from tests.inspect.report.builds import (
    FIRST_RELEASE,
    SOURCES,
    STORED,
    STORED_OPTIONS,
    TWIN,
    TWINS,
    baseline,
    far_data,
    function,
    link_files,
)
from tests.linker.linking import START, link, obj
from tests.linker.test_islands import CALLER, FAR, bridge, source, spread
from tests.tools import larch


def compare(folder, old, new, *options):
    """Each build has a folder of its own. The causes must add up to what the files say."""
    before = link_files(folder / "old", old)
    after = link_files(folder / "new", new, *baseline(folder, before), *options)
    comparison = after.result.report.comparison
    sizes = [program.section(".text")["sh_size"] for program in (before, after)]
    assert [comparison.code.before, comparison.code.after] == sizes
    assert sum(comparison.code.causes.values()) == sizes[1] - sizes[0]
    return after.result.report


def changes(rows):
    return {Path(row.name).name: {cause: size for cause, size in row.causes.items() if size} for row in rows}


def test_the_same_build_in_another_folder_has_no_changes(tmp_path):
    report = compare(tmp_path, SOURCES, SOURCES)
    assert not any(value for value in report.comparison if isinstance(value, list))
    assert "bytes (0)" in report.summary()


def test_code_that_grew_came_went_and_moved(tmp_path):
    old = {"a.o": START + function("f") + function("gone") + function("moved"), "b.o": ".data\n.word 0"}
    new = {
        "a.o": START + function("f", "nop\nnop\nret"),
        "b.o": function("moved") + function("fresh") + ".data\n.quad 0",
    }
    report = compare(tmp_path, old, new)
    rows = [(row.name, row.before, row.after) for row in report.comparison.by_function]
    assert rows == [("f", 4, 12), ("fresh", None, 4), ("gone", 4, None)]
    assert changes(report.comparison.by_object) == {"b.o": {"code": 8, "data": 4}}
    assert report.comparison.data.change == 4
    assert "Code: 12 -> 20 bytes (+8)" in report.summary()
    grown = json.loads(report.to_json())["baseline"]["by_function"][0]
    assert (grown["name"], grown["change"], grown["causes"]["code"]) == ("f", 8, 8)


def test_static_functions_of_one_name_are_compared_apart(tmp_path):
    old = {"a.o": START + function("f", local=True), "b.o": function("f", local=True)}
    report = compare(tmp_path, old, old | {"b.o": function("f", "nop\nret", local=True)})
    assert [(Path(row.object).name, row.change) for row in report.comparison.by_function] == [("b.o", 4)]


def test_a_target_that_moved_out_of_range(tmp_path):
    code = START + function("f", "la.pcrel $a0, table\nla.pcrel $a0, table\nla.pcrel $a0, f")
    report = compare(
        tmp_path,
        {"a.o": code + ".data\ntable: .word 0"},
        {"a.o": code + far_data(table=8) + ".data\n.word 0"},
    )
    comparison = report.comparison
    assert changes([comparison.code]) == {"code": {"relaxation": 8}}
    assert [row[1:] for row in comparison.lengthened] == [("f", "table", "out of range", 2)]
    assert (comparison.left_long, comparison.saved_by_rule) == (
        [("out of range", 0, 2)],
        [("pair-to-pcaddi", 12, 4)],
    )
    assert "2  out of range: table, from f in a.o" in report.summary()


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("--icf=all", {"g": {"folding": -16, "relaxation": 4, "padding": -8}}),
        ("--drop-padding", {"f": {"padding": -8}, "g": {"padding": -8}}),
    ],
)
def test_an_option_is_not_taken_for_a_change_of_code(option, expected, tmp_path):
    sources = {"a.o": TWINS + "".join(function(name, TWIN, section=f".text.{name}") for name in "fg")}
    comparison = compare(tmp_path, sources, sources, option).comparison
    assert changes(comparison.by_function) == expected
    assert comparison.code.causes["code"] == 0


def test_islands_are_a_cause(tmp_path):
    near = link(source(a=CALLER, mid="ret", z=FAR), options=spread(tmp_path, a=0, mid=1, z=2))
    comparison = bridge(tmp_path, "ret", *baseline(tmp_path, near)).result.report.comparison
    assert changes(comparison.by_output) == {".mid": {"islands": 4}}


def restricted(new, old):
    """Without the keys that were added since."""
    if isinstance(old, dict):
        return {key: restricted(new[key], old[key]) for key in old}
    return [restricted(*pair) for pair in zip(new, old, strict=True)] if isinstance(old, list) else new


def test_the_keys_of_the_first_release_keep_their_values():
    old = json.loads(FIRST_RELEASE.read_text())
    del old["descriptions"]
    assert restricted(json.loads(link(*STORED, options=STORED_OPTIONS).result.report.to_json()), old) == old


def test_a_report_of_the_first_release_is_a_baseline():
    options = [*STORED_OPTIONS, "--report-baseline", FIRST_RELEASE]
    same = link(*STORED, options=options).result.report.comparison
    assert same.by_function == same.by_object == same.by_output == []
    report = link(STORED[0], STORED[1].replace("b 1f", "nop\nb 1f"), options=options).result.report
    assert changes(report.comparison.by_object) == {"<input 2>": {"code": 4, "padding": -4}}
    assert changes(report.comparison.by_function) == {"malloc": {"padding": -4}}
    assert "The baseline has no sizes of functions" in report.summary()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_as_an_editor_saves_it(encoding, tmp_path):
    text = json.dumps(json.loads(FIRST_RELEASE.read_text()), indent=2)
    (tmp_path / "old.json").write_text(text, encoding, newline="\r\n")
    program = link(*STORED, options=[*STORED_OPTIONS, "--report-baseline", tmp_path / "old.json"])
    assert program.result.report.comparison.by_object == []


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:100], "it is not JSON"),
        (lambda text: "<!doctype html>", "it is not JSON"),
        (lambda text: "[" * 100_000, "it is not JSON"),
        (lambda text: "[]", "not the report of a link"),
        (lambda text: '{"version": 1, "files": []}', "'totals' is missing"),
        (lambda text: text.replace('"version":1', '"version":2'), "it has version 2"),
        (
            lambda text: text.replace('"size_after":', '"size_after":"big","was":'),
            "a size or a count, not 'big'",
        ),
        (lambda text: text.replace('"<input 1>"', "null"), "expected a name"),
    ],
)
def test_a_bad_baseline_is_refused_and_nothing_is_written(damage, cause, tmp_path):
    (tmp_path / "old.json").write_text(damage(FIRST_RELEASE.read_text()))
    with pytest.raises(LarchError, match=f"old.json: .*cannot be the baseline: .*{cause}"):
        link(START, options=["--report-baseline", tmp_path / "old.json", "-o", tmp_path / "out"])
    assert not (tmp_path / "out").exists()


def test_the_command_prints_the_summary_and_never_overwrites_the_baseline(tmp_path):
    (tmp_path / "a.o").write_bytes(obj(START + "ret"))
    (tmp_path / "old.json").write_bytes(FIRST_RELEASE.read_bytes())
    command = ["link", tmp_path / "a.o", "-o", tmp_path / "a", "--report-baseline", tmp_path / "old.json"]
    assert "Why the code changed" in larch(*command).stdout
    assert (
        "would overwrite the input" in larch(*command, "--report", tmp_path / "old.json", check=False).stderr
    )
    assert (tmp_path / "old.json").read_bytes() == FIRST_RELEASE.read_bytes()
