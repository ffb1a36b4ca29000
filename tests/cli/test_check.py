import json

import pytest
from click.testing import CliRunner

from larch_relax.cli.main import main
from larch_relax.elf.archive_writer import NewMember, write_archive
from tests.inspect.programs import file_offset, flipped, linked_sample, sample, save, symbol, text


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "good.o", sample(debug=True))
    save(tmp_path / "bad.o", text(".rept 25; .reloc ., R_LARCH_ALIGN, 4; ret; .endr"))
    save(tmp_path / "good", linked_sample())
    save(tmp_path / "bad", flipped(linked_sample(), file_offset(linked_sample(), "pointer"), 4))
    return lambda *arguments: CliRunner().invoke(main, ["check", *arguments], catch_exceptions=False)


def test_clean_object(check):
    result = check("good.o")
    assert (result.exit_code, result.stdout) == (0, "No findings\n")


def test_findings(check):
    result = check("good.o", "bad.o")
    lines = result.stdout.splitlines()
    assert result.exit_code == 1
    assert lines[1].startswith("bad.o:(.text+0x4): its 4 bytes of padding are not all NOPs")
    assert lines[1].endswith(" [align-not-nops]")
    assert lines[20:] == ["... and 5 more [align-not-nops]; --all shows them", "25 findings"]
    assert len(check("bad.o", "--all").stdout.splitlines()) == 26


def test_json(check):
    result = check("bad.o", "--json")
    document = json.loads(result.stdout)
    assert (result.exit_code, document["version"], len(document["findings"])) == (1, 1, 25)
    assert document["findings"][1] | {"message": ""} == {
        "kind": "align-not-nops", "file": "bad.o", "section": ".text", "offset": 4,
        "message": "", "address": None,
    }  # fmt: skip


def test_for_a_peer(check, tmp_path):
    save(tmp_path / "max.o", text("nop; .p2align 4, , 8"))
    assert check("max.o", "--for", "lld").exit_code == 0
    assert "mold refuses" in check("max.o", "--for", "MOLD").stdout


def test_linked(check, tmp_path):
    members = [NewMember(b"a.o", sample(debug=True), []), NewMember(b"b.o", text(".globl g; g: ret"), [])]
    result = check("--linked", "good", str(save(tmp_path / "lib.a", write_archive(members))))
    assert result.exit_code == 0
    assert result.stdout.startswith("Verified ")
    assert "2 boundaries" in result.stdout
    assert result.stdout.endswith("  1 archive member: no sign of being in the link\nNo findings\n")


def test_linked_json(check):
    result = check("--linked", "bad", "good.o", "--json")
    document = json.loads(result.stdout)
    assert result.exit_code == 1
    assert [finding["address"] for finding in document["findings"]] == [
        symbol(linked_sample(), "pointer")["st_value"]
    ]
    assert document["verified"]["references"] > 50
    assert all(row["reason"] and row["examples"] for row in document["unverified"])


def test_every_unreadable_input_is_named(check, tmp_path):
    save(tmp_path / "empty.o", b"")
    result = check("missing.o", "empty.o", ".")
    assert result.exit_code == 1
    assert [line.partition(":")[0] for line in result.stderr.splitlines()] == ["missing.o", "empty.o", "."]


@pytest.mark.parametrize(
    "arguments", [[], ["good.o", "--for", "gold"], ["good.o", "--for", "lld", "--linked", "good"]]
)
def test_wrong_usage(check, arguments):
    assert check(*arguments).exit_code == 2


def test_empty_archive(check, tmp_path):
    save(tmp_path / "lib.a", write_archive([]))
    assert check("lib.a").exit_code == 0
    assert "nothing-verified" in check("--linked", "good", "lib.a").stdout
