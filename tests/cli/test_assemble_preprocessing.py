"""`.S` files through the command, with the built-in preprocessor and with $CPP."""

import codecs

import pytest

from larch_relax import assemble
from tests.assembler.objects import Elf
from tests.cli.test_assemble import folder, invoke  # noqa: F401 - a fixture
from tests.tools import need

pytestmark = pytest.mark.usefixtures("folder")
SOURCE = """#include "values.h"
#if defined __loongarch_lp64 && __loongarch_frlen == 64 && !defined __x86_64__ && !defined GONE
.word FROM_HEADER, FROM_FLAG, FORCED
#endif
# an ordinary comment
"""


@pytest.fixture(params=["built-in", "cpp"])
def either(request, monkeypatch):
    if request.param == "cpp":
        monkeypatch.setenv("CPP", f"{need('cpp')} -undef -nostdinc")
    else:
        monkeypatch.setenv("PATH", "")


def words(path):
    return Elf((path / "a.out").read_bytes()).words()


def test_headers_definitions_and_dependencies(tmp_path, either):
    (tmp_path / "inc").mkdir()
    (tmp_path / "inc/values.h").write_text("#define FROM_HEADER 1\n")
    (tmp_path / "forced.h").write_text("#define FORCED FROM_FLAG + 1\n")
    (tmp_path / "b.S").write_text(SOURCE)
    invoke("b.S -Iinc -include forced.h -DFROM_FLAG=2 -D GONE -UGONE --MD b.d")
    rule = (tmp_path / "b.d").read_text().replace("./", "").partition("\n\n")[0]
    assert rule.replace("\\", "").split() == ["a.out:", "b.S", "forced.h", "inc/values.h"]
    assert words(tmp_path) == [1, 2, 3]
    assert "values.h" in invoke("b.S", 1).stderr


def test_warnings(tmp_path, either):
    (tmp_path / "b.S").write_text("#warning careful\n")
    assert "careful" in invoke("b.S").stderr
    assert invoke("b.S -W").stderr == ""
    invoke("b.S --fatal-warnings", 1)
    (tmp_path / "b.S").write_text("#warning careful\nbad\n")
    assert "careful" in invoke("b.S", 1).stderr


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", [8, 64, 64, 1, 0]),
        ("-mabi=ilp32", [4, 32, 32, 0, 1]),
        ("-march=loongarch32r", [4, 32, 32, 0, 1, 7]),
    ],
)
def test_the_macros_of_the_target(tmp_path, either, flags, expected):
    (tmp_path / "b.S").write_text(
        ".word __SIZEOF_POINTER__, _LOONGARCH_SZLONG, __loongarch_xlen\n"
        "#if defined __loongarch64 && _LOONGARCH_SIM == _ABILP64\n.word 1, 0\n#endif\n"
        "#if defined __loongarch32 && _LOONGARCH_SIM == _ABILP32\n.word 0, 1\n#endif\n"
        "#ifdef __loongarch32r\n.word 7\n#endif\n"
    )
    assert invoke(f"b.S {flags} {'-D__loongarch32' if flags else ''}").stderr == ""
    assert words(tmp_path) == expected


def test_preprocessing_alone(tmp_path, either):
    (tmp_path / "b.S").write_text("#define N 5\n.word N\nbad\n")
    invoke("-E b.S -o b.s")
    assert invoke("b.s", 1).stderr.startswith("b.S:3:1: error")
    assert invoke("-E -P b.S").stdout == ".word 5\nbad\n"
    assert "#define N 5\n" in invoke("-E -dM b.S").stdout
    assert invoke("-E -P -DX=1", input="X\n").stdout == "1\n"
    invoke("-E b.S --MD b.d")
    assert (tmp_path / "b.d").read_text().startswith("b.o:")
    assert "would overwrite" in invoke("-E a.s -o b.S", 1).stderr
    assert "need -E" in invoke("-P b.S", 2).stderr


def test_the_language_can_be_named(tmp_path, either):
    invoke("-x assembler-with-cpp -DN=3", input=".word N\n")
    assert words(tmp_path) == [3]
    (tmp_path / "b.S").write_text("# if only\n.word 4\n")
    invoke("-x assembler b.S")
    assert words(tmp_path) == [4]
    assert Elf(assemble(b".word N", preprocess=True, preprocessor_arguments=["-D", "N=6"])).words() == [6]


def test_a_preprocessor_that_cannot_be_run(tmp_path, monkeypatch):
    (tmp_path / "b.S").write_text("nop\n")
    monkeypatch.setenv("CPP", "no-such-preprocessor -E")
    assert "which $CPP names, cannot be run" in invoke("b.S", 1).stderr
    monkeypatch.setenv("CPP", "'open")
    assert "cannot split $CPP" in invoke("b.S", 1).stderr


def test_an_error_shows_the_line_as_it_was_written(tmp_path):
    (tmp_path / "x.h").write_text(
        "#define t0 $t0\n#define SET(r, n) nop; ori r, r, n\n/*\n*/\t  zzzzz // why\n"
    )
    (tmp_path / "b.S").write_text('#include "x.h"\n  addi.w  t0, t0, 5000\nnop; SET(t0,\n  -1)\n')
    assert invoke("b.S", 1).stderr.splitlines() == [
        "x.h:4:6: error: unknown instruction 'zzzzz'",
        "*/        zzzzz // why",
        "          ^",
        "b.S:2:19: error: 5000 does not fit; addi.w takes -2048..2047",
        "  addi.w  t0, t0, 5000",
        "                  ^",
        "b.S:2: note: the preprocessor made this of it",
        "  addi.w $t0, $t0, 5000",
        "                   ^",
        "b.S:3:6: error: -1 does not fit; ori takes 0..4095",
        "nop; SET(t0,",
        "     ^",
        "b.S:3: note: the preprocessor made this of it",
        "nop; nop; ori $t0, $t0, -1",
        "                        ^",
    ]


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
def test_files_as_editors_save_them(tmp_path, ending):
    header = b"#define PAIR(a) \\  \n  .word a, a /* \xb2\xe2\xca\xd4 */\n#define N 2 // \xff"
    (tmp_path / "x.h").write_bytes(codecs.BOM_UTF8 + header.replace(b"\n", ending))
    (tmp_path / "b.S").write_bytes(
        codecs.BOM_UTF8 + b'#include "x.h"\nPAIR(N) # \xb2\xe2\n'.replace(b"\n", ending)
    )
    invoke("b.S")
    assert words(tmp_path) == [2, 2]
    (tmp_path / "x.h").write_text("#define N 2\n", "utf-16")
    assert "x.h: error: the file is UTF-16" in invoke("b.S", 1).stderr


def test_a_character_that_ends_in_a_backslash(tmp_path):
    (tmp_path / "b.S").write_text("nop\nnop // 功\nnop\n", "big5")
    assert invoke("b.S").stderr.startswith("b.S:2: warning: this line ends in a backslash")


def test_a_test_in_the_style_of_the_la32r_suites(tmp_path):
    (tmp_path / "b.S").write_text(
        "#define t0 $r12\n#define UPPER(n) (n >> 12) & 0x80000 ? (n >> 12) - 0x100000 : (n >> 12)\n"
        "##a comment\n #li t0, 0\nlu12i.w t0, UPPER(0xbfaff000); ;; li t0, 0xffffffff\nrdcntid t0\n"
    )
    invoke("-mabi=ilp32 b.S")
    plain = b"lu12i.w $t0, -0x40501\naddi.w $t0, $zero, -1\nrdtimel.w $zero, $t0"
    assert words(tmp_path) == Elf(assemble(plain)).words()
