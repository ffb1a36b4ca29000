from larch_relax.elf.archive import Archive
from larch_relax.elf.archive_writer import NewMember, write_archive
from tests.inspect.programs import save, text
from tests.tools import run

MEMBERS = [
    NewMember(b"a.o", text(".globl f, g; f: g: ret") + b"\0", [b"f", b"g"]),
    NewMember(b"a name longer than fifteen.o", text(".globl odd; odd: ret"), [b"odd"]),
]


def test_reads_back():
    archive = Archive("lib.a", write_archive(MEMBERS))
    assert [(m.name.encode(), m.data[m.start : m.end]) for m in archive.members()] == [m[:2] for m in MEMBERS]
    names, offsets = archive.symbol_index()
    assert names == [b"f", b"g", b"odd"]
    assert [archive.member_at(offset).name[:3] for offset in offsets] == ["a.o", "a.o", "a n"]


def test_llvm_reads_the_index(tmp_path):
    listing = run("llvm-nm-22", "--print-armap", save(tmp_path / "lib.a", write_archive(MEMBERS))).stdout
    assert "g in a.o\nodd in a name longer than fifteen.o\n" in listing


def test_empty():
    assert write_archive([]) == b"!<arch>\n"
