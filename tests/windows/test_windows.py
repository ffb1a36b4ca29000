"""The commands under Wine, with Python and the wheels for Windows; tools/install-wine sets that up."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import larch_relax
from larch_relax.elf.archive_writer import NewMember, write_archive
from tests import firmware_page as page
from tests.tools import TRIPLE, need, run

DRIVER = Path(__file__).with_name("driver.py")
GBK = "启动".encode("gbk")


class Result(NamedTuple):
    status: int
    output: str
    errors: str


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


def step(line, how="with_pipes", **details):
    return {
        "how": how,
        "arguments": line if details.get("shell") else shlex.split(line.replace("\\", "\\\\")),
        **details,
    }


def perform(folder, steps, *, on_windows=True):
    """Python's own settings for UTF-8 are left out, as they are for most users."""
    (folder / "job.json").write_text(json.dumps(steps))
    spell = windows_path if on_windows else str
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    environment["PYTHONPATH"] = spell(Path(larch_relax.__file__).parent.parent)
    # Wine takes the encoding of file names from the locale.
    environment["LC_ALL"] = "C.UTF-8"
    command = [need("windows-python") if on_windows else sys.executable, spell(DRIVER)]
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=folder, env=environment, **streams) as driver:
        # Wine's server keeps the pipe open for some seconds more, so it is read only after a failure.
        assert driver.wait(400) == 0, driver.stdout.read().decode(errors="replace")
    return [Result(*result) for result in json.loads((folder / "results.json").read_text())]


def write_project(folder, separator):
    """As a Windows editor saves it: CRLF, a BOM, and comments in a code page."""
    (folder / "my src").mkdir(parents=True)
    (folder / "out").mkdir()
    (folder / "头文件").mkdir()
    more = b'#include "../%s/board.h"\n.globl more\nmore: b more /* %s */\n' % ("头文件".encode(), GBK)
    files = {
        "头文件/board.h": page.FILES["include/board.h"].encode(),
        "my src/start.S": page.FILES["start.S"].encode("utf-8-sig"),
        "my src/more.S": more.replace(b"../", b".." + separator) + b'.data\n.incbin "bytes.bin"\n',
        "rom.ld": b"/* %s */\nSECTIONS {\n.text 0x1c000000 : { out/start.o(.text) */more.o(.text) }\n" % GBK
        + b".data 0 : { *(.data) }\n}\n",
        "as.rsp": '-mabi=ilp32s -I 头文件/ "my src/start.S"\n"my src/more.S"\n'.encode().replace(
            b"/", separator
        ),
        "ld.rsp": b'out/more.o\nout/start.o\n-o out/rom.elf -L out/ -L "my src/"\n'.replace(b"/", separator),
    }
    for name, contents in files.items():
        (folder / name).write_bytes(contents.replace(b"\n", b"\r\n"))
    (folder / "bytes.bin").write_bytes(bytes(range(256)))
    member = larch_relax.assemble(b".globl _start\n_start: la.pcrel $a0, _start\n.p2align 4\nret\n")
    (folder / "lib.a").write_bytes(write_archive([NewMember(GBK + b".o", member, [b"_start"])]))


def static_link_of_cxx(folder):
    """Gives a response file as GCC writes them, for the paths of either system."""
    (folder / "a.cc").write_text('#include <iostream>\nint main() { std::cout << "hello"; }\n')
    run(f"{TRIPLE}-g++", "-O2", "-g", "-c", "a.cc", cwd=folder)
    shown = run(f"{TRIPLE}-g++", "-###", "-fno-use-linker-plugin", "-static", folder / "a.o").stderr
    words = shlex.split(next(line for line in shown.splitlines() if "collect2" in line))[1:]

    def response_file(spell):
        parts = (word.partition("/") for word in words if not word.startswith("--sysroot"))
        lines = (
            start + spell(os.path.realpath(f"/{path}")) if slash else start for start, slash, path in parts
        )
        return "\n".join(lines).replace("\\", "\\\\")

    return response_file


BUILD = [
    "assemble @as.rsp --out-dir out --jobs 2",
    "link -T rom.ld @ld.rsp",
    "image out/rom.elf -O coe -j .text -o out/inst.coe",
    "link -u _start lib.a --oformat=binary -o out/lib.bin",
    "settle lib.a -q -o out/settled.a",
    "link @gcc.rsp --gc-sections -o out/cxx",
    "check out/start.o",
    "dump -d -j .text out/rom.elf",
]


def test_a_build_gives_the_same_bytes_as_on_linux(tmp_path):
    response_file, outputs, printed = static_link_of_cxx(tmp_path), [], []
    for name, separator, spell in (("linux", "/", str), ("windows", "\\", windows_path)):
        write_project(folder := tmp_path / name, separator.encode())
        (folder / "gcc.rsp").write_text(response_file(spell))
        results = perform(
            folder, [step(line.replace("/", separator)) for line in BUILD], on_windows=name == "windows"
        )
        assert [(result.status, result.errors) for result in results] == [(0, "")] * len(BUILD)
        outputs.append({path.name: path.read_bytes() for path in (folder / "out").iterdir()})
        printed.append([result.output.replace(separator, "/") for result in results])
    assert sorted(outputs[0]) == sorted(outputs[1])
    assert [name for name in outputs[0] if outputs[0][name] != outputs[1][name]] == []
    assert printed[0] == printed[1]


def test_streams_files_and_mistakes(tmp_path):
    source = '.data\r\n.ascii "\x1a"\r\n.byte 10, 13\r\n'
    (tmp_path / "src").mkdir()
    (tmp_path / "src/new.S").write_text("nop\nbl nowhere\n")
    (tmp_path / "long.o").write_bytes(larch_relax.assemble(b".rept 20000; bl f; .endr; f:\n"))
    (tmp_path / "gbk.rsp").write_bytes(GBK + b".o")
    (tmp_path / "gbk.o").write_bytes(larch_relax.assemble(b"bl NAME\n").replace(b"NAME", GBK))
    steps = {
        "piped": step("assemble -o -", stdin=source),
        "shims": step("shims bin"),
        "shim": step("bin\\as.cmd -g src\\new.S -o new.o --MD new.d", shell=True),
        "source": step("dump --source ne*.o"),
        "null": step("link long.o -e0 -o NUL"),
        "input": step("link long.o -e0 -o LONG.O"),
        "output": step("link long.o -e0 -o a -Map A"),
        "response": step("link @gbk.rsp"),
        "name": step("link gbk.o -e0"),
        "closed": step("dump long.o", "with_closed_pipe"),
    }
    results = dict(zip(steps, perform(tmp_path, list(steps.values())), strict=True))
    assert [name for name, result in results.items() if "Traceback" in result.errors] == []
    assert results["piped"].output.encode("latin-1") == larch_relax.assemble(source.encode())
    assert results["shim"] == results["null"] == (0, "", "")
    assert "src\\new.S" in (tmp_path / "new.d").read_text()
    assert "new.S:2: bl nowhere" in results["source"].output
    assert "would overwrite the input" in results["input"].errors
    assert "would overwrite the output" in results["output"].errors
    assert "UTF-8" in results["response"].errors
    assert "undefined symbol" in results["name"].errors
    assert results["closed"].errors == ""


def test_names_are_readable_on_a_console_that_is_not_utf8(tmp_path):
    (tmp_path / "größe.o").write_bytes(larch_relax.assemble('bl "começo"\n'.encode()))
    (tmp_path / "启动.s").write_text("wrong\n")
    listing, message, piped = perform(
        tmp_path,
        [
            step("dump größe.o", "in_console", code_page=936),
            step("link größe.o -e0", "in_console", code_page=437),
            step("assemble 启动.s"),
        ],
    )
    assert listing.output.startswith("größe.o: ELF64 object") and listing.output.endswith("começo")
    assert "größe.o:(.text+0x0): error: undefined symbol `começo`" in message.output
    assert (piped.status, piped.errors.partition(":")[0]) == (1, "\\u542f\\u52a8.s")
