"""The default layout, as a linker script.

`pcaddi` reaches 2 MiB either way, so the code stands between the read-only data and the writable
data, and the tables that only loaders and unwinders read stay out of the way. An image that is
placed by hand starts with its code instead, as firmware expects.
"""

from larch_relax.linker.options.model import Options

_BASES = {64: 0x120000000, 32: 0x10000}
_NEXT_PAGE = "ALIGN(CONSTANT(MAXPAGESIZE)) + (. & (CONSTANT(MAXPAGESIZE) - 1))"
_LOADER_TABLES = """\
  .interp : { *(.interp) }
  .note.gnu.build-id : { *(.note.gnu.build-id) }
  .hash : { *(.hash) }
  .gnu.hash : { *(.gnu.hash) }
  .dynsym : { *(.dynsym) }
  .dynstr : { *(.dynstr) }
  .gnu.version : { *(.gnu.version) }
  .gnu.version_d : { *(.gnu.version_d) }
  .gnu.version_r : { *(.gnu.version_r) }
  .rela.dyn : { *(.rela.dyn) *(.rela.iplt) }
  .rela.plt : { *(.rela.plt) }
  .relr.dyn : { *(.relr.dyn) }
"""
_UNWIND_TABLES = """\
  .eh_frame_hdr : { *(.eh_frame_hdr) }
  .eh_frame : ONLY_IF_RO { KEEP(*(.eh_frame)) }
  .gcc_except_table : ONLY_IF_RO { *(.gcc_except_table .gcc_except_table.*) }
"""
_CONSTANTS = """\
  .rodata : { *(.rodata .rodata.* .gnu.linkonce.r.*) }
"""
_STUBS = """\
  .init : { KEEP(*(.init)) } =0x00004003
  .plt : { *(.plt) *(.iplt) }
"""
_TEXT = """\
  .text : {
    *(.text.unlikely .text.unlikely.*)
    *(.text.exit .text.exit.*)
    *(.text.startup .text.startup.*)
    *(.text.hot .text.hot.*)
    *(SORT(.text.sorted.*))
    *(.text .text.* .gnu.linkonce.t.*)
  } =0x00004003
"""
_TEXT_BY_PREFIX = "".join(
    f"  .text.{kind} : {{ *(.text.{kind} .text.{kind}.*) }} =0x00004003\n"
    for kind in ("unlikely", "exit", "startup", "hot", "unknown", "split")
)
_END_OF_CODE = """\
  .fini : { KEEP(*(.fini)) } =0x00004003
  PROVIDE(__etext = .); PROVIDE(_etext = .); PROVIDE(etext = .);
"""
_DATA_SEGMENT = "  . = DATA_SEGMENT_ALIGN(CONSTANT(MAXPAGESIZE), CONSTANT(COMMONPAGESIZE));\n"
_RELOCATED_CONSTANTS = """\
  .eh_frame : ONLY_IF_RW { KEEP(*(.eh_frame)) }
  .gcc_except_table : ONLY_IF_RW { *(.gcc_except_table .gcc_except_table.*) }
  .tdata : { *(.tdata .tdata.* .gnu.linkonce.td.*) }
  .tbss : { *(.tbss .tbss.* .gnu.linkonce.tb.* .tcommon) }
  .preinit_array : { KEEP(*(.preinit_array)) }
  .init_array : {
    KEEP(*(SORT_BY_INIT_PRIORITY(.init_array.*) SORT_BY_INIT_PRIORITY(.ctors.*)))
    KEEP(*(.init_array EXCLUDE_FILE(*crtbegin.o *crtbeginS.o *crtbeginT.o *crtend.o *crtendS.o) .ctors))
  }
  .fini_array : {
    KEEP(*(SORT_BY_INIT_PRIORITY(.fini_array.*) SORT_BY_INIT_PRIORITY(.dtors.*)))
    KEEP(*(.fini_array EXCLUDE_FILE(*crtbegin.o *crtbeginS.o *crtbeginT.o *crtend.o *crtendS.o) .dtors))
  }
  .data.rel.ro : { *(.data.rel.ro .data.rel.ro.* .gnu.linkonce.d.rel.ro.*) }
"""
_DYNAMIC = "  .dynamic : { *(.dynamic) }\n"
_GOT = "  .got : { *(.got) }\n"
_PLACED_CONSTANTS = '  . = SEGMENT_START("rodata-segment", .);\n'
_RELRO_END = "  . = DATA_SEGMENT_RELRO_END(0, .);\n"
# Memory is padded to the page's end. What follows keeps its offset in a page, so the file is not.
_PADDED_RELRO_END = f"""\
  .relro_padding (NOLOAD) : {{ }}
{_RELRO_END}  . += -SIZEOF(.relro_padding) & (CONSTANT(MAXPAGESIZE) - 1);
"""
_PAGE_BOUNDARY = "  . = ALIGN(CONSTANT(MAXPAGESIZE));\n"
_FUNCTION_SLOTS = "  .got.plt : { *(.got.plt) *(.igot.plt) }\n"
_VARIABLES = """\
  .data : { *(.data .data.* .gnu.linkonce.d.*) }
  .sdata : { *(.sdata .sdata.* .gnu.linkonce.s.*) }
  PROVIDE(_edata = .); PROVIDE(edata = .);
  . = ALIGN(ALIGNOF(NEXT_SECTION));
  PROVIDE(__bss_start = .);
  .sbss : { *(.sbss .sbss.* .gnu.linkonce.sb.*) }
  .bss : { *(.dynbss) *(.bss .bss.* .gnu.linkonce.b.*) *(COMMON) }
  . = ALIGN(8);
  PROVIDE(_end = .); PROVIDE(end = .);
"""


def default_script(options: Options, bits: int, script_format: str | None = None) -> str:
    base = 0 if options.position_independent else _BASES[bits]
    is_flat = not (options.output_format or script_format or "elf").startswith("elf")
    apart = _PAGE_BOUNDARY if options.separate_code and options.paged and not is_flat else ""
    placed_constants = _PLACED_CONSTANTS if "rodata-segment" in options.segment_starts else ""
    loader_tables = _LOADER_TABLES + _DYNAMIC * options.read_only_dynamic
    text = _TEXT_BY_PREFIX * options.keeps_text_prefixes + _TEXT
    if ".text" in options.section_starts or is_flat:
        start = options.section_starts.get(".text", options.segment_starts.get("text-segment", base))
        read_only = [
            f"  . = {start:#x};\n",
            text,
            _STUBS,
            _END_OF_CODE,
            placed_constants or apart,
            _CONSTANTS,
            _UNWIND_TABLES,
            loader_tables,
        ]
    else:
        behind_headers = f'SEGMENT_START("text-segment", {base:#x}) + SIZEOF_HEADERS'
        is_parted = options.paged and options.read_only_segment
        next_page = f"  . = . == {behind_headers} ? . : {_NEXT_PAGE};\n" if is_parted else ""
        constants, code = [_UNWIND_TABLES, _CONSTANTS], [apart or next_page, _STUBS, text, _END_OF_CODE]
        in_order = [*code, placed_constants, *constants] if placed_constants else [*constants, *code]
        read_only = [f"  . = {behind_headers};\n", loader_tables, *in_order, apart]
    # In a dynamic loader, old kernels zero-fill only the last segment.
    relro_end = _RELRO_END if (options.soname or "").startswith("ld-") else _PADDED_RELRO_END
    relro_end += _PAGE_BOUNDARY if options.separate_segments and options.relro else ""
    relocated = _RELOCATED_CONSTANTS + _DYNAMIC * (not options.read_only_dynamic) + _GOT
    slots = [_FUNCTION_SLOTS, relro_end] if options.bind_now else [relro_end, _FUNCTION_SLOTS]
    # A ROM has no pages, so a flat image leaves no room for them.
    writable = [relocated, _FUNCTION_SLOTS] if is_flat else [_DATA_SEGMENT, relocated, *slots]
    return "".join(["SECTIONS {\n", *read_only, *writable, _VARIABLES, "}\n"])
