"""One row per keyword of `-z`."""

from larch_relax.elf import constants as elf
from larch_relax.errors import Diagnostic
from larch_relax.gnu_options import Option, suggestion
from larch_relax.linker.options import actions as do
from larch_relax.linker.options.actions import Parse
from larch_relax.linker.options.unsupported import REFUSED_KEYWORDS

# fmt: off
KEYWORDS: list[Option[Parse]] = [
    Option("max-page-size", "SIZE", do.store("max_page_size", do.page_size),
           "Align segments to SIZE (0x10000)"),
    Option("common-page-size", "SIZE", do.store("common_page_size", do.page_size), "COMMONPAGESIZE (0x4000)"),
    Option("execstack", "", do.assign(executable_stack=True), "Ask for an executable stack"),
    Option("noexecstack", "", do.assign(executable_stack=False), "Do not, whatever the inputs say"),
    Option("execstack-if-needed", "", do.assign(executable_stack=None), "Only if an input asks (default)"),
    Option("stack-size", "SIZE", do.store("stack_size", do.number), "Record the stack's size"),
    Option("relro", "", do.assign(relro=True), "Protect relocated data after loading (default)"),
    Option("norelro", "", do.assign(relro=False), "Do not"),
    Option("now", "", do.assign(bind_now=True), "Bind functions on loading"),
    Option("lazy", "", do.assign(bind_now=False), "Bind each at its first call (default)"),
    Option("defs", "", do.assign(allow_undefined=False), "As --no-undefined"),
    Option("undefs nodefs", "", do.assign(allow_undefined=True), "Allow undefined symbols"),
    Option("muldefs", "", do.assign(multiple_definitions=True), "As --allow-multiple-definition"),
    Option("pack-relative-relocs", "", do.assign(pack_relative_relocs=True),
           "Write relative relocations as DT_RELR"),
    Option("nopack-relative-relocs", "", do.assign(pack_relative_relocs=False), "Do not (default)"),
    Option("text", "", do.assign(text_relocations=False),
           "Refuse dynamic relocations in read-only data (default)"),
    Option("notext textoff", "", do.assign(text_relocations=True), "Allow them"),
    Option("nocopyreloc", "", do.assign(copy_relocations=False), "Refuse copy relocations"),
    Option("copyreloc", "", do.assign(copy_relocations=True), "Allow them (default)"),
    Option("origin", "", do.dynamic_flag("ORIGIN"), "Set DF_1_ORIGIN"),
    Option("nodelete", "", do.dynamic_flag("NODELETE"), "Set DF_1_NODELETE"),
    Option("nodlopen", "", do.dynamic_flag("NOOPEN"), "Set DF_1_NOOPEN"),
    Option("initfirst", "", do.dynamic_flag("INITFIRST"), "Set DF_1_INITFIRST"),
    Option("interpose", "", do.dynamic_flag("INTERPOSE"), "Set DF_1_INTERPOSE"),
    Option("global", "", do.dynamic_flag("GLOBAL"), "Set DF_1_GLOBAL"),
    Option("nodefaultlib", "", do.dynamic_flag("NODEFLIB"), "Set DF_1_NODEFLIB"),
    Option("nodump", "", do.dynamic_flag("NODUMP"), "Set DF_1_NODUMP"),
    Option("loadfltr", "", do.dynamic_flag("LOADFLTR"), "Set DF_1_LOADFLTR"),
    Option("globalaudit", "", do.dynamic_flag("GLOBAUDIT"), "Set DF_1_GLOBAUDIT"),
    Option("separate-code", "", do.assign(separate_code=True, separate_segments=False),
           "Give code pages of its own, in the file too"),
    Option("noseparate-code", "", do.assign(separate_code=False, separate_segments=False),
           "Do not (default)"),
    Option("keep-text-section-prefix", "", do.assign(keeps_text_prefixes=True),
           "Give .text.hot, .text.unlikely and the like output sections"),
    Option("nokeep-text-section-prefix", "", do.assign(keeps_text_prefixes=False), "Do not (default)"),
    Option("combreloc", "", do.assign(combine_relocs=True), "Write DT_RELACOUNT (default)"),
    Option("nocombreloc", "", do.assign(combine_relocs=False), "Do not"),
    Option("start-stop-gc", "", do.assign(start_stop_gc=True), "__start_NAME keeps no section"),
    Option("nostart-stop-gc", "", do.assign(start_stop_gc=False), "It keeps the NAME sections (default)"),
    Option("start-stop-visibility start_stop_visibility", "KIND",
           do.store("start_stop_visibility", do.visibility), "Of __start_NAME and __stop_NAME (protected)"),
    Option("separate-loadable-segments", "", do.assign(separate_code=True, separate_segments=True),
           "Give every segment pages of its own"),
    Option("rodynamic", "", do.assign(read_only_dynamic=True), "Make .dynamic read-only"),
    Option("dynamic-undefined-weak", "", do.assign(dynamic_undefined_weak=True),
           "Let the loader find a weak symbol that is undefined"),
    Option("nodynamic-undefined-weak", "", do.assign(dynamic_undefined_weak=False), "Make it 0"),
    Option("unique", "", do.assign(unique_library=True), "Set DF_GNU_1_UNIQUE"),
    Option("nounique", "", do.assign(unique_library=False), "Do not (default)"),
    Option("unique-symbol", "", do.assign(unique_locals=True), "Number the local symbols of each name"),
    Option("nounique-symbol", "", do.assign(unique_locals=False), "Do not (default)"),
    Option("common", "", do.assign(common_type=elf.STT_COMMON), "Under -r, write commons as STT_COMMON"),
    Option("nocommon", "", do.assign(common_type=elf.STT_OBJECT), "Write them as STT_OBJECT"),
    Option("nosectionheader", "", do.assign(section_headers=False), "Write only what is loaded"),
    Option("sectionheader", "", do.assign(section_headers=True), "Write section headers too (default)"),
    Option("nomemory-seal", "", do.no_effect, "Do not ask the loader to seal the segments (default)"),
]
# fmt: on


def apply_keyword(parse: Parse, text: str) -> None:
    """As in GNU ld, an unknown keyword is only a warning: builds pass those of other machines."""
    name, equals, value = text.partition("=")
    for keyword in KEYWORDS:
        if name in keyword.names.split():
            if bool(equals) != bool(keyword.value):
                raise ValueError(f"expected {name}={keyword.value}".rstrip("="))
            keyword.action(parse, value)
            return
    if name in REFUSED_KEYWORDS:
        raise ValueError(f"it is not supported: {REFUSED_KEYWORDS[name]}")
    hint = suggestion(name, (known for keyword in KEYWORDS for known in keyword.names.split()))
    parse.options.warnings.append(Diagnostic(f"-z {text}", f"unknown keyword, ignored{hint}", (), "warning"))
