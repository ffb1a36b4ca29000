import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from larch_relax import assemble
from larch_relax.cli.main import main
from tests.assembler.objects import Elf
from tests.tools import FIXTURES, larch

SOURCE = b"la.pcrel $a0, x\n.p2align 4\n.Lkept: .data\n.ifdef n\n.word n\n.endif\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CPP", raising=False)
    (tmp_path / "a.s").write_bytes(SOURCE)
    return tmp_path


def invoke(line, status=0, **options):
    result = CliRunner().invoke(main, ["assemble", *line.split()], catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("-mno-relax", {"relax": False}),
        (
            "-mno-relax -mrelax --traditional-format -W -mabi=lp64d -march=la664 -msimd=lasx -Ia -I b",
            {},
        ),
        ("-mabi=ilp32s", {"abi": "ilp32s"}),
        ("-mabi=ilp32 -c -nostdinc -nostdlib -fno-builtin -ffreestanding", {"abi": "ilp32s"}),
        ("-march=loongarch32r", {"abi": "ilp32s", "machine": "la32r"}),
        ("-mabi=ilp32f -march=loongarch32r", {"abi": "ilp32f", "machine": "la32r"}),
        ("-march=loongarch32", {"abi": "ilp32d"}),
        ("-march=la32v1.0", {"abi": "ilp32d", "machine": "la32"}),
        ("--align-encoding=packed", {"align_encoding": "packed"}),
        ("--defsym n=0x10", {"symbols": {"n": 16}}),
        ("-defsym=n=-010", {"symbols": {"n": -8}}),
        ("-mla-global-with-abs -mla-local-with-abs", {"la_global": "abs", "la_local": "abs"}),
        ("-g", {"debug": True}),
        (
            "--gdwarf-5 --debug-prefix-map /=/x/",
            {"debug": True, "dwarf_version": 5, "debug_prefix_map": {"/": "/x/"}},
        ),
        ("-g --compress-debug-sections", {"debug": True, "compress_debug_sections": "zlib"}),
        ("--noexecstack -L", {"executable_stack": False, "keep_locals": True}),
    ],
)
def test_options_are_those_of_the_api(folder, flags, options):
    invoke(f"{flags} a.s -o a.o")
    assert (folder / "a.o").read_bytes() == assemble("a.s", **options)


def test_stack_notes_and_local_labels(folder):
    invoke("--execstack -L a.s -oa.o")
    elf = Elf((folder / "a.o").read_bytes())
    assert (elf.section(".note.GNU-stack")["sh_flags"], ".Lkept" in elf.symbols) == (4, True)


@pytest.mark.parametrize("line", ["", "-", "--"])
def test_standard_input(folder, line):
    invoke(line, input=SOURCE)
    assert (folder / "a.out").read_bytes() == assemble(SOURCE)


def test_standard_output():
    assert invoke("a.s -o -").stdout_bytes == assemble(SOURCE)


def test_several_sources_are_read_as_one(folder):
    (folder / "first.s").write_text("n = 7")
    (folder / "arguments").write_text("first.s a.s -o 'the object'")
    invoke("@arguments")
    assert Elf((folder / "the object").read_bytes()).words(".data") == [7]


@pytest.mark.parametrize("jobs", ["", "-j2"])
def test_many_sources_at_once(folder, jobs):
    (folder / "b.s").write_text("bad")
    (folder / "c.s").write_text("nop")
    result = invoke(f"{jobs} --out-dir out/deep a.s b.s c.s", 1)
    assert result.stderr.startswith("b.s:1:1: error")
    assert {path.name: path.read_bytes() for path in (folder / "out/deep").iterdir()} == {
        "a.o": assemble("a.s"),
        "c.o": assemble("c.s"),
    }


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--warn-fatal", "unknown option"),
        ("--gdwarf", "could be --gdwarf-2, --gdwarf-3"),
        ("--fatal-warings", "did you mean '--fatal-warnings'?"),
        ("-mabi=n64", "choose from"),
        ("-mabi=lp64d -march=la32r", "the machine for lp64d"),
        ("--defsym n", "expected NAME=NUMBER"),
        ("--defsym =1", "expected a name"),
        ("--debug-prefix-map x", "expected OLD=NEW"),
        ("-j many", "expected a number"),
        ("-mrelax=1", "takes no value"),
        ("-DA a.s", "runs on .S files"),
        ("-o", "needs a value"),
        ("--out-dir d -o a.o a.s", "cannot go with -o"),
        ("--out-dir d a.s b/a.S", "would both make"),
    ],
)
def test_wrong_usage(line, cause):
    assert cause in invoke(line, 2).stderr


def test_nothing_is_lost(folder):
    (folder / "a.o").write_text("old")
    (folder / "bad.s").write_text("bad")
    (folder / "outer.s").write_text('.incbin "a.o"')
    invoke("bad.s -o a.o", 1)
    assert "would overwrite the input" in invoke("outer.s -o a.o", 1).stderr
    assert "would overwrite the input" in invoke("a.s -o ./a.s", 1).stderr
    assert "would overwrite a source" in invoke("outer.s -o a.s", 1).stderr
    assert "cannot make the folder" in invoke("--out-dir a.o/d a.s", 1).stderr
    assert ((folder / "a.o").read_text(), (folder / "a.s").read_bytes()) == ("old", SOURCE)


@pytest.mark.parametrize("flag", ["-o", "-o b.o --MD"])
@pytest.mark.parametrize("victim", ["b.S", "arguments", "inner", "x.h", 'q"\\é.h', "a.inc", "blob", "link"])
def test_no_output_replaces_a_file_that_was_read(folder, flag, victim):
    files = {
        "arguments": "@inner",
        "inner": "b.S -I.",
        "b.S": '#include "x.h"\n.include "a.inc"\n',
        "x.h": '#include <q"\\é.h>\n',
        'q"\\é.h': "nop\n",
        "a.inc": '.incbin "blob"\n',
        "blob": "1234",
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    (folder / "link").symlink_to("x.h")
    assert "would overwrite the input" in invoke(f"@arguments {flag} {victim}", 1).stderr
    assert {name: (folder / name).read_text() for name in files} == files
    assert not (folder / "b.o").exists()


def test_the_object_and_the_make_rule_cannot_be_one_file():
    assert "would overwrite the output" in invoke("a.s -o a.o --MD ./a.o", 1).stderr


@pytest.mark.parametrize("jobs", ["-j1", "-j2"])
@pytest.mark.parametrize("rest", ["", "bad"])
def test_one_source_does_not_replace_what_another_includes(folder, jobs, rest):
    (folder / "a.o").write_text("old")
    (folder / "b.s").write_text(f'.incbin "a.o"\n{rest}')
    assert "would overwrite the input a.o" in invoke(f"{jobs} --out-dir . a.s b.s", 1).stderr
    assert (folder / "a.o").read_text() == "old"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP", "SIGKILL"])
def test_workers_end_with_the_command(folder, name):
    sources = [f"{index}.s" for index in range(4)]
    for source in sources:
        (folder / source).write_text(".rept 2000000\nla.pcrel $a0, x\n.endr\n")
    as_in_python_3_14 = "import multiprocessing; multiprocessing.set_start_method('forkserver')"
    start = f"{as_in_python_3_14}; from larch_relax.__main__ import run; run()"
    command = [sys.executable, "-c", start, "assemble", "--out-dir", "out", "-j2", *sources]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        while len(children.read_text().split()) < 2:
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(getattr(signal, name))
        # The workers hold the pipe too, so it closes only once they are gone.
        assert process.communicate(timeout=20)[0] == b""
    assert list((folder / "out").iterdir()) == []


def test_warnings_and_prints(folder):
    (folder / "a.s").write_text('.warning "careful"\n.print "hello"')
    result = invoke("a.s")
    assert (result.stdout, result.stderr.splitlines()[0]) == ("hello\n", "a.s:1:1: warning: careful")
    assert invoke("a.s --fatal-warnings -W").stderr == ""
    assert "warning: careful" in invoke("a.s --fatal-warnings --warn").stderr
    assert "error: careful" in invoke("a.s -W --fatal-warnings", 1).stderr
    assert "error: careful" in invoke("a.s --fatal-warnings", 1).stderr


def test_what_build_systems_probe(folder):
    first = invoke("--version").stdout.splitlines()[0]
    assert first.startswith("GNU assembler (larch-relax") and first.endswith(" 2.44")
    assert "--out-dir DIR" in invoke("--help").stdout
    assert not (folder / "a.out").exists()
    assert invoke("-v", input="").stderr == first + "\n"
    assert (folder / "a.out").exists()


def test_a_make_rule(folder):
    (folder / "b.s").write_text('.include "a.s"')
    invoke("b.s -o b.o --MD b.d")
    assert (folder / "b.d").read_text().split() == ["b.o:", "\\", "b.s", "\\", "a.s", "b.s:", "a.s:"]


def test_the_same_bytes_under_any_hash_seed(folder):
    for seed in "12":
        larch(
            "assemble",
            "-g",
            FIXTURES / "assembler/kernel.s",
            "-o",
            seed,
            env=os.environ | {"PYTHONHASHSEED": seed},
        )
    assert (folder / "1").read_bytes() == (folder / "2").read_bytes()


def test_numpy_is_not_loaded():
    script = (
        "import sys, larch_relax.cli.assemble; larch_relax.assemble('a.s'); sys.exit('numpy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
