"""--start-lib and --end-lib, judged by lld."""

import pytest

import larch_relax
from tests.linker.linking import START, Output, obj
from tests.tools import run

SOURCES = {
    "main.o": START + "bl first\n.weak optional\n.data\n.dword optional",
    "second.o": ".globl second\nsecond: ret",
    "first.o": ".globl first\nfirst: b second",
    "again.o": ".globl first, again\nfirst: again: ret",
    "optional.o": ".globl optional\noptional: b missing",
}


@pytest.fixture(autouse=True)
def objects(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, source in SOURCES.items():
        (tmp_path / name).write_bytes(obj(source))


@pytest.mark.parametrize(
    "line",
    [
        "main.o --start-lib second.o first.o again.o optional.o --end-lib",
        "--start-lib second.o --end-lib --start-lib again.o first.o --end-lib main.o",
        "main.o --start-group --start-lib second.o --end-lib --start-lib first.o --end-lib --end-group",
        "main.o --whole-archive --start-lib again.o optional.o --end-lib",
        "-u again --start-lib again.o --end-lib --start-lib --end-lib second.o main.o",
    ],
)
def test_only_the_objects_needed_are_linked(line, tmp_path):
    def defined(image):
        return {name for name, each in Output(image).symbols().items() if each["st_shndx"] != "SHN_UNDEF"}

    run("ld.lld-22", *line.replace("--start-group", "").replace("--end-group", "").split())
    names = {"first", "second", "again", "optional"}
    ours = larch_relax.link([], options=line.split()).image
    assert defined(ours) & names == defined((tmp_path / "a.out").read_bytes()) & names


@pytest.mark.parametrize(
    "line, message",
    [
        ("main.o --end-lib", "no --start-lib is open"),
        ("main.o --start-lib first.o --end-group", "--end-lib must come first"),
        ("main.o --start-lib absent.o --end-lib", "absent.o: error: cannot read"),
        ("main.o --start-lib first.o --end-lib", r"first\.o:\(.*undefined symbol `second`"),
    ],
)
def test_mistakes(line, message):
    with pytest.raises(larch_relax.LarchError, match=message):
        larch_relax.link([], options=line.split())
