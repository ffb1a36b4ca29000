"""Archives, compressed sections, raw data, and the mistakes that people make with inputs."""

import pytest

import larch_relax
from larch_relax.elf import compression
from tests.linker.linking import START, Output, failure, link, obj
from tests.tools import TRIPLE, run

MEMBERS = {
    "second": ".globl second\nsecond: b third",
    "first": ".globl first\nfirst: b second",
    "unused": ".globl unused\nunused: ret",
    "third": ".globl third\nthird: ret",
    "data": ".data\n.globl shared\nshared: .dword 5",
}


def archive(folder, name, members, flags="rcs"):
    for member in members:
        (folder / f"{member}.o").write_bytes(obj(MEMBERS[member]))
    run(f"{TRIPLE}-ar", flags, name, *(f"{member}.o" for member in members), cwd=folder)
    return folder / name


def link_paths(*inputs, options=()):
    result = larch_relax.link(
        [obj(item) if isinstance(item, str) else item for item in inputs], options=options
    )
    return Output(result.image, result)


def functions(program):
    found = sorted(
        (symbol["st_value"], name) for name, symbol in program.symbols().items() if name in MEMBERS
    )
    return [name for _, name in found]


@pytest.mark.parametrize("flags", ["rcs", "rcS", "rcsT"], ids=["indexed", "without an index", "thin"])
def test_members_are_taken_in_gnus_order(flags, tmp_path):
    library = archive(tmp_path, "lib.a", MEMBERS, flags)
    assert functions(link_paths(START + "b first", library)) == ["first", "second", "third"]


def test_thin_archive_of_an_archive_and_of_names_that_fill_the_header(tmp_path):
    archive(tmp_path, "inner.a", ["second", "third"])
    (tmp_path / "fifteen-chars.o").write_bytes(obj(MEMBERS["first"]))
    run(f"{TRIPLE}-ar", "rcsT", "thin.a", "fifteen-chars.o", "inner.a", cwd=tmp_path)
    assert functions(link_paths(START + "b first", tmp_path / "thin.a")) == ["first", "second", "third"]


def test_whole_archive_and_undefined(tmp_path):
    library = archive(tmp_path, "lib.a", MEMBERS)
    assert functions(link_paths(START + "nop", library, options=["--whole-archive"])) == list(MEMBERS)[:-1]
    assert functions(link_paths(START + "nop", library, options=["-u", "unused"])) == ["unused"]
    assert link_paths(START + ".weak first\nbl first", library).address("first") == 0


def test_later_archive_goes_before_an_earlier_one(tmp_path):
    early, late = (
        archive(tmp_path, "early.a", ["third", "second"]),
        archive(tmp_path, "late.a", ["first", "third"]),
    )
    traced = link_paths(early, START + "b first\nb third", late, options=["-t"]).result.listing
    assert [line.rpartition("/")[2] for line in traced.splitlines()[1:]] == [
        "late.a(first.o)",
        "late.a(third.o)",
        "early.a(second.o)",
    ]


def test_initialised_data_in_an_archive_replaces_a_common(tmp_path):
    assert (
        link_paths(START + "nop\n.comm shared, 8", archive(tmp_path, "lib.a", MEMBERS)).number("shared") == 5
    )


def test_search_skips_libraries_of_other_machines(tmp_path):
    for name in ("host", "target"):
        (tmp_path / name).mkdir()
    archive(tmp_path / "target", "libx.a", ["third"])
    host = bytearray(obj("nop"))
    host[18:20] = (62).to_bytes(2, "little")
    (tmp_path / "host/libx.so").write_bytes(host)
    options = [f"-L{tmp_path / 'host'}", "-lx"]
    assert "skipped" in failure(START + "b third", options=options)
    assert "third" in link(START + "b third", options=[*options, "-L", tmp_path / "target"]).symbols()
    assert "this file is for x86-64, not LoongArch" in failure(bytes(host))


@pytest.mark.parametrize("method", ["zlib", "zstd"])
def test_compressed_debug_sections(method):
    source = START + 'la.pcrel $a0, _start\nend: nop\n.section .debug_info,""\n.word end - _start\n.space 400'
    expected = b"\4" + bytes(403)
    assert link(obj(source, compress_debug_sections=method)).section(".debug_info").data() == expected
    packed = link(source, options=f"-r --compress-debug-sections={method}")
    assert packed.section(".debug_info")["sh_size"] < 100
    assert link(packed.image).section(".debug_info").data() == expected


def test_raw_binary(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my-font.bin").write_bytes(b"glyphs")
    program = link(START + "nop", options="-b binary my-font.bin -b default")
    assert (
        program.read(
            program.address("_binary_my_font_bin_start"), program.address("_binary_my_font_bin_size")
        )
        == b"glyphs"
    )


@pytest.mark.parametrize(
    ("name", "contents", "clue"),
    [
        ("a.s", b"nop\n", "assemble or compile it first"),
        ("a.o", b"", "the file is empty"),
        ("a.o", "nop".encode("utf-16"), "UTF-16"),
        ("a.o", b"BC\xc0\xde\x35\x14", "LTO bytecode"),
        ("a.o", b"hello there\n", "so it was read as a linker script"),
        ("a.o", obj("nop")[:200], "cut short"),
        ("a.o", obj(".comm __gnu_lto_slim, 1"), "LTO bytecode"),
        ("a.out", link(START + "nop").image, "this is a linked program"),
        ("a.out", link(START + "nop", options="-pie").image, "this is a linked program"),
        ("a.a", b"!<arch>\nbroken", "the archive ends"),
        ("a.ld", b"INPUT(a.ld)", "without end"),
        ("a.ld", b"INCLUDE a.ld", "nests deeper"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_are_named(name, contents, clue, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_bytes(contents)
    assert clue in failure(options=[name])


def test_every_missing_input_is_reported(tmp_path):
    message = failure(options=[tmp_path, "absent.o", "-lnowhere", f"-L{tmp_path}"])
    for clue in (
        "Is a directory",
        "absent.o: error: cannot read",
        "cannot find -lnowhere",
        f"searched {tmp_path}",
    ):
        assert clue in message


def test_the_compressed_sections_of_a_file_share_one_limit(monkeypatch):
    """Whatever the threads do, it is the same section that goes over it."""
    monkeypatch.setattr(compression, "MAX_INFLATION", 4)
    source = "".join(f'.section .debug_{name}, ""\n.fill 400000, 1, 1\n' for name in "abcd")
    packed = obj(source, compress_debug_sections="zlib")
    for _ in range(10):
        assert "(.debug_c): error: the compressed section claims 400000 bytes" in failure(START, packed)
