"""What `.symver` and version scripts export, held against GNU ld."""

import pytest

from tests.linker.linking import START, failure, link, obj
from tests.tools import TRIPLE, run

TWO = ".globl f, g\nf: ret\ng: ret\n"
BOTH = "V1 { global: f; local: *; }; V2 { global: f; } V1;"
CASES = {
    "old only": (TWO + ".symver f, f@V1", "V1 { global: f; local: *; };"),
    "old, script silent": (TWO + ".symver f, f@V1", "V1 { };"),
    "old under another name": (TWO + ".symver g, f@V1", "V1 { global: f; };"),
    "old beside an unlisted one": (TWO + ".symver g, f@V1", "V1 { };"),
    "old and new": (TWO + ".symver f, f@V1\n.symver g, f@@V2", BOTH),
    "new beside a listed one": (TWO + ".symver g, f@@V2", "V1 { global: f; }; V2 { } V1;"),
    "two old": (TWO + ".symver f, h@V1\n.symver g, h@V2", "V1 { }; V2 { } V1;"),
    "renamed": (TWO + ".symver f, f@@@V1", "V1 { };"),
    "hidden by its version": (TWO + ".symver f, h@V1", "V1 { local: h; };"),
    "hidden by its version's star": (TWO + ".symver f, h@@V1", "V1 { global: g; local: *; };"),
    "not hidden by another": (TWO + ".symver f, h@V2", "V1 { local: *; }; V2 { } V1;"),
    "weak": (".weak f\nf: ret\n.symver f, f@V1", "V1 { global: f; };"),
    "escaped glob": (".globl get_size, other\nget_size: other: ret", "V1 { global: get\\_*; local: *; };"),
    "escaped name": (TWO, "V1 { global: \\f; local: *; };"),
    "escaped star": ('.globl "a*", ab\n"a*": ab: ret', "V1 { global: a\\*; local: *; };"),
    "anonymous": (TWO, "{ global: f; local: *; };"),
}


def exports(path):
    lines = run(f"{TRIPLE}-nm", "-D", "--defined-only", "--with-symbol-versions", path).stdout.splitlines()
    return sorted(line.split(maxsplit=1)[1] for line in lines)


def our_exports(folder, source, versions):
    (folder / "versions").write_bytes(versions)
    linked = link(source, options=["-shared", "--version-script", folder / "versions"], verify=False)
    (folder / "ours.so").write_bytes(linked.image)
    return exports(folder / "ours.so")


@pytest.mark.parametrize("through_r", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_exports_are_gnus(case, through_r, tmp_path):
    source, versions = CASES[case]
    ours = our_exports(tmp_path, link(source, options="-r").image if through_r else source, versions.encode())
    (tmp_path / "a.o").write_bytes(obj(source))
    run(f"{TRIPLE}-ld", "-shared", "--version-script", "versions", "a.o", "-o", "gnu.so", cwd=tmp_path)
    assert ours == exports(tmp_path / "gnu.so")


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_comment_ends_with_its_line(newline, tmp_path):
    versions = newline.join([b"# public names", b"{", b"global: f;", b"local: *;", b"};"])
    assert our_exports(tmp_path, TWO, versions) == ["T f"]


def test_reference_follows_the_name_that_symver_took():
    linked = link(START + "la.pcrel $a0, f\n.data\nword: .dword f", TWO + ".symver f, f@V1", verify=False)
    assert linked.number("word") == linked.address("f@V1")


def test_weak_reference_to_a_version_that_no_library_has():
    source = ".weak f\n.symver f, f@V1\nla.got $a0, f"
    assert "undefined symbol `f@V1`" in failure(source, options="-shared")
