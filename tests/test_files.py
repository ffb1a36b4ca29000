"""No output replaces what the run read, and an output is replaced whole or not at all."""

import os
import signal
import sys

import pytest

import larch_relax
from larch_relax import LarchError, files
from larch_relax.files import Output, recording, write_file, write_files
from tests.tools import run

START = b".globl _start\n_start: la.pcrel $a0, _start\n"
NO_UNNAMED_FILES = "larch_relax.drafts.Draft._open_unnamed"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "input").write_bytes(b"old")
    return tmp_path


@pytest.fixture(params=["unnamed", "named"])
def drafts(request, monkeypatch):
    if request.param == "named":
        monkeypatch.setattr(NO_UNNAMED_FILES, lambda self: None)


@pytest.mark.parametrize("read", [files.map_file, files.note_input, lambda p: files.open_input(p).close()])
@pytest.mark.parametrize("name", ["input", "./input", "hard", "soft", "here/here/input"])
def test_an_input_is_known_by_any_name(read, name, folder):
    os.link("input", "hard")
    os.symlink("input", "soft")
    os.symlink(".", "here")
    with recording(), pytest.raises(LarchError, match="would overwrite the input input"):
        read("input")
        write_files([Output("first", [b"new"]), Output(name, [b"new"])])
    assert (folder / name).read_bytes() == b"old"
    assert not os.path.exists("first")


def test_a_run_forgets_the_runs_before_it(folder):
    with recording():
        files.map_file("input")
    with recording():
        write_file("input", [b"new"])
    assert (folder / "input").read_bytes() == b"new"


@pytest.mark.parametrize("second", ["out", "./out", "soft", "here/out"])
def test_outputs_do_not_replace_each_other(second):
    os.symlink("out", "soft")
    os.symlink(".", "here")
    with pytest.raises(LarchError, match="would overwrite the output out"):
        write_files([Output("out", [b"1"]), Output(second, [b"2"])])
    assert not os.path.exists("out")


def test_outputs_may_share_a_device_or_a_descriptor(folder):
    with open("log", "ab") as log:
        names = [os.devnull, f"/dev/fd/{log.fileno()}"] * 2
        write_files(Output(name, [b"%d" % n]) for n, name in enumerate(names))
        with pytest.raises(LarchError, match="would overwrite the output"):
            write_files([Output(names[1], [b"lost"]), Output("log", [b"new"])])
    assert (folder / "log").read_bytes() == b"13"


@pytest.mark.parametrize("bad", ["missing/out", ".", "", "new/", "input/out", "loop", "a\0b", "/dev/full"])
def test_one_failure_leaves_every_output_as_it_was(bad, drafts, folder):
    os.symlink("loop", "loop")
    with pytest.raises(LarchError, match="cannot write"):
        write_files([Output("input", [b"new"]), Output(bad, [b"new"])])
    assert sorted(os.listdir()) == ["input", "loop"]
    assert (folder / "input").read_bytes() == b"old"


def test_writes_through_a_symbolic_link(drafts, folder):
    os.symlink("input", "soft")
    write_file("soft", [b"n", memoryview(b"ew")], executable=True)
    assert (folder / "input").read_bytes() == b"new"
    assert os.access("input", os.X_OK) and os.path.islink("soft")
    assert signal.pthread_sigmask(signal.SIG_BLOCK, ()) == set()


@pytest.mark.parametrize(
    ("name", "unnamed"), [("KILL", True), *((n, u) for n in ("TERM", "HUP", "INT") for u in (True, False))]
)
def test_a_signal_in_mid_write_leaves_no_temporary_file(name, unnamed, folder):
    program = f"""if True:
        import os, signal, larch_relax.files
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        if not {unnamed}:
            {NO_UNNAMED_FILES} = lambda self: None
        def chunks():
            yield b"n"
            os.kill(os.getpid(), signal.SIG{name})
            yield b"ew"
        larch_relax.files.write_file("input", chunks())
    """
    assert run(sys.executable, "-c", program, check=False).returncode == -signal.Signals[f"SIG{name}"]
    assert os.listdir() == ["input"]
    assert (folder / "input").read_bytes() in (b"old", b"new")


def test_nothing_is_made_from_an_input_that_changed_meanwhile(folder):
    refusal = pytest.raises(LarchError, match="input: error: the file changed")
    with refusal, recording(), files.open_input("input") as file:
        (folder / "input").write_bytes(b"longer")
        write_file("out", [file.read()])
    assert not os.path.exists("out")


def test_a_result_outlives_its_inputs(folder):
    path = folder / "a.o"
    path.write_bytes(larch_relax.assemble(START + b".data\n.fill 100000, 1, 7\n"))
    expected = larch_relax.link([path.read_bytes()]).image, larch_relax.link([path]).report.to_json()
    open_before = os.listdir("/dev/fd")
    result = larch_relax.link([path])
    assert len(os.listdir("/dev/fd")) <= len(open_before)
    path.write_bytes(b"")
    assert (result.image, result.report.to_json()) == expected


def test_an_endless_device_is_refused(monkeypatch):
    monkeypatch.setattr(files, "MAX_STREAM_BYTES", 1 << 20)
    with pytest.raises(LarchError, match="/dev/zero: error: longer than the limit of 1,048,576 bytes"):
        larch_relax.link(["/dev/zero"])


@pytest.mark.parametrize("options", [["-o", "args"], ["-Map", "args"], ["-Map", "input", "-o", "./input"]])
def test_the_api_refuses_to_overwrite_too(options, folder):
    (folder / "args").write_text("--gc-sections")
    with pytest.raises(LarchError, match="would overwrite"):
        larch_relax.link([larch_relax.assemble(START)], options=["@args", *options])
    assert [(folder / name).read_text() for name in ("args", "input")] == ["--gc-sections", "old"]
