import gc

import pytest

from larch_relax import LarchError, assemble
from tests.assembler.objects import faults, ours

# Each line is a source, and behind `=>` a part of its message.
MISTAKES = r"""
addi.d $a0, $a0, 4096                   => 4096 does not fit; addi.d takes -2048..2047
ldptr.d $a0, $a0, 2                     => in steps of 4
addi.d $a0, $a0, n; n = 4096            => this operand takes -2048..2047
addi.dd $a0, $a0, 1                     => did you mean 'addi.d'?
move a0, $a1                            => did you mean '$a0'?
move $a0, $f0                           => expected a general register, found '$f0'
move $a0, (1)                           => expected a general register, found '(1)'
add.d $a0, $a1                          => add.d takes the operands rd, rj, rk
ret $a0                                 => expected the end of the statement
ret , 1                                 => ret takes no operands
move $a0 $a1                            => expected ','
addi.d $a0, $a0, $a1                    => expected a number, found '$a1'
ld.d $a0, $a0, x                        => 'x' is not defined
x: ld.d $a0, $a0, x                     => only the linker knows the address of 'x'
amswap.w $a0, $a0, $a1                  => must differ
amswap.w $a0, $a1, $a2, 4               => no offset but 0
bstrpick.d $a0, $a0, 1, 2               => must not be below
csrxchg $a0, $ra, 1                     => cannot be in $r0 or $r1
ori $a0, $a0, %pc_lo13(x)               => did you mean 'pc_lo12'?
ori $a0, $a0, %pc_hi20(x)               => does not fit this operand
ldptr.d $a0, $a0, %pc_lo12(x)           => does not fit this operand
preld %pc_lo12(x), $a0, 0               => does not fit this operand
ori $a0, $a0, %abs_lo12 x               => expected '('
ori $a0, $a0, %abs_lo12(1) + 1          => inside the modifier's parentheses
ld.d $a0, $a0, %got_pc_lo12(4)          => needs a symbol
.float 0x3f800000                       => not a floating-point number
li.w $a0, 1 << 32                       => does not fit in 32 bits
la.got $a0, x + 4096                    => cannot add 4096
la.tls.ie $a0, 4                        => needs a symbol
la.tls.desc $a1, x                      => always loads $a0
la.pcrel $a0, $a0, x                    => must differ from the first
b a; .byte 1; a:                        => 5 does not fit; a branch's distance takes
b 1f                                    => the label '1f' is not defined
b 1b                                    => no label 1: before
b .Lgone                                => '.Lgone' is not defined
a: nop; a:                              => 'a' is already defined
.eqv a, b; a:                           => 'a' is already defined
.equiv a, 1; .equiv a, 2                => 'a' is already defined
a = b; b = a; .word a                   => defined in terms of itself
a = a + 1                               => defined in terms of itself
.eqv a, a + 1; .word a                  => nests over 100 deep
.globl a; a = b - c                     => 'b' is not defined
.wrod 1                                 => did you mean '.word'?
@                                       => expected an instruction, a directive or a label
"": nop                                 => cannot be empty
.globl 	                                => expected a name
.byte 256                               => 256 does not fit
.byte n; n = -300                       => -300 does not fit
a: la $a0, x; .space 600; b: .byte b - a => 608 does not fit
a: la $a0, x; b: .uleb128 a - b         => cannot be -8
.word 09                                => '09' is not a whole number
.octa 0x100000000000000000000000000000000 => does not fit; 128 bits
.word (1                                => expected ')'
.word 1 +                               => expected a number or a symbol
.word 1 / 0                             => division by zero
.word 1 / n; n = 0                      => division by zero
.word 1 << 64                           => cannot shift by 64
.word a + b                             => this many symbols
.word a * 2                             => 'a' is not defined
.byte '                                 => a character must follow
.byte 'é'                               => must be one byte
.ascii "open                            => no closing quote
.ascii x                                => expected a string
.float one                              => not a floating-point number
.float 1e39                             => too large
.double 1e999                           => too large
.base64 "a"                             => not base64
.incbin "/"                             => cannot find
.include "absent"                       => cannot find a file named 'absent'
.balign 3                               => must be a power of two
.p2align 31                             => must be 0..30
.space -1                               => the size must be
.space n; n = -1                        => the size must be
.space 1 << 50                          => the size must be
.space 1 << 31                          => larger than the limit
.space n; n = 1 << 31                   => larger than the limit
.bss; .rept 3; .space 1 << 45; .endr    => '.bss' would be larger
a: .space b - a + 1; b:                 => never settles
.fill 1, 9                              => must be 0..8
nop; .org 0                             => cannot move back
nop; .org n; n = 0                      => cannot move back
.org x; .data; x:                       => not in this section
a: .space n; b: .if b - a; .endif; n = 1 => is not known yet
a: beqz $a0, c; b: .if b - a; .endif; .space 1 << 22; c: => a far branch changes the distance
.bss; .byte 1                           => can hold only zeros
.bss; .dword x                          => can hold only zeros
.section .a, "q"                        => unknown section flag
.section .a, "1z"                       => unknown section flag
.section .a, "a", @progbit              => did you mean 'progbits'?
.section .a, "a", @4                    => needs links
.section .a, "a", @progbits, comdat     => behind a group
.section .a, "a"; .section .a, "aw"     => other flags
.section .a,"aM",@progbits,1; .section .a,"aM",@progbits,2 => entries of 1 bytes
.section .a, "ao", @progbits, x         => which is not defined
.section                                => expected a name
.attach_to_group a; .attach_to_group b  => already in the group
.subsection -1                          => must be 0..2147483647
.type a, @fucntion                      => did you mean 'function'?
a: .size a, b                           => in the size of 'a'
.weak a; .comm a, 4                     => both weak and common
.symver a, b                            => expected name@version
.symver a, a@V, other                   => local, hidden or remove
.symver a, a@@V                         => needs a definition
.comm a, 4; .symver a, a@V              => cannot have a version
.option pic                             => unknown .option
.option pop                             => no .option push
.reloc 0, R_LARCH_B62                   => did you mean 'R_LARCH_B26'?
.reloc 0, R_LARCH_64                    => outside the 0 bytes
.reloc x, R_LARCH_NONE                  => must be a label
.error "stop here"                      => stop here
.err                                    => has an .error
.abort; junk                            => has an .abort
/* open                                 => no closing */
.if 1                                   => has no .endif
.if 0                                   => has no .endif
.if x; junk; .endif                     => 'x' is not defined before this line
.else                                   => no .if before
.endif                                  => no .if before
.if 1; .else; .else; .endif             => only .endif can follow
.endm                                   => has no .macro
.endr                                   => has no .rept
.exitm                                  => outside any macro
.macro m                                => has no .endm
.rept 1                                 => has no .endr
.macro m; .endm; .macro M; .endm        => already defined
.macro m a, a; .endm                    => named twice
.macro m a:vararg, b; .endm             => can follow a :vararg
.macro m a:opt; .endm                   => :req or :vararg
.macro m a:req; .endm; m                => needs a value for 'a'
.macro m a; .endm; m 1, 2               => takes 1 argument
.macro m a; .endm; m b=1                => no parameter 'b'
.altmacro; .macro m a; .endm; m <1      => no closing >
.macro m; m; .endm; m                   => does one call itself?
.macro m a; m \a\a; .endm; m x          => expand to over
.rept 1 << 40; nop; .endr               => the count of .rept must be
.rept 9999; .rept 9999; .rept 9999; nop; .endr; .endr; .endr => make over
.cfi_offset 1, 0                        => no .cfi_startproc
.cfi_startproc                          => has no .cfi_endproc
.cfi_startproc; .cfi_startproc          => before this one
.cfi_startproc fast                     => expected 'simple'
.struct 0; .cfi_startproc               => cannot be in a .struct
.cfi_startproc; .cfi_offset 1, 4        => a multiple of 8
.cfi_startproc; .cfi_restore_state      => no .cfi_remember_state
.section .a, #alloc                     => # starts a comment
.cfi_startproc; .cfi_lsda 1, x          => the encoding 0x1
.cfi_startproc; .cfi_return_column 256  => must be 0..255
.cfi_startproc; a: .cfi_label a; .cfi_endproc => already defined
.cfi_startproc; .cfi_val_encoded_addr 1, 0xff => cannot be omitted
.cfi_sections .text                     => expected .eh_frame or .debug_frame
.cfi_startproc; .cfi_endproc; .section .eh_frame,"ax" => must be a section of data
.loc 1 1                                => no .file has given
.file 1 "a"; .file 1 "b"                => already names 'a'
.file 1 "a" crc 1                       => only 'md5' or 'source'
.file 1 "a"; .loc 1 1 is_stm 1          => did you mean 'is_stmt'?
.file 1 "a"; .loc 1 1, 2                => expected the end
.file 1 "a"; .loc 1 1; .loc 1 2 view 0  => must be 0, at a new address
.fill 2, , 1                            => give the size of each item
.float 1_0                              => not a floating-point number
.symver a, a@V; .symver a, a@W          => already stands for 'a@V'
a: .symver a, a@@@V; .symver a, a@@@W   => already stands for 'a@@V'
.section .a, "dw"                       => needs the flag a
li $t0, 5                               => needs a suffix: li.d, li.w
.octa 0x1_2                             => not a whole number
li.d $a0, 0x10000000000000001           => more than 64 bits
addi.d $a0, $a0, 0x10000000000000001    => more than 64 bits
.byte 0xffffffffffff0000                => does not fit
.octa (1 << 100) / 3                    => too wide
.float 0f:123456789                     => too large
.ascii <256>                            => 0..255
1$: 1$:                                 => '1$' is already defined
b 1$                                    => the label '1$' is not defined
.comm a, 4; .weak a                     => both weak and common
.bss; .space 100, 1                     => can hold only zeros
.bss; nop                               => can hold only zeros
.section .a, "a", @09                   => not a number
.fail 499                               => has a .fail 499
.stabs "a", 1, 2, 3, 4                  => not supported: stabs is obsolete
.dc.x 1.5                               => not supported: LoongArch has no 80-bit
.gnu_attribute 4, "a"                   => 'a' is not defined
.section .note, "ax"; .version "1"      => must be a section of data
"""


@pytest.mark.parametrize(("source", "cause"), [line.split(" => ") for line in MISTAKES.strip().splitlines()])
def test_a_mistake_is_named(source, cause):
    found = faults(source.rstrip())[0]
    assert cause in found.message
    assert found.place.startswith("<bytes>:1:")


@pytest.mark.parametrize(
    "source",
    [
        ".bss\n.byte 0\n.byte 1\n.byte 0",
        ".bss\n.byte 0\n.balign 4096, 1\n.byte 0",
        "a: nop\nnop\n.space b - a + 1\nb:",
        "a: nop\nnop\n.size a, b\n.globl a",
    ],
)
def test_a_fault_that_is_found_late_names_its_own_line(source):
    assert [found.place for found in faults(source)] == ["<bytes>:3:1"]


def test_line_directives_renumber():
    found = faults('.file "x.s"\n.line 7\nbad\n.linefile 20 "y.s"\nbad')
    assert [message.place for message in found] == ["x.s:8:1", "y.s:20:1"]


def test_a_message_shows_the_place():
    assert [str(found) for found in faults("nop\n\taddi.d\t$a0, $a0, 4096 # note\nnop; bad\x1b")] == [
        "<bytes>:2:19: error: 4096 does not fit; addi.d takes -2048..2047\n"
        "        addi.d  $a0, $a0, 4096 # note\n"
        "                          ^",
        "<bytes>:3:6: error: unknown instruction 'bad'; did you mean 'and'?\nnop; bad\\x1b\n     ^",
    ]


def test_a_message_from_a_macro_shows_the_expansion_and_the_call():
    (found,) = faults(".macro m n\n  .byte \\n\n.endm\nm 1\nm 300")
    assert found.place == "<bytes>:2:9"
    assert found.details == ("  .byte 300", "        ^", "<bytes>:5: note: in the macro 'm', called here")


def test_line_markers_name_the_original_file():
    found = faults('# 7 "a.c" 1\nnop\nbad\n# 0 "" 2\nbad\n#line 3 "b\\\\c.S"\nnop;  bad')
    assert [message.place for message in found] == ["a.c:8:1", "<bytes>:5:1", "b\\c.S:3:7"]


def test_one_run_finds_faults_of_every_stage():
    found = faults("b 1f\nbad\nbl x, 1\n.byte n\nn = 999")
    assert sorted(message.place for message in found) == [
        f"<bytes>:{at}" for at in ("1:1", "2:1", "3:7", "4:1")
    ]


def test_a_long_line_is_shown_in_part():
    (found,) = faults(".byte " + "1, " * 10_000 + "256")
    assert len(found.details[0]) < 200
    assert found.details[0][len(found.details[1]) - 1 :] == "256"


def test_errors_stop_at_a_hundred():
    found = faults(".byte 256\n" * 1000)
    assert (len(found), found[-1].message) == (101, "stopping after 100 errors")


def test_deep_expressions_are_refused():
    for opening in ("(", "-", "1+2*("):
        assert "nests over" in faults(".word " + opening * 5000 + "1")[0].message


def test_a_32_bit_addend_must_fit():
    assert "does not fit in 32 bits" in faults(".word x + (1 << 40)", abi="ilp32d")[0].message


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ("nop\n".encode("utf-16"), "UTF-16"),
        ("move $a0, $a1\n".encode("utf-16-le"), "UTF-16"),
        (b"\x7fELF\2\1\1\0", "an object file"),
        (b"!<arch>\n", "an object file or a library"),
        (b"\x1f\x8b\x08\0abcdefgh", "a binary file"),
    ],
)
def test_what_is_not_source_is_named(contents, cause):
    assert cause in faults(contents)[0].message


def test_a_folder_and_a_missing_file_are_named(tmp_path):
    assert "directory" in faults(tmp_path)[0].message
    assert "No such file" in faults(tmp_path / "absent.s")[0].message


def test_a_file_that_includes_itself(tmp_path):
    (tmp_path / "a.s").write_text('.include "a.s"\n.incbin "a.s", 999')
    assert "does one call itself?" in faults(tmp_path / "a.s")[0].message
    (tmp_path / "a.s").write_text('.incbin "a.s", 999')
    assert "has 18 bytes" in faults(tmp_path / "a.s")[0].message


def test_an_empty_source_gives_an_empty_object():
    assert ours("").data() == b""


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ('.warning "careful"', "careful"),
        ("#define A 1", "only a comment here"),
        (".fill -1", "does nothing"),
        (".byte 1,", "a value is missing"),
        (".fail 500", "has a .fail 500"),
        (".linkonce discard", "does nothing in ELF"),
        (".popsection", "no .pushsection"),
        (".previous", "no change of section"),
        ('.section .a, "aM", @progbits', "the flag M needs"),
        ('.section .a, "aG", @progbits', "the flag G needs"),
        (".comm a, 8; .comm a, 4", "the larger holds"),
        (".if a == 1; .endif; a = 1", "before it is defined"),
        (".purgem m", "no macro 'm'"),
        ('.section .text,"aw"', "keeps the flags"),
    ],
)
def test_warnings(source, cause):
    seen = []
    assemble(f".rept 2\n{source}\n.endr".encode(), on_message=seen.append)
    assert [(message.severity, cause in message.message) for message in seen] == [("warning", True)]
    assert cause in faults(source, fatal_warnings=True)[0].message
    with pytest.warns(UserWarning, match=cause):
        assemble(source.encode())


def test_bad_options_are_named():
    with pytest.raises(LarchError, match="the ABI must be one of lp64s"):
        assemble(b"", abi="n64")


def test_the_collector_is_left_as_it_was():
    faults("bad")
    assert gc.isenabled()
