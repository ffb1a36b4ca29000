"""Every command, with odd streams, few descriptors, signals and inputs that change."""

import fcntl
import os
import shlex
import signal
import subprocess

import pytest

import larch_relax
from tests.tools import LARCH_RELAX, TRIPLE, need, run

START = ".globl _start\n_start: la.pcrel $a0, _start\n"
QUIET = ["assemble a.s -o out", "link a.o -o out", "settle -q a.o -o out", "shims out"]
PRINTING = [
    *("--version", "--help", "link --help", "assemble --version", "assemble a.s -o -", "link a.o -o out -M"),
    *("dump a.o", "dump --json a.o", "check a.o", "settle a.o -o out"),
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.s").write_text(START)
    (tmp_path / "a.o").write_bytes(larch_relax.assemble("a.s"))
    (tmp_path / "big.o").write_bytes(larch_relax.assemble(b".data\n.fill 300000, 1, 1\n"))
    return tmp_path


def shell(script):
    result = run("bash", "-c", f'larch() {{ {shlex.join(LARCH_RELAX)} "$@"; }}; {script}', check=False)
    assert "Traceback" not in result.stderr
    return result.returncode, result.stderr


@pytest.mark.parametrize("command", QUIET)
def test_a_quiet_run_needs_no_streams(command):
    assert shell(f"larch {command} <&- >&- 2>&-") == (0, "")
    assert os.path.exists("out")


@pytest.mark.parametrize("command", PRINTING)
@pytest.mark.parametrize(
    ("to", "cause"), [("&-", "Bad file descriptor"), ("/dev/full", "No space left on device")]
)
def test_a_failure_to_print_is_reported_once(command, to, cause):
    assert shell(f"larch {command} >{to}") == (1, f"standard output: error: cannot write: {cause}\n")


@pytest.mark.parametrize("command", ["dump a.o", "link --help", "--help"])
def test_a_closed_pipe_ends_the_run_quietly(command):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*LARCH_RELAX, *command.split()], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, b"")


@pytest.mark.parametrize("to", ["&-", "/dev/full"])
def test_lost_messages_do_not_change_the_status(to):
    assert shell(f"larch link big.o -o out 2>{to}")[0] == 0
    assert shell(f"larch link missing.o 2>{to}")[0] == 1
    assert shell(f"larch dump 2>{to}")[0] == 2


@pytest.mark.parametrize("source", ["<&-", "0>log"])
def test_unreadable_standard_input(source):
    assert shell(f"larch assemble {source}") == (
        1,
        "standard input: error: cannot read: Bad file descriptor\n",
    )


def test_non_blocking_pipes(folder):
    (source, feed), (drain, sink) = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC), os.pipe()
    fcntl.fcntl(sink, fcntl.F_SETFL, os.O_NONBLOCK)
    os.set_blocking(feed, True)
    text = b".data\n" + b".dword 1\n" * 50000
    with subprocess.Popen([*LARCH_RELAX, "assemble", "-o", "-"], stdin=source, stdout=sink):
        os.close(source)
        os.close(sink)
        with open(feed, "wb") as pipe:
            pipe.write(text)
        with open(drain, "rb") as pipe:
            assert pipe.read() == larch_relax.assemble(text)


def test_deleted_working_folder(folder):
    gone = "mkdir gone; cd gone; rmdir ../gone; larch"
    assert shell(f"{gone} link {folder}/a.o -o {folder}/out") == (0, "")
    assert shell(f"{gone} link {folder}/a.o") == (
        1,
        "a.out: error: cannot write: No such file or directory\n",
    )
    shell(f"{gone} assemble -g {folder}/a.s -o {folder}/out")


@pytest.mark.parametrize(
    "name", ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/3", "/proc/thread-self/fd/3", "soft"]
)
@pytest.mark.parametrize("how", [">", ">>"])
def test_an_output_that_is_a_descriptor_continues_the_log(name, how, folder):
    os.symlink("/dev/stdout", "soft")
    assert shell(f"{{ echo before; larch link a.o -Map {name}; echo after; }} {how} log 3>&1") == (0, "")
    assert (folder / "log").read_text() == f"before\n{larch_relax.link(['a.o']).link_map}after\n"
    assert [path.name for path in folder.glob("log*")] == ["log"]


def test_a_program_on_standard_output(folder):
    assert shell("larch link a.o -o /dev/stdout > one; larch link a.o -o /dev/stdout | cat > two") == (0, "")
    assert (folder / "one").read_bytes() == (folder / "two").read_bytes() == larch_relax.link(["a.o"]).image
    assert os.access("one", os.X_OK)


@pytest.mark.parametrize(
    ("script", "victim"),
    [
        ("link @args -o args", "args"),
        ("link @outer -Map args", "args"),
        ("link -u _start thin.a -o a.o", "a.o"),
        ("link -u _start thin.a --dependency-file a.o", "a.o"),
        ("link -T outer.ld a.o -o inner.ld", "inner.ld"),
        ("link /dev/stdin -o a.o < a.o", "a.o"),
        ("link a.o -o /dev/fd/3 3<> a.o", "a.o"),
        ("settle thin.a -o a.o", "a.o"),
        ("assemble @as-args -o as-args", "as-args"),
        ("assemble -o text < text", "text"),
        ("dump a.o >> a.o", "a.o"),
    ],
)
def test_no_output_replaces_an_input(script, victim, folder):
    texts = {"args": "a.o", "outer": "@args", "as-args": "a.s", "text": "nop", "outer.ld": "INCLUDE inner.ld"}
    for name, text in (texts | {"inner.ld": "SECTIONS { .text : { *(.text) } }"}).items():
        (folder / name).write_text(text + "\n")
    if "thin.a" in script:
        run(need(f"{TRIPLE}-ar"), "rcsT", "thin.a", "a.o")
    before = (folder / victim).read_bytes()
    status, said = shell(f"larch {script}")
    assert status == 1 and "would overwrite the input" in said
    assert (folder / victim).read_bytes() == before


@pytest.mark.parametrize("command", ["link -e 0", "check", "dump"])
def test_few_descriptors(command, folder):
    for number in range(60):
        (folder / f"copy{number}.o").write_bytes((folder / "big.o").read_bytes())
    assert shell(f"ulimit -n 24; larch {command} copy*.o") == (0, "")


def test_a_limit_on_file_size():
    assert shell("ulimit -f 8; larch link a.o big.o -o out") == (
        1,
        "out: error: cannot write: File too large\n",
    )
    assert sorted(os.listdir()) == ["a.o", "a.s", "big.o"]


def paused(*arguments):
    """A run that waits for its last input, and the pipe which that comes through."""
    os.mkfifo("pipe")
    process = subprocess.Popen([*LARCH_RELAX, *arguments, "pipe"], stderr=subprocess.PIPE, text=True)
    return process, open("pipe", "wb")


@pytest.mark.parametrize("command", [["link", "-o", "out"], ["check"]], ids=["link", "check"])
@pytest.mark.parametrize("size", [0, 5000, None], ids=["emptied", "cut", "rewritten"])
def test_an_input_that_changes_in_mid_run(command, size, folder):
    os.utime("big.o", (0, 0))
    process, pipe = paused(*command, "big.o")
    with pipe, open("big.o", "r+b") as big:
        big.write(b"\xff" * os.path.getsize("big.o")) if size is None else big.truncate(size)
        big.flush()
        pipe.write((folder / "a.o").read_bytes())
    said = process.communicate()[1]
    assert (process.returncode, said) == (1, "big.o: error: the file changed while it was being read\n")
    assert sorted(os.listdir()) == ["a.o", "a.s", "big.o", "pipe"]


@pytest.mark.parametrize("command", ["assemble", "link", "dump", "check"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_run_by_that_signal(command, number):
    process, pipe = paused(command)
    with pipe:
        process.send_signal(number)
        assert (process.communicate()[1], process.returncode) == ("", -number)
