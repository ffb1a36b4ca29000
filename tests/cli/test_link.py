import json
import os
import resource
from hashlib import sha1

import pytest
from click.testing import CliRunner

import larch_relax
from larch_relax.cli.main import main
from larch_relax.linker.synthetic import notes
from tests.linker.linking import START, Output, link, obj
from tests.tools import larch


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.o").write_bytes(obj(START + "la.pcrel $a0, _start"))
    (tmp_path / "bad.o").write_bytes(obj(START + "bl nowhere"))
    return tmp_path


def invoke(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_writes_an_executable_a_out(folder):
    assert invoke("link", "a.o").exit_code == 0
    assert os.access("a.out", os.X_OK)
    assert invoke("link", "-r", "a.o", "-o", "b.o").exit_code == 0
    assert not os.stat("b.o").st_mode & 0o111


@pytest.mark.parametrize("entry", [["-e", "9"], ["-e9"], ["--entry=9"], ["--entry", "9"], ["-entry=9"]])
def test_spellings(entry, folder):
    assert invoke("link", "a.o", *entry, "-omagic").exit_code == 0
    assert Output((folder / "magic").read_bytes()).elf["e_entry"] == 9


@pytest.mark.parametrize(
    ("arguments", "clue"),
    [
        ([], "no input files"),
        (["--gc-sectoins"], "did you mean '--gc-sections'?"),
        (["--gdb-index"], "not supported"),
        (["-z", "memory-seal"], "not supported"),
        (["-z", "max-page-size=3"], "power of two"),
        (["--relax=yes"], "takes no value"),
        (["-o"], "needs a value"),
        (["-m", "elf_x86_64"], "elf64loongarch"),
        (["-Ttext=start"], "hexadecimal number"),
        (["--section-start", ".text"], "SECTION=ADDRESS"),
        (["--end-group"], "no group is open"),
        (["--pop-state"], "no --push-state"),
        (["-r", "-shared"], "cannot be used with"),
        (["--report", "a.txt"], ".json or .html"),
        (["--build-id=long"], "expected one of"),
    ],
)
def test_wrong_usage(arguments, clue):
    result = invoke("link", *(["a.o"] if arguments else []), *arguments)
    assert (result.exit_code, clue in result.stderr) == (2, True), result.stderr


def test_questions():
    assert "supported targets: elf64-loongarch" in invoke("link", "--help").stdout
    assert larch_relax.__version__ in invoke("link", "--version", "absent.o").stdout
    assert invoke("link", "-v").stdout.startswith("GNU ld (compatible: larch-relax)")


def test_default_script_can_be_given_back(folder):
    (folder / "default.ld").write_text(invoke("link", "--verbose").stdout.split("=" * 50)[1])
    invoke("link", "a.o", "-o", "implicit")
    invoke("link", "a.o", "-T", "default.ld", "-o", "explicit")
    assert (folder / "implicit").read_bytes() == (folder / "explicit").read_bytes()


def test_response_files(folder):
    (folder / "inner").write_bytes(b'\xef\xbb\xbf-o "with space"\r\n')
    (folder / "outer").write_text("a.o @inner")
    assert invoke("link", "@outer").exit_code == 0
    assert (folder / "with space").exists()
    for contents, clue in [
        (b"@outer", "name itself"),
        (b"'open", "no closing quotation"),
        ("a.o".encode("utf-16"), "UTF-16"),
    ]:
        (folder / "outer").write_bytes(contents)
        assert clue in invoke("link", "@outer").stderr


def test_side_files(folder):
    options = [
        "-Map",
        "map",
        "--report",
        "r.json",
        "--report=r.html",
        "--report",
        "-",
        "--dependency-file=deps",
    ]
    assert "deleted 4 bytes" in invoke("link", "a.o", *options).stdout
    assert json.loads((folder / "r.json").read_text())["totals"]["deleted_bytes"] == 4
    assert (folder / "r.html").read_text("utf-8").startswith("<!doctype html>")
    assert "_start" in (folder / "map").read_text()
    assert (folder / "deps").read_text() == "a.out: \\\n  a.o\n\na.o:\n"


def test_build_id_is_the_hash_of_the_hashes_of_blocks(monkeypatch):
    monkeypatch.setattr(notes, "_BLOCK_SIZE", 100)
    program = link(".globl _start\n_start: ret\n.data\n.fill 999, 1, 7", options="--build-id")
    identity = bytes.fromhex(next(program.section(".note.gnu.build-id").iter_notes())["n_desc"])
    blank = bytearray(program.image)
    start = program.section(".note.gnu.build-id")["sh_offset"]
    blank[start : start + 36] = bytes(36)
    digests = [sha1(blank[at : at + 100]).digest() for at in range(0, len(blank), 100)]
    assert identity == sha1(b"".join(digests)).digest()


def test_build_id_follows_the_contents(folder):
    def identity(*options):
        invoke("link", "a.o", *options)
        return next(Output((folder / "a.out").read_bytes()).section(".note.gnu.build-id").iter_notes())[
            "n_desc"
        ]

    assert identity("--build-id") == identity("--build-id=sha1") != identity("--build-id", "--no-relax")
    assert [len(identity(f"--build-id={style}")) for style in ("sha1", "md5", "uuid")] == [40, 32, 32]
    assert identity("--build-id=0xc0ffee") == "c0ffee"


def test_failure_leaves_the_old_output(folder):
    (folder / "a.out").write_text("old")
    assert invoke("link", "bad.o").exit_code == 1
    assert invoke("link", "a.o", "-Map", "absent/map").exit_code == 1
    assert (folder / "a.out").read_text() == "old"


def test_full_disk_leaves_the_old_output_and_no_litter(folder):
    (folder / "a.out").write_text("old")
    before = set(os.listdir())
    result = larch(
        "link", "a.o", check=False, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))
    )
    assert (result.returncode, "cannot write" in result.stderr) == (1, True)
    assert ((folder / "a.out").read_text(), {name for name in os.listdir() if "coverage" not in name}) == (
        "old",
        before,
    )


@pytest.mark.parametrize("option", ["-o", "-Map"])
def test_input_is_not_overwritten(option):
    assert "would overwrite the input" in invoke("link", "a.o", option, "./a.o").stderr


def test_api_writes_only_on_request(folder):
    (folder / "-dash.o").write_bytes((folder / "a.o").read_bytes())
    image = larch_relax.link(["-dash.o"]).image
    assert not (folder / "a.out").exists()
    larch_relax.link([folder / "a.o"], output=folder / "saved")
    assert (folder / "saved").read_bytes() == image


def test_shims_replace_only_their_own(folder):
    assert invoke("shims", "bin").exit_code == invoke("shims", "bin").exit_code == 0
    (folder / "bin/ld").write_text("a real linker")
    assert "is not a shim" in invoke("shims", "bin").stderr
    assert (folder / "bin/ld").read_text() == "a real linker"
    assert "cannot create the folder" in invoke("shims", "a.o/bin").stderr


def test_more_inputs_than_file_descriptors(folder):
    for number in range(300):
        (folder / f"{number}.o").write_bytes(obj(".data\n.byte 1\n.section .unused\n.space 70000"))
    limit = (200, 200)
    larch(
        "link",
        "a.o",
        *(f"{n}.o" for n in range(300)),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, limit),
    )
    assert Output((folder / "a.out").read_bytes()).section(".data")["sh_size"] == 300


def test_who_mentions_a_symbol(folder):
    (folder / "user.o").write_bytes(obj("b _start"))
    traced = invoke("link", "user.o", "a.o", "-y", "_start").stdout
    assert traced.splitlines() == ["a.o: definition of _start", "user.o: reference to _start"]
    assert invoke("link", "user.o", "a.o", "--cref").stdout.split()[-3:] == ["_start", "a.o", "user.o"]


@pytest.mark.parametrize("option", ["--just-symbols", "-R"])
def test_symbols_of_another_program(option, folder):
    (folder / "user.o").write_bytes(obj(".data\npointer: .dword _start"))
    invoke("link", "a.o", "-Ttext=0x1c000000", "-o", "rom")
    assert invoke("link", "user.o", option, "rom").exit_code == 0
    program = Output((folder / "a.out").read_bytes())
    assert (program.number("pointer"), program.section(".text")) == (0x1C000000, None)


def test_package_metadata(folder):
    invoke("link", "a.o", '--package-metadata={"a":1%[comma]"b":2%2C"c":3}')
    [note] = Output((folder / "a.out").read_bytes()).section(".note.package").iter_notes()
    assert (note["n_name"], json.loads(note["n_descdata"].rstrip(b"\0"))) == ("FDO", {"a": 1, "b": 2, "c": 3})


@pytest.mark.parametrize(("word", "answer"), [("--gc-s", "plain,--gc-sections"), ("a.", "file,a.")])
def test_shell_completion(word, answer):
    settings = {
        "_LARCH_RELAX_COMPLETE": "bash_complete",
        "COMP_WORDS": f"larch-relax link {word}",
        "COMP_CWORD": "2",
    }
    assert larch(env=os.environ | settings).stdout.split() == [answer]
