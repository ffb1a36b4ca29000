"""Each option does to the object what it does in GNU as."""

import re

import pytest
from click.testing import CliRunner

from larch_relax.cli.assemble_options import REFUSED, TABLE
from larch_relax.cli.main import main
from larch_relax.gnu_options import OptionError
from tests.assembler.objects import GNU_LD, Elf, gnu, link, ours
from tests.assembler.test_language import SNIPPETS, sections_of, symbols_of
from tests.tools import TRIPLE, larch, qemu, run

LOADS = """la $a0, x; la.got $a0, x; la.local $a0, x; la.pcrel $a0, x; la.got $a0, $a1, x; call36 x
    .type t, @tls_object; la.tls.le $a0, t; la.tls.ie $a0, t; la.tls.gd $a0, t; la.tls.ld $a0, t
    la.tls.desc $a0, t; la.tls.desc $a0, $a1, t"""
NO_EFFECT = "--traditional-format --no-pad-sections --reduce-memory-overheads --hash-size=9 -nocpp -J -w -X"


@pytest.fixture
def assemble(tmp_path):
    def command(source, flags, status=0):
        (tmp_path / "a.s").write_bytes(source.encode() + b"\n")
        arguments = ["assemble", *flags.split(), str(tmp_path / "a.s"), "-o", str(tmp_path / "a.o")]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stderr

    return command


def facts(elf):
    names = [name for name, *_ in sections_of(elf) if name]
    return (
        sections_of(elf),
        symbols_of(elf),
        {name: elf.data(name) for name in names},
        # The two name places differently.
        {name: [entry[:2] for entry in elf.relocations(name)] for name in names},
    )


@pytest.mark.parametrize(
    ("flags", "source"),
    [
        ("-mla-global-with-abs", LOADS),
        ("-mla-global-with-pcrel", LOADS),
        ("-mla-local-with-abs", LOADS),
        ("-mno-relax -mla-global-with-pcrel -mla-global-with-abs", "la $a0, x; la.got $a0, x"),
        ("-mthin-add-sub", ".data; a: .long 0, x - a, x - a + 8; .quad x - a; .short x - a"),
        (
            "-mignore-start-align",
            '.align 4; nop; .align 4; nop; .section a, "ax"; x: .align 3; .align 4; nop',
        ),
        ("--alternate", ".macro m a; .byte a; .endm; m %1+2"),
        ("--sectname-subst", '.section a, "ax"; .section %S.b, "+"; .pushsection %S.c'),
        ("-R", "nop; .section .data; .word 1; .pushsection .data, 1; .word 2; .popsection; .text; ret"),
        ("-R", ".data; a: .word 1; .text; nop; .data 1; b: .word 2; .section .data.c; .byte 3"),
        ("--strip-local-absolute", "a = 1; .globl b; b = 2; .word a"),
        ("--elf-stt-common=yes", ".comm a, 4; .lcomm b, 4; .tls_common c, 4"),
        (
            "--generate-missing-build-notes=yes",
            'nop; .section a, "ax"; nop; .section b, "axG", @progbits, g, comdat; g:',
        ),
        ("--size-check=warning", ".globl b; a: .size a, b"),
        ("--noexecstack", "nop"),
    ],
)
def test_the_effect_is_that_in_gnu_as(tmp_path, assemble, flags, source):
    assemble(source, flags)
    assert facts(Elf((tmp_path / "a.o").read_bytes())) == facts(gnu(tmp_path, source, *flags.split()))


def test_the_first_definition_of_a_symbol_holds(tmp_path, assemble):
    flags = "--defsym a=1 --defsym a=2"
    assemble(".byte a", flags)
    assert Elf((tmp_path / "a.o").read_bytes()).data() == gnu(tmp_path, ".byte a", *flags.split()).data()


@pytest.mark.parametrize("linker", [GNU_LD, "ours"])
def test_absolute_got_loads_run(tmp_path, linker):
    elf = ours(
        """.globl _start, x; _start: la.got $t0, x; ld.w $t0, $t0, 0; la.tls.ie $t1, t; add.d $a0, $t0, $t1
        li.w $a7, 93; syscall 0; .data; x: .word 30; .section .tbss; .space 12; t: .space 4""",
        la_global="abs",
    )
    if linker == "ours":
        larch("link", elf.save(tmp_path / "a.o"), "-o", tmp_path / "program")
    else:
        link(tmp_path, elf, linker)
    assert qemu(tmp_path / "program", check=False).returncode == 42


def test_a_thin_difference_counts_from_its_label():
    elf = ours("a: nop; .long x - a + 1; b: call36 f; .long x - b", thin_add_sub=True)
    assert elf.relocations()[0] == (4, "32_PCREL", "x", 5)
    assert elf.offsets("SUB32") == [16]


def test_a_source_that_needs_an_executable_stack_keeps_it():
    elf = ours('.section .note.GNU-stack, "x"', executable_stack=False)
    assert elf.section(".note.GNU-stack")["sh_flags"] == 4


@pytest.mark.parametrize("name", ["kernel", "codec", "section flags", "data alignment"])
def test_ignored_options_change_nothing_in_gnu_as(tmp_path, assemble, name):
    assemble(SNIPPETS[name], NO_EFFECT)
    assert facts(gnu(tmp_path, SNIPPETS[name], *NO_EFFECT.split())) == facts(gnu(tmp_path, SNIPPETS[name]))


def test_every_option_in_the_help_of_gnu_as_is_known():
    listed = re.findall(r"(?m)^  (--?[a-zA-Z][\w+-]*)(?:, (--[\w-]+))?", run(f"{TRIPLE}-as", "--help").stdout)
    names = {name.lstrip("-") for pair in listed for name in pair} - {"", "gdwarf-"}
    known = {name for row in [*(option.names for option in TABLE.options), *REFUSED] for name in row.split()}
    assert len(names) > 50
    assert names - known == set()


@pytest.mark.parametrize("name", [name for names in REFUSED for name in names.split()])
def test_a_refusal_has_a_reason(name):
    with pytest.raises(OptionError, match="is not supported: "):
        TABLE.parse(None, [TABLE.spelling(name)], print)


def test_multibyte_characters(assemble):
    source = 'nop\n.ascii "é"\nà: nop'
    assert assemble(source, "--multibyte-handling=allow") == ""
    assert re.findall(r"a\.s:(\d)", assemble(source, "--multibyte-handling=warn")) == ["2", "3"]
    assert re.findall(r"a\.s:(\d)", assemble(source, "--multibyte-handling=warn-sym-only")) == ["3"]


def test_what_is_printed(assemble):
    source = ".macro m; bad; .endm; m"
    assert "in the macro" in assemble(source, "--no-info --info", 1)
    assert "in the macro" not in assemble(source, "--no-info", 1)
    assert "total time in assembly" in assemble("nop", "--statistics")
    assert "cpu-type = loongarch64" in assemble("bad", "--dump-config")
