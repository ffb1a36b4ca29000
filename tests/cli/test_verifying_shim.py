"""`shims --verify`, around each linker and around one that damages its output."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.inspect.programs import CLANG, GCC, SAMPLES, save, text
from tests.tools import TRIPLE, larch, need, qemu, run

LINKERS = [f"{TRIPLE}-ld", "ld.lld-22", "mold", "larch-relax"]
DAMAGING = f"""#!{sys.executable}
import subprocess, sys
subprocess.run(["{TRIPLE}-ld", *sys.argv[1:]], check=True)
with open(sys.argv[len(sys.argv) - sys.argv[::-1].index("-o")], "r+b") as file:
    file.seek(file.read().index(bytes.fromhex("07002a00")))
    file.write(b"\\6")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "a.o", text(".globl _start; _start: bl f; bl g"))
    save(tmp_path / "f.o", text(".globl f, g; f: break 1; break 2; break 3; g: break 7;" + "break 9;" * 20))
    return tmp_path


def script(path, source):
    save(path, source.encode()).chmod(0o755)
    return path


def shim(linker, *options):
    larch("shims", "--verify", linker if linker == "larch-relax" else need(str(linker)), "bin", *options)
    return os.path.abspath("bin/ld")


def records(folder):
    return [json.loads(line) for line in (folder / "log").read_text().splitlines()]


@pytest.mark.parametrize("linker", LINKERS)
def test_a_compilers_link_is_verified_in_silence(folder, linker):
    shim(linker, "--log", "log")
    sources = [SAMPLES / "features.c", SAMPLES / "library.c"]
    assert run(*GCC, "-Bbin", "-O2", "-fPIC", "-no-pie", "-fno-use-linker-plugin", *sources).stderr == ""
    qemu(folder / "a.out")
    (record,) = records(folder)
    assert (record["result"], record["findings"], record["output"]) == ("verified", [], str(folder / "a.out"))
    assert record["verified"]["references"] > 100
    assert not any("could not be read" in row["reason"] for row in record["unverified"])
    assert os.listdir("bin") == ["ld"]


@pytest.mark.parametrize(
    "arguments",
    [
        "f.o",
        "-L. -lf",
        "-L . -l:libf.a",
        "thin.a",
        "list.ld",
        "-T list.ld",
        "@words",
        "f.o -s",
        "f.o --hash-size=31",
    ],
)
def test_a_finding_fails_the_link_however_the_file_is_named(folder, arguments):
    run(f"{TRIPLE}-ar", "rcs", "libf.a", "f.o")
    run(f"{TRIPLE}-ar", "rcsT", "thin.a", "f.o")
    save(folder / "list.ld", b"SEARCH_DIR(.) GROUP(-lf)")
    save(folder / "words", b"--whole-archive libf.a")
    result = run(
        shim(script(folder / "damaging", DAMAGING)), "a.o", *arguments.split(), "-o", "out", check=False
    )
    assert (result.returncode, (folder / "out").exists()) == (1, False)
    assert "`break 7` is missing" in result.stderr


def test_a_member_that_only_an_option_asks_for(folder):
    run(f"{TRIPLE}-ar", "rcs", "libf.a", "f.o")
    save(folder / "a.o", text(".globl _start; _start: ret"))
    ld = shim(script(folder / "damaging", DAMAGING))
    assert "libf.a(f.o)" in run(ld, "a.o", "-u", "g", "libf.a", "-o", "out", check=False).stderr


def test_the_log_takes_parallel_links_and_fails_none(folder):
    ld = shim(script(folder / "damaging", DAMAGING), "--log", "log")
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda n: run(ld, "a.o", "f.o", "-o", f"out{n}"), range(6)))
    assert [result.stderr for result in results] == [""] * 6
    assert {record["output"] for record in records(folder)} == {str(folder / f"out{n}") for n in range(6)}
    assert {(record["result"], record["findings"][0]["kind"]) for record in records(folder)} == {
        ("findings", "changed-code")
    }


def test_what_cannot_be_verified_is_recorded(folder):
    ld = shim(f"{TRIPLE}-ld", "--log", "log")
    for probe in ("--version", "-v"):
        assert run(ld, probe).stdout == run(f"{TRIPLE}-ld", probe).stdout
    run(ld, "-r", "a.o", "-o", "r.o")
    run(ld, "a.o", "f.o", "-o", os.devnull)
    run(ld, "--remap-inputs=g.o=f.o", "a.o", "g.o")
    failure = run(ld, "a.o", check=False)
    assert (failure.returncode, "undefined reference" in failure.stderr) == (1, True)
    assert [record["result"] for record in records(folder)] == ["not-verified"] * 3 + ["link-failed"]
    assert all(record["reason"] for record in records(folder))


@pytest.mark.parametrize("option", ["-T", "-dT"])
def test_what_a_script_asks_for_is_only_a_warning(folder, option):
    save(folder / "d.o", text('.section .data.rel.ro, "aw"; .p2align 6; .globl x; x: .word 1'))
    save(
        folder / "a.ld",
        b"SECTIONS { .text : { *(.text) } .data.rel.ro : SUBALIGN(4) { LONG(0) *(.data.rel.ro) } }",
    )
    run(shim("ld.lld-22", "--log", "log"), "-shared", "f.o", "d.o", option, "a.ld")
    (record,) = records(folder)
    assert (record["result"], {row["kind"] for row in record["warnings"]}) == (
        "verified",
        {"lost-relro", "broken-boundary"},
    )


def test_code_that_subalign_moves_off_its_boundary_is_still_found(folder):
    calls = "call36 f; " * 10
    save(
        folder / "b.o",
        text(f".option norelax; .p2align 5; .option relax; break 5; {calls} .globl h; h: break 6"),
    )
    save(folder / "a.ld", b"SECTIONS { .text 0x1000 : SUBALIGN(4) { LONG(0) *(.text) } }")
    run(shim("larch-relax", "--log", "log"), "a.o", "f.o", "b.o", "-T", "a.ld")
    (record,) = records(folder)
    assert (record["findings"], record["unverified"]) == ([], [])


@pytest.mark.parametrize(
    "linker, options",
    [("mold", ["-static", "-s"]), (f"{TRIPLE}-ld", ["-static-pie", "-Wl,--hash-style=both"])],
)
def test_static_programs_with_empty_tables(folder, linker, options):
    shim(linker)
    save(folder / "m.c", b"int main(void) { return 0; }")
    assert run(*GCC, "-Bbin", "-g", "-fno-use-linker-plugin", *options, "m.c").stderr == ""


def test_a_member_that_a_versioned_definition_keeps_out(folder):
    save(folder / "f.o", text(".globl f; .data; f: .dword 0; .size f, 8"))
    save(folder / "v.o", text(".globl f, g; .symver f, f@@@V; .data; f: g: .dword 0, 0; .size f, 16"))
    run(f"{TRIPLE}-ar", "rcs", "libf.a", "f.o")
    assert run(shim(f"{TRIPLE}-ld"), "a.o", "v.o", "libf.a").stderr == ""


def test_stripping_changes_neither_the_output_nor_the_map(folder):
    arguments = ["a.o", "f.o", "-s", "-Map=map", "-o", "out"]
    run(f"{TRIPLE}-ld", *arguments)
    plain = (folder / "out").read_bytes(), (folder / "map").read_bytes()
    run(shim(f"{TRIPLE}-ld", "--log", "log"), *arguments)
    assert ((folder / "out").read_bytes(), (folder / "map").read_bytes()) == plain
    assert records(folder)[0]["verified"]["references"] == 2


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_link_time_optimisation(folder, compiler):
    save(folder / "m.c", b"int main(void) { return 0; }")
    if compiler == "gcc":
        shim(f"{TRIPLE}-ld", "--log", "log")
        run(*GCC, "-Bbin", "-O2", "-flto", "-ffat-lto-objects", "m.c")
    else:
        run(*CLANG, "-fuse-ld=lld", f"--ld-path={shim('ld.lld-22', '--log', 'log')}", "-O2", "-flto", "m.c")
    (record,) = records(folder)
    assert record["findings"] == []
    assert any("link-time" in row["reason"] for row in record["unverified"])


def test_a_signal_reaches_the_linker(folder):
    ld = shim(
        script(
            folder / "slow",
            "#!/bin/sh\ntrap 'echo > ended; kill $!; exit 1' TERM\nsleep 60 & echo > started\nwait",
        )
    )
    with subprocess.Popen([ld, "a.o"]) as process:
        wait_for(folder / "started")
        process.terminate()
    assert process.returncode == -signal.SIGTERM
    wait_for(folder / "ended")


def wait_for(path):
    deadline = time.monotonic() + 30
    while not path.exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_wrong_usage(folder):
    assert larch("shims", "bin", "--log", "log", check=False).returncode == 2
    assert "cannot find this linker" in larch("shims", "bin", "--verify", "no-such-ld", check=False).stderr
    assert "run itself" in larch("shims", "bin", "--verify", shim("larch-relax"), check=False).stderr
