"""The command writes debug data while it links, a window at a time. The API keeps it in memory."""

import errno
import os
import resource
import struct
from types import SimpleNamespace

import pytest

import larch_relax
from larch_relax import drafts, files
from larch_relax.linker import parallel
from tests.linker.linking import START, Output, link, obj
from tests.tools import larch

CODE = ".text\n1: la.pcrel $a0, 1b\n2: ret\n"


def debug_object(number, records):
    """Each record is the address of its code, the size of that, and bytes that tell the objects apart."""
    strings = f'.section .debug_str,"MS",@progbits,1\n.asciz "shared", "own{number}"\n'
    record = f".rept {records}\n.dword 1b\n.word 2b - 1b\n.fill 500, 1, {number}\n.endr\n"
    sections = f".section .debug_info\n{record}.section .debug_line\n.p2align 4\n.byte {number}\n"
    return obj((START if number == 1 else "") + CODE + strings + sections)


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, records in enumerate([3, 9000, 0, 20], 1):
        (tmp_path / f"{number}.o").write_bytes(debug_object(number, records))
    return ["1.o", "2.o", "3.o", "4.o"]


def test_a_window_may_have_many_batches(inputs, monkeypatch):
    monkeypatch.setattr(parallel, "ROWS_AT_ONCE", 1000)
    data = Output(larch_relax.link(inputs).image).section(".debug_info").data()
    first = struct.unpack_from("<Q", data)[0]
    assert list(struct.iter_unpack("<QI500s", data)) == [
        (first + 8 * number, 4, bytes([number + 1]) * 500)
        for number, records in enumerate([3, 9000, 0, 20])
        for _ in range(records)
    ]


@pytest.mark.parametrize("rows", [1, 2, 3, 4, 7, 1000])
def test_the_relocations_of_one_place_are_applied_together(rows, monkeypatch):
    def word(**targets):
        return "1: .word 0\n" + "".join(f".reloc 1b, R_{kind}, {to}\n" for kind, to in targets.items())

    words = word(LARCH_ADD32="dead", LARCH_SUB32="_start") + word(LARCH_32="_start + 7")
    words += word(LARCH_SUB32="_start", LARCH_32="_start + 5")
    source = f'ret\n.section .text.dead, "ax"\ndead: ret\n.section .debug_info\n.rept 9\n{words}.endr'
    monkeypatch.setattr(parallel, "ROWS_AT_ONCE", rows)
    output = link(START + source, options="--gc-sections -Ttext=0x10000", verify=False)
    assert output.section(".debug_info").data() == struct.pack("<3I", 0, 0x10007, 5) * 9


@pytest.mark.parametrize(
    "script",
    [
        ".text : { *(.text) }",
        ".debug_info 0 : { LONG(7) 1.o(.debug_info) . += 9; *(.debug_info) } =0xabcd .text : { *(.text) }",
        ".text : { *(.text) *(.debug_line) } .empty (INFO) : { . += 8; }",
        ".text : { *(.text) } .unloaded (INFO) : { *(.note.gnu.build-id) }",
    ],
)
@pytest.mark.parametrize("options", ["", "-q --compress-debug-sections=zlib", "-s", "-z nosectionheader"])
def test_the_command_writes_what_the_api_gives(script, options, inputs, tmp_path):
    (tmp_path / "script").write_text(f"SECTIONS {{ {script} }}")
    arguments = ["--build-id", "-T", "script", *options.split(), *inputs]
    larch("link", *arguments)
    assert (tmp_path / "a.out").read_bytes() == larch_relax.link([], options=arguments).image


def test_a_pipe_gets_the_same(inputs):
    written = larch("link", *inputs, "-o", "/dev/stdout", text=False).stdout
    assert written == larch_relax.link(inputs).image


@pytest.mark.parametrize(
    "fault", ["undefined symbol `nowhere`", "a.out: error: cannot write: File too large"]
)
def test_a_failure_on_the_way_leaves_the_old_output(fault, inputs, tmp_path):
    (tmp_path / "a.out").write_text("old")
    (tmp_path / "bad.o").write_bytes(obj(".section .debug_info\n.dword nowhere"))
    limit = 1 << (30 if "undefined" in fault else 20)
    result = larch(
        "link",
        *inputs,
        *["bad.o"] * ("undefined" in fault),
        check=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert (result.returncode, fault in result.stderr) == (1, True)
    assert (tmp_path / "a.out").read_text() == "old"
    assert not [name for name in os.listdir() if name.startswith(".larch")]


def link_as_a_command(inputs, monkeypatch):
    monkeypatch.setattr(files, "_process_run", None)
    files.own_process(files.Owner(abort=pytest.fail))
    larch_relax.link(inputs, output="a.out")


def refusing(number):
    def refuse(*arguments, **options):
        raise OSError(number, os.strerror(number))

    return refuse


def test_a_full_disk_leaves_the_old_output(inputs, monkeypatch, tmp_path):
    (tmp_path / "a.out").write_text("old")
    monkeypatch.setattr(os, "pwrite", refusing(errno.ENOSPC))
    with pytest.raises(larch_relax.LarchError, match="cannot write: No space left"):
        link_as_a_command(inputs, monkeypatch)
    assert (tmp_path / "a.out").read_text() == "old"
    assert sorted(os.listdir()) == [*inputs, "a.out"]


def test_the_file_system_need_not_map_files(inputs, monkeypatch, tmp_path):
    """FUSE does not, for direct I/O."""
    objects = [(tmp_path / name).read_bytes() for name in inputs]
    monkeypatch.setattr(drafts, "mmap", SimpleNamespace(mmap=refusing(errno.ENODEV), ACCESS_READ=1))
    link_as_a_command(objects, monkeypatch)
    assert (tmp_path / "a.out").read_bytes() == larch_relax.link(objects).image


def test_a_memory_image_has_a_section_without_flags_relocated(tmp_path):
    (tmp_path / "script").write_text("SECTIONS { .text 0x1000 : { *(.text) *(.table) } }")
    program = obj(START + "ret\n.section .table\n.word _start\n.section .debug_info\n.dword nowhere")
    image = larch_relax.link([program], options=["-T", "script", "--oformat", "binary"]).image
    assert image[4:] == struct.pack("<I", 0x1000)
