"""Hand-written source, which must mean what it means to GNU as."""

import codecs
import re

import pytest

from larch_relax import assemble
from tests.assembler.objects import gnu, link, llvm, ours
from tests.tools import FIXTURES, run

SNIPPETS = {
    "integers": ".data; .byte 1,-1,255; .half 2; .hword 3; .short -4; .2byte 5; .word 6; .long 7; .int 8\n"
    ".4byte 9; .dword 10; .quad -1; .8byte 0xffffffffffffffff; .octa -2, 1<<40, 0xffffffffffffffff\n"
    ".dc.a 1; .dc.b 2; .dc.w 3; .dc.l 4; .dc 5; .byte; .word 10U, 0x10UL, 0X1f, 0B11",
    "strings": r""".data; .ascii "a\tb\101\x41\0\\\"#;/*", "x" "y"; .asciz "a", "b" "c"; .string "é"
        .string16 "ab"; .string32 "c"; .string64 "d"; .ascii "\1234\x123\q\v\f\b\r"; .byte 'a, '#', ';', '\\, '"'
        .base64 "AAEC", "/w==" """,
    "floats": ".data; .float 1, -0.0, 0f2.5, inf; .single .5; .double 1e308, -inf, 0",
    "lebs": ".data; a: .uleb128 0, 127, 128, -1, b - a, later; .sleb128 63, 64, -64, -65, a - b; b: later = 300",
    "long leb": ".data; a: .uleb128 b - a; .space 126; .uleb128 b - a; b:",
    "dot": ".data; a: .byte 1, . - a, . - a; .word 0, . - a; .uleb128 1, . - a; b = .; c = . + 2; . = . + 4; d:",
    "fills": ".data; .space 3, 7; .skip 2; .zero 2000; .fill 3; .fill 2, 3, 0x1020304; .fill 1, 8, -1; .fill 2,0,1\n"
    ".ds.l 1; .dcb.w 2, 5; .space size, 1; size = 5; .fill b - a, 2, 9; a: .byte 1, 2; b:",
    "data alignment": ".data; .byte 1; .balign 4, 9; .byte 2; .p2align 3,,2; .byte 3; .p2align 3,,7; .byte 4, 4\n"
    ".balignw 8, 0x1234; .word 5; .p2alignl 4, 0x11223344; .align 0; .balign 0; .byte 6; .balign 4096; a:",
    "code padding": "nop; .p2align 4; .byte 1; .p2align 4; nop; .balign 8, 0; a: nop",
    "org": ".data; .byte 1; .org 4, 2; a: .org a + 3; .org later; b: later = 20; .org . + (b - a); c:",
    "subsections": ".data 2; a: .byte 1; .data; .byte 2; .word a - b; .subsection 1; .balign 8; b: .byte 3\n"
    ".previous; .byte 4; .text 1; c: nop; .text; b c; .pushsection .data, 2; .byte 5; .popsection; nop",
    "sections": """.section .text.a; nop; .section .rodata.b; .byte 1; .section .bss.c; .zero 9; .section .tdata.d
        t: .byte 1; .section .tbss,"awT",@nobits; .zero 4; .section .init_array.5,"aw"; .dword 0
        .section .note.x,"a"; .section "odd name","a",%progbits; .byte 2; .section plain; .section .init; nop
        .section .m,"aM",@progbits,4; .word 1; .section .data.rel.ro,"a"; .section .kept,"aR"; .byte 1
        .section .n,"a",@0x70000001; .section .e,"e"; .section .t,"a","progbits"; .section .f,"0x3" """,
    "groups": """.section .text.f,"axG",@progbits,f,comdat; .weak f; f: b g; .section .data.f,"aw?"; .dword f
        .section .text.f,"axG",@progbits,other,comdat; g: nop; .section .u,"a",@progbits,unique,1; .byte 1
        .section .u,"a",@progbits,unique,2; .byte 2; .section .o,"ao",@progbits,g; .byte 3
        .section .late,"a"; .attach_to_group bunch; .byte 4""",
    "bindings": """.globl a, b; .weak b; .globl b; .local c; .hidden a; .protected d; .internal e; .globl d, e, u
        a: b: c: d: e: .type a, @function; .type b, %object; .type c, "function"; .type d STT_FUNC
        .size a, 4; .weak unused; .weak w; .extern x; .data; .dword w; .type q, @gnu_unique_object; q:
        "quoted name": .dword "quoted name"; é$.x:""",
    "commons": ".comm a, 5; .comm b, 100; .comm c, 8, 32; .lcomm d, 8; .local e; .comm e, 4, 16; .bss; f: .zero 3",
    "aliases": """.globl f, g; .type f, @function; f: nop; .size f, 4; g = f; .set h, f + 4; .equ k, 5; .globl k
        .equiv l, later; later = 7; .data; .dword g, h, l, outer; .set outer, undefined + 8""",
    "redefinition": ".data; .word n; n = 1; .word n; n = n + 1; .word n",
    "eqv": ".data; n = 1; .eqv twice, n * 2; .word twice; n = 5; .word twice",
    "weakref": ".weakref a, x; .weakref b, y; .weakref c, z; .data; .dword a, b, y",
    "numeric labels": "1: b 1f; 1: b 1b; b 10f; 10: 0: b 0b; .data; .dword 1b, 1f; 1: .word 1b - .",
    "section names": "nop; .data; .byte 1; .dword .data + 1, .rodata; .section .rodata; .byte 2",
    "struct": ".struct 4; first: .space 4; second: .space 8; .balign 16; third:\n.data; .byte first, second, third",
    "conditions": """.data; one = 1
        .if 0; .byte 1; .if 1; junk; .else; .endif; .else; .byte 2; .endif
        .ifdef one; .byte 3; .endif; .ifndef two; .byte 4; .endif; .ifnotdef one; .byte 5; .endif
        .ifeq 0; .byte 6; .endif; .ifne 0; .byte 7; .endif; .ifgt 1; .byte 8; .endif; .ifge -1; .byte 9; .endif
        .iflt -1; .byte 10; .endif; .ifle 1; .byte 11; .elseif 0; .byte 12; .elseif 1; .byte 13; .else; .byte 14
        .endif; .ifb; .byte 15; .endif; .ifnb x; .byte 16; .elseif 1; .byte 17; .endif
        .ifc a, a; .byte 18; .endif; .ifnc a,b; .byte 19; .endif
        .ifeqs "a", "a"; .byte 20; .endif; .ifnes "a", "a"; .byte 21; .endif
        a: .byte 0; b: .if b > a; .byte 22; .endif""",
    "macro arguments": r""".data
        .macro m a, b=9 c:vararg; .ascii "[\a][\b]"; .byte 0 \c; .endm
        m 1 + 2 3; m 1 -2; m $a0 $a1; m "a b" "c,d"; m b=2, a=1; m a,,+1,2; m (x y); M; m 1,2 ,-3
        .macro n x; .ascii "\x\()y\xy\@ \+"; .endm; n p; n q""",
    "macro over instruction": "nop; .macro nop; break 1; .endm; nop; .purgem nop; nop; .macro .mine; ret; .endm; .mine",
    "recursion": r""".data; .macro down n; .byte \n; .if \n; down "(\n-1)"; .exitm; .endif; .byte 99; .endm; down 20""",
    "repeats": r""".data; .rept 0; junk; .endr; .rept 2; .rept 3; .byte 1; .endr; .endr; .rept 3; .byte \+; .endr
        .irp x; .byte 2\x; .endr; .irp x, 1 2, "3+4"; .irpc y, 56; .byte \x, \y; .endr; .endr""",
    "altmacro": """.data; .altmacro
        .macro m n, text
        LOCAL here
here:   .byte n, n&0, . - here, text
        .endm
        m %1+2, <1, 2 !> 1>
        m 4, 5
        .noaltmacro""",
    "comments": "nop # a; b\n/* one\n# two */ nop /* ; */ ; nop\n#APP\n\t.word 1 /* x */ + 2\n.end\njunk",
    "letter case": ".DATA; .Byte 1; .TEXT; ADD.D $a0, $a0, $a1; LI.W $a0, 5",
    "reloc": ".data; a: .dword 0, 0; .reloc a + 8, R_LARCH_64, a + 1; .reloc 0, R_LARCH_32, 7; .reloc ., BFD_RELOC_NONE",
    "far branches": "a: beq $a0, $a1, b; bltu $a0, $a1, b; beqz $a0, b; bcnez $fcc1, c; .space 0x20000\n"
    "b: bgt $a0, $a1, a; bne $a0, $a1, b; .space 0x400000; c: bnez $a1, a; bceqz $fcc2, a",
    "branch pushed out of reach": "beq $a0, $a1, a; bne $a0, $a1, b; .space 0x20000 - 12; a: .space 0x100; b:",
    "kernel": (FIXTURES / "assembler/kernel.s").read_text(),
    "codec": (FIXTURES / "assembler/codec.s").read_text(),
}


def sections_of(elf):
    own_making = (".rela", ".symtab", ".strtab", ".shstrtab", ".group")
    return sorted(
        (section.name, str(section["sh_type"]), section["sh_flags"], section["sh_entsize"])
        for section in elf.file.iter_sections()
        if not section.name.startswith(own_making)
    )


def symbols_of(elf):
    def home(index):
        return index if isinstance(index, str) else elf.file.get_section(index).name

    return {
        name: (
            symbol["st_value"],
            symbol["st_size"],
            *symbol["st_info"].values(),
            symbol["st_other"]["visibility"],
            home(symbol["st_shndx"]),
        )
        for name, symbol in elf.symbols.items()
        if name and not name.startswith((".L", "L0"))
    }


@pytest.mark.parametrize("name", SNIPPETS)
def test_means_what_it_does_in_gnu_as(tmp_path, name):
    mine, theirs = ours(SNIPPETS[name], relax=False), gnu(tmp_path, SNIPPETS[name], "-mno-relax")
    assert sections_of(mine) == sections_of(theirs)
    assert symbols_of(mine) == symbols_of(theirs)
    images = [link(tmp_path, elf).loaded() for elf in (mine, theirs)]
    for image in images:
        image.pop(".eh_frame", None)
    assert images[0] == images[1]


VERSIONS = """.globl a, b, c, d; a: b: c: d: nop; .symver a, a@V1; .symver a, a@@V2; .symver a, a@V1
    .symver b, b@@@V2; .symver c, c@V1, remove; .symver u, u@V3; .symver v, v@@@V3; .data; .dword a, b, c, u, v"""


def test_symbol_versions(tmp_path):
    mine, theirs = ours(VERSIONS), llvm(tmp_path, VERSIONS)
    assert symbols_of(mine) == symbols_of(theirs)
    assert mine.relocations(".data") == theirs.relocations(".data")


def test_a_version_can_change_the_original_symbol():
    symbols = ours(".globl a, b; a: b: .symver a, x@V, local; .symver b, y@V, hidden").symbols
    assert [symbols[name]["st_info"]["bind"] for name in ("a", "x@V")] == ["STB_LOCAL", "STB_GLOBAL"]
    assert [symbols[name]["st_other"]["visibility"] for name in ("b", "y@V")] == ["STV_HIDDEN", "STV_DEFAULT"]


@pytest.mark.parametrize(
    "source",
    [
        ".byte 1, -1; .short 0x1234; .long 7; .quad -2; .2byte 1; .4byte 2; .8byte 3",
        '.ascii "a\\n\\101"; .asciz "bc"; .string "d"',
        ".fill 3, 2, 0x1234; .space 5, 9; .skip 2; .zero 1",
        ".byte 1; .balign 8, 0x55; .byte 2; .p2align 2, 7; .byte 3; .balign 16, 1, 2; .org 20, 4",
        ".macro m a, b=2\n.byte \\a, \\b\n.endm\nm 1\nm 3, 4\n.rept 2\nm 5\n.endr",
        ".irp x, 1, 2\n.short \\x\n.endr\n.irpc x, 34\n.byte \\x\n.endr\n.if 0\n.byte 1\n.else\n.byte 2\n.endif",
    ],
)
def test_data_and_macros_agree_with_keystone(source):
    keystone = pytest.importorskip("keystone")
    engine = keystone.Ks(keystone.KS_ARCH_MIPS, keystone.KS_MODE_MIPS32 | keystone.KS_MODE_LITTLE_ENDIAN)
    source = source.replace("; ", "\n")
    assert ours(source).data() == bytes(engine.asm(source)[0])


CLEAN = 'a:\tla.pcrel $a0, a # note\n\t.macro m x\n\t.word \\x\n\t.endm\n\tm 1\n\t.ascii "b"\n'


@pytest.mark.parametrize(
    "variant",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.rstrip().encode(),
        CLEAN.replace(", ", ",\xa0").encode(),
        CLEAN.replace("# note", "// note").replace("$a0", "$A0").encode(),
        CLEAN.encode().replace(b"note", b"\xff\xfe\0 \" ' /*"),
        CLEAN.encode() + b"\x1a",
    ],
)
def test_files_as_people_save_them(variant):
    assert ours(variant).contents == ours(CLEAN).contents


@pytest.mark.parametrize(
    ("source", "data"),
    [
        (".float 1.00000005960464477539062501, 0x1.8p1", "0100803f 00004040"),
        (".byte 1; .align 3, 54525952, 0", "01000000 00004003"),
        ("p = .; .byte . - p; .byte 7; p = .; .byte . - p", "00 07 00"),
        (".if $a0 == $a0; .byte 1; .endif; .if $a0 != $a1; .byte 2; .endif", "01 02"),
        ("a: .eqv here, . - a; .byte 9, here", "09 01"),
        (".rept 2; .byte 1f - .; 1: .endr; .rept 9; .byte 5; .exitm; .endr", "01 01 05"),
    ],
)
def test_what_gnu_as_cannot_check(source, data):
    assert ours(source, relax=False).data() == bytes.fromhex(data)


def test_strings_keep_their_bytes():
    assert ours(b'.ascii "\xff\xc3\xa9\xa0\t\\\xe9"; .byte \'\xfe').data() == b"\xff\xc3\xa9\xa0\t\xe9\xfe"


def test_a_remembered_line_is_not_one_that_only_starts_alike():
    source = (
        '.ascii "a#1"\n.ascii "a#2"\n.byte 1 /* # */ + 1\n.byte 1 /* # */ + 2\nx = 1\n.byte x\nx = 2\n.byte x'
    )
    assert ours(source).data() == b"a#1a#2\2\3\1\2"


def test_includes(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/far.inc").write_text(".byte 2")
    (tmp_path / "beside.inc").write_text('.byte 1; .include "far.inc"; .byte 3')
    (tmp_path / "blob").write_bytes(b"abcdef")
    (tmp_path / "a.s").write_text(
        '.include "beside.inc"\n.incbin "blob"\n.incbin "blob", 4\n.incbin "blob", 1, 2'
    )
    assert ours(tmp_path / "a.s", include_dirs=[tmp_path / "folder"]).data() == b"\1\2\3abcdefefbc"


def test_more_sections_than_an_index_can_hold(tmp_path):
    count = 33_000
    source = "".join(f'.section .s{index},"a"\ns{index}: .dword s0\n' for index in range(count))
    (tmp_path / "a.o").write_bytes(assemble(source.encode()))
    listing = run("llvm-objdump-22", "-t", tmp_path / "a.o").stdout
    assert re.search(rf"\.s{count - 1}\s+0+ s{count - 1}\n", listing)
